"""The twin of plan.c, marshal.c and literals.c.

It keeps nothing between calls, copies every output, and leaves every conversion to the policy.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any, NoReturn

import numpy as np

from ortkit._native.twin.counter import Counter
from ortkit._native.twin.engine import STRING, Array, Engine, Port
from ortkit._native.twin.flight import Flight
from ortkit.capi.cdata import NULL, CData, address, ffi
from ortkit.errors import InputError

Borrowed = tuple[Port, Array, tuple[int, int]]
"""An array that a tensor points into, with its address and size: a later hook could change them."""


def _changed(port: Port) -> InputError:
    return InputError(f"The array for {port.name!r} changed during the call.")


def read_row(
    record: Any, fields: tuple[tuple[Any, ...], ...], otherwise: Callable[[str, Any], Array], /
) -> dict[str, Array]:
    """For each field (name, pick, dtype, dims), the value `pick(record)` as a column of one row.

    `otherwise(name, value)` makes those that do not plainly suit `dtype` and `dims`.
    """
    return {name: otherwise(name, pick(record)) for name, pick, _, _ in fields}


class Plan:
    def __init__(
        self,
        engine: Engine,
        session: Counter,
        inputs: tuple[tuple[Any, ...], ...],
        required_count: int,
        outputs: tuple[tuple[Any, ...], ...],
        vetted: bool,
    ) -> None:
        self.__engine, self.__session, self.__vetted = engine, session, vetted
        self.__inputs = [Port(*description) for description in inputs]
        self.__outputs = [Port(*description) for description in outputs]
        self.__positions = {port.name: index for index, port in enumerate(self.__inputs)}
        self.__required = {port.name for port in self.__inputs[:required_count]}

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._call_in_general(*arguments, **keywords)

    def _run(self, feed: Any, options: int = 0, /) -> dict[str, Any]:
        feed = feed if type(feed) is dict else self._as_dict(feed)
        with self.__current_session() as session:
            if not self.__required <= feed.keys() <= self.__positions.keys():
                self._refuse_names(feed)
            fed = [(index, feed[name]) for name, index in self.__positions.items() if name in feed]
            results = self.__execute(session, feed, fed, [None] * len(self.__outputs), options)
        return {port.name: result for port, result in zip(self.__outputs, results, strict=True)}

    def _call(
        self, arguments: tuple[Any, ...], targets: tuple[Any, ...], options: int, /
    ) -> tuple[Any, ...]:
        with self.__current_session() as session:
            return self.__execute(session, arguments, enumerate(arguments), targets, options)

    def __current_session(self) -> Counter:
        if self.__session.closed:
            self.__session = self._renew()
        return self.__session

    def __execute(
        self,
        session: CData,
        inputs: Any,
        fed: Iterable[tuple[int, Any]],
        targets: Sequence[Any],
        options: int,
    ) -> tuple[Any, ...]:
        api = self.__engine.api
        borrowed: list[Borrowed] = []
        with ExitStack() as held:
            values = {
                self.__inputs[index].encoded_name: pointer
                for index, value in fed
                if (pointer := self.__marshal(index, value, held, borrowed))
            }
            if self.__vetted:
                self._vet(inputs)
            ports = list(zip(self.__outputs, targets, strict=True))
            for port, target in ports:
                if isinstance(target, np.ndarray) and not (
                    port.fits(target) and target.flags.writeable
                ):
                    raise _changed(port)
            outputs = ffi.new(
                "OrtValue*[]", [self.__point(*pair, held, borrowed) for pair in ports]
            )
            for index, target in enumerate(targets):
                if target is None:
                    held.callback(lambda index=index: api.ReleaseValue(outputs[index]))  # type: ignore[misc]
            if not options:
                options = address(held.enter_context(api.owning(api.checked.CreateRunOptions())))
            if status := self.__run_engine(session, options, values, outputs, borrowed):
                self._fail(address(status), inputs)
            return tuple(
                self.__unmarshal(index, outputs[index]) if target is None else target
                for index, target in enumerate(targets)
            )

    def __run_engine(
        self,
        session: CData,
        options: int,
        values: dict[bytes, CData],
        outputs: CData,
        borrowed: list[Borrowed],
    ) -> CData:
        api, status = self.__engine.api, NULL
        names = [ffi.new("char[]", name) for name in values]
        wanted = [ffi.new("char[]", port.encoded_name) for port in self.__outputs]
        arguments = (names, list(values.values()), len(names), wanted, len(wanted), outputs)
        try:
            with Flight(address(session), api.address("RunOptionsSetTerminate"), options):
                for port, array, memory in borrowed:
                    if memory != (array.ctypes.data, array.nbytes):
                        raise _changed(port)
                status = api.Run(session, ffi.cast("OrtRunOptions*", options), *arguments)
        except BaseException:
            api.ReleaseStatus(status)
            raise
        return status

    def __marshal(self, index: int, value: Any, held: ExitStack, borrowed: list[Borrowed]) -> CData:
        engine, port = self.__engine, self.__inputs[index]
        if not port.fits(value):
            value = self._convert(index, value)
        if port.element != STRING or not isinstance(value, np.ndarray):
            return self.__point(port, value, held, borrowed)
        create = engine.api.checked.CreateTensorAsOrtValue
        tensor = create(engine.allocator, value.shape, value.ndim, STRING)
        held.enter_context(engine.api.owning(tensor))
        if (refused := engine.fill_strings(address(tensor), value)) >= 0:
            self._refuse_string(index, value, refused)
        return tensor

    def __point(
        self, port: Port, value: Array | Counter | None, held: ExitStack, borrowed: list[Borrowed]
    ) -> CData:
        if not isinstance(value, np.ndarray):
            return NULL if value is None else held.enter_context(value)
        borrowed.append((port, value, (value.ctypes.data, value.nbytes)))
        return held.enter_context(self.__engine.api.owning(self.__engine.wrap(value, port.element)))

    def __unmarshal(self, index: int, value: CData) -> Any:
        port = self.__outputs[index]
        if port.dtype is not None:
            element, shape = self.__engine.layout(value)
            if element == port.element:
                array = self.__engine.copy_out(value, port.dtype, shape)
                return array if port.columns is None else self._zip(port.name, array)
        return self._unpack(index, address(value))

    # What the subclass supplies.

    def _renew(self) -> Counter:
        raise NotImplementedError

    def _as_dict(self, feed: Any) -> dict[str, Any]:
        raise NotImplementedError

    def _convert(self, index: int, value: Any) -> Array | Counter | None:
        raise NotImplementedError

    def _unpack(self, index: int, value: int) -> Any:
        raise NotImplementedError

    def _zip(self, name: str, scores: Array) -> list[dict[Any, float]]:
        raise NotImplementedError

    def _refuse_names(self, feed: dict[Any, Any]) -> NoReturn:
        raise NotImplementedError

    def _refuse_string(self, index: int, array: Array, position: int) -> NoReturn:
        raise NotImplementedError

    def _vet(self, inputs: Any) -> None:
        raise NotImplementedError

    def _fail(self, status: int, inputs: Any) -> NoReturn:
        raise NotImplementedError

    def _call_in_general(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError
