"""`Binding`: inputs and outputs that stay where they are between runs."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn, Self, TypeVar

from ortkit._base import checks
from ortkit._base.pickles import public
from ortkit._native import native
from ortkit.capi.cdata import CData, address, encode, ffi
from ortkit.errors import ClosedError, InputError
from ortkit.handle import Handle
from ortkit.loading import zipmap
from ortkit.options.run_options import RunOptions
from ortkit.providers.device_memory import HOST, device_memory, on_own_gpu
from ortkit.providers.drivers import in_turn
from ortkit.runtime import Environment
from ortkit.runtime.devices import Device
from ortkit.session import buffers, queued
from ortkit.session.bound import HostRun, Input, Layouts, Output
from ortkit.session.cancellation import CancelToken, controlled
from ortkit.session.dimensions import shape_of
from ortkit.session.loaded import Loaded
from ortkit.session.names import chosen_names, feedable, refuse_missing
from ortkit.session.overlap import Overlaps, extent_of, refuse_overlap
from ortkit.session.plan import explain_failed_run, feed_checks, refuse_absent
from ortkit.session.recording import Recording, graph_id, refuse_unrecordable, same_memory
from ortkit.types import TensorType, elements
from ortkit.values import convert, dense, policy
from ortkit.values.tensor import Tensor, on_device

T = TypeVar("T")
_BY_NAME = (dict, type(None), Mapping)
_Control = AbstractContextManager[int]
"""Yields the address of the run's `OrtRunOptions`."""


def _refuse_inherited(inputs: dict[str, Input], outputs: dict[str, Output]) -> None:
    sources = {each.memory._device for each in inputs.values() if isinstance(each.memory, Tensor)}
    for device in filter(None, sources | {each.device for each in outputs.values()}):
        device.refuse_if_inherited()


def _as_tensor(env: Environment, bound: Input) -> Tensor:
    if isinstance(bound.memory, Tensor):
        return bound.memory
    value = bound.handle(env)
    assert value is not None
    return Tensor._adopt(env, value.share())


@public
class Binding:
    """Inputs and outputs that stay fixed for repeated runs. Get one from `Session.bind`.

    An array or tensor that fits is not copied, so each run sees what it holds by then. The binding
    keeps what is bound, even if you close or drop that.
    """

    def __init__(self, loaded: Loaded, in_place: bool = False) -> None:
        loaded.refuse_if_closed()
        self._loaded, self._env, self._types = loaded, loaded.env, feedable(loaded)
        self._may_share = checks.flag("in_place", in_place)
        self._layouts = Layouts()
        self._host_run: HostRun | None = None
        self._bare = False  # set by compat, which wraps results itself; see HostRun.run
        self._inputs: dict[str, Input] = {}
        self._outputs: dict[str, Output] = {}
        # An engine binding that no run is using, empty, with the session that it was made for.
        self._idle: list[tuple[Handle, Handle]] = []
        self._closed = False
        self._checks = feed_checks(loaded)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the inputs that are bound."""
        return tuple(self._inputs)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the outputs that are bound."""
        return tuple(self._outputs)

    @property
    def in_place(self) -> tuple[str, ...]:
        """The outputs that a run writes straight over an input. Any other buffer that lies over an
        input is filled from a copy."""
        return self._arranged(self._inputs, self._outputs).shared

    @property
    def closed(self) -> bool:
        """Whether it, or its session, has been closed."""
        return self._closed or self._loaded.closed

    def bind(
        self, inputs: Mapping[str, Any] | None = None, outputs: Mapping[str, Any] | None = None
    ) -> Self:
        """Add or replace bindings. If any is refused, none changes.

        An output goes to a device, by name, where each run makes a new tensor; or into your array
        or `Tensor`, which each run overwrites.
        """
        self._refuse_if_closed()
        if not (isinstance(inputs, _BY_NAME) and isinstance(outputs, _BY_NAME)):
            raise InputError("inputs and outputs must be dictionaries by name.")
        inputs, bound_inputs = inputs or {}, dict(self._inputs)
        for name in chosen_names(list(inputs), self._types, "input"):
            bound_inputs[name] = self._input(name, inputs[name])
        if outputs:
            bound_outputs, known = dict(self._outputs), self._loaded.description.outputs
            for name in chosen_names(list(outputs), known, "output", self._loaded):
                bound_outputs[name] = self._output(name, outputs[name])
            refuse_overlap(bound_outputs)
            self._outputs, self._host_run = bound_outputs, None
        self._inputs = bound_inputs
        return self

    def clear_inputs(self) -> None:
        """Forget the inputs that are bound."""
        self._inputs = {}

    def clear_outputs(self) -> None:
        """Forget the outputs that are bound."""
        self._outputs, self._host_run = {}, None

    def synchronize(self) -> None:
        """Wait until the session's devices have done all the work given to them."""

        def wait(session: Handle, io: CData) -> None:
            with native.Flight(address(session.pointer)):
                self._wait(self._env.api.checked.SynchronizeBoundInputs, io)
                self._wait(self._env.api.checked.SynchronizeBoundOutputs, io)

        self._with_engine_binding(wait)

    def run(
        self,
        *,
        timeout: float | None = None,
        cancel: CancelToken | None = None,
        options: RunOptions | None = None,
    ) -> dict[str, Any]:
        """Run with what is bound, and return the bound outputs by name; tensors come as `Tensor`.

        With no output bound, all go to the session's first device. Another library may still be
        writing to a shared tensor, so each run first waits for the whole device, unless the session
        has a `user_compute_stream`. The keywords are those of `Session.run`.
        """
        if timeout is None and cancel is None and options is None:
            return self._run(None, None)
        return self._run(controlled(self._loaded, options, timeout, cancel), options)

    def close(self) -> None:
        """Let go of everything that is bound. Results stay valid."""
        self._closed = True
        self._inputs, self._outputs, self._host_run, self._idle = {}, {}, None, []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Binding cannot be copied or pickled. Its session can: bind that anew.")

    def __repr__(self) -> str:
        return f"<ortkit.Binding {self.inputs} -> {self.outputs}{', closed' * self.closed}>"

    def _refuse_if_closed(self) -> None:
        self._loaded.refuse_if_closed()
        if self._closed:
            raise ClosedError("This binding is closed.")

    def _run(self, control: _Control | None, options: RunOptions | None) -> dict[str, Any]:
        loaded, inputs = self._loaded, self._inputs
        outputs = self._outputs or {
            name: self._output(name, None) for name in loaded.description.outputs
        }
        if loaded.session.devices:
            _refuse_inherited(inputs, outputs)
        self._refuse_if_closed()
        if len(inputs) < len(self._types):
            refuse_missing(loaded, inputs)
        for check in self._checks:
            check(inputs)
        if loaded.session.replays and (graph := graph_id(loaded, options)) is not None:
            loaded.current()  # refuses a forked child, for which the lock may never be free
            recording = loaded.recordings.setdefault(graph, Recording(loaded.session.devices[0]))
            control = control or controlled(loaded, None, None)
            with loaded.turn(), recording.lock, control as run_options:
                return self._replay(recording, inputs, outputs, nullcontext(run_options))
        return self._run_engine(inputs, outputs, control)

    def _arranged(self, inputs: dict[str, Input], outputs: dict[str, Output]) -> Overlaps:
        ready = self._host_run
        found = ready.overlaps if ready else self._layouts.overlaps
        if found is None or not found.hold_for(inputs, outputs):
            found = Overlaps(self._loaded, inputs, outputs, self._may_share)
            self._layouts.overlaps = found
        return found

    def _run_engine(
        self, inputs: dict[str, Input], outputs: dict[str, Output], control: _Control | None
    ) -> dict[str, Any]:
        overlaps = self._arranged(inputs, outputs)
        if overlaps.shared and not self._loaded.session.devices:
            ready = self._host_run
            if ready is None or ready.overlaps is not overlaps or ready.outputs is not outputs:
                ready = HostRun(self._loaded, inputs, outputs, overlaps, self._layouts)
                self._host_run = ready
            return ready.run(inputs, control or nullcontext(0), self._bare)
        control = control or controlled(self._loaded, None, None)
        targets = {name: each.target for name, each in outputs.items()}
        targets |= dict.fromkeys(overlaps.copied)

        def run(session: Handle, io: CData) -> dict[str, Handle]:
            stop = self._env.api.address("RunOptionsSetTerminate")
            with control as run_options, native.Flight(address(session.pointer), stop, run_options):
                self._bind_all(io, inputs, outputs, targets)
                pointer = ffi.cast("OrtRunOptions*", run_options)
                status = self._env.api.RunWithBinding(session.pointer, pointer, io)
                queued.wait(self._loaded, session)
                if status:
                    raise explain_failed_run(
                        self._loaded, self._env.api.error(status), inputs, list(outputs)
                    )
            return self._take_outputs(session, io)

        values = self._with_engine_binding(run)
        return {
            name: self._result(name, output, values[name], targets[name] is not None)
            for name, output in outputs.items()
        }

    def _replay(
        self,
        recording: Recording,
        inputs: dict[str, Input],
        outputs: dict[str, Output],
        control: _Control,
    ) -> dict[str, Any]:
        def run(fed: Mapping[str, Tensor], into: Mapping[str, Tensor | None]) -> dict[str, Tensor]:
            bound = {name: self._input(name, tensor) for name, tensor in fed.items()}
            places = {name: self._output(name, buffer) for name, buffer in into.items()}
            return self._run_engine(bound, places, control)

        refuse_unrecordable(self._loaded, inputs, outputs)
        copied = self._arranged(inputs, outputs).copied
        tensors = {name: _as_tensor(self._env, each) for name, each in inputs.items()}
        direct = {
            name: each.buffer
            if isinstance(each.buffer, Tensor) and each.target and name not in copied
            else None
            for name, each in outputs.items()
        }
        results = recording.run(run, tensors, direct)
        return {
            name: self._deliver(
                name,
                output,
                None if same_memory(results[name], output.buffer) else results[name],
                borrowed=True,
            )
            for name, output in outputs.items()
        }

    def _input(self, name: str, value: Any) -> Input:
        resident = on_device(self._env, value)
        value = value if resident is None else resident
        fed = buffers.to_feed(self._loaded, name, self._types[name], value)
        if isinstance(fed, Handle):
            memory = fed if resident is None else resident._share()
            return Input(memory, shape_of(value), extent_of(memory), fed.share())
        if fed is None:
            return Input(None, (), None)
        bound = Input(fed.view(), fed.shape, extent_of(fed))  # a view stops it being resized
        if fed.dtype.hasobject:  # strings are copied, and may be refused
            with policy.naming(f"Input {name!r}"):
                bound.handle(self._env)
        return bound

    def _output(self, name: str, where: Any) -> Output:
        if type(where) is Output:  # compat keeps these from one binding to the next
            return where
        loaded = self._loaded
        if not isinstance(where, str | Device | None):
            buffer = buffers.checked_buffer(loaded, name, where, ())
            given, extent = where if isinstance(where, Tensor) else None, extent_of(buffer)
            direct = buffers.engine_writes(loaded, name, buffer, ())
            if isinstance(buffer, Tensor):
                own = buffer._share()
                return Output(own._device, own, given, extent, own._handle if direct else None)
            view = buffer.view()  # stops the array being resized
            target = dense.tensor_from_array(self._env, view) if direct else None
            return Output(None, view, given, extent, target)
        declared = loaded.description.outputs[name]
        movable = isinstance(declared, TensorType) and elements.matching(declared.dtype).bits > 0
        if where is None:
            where = next(iter(loaded.session.devices), HOST) if movable else HOST
        device = device_memory(self._env, where)
        if device and device.name not in loaded.session.devices:
            raise InputError(f"Output {name!r}: this session does not use {device.name!r}.")
        if device and not movable:
            raise InputError(f"Output {name!r} is {declared}, which only the host can hold.")
        return Output(device)

    def _with_engine_binding(self, use: Callable[[Handle, CData], T]) -> T:
        """It is filled anew for each run: a used one would overwrite its last outputs, refuse a
        new shape, and miss changes to inputs that it has copied to a device.

        Not a generator's `with` block, which Ctrl-C can leave suspended with the turn in its hands.
        """
        self._refuse_if_closed()
        api, handle = self._env.api, self._loaded.current()
        with self._loaded.turn():
            session = handle.share()  # stays open if another thread closes the session meanwhile
            try:
                owner, io = self._idle.pop()
            except IndexError:
                owner = None
            if owner is not handle:
                io = Handle(api, api.checked.CreateIoBinding(session.pointer), "binding")
            try:
                return use(session, io.pointer)
            finally:
                api.ClearBoundInputs(io.pointer)
                api.ClearBoundOutputs(io.pointer)
                self._idle = [] if self._closed else [(handle, io)]
                session.close()

    def _wait(self, synchronize: Callable[[CData], object], io: CData) -> None:
        # The CPU has nothing to wait for, and there 1.10 crashes on an input that no node reads.
        if self._loaded.session.providers:
            on_own_gpu(self._env, self._loaded.session.devices, lambda: synchronize(io))

    def _bind_all(
        self,
        io: CData,
        inputs: dict[str, Input],
        outputs: dict[str, Output],
        targets: dict[str, Handle | None],
    ) -> None:
        """`inputs` and `outputs` keep the memory, and nothing else can close their handles."""
        env, checked = self._env, self._env.api.checked
        for name, each in inputs.items():
            if (value := each.handle(env)) is not None:
                with value as pointer:
                    checked.BindInput(io, encode(name), pointer)
        # For the uploads above, and for other libraries that write to a bound tensor.
        if not self._loaded.session.on_callers_stream:
            self._wait(checked.SynchronizeBoundInputs, io)
        for name, (device, *_) in outputs.items():
            if (target := targets[name]) is not None:
                with target as pointer:
                    checked.BindOutput(io, encode(name), pointer)
            else:
                on_host = name in self._loaded.session.host_outputs
                where = device.info if device and not on_host else env.cpu_memory
                checked.BindOutputToDevice(io, encode(name), where)

    def _take_outputs(self, session: Handle, io: CData) -> dict[str, Handle]:
        env, checked = self._env, self._env.api.checked
        array, count = checked.GetBoundOutputValues(io, env.allocator)
        pointers = [array[index] for index in range(count)]
        # A device's allocator may be part of the session, so its values keep that alive.
        devices = self._loaded.session.touched
        parents, release = [session] if devices else [], in_turn(devices, env.api.ReleaseValue)
        values = [Handle(env.api, p, "tensor", parents=parents, release=release) for p in pointers]
        env.free(array)
        text, lengths, count = checked.GetBoundOutputNames(io, env.allocator)
        names, start = [], 0
        for length in lengths[0:count]:
            names.append(ffi.unpack(text + start, length).decode("utf-8", "surrogateescape"))
            start += length
        env.free(text)
        env.free(lengths)
        return dict(zip(names, values, strict=True))

    def _result(self, name: str, output: Output, value: Handle, written: bool) -> Any:
        loaded = self._loaded
        if not self._env.api.checked.HasValue(value.pointer):
            refuse_absent(loaded, name)
        if written:
            result = None
        elif not isinstance(loaded.description.outputs[name], TensorType):
            plain = convert.to_python(self._env, value.pointer)
            return (
                zipmap.zipped(plain, loaded.description.labels[name])
                if name in loaded.description.labels
                else plain
            )
        else:
            result = Tensor._adopt(self._env, value, output.device)
        borrowed = name in self._types or not (output.device or loaded.session.lends_outputs)
        return self._deliver(name, output, result, borrowed=borrowed)

    def _deliver(
        self, name: str, output: Output, result: Tensor | None, *, borrowed: bool
    ) -> Tensor:
        """`result` is None if the output's buffer holds it already."""
        if output.buffer is not None:
            if result is not None:
                buffers.copy_into(name, output.buffer, result)
            return output.filled(self._env)
        assert result is not None
        where = output.device.name if output.device else HOST
        return result.to(where, copy=borrowed)
