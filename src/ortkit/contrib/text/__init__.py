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
"""The operators on strings.

Their extras, and their differences from onnxruntime-extensions:

- `StringEqual`: Two scalars work.
- `StringSplit`: A string that would be cut inside a character is split by characters, not bytes.
- `StringMapping`, `StringToVector`, `VectorToString`: A number must be a whole 64-bit integer.
- `StringRaggedTensorToDense`: Takes the last two inputs in either order, and the row count from the
  splits.
- `StringToHashBucket`: Fewer than 1 bucket is an error.
- `StringToHashBucketFast` (extra `farmhash`): Fewer than 1 bucket is an error. It is FarmHash, as
  upstream's was up to 0.14.0; `StdHashBucketFast` is the later one.
- `StringRegexReplace` (extra `regex`): No difference.
- `StringRegexSplitWithOffsets` (extra `regex`): A match that is empty, or leaves out group 1,
  splits nothing.
- `StringECMARegexReplace`, `StringECMARegexSplitWithOffsets`: They run on Python's `re`, and
  backtrack as upstream's do, so `(a+)+b` can take exponential time. At most 99 groups can be
  referred back to.
"""
publish_ops(__name__, *OPS, StdHashBucketFast)
