"""One node of a Python op: the half that the C code calls on for all but an exact fit."""

import functools
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ortkit._base.wording import listing
from ortkit._native import native
from ortkit.capi.cdata import CData, address, ffi
from ortkit.errors import FailError, InputError, OpError
from ortkit.handle import Handle
from ortkit.ops import attributes
from ortkit.ops.context import NodeFacts, OpContext
from ortkit.ops.declaration import Op
from ortkit.ops.signature import ANY, Formal, Signature, formal_at
from ortkit.runtime import Environment
from ortkit.types import Array, Element, elements
from ortkit.values import dense, policy


def port(formal: Formal) -> tuple[Any, int]:
    """As kernel.c reads it. Without a dtype, every value of the port goes through Python."""
    element = formal.element
    return (element.dtype, element.number) if element and not element.packed else (None, 0)


def _known_outputs(
    signature: Signature, names: tuple[str, ...] | None
) -> tuple[tuple[Any, int], ...]:
    """C writes the results itself only where it knows how many outputs the node has."""
    formals = signature.outputs
    if not any(each.optional or each.variadic for each in formals):
        return tuple(map(port, formals))
    if names and all(names):
        return tuple(port(formal_at(formals, index)) for index in range(len(names)))
    return ()


def annotate(error: BaseException, subject: str) -> None:
    note = f"Raised by {subject}."
    with suppress(Exception):  # an exception class may forbid new attributes
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)


class PythonKernel(native.Kernel):
    """Converts arguments and results, and reports errors: for an op, and for a provider's group."""

    _env: Environment
    _subject: str
    _formals: tuple[Formal, ...]
    """Those of the outputs."""
    _names: tuple[str, ...] | None
    """The outputs' names, where the engine tells them."""
    _noun, _whole = "op", "node"

    def _read(self, value: int) -> Array:
        array = dense.array_from_tensor(self._env, ffi.cast("OrtValue*", value))
        array.flags.writeable = False
        return array

    def _deliver(self, call: int, result: Any, buffers: dict[int, Array] | None = None) -> None:
        pointer, formals = ffi.cast("OrtKernelContext*", call), self._formals
        names = self._names
        count = len(names) if names else self._env.api.checked.KernelContext_GetOutputCount(pointer)
        several = len(formals) != 1 or formals[0].variadic
        listed = isinstance(result, tuple) or (several and isinstance(result, list))
        results = result if listed else [None] * count if result is None else [result]
        lacking = any(names[len(results) :]) if names else len(results) < count
        if lacking or len(results) > max(count, len(formals)):
            lack = f": nothing for {self._output(len(results))}" if len(results) < count else ""
            outputs = f"{count} ({listing(names)})" if names else count
            raise OpError(
                f"The {self._noun} returned {len(results)} values, but its {self._whole} has "
                f"{outputs}{lack}."
            )
        for index, value in enumerate(results[:count]):
            if names and not names[index]:
                continue
            value = (buffers or {}).get(index) if value is None else value
            if value is not None:
                self._write(pointer, index, value)
            elif (
                names
                or not formal_at(formals, index).optional
                or self._allocate(pointer, index, ())
            ):
                raise OpError(f"The {self._noun} returned None for {self._output(index)}.")

    def _write(self, call: CData, index: int, result: Any) -> None:
        element: Element | None = formal_at(self._formals, index).element
        try:
            shape = policy.to_array(result).shape if element is None else None
            array = None if element is None else policy.to_array(result, element)
            if value := self._allocate(call, index, shape if array is None else array.shape):
                if array is None:  # only the engine knows a generic output's type
                    array = policy.to_array(result, dense.layout_of(self._env, value)[0])
                if array.dtype.kind != "O":
                    dense.overwrite(self._env, value, array)
                elif (refused := self._env.engine.fill_strings(address(value), array)) >= 0:
                    policy.refuse_string(self._env.api, array, refused)
        except InputError as error:
            raise OpError(
                f"The {self._noun}'s result for {self._output(index)} does not fit: {error}"
            ) from None

    def _allocate(self, call: CData, index: int, shape: Any) -> CData:
        """NULL for an output that the node skips."""
        return self._env.api.checked.KernelContext_GetOutput(call, index, shape, len(shape))

    def _output(self, index: int) -> str:
        names = self._names
        return f"output {index}" + (f" ({names[index]!r})" if names else "")

    def _report(self, call: int, error: BaseException) -> int:
        """Get an exception to the caller of `run`. Returns the status that ends the run."""
        api = self._env.api
        annotate(error, self._subject)
        message = f"{type(error).__name__} in a Python op"
        native.fail_flight(threading.get_ident(), error)  # an op runs on its caller's thread
        # Before API 16 the engine ignores a status, but the failed flight has told it to stop.
        if api.version < 16:
            return 0
        return address(api.CreateStatus(FailError.code, message.encode()))


class Kernel(PythonKernel):
    def __init__(self, env: Environment, op: Op, signature: Signature, info: CData) -> None:
        self._env, self._formals = env, signature.outputs
        wants_context = any(each and each.context for each in (op._constructor, op._parameters))
        self._facts = facts = NodeFacts(env, info, signature, constants=wants_context)
        self._names = facts.outputs
        node = f"node {facts.name!r}" if facts.name else "an unnamed node"
        self._subject = f"the op {op.domain}:{op.name}, in {node}"
        read = attributes.kernel_reader(env, info)
        try:
            keywords = attributes.read_attributes(op._parameters.attributes, read)
            first = (
                attributes.read_attributes(op._constructor.attributes, read)
                if op._constructor
                else {}
            )
        except OpError as error:
            raise OpError(f"Cannot make {self._subject}: {error}") from None
        function = self._constructed(op, first)
        if keywords:
            function = functools.partial(function, **keywords)
        if any(not each.element and each.variable != ANY for each in signature.inputs):
            function = functools.partial(_with_checked_types, signature, function)
        self._function, self._context_keyword = function, op._parameters.context
        fixed = sum(not each.variadic for each in signature.inputs)
        absent = (*op._parameters.defaults, *(None,) * fixed)[:fixed]
        outputs = _known_outputs(signature, facts.outputs)
        direct = None if self._context_keyword else function
        super().__init__(env.engine, tuple(map(port, signature.inputs)), outputs, direct, absent)

    def _constructed(self, op: Op, keywords: dict[str, Any]) -> Callable[..., Any]:
        if op._constructor is None:
            return op._kernel  # type: ignore[no-any-return]
        if op._constructor.context:
            keywords[op._constructor.context] = OpContext(self._facts)
        try:
            return op._kernel(**keywords)  # type: ignore[no-any-return]
        except BaseException as error:
            annotate(error, self._subject)
            raise

    def _compute_with_context(self, call: int, arguments: tuple[Any, ...]) -> None:
        pointer = ffi.cast("OrtKernelContext*", call)
        handle = Handle(self._env.api, pointer, "op's call", release=lambda _: None)
        context = OpContext(self._facts, handle)
        try:
            result = self._function(*arguments, **{str(self._context_keyword): context})
        finally:
            handle.close()
        self._deliver(call, result, context._buffers)


def _with_checked_types(
    signature: Signature, function: Callable[..., Any], /, *inputs: Any, **keywords: Any
) -> Any:
    """The engine was told only that these inputs may be anything."""
    seen: dict[str, Element] = {}
    for index, array in enumerate(inputs):
        variable = formal_at(signature.inputs, index).variable
        if variable not in ("", ANY) and hasattr(array, "dtype"):
            element = elements.matching(array.dtype)
            allowed = (
                (seen[variable],) if variable in seen else signature.types.get(variable, (element,))
            )
            if element not in allowed:
                names = " or ".join(each.name for each in allowed)
                raise OpError(f"Input {index} of the op is {element.name}, but must be {names}.")
            seen[variable] = element
    return function(*inputs, **keywords)
