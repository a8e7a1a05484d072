"""The memory of four independent processes that serve one model.

Each loads the model and runs it once. With the cache they share the pages of its weights.
"""

import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.harness import Effort, field_of
from benchmarks.report import Figure, Table
from tools import real_models

OFFICIAL, PLAIN, CACHED = "Official", "ortkit, no cache", "`cache=True`"
WORKERS, TARGET = 4, 0.333

LOADS = {
    OFFICIAL: """
import functools, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
run = functools.partial(session.run, None)
""",
    PLAIN: "import ortkit; run = ortkit.Session(model, threads=1).run",
    CACHED: "import ortkit; run = ortkit.Session(model, threads=1, cache=ortkit.Cache(folder)).run",
}
# A program of its own, which imports no more than a user's would.
WORKER = """
import sys, numpy
_, model, folder = sys.argv
{load}
ones = numpy.ones((1, 16), numpy.int64)
run(dict(input_ids=ones, attention_mask=ones, token_type_ids=0 * ones))
print("ready", flush=True)
sys.stdin.read()
"""


def measure(effort: Effort) -> list[Table]:
    with tempfile.TemporaryDirectory() as folder:
        arguments = real_models.minilm(), folder
        megabytes_of(1, CACHED, *arguments)  # fills the cache
        row = {who: Figure(megabytes_of(WORKERS, who, *arguments)) for who in LOADS}
    row["Cached / official"] = Figure(row[CACHED].value / row[OFFICIAL].value, at_most=TARGET)
    return [
        Table(f"Megabytes that {WORKERS} workers take together (PSS)", "Model", {"MiniLM": row})
    ]


def megabytes_of(count: int, who: str, model: Path, folder: str) -> float:
    """Once each has run the model. A page that several share is divided among them."""
    command = [sys.executable, "-c", WORKER.format(load=LOADS[who]), model, folder]
    with ExitStack() as running:
        workers = [
            running.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            for _ in range(count)
        ]
        if not all(worker.stdout.readline() for worker in workers):
            raise RuntimeError(f"a worker failed: {who}")
        sizes = (field_of(f"/proc/{worker.pid}/smaps_rollup", "Pss") for worker in workers)
        return sum(int(kilobytes.split()[0]) for kilobytes in sizes) / 1024
