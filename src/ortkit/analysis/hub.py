"""Models on the Hugging Face Hub, for work that loads one many times."""

import functools

from ortkit.formats import hub

fetch = functools.cache(hub.fetch)
"""The hub is asked once for each address, so that every load is of one revision."""
