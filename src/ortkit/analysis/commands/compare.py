"""The same inputs through two models or two settings, or against saved outputs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import median, quantiles
from typing import Any

import numpy as np

import ortkit
from ortkit._base import checks
from ortkit._base.files import PathLike
from ortkit.analysis.agreement import Difference, compare_outputs, tolerances
from ortkit.analysis.commands.runtimes import LibraryInfo
from ortkit.analysis.files import load_values
from ortkit.analysis.inputs import Inputs, feed_for
from ortkit.analysis.model_spec import Model, ModelSpec, checked_model, file_of, opened
from ortkit.analysis.probes import Probe, accepted, counterparts, culprit
from ortkit.analysis.timing import race
from ortkit.types.elements import matching

_SEARCH = "Finding the node that diverges"


@dataclass(frozen=True)
class Side:
    """One of the two things that were compared, and how it ran."""

    source: str
    """The model, or the file of saved outputs. For such a file the other fields are empty."""
    runtime: LibraryInfo | None = None
    """The library that ran it."""
    providers: tuple[str, ...] = ()
    """The providers that were active."""
    optimize: str | None = None
    """The level to which its graph was optimised."""
    threads: int | None = None
    """How many threads an operator could use."""
    seconds: float | None = None
    """The median time of a run."""
    fast_trees: int = 0
    """How many tree ensembles ran on ortkit's own kernel."""


@dataclass(frozen=True)
class Divergence:
    """The first node whose result differs between two models."""

    position: int
    """The node's number in the first model's main graph, from 0."""
    node: str
    """The node's name, which may be empty."""
    op: str
    """Its operator."""
    value: str
    """The name of the node's output, or of the last that a quantiser has merged with it."""
    difference: Difference | None
    """How that value differs. None if the node is right alone, and the results differ only when it
    is fused with others."""


@dataclass(frozen=True)
class Comparison:
    """Whether two models, or two ways to run one, give the same results, and which is faster."""

    agree: bool
    """Whether every output is within the tolerance."""
    a: Side
    """The reference."""
    b: Side
    """What is compared with the reference."""
    generated: tuple[str, ...]
    """The names of the inputs that were made up."""
    outputs: dict[str, Difference]
    """How each output differs, by name."""
    speedup: float | None = None
    """A's time over B's, so above 1 if B is faster. It is the median of rounds in which they take
    turns."""
    speedup_quartiles: tuple[float, float] | None = None
    """Half of the rounds gave a ratio between these."""
    divergence: Divergence | None = None
    """The first node that differs, if one was looked for and found."""
    no_divergence: str | None = None
    """Why a search for the node that diverges found none."""


def compare_models(
    a: Model,
    b: Model,
    inputs: Inputs = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    seconds: float = 1.0,
    locate: bool = True,
) -> Comparison:
    """Run two models on the same inputs, and compare their outputs and speed.

    `a` is the reference, and the inputs are made for it. `rtol` and `atol` are those of
    `compare_outputs`. The two are timed for `seconds`, unless that is 0. If the results differ,
    `locate` looks for the first node that diverges.
    """
    rtol, atol = tolerances(rtol, atol)
    seconds = seconds and checks.not_negative("seconds", seconds)
    a, b = checked_pair(a, b)
    with opened(a) as first, opened(b) as second:
        feed = feed_for(first, inputs)
        same = accepted(second, feed.values)
        expected = first.run(feed.values)
        found = compare_outputs(run_second(second, same), expected, rtol=rtol, atol=atol)
        sides = side_of(a, first), side_of(b, second)
        result = Comparison(found.agree, *sides, feed.generated, found.outputs)
        if seconds:
            calls = {"a": lambda: first.run(feed.values), "b": lambda: second.run(same)}
            result = with_times(result, race(calls, seconds=seconds))
    if found.agree or not locate:
        return result
    try:
        node = find_divergence(a, b, feed.values, rtol=rtol, atol=atol)
    except (ortkit.Error, MemoryError) as error:  # the comparison stands without it
        return replace(result, no_divergence=str(error) or "There is not enough memory.")
    reason = None if node else "The values that both graphs compute under one name agree."
    return replace(result, divergence=node, no_divergence=reason)


def compare_with_saved(
    model: Model,
    saved: PathLike | Mapping[str, Any],
    inputs: Inputs = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> Comparison:
    """Run a model, and compare its outputs with `saved` ones.

    `saved` is a dictionary, an npz, safetensors or JSON file, or an ONNX test-data folder. `rtol`
    and `atol` are those of `compare_outputs`.
    """
    rtol, atol = tolerances(rtol, atol)
    source = "a dictionary" if isinstance(saved, Mapping) else checks.path_text("saved", saved)
    model = checked_model(model)
    with opened(model) as session:
        given = isinstance(saved, Mapping)
        expected: Any = saved if given else load_values(source, session.outputs, role="output")
        feed = feed_for(session, inputs)
        actual, side = session.run(feed.values), side_of(model, session)
    if source.lower().endswith(".json"):
        expected = {name: _from_json(value, actual.get(name)) for name, value in expected.items()}
    found = compare_outputs(actual, expected, rtol=rtol, atol=atol)
    return Comparison(found.agree, Side(source), side, feed.generated, found.outputs)


def checked_pair(a: Model, b: Model) -> "list[ModelSpec | ortkit.Session]":
    """Two runtimes each run their own trees: ortkit's kernel would hide how they differ."""
    pair = [checked_model(a), checked_model(b)]
    if len({ortkit.load_runtime(each.runtime).path for each in pair}) == 1:
        return pair
    return [
        replace(each, fast_trees=bool(each.fast_trees)) if isinstance(each, ModelSpec) else each
        for each in pair
    ]


def run_second(session: ortkit.Session, feed: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return session.run(feed)
    except ortkit.Error as error:
        error.add_note("This is B, which gets the inputs that A ran on.")
        raise


def side_of(model: ModelSpec | ortkit.Session, session: ortkit.Session) -> Side:
    source = model.model if isinstance(model, ModelSpec) else file_of(model) or model
    library = LibraryInfo.of(session.runtime)
    setup = library, session.providers, session.optimize, session.threads
    return Side(str(source), *setup, fast_trees=session._loaded.session.trees.fast)


def with_times(result: Any, rounds: Mapping[str, list[float]]) -> Any:
    """Either kind of comparison, with the outcome of a race."""
    first, second = median(rounds["a"]), median(rounds["b"])
    low, middle, high = quantiles(a / b for a, b in zip(rounds["a"], rounds["b"], strict=True))
    return replace(
        result,
        a=replace(result.a, seconds=first),
        b=replace(result.b, seconds=second),
        speedup=middle,  # a ratio of the medians can lie outside the quartiles
        speedup_quartiles=(low, high),
    )


def _from_json(saved: Any, actual: Any) -> Any:
    """Restore what JSON cannot say: that 1 is a float, an empty array's shape, or sparseness."""
    if isinstance(saved, list) and isinstance(actual, list) and len(saved) == len(actual):
        return list(map(_from_json, saved, actual))
    if isinstance(actual, ortkit.SparseTensor) and isinstance(saved, dict):
        shape, places = saved["shape"], np.array(saved["indices"], np.int64)
        values = np.array(saved["values"], actual.dtype)
        return ortkit.SparseTensor.coo(values, places.reshape(-1, len(shape)), shape)
    if not (isinstance(saved, np.ndarray) and isinstance(actual, np.ndarray)):
        return saved
    if not saved.size and saved.shape == actual.shape[: saved.ndim]:
        return np.empty(actual.shape, actual.dtype)
    is_float = matching(actual.dtype).kind == "float" and saved.dtype.kind == "i"
    return saved.astype(np.float64) if is_float else saved


def find_divergence(
    first: Model,
    second: Model,
    feed: Inputs = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> Divergence | None:
    """Find the first node whose result differs between two models.

    It compares the values that both graphs compute, by name and in the order of the first. It needs
    the `onnx` extra, and memory for every value of both graphs at once.

    Making them outputs stops most fusions. If the difference then vanishes, a bisection finds the
    node whose fusion causes it. The search does not enter subgraphs or functions, and cannot read
    `.ort` files. With external data it needs ONNX Runtime 1.18.
    """
    rtol, atol = tolerances(rtol, atol)
    first, second = checked_pair(first, second)
    one, other = Probe(first, _SEARCH, feed), Probe(second, _SEARCH)
    pairs = counterparts(one, other)
    shared = list(pairs)

    def differences(count: int) -> dict[str, Difference]:
        """What differs when the first `count` values are made outputs."""
        expected = one.run({name: name for name in shared[:count]}, one.feed)
        actual = other.run({name: pairs[name] for name in shared[:count]}, one.feed)
        found = compare_outputs(actual, expected, rtol=rtol, atol=atol).outputs
        return {name: found[name] for name in shared if name in found and not found[name].agree}

    def blame(name: str, difference: Difference | None) -> Divergence:
        position, node = culprit(name, one, other, pairs)
        return Divergence(position, node.name, node.op_type, name, difference)

    if differing := differences(len(shared)):
        return blame(*next(iter(differing.items())))
    if not differences(0):
        return None
    # A value that is an output cannot be fused away. Find the one whose fusion matters.
    differs, agrees = 0, len(shared)
    while agrees - differs > 1:
        middle = (differs + agrees) // 2
        differs, agrees = (middle, agrees) if differences(middle) else (differs, middle)
    return blame(shared[differs], None)
