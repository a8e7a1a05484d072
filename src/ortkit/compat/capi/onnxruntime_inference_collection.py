"""Where the official package defines its Python classes."""

from typing import Any

from ortkit import compat
from ortkit.compat.memory import get_ort_device_type, get_vendor_id_for_device_type
from ortkit.compat.providers import check_and_normalize_provider_args
from ortkit.compat.session import InferenceSession

__all__ = [
    "InferenceSession",
    "Session",
    "check_and_normalize_provider_args",
    "get_ort_device_type",
    "get_vendor_id_for_device_type",
]

Session = InferenceSession


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not hasattr(compat, name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(compat, name)
