"""Which columns feed which input."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import ortkit
from ortkit._base.wording import listing, suggestion
from ortkit.errors import InputError, OptionError
from ortkit.scoring.reading import Kind

Columns = Mapping[str, str | Sequence[str]]


def names(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def match_columns(
    session: ortkit.Session, given: Columns, resolve: Callable[[str], str]
) -> dict[str, tuple[str, ...]]:
    """Each input's columns, as the data spells them."""
    for name, columns in given.items():
        if name not in session.inputs:
            raise OptionError(
                f"The model has no input {name!r}; it has {listing(session.inputs)}."
                + suggestion(name, session.inputs)
            )
        if not columns:
            raise OptionError(f"No columns are given for the input {name!r}.")
    if not session.inputs:
        raise InputError("The model has no input for the rows to go to.")
    matched = {}
    for name in session.inputs:
        row_type(session, name)
        try:
            matched[name] = tuple(map(resolve, names(given.get(name, name))))
        except InputError as error:
            if name not in given:
                error.add_note(f"Name the columns of the input {name!r} with --column INPUT=a,b,c.")
            raise
    return matched


def expected_names(session: ortkit.Session, given: Columns) -> list[str]:
    return [column for name in session.inputs for column in names(given.get(name, name))]


def wanted_kinds(session: ortkit.Session, columns: Mapping[str, Sequence[str]]) -> dict[str, Kind]:
    wanted: dict[str, Kind] = {}
    for name, sources in columns.items():
        kind = _kind(row_type(session, name).dtype)
        for column in sources:
            if wanted.setdefault(column, kind) != kind:
                raise OptionError(
                    f"The column {column!r} cannot feed both a {wanted[column]} and a {kind} input."
                )
    return wanted


def row_type(session: ortkit.Session, name: str) -> ortkit.TensorType:
    declared = session.inputs[name]
    if not isinstance(declared, ortkit.TensorType) or declared.shape == ():
        raise InputError(
            f"The input {name!r} is {declared}. Rows can only feed a tensor whose first axis is "
            "the batch."
        )
    return declared


def refuse_clashes(columns: Iterable[str]) -> None:
    seen = set()
    for name in columns:
        if name in seen:
            raise OptionError(
                f"The result would have two columns named {name!r}. Leave one out of --keep or "
                "--select, or name the model's apart with --prefix."
            )
        seen.add(name)


def _kind(dtype: Any) -> Kind:
    if dtype.kind == "O":
        return "string"
    if dtype.kind == "b":
        return "bool"
    return "integer" if "int" in dtype.name else "float"
