"""Loading a model and running it."""

from ortkit.session.description import Metadata
from ortkit.session.function import Function
from ortkit.session.session import Session

__all__ = ["Function", "Metadata", "Session"]
