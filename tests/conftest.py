import os
import signal

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import pytest
from hypothesis import HealthCheck, settings
from support import devices, missing, need_posix

import ortkit
from tools import real_models

pytest.register_assert_rewrite("support.oracle")

# A shell's background job ignores SIGINT, and so would the programs that the tests of Ctrl-C start.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

# Chromium's software Vulkan driver gives WebGPU a device. Name another driver to test on a GPU.
SWIFTSHADER = "/usr/lib/chromium/vk_swiftshader_icd.json"
if os.path.exists(SWIFTSHADER):
    os.environ.setdefault("VK_ICD_FILENAMES", SWIFTSHADER)
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    os.environ.setdefault("NODEVICE_SELECT", "1")  # Mesa's layer complains where no desktop runs

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_ignore_collect(collection_path, config):
    """`-m core` imports only the files with that mark: it runs where the others' packages don't."""
    if config.option.markexpr != "core":
        return None
    files = [collection_path] * collection_path.match("test_*.py")
    files += collection_path.rglob("test_*.py")  # a folder's conftest.py may need a package too
    marked = any("pytest.mark.core" in file.read_text("utf-8") for file in files)
    return (files and not marked) or None


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("device")
    if marker and "device" in metafunc.fixturenames:
        metafunc.parametrize("device", marker.args or devices.offered())


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix"):
        need_posix()
    if marker := item.get_closest_marker("device"):
        given = "device" in item.fixturenames
        devices.need_device(item.callspec.params["device"] if given else marker.args[0])


@pytest.fixture(scope="session")
def runtime():
    """The library under test. CI names each of the older ones in ORTKIT_LIBRARY."""
    return ortkit.load_runtime()


@pytest.fixture(autouse=True)
def _home(tmp_path_factory, monkeypatch):
    """No test reads or writes the user's own cache."""
    monkeypatch.setenv("ORTKIT_HOME", str(tmp_path_factory.getbasetemp() / "home"))


@pytest.fixture(scope="session")
def real_model():
    """The path that a function of tools.real_models gives, by the function's name."""

    def fetch(name):
        try:
            return getattr(real_models, name)()
        except real_models.FetchError as error:
            return missing(f"A model ({error})")

    return fetch


@pytest.fixture
def model_file(tmp_path):
    """Save a graph written in ONNX's text syntax. `edit` may change the model first."""

    def save(graph, edit=lambda model: None):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 15]> graph {graph}')
        edit(model)
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


@pytest.fixture
def adder(model_file):
    return model_file("(float[n, 3] a, float[n, 3] b) => (float[n, 3] sum) { sum = Add(a, b) }")
