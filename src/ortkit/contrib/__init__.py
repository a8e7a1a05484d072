"""The operators of `ai.onnx.contrib`: `ortkit.Session(model, ops=ortkit.contrib.OPS)`.

Each of `math`, `text` and `tokenizers` has an `OPS` of its own, and imports neither of the others.

The results are those of onnxruntime-extensions 0.15.2 on Linux, here called upstream, with its
quirks: `StringLower` is not `str.lower`, `BertTokenizer` differs from Hugging Face's on many
scripts, and offsets count bytes. Every op keeps text whole that upstream cuts at a NUL, and each
family lists its other differences. For upstream's image and audio operators, load its library with
`op_libraries=`.

An op of your own with the same name wins. A malformed attribute fails the load with `OpError`, and
a bad input fails the run with `InputError`. An extra is imported only when a model needs it, and
`ortkit[contrib]` installs all five.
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
