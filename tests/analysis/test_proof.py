"""The race between a model and its changed form, on clocks that only the contenders move."""

import itertools
from functools import partial

import pytest

from ortkit.analysis import proof


class Machine:
    """A neighbour takes the core for 8 ms, in each call that `is_held_up` picks."""

    def __init__(self, monkeypatch, is_held_up, cpu_step=1e-9):
        self.wall = self.cpu = 0
        self._is_held_up, self._step, self._last = is_held_up, cpu_step, None
        monkeypatch.setattr(proof, "perf_counter", lambda: self.wall)
        monkeypatch.setattr(proof, "thread_time", self._read_cpu)

    def _read_cpu(self):
        self.cpu += 1e-7
        return self.cpu // self._step * self._step

    def work(self, seconds):
        self.cpu += seconds
        self.wall += seconds + 8e-3 * self._is_held_up(seconds, seconds != self._last)
        self._last = seconds

    def gain(self, before, after, on_cpu):
        return proof.gain(partial(self.work, before), partial(self.work, after), on_cpu)


def test_a_slow_first_call_does_not_stand_for_its_turn(monkeypatch):
    machine = Machine(monkeypatch, lambda _, is_first: is_first)
    assert machine.gain(1e-4, 9e-5, on_cpu=False) == pytest.approx((1e-4, 9e-5, True))


@pytest.mark.parametrize(("on_cpu", "clear"), [(True, True), (False, False)])
def test_long_calls_on_the_cpu_are_timed_by_its_clock(monkeypatch, on_cpu, clear):
    luck = itertools.cycle([1, 1, 1, 0])
    machine = Machine(monkeypatch, lambda seconds, _: seconds == 9e-3 and next(luck))
    assert machine.gain(1e-2, 9e-3, on_cpu).clear == clear


def test_a_coarse_cpu_clock_is_not_used(monkeypatch):
    machine = Machine(monkeypatch, lambda *_: False, cpu_step=1 / 64)
    assert machine.gain(1e-4, 9e-5, on_cpu=True) == pytest.approx((1e-4, 9e-5, True))
