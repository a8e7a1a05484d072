"""What a reader of samples is asked for."""

from dataclasses import dataclass
from typing import Any, Self

import ortkit
from ortkit._base import checks
from ortkit.analysis.model_spec import Model, ModelSpec, checked_model, opened
from ortkit.rows.names import unknown
from ortkit.scoring.inputs import Matched
from ortkit.scoring.raw import Raw
from ortkit.scoring.reading.request import ReadOptions


@dataclass(frozen=True)
class Wanted:
    model: Model
    declared: ortkit.Session
    """For its types alone: it may be closed, so as not to hold a second copy of the weights."""
    columns: Matched
    read: ReadOptions
    raw: Raw

    @classmethod
    def of(cls, model: Model, columns: Any, read: ReadOptions, *specs: Any) -> Self:
        names = checks.tuple_of(lambda _, name: str(name))
        given = checks.mapping_of(names)("columns", columns or None)
        model = checked_model(model)
        raw = Raw.of(model, *specs)
        with opened(model, open_briefly) as session:
            for name in given.keys() - session.inputs.keys():
                raise unknown("input", name, session.inputs)
            return cls(model, session, given, read, raw)


def open_briefly(model: ModelSpec) -> ortkit.Session:
    return model.open(log_level="fatal")
