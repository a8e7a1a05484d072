"""Loading a model and running it."""

from ortkit.session.control import CancelToken
from ortkit.session.description import Metadata
from ortkit.session.function import Function
from ortkit.session.session import Session

__all__ = ["CancelToken", "Function", "Metadata", "Session"]
