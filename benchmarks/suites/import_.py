"""What an import adds to numpy's, in a fresh interpreter."""

import os
import subprocess
import sys
import tempfile
import time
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
        start_up = {"help": partial(seconds_for_help, bytecode)}
        interleave(start_up, rounds=1)
        answers = interleave(start_up, min(effort.rounds, MOST_ROUNDS))["help"]
    table = Table("Milliseconds after `import numpy`, best round (median round)", "Statement")
    for statement, target in TARGETS.items():
        figure = Figure.best(samples[statement], scale=1e3, at_most=target)
        table.rows[f"`{statement}`"] = {"Time": figure}
    command = Table("Milliseconds for the whole process, best round (median round)", "Command")
    command.rows["`ortkit --help`"] = {"Time": Figure.best(answers, scale=1e3, at_most=300)}
    return [table, command]


def seconds_for_help(bytecode: str) -> float:
    start = time.perf_counter()
    output_of(["-m", "ortkit", "--help"], bytecode)
    return time.perf_counter() - start


def seconds_for(statement: str, bytecode: str) -> float:
    return float(output_of(["-c", PROGRAM.format(statement)], bytecode))


def output_of(arguments: list[str], bytecode: str) -> bytes:
    environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    return subprocess.check_output([sys.executable, *arguments], env=environment, timeout=120)
