"""The scratch memory of a large run goes back to the system."""

import os
import textwrap

import pytest
from support import run_python

pytestmark = [
    pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs /proc"),
    pytest.mark.skipif("asan" in os.getenv("LD_PRELOAD", ""), reason="ASan holds what is freed"),
]

PRELUDE = """
import os, time

def megabytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20

def wait_until(condition):
    while not condition():
        time.sleep(0.05)

nodes = [models.node("Neg", ["x"], ["a"]), models.node("Concat", ["a", "x"], ["b"], axis=0)]
nodes += [models.node("Abs", ["b"], ["y"])]
model = models.build(nodes, [models.tensor("x")], [models.tensor("y")])
session, x = ortkit.Session(model, threads=1), np.ones(10_000_000, "f")
run = lambda x: session.run({"x": x})["y"]
run(x[:4])
before, threads = megabytes(), os.listdir("/proc/self/task")
is_back = lambda: megabytes() - before < 20
"""


def check(code):
    run_python(PRELUDE + textwrap.dedent(code))


@pytest.mark.parametrize("call", ["run(x)", "session.bind({'x': x}).run()"])
def test_one_run_leaves_nothing(call):
    check(f"{call}; assert is_back()")


def test_repeated_runs_leave_nothing_once_they_stop():
    check("""
        for step in range(4):
            x[:] = step
            y = run(x)
            assert y.min() == y.max() == step
        del y
        wait_until(lambda: run(x[:4]).size and is_back())
        wait_until(lambda: os.listdir("/proc/self/task") == threads)
    """)


def test_a_forked_child_gives_back_its_own():
    check("""
        import signal, warnings

        warnings.simplefilter("ignore", DeprecationWarning)
        run(x), run(x)
        if not (child := os.fork()):
            signal.alarm(30)
            run(x), run(x)
            wait_until(is_back)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """)
