"""Random orders of create, use, close, drop and collect. Run it as a program: it may crash."""

import gc
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings, strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from support import models
from support.scenarios import W

import ortkit
from ortkit.handle import live_handles

FOLDER = Path(sys.argv[1])
ROWS = 2000  # enough that an output is lent, not copied
PICK = st.integers(0, 11)


def model():
    """y = x @ w + x @ shared. An adapter may replace `w`, and `same` is a weight."""
    nodes = [
        models.node("MatMul", ["x", "w"], ["a"]),
        models.node("MatMul", ["x", "shared"], ["b"]),
        models.node("Add", ["a", "b"], ["y"]),
        models.node("Identity", ["table"], ["same"]),
    ]
    inputs = [models.tensor("x", shape=["n", 4]), models.tensor("w", shape=[4, 4])]
    outputs = [models.tensor("y", shape=["n", 4]), models.tensor("same", shape=[ROWS, 4])]
    weights = {"w": W, "shared": W, "table": filled(5)}
    return models.build(nodes, inputs, outputs, weights)


def filled(number):
    return np.full((ROWS, 4), number, np.float32)


MODEL = model()


@dataclass
class Life:
    """What should be true of an object. It does not refer to the object."""

    number: int = 0
    closed: bool = False


@dataclass
class Held:
    thing: object
    life: Life


def same(actual, expected):
    assert np.array_equal(actual, expected)


def unless_closed(action: Callable[[], None], *used: Held):
    if any(each.life.closed for each in used):
        with pytest.raises(ortkit.ClosedError):
            action()
    else:
        action()


class Lifetimes(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.held, self.arrays = [], []

    def pick(self, kind, index):
        found = [each for each in self.held if isinstance(each.thing, kind)]
        return found[index % len(found)] if found else None

    def hold(self, thing, life=None):
        self.held.append(Held(thing, life or Life()))

    @initialize(arena=st.booleans())
    def start(self, arena):
        self.hold(ortkit.PrepackedWeights())
        self.load(0, arena, 1, True)
        self.take_allocator(0)
        self.take_function(0)
        self.allocate(0, 1)

    @rule(index=PICK, arena=st.booleans(), threads=st.integers(1, 2), shares=st.booleans())
    def load(self, index, arena, threads, shares):
        options = {"arena": arena, "threads": threads}
        if shares and (cache := self.pick(ortkit.PrepackedWeights, index)):
            options["prepacked"] = cache.thing
            options["initializers"] = {"shared": W.copy(), "table": filled(5)}
        self.hold(ortkit.Session(bytearray(MODEL), log_level="fatal", **options))

    @rule()
    def load_adapter(self):
        self.hold(ortkit.LoraAdapter(FOLDER / "double.onnx_adapter"))

    @rule(number=st.integers(1, 9))
    def wrap(self, number):
        self.hold(ortkit.Tensor(filled(number)), Life(number))

    @rule(index=PICK)
    def take_function(self, index):
        if session := self.pick(ortkit.Session, index):
            unless_closed(lambda: self.hold(session.thing.function(), session.life), session)

    @rule(index=PICK)
    def take_allocator(self, index):
        if session := self.pick(ortkit.Session, index):
            unless_closed(lambda: self.hold(session.thing.allocator()), session)

    @rule(index=PICK, number=st.integers(1, 9))
    def allocate(self, index, number):
        def action():
            tensor = ortkit.Tensor.zeros((ROWS, 4), allocator=allocator.thing)
            tensor.numpy().fill(number)
            self.hold(tensor, Life(number))

        if allocator := self.pick(ortkit.Allocator, index):
            unless_closed(action, allocator)

    @rule(index=PICK, view=st.sampled_from([ortkit.Tensor.numpy, np.asarray, np.from_dlpack]))
    def take_view(self, index, view):
        if tensor := self.pick(ortkit.Tensor, index):
            expected = filled(tensor.life.number)[1:]
            unless_closed(lambda: self.arrays.append((view(tensor.thing)[1:], expected)), tensor)

    @rule(index=PICK, other=PICK, adapts=st.booleans())
    def run(self, index, other, adapts):
        runner = self.pick(ortkit.Session | ortkit.Function, index)
        tensor = self.pick(ortkit.Tensor, other) or Held(filled(3), Life(3))
        adapter = self.pick(ortkit.LoraAdapter, other) if adapts else None
        options = {"options": ortkit.RunOptions(adapters=adapter.thing)} if adapter else {}

        def action():
            if isinstance(runner.thing, ortkit.Session):
                outputs = runner.thing.run({"x": tensor.thing}, **options).values()
            else:
                outputs = runner.thing(tensor.thing, **options)
            y = filled(tensor.life.number) @ W * (3 if adapter else 2)
            self.arrays += zip(outputs, (y, filled(5)), strict=True)

        if runner:
            unless_closed(action, *filter(None, (runner, tensor, adapter)))

    @rule(index=PICK)
    def copy(self, index):
        def action():
            self.hold(pickle.loads(pickle.dumps(each.thing)), Life(each.life.number))

        kinds = ortkit.Session | ortkit.Function | ortkit.Tensor | ortkit.LoraAdapter
        if each := self.pick(kinds, index):
            unless_closed(action, each)

    @rule(index=PICK, by_block=st.booleans())
    def close(self, index, by_block):
        def block():
            with each.thing:
                pass

        kinds = ortkit.Session | ortkit.Tensor | ortkit.Allocator | ortkit.LoraAdapter
        if each := self.pick(kinds, index):
            unless_closed(block, each) if by_block else each.thing.close()
            each.life.closed = True
            assert each.thing.closed
            repr(each.thing)

    @rule(indices=st.lists(PICK, min_size=1, max_size=4), in_a_cycle=st.booleans())
    def drop(self, indices, in_a_cycle):
        pools = [(self.arrays if index % 3 == 2 else self.held, index) for index in indices]
        dropped = [pool.pop(index % len(pool)) for pool, index in pools if pool]
        if in_a_cycle:
            dropped.append(dropped)

    @rule()
    def collect(self):
        gc.collect()

    @invariant()
    def arrays_keep_their_values(self):
        for array, expected in self.arrays:
            same(array, expected)

    def teardown(self):
        self.held.append(self.held)
        self.held = None
        gc.collect()
        self.arrays_keep_their_values()
        self.arrays = None
        gc.collect()
        assert sys.exc_info()[0] or not live_handles()


if __name__ == "__main__":
    gc.freeze()
    seeded = settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=int(sys.argv[2]),
        stateful_step_count=40,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Lifetimes, settings=seeded)
