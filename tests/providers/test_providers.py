"""Choosing providers. One that was asked for is used, or the load raises and says why."""

import dataclasses
import json
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, compile_c, library, models, need, run_python
from typer.testing import CliRunner

import ortkit
from ortkit import OptionError, Provider, ProviderError, Session
from ortkit.cli.app import app
from ortkit.providers import catalogue

pytestmark = pytest.mark.device("webgpu")

CPU, WEBGPU = "CPUExecutionProvider", "WebGpuExecutionProvider"
RELU = models.relu()
X = np.float32([[-1, 2, -3, 4]])
linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's libraries")

# For a process of its own, which is given the model's path and so need not import onnx.
PRELUDE = """
        import os, sys
        from ortkit import Provider, Session
        model, x = sys.argv[1], np.float32([[-1, 2, -3, 4]])
        def refusal(call, *arguments, **keywords):
            try:
                call(*arguments, **keywords)
            except ortkit.ProviderError as error:
                return str(error)
            raise AssertionError("not refused")
"""


@pytest.fixture
def apart(tmp_path):
    path = tmp_path / "relu.onnx"
    path.write_bytes(RELU)
    return lambda code, *more, **keywords: run_python(PRELUDE + code, path, *more, **keywords)


@pytest.fixture
def plugin():
    return Path(need("onnxruntime_ep_webgpu").get_library_path())


@pytest.fixture
def adapter(runtime):
    return next(each for each in runtime.devices if each.provider == WEBGPU)


def assert_on_webgpu(session):
    assert session.providers == (WEBGPU, CPU)
    assert [(node.op, node.provider) for node in session.placement] == [("Relu", WEBGPU)]
    assert_same(session.run({"x": X})["y"], np.maximum(X, 0))


@pytest.mark.parametrize(
    "providers",
    [
        "webgpu",
        WEBGPU.upper(),
        [WEBGPU, "CPU"],
        ("webgpu", {"preferredLayout": "NCHW"}),
        [["WebGPU", {"device_id": 0}], "cpu"],
        [Provider("qnn", optional=True), Provider("webgpu", optional=True)],
    ],
    ids=str,
)
def test_ways_to_name_a_provider(providers):
    assert_on_webgpu(Session(RELU, providers=providers))


@pytest.mark.parametrize(
    ("providers", "error", "message"),
    [
        ("cdua", ProviderError, "Did you mean 'cuda'"),
        ("cuda", ProviderError, "is not in ONNX Runtime.*Install onnxruntime-gpu"),
        (["webgpu", "DmlExecutionProvider"], ProviderError, "Install onnxruntime-directml"),
        (Provider("webgpu", preferredLayout="odd"), ProviderError, "Invalid preferred layout: odd"),
        (Provider("webgpu", device_id=99), ProviderError, "no device 99"),
        (Provider("webgpu", device_id=-1), OptionError, "device_id"),
        (Provider("mine", library="absent.so"), ProviderError, "does not exist"),
        (Provider("mine", library=__file__), ProviderError, "did not load"),
        (Provider("cpu", library=__file__), OptionError, "no options"),
        (["cpu", "webgpu"], OptionError, "must come last"),
        (["webgpu", WEBGPU], OptionError, "twice"),
        (["auto", "cpu"], OptionError, "stands alone"),
        ([("webgpu", {1: 2})], OptionError, "must be text"),
        ([("webgpu", {"a": None})], OptionError, "text or a number"),
        ([3], OptionError, "A provider is a name"),
    ],
)
def test_refusals(providers, error, message):
    with pytest.raises(error, match=message):
        Session(RELU, providers=providers)


def test_a_built_in_provider_that_takes_no_node():
    session = Session(RELU, providers="azure")
    assert session.providers == ("AzureExecutionProvider", CPU)
    assert [node.provider for node in session.placement] == [CPU]


def test_placement_is_from_before_the_fusions_and_empty_for_an_ort_model(tmp_path):
    nodes = [models.node("Gemm", ["x", "x"], ["p"]), models.node("Relu", ["p"], ["y"])]
    model = models.build(nodes, *([models.tensor(name, shape=[2, 2])] for name in "xy"))
    session = Session(model, save_optimized=tmp_path / "fused.onnx")
    assert sorted(node.op for node in session.placement) == ["Gemm", "Relu"]
    assert [node.op for node in Session(tmp_path / "fused.onnx").placement] == ["FusedGemm"]
    Session(model, save_optimized=tmp_path / "fused.ort")
    assert Session(tmp_path / "fused.ort").placement == ()


def test_auto_takes_the_first_that_starts(adapter, monkeypatch):
    emulated = adapter.type == "cpu"
    assert Session(RELU, providers="Auto").providers[0] == (CPU if emulated else WEBGPU)
    monkeypatch.setattr(catalogue, "AUTO_ORDER", ("qnn", "azure", "webgpu"))
    assert Session(RELU, providers="auto").providers == ("AzureExecutionProvider", CPU)


def test_nodes_left_to_the_cpu_are_listed_and_can_be_forbidden():
    nodes = [models.node("Relu", ["x"], ["r"]), models.node("Det", ["r"], ["y"], name="det")]
    model = models.build(nodes, [models.tensor("x", shape=[2, 2])], [models.tensor("y", shape=[])])
    placement = Session(model, providers="webgpu").placement
    assert {node.op: node.provider for node in placement} == {"Relu": WEBGPU, "Det": CPU}
    with pytest.raises(ProviderError, match="cpu_fallback=False"):
        Session(model, providers="webgpu", cpu_fallback=False)
    assert_on_webgpu(Session(RELU, providers="webgpu", cpu_fallback=False))


def test_devices_and_policies(runtime, adapter):
    assert_on_webgpu(Session(RELU, providers=adapter))
    assert WEBGPU in runtime.providers
    with pytest.raises(ProviderError, match="not among runtime.devices"):
        Session(RELU, providers=dataclasses.replace(adapter, type="npu"))
    chosen = Session(RELU, device_policy="prefer_gpu").providers[0]
    assert chosen == (WEBGPU if adapter.type == "gpu" else CPU)
    with pytest.raises(OptionError, match="not both"):
        Session(RELU, device_policy="prefer_gpu", providers="webgpu")


def test_info_lists_the_devices(adapter):
    listed = json.loads(CliRunner().invoke(app, ["info", "--json"]).stdout)["devices"]
    assert dict(adapter.metadata) in [each["metadata"] for each in listed]
    assert WEBGPU in CliRunner().invoke(app, ["info"]).stdout.partition("Devices")[2]


def test_a_plugin_by_path_is_registered_once(runtime, plugin):
    before = runtime.devices
    assert runtime.register_plugin(plugin) == (WEBGPU,)
    assert_on_webgpu(Session(RELU, providers=Provider("webgpu", library=plugin)))
    assert runtime.devices == before
    with pytest.raises(ProviderError, match=f"it provides '{WEBGPU}'"):
        Session(RELU, providers=Provider("cuda", library=plugin))


@linux
def test_a_library_that_is_no_plugin(runtime, tmp_path):
    other = compile_c("int other;", tmp_path / "other.so", "-shared", "-fPIC")
    with pytest.raises(ProviderError, match="CreateEpFactories"):
        runtime.register_plugin(other)


def test_a_path_means_that_plugin_and_not_its_namesake(apart, plugin, tmp_path):
    code = """
        installed = sum(d.provider.startswith("WebGpu") for d in ortkit.load_runtime().devices)
        session = Session(model, providers=Provider("webgpu", library=sys.argv[2]))
        assert session._loaded.session.devices == (f"webgpu:{installed}",)
        assert session.run({"x": x})["y"].tolist() == [[0, 2, 0, 4]]
    """
    apart(code, shutil.copy(plugin, tmp_path))


@pytest.mark.parametrize("name", ["other_name", WEBGPU])
def test_a_package_that_is_not_named_as_its_provider_is(apart, plugin, tmp_path, name):
    package = tmp_path / "onnxruntime_ep_other_name"
    package.mkdir()
    (package / "__init__.py").write_text(
        f"get_library_path = lambda: {str(plugin)!r}\nget_ep_name = lambda: {WEBGPU!r}"
    )
    code = """
        sys.path = [sys.argv[2], *sys.path]
        from ortkit.runtime import devices
        from support import override
        only = {"other_name": devices.plugin_packages()["other_name"]}
        override("ortkit.runtime.devices.plugin_packages", lambda: only)
        override("ortkit.providers.catalogue.SHORT_NAMES", ())
        session = Session(model, providers=sys.argv[3])
        print(session.providers[0], session.bind({"x": x}).run()["y"].numpy().sum())
    """
    assert apart(code, tmp_path, name) == f"{WEBGPU} 6.0\n"


def test_pickles(apart, adapter, plugin, tmp_path):
    provider = Provider("webgpu", optional=True, library=plugin, preferredLayout="NCHW")
    for value in (provider, Provider(adapter), ortkit.SessionOptions(providers=[provider, "cpu"])):
        assert pickle.loads(pickle.dumps(value)) == value
    stored = tmp_path / "sessions.pickle"
    stored.write_bytes(pickle.dumps([Session(RELU, providers=p) for p in (adapter, provider)]))
    code = """
        import pathlib, pickle
        for session in pickle.loads(pathlib.Path(sys.argv[2]).read_bytes()):
            print(session.placement[0].provider, session.run({"x": x})["y"].sum())
    """
    assert apart(code, stored).splitlines() == [f"{WEBGPU} 6.0"] * 2


@pytest.mark.parametrize(("version", "needed"), [("1.10", "1.23 or later"), ("1.23", "1.24.4")])
def test_a_runtime_too_old_for_the_plugin(apart, version, needed):
    code = """
        print(refusal(Session, model, providers="webgpu"))
        for providers in ("auto", Provider("webgpu", optional=True)):
            assert Session(model, providers=providers).providers == ("CPUExecutionProvider",)
    """
    assert needed in apart(code, env={"ORTKIT_LIBRARY": library(version)}, quiet=False)


@linux
def test_webgpu_without_a_driver(apart, tmp_path):
    code = """
        print(refusal(Session, model, providers="webgpu"))
        print(refusal(ortkit.Tensor, x, device="webgpu"))
        for providers in ("auto", Provider("webgpu", optional=True)):
            assert Session(model, providers=providers).providers == ("CPUExecutionProvider",)
    """
    absent = dict.fromkeys(["VK_ICD_FILENAMES", "VK_DRIVER_FILES"], tmp_path / "absent.json")
    lines = apart(code, env=absent, quiet=False).splitlines()
    assert ["adapter" in line and "Vulkan" in line for line in lines] == [True, True]


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="needs a machine without CUDA")
def test_the_cuda_build_without_cuda(apart):
    code = """
        assert "CUDAExecutionProvider" in ortkit.load_runtime().providers
        print(repr(refusal(Session, model, providers="cuda")))
        print(repr(refusal(Session, model, providers=["tensorrt", "cuda"])))
        print(repr(refusal(ortkit.Tensor, x, device="cuda")))
        for providers in ("auto", [Provider(name, optional=True) for name in ("tensorrt", "cuda")]):
            session = Session(model, providers=providers)
            assert "CUDAExecutionProvider" not in session.providers
            assert session.run({"x": x})["y"].tolist() == [[0, 2, 0, 4]]
    """
    lines = apart(code, env={"ORTKIT_LIBRARY": library("gpu")}, quiet=False).splitlines()
    for line, name in zip(lines, ["cuda", "tensorrt", "cuda"], strict=True):
        assert f"'{name}' did not start" in line and "onnxruntime-gpu[cuda,cudnn]" in line


@linux
def test_nvidias_pip_packages_are_loaded_in_order(apart, tmp_path):
    def build(folder, name, source, *needs):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        flags = ["-shared", "-fPIC", f"-Wl,-soname,{name}", "-x", "none", *needs]
        return compile_c(source, tmp_path / folder / name, *flags)

    base = build("nvidia/cu99/lib", "libcudart.so.99", "int base(void) { return 40; }")
    source = "int base(void); int top(void) { return base() + 2; }"
    top = build("nvidia/cublas/lib", "libcublas.so.99", source, base)
    user = build("provider", "user.so", "int top(void); int use(void) { return top(); }", top)
    code = """
        import contextlib, ctypes
        with contextlib.suppress(OSError):
            print(ctypes.CDLL(sys.argv[2]), "loaded too early")
        sys.path.append(sys.argv[3])
        Session(model, providers=Provider("cuda", optional=True))
        print(ctypes.CDLL(sys.argv[2]).use())
    """
    assert apart(code, user, tmp_path) == "42\n"


@linux
def test_a_forked_child_is_refused_the_device_and_keeps_the_cpu(apart):
    code = """
        import signal, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        sessions = [Session(model, providers=Provider("webgpu", optional=o)) for o in (False, True)]
        hosted = Session(model, providers="azure")
        sessions[0].run({"x": x})
        if not os.fork():
            signal.alarm(20)
            for session in sessions:
                assert "spawn" in refusal(session.run, {"x": x})
                session.close()
            assert "spawn" in refusal(Session, model, providers="webgpu")
            assert "spawn" in refusal(Session, model, device_policy="prefer_gpu")
            print(hosted.run({"x": x})["y"].sum())
            sys.exit()
        print(os.wait()[1], sessions[0].run({"x": x})["y"].sum())
    """
    assert apart(code) == "6.0\n0 6.0\n"
