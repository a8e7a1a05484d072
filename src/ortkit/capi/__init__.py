"""ONNX Runtime's C API as it is: every function and enum under its C name."""

from ortkit.capi.api import Api
from ortkit.capi.generated import enums
from ortkit.capi.loading import load_api

__all__ = ["Api", "enums", "load_api"]
