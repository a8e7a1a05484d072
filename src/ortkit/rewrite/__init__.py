"""Write a changed copy of a model, as ordinary ONNX. It needs the extra `rewrite`.

The runtime must be 1.23 or later. `extract`, `join` and `specialize` use up to 32 `samples`.
"""

from ortkit._base.pickles import publish
from ortkit._base.wording import import_extra

import_extra("onnx_ir", extra="rewrite", purpose="Rewriting a model")

from ortkit.rewrite import tables  # noqa: E402, F401  # for notebooks
from ortkit.rewrite.checking import Rewritten  # noqa: E402
from ortkit.rewrite.cutting import extract  # noqa: E402
from ortkit.rewrite.joining import join  # noqa: E402
from ortkit.rewrite.quantization.quantize import Quantization, quantize  # noqa: E402
from ortkit.rewrite.specializing.specialize import Specialization, specialize  # noqa: E402

__all__ = [
    "Quantization",
    "Rewritten",
    "Specialization",
    "extract",
    "join",
    "quantize",
    "specialize",
]

publish(__name__, __all__)
