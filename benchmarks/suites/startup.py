"""Fresh interpreters: the time and memory up to a first result, imports, and the command's help.

Bytecode is already compiled, and both packages are on their defaults. Peak memory is resident
memory, which counts the pages that a cache hit maps from disk. `import ortkit` loads its parts on
first use, so the statement that also loads the runtime is the one to compare with `import
onnxruntime`.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import ortkit
from benchmarks import peers
from benchmarks.harness import Effort, interleave
from benchmarks.report import Figure, Table
from tools import real_models

MOST_ROUNDS = 25
MOST_SLOWER = 1.3
DIGITS = Path(__file__).parents[2] / "examples" / "digits" / "digits.onnx"
PIXELS = '{"pixels": numpy.ones((1, 64), "float32")}'
TOKENS = """dict.fromkeys(
    ["input_ids", "attention_mask", "token_type_ids"], numpy.ones((1, 16), "int64")
)"""

OFFICIAL, PLAIN, CACHED = "Official", "ortkit", "ortkit, cache hit"
OURS = "import ortkit; session = ortkit.Session(model{}); results = session.run(feed).values()"
RUNS = {
    OFFICIAL: "import onnxruntime; session = onnxruntime.InferenceSession("
    "model, providers=['CPUExecutionProvider']); results = session.run(None, feed)",
    PLAIN: OURS.format(""),
    CACHED: OURS.format(", cache=sys.argv[2]"),
}
FIRST_RESULT = """
import sys, numpy
model, feed = sys.argv[1], {feed}
{run}
print(flush=True)
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
print([each.tolist() for each in results])
"""

# A statement, and its target in milliseconds.
IMPORTS = {
    "import ortkit": 25,
    "import ortkit; ortkit.Session; ortkit.load_runtime()": None,
    "import onnxruntime": None,
}
IMPORT = "import numpy, time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"


def measure(effort: Effort) -> list[Table]:
    if ortkit.load_runtime().version != peers.same_runtime().version:
        raise SystemExit("ortkit's default runtime is not the official package's release")
    rounds = min(effort.rounds, MOST_ROUNDS)
    with tempfile.TemporaryDirectory() as folder:
        # The first round of each race compiles the bytecode, as installing would have.
        os.environ.update(PYTHONPYCACHEPREFIX=f"{folder}/bytecode", PYTHONDONTWRITEBYTECODE="")
        return [*first_results(f"{folder}/cache", rounds), imports(rounds), command(rounds)]


def warmed(samplers: dict, rounds: int) -> dict[str, list]:
    interleave(samplers, rounds=1)
    return interleave(samplers, rounds)


def first_results(cache: str, rounds: int) -> list[Table]:
    times = Table("Milliseconds to the first result, best round (median round)", "Model")
    memory = Table("Peak megabytes by then, best round (median round)", "Model")
    for name, model, feed in (("Digits", DIGITS, PIXELS), ("MiniLM", real_models.minilm(), TOKENS)):
        programs = {who: FIRST_RESULT.format(feed=feed, run=run) for who, run in RUNS.items()}
        samplers = {who: partial(first_result, programs[who], model, cache) for who in programs}
        row, peaks, results = {}, {}, set()
        for who, samples in warmed(samplers, rounds).items():
            seconds, kilobytes, printed = zip(*samples, strict=True)
            row[who] = Figure.best(seconds, scale=1e3)
            peaks[who] = Figure.best(kilobytes, scale=1 / 1024)
            results.update(printed)
        if len(results) != 1:
            raise RuntimeError(f"{name}: the results differ")
        for who, label in ((PLAIN, "ortkit / official"), (CACHED, "Hit / official")):
            most = MOST_SLOWER if who == PLAIN else None
            row[label] = Figure(row[who].value / row[OFFICIAL].value, at_most=most)
        times.rows[name], memory.rows[name] = row, peaks
    return [times, memory]


def first_result(program: str, model: Path, cache: str) -> tuple[float, int, bytes]:
    arguments = [sys.executable, "-c", program, model, cache]
    start = time.perf_counter()
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        seconds = time.perf_counter() - start
        kilobytes, results = process.stdout.readline(), process.stdout.read()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return seconds, int(kilobytes), results


def imports(rounds: int) -> Table:
    samples = warmed({each: partial(seconds_for_import, each) for each in IMPORTS}, rounds)
    table = Table("Milliseconds after `import numpy`, best round (median round)", "Statement")
    for statement, target in IMPORTS.items():
        figure = Figure.best(samples[statement], scale=1e3, at_most=target)
        table.rows[f"`{statement}`"] = {"Time": figure}
    return table


def command(rounds: int) -> Table:
    figure = Figure.best(warmed({"help": seconds_for_help}, rounds)["help"], scale=1e3, at_most=300)
    title = "Milliseconds for the whole process, best round (median round)"
    return Table(title, "Command", {"`ortkit --help`": {"Time": figure}})


def seconds_for_import(statement: str) -> float:
    return float(output_of("-c", IMPORT.format(statement)))


def seconds_for_help() -> float:
    start = time.perf_counter()
    output_of("-m", "ortkit", "--help")
    return time.perf_counter() - start


def output_of(*arguments: str) -> bytes:
    return subprocess.check_output([sys.executable, *arguments], timeout=120)
