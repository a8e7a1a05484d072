"""Scoring whole data sets: files, or tables in memory."""

# ruff: noqa: E402

from ortkit._base.pickles import publish
from ortkit._base.wording import import_extra

import_extra("pyarrow", extra="score", purpose="Scoring a data set")

from ortkit.errors import _UnknownNameError  # noqa: F401  # pickles of 0.1.0 seek it here
from ortkit.scoring import summary_table  # noqa: F401  # for notebooks
from ortkit.scoring.batches import BatchScorer
from ortkit.scoring.findings import NanOutput, UnseenCategories
from ortkit.scoring.frames import score_table
from ortkit.scoring.job import ScoreSummary, score_files
from ortkit.scoring.reading.chunk import BadRow
from ortkit.scoring.reading.request import ReadOptions
from ortkit.scoring.samples import read_samples

__all__ = [
    "BadRow",
    "BatchScorer",
    "NanOutput",
    "ReadOptions",
    "ScoreSummary",
    "UnseenCategories",
    "read_samples",
    "score_files",
    "score_table",
]

publish(__name__, __all__)
