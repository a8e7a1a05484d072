"""Scoring whole data sets: files, or tables in memory."""

# ruff: noqa: E402

from ortkit._base.pickles import publish
from ortkit._base.wording import import_extra

import_extra("pyarrow", extra="score", purpose="Scoring a data set")

from ortkit.scoring.frames import score_table
from ortkit.scoring.job import ScoreSummary, score_files
from ortkit.scoring.reading.chunk import BadRow
from ortkit.scoring.reading.request import ReadOptions, _UnknownNameError
from ortkit.scoring.samples import read_samples

__all__ = ["BadRow", "ReadOptions", "ScoreSummary", "read_samples", "score_files", "score_table"]

publish(__name__, [*__all__, _UnknownNameError.__name__])
