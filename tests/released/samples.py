"""A realistic object of every public class, made through the public interface alone.

A sample's name starts with the public name that it comes from. `folder` holds a release's files.
"""

import dataclasses
import enum
import functools

import ml_dtypes
import numpy as np
from released import program
from released.releases import exported, public_classes
from support.python_providers import Nested

import ortkit
import ortkit.contrib
from ortkit import analysis, capi, compat, scoring
from ortkit.contrib import math, text, tokenizers

X = np.float32([[1, -2, 3, -4], [5, 6, -7, 8]])
W = np.arange(8, dtype=np.float32).reshape(4, 2)
ROWS = ortkit.TensorType("float32", ["batch", 4])
GPU = ortkit.Device(
    provider="CUDAExecutionProvider",
    index=1,
    type="gpu",
    vendor="NVIDIA",
    vendor_id=0x10DE,
    hardware_id=7,
    metadata={"bus": "3"},
)
MACHINE = {"processor": "Example", "cores": 64, "runtime": "1.32.0"}
SHIFT = ortkit.op(
    "user",
    name="Shift",
    inputs=["T"],
    outputs=["T"],
    types={"T": ["float32", "float64"]},
    opsets=(1, 5),
    shapes=program.same_shape,
    replaceable=True,
)(program.shift)


def picklable(folder):
    groups = (_values, _options, _sessions, _ops, _errors, _enums, _compat, _analysis, _scoring)
    return {f"ortkit.{name}": value for group in groups for name, value in group(folder)}


def unpicklable(folder):
    """By class. An `OpaqueValue` is absent, as only a custom build of the engine makes one."""
    session, contexts = ortkit.Session(folder / "model.onnx", threads=1), []

    def keep(x, *, context: ortkit.OpContext):
        contexts.append(context)
        return x

    run_op(ortkit.op("user", **program.FLOATS)(keep))
    return {
        "ortkit.Allocator": session.allocator(),
        "ortkit.Batcher": session.batcher(),
        "ortkit.Binding": session.bind(),
        "ortkit.CancelToken": ortkit.CancelToken(),
        "ortkit.Counters": ortkit.Counters(),
        "ortkit.NativeOp": ortkit.NativeOp.from_kernel("user", "Unused", 1, **program.FLOATS),
        "ortkit.OpContext": contexts[0],
        "ortkit.Service": ortkit.Service(session),
        "ortkit.Stateful": session.stateful({}),
        "ortkit.ThreadHooks": ortkit.ThreadHooks(1, 1),
        "ortkit.capi.Api": session.runtime.api,
        "ortkit.compat.IOBinding": compat.InferenceSession(folder / "model.onnx").io_binding(),
        "ortkit.compat.OrtEpDevice": compat.get_ep_devices()[0],
        "ortkit.compat.RunOptions": compat.RunOptions(),
    }


def run_op(op):
    graph = ortkit.Graph(
        [ortkit.Node(op.name, "x", "y", domain=op.domain)], {"x": ROWS}, {"y": ROWS}
    )
    return ortkit.Session(graph, ops=op, threads=1).run({"x": X})


def _raised(call, *arguments):
    try:
        call(*arguments)
    except Exception as error:
        return error
    raise AssertionError(f"{call} raised nothing")


def _values(folder):
    tensor = ortkit.TensorType(
        "int64", ["n", None, 3], denotation="IMAGE", dim_denotations=["DATA_BATCH", "", ""]
    )
    yield "TensorType", tensor
    yield "TensorType of any rank", ortkit.TensorType("bfloat16")
    yield "SparseTensorType", ortkit.SparseTensorType("float32", [2, 4], denotation="TENSOR")
    yield "SequenceType", ortkit.SequenceType(tensor, denotation="TEXT")
    yield "MapType", ortkit.MapType(np.dtype("int64"), ROWS)
    yield "OptionalType", ortkit.OptionalType(ortkit.SequenceType(ROWS))
    yield "OpaqueType", ortkit.OpaqueType("user", "Thing")
    for dtype in (np.float32, np.int64, np.bool_, ml_dtypes.bfloat16, ml_dtypes.int4):
        yield (
            f"Tensor of {dtype.__name__}",
            ortkit.Tensor(X.clip(max=7).astype(np.int8).astype(dtype)),
        )
    yield "Tensor of strings", ortkit.Tensor(np.array([["a", "é"]], object))
    yield "SparseTensor coo", ortkit.SparseTensor.from_dense(X.clip(0))
    yield "SparseTensor csr", ortkit.SparseTensor.csr(X[0, :2], [3, 0], [0, 1, 2], [2, 4])
    yield "SparseTensor blocks", ortkit.SparseTensor.blocks(X[None, :, :2], [[0, 1]], [2, 4])
    yield "MemoryInfo", ortkit.MemoryInfo("Cuda", 1, allocator="arena", kind="cpu_output")
    sizes = {"first_chunk": 2048, "regrowth_chunk": 512, "largest_doubling": 4096, "most_waste": 64}
    yield "Arena", ortkit.Arena(limit=1 << 20, growth="exact", **sizes)
    pool = ortkit.ThreadPool(threads=3, inter_op_threads=2, spin=True, flush_denormals=True)
    yield "ThreadPool", pool
    yield "Device", GPU
    yield "Library", ortkit.Library(folder / "libonnxruntime.so", "bundled", "1.32.0")
    yield "Runtime", ortkit.load_runtime()
    yield "ModelHeader", ortkit.read_header(folder / "split.onnx")
    yield "CacheEntry", ortkit.CacheEntry(folder / ("0" * 40), "'model.onnx'", "1.32.0", 512, 1e9)
    attributes = {"i": 1, "f": 0.5, "s": "é", "ints": [1, 2], "texts": ["a"], "tensor": W}
    yield "Node", ortkit.Node("Any", ["a", ""], "b", domain="user", name="first", **attributes)


def _options(folder):
    cuda = ortkit.Provider("cuda", optional=True, library=folder / "cuda.so", device_id=1)
    adapter = ortkit.LoraAdapter(folder / "bias.onnx_adapter")
    every = ortkit.SessionOptions(
        providers=[cuda, GPU, "cpu"],
        device_policy="prefer_gpu",
        cpu_fallback=False,
        ops=[program.Double, SHIFT, math.OPS[0]],
        op_libraries=folder / "ops.so",
        built_in_extensions=True,
        threads=3,
        inter_op_threads=2,
        parallel=True,
        spin="never",
        optimize="basic",
        dims={"batch": 2},
        denoted_dims={"DATA_BATCH": 2},
        deterministic=True,
        save_optimized=folder / "optimized.onnx",
        cache=ortkit.Cache(folder / "cache", limit=1 << 20),
        strict=True,
        zipmap=False,
        arena=True,
        memory_pattern=False,
        initializers={"w": W},
        external_initializers={"v": X},
        external_data={"weights.bin": b"\1\2"},
        prepacked=ortkit.PrepackedWeights(),
        profile=folder / "trace",
        log_id="stored",
        log_level="error",
        log_verbosity=1,
        config={"session.disable_prepacking": 1},
    )
    yield "SessionOptions with every option", every
    yield "SessionOptions.initializers", every.initializers
    other = ortkit.SessionOptions(providers="auto", cache=True, external_data=folder)
    yield "SessionOptions in their other forms", other
    yield "Provider", cuda
    yield "Provider of a device", ortkit.Provider(GPU, use_tf32=False)
    yield "Cache", every.cache
    yield "PrepackedWeights", every.prepacked
    yield "LoraAdapter", adapter
    logging = {"tag": "stored", "log_level": "error", "log_verbosity": 1}
    yield "RunOptions", ortkit.RunOptions(adapters=adapter, config={"key": 1}, **logging)
    tuning = ortkit.Tuning.of(
        {"threads": 1}, "memory", folder / "model.onnx", ortkit.load_runtime()
    )
    yield "Tuning", dataclasses.replace(tuning, machine=MACHINE)


def _sessions(folder):
    model, split = folder / "model.onnx", folder / "split.onnx"
    load = functools.partial(ortkit.Session, threads=1)
    nodes = [ortkit.Node("Mul", ["raw", "by"], "big"), ortkit.Node("Elu", "big", "x", alpha=0.0)]
    graph = ortkit.Graph(nodes, {"raw": ROWS}, {"x": ROWS}, {"by": X[0]}, opsets=17)
    session = load(model)
    yield "Graph", graph
    yield "Graph.before a path", graph.before(model)
    yield "Graph.before bytes", graph.before(model.read_bytes())
    yield "Session from a path", session
    yield "Session from bytes", load(model.read_bytes(), dims={"batch": 2}, initializers={"w": W})
    yield "Session with external data", load(split, cache=folder / "cache")
    with split.open("rb") as file:
        yield "Session from an open file", load(file)
    weights = {"split.bin": (folder / "split.bin").read_bytes()}
    yield "Session with data in memory", load(split.read_bytes(), external_data=weights)
    yield "Session from a graph", load(graph)
    yield "Session from a graph before a model", load(graph.before(model))
    yield "Session from a graph before external data", load(graph.before(split))
    yield "Session with ops", load(folder / "contrib.onnx", ops=[math.OPS, SHIFT])
    tagged = program.Tagged(model, threads=1)
    tagged.slot, tagged.tag = "in a slot", "in its dictionary"
    yield "Session of a subclass", tagged
    yield "Session.inputs", session.inputs
    yield "Function", session.function(["x"], ["y"])
    yield "Metadata", session.metadata
    yield "Placement", load(model, optimize="none").placement[0]


def _ops(folder):
    provider = Nested()
    ortkit.Session(folder / "model.onnx", providers=[provider], threads=1)
    yield "PythonProvider", ortkit.PythonProvider()
    yield "ProviderNode", provider.nodes[0]
    yield "ProviderGraph", provider.graphs[0]
    yield "Op by its name", program.Double
    yield "Op by its declaration", SHIFT
    scale = ortkit.op("user", name="Scale", **program.FLOATS)(program.Scale(5).apply)
    yield "Op of a bound method", scale
    yield "Op declared again", ortkit.op("other", name="Twice", **program.FLOATS)(program.Double)
    for family in (math, text, tokenizers):
        for op in family.OPS:
            yield f"contrib.OPS {op.name}", op


def _errors(folder):
    for name, kind in public_classes().items():
        if issubclass(kind, Exception):
            yield name.removeprefix("ortkit."), kind("What went wrong.")
    yield "Error of the engine", _raised(ortkit.Session, b"no model")
    yield "Error of a missing file", _raised(ortkit.Session, folder / "missing.onnx")
    old = capi.Api(ortkit.load_runtime().api.table, 10, "1.10.0", folder / "libonnxruntime.so")
    yield "Error of a missing function", _raised(getattr, old, "CreateLoraAdapter")


def _enums(folder):
    for name, kind in exported().items():
        if isinstance(kind, enum.EnumType):
            yield name.removeprefix("ortkit."), kind.__members__.copy()
    yield "compat.OrtCompileApiFlags together", compat.OrtCompileApiFlags(3)


def _compat(folder):
    options, cpu = compat.SessionOptions(), compat.OrtDevice.make("cpu", 0)
    options.intra_op_num_threads, options.logid = 1, "stored"
    options.graph_optimization_level = compat.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("key", "value")
    options.add_free_dimension_override_by_name("batch", 2)
    options.add_initializer("w", compat.OrtValue.ortvalue_from_numpy(W))
    options.set_provider_selection_policy(compat.OrtExecutionProviderDevicePolicy.PREFER_CPU)
    session = compat.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    [subgraph] = session.get_provider_graph_assignment_info()
    adapter = compat.LoraAdapter()
    adapter.Load(folder / "bias.onnx_adapter")
    coo = compat.SparseTensor.sparse_coo_from_numpy([2, 4], X[0, :2], np.int64([1, 6]), cpu)
    csr = compat.SparseTensor.sparse_csr_from_numpy([2, 4], X[0, :2], [3, 0], [0, 1, 2], cpu)
    arena, kind = compat.OrtAllocatorType.ORT_ARENA_ALLOCATOR, compat.OrtMemType.DEFAULT
    yield "compat.SessionOptions", options
    yield "compat.InferenceSession", session
    yield "compat.NodeArg", session.get_inputs()[0]
    yield "compat.ModelMetadata", session.get_modelmeta()
    yield "compat.OrtEpAssignedSubgraph", subgraph
    yield "compat.OrtEpAssignedNode", subgraph.get_nodes()[0]
    yield "compat.ModelCompiler", compat.ModelCompiler(options, folder / "model.onnx")
    yield "compat.LoraAdapter", adapter
    yield "compat.AdapterFormat", compat.AdapterFormat.read_adapter(folder / "bias.onnx_adapter")
    yield "compat.OrtValue", compat.OrtValue.ortvalue_from_numpy(X)
    yield "compat.OrtValue that is sparse", compat.OrtValue.ort_value_from_sparse_tensor(coo)
    yield "compat.SparseTensor", coo
    yield "compat.SparseTensor.as_coo_view", coo.as_coo_view()
    yield "compat.SparseTensor.as_csrc_view", csr.as_csrc_view()
    yield "compat.OrtDevice", compat.OrtDevice.make("cuda", 1)
    yield "compat.OrtMemoryInfo", compat.OrtMemoryInfo("Cpu", arena, 0, kind)
    yield "compat.OrtArenaCfg", compat.OrtArenaCfg(1 << 20, 1, 2048, 64)
    yield "compat.OrtHardwareDevice", compat.OrtHardwareDevice(GPU, {"bus": "3"})


def _analysis(folder):
    model = analysis.ModelSpec(str(folder / "model.onnx"), threads=1)
    other = analysis.ModelSpec(str(folder / "other.onnx"), threads=1)
    image = analysis.ImageSpec(0.5, (0.1, 0.2, 0.3), (2.0,), bgr=True)
    feed = analysis.FeedSpec(shapes={"x": (2, 4)}, seed=3)
    providers = (ortkit.Provider("cuda", device_id=1), "cpu")
    settings = (
        "1.32",
        providers,
        2,
        "basic",
        {"batch": 2},
        ("ops.py",),
        ("ops.so",),
        "t.json",
        True,
    )
    yield "analysis.ModelSpec", analysis.ModelSpec("hf://owner/repo/model.onnx", *settings)
    yield "analysis.ImageSpec", image
    yield "analysis.TextSpec", analysis.TextSpec("tokenizer.json", ("q", "p"), 128, "query: ")
    yield "analysis.SoundSpec", analysis.SoundSpec(16000, "preprocessor_config.json", "path")
    yield "analysis.FeedSpec", analysis.FeedSpec({"x": "x.npy"}, ("a.npz",), {}, "zeros", 3, image)
    with model.open() as session:
        yield "analysis.Feed", analysis.complete_inputs(session, fill="ones")
        yield "analysis.ModelInterface", analysis.describe_model(session)
    yield "analysis.Inspection", analysis.inspect_model(model)
    yield "analysis.Summary", analysis.summarize(X[:1], labels="abcd")
    yield "analysis.Trial", analysis.try_model(model, feed)
    yield "analysis.NanOrigin", analysis.find_nan(model, {"x": X * np.nan})
    yield "analysis.Benchmark", analysis.benchmark_model(model, feed, runs=3, warmup=1)
    yield "analysis.Profile", analysis.profile_model(model, feed, runs=2, warmup=1)
    yield "analysis.Agreement", analysis.compare_outputs({"y": X}, {"y": X.clip(0)})
    yield "analysis.Comparison", analysis.compare_models(model, other, {"x": X}, seconds=0.02)
    yield "analysis.Optimization", analysis.optimize_model(model, folder / "optimized.onnx", feed)

    search = analysis.tune_model(model, feed, budget=0.2)
    tuning = dataclasses.replace(search.tuning, machine=MACHINE)
    yield "analysis.Search", dataclasses.replace(search, tuning=tuning)
    here = analysis.describe_installation(ortkit.load_runtime())
    neutral = dict.fromkeys(["python", "numpy", "system", "build_info"], "1") | {"devices": (GPU,)}
    yield "analysis.Installation", dataclasses.replace(here, libraries=(here.runtime,), **neutral)


def _scoring(folder):
    read = scoring.ReadOptions("csv", "latin-1", ";", ",", 2, "keep", ("NA",))
    model, columns = folder / "model.onnx", {"x": ["a", "b", "c", "d"]}
    summary = scoring.score_files(model, folder / "1.csv", folder / "scores.csv", columns=columns)
    yield "scoring.ReadOptions", read
    yield "scoring.ScoreSummary", summary
    yield "scoring.UnseenCategories", scoring.UnseenCategories("c", 2, {"a ": 2}, {"a ": "a"})
    yield "scoring.NanOutput", scoring.NanOutput("y", 2, "1.csv", 3)
    yield "scoring.BatchScorer", scoring.BatchScorer(model, columns=columns)
    yield "scoring.BadRow", scoring.BadRow("2.csv", 3, "b", "it is no number", "oops")
