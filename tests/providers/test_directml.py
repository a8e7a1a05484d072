"""What is DirectML's own. The other tests marked `device` run on it too."""

import ctypes
import json
import struct
import subprocess
import sys
import uuid

import numpy as np
import pytest
from support import TESTS, assert_same, models
from support.devices import need_device
from support.models import node, tensor

import ortkit
from ortkit import Provider, Session, Tensor
from ortkit.analysis import try_model
from ortkit.runtime import environment_of

pytestmark = pytest.mark.device("directml")

DML = "DmlExecutionProvider"
X = np.float32([[-1, 2, -3, 4]])
Y = np.maximum(X, 0)


def test_the_command_on_a_trained_model():
    digits = TESTS.parent / "examples" / "digits"
    model, samples = digits / "digits.onnx", digits / "samples.npy"
    command = ["run", model, "--provider", "directml", "-i", f"pixels={samples}", "--json"]
    output = subprocess.check_output([sys.executable, "-m", "ortkit", *command], timeout=280)
    report = json.loads(output)
    assert (report["providers"][0], report["device"]) == (DML, "directml")
    assert list(report["seconds"])[-4:] == ["upload", "run", "synchronize", "download"]
    assert {each.provider for each in Session(model, providers="directml").placement} == {DML}
    expected = Session(model).run({"pixels": np.load(samples)})["probabilities"]
    actual = report["outputs"]["probabilities"]
    np.testing.assert_allclose(actual["first"], expected.flat[: len(actual["first"])], atol=1e-5)
    assert len(actual["top"]) == 5
    for ranked, value in zip(actual["top"], np.sort(expected, None)[::-1], strict=False):
        np.testing.assert_allclose([ranked["value"], expected[*ranked["index"]]], value, atol=1e-5)


@pytest.mark.parametrize("route", ["name", "options", "Device", "auto"])
def test_outputs_stay_on_the_device_however_it_is_chosen(route, runtime):
    providers = {
        "name": ["dml"],
        "options": [Provider("directml", disable_metacommands="true")],
        "Device": [each for each in runtime.devices if each.provider == DML][:1],
        "auto": "auto",
    }[route]
    session = Session(models.relu(), providers=providers, cpu_fallback=False)
    y = session.bind({"x": Tensor(X, device="directml")}).run()["y"]
    assert y.device == "directml"
    assert_same(y.numpy(), Y)


def test_a_second_adapter():
    need_device("directml:1")
    session = Session(models.relu(), providers=[Provider("directml", device_id=1)], strict=True)
    y = session.bind({"x": Tensor(X, device="directml:1")}).run()["y"]
    assert y.device == "directml:1"
    assert_same(y.numpy(), Y)
    assert_same(session.stateful({"x": "y"}, {"x": X}).run({}, ["y"])["y"], Y)
    assert try_model(session, {"x": X}).device == "directml:1"
    with pytest.raises(ortkit.InputError, match="it is on 'directml'"):
        session.run({"x": Tensor(X, device="directml")})


@pytest.mark.parametrize("route", ["bind", "out", "stream"])
def test_a_run_waits_for_what_it_leaves_on_the_device(route, monkeypatch):
    """The calls are watched, because a software driver may put all queues in one order."""
    session, out = Session(models.relu(), providers="directml"), Tensor(X, device="directml")
    stream = session.stateful({"x": "y"}, {"x": X})
    checked, waits = environment_of(None).api.checked, []
    wait = checked.SynchronizeBoundOutputs
    monkeypatch.setattr(checked, "SynchronizeBoundOutputs", lambda io: waits.append(wait(io)))
    {
        "bind": session.bind({"x": X}).run,
        "out": lambda: session.function()(X, out=out),
        "stream": lambda: stream.run({}, ["y"]),
    }[route]()
    assert len(waits) == 1 + (route == "stream")  # which downloads what it shows


def test_an_output_that_a_fusion_would_lose():
    """It fuses an activation into the node before, even if that node's result is an output."""
    nodes = [node("Add", ["x", "x"], ["sum"]), node("Relu", ["sum"], ["y"])]
    x = X[0, :2]
    model = models.build(nodes, [tensor("x", shape=[2])], [tensor("sum"), tensor("y")])
    with pytest.warns(RuntimeWarning, match="lose the output 'sum', "):
        session = Session(model, providers="directml")
    out = np.zeros_like(x)
    session.function()(x, out=(out, None))
    for result in (out, session.run({"x": x})["sum"], session.bind({"x": x}).run()["sum"].numpy()):
        assert_same(result, 2 * x)


def method(instance, slot, *arguments):
    """Call a method of a COM object."""
    table = ctypes.cast(instance, ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p)))[0]
    kind = ctypes.WINFUNCTYPE(ctypes.HRESULT, *[ctypes.c_void_p] * (1 + len(arguments)))
    return kind(table[slot])(instance, *arguments)


def test_a_resource_of_direct3d():
    device, resource = ctypes.c_void_p(), ctypes.c_void_p()
    of_device = uuid.UUID("189819f1-1db6-4b57-be54-1821339b85f7").bytes_le
    of_resource = uuid.UUID("696442be-a72e-4059-bc79-5b5c98040fad").bytes_le
    ctypes.oledll.d3d12.D3D12CreateDevice(None, 0xB000, of_device, ctypes.byref(device))
    default_heap = struct.pack("5I", 1, 0, 0, 1, 1)
    writable_buffer = struct.pack("I2QI2H5I4x", 1, 0, X.nbytes, 1, 1, 1, 0, 1, 0, 1, 4)
    unordered_access, create_committed_resource = 8, 27
    made = (writable_buffer, unordered_access, None, of_resource, ctypes.byref(resource))
    method(device, create_committed_resource, default_heap, 0, *made)
    first, second = (
        Tensor.from_d3d12(resource.value, X.shape, X.dtype, owner=resource) for _ in range(2)
    )
    Session(models.relu(), providers="directml").function()(X, out=first)
    assert_same(second.numpy(), Y)
