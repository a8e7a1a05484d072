import os
import subprocess
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest

from ortkit.analysis import ModelSpec, benchmark_model
from ortkit.analysis.timing import Tally, apply_load, race

QUICK = ("--runs", 12, "--warmup", 1)


@pytest.mark.parametrize("count", [1, 2, 10, 100, 5000])
def test_the_statistics_are_those_of_numpy(count):
    times = np.random.default_rng(count).lognormal(-7, 1, count)
    tally, other = Tally(), Tally()
    for number, lap in enumerate(times):
        (other if number % 2 else tally).add(float(lap))
    tally.merge(other)
    found = tally.latency()
    expected = np.percentile(times, [50, 90, 99], method="inverted_cdf")
    assert [found.p50, found.p90, found.p99] == pytest.approx(expected, rel=1e-3)
    assert (found.min, found.max) == (times.min(), times.max())
    assert found.mean == pytest.approx(times.mean())
    assert sum(each.count for each in found.histogram) == count
    for each in found.histogram:
        surely = (times > each.low * 1.001) & (times < each.high / 1.001)
        perhaps = (times >= each.low / 1.001) & (times <= each.high * 1.001)
        assert surely.sum() <= each.count <= perhaps.sum()


def test_a_long_run_keeps_no_timings():
    tracemalloc.start()
    try:
        load = apply_load(int, callers=1, seconds=np.inf, runs=50_000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert load.tally.count == 50_000
    assert peak < 50_000 * 8


def test_callers_overlap_and_one_failure_stops_them_all():
    assert apply_load(threading.Barrier(3, timeout=20).wait, callers=3, seconds=99, runs=6)
    first = iter([True])

    def fail_once():
        if next(first, False):
            raise KeyError

    with pytest.raises(KeyError):
        apply_load(fail_once, callers=2, seconds=np.inf, runs=np.inf)


def test_a_race_takes_turns():
    order = []
    calls = {"a": lambda: order.append("a"), "b": lambda: (order.append("b"), time.sleep(0.002))}
    rounds = race(calls, seconds=0)
    assert "".join(order) == "ab" + "ab" + "ba" + "ab"
    assert len(rounds["a"]) == len(rounds["b"]) == 3
    assert min(rounds["b"]) >= 0.002


def test_one_measurement(command, command_json, adder):
    (point,) = command_json("bench", adder, *QUICK, "--concurrency", 5, "--dim", "n=4")["points"]
    assert (point["runs"], point["concurrency"]) == (12, 5)
    assert point["shapes"] == {"a": [4, 3], "b": [4, 3]}
    assert point["runs_per_second"] == pytest.approx(12 / point["seconds"])
    done = command("bench", adder, "--seconds", 0.05)
    for word in ("p99", "first run", "peak memory", "CPU time", "runs/s", "Histogram", "█"):
        assert word in done.stdout
    assert done.stderr == ""


def test_sweeps_combine(command, command_json, adder):
    sweeps = ("--sweep", "threads=1,2", "--sweep", "n=1,8", "--sweep", "concurrency=2")
    points = command_json("bench", adder, *QUICK, *sweeps)["points"]
    found = [(each["threads"], each["shapes"]["a"][0], each["concurrency"]) for each in points]
    assert found == [(1, 1, 2), (1, 8, 2), (2, 1, 2), (2, 8, 2)]
    assert "threads=2 n=8 concurrency=2" in command("bench", adder, *QUICK, *sweeps).stdout


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets the peak be reset")
def test_each_point_has_its_own_peak_memory(model_file):
    model = ModelSpec(str(model_file("(float[n, 1024] x) => (float[n, 1024] y) { y = Relu(x) }")))
    large, small = benchmark_model(model, sweep={"n": [16_384, 1]}, runs=1, warmup=0).points
    assert large.peak_memory - small.peak_memory > 100 * 2**20  # 64 MiB in, and as much out


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--sweep", "n=1,x"], 2, "positive"),
        (["--sweep", "threads=0"], 2, "positive"),
        (["--seconds", "nan"], 2, "positive"),
        (["--sweep", "batch=1"], 1, "'batch'"),
        (["--sweep", "n=1", "--dim", "n=2"], 1, "both swept and fixed"),
        (["--sweep", "threads=1", "--threads", 2], 1, "both swept and fixed"),
        (["--sweep", "concurrency=1,99999"], 1, "from 1 to 1024"),
        (["--runs", 2, "--concurrency", 3], 1, "each caller"),
        (["--sweep", f"n={2**50}"], 1, "this machine has"),
    ],
)
def test_bad_input(command, adder, arguments, status, message):
    assert message in command("bench", adder, *arguments, status=status).stderr


@pytest.mark.posix
@pytest.mark.timeout(60)
def test_a_terminal_shows_progress_and_ctrl_c_is_quiet(adder):
    import signal

    ours, theirs = os.openpty()
    line = [sys.executable, "-m", "ortkit", "bench", adder, "--seconds", "50"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=theirs) as process:
        try:
            while b"measuring" not in os.read(ours, 4096):
                pass
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20)[0] == b""
            assert process.returncode in (130, -signal.SIGINT)
            os.write(theirs, b"end")
            assert b"Traceback" not in os.read(ours, 65536)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
