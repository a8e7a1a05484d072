"""`NativeOp`: an operator whose kernel is machine code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn, Self

from ortkit.capi.cdata import decode, ffi
from ortkit.errors import OpError
from ortkit.ops.declaration import check_names
from ortkit.ops.signature import Signature
from ortkit.runtime.hooks import address_of

MOST_PORTS = 64
"""kernel_native.c keeps a native kernel's arguments on the stack."""


class NativeOp:
    """An `OrtCustomOp` that you filled in yourself, from its address. `owner` is kept alive."""

    def __init__(self, domain: str, pointer: Any, *, owner: object = None) -> None:
        self._struct = ffi.cast("OrtCustomOp*", address_of(pointer, "An op", OpError))
        self._domain, self._name = domain, decode(self._struct.GetName(self._struct))
        self._owner = (pointer, owner)
        self._signature: Signature | None = None
        self._function = 0
        self._like: tuple[int, ...] = ()
        check_names(domain, self._name)

    @classmethod
    def from_kernel(
        cls,
        domain: str,
        name: str,
        kernel: Any,
        *,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        like: Sequence[int] | None = None,
    ) -> Self:
        """An op that calls `int kernel(void **data, int64_t **shapes)` without the GIL.

        `kernel` is a Numba cfunc, a ctypes or cffi function, or an address. Both arrays list the
        inputs and then the outputs; a shape is {item count, rank, sizes...}. Each output has the
        shape of the input that `like` gives for it: by default, the first. Non-zero means failure.
        """
        check_names(domain, name)
        made, signature = cls.__new__(cls), Signature.parse(inputs, outputs, None)
        formals = (*signature.inputs, *signature.outputs)
        if len(formals) > MOST_PORTS or not all(
            each.element and each.element.bits >= 8 and not (each.optional or each.variadic)
            for each in formals
        ):
            raise OpError(f"A native kernel takes up to {MOST_PORTS} plain numeric tensors.")
        made._like = (0,) * len(signature.outputs) if like is None else tuple(like)
        known = range(len(signature.inputs))
        if len(made._like) != len(signature.outputs) or not all(i in known for i in made._like):
            raise OpError("like must give, for each output, the index of an input.")
        made._domain, made._name, made._signature = domain, name, signature
        made._function, made._owner = address_of(kernel, "A kernel", OpError), (kernel, None)
        return made

    @property
    def domain(self) -> str:
        return self._domain

    @property
    def name(self) -> str:
        return self._name

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self!r} is an address in this process. Use op_libraries to pickle.")

    def __repr__(self) -> str:
        return f"<ortkit.NativeOp {self._domain}:{self._name}>"
