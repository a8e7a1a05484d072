"""ortkit's kernel gives the bits of the official package on one thread."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, forests, minor_version, since
from support.forests import Case, Leaf, Split, assert_exact, official, on_kernel

import ortkit
from ortkit.loading import trees

pytestmark = pytest.mark.usefixtures("kernel")

NEVER = 2**30
LEVELS = range(trees.Method().level + 1)
METHODS = [trees.Method(), *(trees.Method(level, rows) for level in LEVELS for rows in (1, NEVER))]


def sessions_of(model, monkeypatch):
    """One for each instruction set, walking and slicing. The planner's own choice comes first."""
    for method in METHODS:
        monkeypatch.setattr(trees, "METHOD", method)
        yield ortkit.Session(model, threads=1)


def check_random_forests(seeds, monkeypatch):
    cases = [case for case in map(Case, seeds) if minor_version() >= (21 if case.newest else 17)]
    taken = 0
    for case in cases:
        print(case)
        reference = official(case.model)
        batches = [case.rows(count) for count in (1, case.random.integers(2, 70), 300)]
        for session in filter(on_kernel, sessions_of(case.model, monkeypatch)):
            taken += 1
            for rows in batches:
                assert_exact(session, reference, {"x": rows})
    offered = sum(forests.ON_X86 or not case.may_differ_on_arm for case in cases)
    assert taken > 0.9 * offered * len(METHODS)


@pytest.mark.core
def test_random_forests(monkeypatch):
    check_random_forests(range(100), monkeypatch)


@pytest.mark.slow
def test_thousands_of_random_forests(monkeypatch):
    check_random_forests(range(100, 2100), monkeypatch)


def grown(random, leaves, columns, targets=1):
    if leaves == 1:
        return Leaf([(target, random.normal()) for target in range(targets)])
    left = int(random.integers(1, leaves))
    yes, no = (grown(random, count, columns, targets) for count in (left, leaves - left))
    column, missing = int(random.integers(columns)), random.random() < 0.5
    return Split("LEQ", column, random.normal(), yes, no, missing)


def normal_rows(count, columns):
    rows = np.random.default_rng(count).standard_normal((count, columns), np.float32)
    rows[rows > 2] = np.nan
    return {"x": rows}


@pytest.mark.core
@pytest.mark.parametrize(
    ("count", "leaves", "targets"),
    [
        *((17, leaves, 1) for leaves in (16, 17, 32, 33, 64, 65, 128, 129, 256, 257)),
        *((2, leaves, 1) for leaves in (2047, 2048, 4100)),
        *((9, 40, targets) for targets in (2, 4, 5, 8, 16, 17)),
        (300, 3, 1),
    ],
)
def test_sizes_around_the_kernels_limits(count, leaves, targets, monkeypatch):
    random = np.random.default_rng(leaves)
    attributes = forests.older_attributes(
        [grown(random, leaves, 19, targets) for _ in range(count)]
    )
    model = forests.proto("TreeEnsembleRegressor", attributes | {"n_targets": targets})
    reference = official(model)
    for session in sessions_of(model, monkeypatch):
        assert on_kernel(session)
        for rows in (1, 15, 16, 17, 255, 256, 257, 511, 512, 513, 1100):
            assert_exact(session, reference, normal_rows(rows, 19))


@pytest.fixture(scope="module")
def large():
    random = np.random.default_rng(0)
    return forests.regressor([grown(random, 60, 8) for _ in range(150)])


@pytest.mark.core
@pytest.mark.parametrize("threads", [2, 3, 8])
def test_any_number_of_threads_in_a_session(large, threads):
    session, reference = ortkit.Session(large, threads=threads), official(large)
    for rows in (1, 200, 513, 5000, 20_001):
        assert_exact(session, reference, normal_rows(rows, 8))


@pytest.mark.core
def test_many_callers_at_once(large):
    session, reference = ortkit.Session(large, threads=2), official(large)
    feeds = [normal_rows(rows, 8) for rows in (1, 3, 40, 300, 3000)] * 40
    with ThreadPoolExecutor(80) as pool:
        for feed, result in zip(feeds, pool.map(session.run, feeds), strict=True):
            assert_same(result["scores"], reference.run(None, feed)[0])


@pytest.mark.core
def test_probit_is_rounded_as_in_the_engine():
    """On Arm the engine fuses a multiplication and an addition in it."""
    random = np.random.default_rng(0)
    attributes = forests.older_attributes([grown(random, 300, 3)])
    attributes["target_weights"] = random.random(300)
    attributes |= {"n_targets": 1, "post_transform": "PROBIT"}
    session = ortkit.Session(model := forests.proto("TreeEnsembleRegressor", attributes))
    assert_exact(session, official(model), normal_rows(2000, 3))
    assert on_kernel(session) == forests.ON_X86


@pytest.mark.core
def test_a_large_set_has_the_engines_members():
    """C leaves it to the processor what integer NaN and huge values become."""
    since(21)
    split = Split("MEMBER", 0, [0, 40, 2**31 - 1], Leaf([(0, 1)]), Leaf([(0, 2)]))
    attributes = forests.opset_5_attributes([split], "float64") | {"n_targets": 1}
    model = forests.proto("TreeEnsemble", attributes, dtype="float64", opset=5)
    rows = np.float64([[0], [40.5], [7], [np.nan], [np.inf], [-np.inf], [1e30]])
    assert_exact(session := ortkit.Session(model), official(model), {"x": rows})
    assert on_kernel(session) == forests.ON_X86


@pytest.mark.core
def test_results_are_those_of_the_specification():
    rows = np.float32([[0, 1], [0.5, 1], [0, 1.5], [2.5, 9], [np.nan, 0]])
    session = ortkit.Session(forests.regressor())
    assert on_kernel(session)
    assert session.run({"x": rows})["scores"].ravel().tolist() == [0, 1, 2, 7, 5]
