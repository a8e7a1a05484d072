"""Custom operators, in Python or in native code."""

from ortkit.ops.context import OpContext
from ortkit.ops.declaration import Op, op
from ortkit.ops.native_op import NativeOp

__all__ = ["NativeOp", "Op", "OpContext", "op"]
