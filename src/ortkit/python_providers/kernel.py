"""A compiled group as a kernel of the bridge that serves custom ops."""

import ctypes
import dataclasses
from numbers import Integral
from typing import Any

from ortkit._base.frozen import FrozenMap
from ortkit._native import native
from ortkit.capi.cdata import CData, address_of, ffi
from ortkit.errors import OpError, ProviderError
from ortkit.ops.declaration import MOST_PORTS
from ortkit.ops.kernel import PythonKernel, port
from ortkit.ops.signature import Formal
from ortkit.python_providers.parts import ProviderGraph
from ortkit.runtime import Environment
from ortkit.types import PLACEHOLDERS, TensorType, elements
from ortkit.values import dense
from ortkit.values.array_like import MOST_DIMENSIONS, brief

_FREE = -1


def kernel_for(
    env: Environment, graph: ProviderGraph, made: Any, subject: str, *, check_shapes: bool
) -> native.Kernel:
    """From what `compile` returned. The caller keeps that alive."""
    pointers = Integral | ffi.CData | ctypes._CFuncPtr | ctypes.c_void_p  # type: ignore[attr-defined]
    if isinstance(made, pointers) or isinstance(getattr(made, "address", None), int):
        return _native_kernel(env, graph, address_of(made, "A C function", ProviderError))
    if not callable(made):
        raise ProviderError(f"compile must return a function or an address; got {brief(made)}.")
    if not check_shapes:
        shapeless = FrozenMap(
            (n, TensorType(each.dtype, None)) for n, each in graph.outputs.items()
        )
        graph = dataclasses.replace(graph, outputs=shapeless)
    return _GroupKernel(env, graph, made, subject)


class _GroupKernel(PythonKernel):
    _noun, _whole = "provider's function", "graph"

    def __init__(self, env: Environment, graph: ProviderGraph, function: Any, subject: str) -> None:
        self._env, self._subject = env, subject
        self._inputs, self._outputs = list(graph.inputs.values()), list(graph.outputs.values())
        self._formals, self._names = tuple(map(_formal, self._outputs)), tuple(graph.outputs)
        inputs = tuple(port(_formal(each)) for each in self._inputs)
        outputs = tuple(
            (*port(_formal(each)), _sizes(each, self._inputs)) for each in self._outputs
        )
        super().__init__(env.engine, inputs, outputs, function, ())

    def _allocate(self, call: CData, index: int, shape: Any) -> CData:
        """The engine would take any shape, though it has planned its memory by the declared one."""
        declared = self._outputs[index]
        named = self._named_sizes(call)
        pairs = zip(declared.shape or (), shape, strict=False)
        if not declared.accepts_shape(shape) or any(n not in named.get(d, {n}) for d, n in pairs):
            known = [f"{d} is {min(named[d])}" for d in declared.shape or () if d in named]
            raise OpError(
                f"The {self._noun} returned the shape {list(shape)} for {self._output(index)}, "
                f"which the model declares as {declared}"
                + (f", where {' and '.join(dict.fromkeys(known))}." if known else ".")
                + " If it is the model that is wrong, set check_shapes = False on the provider."
            )
        return super()._allocate(call, index, shape)

    def _named_sizes(self, call: CData) -> dict[Any, set[int]]:
        """The sizes that the inputs of this call give to each name of a dimension."""
        named: dict[Any, set[int]] = {}
        for index, declared in enumerate(self._inputs):
            if any(map(_is_name, declared.shape or ())):
                value = self._env.api.checked.KernelContext_GetInput(call, index)
                _, shape = dense.layout_of(self._env, value)
                for dim, size in zip(declared.shape or (), shape, strict=False):
                    if _is_name(dim):
                        named.setdefault(dim, set()).add(size)
        return named


def _native_kernel(env: Environment, graph: ProviderGraph, function: int) -> native.Kernel:
    inputs = list(graph.inputs.values())
    types = [*inputs, *graph.outputs.values()]
    if len(types) > MOST_PORTS or any(elements.matching(each.dtype).bits < 8 for each in types):
        raise ProviderError(f"A C function takes up to {MOST_PORTS} plain numeric tensors.")
    outputs = tuple(_native_output(name, each, inputs) for name, each in graph.outputs.items())
    return native.Kernel(env.engine, ((None, 0),) * len(inputs), outputs, None, (), function)


def _native_output(name: str, declared: TensorType, inputs: list[TensorType]) -> tuple[Any, ...]:
    """It is made before the call: with its declared sizes, or else like the first input."""
    sizes = _sizes(declared, inputs)
    if sizes is not None and _FREE not in sizes:
        return None, 0, sizes
    if inputs and inputs[0].shape == declared.shape:
        return None, 0
    raise ProviderError(
        f"The shape of {name!r} ({declared}) does not follow from those of the inputs, so a C "
        "function cannot be given its buffer. Return a Python function."
    )


def _formal(declared: TensorType) -> Formal:
    return Formal(elements.matching(declared.dtype))


def _is_name(dim: object) -> bool:
    return isinstance(dim, str) and dim not in PLACEHOLDERS


def _sizes(output: TensorType, inputs: list[TensorType]) -> tuple[int, ...] | None:
    """As kernel.h reads them: fixed, free, or tied to the first axis of an input with that name."""
    if output.shape is None or len(output.shape) > MOST_DIMENSIONS:
        return None
    ties: dict[Any, int] = {}
    for index, declared in enumerate(inputs):
        for axis, dim in enumerate((declared.shape or ())[:MOST_DIMENSIONS]):
            if _is_name(dim):
                ties.setdefault(dim, _FREE - 1 - (index * MOST_DIMENSIONS + axis))
    return tuple(dim if isinstance(dim, int) else ties.get(dim, _FREE) for dim in output.shape)
