"""What each provider is told, where no hardware is needed to see it."""

import numpy as np
import pytest
from support import models, since

from ortkit import Error, Provider, Session
from ortkit.capi.cdata import ffi
from ortkit.providers import append, catalogue, nvidia
from ortkit.providers.device_memory import memory_info
from ortkit.runtime.memory import read_memory_info


@pytest.mark.parametrize(
    ("name", "yes", "no"),
    [("openvino", "true", "false"), ("dml", "true", "false"), ("coreml", "1", "0")],
)
def test_booleans_are_spelled_as_the_provider_reads_them(name, yes, no):
    options = Provider(name, a=True, b=np.False_, count=1).options
    assert dict(options) == {"a": yes, "b": no, "count": "1"}


def test_config_is_there_when_a_provider_is_added(monkeypatch):
    seen, add = [], append.add_provider

    def watched(env, options, provider):
        seen.append(env.api.checked.HasSessionConfigEntry(options, b"ep.dml.disable_memory_arena"))
        return add(env, options, provider)

    monkeypatch.setattr(append, "add_provider", watched)
    Session(models.relu(), providers="azure", config={"ep.dml.disable_memory_arena": True})
    assert seen == [1]


@pytest.mark.parametrize("name", [n for n in catalogue.SHORT_NAMES if catalogue.look_up(n).device])
def test_the_engine_knows_each_kind_of_memory(runtime, name):
    since(23)
    api = runtime.api
    with api.owning(memory_info(api, name, 0)) as info:
        assert not read_memory_info(api, info).on_host
        kind = ffi.new("OrtMemoryInfoDeviceType*")
        api.MemoryInfoGetDeviceType(info, kind)
        assert ffi.string(ffi.cast("OrtMemoryInfoDeviceType", kind[0])).endswith(
            "NPU" if name == "cann" else "GPU"
        )


def test_the_engine_knows_the_name_for_tensorrt_rtx(runtime):
    """An unknown name has another message."""
    since(22)
    entry, api = catalogue.look_up("NvTensorRTRTXExecutionProvider"), runtime.api
    assert entry is catalogue.look_up("nv_tensorrt_rtx")
    with (
        api.owning(api.checked.CreateSessionOptions()) as options,
        pytest.raises(Error, match="not supported in this build|no longer built into"),
    ):
        append._add_built_in(api, options, entry, {})


@pytest.mark.parametrize(("platform", "own"), [("win-amd64", "x86_64"), ("win-arm64", "arm64")])
def test_where_cuda_is_looked_for_on_windows(tmp_path, monkeypatch, platform, own):
    for folder in ("nvidia/cu13/bin/x86_64", "nvidia/cu13/bin/arm64", "torch/lib"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "cudart64_13.dll").touch()
    with monkeypatch.context() as patch:
        patch.setattr("sys.path", [str(tmp_path)])
        patch.setattr("sys.platform", "win32")
        patch.setattr(nvidia.sysconfig, "get_platform", lambda: platform)
        found = nvidia.find_libraries(("cudart",))
    assert [path.parent.name for path in found] == ["lib", own]
