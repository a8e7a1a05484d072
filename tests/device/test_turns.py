"""WebGPU serves one thread at a time."""

from concurrent.futures import ThreadPoolExecutor, wait

from ortkit import Provider
from ortkit.providers import choosing, turns
from ortkit.runtime import environment_of


def test_a_probe_waits_for_its_turn():
    asked = [Provider("webgpu")]
    with ThreadPoolExecutor(1) as thread:
        with turns.turn_on(["webgpu"]):
            probe = thread.submit(choosing.working, environment_of(None), asked)
            assert not wait([probe], 0.5).done
        assert probe.result(30) == asked
