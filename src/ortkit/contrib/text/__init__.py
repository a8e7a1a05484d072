"""The Text family of `ai.onnx.contrib`."""

from ortkit.contrib._kernels import publish_ops
from ortkit.contrib.text import _lookups, _regex, _strings
from ortkit.contrib.text._lookups import StdHashBucketFast

__all__ = ["OPS", "StdHashBucketFast"]

OPS = (
    _strings.StringUpper,
    _strings.StringLower,
    _strings.StringStrip,
    _strings.StringLength,
    _strings.StringConcat,
    _strings.StringEqual,
    _strings.StringJoin,
    _strings.StringSplit,
    _strings.MaskedFill,
    _lookups.StringMapping,
    _lookups.StringToVector,
    _lookups.VectorToString,
    _strings.RaggedTensorToSparse,
    _strings.RaggedTensorToDense,
    _strings.StringRaggedTensorToDense,
    _lookups.StringToHashBucket,
    _lookups.StringToHashBucketFast,
    _regex.StringRegexReplace,
    _regex.StringRegexSplitWithOffsets,
    _regex.StringECMARegexReplace,
    _regex.StringECMARegexSplitWithOffsets,
)
"""The operators on strings."""
publish_ops(__name__, *OPS, StdHashBucketFast)
