"""`IOBinding`."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

import ortkit
from ortkit.compat.exceptions import as_runtime_error
from ortkit.compat.feeds import plain_value
from ortkit.compat.memory import device_named
from ortkit.compat.values import OrtValue, OrtValueVector, numeric_dtype
from ortkit.types import elements


class _InferenceSession(Protocol):
    _session: ortkit.Session


class IOBinding:
    """Inputs and outputs that stay where they are between runs."""

    def __init__(self, session: _InferenceSession) -> None:
        self._session = session._session
        self._binding = self._session.bind(in_place=True)
        self._binding._bare = True
        # Many programs bind everything again before each run. What has not changed is skipped.
        self._tensors: dict[str, ortkit.Tensor] = {}
        self._wrapped: dict[str, tuple[object, ortkit.Tensor]] = {}
        # Outputs reach ortkit all at once, at the next run: while they are being rebound one by
        # one, a new buffer may lie where a stale one did, which it would refuse as an overlap.
        self._targets: dict[str, str | ortkit.Tensor] = {}
        self._targets_changed = False
        self._results: dict[str, Any] = {}
        self._values: dict[str, tuple[Any, OrtValue]] = {}
        self._filled_after: dict[str, ortkit.Tensor] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if self._tensors.get(name, self) is arr_on_cpu:
            return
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
        self._tensors.pop(name, None)
        if isinstance(arr_on_cpu, ortkit.Tensor) and _is_bound_uncopied(arr_on_cpu, declared):
            self._tensors[name] = arr_on_cpu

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
        device = device_named(device_type, device_id)
        self.bind_cpu_input(name, self._wrap(name, buffer_ptr, shape, element_type, device))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._value)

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
        device = device_named(device_type, device_id)
        if buffer_ptr is None:
            self._set_target(name, device)
        elif element_type is None or shape is None:
            raise ValueError("With buffer_ptr, element_type and shape are needed too.")
        else:
            self._set_target(name, self._wrap(name, buffer_ptr, shape, element_type, device))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        if ortvalue._copied:
            raise RuntimeError(
                f"Output {name!r}: this OrtValue holds a copy of its array, which a run would "
                "leave unwritten. Make it from a contiguous array, or from a shape and a type."
            )
        self._set_target(name, ortvalue._value if ortvalue.is_tensor() else "cpu")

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
        self._tensors = {}

    def clear_binding_outputs(self) -> None:
        self._binding.clear_outputs()
        self._targets, self._results, self._values = {}, {}, {}

    def _wrap(
        self, name: str, address: int, shape: Sequence[int], element_type: Any, device: str
    ) -> ortkit.Tensor:
        key = address, tuple(shape), numeric_dtype(element_type), device
        if (last := self._wrapped.get(name)) is None or last[0] != key:
            last = self._wrapped[name] = key, _tensor_at(*key)
        return last[1]

    def _set_target(self, name: str, target: str | ortkit.Tensor) -> None:
        last = self._targets.get(name)
        if not (
            last is target or (isinstance(last, str) and isinstance(target, str) and last == target)
        ):
            self._targets[name], self._targets_changed = target, True
        self._results[name] = None if isinstance(target, str) else target

    def _run(self, run_keywords: Mapping[str, Any]) -> None:
        if not self._targets:
            raise RuntimeError("Error in execution: At least one output should be requested.")
        with as_runtime_error("Error in execution: "):
            if self._targets_changed:
                self._binding.clear_outputs()
                self._filled_after = self._larger_than_declared()
                devices = {name: each.device for name, each in self._filled_after.items()}
                self._binding.bind(outputs=self._targets | devices)
                self._targets_changed = False
            results = self._binding.run(**run_keywords)
            for name, buffer in self._filled_after.items():
                buffer.copy_from(results[name])
            self._results = results | self._filled_after

    def _larger_than_declared(self) -> dict[str, ortkit.Tensor]:
        """The engine takes a buffer of any shape for an output that is declared a scalar."""
        declared = self._session.outputs
        return {
            name: target
            for name, target in self._targets.items()
            if isinstance(target, ortkit.Tensor)
            and target.shape
            and getattr(declared.get(name), "shape", None) == ()
            and declared[name].dtype == target.dtype
        }


def _is_bound_uncopied(tensor: ortkit.Tensor, declared: ortkit.ValueType | None) -> bool:
    """A copy has to be made anew each time that the tensor is bound."""
    fits = isinstance(declared, ortkit.TensorType) and declared.dtype == tensor.dtype
    return fits and tensor.device == "cpu" and elements.matching(tensor.dtype).bits >= 8


def _tensor_at(
    address: int, shape: Sequence[int], dtype: np.dtype[Any], device: str
) -> ortkit.Tensor:
    with as_runtime_error():
        if 0 in shape:  # PyTorch gives an empty tensor the address 0
            return ortkit.Tensor.zeros(shape, dtype, device=device)
        return ortkit.Tensor.from_pointer(address, shape, dtype, owner=None, device=device)


def _host_copy(value: Any) -> Any:
    return np.array(value, copy=True) if isinstance(value, ortkit.Tensor | np.ndarray) else value
