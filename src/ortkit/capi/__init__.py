"""ONNX Runtime's C API as it is: every function and enum under its C name."""

import importlib
from typing import TYPE_CHECKING

from ortkit._base.pickles import publish
from ortkit.capi.api import Api, _MissingFunctionError
from ortkit.capi.loading import load_api

__all__ = ["Api", "enums", "load_api"]

publish(__name__, ["Api", "load_api", _MissingFunctionError.__name__])

if TYPE_CHECKING:
    from ortkit.capi import enums
else:

    def __getattr__(name):
        if name == "enums":
            return importlib.import_module("ortkit.capi.enums")
        raise AttributeError(f"module 'ortkit.capi' has no attribute {name!r}")
