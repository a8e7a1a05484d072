"""A large input that already fits is not copied: running it leaves peak memory where it was.

Each figure is the growth of peak resident memory over one `ReduceMax`, in a fresh process. The
strided input has to be copied, which shows that the method sees a copy.
"""

from collections.abc import Callable

import numpy as np
from onnx import helper

from benchmarks import peers, workloads
from benchmarks.harness import Effort, in_fresh_process, peak_memory
from benchmarks.report import Figure, Table

MEGABYTE = 2**20
INPUT_MEGABYTES = 256
SLACK_MEGABYTES = 8

OFFICIAL, RUN, FUNCTION = "Official", "`run(dict)`", "`function`"


def measure(effort: Effort) -> list[Table]:
    table = Table(f"Megabytes that a {INPUT_MEGABYTES} MB input's run adds to peak memory", "Input")
    fitting = table.rows["Contiguous float32"] = {}
    # A strided input has to be copied, which shows that the method can see a copy.
    strided = table.rows["Strided float32 (the control)"] = {}
    for name in (OFFICIAL, RUN, FUNCTION):
        slack = None if name == OFFICIAL else SLACK_MEGABYTES
        fitting[name] = Figure(in_fresh_process(growth, name, 1), at_most=slack)
        strided[name] = Figure(in_fresh_process(growth, name, 2))
        if strided[name].value < INPUT_MEGABYTES / 2:
            raise RuntimeError(f"peak memory did not show the copy that {name} must have made")
    return [table]


def growth(contender: str, stride: int) -> float:
    maximum = load(contender)
    maximum(np.ones(4, np.float32))
    x = np.ones(INPUT_MEGABYTES * MEGABYTE // 4 * stride, np.float32)[::stride]
    x[-1] = 7
    before = peak_memory()
    result = maximum(x)
    after = peak_memory()
    np.testing.assert_array_equal(result, [7])
    return (after - before) / MEGABYTE


def load(contender: str) -> Callable[[np.ndarray], np.ndarray]:
    model = workloads.build([helper.make_node("ReduceMax", ["x"], ["y"])], {"x": ["n"]}, {"y": [1]})
    if contender == OFFICIAL:
        official = peers.official_session(model)
        return lambda x: official.run(["y"], {"x": x})[0]
    session = peers.ortkit_session(model)
    if contender == RUN:
        return lambda x: session.run({"x": x})["y"]
    return session.function(inputs=["x"], outputs=["y"])
