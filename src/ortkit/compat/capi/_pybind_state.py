"""Another name for `onnxruntime_pybind11_state`."""

from typing import Any

from ortkit.compat.capi import onnxruntime_pybind11_state


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(onnxruntime_pybind11_state, name)
