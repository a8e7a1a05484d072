"""The Text family of `ai.onnx.contrib`."""

from ortkit.contrib.text import _ecma, _hashing, _maps, _plain, _ragged, _re2
from ortkit.contrib.text._hashing import StdHashBucketFast

__all__ = ["OPS", "StdHashBucketFast"]

OPS = (*_plain.OPS, *_maps.OPS, *_ragged.OPS, *_hashing.OPS, *_re2.OPS, *_ecma.OPS)
