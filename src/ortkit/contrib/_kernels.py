"""What every family's ops are written with: the declaration, and checks and conversions."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

import ortkit
from ortkit._base.wording import printable
from ortkit.errors import Error, InputError, OpError, UnsupportedError

DOMAIN = "ai.onnx.contrib"
TOKENIZER_DOMAIN = "com.microsoft.extensions"

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


def contrib_op(
    *,
    inputs: Sequence[str],
    outputs: Sequence[str],
    name: str | None = None,
    tokenizer: bool = False,
    **settings: Any,
) -> Callable[[Callable[..., Any]], ortkit.Op]:
    """`ortkit.op` for an op that gives way to the user's own. `settings` are passed on."""
    settings = {"inputs": inputs, "outputs": outputs, "name": name, "replaceable": True, **settings}

    def declare(kernel: Callable[..., Any]) -> ortkit.Op:
        if tokenizer:
            kernel = ortkit.op(TOKENIZER_DOMAIN, **settings)(kernel)
        return ortkit.op(DOMAIN, **settings)(kernel)

    return declare


def publish_ops(package: str, *ops: Any) -> None:
    """Make each op an attribute of its family's package, and have pickles name it there."""
    for op in ops:
        setattr(sys.modules[package], op.__name__, op)
        op.__module__ = package  # the kernel keeps its own, in which its annotations are read


def output_count(context: ortkit.OpContext, most: int) -> int:
    """How many results to return. Exactly the node's number is the quickest to deliver."""
    try:
        return max((n for n, present in enumerate(context.outputs, 1) if present), default=1)
    except UnsupportedError:  # an old runtime cannot tell at load, and ignores the surplus
        return most


def to_bytes(text: str) -> bytes:
    """Bytes that are not UTF-8 reach an op as surrogate escapes, and leave it the same way."""
    return text.encode("utf-8", "surrogateescape")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def strings(items: Sequence[str]) -> Array:
    return np.array(items, object)


def each(function: Callable[[Any], Any], array: Array, dtype: Any = object) -> Array:
    """The function of every element, in the same shape."""
    return np.fromiter(map(function, array.flat), dtype, array.size).reshape(array.shape)


def single(array: Array, name: str) -> Any:
    if array.size != 1:
        raise InputError(f"{name} must be one value, but has shape {list(array.shape)}.")
    return array.item()


def vector(array: Array, name: str) -> Array:
    if array.ndim != 1:
        raise InputError(f"{name} must have shape [n], not {list(array.shape)}.")
    return array


def row(array: Array, name: str) -> Array:
    if array.ndim != 1 and array.shape[:-1] != (1,):
        raise InputError(f"{name} must have shape [n] or [1, n], not {list(array.shape)}.")
    return array.reshape(-1)


def malformed(op: str, attribute: str, reason: object) -> OpError:
    return OpError(f"The attribute {attribute!r} of {op} is malformed: {reason}")


def is_failure(error: BaseException) -> bool:
    """True for a Rust panic too, which is no `Exception`, and whose class cannot be imported."""
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"


@contextmanager
def parsing(op: str, attribute: str) -> Iterator[None]:
    """Blame the attribute for whatever goes wrong inside."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, Error | MemoryError) or not is_failure(error):
            raise
        reason = f"it lacks {error}" if isinstance(error, KeyError) else printable(str(error))
        raise malformed(op, attribute, reason[:300]) from error
