"""What only the official extension module has: the objects inside a session and a binding."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ortkit.compat.binding import IOBinding
from ortkit.compat.memory import OrtDevice
from ortkit.compat.values import OrtValue, OrtValueVector


class SessionIOBinding:
    """An `IOBinding` whose methods take an `OrtDevice`. It is made from a session's `_sess`."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._binding = IOBinding(*arguments, **keywords)

    def bind_input(self, name: str, source: Any, /, *layout: Any) -> None:
        """An array; or a device, followed by an element type, a shape and an address."""
        if layout:
            self._binding.bind_input(name, source, 0, *layout)
        else:
            self._binding.bind_cpu_input(name, source)

    def bind_output(self, name: str, device: Any, /, *layout: Any) -> None:
        self._binding.bind_output(name, device, 0, *layout)

    def get_outputs(self) -> OrtValueVector:
        return self._binding.get_outputs_as_ortvaluevector()

    def bind_ortvalue_input(self, name: str, value: OrtValue, /) -> None:
        self._binding.bind_ortvalue_input(name, value)

    def bind_ortvalue_output(self, name: str, value: OrtValue, /) -> None:
        self._binding.bind_ortvalue_output(name, value)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return self._binding.copy_outputs_to_cpu()

    def clear_binding_inputs(self) -> None:
        self._binding.clear_binding_inputs()

    def clear_binding_outputs(self) -> None:
        self._binding.clear_binding_outputs()

    def synchronize_inputs(self) -> None:
        self._binding.synchronize_inputs()

    def synchronize_outputs(self) -> None:
        self._binding.synchronize_outputs()

    def __getattr__(self, name: str) -> Any:
        """What a session reads of a binding as it runs it."""
        if name.startswith("__") or name == "_binding":
            raise AttributeError(name)
        return getattr(self._binding, name)


class InnerSession:
    """A session's `_sess`. It calls the methods of `base`, which a subclass may have replaced."""

    _GETTERS: Mapping[str, str] = {
        "inputs_meta": "get_inputs",
        "outputs_meta": "get_outputs",
        "overridable_initializers": "get_overridable_initializers",
        "model_meta": "get_modelmeta",
        "session_options": "get_session_options",
        "input_meminfos": "get_input_memory_infos",
        "output_meminfos": "get_output_memory_infos",
        "input_epdevices": "get_input_epdevices",
        "get_profiling_start_time_ns": "get_profiling_start_time_ns",
    }

    def __init__(self, outer: Any, base: Any) -> None:
        self._outer, self._base, self._session = outer, base, outer._session
        self._bindings = outer._bindings

    def run_with_ort_values(
        self, feed: Mapping[str, OrtValue], output_names: Iterable[str], run_options: Any = None, /
    ) -> OrtValueVector:
        results = self._base.run_with_ort_values(self._outer, output_names, feed, run_options)
        return OrtValueVector(results)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        method = getattr(self._base, self._GETTERS.get(name, name)).__get__(self._outer)
        return method() if name in self._GETTERS else method


class Derived:
    """A private attribute of an official session. Unlike a property, a subclass may set it."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __get__(self, session: object, owner: type | None = None) -> Any:
        return self if session is None else self._compute(session)


def vector_binding(
    binding: IOBinding,
    feeds: Iterable[tuple[str, OrtValue]],
    names: Sequence[str],
    fetches: Sequence[OrtValue],
    devices: Sequence[OrtDevice],
) -> IOBinding:
    """An output goes into its value among `fetches` if there is one, or else to its device."""
    for name, value in feeds:
        binding.bind_ortvalue_input(name, value)
    for index, name in enumerate(names):
        if index < len(fetches) and fetches[index].has_value():
            binding.bind_ortvalue_output(name, fetches[index])
        else:
            binding.bind_output(name, devices[index] if index < len(devices) else "cpu")  # type: ignore[arg-type]
    return binding
