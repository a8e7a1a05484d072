"""The operators of `ai.onnx.contrib`: `ortkit.Session(model, ops=ortkit.contrib.OPS)`.

Each of `math`, `text` and `tokenizers` has an `OPS` of its own, and imports neither of the others.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = ["OPS", "math", "text", "tokenizers"]

if TYPE_CHECKING:
    import ortkit.contrib.math as math
    import ortkit.contrib.text as text
    import ortkit.contrib.tokenizers as tokenizers
    from ortkit import Op

    OPS: tuple[Op, ...]
    """Every operator of the three families."""
else:

    def __getattr__(name):
        if name == "OPS":
            return tuple(op for family in __all__[1:] for op in __getattr__(family).OPS)
        if name in __all__:
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
