"""Save an optimised model, and prove the file before it takes its name."""

import os
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ortkit
from ortkit._base import checks
from ortkit._base.destinations import check_destinations, replacing_model, unused_weights_name
from ortkit._base.files import PathLike, absolute
from ortkit._base.wording import option
from ortkit.analysis.agreement import Agreement, compare_outputs
from ortkit.analysis.inputs import Inputs, feed_for, files_read
from ortkit.analysis.model_spec import Model, ModelSpec, other_options, spec_of

WEIGHTS_FILE_KEY = "session.optimized_model_external_initializers_file_name"
_WEIGHT_OPTIONS = ("initializers", "external_initializers", "external_data")


@dataclass(frozen=True)
class Optimization:
    path: str
    weights: str | None
    """The file of external data beside it, if the original had any."""
    level: str
    runtime: str
    providers: tuple[str, ...]
    bytes_before: int
    bytes_after: int
    load_seconds_before: float
    """Of the original, at that level."""
    load_seconds_after: float
    """Of the saved file, with optimisation off."""
    check: Agreement | None
    """The saved file against the original at that level; None if it was only loaded."""
    random_outputs: tuple[str, ...]
    """Those that change from run to run of the original, and so were not compared."""


class _Baseline(NamedTuple):
    feed: dict[str, Any]
    outputs: dict[str, Any]
    random: tuple[str, ...]


def optimize_model(
    model: Model, target: PathLike, inputs: Inputs = None, *, run: bool = True
) -> Optimization:
    """Write `target`, an ``.onnx`` or ``.ort`` file.

    The level is "basic" by default, which suits any provider and processor. Nothing is written
    unless the file loads and, with `run`, gives the original's results.
    """
    path = checks.path("target", target)
    model = _original(spec_of(model, "Optimising"))
    check_destinations(path, reading=files_read(model, inputs))
    if path.suffix not in (".onnx", ".ort"):
        raise ortkit.OptionError(f"The name {path.name!r} must end in .onnx or .ort.")
    runtime = ortkit.load_runtime(model.runtime)
    original, load_before = _timed_load(model)
    with original:
        files = _weight_files(model.path())
        baseline = _baseline(original, inputs) if run else None
    with replacing_model(path) as draft:
        weights = _save(model, runtime, files, draft, path)
        saved, load_after = _reload(model, original, draft)
        with saved:
            check, providers = _check(saved, baseline) if baseline else None, saved.providers
        size = sum(file.stat().st_size for file in draft.parent.iterdir())
    return Optimization(
        path=str(path),
        weights=weights,
        level=original.optimize,
        runtime=runtime.version,
        providers=providers,
        bytes_before=sum(file.stat().st_size for file in (model.path(), *files.values())),
        bytes_after=size,
        load_seconds_before=load_before,
        load_seconds_after=load_after,
        check=check,
        random_outputs=baseline.random if baseline else (),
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


def _baseline(session: ortkit.Session, inputs: Inputs) -> _Baseline:
    try:
        feed = feed_for(session, inputs).values
        outputs = session.run(feed)
    except ortkit.Error as error:
        error.add_note(f"The check runs the model; {option('run', False)} saves it without that.")
        raise
    again = compare_outputs(session.run(feed), outputs).outputs
    random = tuple(name for name in outputs if not again[name].agree)
    return _Baseline(feed, {name: outputs[name] for name in outputs if again[name].agree}, random)


def _reload(
    model: ModelSpec, original: ortkit.Session, draft: Path
) -> tuple[ortkit.Session, float]:
    if model.tuning and not model.providers:
        model = replace(model, providers=original.providers)
    try:
        # The file has its dimensions fixed, and no longer knows their names.
        return _timed_load(replace(model, model=str(draft), optimize="none", dims={}, tuning=None))
    except ortkit.Error as error:
        error.add_note("The optimised model does not load, so it was not kept.")
        raise


def _check(saved: ortkit.Session, baseline: _Baseline) -> Agreement:
    outputs = saved.run(baseline.feed)
    actual = {name: value for name, value in outputs.items() if name not in baseline.random}
    if check := compare_outputs(actual, baseline.outputs):
        return check
    name, found = next(each for each in check.outputs.items() if not each[1].agree)
    how = found.problem or f"by up to {found.max_error:.3g}"
    raise ortkit.FailError(
        f"The optimised model was not kept: its output {name!r} differs ({how})."
    )
