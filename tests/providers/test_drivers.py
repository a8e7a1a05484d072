"""WebGPU and DirectML serve one thread at a time."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from support import models

from ortkit import Provider, Session, compile_model
from ortkit.providers import drivers, selection
from ortkit.runtime import environment_of

pytestmark = pytest.mark.device("webgpu", "directml")


def test_a_probe_waits_for_its_turn(device):
    asked = [Provider(device)]
    with ThreadPoolExecutor(1) as thread:
        with drivers.turn_on([device]):
            probe = thread.submit(selection.working, environment_of(None), asked)
            assert not wait([probe], 0.5).done
        assert probe.result(30) == asked


@pytest.mark.parametrize("use", ["load", "run", "function", "bind", "close", "compile"])
def test_whatever_may_use_the_device_waits_for_its_turn(device, use):
    model, x = models.relu(), [[1, 2, 3, 4]]
    session = Session(model, device_policy="prefer_gpu")
    function, binding = session.function(), session.bind({"x": x})
    work = {
        "load": lambda: Session(model, device_policy="prefer_gpu"),
        "run": lambda: session.run({"x": x}),
        "function": lambda: function(x),
        "bind": binding.run,
        "close": session.close,
        "compile": lambda: compile_model(model, providers=device),
    }[use]
    with ThreadPoolExecutor(1) as thread:
        with drivers.turn_on([device]):
            waiting = thread.submit(work)
            assert not wait([waiting], 0.2).done
        waiting.result(30)
