"""What an import adds to numpy's, in a fresh interpreter."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.harness import Effort, interleave
from benchmarks.report import Figure, Table

# Statement, and its target in milliseconds. The package imports its parts on first use, so the
# second is the fair one to set beside the third: both have loaded the engine.
TARGETS = {
    "import ortkit": 25,
    "import ortkit; ortkit.Session; ortkit.load_runtime()": None,
    "import onnxruntime": None,
}

MOST_ROUNDS = 15  # each starts an interpreter

PROGRAM = "import numpy, time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"


def measure(effort: Effort) -> list[Table]:
    with tempfile.TemporaryDirectory() as bytecode:
        samplers = {statement: partial(seconds_for, statement, bytecode) for statement in TARGETS}
        interleave(samplers, rounds=1)  # compiles the bytecode, as installing would have
        samples = interleave(samplers, min(effort.rounds, MOST_ROUNDS))
    table = Table("Milliseconds after `import numpy`, best round (median round)", "Statement")
    for statement, target in TARGETS.items():
        figure = Figure.best(samples[statement], scale=1e3, at_most=target)
        table.rows[f"`{statement}`"] = {"Time": figure}
    return [table]


def seconds_for(statement: str, bytecode: str) -> float:
    environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", PROGRAM.format(statement)]
    return float(subprocess.check_output(command, env=environment, timeout=120))
