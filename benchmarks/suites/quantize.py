"""`rewrite.quantize` with its defaults, beside the recipes of `onnxruntime.quantization`.

ortkit gets 64 samples. The stock recipes are `quantize_dynamic`, or for ResNet-50 `quantize_static`
on the same samples; its finer form is also pre-processed and has unsigned activations. The official
package runs every file. The seconds are those of the whole search.

Accuracy is agreement with the float32 model on inputs that the search never saw: other sentences of
Python's language reference, and other crops of the same ten photographs. Many crops show no
ImageNet class, so the same answer is a harsh test there. An error is the L2 norm of the difference
over that of the output.
"""

import logging
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from onnxruntime import quantization as stock

from benchmarks import lossy_workloads as workloads, peers
from benchmarks.harness import Effort, loop, race
from benchmarks.report import Figure, Table
from ortkit import rewrite

OURS, DEFAULTS, TUNED = "ortkit", "Stock defaults", "Stock, per channel, 7 bits"
SPEED, SIZE, SECONDS = "Speed", "MB", "Seconds to make"
ERROR, SAME = "Mean error, %", "Same answers, %"

# For each column of ortkit's row: the least that it may be, and the most.
TARGETS = {
    workloads.minilm: ({SPEED: 1.7}, {"1000 x (1 - mean cosine)": 1, SIZE: 30, SECONDS: 15}),
    workloads.distilbert: ({SPEED: 2.2, "Same labels, %": 99}, {}),
    workloads.dinov2: ({SPEED: 1.4}, {}),
    workloads.resnet: ({SPEED: 1.8}, {ERROR: 5}),
    workloads.distilgpt2: ({SPEED: 2.2}, {"Change of perplexity, %": 1}),
}


def measure(effort: Effort) -> list[Table]:
    logging.disable(logging.WARNING)  # the stock recipes' advice
    tables = []
    for make, (least, most) in TARGETS.items():
        workload = make()
        with tempfile.TemporaryDirectory() as folder:
            rows = figures(workload, Path(folder), effort)
        if make is workloads.dinov2:
            most = {ERROR: round(rows[DEFAULTS][ERROR] / 3, 2)}
        if make is workloads.resnet:
            least = least | {SAME: max(rows[each][SAME] for each in (DEFAULTS, TUNED)) + 1}
        table = Table(workload.name, "Recipe")
        for name, row in rows.items():
            limits = (least, most) if name == OURS else ({}, {})
            table.rows[name] = {
                c: Figure(v, *(each.get(c) for each in limits)) for c, v in row.items()
            }
        tables.append(table)
    return tables


def figures(
    workload: workloads.Workload, folder: Path, effort: Effort
) -> dict[str, dict[str, float]]:
    original = peers.official_session(workload.model, quiet=True)
    expected = [original.run(None, feed)[0] for feed in workload.unseen]
    loops, rows = {"float32": loop("f(None, x)", f=original.run, x=workload.timed)}, {}
    start = time.perf_counter()
    for name, path in copies(workload, folder):
        seconds, session = time.perf_counter() - start, peers.official_session(path, quiet=True)
        actual: list[np.ndarray] = [session.run(None, feed)[0] for feed in workload.unseen]
        scores = workload.score(actual, expected)
        rows[name] = {SPEED: 0, **scores, SIZE: path.stat().st_size / 1e6, SECONDS: seconds}
        loops[name] = loop("f(None, x)", f=session.run, x=workload.timed)
        start = time.perf_counter()
    times = race(loops, effort.at_most(20))
    return {
        name: row | {SPEED: min(times["float32"]) / min(times[name])} for name, row in rows.items()
    }


def copies(workload: workloads.Workload, folder: Path) -> Iterator[tuple[str, Path]]:
    model, (ours, plain, tuned, prepared) = workload.model, (folder / f"{n}.onnx" for n in range(4))
    rewrite.quantize(model, ours, workload.samples, threads=1)
    yield OURS, ours
    finer = {"per_channel": True, "reduce_range": True}
    if not workload.name.startswith("ResNet"):
        stock.quantize_dynamic(model, plain)
        yield DEFAULTS, plain
        stock.quantize_dynamic(model, tuned, **finer)
        yield TUNED, tuned
        return

    def reader() -> SimpleNamespace:
        feeds = iter(workload.samples)
        return SimpleNamespace(get_next=lambda: next(feeds, None))

    stock.quantize_static(model, plain, reader())
    yield DEFAULTS, plain
    stock.quant_pre_process(model, prepared, skip_symbolic_shape=True)
    stock.quantize_static(
        prepared, tuned, reader(), activation_type=stock.QuantType.QUInt8, **finer
    )
    yield TUNED, tuned
