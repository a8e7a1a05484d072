"""The parts of messages that every layer shares."""

import importlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any, TypeVar

from ortkit.errors import MissingExtraError

Class = TypeVar("Class", bound=type)

# For the whole process, so that a command's worker threads speak as it does.
flags: dict[str, str] = {}
"""While a command runs: its flag for each keyword, or for a "keyword=value"."""


@contextmanager
def speaking_of_flags(by_keyword: Mapping[str, str]) -> Iterator[None]:
    """Inside the block, messages name these flags in place of their keywords."""
    before = flags.copy()
    flags.update(by_keyword)
    try:
        yield
    finally:
        flags.clear()
        flags.update(before)


def option_name(keyword: str) -> str:
    """An option as the subject of a sentence: `batch_size` in Python, `--batch-size` in a shell."""
    return flags.get(keyword, keyword)


def option(keyword: str, value: object = ...) -> str:
    """An option as the user would type it: `decimal=` or `decimal=','`; `--decimal ,`."""
    if value is ...:
        return flags.get(keyword, f"{keyword}=")
    if (setting := f"{keyword}={value!r}") in flags or keyword not in flags:
        return flags.get(setting, setting)
    if isinstance(value, Mapping):  # --shape a=1,2 --shape b=3
        return " ".join(f"{flags[keyword]} {name}={_typed(each)}" for name, each in value.items())
    return flags[keyword] if value is True else f"{flags[keyword]} {_typed(value)}"


def _typed(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def printable(text: str, keep: str = "") -> str:
    """Spell out control, direction and undecodable characters, which could drive a terminal."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def quoted(path: str | os.PathLike[str]) -> str:
    """A path for a message: its `repr`, but for the backslashes of Windows, which stay single."""
    shown = repr(os.fsdecode(path))
    return shown.replace("\\\\", "\\") if os.name == "nt" else shown


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names for a message. `repr` keeps a model's control characters out of the terminal."""
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest if shown else "none"


def suggestion(given: object, known: Iterable[str]) -> str:
    """A sentence to append to a message about a misspelt name; empty if nothing is near."""
    import difflib

    folded = {name.casefold(): name for name in known}
    near = difflib.get_close_matches(str(given).casefold(), folded, n=1)
    return f" Did you mean {folded[near[0]]!r}?" if near else ""


def no_such(kind: str, name: object, known: Collection[str], owner: str = "The model") -> str:
    """The message for a name that is not known: an input, an output, a column, a weight."""
    hint = suggestion(name, known)
    return f"{owner} has no {kind} {name!r}.{hint} Its {kind}s: {listing(known)}."


def redirecting(**ours: str) -> Callable[[Class], Class]:
    """Have a class say what to use for each of these attributes, which it lacks.

    A `__getattr__` would slow the look-up of every other attribute.
    """

    def decorate(kind: Class) -> Class:
        for name, instead in ours.items():
            setattr(kind, name, _Absent(kind, name, instead))
        kind.__dir__ = offered  # type: ignore[method-assign, assignment]
        return kind

    def offered(self: object) -> list[str]:
        return [name for name in object.__dir__(self) if name not in ours or hasattr(self, name)]

    return decorate


class _Absent:
    def __init__(self, kind: type, name: str, instead: str) -> None:
        self._kind, self._name, self._instead = kind, name, instead

    def __get__(self, instance: object, owner: type) -> Any:
        with suppress(AttributeError):  # a later base of a subclass may have it
            return getattr(super(self._kind, owner if instance is None else instance), self._name)
        raise AttributeError(
            f"{owner.__name__!r} object has no attribute {self._name!r}. Use {self._instead}, or "
            "import ortkit.compat for the official package's interface."
        )


def import_extra(module: str, *, extra: str, purpose: str = "This feature") -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module}, which could not be imported ({error}). "
            f"Install ortkit with its {extra!r} extra: ortkit[{extra}]."
        ) from error


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size * 0.9995:
            return f"{figure(seconds / size)} {unit}"
    return f"{figure(seconds * 1e6)} us"


def figure(value: float) -> str:
    """Three significant digits, or all those of a larger whole number."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def short_provider(name: str) -> str:
    return name.removesuffix("ExecutionProvider")
