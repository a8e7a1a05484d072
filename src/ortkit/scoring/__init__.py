"""Scoring whole data sets: files, or tables in memory."""

from ortkit._base.wording import import_extra

import_extra("pyarrow", extra="score", purpose="Scoring a data set")

from ortkit.scoring.job import ScoreSummary, score_files  # noqa: E402
from ortkit.scoring.reading import BadRow, ReadOptions  # noqa: E402
from ortkit.scoring.tables import score_table  # noqa: E402

__all__ = ["BadRow", "ReadOptions", "ScoreSummary", "score_files", "score_table"]
