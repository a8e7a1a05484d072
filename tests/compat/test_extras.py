import contextlib
import itertools

import numpy as np
import onnx
import pytest
from support import assert_same, models, need, need_webgpu, run_python
from support.peers import assert_same_error, assert_same_result

import ortkit.compat as compat

W = np.arange(400, dtype=np.float32).reshape(20, 20)
MODEL = models.matmul(W).SerializeToString()
EYE = np.eye(20, dtype=np.float32)
MEMORY = "name device_id mem_type allocator_type device_mem_type device_vendor_id"
ARENA = "max_mem arena_extend_strategy initial_chunk_size_bytes max_dead_bytes_per_chunk"


def read(thing, names):
    return {name: getattr(thing, name) for name in names.split()}


def memory(ort, name):
    return ort.OrtMemoryInfo(name, ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 1, ort.OrtMemType.CPU)


def compiler(ort, model=None, **keywords):
    model = MODEL if model is None else model
    return ort.ModelCompiler(ort.SessionOptions(), model, **keywords)


def product(session, options=None):
    return session.run(None, {session.get_inputs()[0].name: EYE}, options)[0]


@pytest.mark.parametrize("name", ["cpu", "cuda", "dml", "webgpu", "gpu", "npu", "cann"])
@pytest.mark.parametrize("vendor", [-1, 0x1002])
def test_devices(name, vendor):
    def call(ort):
        device = ort.OrtDevice.make(name, 2, vendor)
        methods = read(device, "device_id device_type device_vendor_id device_mem_type")
        return [method() for method in methods.values()]

    assert_same_result(call)


@pytest.mark.parametrize("name", ["Cpu", "Cuda", "CudaPinned", "DML"])
def test_memory_info(name):
    assert_same_result(lambda ort: read(memory(ort, name), MEMORY))


def test_memory_info_v2():
    def call(ort):
        place = ort.OrtMemoryInfoDeviceType.GPU, 0x10DE, 1, ort.OrtDeviceMemoryType.HOST_ACCESSIBLE
        kind = ort.OrtAllocatorType.ORT_DEVICE_ALLOCATOR
        return read(ort.OrtMemoryInfo.create_v2("mine", *place, 0, kind), MEMORY)

    assert_same_result(call)


@pytest.mark.parametrize("settings", [({},), ({"max_mem": 9},), (1, 0, 3, 4)])
def test_arena_settings(settings):
    assert_same_result(lambda ort: read(ort.OrtArenaCfg(*settings), ARENA))


def test_only_sessions_that_ask_use_the_shared_arena():
    code = """
        import onnxruntime, ortkit.compat
        for ort in (onnxruntime, ortkit.compat):
            kinds = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
            small = ort.OrtArenaCfg({"max_mem": 1 << 16})
            ort.create_and_register_allocator(ort.OrtMemoryInfo("Cpu", *kinds), small)
            for shared in (False, True):
                options = ort.SessionOptions()
                options.log_severity_level = 4
                if shared:
                    options.add_session_config_entry("session.use_env_allocators", "1")
                session = ort.InferenceSession(models.relu(), options)
                try:
                    print(len(session.run(None, {"x": np.ones((1 << 16, 4), "f")})))
                except Exception as error:
                    print(type(error).__name__)
    """
    need("onnxruntime")
    outcomes = run_python(code, quiet=False).split()
    assert outcomes[:2] == outcomes[2:] and outcomes[0] == "1" != outcomes[1]


def test_the_cpu_device():
    def call(ort):
        cpu = next(d for d in ort.get_ep_devices() if d.ep_name == "CPUExecutionProvider")
        options = ort.SessionOptions()
        options.add_provider_for_devices([cpu], {})
        return (
            read(cpu, "ep_vendor ep_metadata ep_options"),
            read(cpu.device, "type vendor vendor_id device_id metadata"),
            cpu.memory_info(ort.OrtDeviceMemoryType.HOST_ACCESSIBLE),
            product(ort.InferenceSession(MODEL, options)),
        )

    assert_same_result(call)


def test_a_plug_in_is_listed_while_it_is_registered():
    need_webgpu()
    need("onnxruntime")
    code = """
        import importlib, sys, onnxruntime_ep_webgpu as plugin
        ort = importlib.import_module(sys.argv[1])
        def show():
            print([d.ep_name for d in ort.get_ep_devices()], ort.get_available_providers())
        show()
        ort.register_execution_provider_library("mine", plugin.get_library_path())
        show()
        options = ort.SessionOptions()
        options.add_provider_for_devices(ort.get_ep_devices()[-1:], {})
        session = ort.InferenceSession(models.relu(), options)
        print(session.get_providers(), session.run(None, {"x": np.float32([[-1, 2, 0, 1]])}))
        del session, options
        ort.unregister_execution_provider_library("mine")
        show()
    """
    ours = run_python(code, "ortkit.compat", quiet=False)
    assert "WebGpu" in ours and ours == run_python(code, "onnxruntime", quiet=False)


def write_adapter(ort, path, arrays):
    adapter = ort.AdapterFormat()
    adapter.set_adapter_version(3)
    adapter.set_model_version(-5)
    adapter.set_parameters({k: ort.OrtValue.ortvalue_from_numpy(v) for k, v in arrays.items()})
    adapter.export_adapter(str(path))
    return str(path)


def test_each_package_reads_the_other_s_adapter(tmp_path):
    arrays = {"w": W, "bïas": np.float16([1, 2, 3]), "step": np.array([7]), "b": np.int8([1])}
    for writer, reader in itertools.product([compat, need("onnxruntime")], repeat=2):
        found = reader.AdapterFormat.read_adapter(write_adapter(writer, tmp_path / "a", arrays))
        versions = found.get_format_version(), found.get_adapter_version()
        assert (*versions, found.get_model_version()) == (1, 3, -5)
        assert found.get_parameters().keys() == arrays.keys()
        for name, value in found.get_parameters().items():
            assert_same(value.numpy(), arrays[name])


def test_a_damaged_adapter_raises_nothing_but_runtime_error(tmp_path):
    path = tmp_path / "a"
    write_adapter(compat, path, {"w": W[0, :2]})
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place])
        with pytest.raises(RuntimeError):
            compat.AdapterFormat.read_adapter(path)
        path.write_bytes(whole[:place] + b"\xff" + whole[place + 1 :])
        with contextlib.suppress(RuntimeError):
            compat.AdapterFormat.read_adapter(path)


def test_an_adapter_replaces_weights(tmp_path):
    def call(ort):
        session = ort.InferenceSession(models.matmul(W, overridable=True).SerializeToString())
        name = session.get_overridable_initializers()[0].name
        adapter, options = ort.LoraAdapter(), ort.RunOptions()
        adapter.Load(write_adapter(compat, tmp_path / ort.__name__, {name: -W}))
        options.add_active_adapter(adapter)
        assert_same(product(session, options), 0 - W)
        return product(session)

    assert_same_result(call)


def test_compiling(tmp_path):
    def call(ort):
        target, chunks = tmp_path / ort.__name__ / "out.onnx", []
        target.parent.mkdir()
        compiler(ort, external_initializers_file_path="out.bin").compile_to_file(str(target))
        compiler(ort).compile_to_stream(chunks.append)
        compiled = [str(target), compiler(ort).compile_to_bytes(), b"".join(chunks)]
        files = sorted(file.name for file in target.parent.iterdir())
        return files, [product(ort.InferenceSession(each)) for each in compiled]

    assert_same_result(call)


def test_compiling_optimises_only_when_asked():
    nodes = [onnx.helper.make_node(*n) for n in [("Identity", "x", "t"), ("Relu", "t", "y")]]
    model = models.build(nodes, [models.tensor("x", shape=[1])], [models.tensor("y", shape=[1])])

    def call(ort):
        asked = {"graph_optimization_level": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC}
        compiled = [compiler(ort, model, **each).compile_to_bytes() for each in ({}, asked)]
        return [len(onnx.load_from_string(each).graph.node) for each in compiled]

    assert call(compat) == call(need("onnxruntime")) == [2, 1]


def test_the_default_name_of_a_compiled_model(tmp_path):
    (tmp_path / "m.onnx").write_bytes(MODEL)
    compiler(compat, tmp_path / "m.onnx").compile_to_file()
    assert_same(product(compat.InferenceSession(tmp_path / "m_ctx.onnx")), W)


@pytest.mark.parametrize(
    "call",
    [
        lambda ort: ort.OrtDevice("cpu"),
        lambda ort: memory(ort, "abacus"),
        lambda ort: ort.OrtArenaCfg({"size": 1}),
        lambda ort: ort.OrtArenaCfg(1, 2),
        lambda ort: ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(W)], []),
        lambda ort: ort.register_execution_provider_library("absent", "absent.so"),
        lambda ort: ort.unregister_execution_provider_library("absent"),
        lambda ort: ort.LoraAdapter().Load("absent"),
        lambda ort: ort.LoraAdapter().Load("text.onnx"),
        lambda ort: ort.AdapterFormat.read_adapter("absent"),
        lambda ort: ort.AdapterFormat.read_adapter("text.onnx"),
        lambda ort: ort.AdapterFormat().set_model_version(2**40),
        lambda ort: compiler(ort, b""),
        lambda ort: compiler(ort, 5),
        lambda ort: compiler(ort, "absent").compile_to_bytes(),
        lambda ort: compiler(ort, b"text").compile_to_bytes(),
        lambda ort: compiler(ort, flags=1).compile_to_bytes(),
        lambda ort: compiler(ort, flags=2).compile_to_file("text.onnx"),
        lambda ort: compiler(ort).compile_to_stream(lambda chunk: 1 / 0),
    ],
)
def test_refusals(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.onnx").write_text("neither a model nor an adapter")
    assert_same_error(call)
