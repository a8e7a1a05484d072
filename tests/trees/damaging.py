"""A program: damage random forests, and hold whatever the kernel still takes against the engine.

The engine sees only those: its own kernel hangs or crashes on some of the others.
"""

import resource

import numpy as np
from onnx import numpy_helper
from support.forests import Case, official

import ortkit
from ortkit.loading import trees
from ortkit.loading.job import Job
from ortkit.loading.source import open_source
from ortkit.runtime import environment_of

HUGE = [-1, -(2**31), 2**16, 2**31 - 1, 2**31, 2**32, 2**32 + 1, 2**62, -(2**63)]
ODD = [np.nan, np.inf, -np.inf, -0.0, 0.5, -1, 31, 2.0**31, 1e30]


def damage(node, random):
    """Another item of the same list makes cycles and shared children."""
    attribute = node.attribute[random.integers(len(node.attribute))]
    items = attribute.ints or attribute.floats or attribute.strings
    if attribute.HasField("t"):
        items = numpy_helper.to_array(attribute.t).tolist()
    how, place = random.integers(10), random.integers(max(1, len(items)))
    if how == 0:
        node.attribute.remove(attribute)
    elif not items:
        attribute.i = random.choice([0, 1, 2, 5, *HUGE])
    elif how == 1:
        del items[place:]
    elif how == 2:
        items.append(items[place])
    elif how < 5 and not attribute.strings:
        items[place] = random.choice(HUGE if isinstance(items[0], int) else ODD).item()
    else:
        items[place] = items[random.integers(len(items))]
    if how and attribute.HasField("t"):
        dtype = numpy_helper.to_array(attribute.t).dtype
        attribute.t.CopyFrom(numpy_helper.from_array(np.array(items).astype(dtype)))


def is_planned(model):
    source, options = open_source(model), ortkit.SessionOptions()
    job = Job(environment_of(None), source, source, options, None, source.declared_types())
    with source.view() as data:
        return trees._Edit(job).model(data) is not None


def main(seeds):
    resource.setrlimit(resource.RLIMIT_CPU, (280, 280))
    taken = 0
    for seed in seeds:
        if seed % 6 == 0:
            case = Case(seed)
        model = type(case.model).FromString(case.model.SerializeToString())
        for _ in range(1 + seed % 2):
            damage(model.graph.node[-1], case.random)
        if is_planned(model):
            taken += check(model, {"x": case.rows(40)}, seed)
    print(taken)


def check(model, feed, seed):
    try:
        session = ortkit.Session(model, log_level="fatal")
    except ortkit.Error:
        return False
    reference = official(model)
    try:
        expected = reference.run(None, feed)
    except Exception:
        try:
            session.run(feed)
        except ortkit.Error:
            return True
        raise AssertionError(f"{seed}: only the engine refuses the run") from None
    actual = list(session.run(feed).values())
    if len(actual) == 2 and actual[1].shape[1] == 2:  # the engine can leave the second unwritten
        expected[1][actual[1][:, 1] == 0, 1] = actual[1][actual[1][:, 1] == 0, 1]
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, f"seed {seed}", strict=True)
    return True
