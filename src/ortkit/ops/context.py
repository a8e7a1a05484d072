"""`OpContext`: what a kernel may ask of the engine."""

import logging
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from ortkit._base.pickles import public
from ortkit.capi import messages
from ortkit.capi.cdata import NULL, CData, address, c_path, decode, ffi
from ortkit.errors import ClosedError, OpError
from ortkit.handle import Handle
from ortkit.ops.signature import Signature, formal_at
from ortkit.runtime import Environment, logs
from ortkit.types import Array, Element
from ortkit.types.from_engine import read_type
from ortkit.values import dense


class NodeFacts:
    """Copied from an `OrtKernelInfo`, which does not outlive the kernel's creation."""

    def __init__(
        self, env: Environment, info: CData, signature: Signature, *, constants: bool
    ) -> None:
        api, checked = env.api, env.api.checked
        self.env, self.signature = env, signature
        self.name = _text(env, "KernelInfo_GetNodeName", info) if api.version >= 15 else ""
        self.outputs: tuple[str, ...] | None = None
        """The names; an empty one is an output that the node skips."""
        self.types: dict[int, Any] = {}
        self.constants: dict[int, Array] = {}
        if api.version >= 14:
            count = checked.KernelInfo_GetOutputCount(info)
            self.outputs = tuple(
                _text(env, "KernelInfo_GetOutputName", info, i) for i in range(count)
            )
        for index, name in enumerate(self.outputs or ()):
            if name and constants and not formal_at(signature.outputs, index).element:
                with api.owning(checked.KernelInfo_GetOutputTypeInfo(info, index)) as declared:
                    self.types[index] = getattr(read_type(api, declared), "dtype", None)
        if constants and api.version >= 15:
            for index in range(checked.KernelInfo_GetInputCount(info)):
                is_constant, value = checked.KernelInfoGetConstantInput_tensor(info, index)
                if is_constant:
                    self.constants[index] = dense.array_from_tensor(env, value)
                    self.constants[index].flags.writeable = False


def _text(env: Environment, function: str, *subject: Any) -> str:
    get, size = getattr(env.api.checked, function), ffi.new("size_t*")
    get(*subject, NULL, size)
    buffer = ffi.new("char[]", size[0] + 1)
    get(*subject, buffer, size)
    return decode(buffer)


@public
class OpContext:
    """What an op may ask about its node and its run.

    To get one, give the op's function or constructor a keyword-only parameter with this annotation.
    `output` and `stream` work only during the call.
    """

    def __init__(self, facts: NodeFacts, call: Handle | None = None) -> None:
        self._facts, self._call = facts, call
        self._buffers: dict[int, Array] = {}

    @property
    def node(self) -> str:
        """The node's name; empty if it has none, and before ONNX Runtime 1.15."""
        return self._facts.name

    @property
    def outputs(self) -> tuple[bool, ...]:
        """For each output, whether the node uses it. In a constructor it needs ONNX Runtime 1.14;
        before that version, an output skipped in the middle counts as used."""
        facts = self._facts
        if facts.outputs is not None:
            present = tuple(map(bool, facts.outputs))
        else:
            facts.env.api.require(10 if self._call else 14, "OpContext.outputs in a constructor")
            with self._during_call() as call:
                present = (True,) * int(facts.env.api.checked.KernelContext_GetOutputCount(call))
        return present + (False,) * (len(facts.signature.outputs) - len(present))

    def constant(self, index: int) -> Array | None:
        """The input at `index` if it is one of the model's weights, or else None. It needs ONNX
        Runtime 1.15."""
        self._facts.env.api.require(15, "OpContext.constant")
        return self._facts.constants.get(index)

    def output(self, index: int, shape: int | Iterable[int]) -> Array:
        """Make a zeroed array for the output at `index`, to fill in place.

        Return it, or None in its place. It is copied to the engine afterwards, so keeping it is
        safe. For an output of a generic type it needs ONNX Runtime 1.14.
        """
        with self._during_call():
            if not 0 <= index < len(self.outputs):
                raise OpError(f"The op has no output {index}.")
            element: Element | None = formal_at(self._facts.signature.outputs, index).element
            dtype = element.dtype if element else self._facts.types.get(index)
            if dtype is None:
                self._facts.env.api.require(14, "A buffer for an output of a generic type")
                raise OpError(f"The type of output {index} is not known: the node lacks it.")
            sizes = dense.checked_shape(shape)
            buffer = np.full(sizes, "", object) if dtype.kind == "O" else np.zeros(sizes, dtype)
            self._buffers[index] = buffer
            return buffer

    @property
    def stream(self) -> int | None:
        """The address of the GPU stream that the run uses, if any."""
        with self._during_call() as call:
            stream = self._facts.env.api.checked.KernelContext_GetGPUComputeStream(call)
        return address(stream) or None

    @cached_property
    def logger(self) -> logging.Logger:
        """A logger whose records go to the run's log, so they follow its level and carry its id."""
        if self._call is None or self._facts.env.api.version < 15:
            return messages.logger()
        logger = logging.Logger(f"ortkit.{self.node}")
        logger.addHandler(_EngineHandler(self._facts.env, self._call))
        return logger

    def _during_call(self) -> Handle:
        if self._call is None:
            raise OpError("This is possible only while the op computes, not in its constructor.")
        return self._call


class _EngineHandler(logging.Handler):
    def __init__(self, env: Environment, call: Handle) -> None:
        super().__init__()
        self._checked, self._call = env.api.checked, call

    def emit(self, record: logging.LogRecord) -> None:
        severity = max(0, sum(record.levelno >= level for level in logs.LEVELS.values()) - 1)
        message = self.format(record).encode("utf-8", "replace")
        where = c_path(record.pathname), record.lineno, record.funcName.encode()
        try:
            with self._call as call:
                engine_logger = self._checked.KernelContext_GetLogger(call)
                self._checked.Logger_LogMessage(engine_logger, severity, message, *where)
        except ClosedError:  # the op has kept its logger
            messages.logger().handle(record)
