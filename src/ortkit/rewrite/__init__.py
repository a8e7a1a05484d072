"""Write a changed copy of a model, as ordinary ONNX. It needs the extra `rewrite`."""

from ortkit._base.pickles import publish
from ortkit._base.wording import import_extra

import_extra("onnx_ir", extra="rewrite", purpose="Rewriting a model")

from ortkit.rewrite.quantization.quantize import Quantization, quantize  # noqa: E402

__all__ = ["Quantization", "quantize"]

publish(__name__, __all__)
