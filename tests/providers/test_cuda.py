"""The calls that reach CUDA, as the stand-in of `scripts/platform cuda-stand-in` counts them."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, models

from ortkit import Provider, ProviderError, Session, Tensor, compat

STAND_IN = os.environ.get("ORTKIT_CUDA_STAND_IN")
pytestmark = [
    pytest.mark.device("cuda"),
    pytest.mark.skipif(not STAND_IN, reason="needs scripts/platform cuda-stand-in"),
]

CUDA = "CUDAExecutionProvider"
NEG = models.unary("Neg")
X = np.float32([[-1, 2, -3, 4]])


def counter(name, kind=ctypes.c_long):
    return kind.in_dll(ctypes.CDLL(STAND_IN), f"stand_in_{name}")


def waits_during(work):
    """For each GPU. The work is done on a new thread, whose current GPU is the first."""
    waits = counter("waits", ctypes.c_long * 2)
    before = list(waits)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(work).result()
    return [now - then for now, then in zip(waits, before, strict=True)]


@pytest.mark.parametrize("providers", ["cuda", "auto", Provider("cuda", device_id=1)], ids=str)
def test_a_run(providers):
    session = Session(NEG, providers=providers, cpu_fallback=False)
    assert [node.provider for node in session.placement] == [CUDA]
    assert_same(session.run({"x": X})["y"], -X)


def test_a_gpu_that_is_not_there():
    with pytest.raises(ProviderError, match="Invalid device ID: 2"):
        Session(NEG, providers=Provider("cuda", device_id=2))


def test_a_tensor_lies_on_the_gpu_named():
    first = Tensor(X, device="cuda")
    second = first.to("cuda:1")
    gpu_of = ctypes.CDLL(STAND_IN).stand_in_gpu_of
    assert [gpu_of(ctypes.c_void_p(each.data_ptr)) for each in (first, second)] == [0, 1]
    assert_same(Session(NEG, providers="cuda").run({"x": second})["y"], -X)


@pytest.mark.parametrize("use", ["foreign", "synchronize", "bind", "download"])
def test_it_waits_for_the_gpu_that_holds_the_data(use):
    tensor = Tensor(X, device="cuda:1")
    binding = Session(NEG, providers=Provider("cuda", device_id=1)).bind({"x": tensor})

    class Foreign:
        __dlpack__, __dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    work = {
        "foreign": lambda: Tensor(Foreign()),
        "synchronize": binding.synchronize,
        "bind": binding.run,
        "download": tensor.numpy,
    }
    first, second = waits_during(work[use])
    assert first == 0 and second > 0


def test_a_wait_leaves_the_current_gpu_as_it_was(runtime):
    binding = Session(NEG, providers=Provider("cuda", device_id=1)).bind()
    for gpu in (1, 0):
        runtime.current_gpu = gpu
        binding.synchronize()
        assert runtime.current_gpu == gpu


def test_the_callers_stream_gets_the_work_and_nothing_waits_for_the_whole_gpu():
    session = Session(NEG, providers=Provider("cuda", user_compute_stream=4660))
    binding = session.bind({"x": Tensor(X, device="cuda")})
    assert waits_during(binding.run) == [0, 0]
    assert counter("last_stream").value == 4660


def test_an_option_that_the_c_api_drops_warns():
    with pytest.warns(UserWarning, match="ignores the CUDA option tunable_op_enable"):
        Session(NEG, providers=Provider("cuda", tunable_op_enable=True))


def test_a_copy_holds_little_more_than_the_tensor():
    array = np.random.default_rng(0).integers(0, 256, 2**26 - 4099, np.uint8)
    held = counter("bytes_held")
    before = held.value
    tensor = Tensor(array, device="cuda")
    assert np.array_equal(tensor.numpy(), array)
    assert held.value - before < 1.5 * array.nbytes


def test_a_graph_is_really_replayed():
    function = Session(NEG, providers=Provider("cuda", enable_cuda_graph=True)).function()
    function(X)
    before = counter("replays").value
    assert_same(function(2 * X), -2 * X)
    assert counter("replays").value == before + 1


def test_an_array_whose_cuda_interface_raises_goes_by_dlpack():
    tensor = Tensor(X, "float8_e4m3fn", device="cuda")

    class LikePyTorch:
        __dlpack__, __dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

        @property
        def __cuda_array_interface__(self):
            raise KeyError("float8_e4m3fn")

    assert Tensor(LikePyTorch()).data_ptr == tensor.data_ptr


@pytest.mark.filterwarnings("error")
def test_compat_reports_every_option_and_takes_them_back():
    session = compat.InferenceSession(NEG, providers=[(CUDA, {"use_tf32": False})])
    options = session.get_provider_options()[CUDA]
    # As onnxruntime-gpu 1.32 reports them.
    assert len(options) == 26
    assert (options["use_tf32"], options["arena_extend_strategy"]) == ("0", "kNextPowerOfTwo")
    changed = options | {"gpu_mem_limit": str(2**30)}
    session.set_providers([CUDA], [changed])
    assert session.get_provider_options()[CUDA] == changed
    assert_same(session.run(None, {"x": X})[0], -X)
