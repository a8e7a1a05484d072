"""Runs, bindings and streams whose data stays in a device's memory."""

import functools
import gc
import itertools

import numpy as np
import pytest
from support import assert_same, models, run_python
from support.models import node, tensor

from ortkit import Error, InputError, Session, Tensor
from ortkit.handle import live_handles
from ortkit.providers.device_memory import DeviceMemory

pytestmark = pytest.mark.device

X = np.float32([[-1, 2, -3, 4]])
Y = np.maximum(X, 0)


@pytest.fixture
def on_gpu(device):
    return functools.partial(Session, providers=[device])


@pytest.fixture
def upload(device):
    return functools.partial(Tensor, device=device)


@pytest.fixture
def copies(monkeypatch):
    """One entry for each copy that ortkit makes to, from or on the device."""
    made, copy = [], DeviceMemory.copy
    monkeypatch.setattr(DeviceMemory, "copy", lambda *given: made.append(copy(*given)))
    return made


def test_two_sessions_chain_with_no_download(device, copies, on_gpu):
    first, second = (on_gpu(models.unary(op), cpu_fallback=False) for op in ("Relu", "Neg"))
    between = first.bind({"x": X}, {"y": device}).run()["y"]
    binding = second.bind({"x": between}, {"y": device})
    result = binding.run()["y"]
    assert (between.memory_info.on_host, result.device, copies) == (False, device, [])
    binding.synchronize()
    assert_same(result.numpy(), -Y)
    assert len(copies) == 1
    between.copy_from(X)  # the second session reads that very buffer
    assert_same(binding.run()["y"].numpy(), -X)
    assert_same(result.numpy(), -Y)


@pytest.mark.parametrize("dtype", ["float32", "float64"], ids=["device node", "CPU node"])
@pytest.mark.parametrize("source", ["cpu", "device"])
@pytest.mark.parametrize("target", ["cpu", "device"])
def test_any_input_with_any_buffer(device, dtype, source, target, on_gpu):
    source, target = (device if each == "device" else each for each in (source, target))
    session, x = on_gpu(models.unary("Neg", dtype)), X.astype(dtype)
    given = Tensor(x, device=source)
    bound, out = (Tensor.zeros(x.shape, dtype, device=target) for _ in range(2))
    assert session.bind({"x": given}, {"y": bound}).run()["y"] is bound
    assert session.function()(given, out=out) is out
    for result in (bound.numpy(), out.numpy(), session.run({"x": given})["y"]):
        assert_same(result, -x)


def test_in_place_a_new_shape_and_unfit_outputs(device, on_gpu, upload):
    session, x = on_gpu(models.relu()), upload(X)
    session.bind({"x": x}, {"y": x}).run()
    assert_same(x.numpy(), Y)
    binding = session.bind()
    shapes = [binding.bind({"x": np.tile(X, (n, 1))}).run()["y"].shape for n in (2, 0, 5)]
    assert shapes == [(2, 4), (0, 4), (5, 4)]
    refusal = (Error, "wrong shape") if device == "directml" else (InputError, r"shape \[1, 4\]")
    with pytest.raises(refusal[0], match=refusal[1]):
        binding.bind(outputs={"y": x}).run()
    with pytest.raises(InputError, match=r"has shape \[1, 4\]"):
        binding.bind(outputs={"y": X.copy()}).run()
    with pytest.raises(InputError, match="does not use"):
        Session(models.relu()).bind(outputs={"y": device})


def test_a_growing_cache_stays_on_the_device(device, copies, on_gpu):
    nodes = [node("Concat", ["past", "x"], ["present"], axis=0), node("Neg", ["x"], ["y"])]
    inputs = [tensor("past", shape=["n", 4]), tensor("x", shape=[1, 4])]
    session = on_gpu(models.build(nodes, inputs, [tensor("present"), tensor("y")]))
    first, second = (session.stateful({"past": "present"}, {"past": X[:0]}) for _ in range(2))
    for step in (1, 2, 3):
        assert_same(first.run({"x": step * X})["y"], -step * X)
        second.run({"x": Y})
        with pytest.raises(InputError):
            first.run({"x": X[0]})
    assert (first._state["past"].device, copies) == (device, [])
    assert_same(first.state["past"], np.concatenate([X, 2 * X, 3 * X]))
    assert_same(second.state["past"], np.tile(Y, (3, 1)))
    first.reset()
    assert_same(first.run({"x": X}, ["present"])["present"], X)


def test_an_initial_state_on_the_device_is_copied(on_gpu, upload):
    start = upload(np.float32([1, 2]))
    stream = on_gpu(models.sum_and_difference()).stateful({"a": "sum"}, {"a": start})
    start.copy_from([9, 9])
    start.close()
    for _ in range(2):
        assert [stream.run({"b": [1, 1]})["difference"][0] for _ in range(3)] == [0, 1, 2]
        stream.reset()


@pytest.mark.parametrize("close", [True, False], ids=["close", "drop"])
def test_any_order_of_release_keeps_results_and_leaks_nothing(close, on_gpu, upload):
    model = models.relu()
    upload(X)
    gc.collect()
    before = live_handles()
    for order in itertools.permutations(["session", "x", "binding"]):
        held = {"session": on_gpu(model), "x": upload(X)}
        held["binding"] = held["session"].bind({"x": held["x"]})
        result = held["binding"].run()["y"]
        for name in order:
            if close:
                held[name].close()
            del held[name]
            assert_same(result.numpy(), Y)
        del result
        assert live_handles() == before


def test_threads_a_fork_and_an_exit_with_live_tensors(device):
    code = """
        import gc, os, sys, warnings
        from concurrent.futures import ThreadPoolExecutor
        warnings.simplefilter("ignore", DeprecationWarning)
        device = sys.argv[1]
        x = np.arange(400, dtype="f").reshape(-1, 4)
        a, b, c = (ortkit.Session(models.relu(), providers=[device]) for _ in range(3))
        upload = lambda: ortkit.Tensor(x, device=device)
        function, binding = a.function(), b.bind({"x": upload()})
        jobs = [
            lambda: upload().to(device, copy=True).numpy(),
            lambda: function(x),
            lambda: b.run({"x": x})["y"],
            lambda: ortkit.Session(models.relu(), providers=[device]).run({"x": x})["y"],
            lambda: binding.run()["y"].numpy(),
            lambda: c.stateful({"x": "y"}, {"x": x}).run({}, ["y"])["y"],
        ]
        with ThreadPoolExecutor(4) as pool:
            print(all(pool.map(lambda job: np.array_equal(job(), x), jobs * 100)), flush=True)

        kept = [binding.run()["y"], upload()]
        if device != "directml":  # DLPack has no number for it
            kept.append(upload().__dlpack__())
        cycle = [c, c.bind({"x": x}).run()]
        cycle.append(cycle)
        del c, cycle
        gc.collect()
        if hasattr(os, "fork"):
            if not os.fork():
                for attempt in (kept[0].numpy, upload, binding.run):
                    try:
                        attempt()
                    except ortkit.ProviderError as error:
                        assert "spawn" in str(error)
                    else:
                        os._exit(1)
                os._exit(0)
            assert os.wait()[1] == 0
    """
    assert run_python(code, device, timeout=240).split() == ["True"]
