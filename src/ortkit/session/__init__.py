"""Loading a model and running it."""

from ortkit.session.binding import Binding
from ortkit.session.control import CancelToken
from ortkit.session.description import Metadata, Placement
from ortkit.session.function import Function
from ortkit.session.session import Session
from ortkit.session.stateful import Stateful

__all__ = ["Binding", "CancelToken", "Function", "Metadata", "Placement", "Session", "Stateful"]
