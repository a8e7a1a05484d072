"""Scoring whole data sets: files, or tables in memory.

Batches have up to 8,192 rows, or 64 with list columns, and fewer if rows are wide, unless a tuning
file or `batch_size` says otherwise. Lists of different lengths run apart, without padding. If the
model fixes its batch size, a short batch is filled with copies of its last row.

Results:

- A result replaces an earlier file, but never an input or the model, and cannot go inside an input
  folder. Two columns of one name are an error.
- In JSON Lines NaN is `null`, and infinities are `"Infinity"` and `"-Infinity"`. In the text
  formats, kept lists and records are JSON, and bytes are Base64.
- In CSV and TSV, text that a spreadsheet would run gets an apostrophe before it: what starts with
  `=`, `+`, `-`, `@` or a tab, and is not a number. An output `y` of shape `[n, j, k]` becomes
  `y_0_0`, `y_0_1` and so on.
- The file of bad rows has the fields of `BadRow`, and is CSV unless its name gives another format.
- `pool`, `normalize` and `top` apply to the first output that suits, and drop the others. With
  `outputs` they apply to the first that it names, and the rest stay.
- Unseen categories are those that a `OneHotEncoder`, `LabelEncoder` or `CategoryMapper` lacks, for
  a column that reaches it unchanged or through an imputer. Subgraphs and `.ort` files are not
  searched. Past 1,000 different values in a column, only the shortest are named.

A folder of parts:

- Its `_job` file records the progress, the options, the versions of ortkit, pyarrow and ONNX
  Runtime, and a SHA-256 of the inputs and the model's files. Of a table of paths, only the table is
  checked. Except on Windows, a lock keeps a second job out.
- A part has at most 32,768 pooled texts or 8,192 files. The names of a folder's files are held in
  memory, at some hundreds of bytes each.

On Ray:

- There are as many workers as the free CPUs hold at the start. They open pictures and sound
  themselves, so they need them at the same paths.
- Workers that read for themselves first hash and count each file, one worker to a file. Parts may
  be smaller than `part_rows`, so that all have work. Each worker goes through a file that is
  neither plain UTF-8 nor Parquet from its start.
- A `Session` is sent as its pickle, without its external data and op libraries, and each worker
  gets as many CPUs as it has threads. Whatever a file of ops imports must be installed there.

Rows are read as `Session.run_one` reads them, with these differences. Scoring converts despite a
session's `strict`, overrides no weight, and refuses a single value or a null among lists. A pandas
column of mixed types feeds strings as `astype(str)` has it. In a file, an absent key is a null, a
number for a string keeps its spelling, and a wide input from JSON needs `columns`.
"""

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
