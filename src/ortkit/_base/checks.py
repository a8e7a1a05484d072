"""Checks on the values of options. The engine accepts most mistakes in silence."""

import math
import numbers
import operator
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from ortkit._base.files import absolute
from ortkit._base.frozen import FrozenMap
from ortkit._base.wording import listing, option_name, suggestion
from ortkit.errors import OptionError

T = TypeVar("T")
Check = Callable[[str, Any], T]
"""Takes an option's name and value; returns the value in its plain form, or raises."""


def refuse(name: str, wanted: str, value: object, hint: str = "") -> NoReturn:
    raise OptionError(f"{option_name(name)} must be {wanted}; got {repr(value)[:80]}.{hint}")


def known_keywords(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    for keyword in given:
        if keyword not in known:
            from ortkit._base.official import option_hint

            hint = option_hint(keyword, known) or suggestion(keyword, known)
            hint = hint or f" It takes: {', '.join(known)}."
            raise TypeError(f"{owner} got an unexpected keyword argument {keyword!r}.{hint}")


def flag(name: str, value: Any) -> bool:
    return bool(value) if value in (True, False) else refuse(name, "True or False", value)


def fields(instance: object, **checks: Check[Any]) -> None:
    """Check fields of a frozen dataclass, and leave each in its plain form."""
    vars(instance).update(
        {name: check(name, vars(instance)[name]) for name, check in checks.items()}
    )


def text(name: str, value: Any) -> str:
    fits = isinstance(value, str) and "\0" not in value
    return str(value) if fits else refuse(name, "a string without NUL", value)


def path(name: str, value: Any) -> Path:
    return (
        absolute(value) if isinstance(value, str | os.PathLike) else refuse(name, "a path", value)
    )


def path_text(name: str, value: Any) -> str:
    """A path as it was written, which `path` would make absolute."""
    path(name, value)
    return os.fsdecode(value)


def function(name: str, value: T) -> T:
    return value if callable(value) else refuse(name, "a function", value)


def config_value(name: str, value: Any) -> str:
    """Text, a number or a path as the engine takes it. It would read "True" as off."""
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    elif isinstance(value, numbers.Real) or _is_bool(value):
        value = str(int(value) if _is_bool(value) else value)
    return text(name, value) if isinstance(value, str) else refuse(name, "text or a number", value)


def _is_bool(value: Any) -> bool:
    return isinstance(value, bool) or getattr(value, "dtype", None) == "bool"


def integer(lowest: int, highest: float = math.inf) -> Check[int]:
    """Any integer, numpy's too, but not a bool."""

    def check(name: str, value: Any) -> int:
        with suppress(TypeError):
            if not isinstance(value, bool) and lowest <= operator.index(value) <= highest:
                return operator.index(value)
        refuse(name, f"an integer{_bounds(lowest, highest)}", value)

    return check


def number(lowest: float, highest: float = math.inf, unit: str = "") -> Check[float]:
    """Any real number, numpy's too, but not a bool or NaN."""

    def check(name: str, value: Any) -> float:
        real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not real or not lowest <= value <= highest:
            refuse(name, f"a number{unit and f' of {unit}'}{_bounds(lowest, highest)}", value)
        with suppress(OverflowError):
            return float(value)
        return math.inf

    return check


def finite(condition: str = "", holds: Callable[[float], bool] = lambda _: True) -> Check[float]:
    """As `number`, but not an infinity. `condition` says in words what `holds` asks."""

    def check(name: str, value: Any) -> float:
        real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        with suppress(OverflowError):
            if real and math.isfinite(value) and holds(value):
                return float(value)
        refuse(name, f"a finite number{condition}", value)

    return check


positive = finite(" above 0", lambda value: value > 0)
not_negative = finite(", 0 or more", lambda value: value >= 0)


def _bounds(lowest: float, highest: float) -> str:
    return f", {lowest} or more" if highest == math.inf else f" from {lowest} to {highest}"


def one_of(choices: Collection[str]) -> Check[str]:
    def check(name: str, value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            refuse(name, f"one of {listing(choices)}", value, suggestion(value, choices))
        return value

    return check


def instance_of(kind: type[T]) -> Check[T]:
    def check(name: str, value: Any) -> T:
        return value if isinstance(value, kind) else refuse(name, f"of type {kind.__name__}", value)

    return check


def optional(check: Check[T]) -> Check[T | None]:
    return lambda name, value: None if value is None else check(name, value)


def mapping_of(check: Check[T]) -> Check[FrozenMap[str, T]]:
    def check_all(name: str, value: Any) -> FrozenMap[str, T]:
        if not isinstance(value, Mapping | None):
            refuse(name, "a dictionary", value)
        return FrozenMap(
            (text(f"A key of {name}", key), check(f"{name}[{key!r}]", item))
            for key, item in (value or {}).items()
        )

    return check_all


def tuple_of(check: Check[T]) -> Check[tuple[T, ...]]:
    """One item may stand for a list of one."""

    def check_all(name: str, value: Any) -> tuple[T, ...]:
        several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
        items = value if several else () if value is None else [value]
        return tuple(check(f"Each of {name}", item) for item in items)

    return check_all
