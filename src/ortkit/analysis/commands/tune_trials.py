"""One set of session options against another: for time, or for memory."""

import math
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import ortkit
from ortkit._base.interpreter import python_for
from ortkit._base.wording import flags, option, speaking_of_flags
from ortkit.analysis.agreement import compare_outputs
from ortkit.analysis.memory import PeakMemory
from ortkit.analysis.model_spec import ModelSpec
from ortkit.analysis.timing import apply_load, race

Setting = Mapping[str, Any]

_MARGIN = 1.02
_FEWEST_ROUNDS_FOR_A_QUARTILE = 12
_BURST_SECONDS = 0.01
_CALLS_IN_SHORTEST_RACE = 4
_PROBE = f"import sys; from {__name__} import probe; probe(sys.argv[1])"
PROBE_RUNS = 3  # the memory pattern is planned in the first run, and used from the second


class ChangedOutputsError(Exception):
    pass


class OutOfTimeError(Exception):
    pass


@dataclass(frozen=True)
class Outcome:
    """Costs, in seconds a run or in bytes."""

    holder: float
    challenger: float
    won: bool
    """Whether the challenger's lead is beyond the noise."""

    @classmethod
    def of(cls, holder: Sequence[float], challenger: Sequence[float]) -> "Outcome":
        """A win is a lead in three rounds out of four, or in all if there are few."""
        ratios = sorted(a / b for a, b in zip(holder, challenger, strict=True))
        spared = len(ratios) // 4 if len(ratios) >= _FEWEST_ROUNDS_FOR_A_QUARTILE else 0
        return cls(median(holder), median(challenger), ratios[spared] > _MARGIN)


@dataclass
class Contest:
    """What both kinds share. The holder is the best setting so far."""

    model: ModelSpec
    feed: Mapping[str, Any]
    expected: Mapping[str, Any]
    rtol: float | None
    atol: float | None
    entry_seconds: float
    """The least that one side of a contest is expected to take, with its load."""

    def challenge(self, holder: Setting, rival: Setting, seconds: float, end: float) -> Outcome:
        """Measure for about `seconds`, and give up rather than pass the clock reading `end`."""
        raise NotImplementedError

    def forget(self) -> None:
        """Let the next challenge start afresh."""

    def check(self, outputs: Mapping[str, Any]) -> None:
        found = compare_outputs(outputs, self.expected, rtol=self.rtol, atol=self.atol)
        for name, each in found.outputs.items():
            if not each.agree:
                how = each.problem or f"off by up to {each.max_error:.3g}"
                raise ChangedOutputsError(f"{name!r} is {how}")


@dataclass
class TimeContest(Contest):
    callers: int = 1
    _kept: tuple[Setting, ortkit.Session, float] | None = None

    def challenge(self, holder: Setting, rival: Setting, seconds: float, end: float) -> Outcome:
        _, held, held_lap = self._kept = self._kept or self._enter(holder, end)
        # Workers that always spin slow the holder's turns too, so it is also timed without them.
        alone = self._alone(held, held_lap, seconds / 4) if rival.get("spin") == "always" else None
        entered = self._enter(rival, end)
        loser = entered[1]
        try:
            shortest = _CALLS_IN_SHORTEST_RACE * self.callers * (held_lap + entered[2])
            if (spare := end - perf_counter() - shortest) < 0:
                raise OutOfTimeError
            sides = {"holder": self._kept, "rival": entered}
            bursts = {side: self._burst(*each[1:]) for side, each in sides.items()}
            calls = {side: call for side, (call, _) in bursts.items()}
            rounds = race(calls, seconds=min(seconds, spare))
            costs = [[each / runs for each in rounds[side]] for side, (_, runs) in bursts.items()]
            outcome = Outcome.of([min(each, alone or each) for each in costs[0]], costs[1])
            if outcome.won:
                loser, self._kept = held, entered
            return outcome
        finally:
            loser.close()

    def forget(self) -> None:
        if self._kept:
            self._kept[1].close()
        self._kept = None

    def _enter(self, setting: Setting, end: float) -> tuple[Setting, ortkit.Session, float]:
        """A checked session, and the time of one run."""
        session, lap = self.model.open(**setting), 0.0
        try:
            for _ in range(2):  # later runs take another path than the first
                start = perf_counter()
                if start >= end:
                    raise OutOfTimeError
                try:
                    outputs = session.run(self.feed, timeout=end - start)
                except ortkit.Error as error:
                    raise OutOfTimeError if perf_counter() >= end else error from None
                lap = perf_counter() - start
                self.check(outputs)
        except BaseException:
            session.close()
            raise
        return setting, session, lap

    def _burst(self, session: ortkit.Session, lap: float) -> tuple[Callable[[], object], int]:
        """What to time, and how many runs it makes: enough to outweigh starting the callers."""
        call = partial(session.run, self.feed)
        if self.callers == 1:
            return call, 1
        runs = self.callers * math.ceil(_BURST_SECONDS / lap / self.callers)
        return partial(apply_load, call, callers=self.callers, seconds=math.inf, runs=runs), runs

    def _alone(self, session: ortkit.Session, lap: float, seconds: float) -> float:
        call, runs = self._burst(session, lap)
        return median(race({"alone": call}, seconds=seconds)["alone"]) / runs


@dataclass
class MemoryContest(Contest):
    """Each measurement has a process of its own: a used heap would hide or inflate the next."""

    _kept: int | None = None

    def __post_init__(self) -> None:
        self._python = python_for("Tuning for memory")
        try:
            self._job = pickle.dumps((self.model, dict(self.feed)))
        except Exception as error:  # what an object raises is up to its class
            raise ortkit.UnsupportedError(
                f"With {option('goal', 'memory')} the model runs in other processes, but its "
                f"options or inputs cannot be sent there ({error}). Pass a ModelSpec, and arrays."
            ) from error

    def challenge(self, holder: Setting, rival: Setting, seconds: float, end: float) -> Outcome:
        held = [self._kept or self._peak(holder, end)]
        self._kept = held[0]
        rivals = [self._peak(rival, end)]
        if seconds > 0 and end - perf_counter() > 2 * self.entry_seconds:
            rivals.append(self._peak(rival, end))
            held.append(self._peak(holder, end))
        outcome = Outcome.of(held, rivals)
        if outcome.won:
            self._kept = max(rivals)
        return outcome

    def forget(self) -> None:
        self._kept = None

    def _peak(self, setting: Setting, end: float) -> int:
        start = perf_counter()
        with tempfile.TemporaryDirectory(prefix="ortkit-tune-") as folder:
            answer = Path(folder, "answer")
            try:
                done = subprocess.run(
                    [self._python, "-P", "-c", _PROBE, answer],
                    input=pickle.dumps((dict(setting), flags)) + self._job,
                    env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                    capture_output=True,
                    timeout=max(end - start, 0),
                    check=False,
                )
            except subprocess.TimeoutExpired:
                raise OutOfTimeError from None
            if done.returncode:
                said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                raise ortkit.FailError(said or f"Its process ended with status {done.returncode}.")
            failure, peak, outputs = pickle.loads(answer.read_bytes())
        if failure:
            raise ortkit.FailError(failure)
        self.entry_seconds = max(self.entry_seconds, perf_counter() - start)
        if peak is None:
            raise ortkit.UnsupportedError("This system does not report the peak of memory.")
        self.check(outputs)
        return int(peak)


def probe(answer: str) -> None:
    """In a new process: load and run, then store a failure, the peak of memory and outputs."""
    (setting, spoken), (model, feed) = pickle.load(sys.stdin.buffer), pickle.load(sys.stdin.buffer)
    memory = PeakMemory()
    try:
        with speaking_of_flags(spoken), model.open(**setting) as session:
            for _ in range(PROBE_RUNS - 1):
                session.run(feed)
            outputs = session.run(feed)
            found = pickle.dumps((None, memory.read(), outputs))
    except ortkit.Error as error:
        found = pickle.dumps((str(error), None, None))
    Path(answer).write_bytes(found)
