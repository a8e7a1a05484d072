"""What a session and a run are configured with: frozen values, checked as they are made."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NoReturn, Self

from ortkit._base import checks
from ortkit._base.pickles import check_format
from ortkit._base.wording import Class

FORMAT = 1
"""Of a pickle: {"format": FORMAT, "options": the keywords that differ from their defaults}."""


def option(default: Any, check: checks.Check[Any]) -> Any:
    """A field that `check` validates and brings to a plain, immutable form."""
    plain = check("default", default)
    return dataclasses.field(default=plain, metadata={"check": check})


class Options:
    """The base of a frozen dataclass whose fields come from `option`."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init__(self, **keywords: Any) -> None:
        fields = self.__dataclass_fields__
        checks.known_keywords(f"{type(self).__name__}()", keywords, fields)
        for name, value in keywords.items():
            self.__dict__[name] = fields[name].metadata["check"](name, value)

    def replace(self, **keywords: Any) -> Self:
        """Return a copy with these options changed."""
        return type(self)(**{**self.__dict__, **keywords})

    def _changed(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self.__dict__.items()
            if value != self.__dataclass_fields__[name].default
        }

    def __getstate__(self) -> dict[str, Any]:
        changed = self._changed().items()
        plain = {name: dict(each) if isinstance(each, Mapping) else each for name, each in changed}
        return {"format": FORMAT, "options": plain}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state["format"], FORMAT, f"This {type(self).__name__}")
        type(self).__init__(self, **state["options"])

    def __repr__(self) -> str:
        changed = ", ".join(f"{name}={value!r}" for name, value in self._changed().items())
        return f"{type(self).__name__}({changed})"


def with_hints(kind: Class) -> Class:
    """Have a class of options answer code that treats it as the official package's mutable one."""
    frozen: Any = kind.__setattr__

    def hint(options: Options, name: str) -> str:
        from ortkit._base.official import option_hint

        return option_hint(name, options.__dataclass_fields__)

    def get(self: Options, name: str) -> NoReturn:
        advice = "" if name.startswith("_") else hint(self, name)  # pickle asks for those
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}.{advice}")

    def assign(self: Options, name: str, value: object) -> None:
        try:
            frozen(self, name, value)
        except dataclasses.FrozenInstanceError:
            raise dataclasses.FrozenInstanceError(
                f"Cannot assign to {name!r}: give options as keywords of {kind.__name__}(), or of "
                f"its replace().{hint(self, name)}"
            ) from None

    kind.__getattr__, kind.__setattr__ = get, assign  # type: ignore[attr-defined, method-assign, assignment]
    return kind
