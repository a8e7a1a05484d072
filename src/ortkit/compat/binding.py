"""`IOBinding`."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

import ortkit
from ortkit.compat.exceptions import as_runtime_error
from ortkit.compat.feeds import plain_value
from ortkit.compat.memory import device_named
from ortkit.compat.values import OrtValue, OrtValueVector, numeric_dtype

_MOST_PORTS = 16
"""For how many inputs and outputs a value remembers how it is bound."""


class Bindings:
    """What a session's IOBindings have in common. Many programs make one for each token, and bind
    the same hundred buffers to it. None of the program's memory is kept alive here."""

    def __init__(self) -> None:
        self.layouts: Any = None
        """Those of the first binding."""
        self.key = object()
        """Stands for the session in a value, which must not keep it alive."""
        self.addresses: dict[tuple[str, str], tuple[object, OrtValue]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Bindings, ()


class _InferenceSession(Protocol):
    _session: ortkit.Session

    @property
    def _bindings(self) -> Bindings: ...


class IOBinding:
    """Inputs and outputs that stay where they are between runs."""

    def __init__(self, session: _InferenceSession) -> None:
        self._session, self._common = session._session, session._bindings
        self._binding = self._session.bind(in_place=True)
        self._binding._bare = True
        self._common.layouts = self._common.layouts or self._binding._layouts
        self._binding._layouts = self._common.layouts
        self._inputs: dict[str, Any] = {}
        # Outputs reach ortkit all at once, at the next run: while they are being rebound one by
        # one, a new buffer may lie where a stale one did, which it would refuse as an overlap.
        self._targets: dict[str, str | OrtValue] = {}
        self._targets_changed = False
        self._results: dict[str, Any] = {}
        self._values: dict[str, tuple[Any, OrtValue]] = {}
        self._filled_after: dict[str, ortkit.Tensor] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        declared = self._session.inputs.get(name)
        if (
            isinstance(arr_on_cpu, np.ndarray | ortkit.Tensor)
            and isinstance(declared, ortkit.TensorType)
            and declared.dtype.kind != "O"
            and declared.dtype != arr_on_cpu.dtype  # spares the names, which are slow
            and declared.dtype.name != arr_on_cpu.dtype.name
        ):
            # A converted copy would miss what is later written to the bound memory.
            raise RuntimeError(f"Input {name!r} is {declared.dtype}; got {arr_on_cpu.dtype}.")
        with as_runtime_error():
            self._binding.bind({name: plain_value(self._session, name, arr_on_cpu)})
        self._inputs[name] = self._binding._inputs[name]

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Nothing can check the address: keep its memory alive for as long as it is bound."""
        place = device_type, device_id, element_type, tuple(shape), buffer_ptr
        self.bind_ortvalue_input(name, self._wrap(("input", name), place))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        key, value = (self._common.key, "input", name), ortvalue._value
        if (ready := ortvalue._bound.get(key)) is not None:
            self._inputs[name] = ready
            return
        self.bind_cpu_input(name, value)
        # A copy has to be made anew each time that the value is bound.
        extent = self._inputs[name].extent if isinstance(value, ortkit.Tensor) else None
        if extent and (extent.device, extent.start) == (value.device, value.data_ptr):
            _remember(ortvalue, key, self._inputs[name])

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without an address, each run gives a new value on the device."""
        if buffer_ptr is None:
            self._set_target(name, device_named(device_type, device_id))
        elif element_type is None or shape is None:
            raise ValueError("With buffer_ptr, element_type and shape are needed too.")
        else:
            place = device_type, device_id, element_type, tuple(shape), buffer_ptr
            self._set_target(name, self._wrap(("output", name), place))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        if ortvalue._copied:
            raise RuntimeError(
                f"Output {name!r}: this OrtValue holds a copy of its array, which a run would "
                "leave unwritten. Make it from a contiguous array, or from a shape and a type."
            )
        self._set_target(name, ortvalue if ortvalue.is_tensor() else "cpu")

    def synchronize_inputs(self) -> None:
        with as_runtime_error():
            self._binding.synchronize()

    def synchronize_outputs(self) -> None:
        self.synchronize_inputs()

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        results, values = self._results, self._values
        for name in self._targets:
            if name not in values or values[name][0] is not results.get(name):
                values[name] = results.get(name), OrtValue._of_result(results.get(name))
        return [values[name][1] for name in self._targets]

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self.get_outputs())

    def copy_outputs_to_cpu(self) -> list[Any]:
        with as_runtime_error():
            return [_host_copy(self._results.get(name)) for name in self._targets]

    def clear_binding_inputs(self) -> None:
        self._binding.clear_inputs()
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._binding.clear_outputs()
        self._targets, self._results, self._values = {}, {}, {}

    def _wrap(self, port: tuple[str, str], place: tuple[Any, ...]) -> OrtValue:
        addresses = self._common.addresses
        if (last := addresses.get(port)) is None or last[0] != place:
            last = addresses[port] = place, OrtValue(_tensor_at(*place))
        return last[1]

    def _set_target(self, name: str, target: str | OrtValue) -> None:
        last = self._targets.get(name)
        if not (
            last is target or (isinstance(last, str) and isinstance(target, str) and last == target)
        ):
            self._targets[name], self._targets_changed = target, True
        self._results[name] = None if isinstance(target, str) else target._value

    def _run(self, run_keywords: Mapping[str, Any]) -> None:
        if not self._targets:
            raise RuntimeError("Error in execution: At least one output should be requested.")
        with as_runtime_error("Error in execution: "):
            if self._targets_changed:
                self._binding.clear_outputs()
                self._filled_after = {}
                outputs = {name: self._output(name, each) for name, each in self._targets.items()}
                self._binding.bind(outputs=outputs)
                self._targets_changed = False
            self._binding._inputs = dict(self._inputs)
            results = self._binding.run(**run_keywords)
            for name, buffer in self._filled_after.items():
                buffer.copy_from(results[name])
            self._results = results | self._filled_after

    def _output(self, name: str, target: str | OrtValue) -> object:
        """A device, or the buffer as the binding holds it."""
        if isinstance(target, str):
            return target
        key, tensor = (self._common.key, "output", name), target._value
        ready = target._bound.get(key)
        if ready is None:
            declared = self._session.outputs.get(name)
            if declared is None:
                return "cpu"  # for the binding to refuse the name
            # The engine takes a buffer of any shape for an output that is declared a scalar.
            if tensor.shape and declared == ortkit.TensorType(tensor.dtype, ()):
                self._filled_after[name] = tensor
                return str(tensor.device)
            _remember(target, key, ready := self._binding._output(name, tensor))
        return ready


def _remember(value: OrtValue, key: object, bound: object) -> None:
    if len(value._bound) >= _MOST_PORTS:
        value._bound.clear()
    value._bound[key] = bound


def _tensor_at(
    device_type: str, device_id: int, element_type: Any, shape: Sequence[int], address: int
) -> ortkit.Tensor:
    device, dtype = device_named(device_type, device_id), numeric_dtype(element_type)
    with as_runtime_error():
        if 0 in shape:  # PyTorch gives an empty tensor the address 0
            return ortkit.Tensor.zeros(shape, dtype, device=device)
        return ortkit.Tensor.from_pointer(address, shape, dtype, owner=None, device=device)


def _host_copy(value: Any) -> Any:
    return np.array(value, copy=True) if isinstance(value, ortkit.Tensor | np.ndarray) else value
