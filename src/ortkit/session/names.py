"""The names of a model's inputs and outputs, as a caller chooses among them."""

from collections.abc import Collection, Iterable
from typing import Any

from ortkit._base.wording import listing, no_such
from ortkit.errors import InputError
from ortkit.session.loaded import Loaded
from ortkit.types import OptionalType, ValueType

MOST_PLANS = 64
"""How many lists of outputs a session or a stream keeps plans for."""


def feedable(loaded: Loaded) -> dict[str, ValueType]:
    return {**loaded.description.inputs, **loaded.description.initializers}


def required_inputs(loaded: Loaded) -> list[str]:
    inputs = loaded.description.inputs.items()
    return [name for name, declared in inputs if not isinstance(declared, OptionalType)]


def chosen_names(
    given: Any, known: Collection[str], kind: str, inside: Loaded | None = None
) -> tuple[str, ...]:
    """One name or several, each of which the model has, and each once.

    An unknown output is looked for `inside` the model, for the sake of the message.
    """
    if not isinstance(given, Iterable) or isinstance(given, set | frozenset | bytes):
        raise InputError(f"Expected a list of {kind} names, got {type(given).__name__}.")
    names = (given,) if isinstance(given, str) else tuple(given)
    for name in names:
        if not isinstance(name, str) or name not in known:
            from ortkit.loading.extra_outputs import advice

            found = inside and isinstance(name, str) and advice(inside.source, name)
            raise InputError(no_such(kind, name, known) + (f" {found}" if found else ""))
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"The {kind} {twice!r} is named twice.")
    return tuple(map(str, names))


def chosen_outputs(loaded: Loaded, given: Any) -> tuple[str, ...]:
    known = loaded.description.outputs
    if isinstance(given, dict) and given and not given.keys() & known.keys():
        raise InputError(
            "Expected a list of output names, got a dictionary. The inputs come first: "
            "run(inputs, outputs). ortkit.compat has the official package's order."
        )
    names = tuple(known) if given is None else chosen_names(given, known, "output", loaded)
    if not names:
        raise InputError("No output was asked for. Pass outputs=None for all of them.")
    return names


def refuse_missing(loaded: Loaded, given: Collection[str]) -> None:
    types = loaded.description.inputs
    if missing := [name for name in required_inputs(loaded) if name not in given]:
        needs = ", ".join(f"{name!r} ({types[name]})" for name in missing[:12])
        raise InputError(
            f"Missing input{'s' * (len(missing) > 1)}: {needs}. Got: {listing(given)}."
        )
