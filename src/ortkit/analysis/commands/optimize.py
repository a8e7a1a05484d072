"""Save an optimised model, and prove the file before it takes its name."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import ortkit
from ortkit._base import checks
from ortkit._base.destinations import check_destinations, replacing_model, unused_weights_name
from ortkit._base.files import PathLike, absolute, mapped
from ortkit._base.wording import option
from ortkit.analysis import proof
from ortkit.analysis.agreement import Agreement
from ortkit.analysis.commands.profile import profile_model
from ortkit.analysis.inputs import Inputs, feed_for, files_read
from ortkit.analysis.model_spec import Model, ModelSpec, file_of, other_options, spec_of
from ortkit.formats import outline

WEIGHTS_FILE_KEY = "session.optimized_model_external_initializers_file_name"
_WEIGHT_OPTIONS = ("initializers", "external_initializers", "external_data")
_PRODUCTS = ("Attention", "Conv", "FusedConv", "FusedGemm", "FusedMatMul", "Gemm", "MatMul")
_WORTH_QUANTIZING = 1 << 22  # bytes of weights: those that fit a cache gain little


@dataclass(frozen=True)
class Optimization:
    """What `optimize_model` wrote, and how it was checked."""

    path: str
    """The file that was written."""
    weights: str | None
    """The file of external data beside it, if the original had any."""
    level: str
    """The level to which the graph was optimised."""
    runtime: str
    """The version of the library that optimised it."""
    providers: tuple[str, ...]
    """The providers that it was optimised for."""
    bytes_before: int
    """The size of the original."""
    bytes_after: int
    """The size of the saved model."""
    load_seconds_before: float
    """How long the original takes to load, at that level."""
    load_seconds_after: float
    """How long the saved file takes to load, with optimisation off."""
    check: Agreement | None
    """How the saved file's outputs compare with the original's. None if it was only loaded."""
    random_outputs: tuple[str, ...]
    """The outputs that change from run to run of the original, and so were not compared."""
    seconds_before: float | None = None
    """The original's time for a run, with both files fully optimised as a session loads them."""
    seconds_after: float | None = None
    """The saved file's time for a run."""
    speedup: float | None = None
    """How many times as fast the saved file runs. None if it was not run."""
    quantizable: float | None = None
    """The part of a run that `rewrite.quantize` could shorten, from 0 to 1."""


def optimize_model(
    model: Model, target: PathLike, inputs: Inputs = None, *, run: bool = True
) -> Optimization:
    """Save an optimised copy of a model as `target`, an `.onnx` or `.ort` file, and check it.

    The level is "basic" unless the `ModelSpec` sets another; that level suits any provider and
    processor. Nothing is written unless the file loads and, with `run`, gives the original's
    results.

    The original and its weights are never overwritten. With external data, which needs ONNX Runtime
    1.18, a new `.onnx` gets its own in `NAME.onnx.data` or, if that exists, `NAME.onnx.2.data` and
    so on. A session's level counts only if it was given one. A session with `initializers`,
    `external_initializers` or `external_data` is refused, since the file might not hold them.
    """
    path = checks.path("target", target)
    model = _original(spec_of(model, "Optimising"))
    check_destinations(path, reading=files_read(model, inputs))
    if path.suffix not in (".onnx", ".ort"):
        raise ortkit.OptionError(f"The name {path.name!r} must end in .onnx or .ort.")
    runtime = ortkit.load_runtime(model.runtime)
    original, load_before = _timed_load(model)
    with original, replacing_model(path) as draft:
        files = _weight_files(model.path())
        with _avoidable():
            feed = feed_for(original, inputs).values if run else None
        weights = _save(model, runtime, files, draft, path)
        again = _as_saved(model, original, draft)
        saved, load_after = _reload(again)
        with saved, original:
            providers, level = saved.providers, original.optimize
            check, random = None, tuple[str, ...]()
            if feed is not None:
                check, random = proof.prove(
                    _avoidable()(original.run), saved.run, [feed], "The optimised model"
                )
        gained = {} if feed is None else _gained(model, again, feed)
        size = sum(file.stat().st_size for file in draft.parent.iterdir())
    return Optimization(
        path=str(path),
        weights=weights,
        level=level,
        runtime=runtime.version,
        providers=providers,
        bytes_before=sum(file.stat().st_size for file in (model.path(), *files.values())),
        bytes_after=size,
        load_seconds_before=load_before,
        load_seconds_after=load_after,
        check=check,
        random_outputs=random,
        **gained,
    )


def _original(model: ModelSpec) -> ModelSpec:
    """At the level to save, and without the cache, which would stand in for the optimiser."""
    if given := [name for name in _WEIGHT_OPTIONS if other_options(model).get(name)]:
        raise ortkit.UnsupportedError(
            f"This session gets weights through {option(given[0])}, and a saved model might not "
            "hold them. Pass a model whose own files have its weights."
        )
    level = model.optimize or "basic"
    return replace(model, model=str(absolute(model.path())), optimize=level, cache=None)


def _timed_load(model: ModelSpec) -> tuple[ortkit.Session, float]:
    start = time.perf_counter()
    return model.open(), time.perf_counter() - start


def _weight_files(model: Path) -> dict[str, Path]:
    header = ortkit.read_header(model)
    if header.format == "ort":
        raise ortkit.InputError(
            f"The model {model.name!r} is an optimised .ort already. Start from its .onnx."
        )
    texts = header.external_files
    return {name: model.parent / name for name in texts if os.path.isfile(model.parent / name)}


def _save(
    model: ModelSpec, runtime: ortkit.Runtime, files: dict[str, Path], draft: Path, target: Path
) -> str | None:
    """Write the draft. If it has a file of weights, return where that will lie."""
    if not files or target.suffix != ".onnx":
        model.open(save_optimized=draft).close()
        return None
    if runtime.api_version < 18:
        raise ortkit.UnsupportedError(
            f"Saving external data needs ONNX Runtime 1.18 or later, not {runtime.version}."
        )
    name = unused_weights_name(target)
    options: dict[str, Any] = {
        "config": {**other_options(model).get("config", {}), WEIGHTS_FILE_KEY: name}
    }
    if runtime.api_version < 23:  # it would point the new model at the old files
        options["external_data"] = {n: np.memmap(file, mode="r") for n, file in files.items()}
    model.open(save_optimized=draft, **options).close()
    return str(target.with_name(name)) if draft.with_name(name).exists() else None


@contextmanager
def _avoidable() -> Iterator[None]:
    try:
        yield
    except ortkit.Error as error:
        error.add_note(f"The check runs the model; {option('run', False)} saves it without that.")
        raise


def _as_saved(model: ModelSpec, original: ortkit.Session, draft: Path) -> ModelSpec:
    """The file has its dimensions fixed, and no longer knows their names."""
    if model.tuning and not model.providers:
        model = replace(model, providers=original.providers)
    return replace(model, model=str(draft), optimize="none", dims={}, tuning=None)


def _reload(saved: ModelSpec) -> tuple[ortkit.Session, float]:
    try:
        return _timed_load(saved)
    except ortkit.Error as error:
        error.add_note("The optimised model does not load, so it was not kept.")
        raise


def _gained(model: ModelSpec, saved: ModelSpec, feed: dict[str, Any]) -> dict[str, Any]:
    """As each would be used: a session optimises the original too, and fixes no dimension."""
    plain = replace(model, providers=saved.providers, tuning=None, dims={})
    with plain.open(optimize="all") as old, saved.open(optimize="all") as new:
        before, after, _ = proof.gain(lambda: old.run(feed), lambda: new.run(feed))
        old.close()
        stored = saved.path() if saved.path().suffix == ".onnx" else model.path()
        return {
            "seconds_before": before,
            "seconds_after": after,
            "speedup": before / after,
            "quantizable": quantizable_share(new, feed, stored),
        }


def quantizable_share(session: ortkit.Session, feed: Mapping[str, Any], stored: Path) -> float:
    """The part of a run that is spent in what `quantize` converts.

    It is 0 unless the session is on the CPU, and the weights of `stored` are large and float32.
    """
    with mapped(stored) as data:
        weights = (outline.weight_types(data) or {}).values()
    sizes = [
        (each.dtype, math.prod(size for size in each.shape or () if isinstance(size, int)))
        for each in weights
    ]
    floats = sum(size for dtype, size in sizes if dtype == "float32")
    suits = 4 * floats >= _WORTH_QUANTIZING and 2 * floats > sum(size for _, size in sizes)
    if not (suits and session.providers == ("CPUExecutionProvider",) and file_of(session)):
        return 0.0
    try:
        profile = profile_model(session, feed, runs=2, warmup=1)
    except ortkit.Error:  # such as too long a trace; the model is good without this advice
        return 0.0
    spent = sum(each.seconds for each in profile.operators if each.op in _PRODUCTS)
    return spent / profile.node_seconds if spent else 0.0
