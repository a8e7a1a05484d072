"""Uses of the object layer that together reach all of its calls into the engine.

The leak tests and the fault injection run each one. To cover a new feature, add a function under
`@scenario`. It gets a folder that `prepare` has filled, and must keep nothing.
"""

import functools

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper, numpy_helper

import ortkit
from ortkit import Graph, Node, Session, SparseTensor, Tensor, TensorType
from ortkit.providers import selection
from ortkit.providers.device_memory import DeviceMemory, device_memory, memory_info
from ortkit.runtime import Environment, environment_of
from ortkit.session.loaded import Admission
from ortkit.types import elements
from ortkit.values import convert
from ortkit.values.containers import share_opaque
from support import decoders, forests, models, native_hooks, need, need_webgpu, op_models
from support.python_providers import Taking

SCENARIOS = []

W = np.arange(16, dtype=np.float32).reshape(4, 4)
X = np.ones((1, 4), np.float32)
ROW = TensorType("float32", ["batch", 4])
FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, ["n"])
SCORES = helper.make_map_type_proto(
    TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, [])
)


def scenario(function):
    SCENARIOS.append(function)
    return function


def prepare(folder):
    official = need("onnxruntime")
    writer, doubled = official.AdapterFormat(), W * 2
    writer.set_parameters({"w": official.OrtValue.ortvalue_from_numpy(doubled)})
    writer.export_adapter(str(folder / "double.onnx_adapter"))
    model = models.matmul(W, overridable=True)
    helper.set_model_props(model, {"author": "nobody"})
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    (folder / "overridable.onnx").write_bytes(model.SerializeToString())
    (folder / "plain.onnx").write_bytes(models.matmul(W).SerializeToString())
    models.save_with_external_data(models.matmul(W), folder / "external.onnx")
    native_hooks.build(folder)
    need_webgpu()  # which opens the device for good
    return folder


load = functools.partial(Session, threads=1, log_level="fatal")


def echo(type_proto, *values):
    session = load(models.passthrough(type_proto))
    for value in values:
        session.run({"x": value})


@scenario
def environment(folder):
    api = ortkit.load_runtime().api
    hooks = native_hooks.Hooks(folder / "hooks.so").threads
    for pool in (None, ortkit.ThreadPool(threads=1, flush_denormals=True, hooks=hooks)):
        env = Environment(api, "warning", pool, False)
        api.ReleaseMemoryInfo(env.cpu_memory)  # a real one keeps it until the process ends
    env.pool_threads = 1
    ortkit.loading.engine_options.EngineOptions(env, ortkit.SessionOptions())


@scenario
def runtime_settings(folder):
    runtime = ortkit.load_runtime()
    assert runtime.providers
    runtime.log_level = "error"
    runtime.log_level = "warning"


@scenario
def shared_arena(folder):
    runtime = ortkit.load_runtime()
    try:
        runtime.share_allocator(ortkit.Arena(limit=1 << 20))
        runtime.unshare_allocator()
    except ortkit.Error:
        runtime.unshare_allocator()
        raise


@scenario
def session_options(folder):
    path = folder / "overridable.onnx"
    load(path, parallel=True, inter_op_threads=1, deterministic=True, dims={"batch": 1})
    load(
        path, denoted_dims={"DATA_BATCH": 1}, memory_pattern=False, save_optimized=folder / "o.ort"
    )
    load(path, profile=folder / "trace").end_profiling()
    assert load(path, profile=folder / "trace").profiling_start_ns


@scenario
def outside_weights(folder):
    shared = {"initializers": {"w": W}, "prepacked": ortkit.PrepackedWeights()}
    load(folder / "plain.onnx", **shared)
    load((folder / "plain.onnx").read_bytes(), **shared)
    external = (folder / "external.onnx").read_bytes()
    load(external, external_initializers={"w": W})
    load(external, external_data={"weights.bin": W.tobytes()})


@scenario
def runs(folder):
    session = load(models.sum_and_difference())
    function = session.function()
    for size in (2, 50_000):  # copied, and lent
        a = np.ones(size, np.float32)
        session.run({"a": a, "b": [1] * size if size < 9 else a})
        function(a, a, out=(np.empty_like(a), None))
        function(a, a, out=(np.empty_like(a), np.empty_like(a)))


@scenario
def failing_runs(folder):
    session = load(models.gather())
    try:
        session.run({"i": [3]})
    except ortkit.InvalidArgumentError:
        return
    raise AssertionError("an index out of range was accepted")


@scenario
def a_call_that_began_before_close(folder):
    session = load(models.relu())
    admission = Admission(session._loaded)
    session.close()
    admission.run(lambda loaded: session._plan_on(loaded, None)._run({"x": X}, 0))


@scenario
def run_options(folder):
    adapter = ortkit.LoraAdapter(folder / "double.onnx_adapter")
    options = ortkit.RunOptions(adapters=adapter, log_level="fatal", config={"a": "b"})
    load(folder / "overridable.onnx").run({"x": X}, options=options, timeout=60)


@scenario
def strings(folder):
    echo(helper.make_tensor_type_proto(TensorProto.STRING, ["n"]), ["a", "b"], np.array(["c"]))
    tensor = Tensor(["a", "bc"])
    tensor[0] = tensor[1]
    assert (tensor.nbytes, tensor.numpy().tolist()) == (4, ["bc", "bc"])


@scenario
def tensors(folder):
    for tensor in (Tensor(W.copy()), Tensor.zeros((2, 2)), Tensor.zeros((2, 2), ml_dtypes.int4)):
        tensor[0, 0] = tensor[1, 1]
        assert tensor.data_ptr
        tensor.numpy()


@scenario
def allocators(folder):
    allocator = load(models.relu(), arena=True).allocator()
    Tensor.zeros(4, allocator=allocator).numpy()
    allocator.stats()
    allocator.allocate(8)


@scenario
def containers(folder):
    echo(helper.make_sequence_type_proto(FLOATS), [[1.0], [2.0]], [])
    echo(helper.make_sequence_type_proto(SCORES), [{1: 2.0}, {3: 4.0}])
    echo(SCORES, {1: 2.0})
    echo(helper.make_optional_type_proto(FLOATS), [1.0], None)


@scenario
def sparse_tensors(folder):
    echo(
        helper.make_sparse_tensor_type_proto(TensorProto.FLOAT, [2, 2]),
        SparseTensor.coo([1.0], [[0, 1]], (2, 2)),
        SparseTensor.csr([1.0], [1], [0, 1, 1], (2, 2)),
        SparseTensor.blocks(np.ones((1, 2, 2)), [[0, 0]], (2, 2)),
    )


@scenario
def opaque_values(folder):
    """A map stands in for the payload that no stock build can make."""
    env, unknown = environment_of(None), ortkit.OpaqueType("com.example", "Thing")
    declared = ortkit.MapType("int64", TensorType("float32", []))
    with convert.to_value(env, {1: 2.0}, declared, False) as pointer:
        value = share_opaque(env, pointer)
    for attempt in (lambda: value.read(unknown, 8), lambda: ortkit.OpaqueValue(unknown, b"1")):
        try:
            attempt()
        except ortkit.Error as error:
            if "registered" not in error.detail:
                raise


def layer():
    nodes = [Node("MatMul", ["raw", "w"], "product"), Node("LeakyRelu", "product", "x", alpha=0.5)]
    return Graph(nodes, {"raw": ROW}, {"x": ROW}, initializers={"w": W})


@scenario
def graphs(folder):
    load(layer())
    load(layer(), prepacked=ortkit.PrepackedWeights())


@scenario
def joined_graphs(folder):
    load(layer().before(folder / "overridable.onnx"))
    load(layer().before(models.relu()))


@scenario
def tree_ensembles(folder):
    with ortkit.Session(forests.regressor(), threads=2) as session:
        assert (session.run({"x": np.ones((30_000, 2), np.float32)})["scores"] == 1).all()


# A load that fails with the kernel is made again without, and the op's failures go to the engine.
tree_ensembles.passes_failures_on = True


@scenario
def compiling(folder):
    ortkit.compile_model(layer(), threads=1)
    try:  # the CPU provider compiles nothing
        ortkit.compile_model(models.relu(), threads=1, must_compile=True)
    except ortkit.Error as error:
        if "compile any nodes" not in str(error):
            raise
    ortkit.compile_model(models.relu(), threads=1)
    ortkit.compile_model(folder / "plain.onnx", folder / "c.onnx", weights_file="c.bin", threads=1)


@scenario
def hooks(folder):
    runtime, own = ortkit.load_runtime(), native_hooks.Hooks(folder / "hooks.so")
    try:
        runtime.share_allocator(own.allocator(environment_of(runtime).cpu_memory))
        runtime.unshare_allocator()
    except ortkit.Error:
        runtime.unshare_allocator()
        raise
    load(models.relu(), threads=2, thread_hooks=own.threads)


@scenario
def special_builds(folder):
    runtime = ortkit.load_runtime()
    for attempt in (
        lambda: runtime.current_gpu,
        lambda: setattr(runtime, "current_gpu", 0),
        lambda: load(models.relu(), built_in_extensions=True),
    ):
        try:
            attempt()
        except ortkit.Error as error:
            if "enabled" not in error.detail:
                raise


@scenario
def providers(folder):
    assert ortkit.load_runtime().devices
    assert load(models.relu(), providers="azure").placement
    load(models.relu(), device_policy="prefer_cpu")
    selection.working(environment_of(None), [ortkit.Provider("webgpu")])


@scenario
def a_library_that_is_no_plugin(folder):
    try:
        ortkit.load_runtime().register_plugin(folder / "hooks.so")
    except ortkit.ProviderError as error:
        if "CreateEpFactories" not in error.detail:
            raise


@scenario
def opening_a_device(folder):
    memory, element = DeviceMemory(environment_of(None), "webgpu", 0), elements.matching(X.dtype)
    source, target = Tensor(X), Tensor(X, device="webgpu")
    memory.copy_by_running(source._handle.pointer, target._handle.pointer, element)


@scenario
def naming_an_npus_memory(folder):
    api = environment_of(None).api
    api.ReleaseMemoryInfo(memory_info(api, "cann", 0))


@scenario
def device_tensors(folder):
    tensor = Tensor(X, device="webgpu")
    tensor.to("webgpu", copy=True).numpy()
    np.asarray(Tensor(Exporter(tensor)).numpy())
    device_memory(environment_of(None), "webgpu").synchronize()


class Exporter:
    """Another library's array: DLPack is all that it shows."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@scenario
def bindings(folder):
    binding = load(models.sum_and_difference()).bind({"a": X[0], "b": Tensor(X[0])})
    first, second = binding.run()
    binding.bind(outputs={first: np.empty(4, np.float32), second: "cpu"}).run()


@scenario
def streams(folder):
    stream = load(models.relu()).stateful({"x": "y"}, {"x": X})
    stream.run({}, ["y"])
    stream.reset()
    session, cache = load(decoders.scattering()), np.zeros((4, 2), np.float32)
    feed = {"at": [0], "row": [1, 1], "pick": [0]}
    session.stateful({"cache": "next"}, in_place=True).run(feed)
    session.bind(feed | {"cache": cache}, {"next": cache, "y": "cpu"}, in_place=True).run()


@scenario
def device_bindings_and_streams(folder):
    session = load(models.identity(shape=[1, 4]), providers="webgpu")
    binding = session.bind({"x": X})
    binding.run()
    binding.synchronize()
    session.stateful({"x": "y"}).run({}, ["y"])


def with_op(op, **attributes):
    model = op_models.model([op_models.node(**attributes)], {"x": ("float32", [3])})
    load(model, ops=op).run({"x": op_models.X})


@scenario
def plain_ops(folder):
    def shapes(x, *, size: int = 0):
        return [size]

    declare = op_models.op(inputs=["float32"], outputs=["float32"], name="F", shapes=shapes)
    with_op(declare(lambda x: x + 1), size=3)


@op_models.unary
def attributed(x, *, a: float, b: str, c: list[int], d: list[float], e: list[str], f: np.ndarray):
    assert (a, b, c, d, e, f.tolist()) == (0.5, "b", [1], [0.5], ["e"], X.tolist())
    return x


@scenario
def op_attributes(folder):
    with_op(attributed, a=0.5, b="b", c=[1], d=[0.5], e=["e"], f=numpy_helper.from_array(X))


@op_models.op(inputs=["T"], outputs=["T"], name="F")
def curious(x, *, context: ortkit.OpContext):
    context.logger.debug("on the stream %s", context.stream)
    context.output(0, 3)[:] = x


@scenario
def op_contexts(folder):
    with_op(curious)


@scenario
def python_providers(folder):
    """The first takes a node with a weight and attributes; the second what the CPU cannot run."""
    if not ortkit.load_runtime().compiled:
        return
    ones = numpy_helper.from_array(np.int16([1]))
    nodes = [
        models.node("Add", ["x", "w"], ["size"]),
        models.node("ConstantOfShape", ["size"], ["ones"], value=ones),
        models.node("LeakyRelu", ["f"], ["g"], alpha=0.5),
        models.node("Relu", ["ones"], ["y"]),
    ]
    t = models.tensor
    values = [t("x", "int64", [1]), t("f")], [t("y", "int16"), t("g")]
    model = models.build(nodes, *values, {"w": np.int64([1])})
    first = Taking(["Add", "ConstantOfShape", "LeakyRelu"], _ones_or_the_same)
    session = load(model, providers=[first, "cpu", "reference"])
    session.run({"x": np.int64([1]), "f": X})


def _ones_or_the_same(x):
    return [1, 1] if x.dtype == np.int64 else x


@scenario
def op_libraries(folder):
    load(models.relu(), op_libraries=folder / "hooks.so")
