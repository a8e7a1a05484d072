"""Sessions whose provider records the first run and replays it: CUDA graphs, and WebGPU's."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, models
from support.devices import provider_of

import ortkit
from ortkit import InputError, RunOptions, Session, Tensor, compat

pytestmark = pytest.mark.device("cuda", "webgpu")

SWITCH = {"cuda": "enable_cuda_graph", "webgpu": "enableGraphCapture"}
STEPS = [step * np.float32([[-1, 2, -3, 4]]) for step in range(1, 6)]
X = STEPS[0]


@pytest.fixture
def recording(device):
    return lambda model: Session(model, providers=(device, {SWITCH[device]: True}))


@pytest.fixture
def negate(recording):
    return recording(models.unary("Neg"))


def test_arrays_by_every_route(negate):
    function, binding, out = negate.function(), negate.bind(), np.empty_like(X)
    routes = [
        lambda x: negate.run({"x": x})["y"],
        lambda x: negate.run({"x": x.tolist()}, ["y"], timeout=60)["y"],
        function,
        lambda x: function(x, out=out).copy(),
        lambda x: binding.bind({"x": x}).run()["y"],
    ]
    results = [(route(x), -x) for route in routes for x in STEPS]
    for result, expected in results:  # no later run has overwritten one
        assert_same(np.asarray(result), expected)


def test_after_arrays_any_tensor_is_copied(device, negate):
    function = negate.function()
    function(X)
    pairs = [(Tensor(x, device=device), Tensor.zeros(X.shape, device=device)) for x in STEPS]
    for x, out in pairs:
        assert function(x, out=out) is out
    for (x, out), step in zip(pairs, STEPS, strict=True):
        assert_same(x.numpy(), step)
        assert_same(out.numpy(), -step)


def test_tensors_given_first_are_used_in_place_and_others_refused(device, negate, monkeypatch):
    x, y, other = (Tensor(X, device=device) for _ in range(3))
    binding = negate.bind({"x": x}, {"y": y})
    for step in STEPS:
        x.copy_from(step)
        with monkeypatch.context() as patch:
            patch.setattr(type(x._device), "copy", lambda *_: pytest.fail("a needless copy"))
            assert binding.run()["y"] is y
        assert_same(y.numpy(), -step)
    function = negate.function()
    for given in (other, X):
        with pytest.raises(InputError, match="reads 'x' from the tensor that you gave first"):
            function(given, out=y)
    for out in (other, None):
        with pytest.raises(InputError, match="writes 'y' into the tensor that you gave first"):
            function(x, out=out)


def test_in_place(device, negate):
    x = Tensor(X, device=device)
    for sign in (-1, 1, -1, 1):
        assert_same(negate.function()(x, out=x).numpy(), sign * X)


def test_a_stream(device, recording):
    start = Tensor(np.float32([1, 2]), device=device)
    stream = recording(models.sum_and_difference()).stateful({"a": "sum"}, {"a": start})
    for _ in range(2):
        assert [stream.run({"b": [1, 1]})["difference"][0] for _ in range(4)] == [0, 1, 2, 3]
        stream.reset()


def test_threads(negate):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(negate.function(), STEPS * 10))
    assert_same(np.stack(results), -np.stack(STEPS * 10))


def test_other_shapes_and_outputs_are_refused(recording):
    session, feed = recording(models.sum_and_difference()), {"a": [1, 2], "b": [3, 4]}
    session.run(feed, ["sum"])
    with pytest.raises(InputError, match="gave only 'sum'"):
        session.run(feed)
    with pytest.raises(InputError, match=r"'a' must keep the shape \[2\]; got \[1\]"):
        session.run({"a": [1], "b": [3]}, ["sum"])
    assert session.run(feed, ["sum"])["sum"].tolist() == [4, 6]


@pytest.mark.device("cuda")
def test_each_graph_id_has_its_own_shapes(device, negate):
    for step in STEPS:
        for number, rows in [(1, 1), (2, 3), (-1, int(step[0, 1]))]:
            x, options = np.tile(step, (rows, 1)), RunOptions(config={"gpu_graph_id": number})
            assert_same(negate.run({"x": x}, options=options)["y"], -x)
            assert_same(negate.bind({"x": x}).run(options=options)["y"].numpy(), -x)


def test_a_recording_that_failed_is_never_replayed(device, negate):
    with pytest.raises(InputError, match="has shape"):
        negate.function()(X, out=Tensor.zeros((2, 4), device=device))
    with pytest.raises(ortkit.FailError, match="Load the session again"):
        negate.run({"x": X})


def test_the_official_way(device):
    providers = [(provider_of(device), {SWITCH[device]: "1"})]
    session = compat.InferenceSession(models.unary("Neg"), providers=providers)
    x, binding = compat.OrtValue.ortvalue_from_numpy(X, device), session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_output("y", device)
    for step in STEPS:
        x.update_inplace(step)
        session.run_with_iobinding(binding)
        assert_same(binding.copy_outputs_to_cpu()[0], -step)
