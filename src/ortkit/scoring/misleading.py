"""Finding the rows whose result may mislead. No value is ever changed."""

import difflib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import ortkit
from ortkit.formats.categories import Category, Feature, categories
from ortkit.rows.cells import shown
from ortkit.rows.names import folded
from ortkit.scoring.feeds import Feed, bad_row
from ortkit.scoring.findings import Findings, UnseenCategories, beside, commonest
from ortkit.scoring.inputs import Matched, Misfit, Rows, row_type
from ortkit.scoring.reading.chunk import Chunk
from ortkit.types import elements

Known = Mapping[Feature, set[Category]]

_VALUES_IN_A_SUMMARY = 10
_LONGEST_VALUE = 200
_FEW_CATEGORIES = 64  # each bad row could cost a comparison with every one


class Doubt(NamedTuple):
    """Rows that have an unseen category in a column, or else NaN in an output."""

    name: str
    rows: Rows
    """One for each of `values`, if there are any."""
    values: Sequence[str] = ()


class _Vocabulary:
    def __init__(self, feature: Feature, known: Collection[Category]) -> None:
        self.input, self._place, self._known = *feature, frozenset(known)

    def unseen(self, feed: Feed) -> tuple[Rows, list[str]]:
        """Each such value with its row's place in the batch."""
        table = feed[self.input].reshape(len(feed[self.input]), -1)
        table = table if self._place is None else table[:, self._place, None]
        cells = table.ravel()
        if cells.dtype == object:
            texts = cells.tolist()
            if self._known.issuperset(texts):
                return np.empty(0, np.intp), []
            known = np.array([text in self._known for text in texts])
        else:
            known = np.isin(cells, self._numbers)
            if cells.dtype.kind == "f" and np.isnan(self._numbers).any():
                known |= np.isnan(cells)
        places = np.flatnonzero(~known)
        return places // max(1, table.shape[1]), [_spelt(each) for each in cells[places]]

    def covers(self, column: pa.ChunkedArray) -> bool:
        """Whether it is text that is all known. Arrow tells that far sooner than Python."""
        if column.type != pa.string():
            return False
        return self._known.issuperset(pc.unique(column).to_pylist())

    def nearest(self, value: str, *, quickly: bool = False) -> str | None:
        """Numbers have none: a code that is one more is no more alike than any other."""
        key = _bare(value)
        if key in self._by_bare or (quickly and len(self._by_bare) > _FEW_CATEGORIES):
            return self._by_bare.get(key)
        near = difflib.get_close_matches(key, self._by_bare, n=1)
        return self._by_bare[near[0]] if near else None

    @cached_property
    def _numbers(self) -> NDArray[Any]:
        return np.array(list(self._known))

    @cached_property
    def _by_bare(self) -> dict[str, str]:
        texts = sorted((each for each in self._known if isinstance(each, str)), reverse=True)
        return {_bare(text): text for text in texts}


def _bare(text: str) -> str:
    """Without letter case, spaces and accents."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", folded(text)))


def _spelt(value: Any) -> str:
    return value[:_LONGEST_VALUE] if isinstance(value, str) else str(value).removesuffix(".0")


def _comparable(known: set[Category], dtype: np.dtype[Any]) -> list[Category]:
    """The categories that an input of this type can be compared with; none if that is in doubt."""
    texts = [each for each in known if isinstance(each, str)]
    numbers: list[Any] = [each for each in known if not isinstance(each, str)]
    match elements.matching(dtype).kind:
        case "string":
            return list(texts)
        case "integer" if not numbers:  # the model casts them to text
            return [int(text) for text in texts if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text)]
        case "integer":
            return [int(each) for each in numbers if math.isfinite(each) and each == int(each)]
        case "float" if dtype == np.float32 or all(x != x or x % 1 == 0 for x in numbers):
            return numbers
    return []


def known_to(session: ortkit.Session) -> Known:
    """Nothing if the model's file has gone since the load, which is no reason not to score."""
    with suppress(OSError, ValueError, ortkit.Error):
        source = session._loaded.source
        source.check_unchanged()
        with source.flattened().view() as data:
            return categories(data, {name: _width(each) for name, each in session.inputs.items()})
    return {}


class Watch:
    """Looks at the feeds of one session. `columns` has the inputs that take theirs as they are."""

    def __init__(self, session: ortkit.Session, columns: Matched, known: Known) -> None:
        types = {name: row_type(session, name) for name in columns}
        found = {feature: each for feature, each in known.items() if feature[0] in columns}
        by_column: dict[str, tuple[Feature, list[Category]]] = {}
        for name, place in sorted(found, key=lambda f: (list(columns).index(f[0]), f[1] or 0)):
            if own := _comparable(found[name, place], types[name].dtype):
                column = _column(columns[name], place, _width(types[name]))
                first, before = by_column.setdefault(column, ((name, place), []))
                before += own if types[first[0]].dtype == types[name].dtype else []
        self._vocabularies = {column: _Vocabulary(*each) for column, each in by_column.items()}

    def suspects(self, chunk: Chunk) -> list[str]:
        """The columns that may have an unseen category in this chunk."""
        names = set(chunk.values.column_names)
        return [
            column
            for column, vocabulary in self._vocabularies.items()
            if column not in names or not vocabulary.covers(chunk.values[column])
        ]

    def unseen(self, suspects: Sequence[str], feed: Feed, rows: Rows) -> Iterator[Doubt]:
        for column in suspects:
            places, values = self._vocabularies[column].unseen(feed)
            if values:
                yield Doubt(column, rows[places], values)

    def misfits(self, doubts: Sequence[Doubt]) -> list[Misfit]:
        """In order of their first rows."""
        found = []
        for name, rows, values in doubts:
            if not values:
                found.append(Misfit(rows, None, f"the model gives NaN in {name!r}"))
            places: dict[str, list[int]] = {}
            for place, value in enumerate(values):
                places.setdefault(value, []).append(place)
            for value, own in places.items():
                near = self._vocabularies[name].nearest(value, quickly=True)
                reason = f"the model has never seen the category {shown(value)}"
                reason += f", but knows {beside(value, near)}" if near else ""
                found.append(Misfit(rows[own], name, reason))
        return sorted(found, key=lambda misfit: misfit.rows[0])

    def report(
        self, findings: Findings, except_for: Collection[str] = ()
    ) -> tuple[UnseenCategories, ...]:
        reports = []
        for column, vocabulary in self._vocabularies.items():
            if column not in except_for and (rows := findings.unseen_rows.get(column)):
                values = commonest(findings.unseen_values[column], _VALUES_IN_A_SUMMARY)
                nearest = {value: near for value in values if (near := vocabulary.nearest(value))}
                reports.append(UnseenCategories(column, rows, values, nearest))
        return tuple(reports)


def _width(declared: object) -> int | None:
    """That of a table whose rows lie along its first axis."""
    match getattr(declared, "shape", None):
        case (_, int(width)) if width:
            return width
    return None


def _column(columns: Sequence[str], place: int | None, width: int | None) -> str:
    if place is None:
        return ",".join(columns)
    return columns[place] if len(columns) == width else f"{','.join(columns)}[{place}]"


def nans(outputs: Mapping[str, Any], rows: Rows) -> Iterator[Doubt]:
    """`outputs` have the rows along their first axis."""
    for name, value in outputs.items():
        if isinstance(value, list):
            value = np.array([list(scores.values()) for scores in value], np.float32)
        if elements.matching(value.dtype).kind == "float" and (found := np.isnan(value)).any():
            yield Doubt(name, rows[found.reshape(len(rows), -1).any(axis=1)])


def findings_of(doubts: Sequence[Doubt], chunk: Chunk) -> Findings:
    groups: dict[tuple[str, bool], list[Doubt]] = {}
    for doubt in doubts:
        groups.setdefault((doubt.name, bool(doubt.values)), []).append(doubt)
    findings = Findings()
    for (name, is_column), group in groups.items():
        rows = np.unique(np.concatenate([each.rows for each in group]))
        if is_column:
            findings.unseen_rows[name] = len(rows)
            findings.unseen_values[name] = Counter(v for each in group for v in each.values)
        else:
            first = bad_row(chunk, int(rows[0]), Misfit(rows, None, ""))
            place = {"file": first.file, "line": first.line, "unit": chunk.unit}
            findings.nans[name] = {"rows": len(rows), **place}
    return findings
