"""A decoder's step with its cache in place, against the official package's IOBinding.

The cache has room for 2,100 tokens. The official package and compat bind it once, as both past and
present.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import ortkit
from benchmarks import peers
from benchmarks.harness import Effort, loop, race
from benchmarks.report import Figure, Table
from benchmarks.suites.calls import require_identical
from examples.decoder.export import export
from ortkit import compat
from tools import real_models

OFFICIAL, STREAM, COMPAT, GROWING = "Official", "`in_place=True`", "compat", "Growing cache"
CONTEXTS, CAPACITY, TARGET = (32, 2000), 2100, 0.97

Step = Callable[[dict[str, np.ndarray]], np.ndarray]


def measure(effort: Effort) -> list[Table]:
    table = Table("Milliseconds a token, best round (median round)", "Context")
    with tempfile.TemporaryDirectory() as folder:
        source, model = real_models.smollm2_folder(), Path(folder, "smollm2.onnx")
        onnx.save(export(source / "config.json", source / "model.safetensors", bits=4), model)
        session = ortkit.Session(model, threads=1, runtime=peers.same_runtime())
        bound = {OFFICIAL: load(onnxruntime, model), COMPAT: load(compat, model)}
        for context in CONTEXTS:
            table.rows[f"{context:,}"] = at_context(context, session, bound, effort)
    return [table]


def at_context(
    context: int, session: ortkit.Session, bound: dict[str, Any], effort: Effort
) -> dict[str, Figure]:
    """Every step is the one that follows `context` tokens. Their cache is noise."""
    random, growing = np.random.default_rng(0), session.stateful()
    past = {
        name: random.standard_normal((1, empty.shape[1], context, empty.shape[3]), np.float32)
        for name, empty in growing.state.items()
    }
    stream = session.stateful(initial=past, in_place=True, capacity=CAPACITY)
    last: dict[str, np.ndarray] = {}

    def grow(feed: dict[str, np.ndarray]) -> np.ndarray:
        # As in a real loop, a cache outlives its step. Dropped whole, it would go back to the
        # system, and each step would spend longer on page faults than on the model.
        last.update(session.run(feed | past))
        return last["logits"]

    steps: dict[str, Step] = {
        OFFICIAL: through_binding(onnxruntime, bound[OFFICIAL], stream),
        STREAM: lambda feed: stream.run(feed)["logits"],
        COMPAT: through_binding(compat, bound[COMPAT], stream),
        GROWING: grow,
    }

    def feed() -> dict[str, np.ndarray]:
        token = random.integers(1000, size=(1, 1))
        return {"input_ids": token, "attention_mask": np.ones((1, context + 1), np.int64)}

    first = feed()
    require_identical([steps[OFFICIAL](first)], {who: [step(first)] for who, step in steps.items()})
    loops = {who: loop("step(feed())", step=step, feed=feed) for who, step in steps.items()}
    row = {who: Figure.best(each, scale=1e3) for who, each in race(loops, effort).items()}
    return row | {
        f"Official / {who}": Figure(row[OFFICIAL].value / row[who].value, at_least=TARGET)
        for who in (STREAM, COMPAT)
    }


def load(package: Any, model: Path) -> Any:
    options = package.SessionOptions()
    options.intra_op_num_threads = 1
    return package.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def through_binding(package: Any, session: Any, stream: ortkit.Stateful) -> Step:
    """The official package's quickest way: the cache is bound once, as both past and present."""
    binding = session.io_binding()
    binding.bind_output("logits")
    cache = {name: package.OrtValue.ortvalue_from_numpy(a) for name, a in stream.state.items()}
    for name, output in stream.feedback.items():
        binding.bind_ortvalue_input(name, cache[name])
        binding.bind_ortvalue_output(output, cache[name])

    def step(feed: dict[str, np.ndarray], _kept: object = cache) -> np.ndarray:
        for name, value in feed.items():
            binding.bind_cpu_input(name, value)
        session.run_with_iobinding(binding)
        return binding.get_outputs()[0].numpy()

    return step
