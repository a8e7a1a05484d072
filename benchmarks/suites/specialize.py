"""`rewrite.specialize`: Silero VAD against the official package, and no harm to other models.

Silero is fitted to 16 kHz and one frame. Its error is against the official package on the original,
over 300 frames of a made-up voice with the state carried.
"""

import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import ortkit
from benchmarks import peers, workloads
from benchmarks.harness import Effort, loop, race
from benchmarks.report import Figure, Table
from ortkit import analysis, rewrite
from tools import real_models

FRAMES, WINDOW, CONTEXT, RATE = 300, 512, 64, 16000
OFFICIAL, OURS, THEIRS = "Official, original", "ortkit, specialised", "Official, specialised"
TARGET, MOST_ERROR = 2, 1e-5
NO_SLOWER = 0.97  # as near to 1 as two sessions of one model come

OTHERS = {
    "MiniLM, 16 tokens": (real_models.minilm, {"input_ids": (1, 16)}),
    "MiniLM in 8 bits, 16 tokens": (real_models.minilm_quantized, {"input_ids": (1, 16)}),
    "Magika": (real_models.magika, {"bytes": (1, 2048)}),
    "OCR detector, 160x160": (real_models.rapidocr_detector, {"x": (1, 3, 160, 160)}),
    "OCR classifier": (real_models.rapidocr_classifier, {"x": (1, 3, 48, 192)}),
    "OCR recogniser, 48x320": (real_models.rapidocr_recognizer, {"x": (1, 3, 48, 320)}),
}


def measure(effort: Effort) -> list[Table]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fitted.onnx")
        silero = {"Silero VAD": silero_row(path, effort)}
        others = {
            name: other_row(fetch(), shapes, path, effort)
            for name, (fetch, shapes) in OTHERS.items()
        }
    return [
        Table("Microseconds a frame, best round (median round)", "Model", silero),
        Table("The specialised file against the original, both in ortkit", "Model", others),
    ]


def voice() -> np.ndarray:
    """Frames of a vowel whose pitch drifts, which starts and stops, over faint noise."""
    clock = np.arange(FRAMES * WINDOW + CONTEXT) / RATE
    phase = 2 * np.pi * np.cumsum(130 + 25 * np.sin(5 * clock)) / RATE
    loudness = {
        n: sum(np.exp(-(((130 * n - f) / 150) ** 2)) for f in (700, 1200, 2600))
        for n in range(1, 25)
    }
    sound = sum(level * np.sin(n * phase) for n, level in loudness.items())
    sound *= 0.1 * np.maximum(np.sin(4 * clock), 0)
    sound += np.random.default_rng(0).normal(0, 0.003, clock.size)
    windows = np.lib.stride_tricks.sliding_window_view(sound, WINDOW + CONTEXT)
    return windows[::WINDOW, None].astype(np.float32)


def streamed(run, **others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's score, and each state, which the next frame gets."""
    scores, states = [], [np.zeros((2, 1, 128), np.float32)]
    for frame in voice():
        score, state = run({"input": frame, "state": states[-1], **others})
        scores.append(score)
        states.append(state)
    return np.array(scores), np.array(states)


def silero_row(path: Path, effort: Effort) -> dict[str, Figure]:
    workload = workloads.silero()
    rate, shapes = workload.feed["sr"], {"input": (1, WINDOW + CONTEXT), "state": (2, 1, 128)}
    rewrite.specialize(workload.model, path, constants={"sr": rate}, shapes=shapes, threads=1)
    original, theirs = peers.official_session(workload.model), peers.official_session(path)
    with peers.ortkit_session(path.read_bytes()) as ours:
        expected, states = streamed(lambda feed: original.run(None, feed), sr=rate)
        actual, own_states = streamed(lambda feed: ours.run(feed).values())
        feed = {name: workload.feed[name] for name in shapes}
        loops = {
            OFFICIAL: loop("f(None, x)", f=original.run, x=workload.feed),
            THEIRS: loop("f(None, x)", f=theirs.run, x=feed),
            OURS: loop("f(x)", f=ours.run, x=feed),
        }
        row = {name: Figure.best(each, scale=1e6) for name, each in race(loops, effort).items()}
    # The cell's state has no bound, so its error is taken relative to its size.
    drift = np.abs(own_states - states).max() / np.abs(states).max()
    return row | {
        "Official / ortkit": Figure(row[OFFICIAL].value / row[OURS].value, at_least=TARGET),
        "Largest error, millionths": Figure(
            1e6 * float(np.abs(actual - expected).max()), at_most=1e6 * MOST_ERROR
        ),
        "Of the state, relative": Figure(1e6 * float(drift), at_most=1e6 * MOST_ERROR),
    }


def other_row(model: Path, shapes: dict, path: Path, effort: Effort) -> dict[str, Figure]:
    """Judged on random inputs that the rewrite's own check never saw."""
    rewrite.specialize(model, path, shapes=shapes, threads=1)
    with ortkit.Session(model, threads=1) as old, ortkit.Session(path, threads=1) as new:
        assert all(new.inputs[name].shape == shape for name, shape in shapes.items())
        differences = []
        for seed in range(100, 105):
            feed = analysis.complete_inputs(old, shapes=shapes, seed=seed).values
            first = next(iter(shapes))
            varied = analysis.complete_inputs(old, shapes=shapes, fill="random", seed=seed)
            feed[first] = varied.values[first]
            differences += analysis.compare_outputs(new.run(feed), old.run(feed)).outputs.values()
        loops = {  # by the CPU's clock, since a run outlasts the scheduler's turn
            name: timeit.Timer(partial(each.run, feed), timer=time.process_time).timeit
            for name, each in (("old", old), ("new", new))
        }
        times = race(loops, effort.at_most(50))
    return {
        "Speed": Figure(min(times["old"]) / min(times["new"]), at_least=NO_SLOWER),
        "Largest error, millionths": Figure(1e6 * max(each.max_error for each in differences)),
        "Values that differ": Figure(sum(each.mismatches for each in differences), at_most=0),
    }
