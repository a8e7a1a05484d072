"""ONNX Runtime's C API as it is: every function and enum under its C name."""

from ortkit._base.pickles import publish
from ortkit.capi import enums
from ortkit.capi.api import Api, _MissingFunctionError
from ortkit.capi.loading import load_api

__all__ = ["Api", "enums", "load_api"]

publish(__name__, ["Api", "load_api", _MissingFunctionError.__name__])
