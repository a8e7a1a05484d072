"""ONNX Runtime's C API, whole, in Python.

The public interface is what this module exports, and the subpackages that the manual names.
Importing it loads no library.
"""

import importlib.util
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# The real imports wait for the first use, so that `ortkit --help` need not load numpy.
if TYPE_CHECKING:
    from ortkit._public import *  # noqa: F403
else:

    def __getattr__(name):
        if not name.isidentifier() or (name.startswith("_") and name != "__all__"):
            raise AttributeError(f"module 'ortkit' has no attribute {name!r}")
        if importlib.util.find_spec(f"ortkit.{name}"):
            return importlib.import_module(f"ortkit.{name}")
        public = importlib.import_module("ortkit._public")
        globals().update({each: getattr(public, each) for each in public.__all__})
        globals()["__all__"] = public.__all__
        if name not in globals():
            raise AttributeError(f"module 'ortkit' has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return [*__getattr__("__all__"), "__version__"]
