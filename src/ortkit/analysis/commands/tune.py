"""A search for the session options that suit a model on this machine."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, Literal, get_args

import ortkit
from ortkit._base import checks
from ortkit._base.wording import option
from ortkit.analysis.agreement import tolerances
from ortkit.analysis.commands.tune_batch import Choice, choose_batch, typical
from ortkit.analysis.commands.tune_trials import (
    PROBE_RUNS,
    ChangedOutputsError,
    Contest,
    MemoryContest,
    OutOfTimeError,
    TimeContest,
)
from ortkit.analysis.inputs import Inputs, feed_for, shapes_of
from ortkit.analysis.model_spec import Model, ModelSpec, other_options, spec_of
from ortkit.analysis.timing import Progress

Goal = Literal["latency", "throughput", "memory"]
Verdict = Literal["better", "no better", "changes outputs", "fails", "out of time"]

_LONGEST_RACE = 1.0
_LONGEST_FINAL = 3.0
_FINAL_SHARE = 0.15
_BATCH_SHARE = 1 / 3
_RUNS_IN_A_CONTEST = 6


@dataclass(frozen=True)
class Candidate:
    """One change of options that `tune_model` tried."""

    change: dict[str, Any]
    """The options in which it differs from the best before it."""
    verdict: Verdict
    """How it fared: "better", "no better", "changes outputs", "fails" or "out of time"."""
    cost: float | None = None
    """The seconds that a run took or, for the goal "memory", the most resident bytes."""
    reference_cost: float | None = None
    """The cost of the options that it was measured against."""
    reason: str | None = None
    """Why it has no cost, if it failed or changed the outputs."""


@dataclass(frozen=True)
class Search:
    """What `tune_model` tried, and what won."""

    tuning: ortkit.Tuning
    """The options that were given, with the winner's if it was confirmed. Its `save` writes the
    file."""
    improved: bool
    """Whether the winner was confirmed to beat the defaults."""
    final: Candidate | None
    """The winner against the defaults, in new sessions. None if there was no winner."""
    candidates: tuple[Candidate, ...]
    """Each change that was tried, in order."""
    shapes: dict[str, tuple[int, ...]]
    """The shape of each input."""
    callers: int
    """How many callers shared the session."""
    seconds: float
    """How long the search took."""
    batch_seconds: dict[int, float] | None = None
    """With samples: the seconds for one row, by the size of its batch."""


def tune_model(
    model: Model,
    inputs: Inputs = None,
    *,
    samples: Iterable[Mapping[str, Any]] | None = None,
    goal: Goal = "latency",
    budget: float = 30.0,
    rtol: float | None = None,
    atol: float | None = None,
    progress: Progress | None = None,
) -> Search:
    """Search for the session options that make a model fastest or smallest, as `ortkit tune` does.

    It tries one change after another for at most `budget` seconds, and keeps those that improve the
    `goal`: "latency", "throughput" or "memory". The outputs must stay within `rtol` and `atol`.
    What `model` sets, or its tuning file, stays fixed. With `samples` in place of `inputs` it
    chooses a batch size first, and tunes for such a batch. `result.tuning.save` writes the file.

    - It tries the library's providers, fixing the named dimensions, and the other `Tuning.OPTIONS`.
      The load cache is not used. Providers other than the CPU are untested.
    - A win is a lead of over 2% in three quarters of the interleaved rounds, or in all if there are
      fewer than twelve. The winner must then beat the defaults again, both newly loaded.
    - "throughput" has as many callers as cores, and two at least. "memory" is the resident peak
      over a load and three runs in a new process, which must be able to import the model's
      operators.
    - With `samples`, a third of the budget goes to the batch size, and no dimension is fixed. The
      goal "memory" chooses no size.
    - The budget cannot cut short a load in this process, or the first runs with the defaults. If it
      allows no trial or no confirmation, the command fails and writes nothing.
    """
    checks.one_of(get_args(Goal))("goal", goal)
    budget, (rtol, atol) = checks.positive("budget", budget), tolerances(rtol, atol)
    progress = checks.optional(checks.function)("progress", progress or None)
    if samples is not None and inputs is not None:
        raise ortkit.OptionError(f"Give {option('samples')} or {option('inputs')}, not both.")
    if isinstance(samples, str | Mapping) or not isinstance(samples, Iterable | None):
        checks.refuse("samples", "an iterable of feeds, as `read_samples` gives", samples)
    model = spec_of(model, "Tuning")
    rows = [] if samples is None else typical(samples)
    path, fixed = model.path(), _given(model)
    ortkit.load_runtime(model.runtime)
    start = perf_counter()
    model = replace(model, cache=None)  # the losers would crowd it
    with model.open() as session:
        load_seconds = perf_counter() - start
        blank = ortkit.Tuning.of({}, goal, path, session.runtime)
        cores, dims = blank.machine["cores"], dict(session.dims)
        batch = Choice(rows[0] if rows else {})
        if rows and goal != "memory":
            batch = choose_batch(session, rows, budget * _BATCH_SHARE)
        contest = _contest(
            model, session, batch.feed or inputs, goal, cores, load_seconds, rtol, atol
        )
        changes = [c for c in _changes(session, contest.feed, cores) if fixed.keys().isdisjoint(c)]
    if rows:  # a data set has other sizes too, if only in its last batch
        changes = [change for change in changes if "dims" not in change]
    try:
        candidates, final = _search(contest, changes, start, budget, progress)
    finally:
        contest.forget()
    improved = final is not None and final.verdict == "better"
    options = {name: value for name, value in fixed.items() if value is not None}
    options |= ({"dims": dims} if dims else {}) | (final.change if final and improved else {})
    return Search(
        tuning=replace(blank, options=options, batch_size=batch.size),
        improved=improved,
        final=final,
        candidates=tuple(candidates),
        shapes=shapes_of(contest.feed),
        callers=contest.callers if isinstance(contest, TimeContest) else 1,
        seconds=perf_counter() - start,
        batch_seconds=batch.seconds,
    )


def _given(model: ModelSpec) -> dict[str, Any]:
    """The options that stay fixed. None stands for a value that a tuning file cannot hold."""
    given = dict(ortkit.Tuning.load(model.tuning).options) if model.tuning else {}
    given.pop("dims", None)  # further dimensions may still be fixed
    chosen: dict[str, Any] = {"threads": model.threads, "optimize": model.optimize}
    named = {name: value for name, value in chosen.items() if value} | dict(other_options(model))
    options = ortkit.SessionOptions(providers=model.providers, **named)  # for plain forms
    given |= {name: getattr(options, name) for name in named if name in ortkit.Tuning.OPTIONS}
    if options.device_policy or options.providers == "auto":
        given["providers"] = None
    elif options.providers:
        plain: dict[object, str] = {ortkit.Provider(name): name for name in ortkit.Tuning.PROVIDERS}
        names = [plain.get(each) for each in options.providers]
        given["providers"] = names if all(names) else None
    return given


def _contest(
    model: ModelSpec,
    session: ortkit.Session,
    inputs: Inputs,
    goal: Goal,
    cores: int,
    load_seconds: float,
    rtol: float | None,
    atol: float | None,
) -> Contest:
    feed = feed_for(session, inputs).values
    expected = session.run(feed)
    start = perf_counter()
    again = session.run(feed)
    callers = max(2, cores) if goal == "throughput" else 1
    runs = PROBE_RUNS if goal == "memory" else _RUNS_IN_A_CONTEST * callers
    entry = load_seconds + runs * (perf_counter() - start)
    shared = (model, feed, expected, rtol, atol, entry)
    contest = MemoryContest(*shared) if goal == "memory" else TimeContest(*shared, callers)
    try:
        contest.check(again)
    except ChangedOutputsError as error:
        raise ortkit.OptionError(
            f"The outputs differ from run to run ({error}), so no setting can be checked. "
            f"Give wider tolerances with {option('rtol')} or {option('atol')}."
        ) from None
    return contest


def _changes(
    session: ortkit.Session, feed: Mapping[str, Any], cores: int
) -> Iterator[dict[str, Any]]:
    """Those that matter most come first, in case time runs out."""
    yield from ({"providers": [name]} for name in _providers(session.runtime))
    if sizes := _free_sizes(session, feed):
        yield {"dims": {**session.dims, **sizes}}
    for count in sorted({1, 2, 4, cores // 4, cores // 2, cores * 3 // 4}, reverse=True):
        if 0 < count < cores:
            yield {"threads": count}
    yield {"arena": True}
    yield {"memory_pattern": False}
    yield from ({"spin": when} for when in ("never", "always"))
    yield from ({"optimize": level} for level in ("extended", "basic", "none"))
    yield {"parallel": True}


def _providers(runtime: ortkit.Runtime) -> list[str]:
    present = set(runtime.providers)
    with suppress(ortkit.UnsupportedError):
        present |= {device.provider for device in runtime.devices}
    known = ortkit.Tuning.PROVIDERS
    return [name for name in known if name != "cpu" and ortkit.Provider(name).name in present]


def _free_sizes(session: ortkit.Session, feed: Mapping[str, Any]) -> dict[str, int]:
    """The named dimensions that have one size throughout the feed."""
    seen: dict[str, set[int]] = {}
    for name, shape in shapes_of(feed).items():
        declared = getattr(session.inputs.get(name), "shape", None) or ()
        for dimension, size in zip(declared, shape, strict=False):
            if isinstance(dimension, str):
                seen.setdefault(dimension, set()).add(size)
    return {name: min(sizes) for name, sizes in seen.items() if len(sizes) == 1}


def _search(
    contest: Contest,
    changes: list[dict[str, Any]],
    start: float,
    budget: float,
    progress: Progress | None,
) -> tuple[list[Candidate], Candidate | None]:
    end, final_seconds = start + budget, min(budget * _FINAL_SHARE, _LONGEST_FINAL)
    best: dict[str, Any] = {}
    candidates = []
    for done, change in enumerate(changes):
        if progress:
            progress(f"trying {', '.join(change)}", done / (len(changes) + 1))
        reserve = final_seconds + 3 * contest.entry_seconds  # two sides, and to spare
        search_end = end - min(reserve, budget / 2)
        share = (search_end - perf_counter()) / (len(changes) - done) - contest.entry_seconds
        # Repeats are for the final: memory varies little, and each costs a process.
        seconds = 0 if isinstance(contest, MemoryContest) else min(max(share, 0), _LONGEST_RACE)
        candidates.append(_judge(contest, best, change, seconds, search_end))
        if candidates[-1].verdict == "better":
            best = best | change
    if not best:
        return candidates, None
    if progress:
        progress("confirming", len(changes) / (len(changes) + 1))
    contest.forget()
    return candidates, _judge(contest, {}, best, final_seconds, end)


def _judge(
    contest: Contest, best: dict[str, Any], change: dict[str, Any], seconds: float, end: float
) -> Candidate:
    if perf_counter() + contest.entry_seconds > end:
        return Candidate(change, "out of time")
    try:
        outcome = contest.challenge(best, best | change, seconds, end)
    except OutOfTimeError:
        return Candidate(change, "out of time")
    except ChangedOutputsError as error:
        return Candidate(change, "changes outputs", reason=str(error))
    except (ortkit.Error, MemoryError) as error:
        return Candidate(change, "fails", reason=str(error) or "There is not enough memory.")
    verdict: Verdict = "better" if outcome.won else "no better"
    return Candidate(change, verdict, outcome.challenger, outcome.holder)
