"""The engine's worker threads: a pool that sessions share, and hooks that start them."""

from dataclasses import dataclass, field
from typing import Any, NoReturn

from ortkit._base import checks
from ortkit._base.cpus import thread_count
from ortkit._base.pickles import public
from ortkit.capi import Api
from ortkit.capi.cdata import CData, address_of, ffi


@public
@dataclass(frozen=True, init=False)
class ThreadHooks:
    """Native functions that start and join the engine's workers.

    Each is a ctypes or cffi pointer, a Numba cfunc or an address, and a wrong one crashes the
    process. What is given is kept alive, and so is `owner`. A session with hooks has workers of its
    own, and cannot be pickled.
    """

    create: int
    """`void *create(void *argument, void (*work)(void *), void *parameter)`. It must not fail."""
    join: int
    """`void join(void *thread)`, given what `create` returned."""
    argument: int
    """The pointer that `create` gets first."""
    _owners: object = field(repr=False, compare=False)

    def __init__(
        self, create: Any, join: Any, argument: Any = None, *, owner: object = None
    ) -> None:
        self.__dict__.update(
            create=address_of(create, "create"),
            join=address_of(join, "join"),
            argument=0 if argument is None else address_of(argument, "argument"),
            _owners=(create, join, argument, owner),
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("ThreadHooks holds addresses in this process, and cannot be pickled.")

    def _pointers(self) -> tuple[CData, CData, CData]:
        """`create`, `join` and `argument`, in the engine's types."""
        return (
            ffi.cast("OrtCustomCreateThreadFn", self.create),
            ffi.cast("OrtCustomJoinThreadFn", self.join),
            ffi.cast("void*", self.argument),
        )


@public
@dataclass(frozen=True, kw_only=True)
class ThreadPool:
    """Worker threads that the sessions of a runtime share, instead of each starting its own."""

    threads: int | None = None
    """How many threads share the work of one operator. None takes as many as the affinity mask and
    the cgroup quota allow."""
    inter_op_threads: int = 1
    """How many threads run different operators at once, for sessions with `parallel=True`."""
    spin: bool = False
    """Whether idle workers spin for a while before they sleep."""
    flush_denormals: bool = False
    """Whether the workers treat denormal floats as zero."""
    hooks: ThreadHooks | None = None
    """Native functions that start and join the workers."""

    def __post_init__(self) -> None:
        checks.fields(
            self,
            threads=checks.optional(thread_count),
            inter_op_threads=thread_count,
            spin=_spins,
            flush_denormals=checks.flag,
            hooks=checks.optional(checks.instance_of(ThreadHooks)),
        )

    def _configure(self, api: Api, options: CData, threads: int) -> None:
        """Fill in an `OrtThreadingOptions`."""
        checked = api.checked
        checked.SetGlobalIntraOpNumThreads(options, threads)
        checked.SetGlobalInterOpNumThreads(options, self.inter_op_threads)
        checked.SetGlobalSpinControl(options, self.spin)
        if self.flush_denormals:
            checked.SetGlobalDenormalAsZero(options)
        if self.hooks:
            create, join, argument = self.hooks._pointers()
            checked.SetGlobalCustomCreateThreadFn(options, create)
            checked.SetGlobalCustomJoinThreadFn(options, join)
            checked.SetGlobalCustomThreadCreationOptions(options, argument)


def _spins(name: str, value: Any) -> bool:
    """A bool, or the word that `SessionOptions` has for it."""
    if isinstance(value, str):
        return checks.one_of(("always", "never"))(name, value) == "always"
    return checks.flag(name, value)
