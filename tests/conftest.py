import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest
from hypothesis import HealthCheck, settings

import ortkit

# Chromium's software Vulkan driver gives WebGPU a device. Name another driver to test on a GPU.
SWIFTSHADER = "/usr/lib/chromium/vk_swiftshader_icd.json"
if os.path.exists(SWIFTSHADER):
    os.environ.setdefault("VK_ICD_FILENAMES", SWIFTSHADER)
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def runtime():
    """The library under test. CI names each of the older ones in ORTKIT_LIBRARY."""
    return ortkit.load_runtime()


@pytest.fixture(autouse=True)
def _home(tmp_path_factory, monkeypatch):
    """No test reads or writes the user's own cache."""
    monkeypatch.setenv("ORTKIT_HOME", str(tmp_path_factory.getbasetemp() / "home"))
