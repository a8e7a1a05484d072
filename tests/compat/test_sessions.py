"""The same calls on the official package and on ortkit.compat: results and exception classes."""

import json
import pickle
import queue
import threading
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from support import models, need, need_webgpu

from ortkit import compat

official = need("onnxruntime")

X = np.float32([[-1, 2, -3, 4]])
RELU, TWO = models.relu(), models.sum_and_difference()
AB = {"a": X[0], "b": X[0] * 3}
WEIGHTS = np.arange(8, dtype=np.float32).reshape(4, 2)
CPU, AZURE = "CPUExecutionProvider", "AzureExecutionProvider"
FLOATS = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [2])
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def plain(value):
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.shape, value.tolist()
    if isinstance(value, list | tuple):
        return type(value), [plain(each) for each in value]
    return type(value), value


def outcome(call, package):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return "returned", plain(call(package)), bool(caught)
        except Exception as error:
            return "raised", type(error).__name__


def options(ort, **settings):
    made = ort.SessionOptions()
    for name, value in settings.items():
        setattr(made, name, value)
    return made


def ports(session):
    every = [*session.get_inputs(), *session.get_outputs(), *session.get_overridable_initializers()]
    return [(port.name, port.type, port.shape, str(port)) for port in every]


def running(model, names, feed):
    return lambda ort: ort.InferenceSession(model).run(names, feed)


def describing(model):
    return lambda ort: ports(ort.InferenceSession(model))


def choosing(*arguments, **keywords):
    def call(ort):
        session = ort.InferenceSession(RELU, None, *arguments, **keywords)
        return session.get_providers(), session.get_provider_options()

    return call


ZIPMAP = models.build(
    [models.node("ZipMap", ["x"], ["y"], domain="ai.onnx.ml", classlabels_int64s=[1, 2, 3, 4])],
    [models.tensor("x", shape=[None, 4])],
    [
        helper.make_value_info(
            "y",
            helper.make_sequence_type_proto(
                helper.make_map_type_proto(7, helper.make_tensor_type_proto(1, []))
            ),
        )
    ],
    domains={"ai.onnx.ml": 1},
)
_repeating = onnx.load_from_string(TWO)
_repeating.graph.output.insert(1, _repeating.graph.output[0])
REPEATED = _repeating.SerializeToString()
CASES |= {
    "all outputs": running(TWO, None, AB),
    "no names": running(TWO, [], AB),
    "reordered": running(TWO, ("difference", "sum"), AB),
    "a name twice": running(TWO, ["sum", "sum"], AB),
    "a set of names": running(TWO, {"sum"}, AB),
    "a spare None": running(RELU, None, {"x": X, "z": None}),
    "nested lists": running(models.identity("int32", [1, 2]), None, {"x": [[1, 2]]}),
    "strided": running(models.relu(None), None, {"x": X[:, ::2]}),
    "strings": running(models.identity(object, [2]), None, {"x": np.array(["a", "é"])}),
    "zipmap": running(ZIPMAP, None, {"x": X}),
    "one item for a scalar": running(
        models.counting_loop(), None, {"x": np.zeros(1), "steps": np.array([3])}
    ),
    "a batch for a scalar": running(models.relu([]), None, {"x": X}),
    "one row for a scalar": running(models.relu([]), None, {"x": X[0, :1]}),
    "a list for a scalar": running(models.relu([]), None, {"x": [[1.0, -2.0]]}),
    "strings for a scalar": running(models.identity(object, []), None, {"x": np.array(["a", "b"])}),
    "objects for strings": running(
        models.identity(object, [2]), None, {"x": np.array([1, 2.5], "O")}
    ),
    "other shapes in a sequence": running(
        models.passthrough(helper.make_sequence_type_proto(FLOATS)), None, {"x": [X, X[0]]}
    ),
    "a repeated output": running(REPEATED, None, AB),
    "a repeated output by name": running(REPEATED, ["sum", "difference"], AB),
    "ports that repeat": describing(REPEATED),
    "no stored configuration": choosing(read_config_from_model=True),
    "ports": describing(models.matmul(WEIGHTS, overridable=True).SerializeToString()),
    "ports of maps": describing(ZIPMAP),
    "ports of optionals": describing(models.passthrough(helper.make_optional_type_proto(FLOATS))),
    "default providers": choosing(),
    "absent provider": choosing(["CUDAExecutionProvider", CPU]),
    "unknown provider": choosing(["Nope"]),
    "every provider": choosing([AZURE, CPU]),
    "the CPU first": choosing([CPU, AZURE]),
    "a provider twice": choosing([CPU, CPU]),
    "options of the CPU": choosing([(CPU, {"arena_extend_strategy": "kSameAsRequested"})]),
    "options apart": choosing([CPU], [{}]),
    "functions": lambda ort: [
        ort.__version__,
        ort.get_device(),
        ort.get_all_providers(),
        ort.get_build_info(),
        [name for name in ort.get_available_providers() if name in (AZURE, CPU)],
    ],
    "enumerations": lambda ort: [
        (str(member), int(member), member.name)
        for kind in (ort.GraphOptimizationLevel, ort.ExecutionMode, ort.ExecutionOrder)
        for member in kind.__members__.values()
    ],
}
CASES |= {
    f"ports of type {number}": describing(
        models.passthrough(helper.make_tensor_type_proto(number, ["n"]), opset=21, ir=10)
    )
    for number in (*range(1, 14), *range(16, 23))
}
FAULTS = {
    "missing input": running(TWO, None, {"a": X[0]}),
    "misspelt input": running(RELU, None, {"z": X}),
    "spare input": running(RELU, None, {"x": X, "z": X}),
    "unknown output": running(RELU, ["q"], {"x": X}),
    "wrong rank": running(RELU, None, {"x": X[0]}),
    "wrong size": running(RELU, None, {"x": X[:, :3]}),
    "a list for the feed": running(RELU, None, [X]),
    "a kernel fails": running(models.gather(), None, {"i": np.array([9])}),
    "no broadcast": running(TWO, None, {"a": X[0], "b": X[0, :3]}),
    "no such file": describing("no-such-model.onnx"),
    "a folder": describing(Path(__file__).parent),
    "no bytes": describing(b""),
    "foreign bytes": describing(b"not a model"),
    "not a model": describing(5),
    "opset too new": describing(models.relu(opset=99)),
    "unknown op": describing(models.unary("Nope")),
    "no kernel": describing(models.unary("Relu", "int16")),
    "unknown provider, no fallback": choosing(["Nope"], enable_fallback=False),
    "unknown provider, later": lambda ort: ort.InferenceSession(
        RELU, enable_fallback=False
    ).set_providers(["Nope"]),
    "not a provider": choosing([5], enable_fallback=False),
    "too many options": choosing([CPU], [{}, {}], enable_fallback=False),
    "not options": lambda ort: ort.InferenceSession(RELU, 5),
    "not run options": lambda ort: ort.InferenceSession(RELU).run(None, {"x": X}, 5),
    "misspelt option": lambda ort: options(ort, intra_op_threads=1),
    "text for a number": lambda ort: options(ort, intra_op_num_threads="1"),
    "absent entry": lambda ort: ort.SessionOptions().get_session_config_entry("a"),
    "absent run entry": lambda ort: ort.RunOptions().get_run_config_entry("a"),
    "no op library": lambda ort: ort.SessionOptions().register_custom_ops_library("nope.so"),
    "bad severity": lambda ort: ort.set_default_logger_severity(9),
}


@case
def a_repeated_output_by_every_route(ort):
    session, results = ort.InferenceSession(REPEATED), queue.Queue()
    feed = {name: ort.OrtValue.ortvalue_from_numpy(each) for name, each in AB.items()}
    session.run_async(None, AB, lambda outputs, *_: results.put(outputs), None)
    return [
        session.run(None, AB, ort.RunOptions()),
        [each.numpy() for each in session.run_with_ort_values(None, feed)],
        results.get(timeout=60),
        len(session.get_output_memory_infos()),
    ]


@case
def a_batch_bound_to_a_scalar(ort):
    session, out = ort.InferenceSession(models.relu([])), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(out))
    session.run_with_iobinding(binding)
    return out, session.run_with_ort_values(None, {"x": binding.get_outputs()[0]})[0].numpy()


@case
def string_mapping(ort):
    settings = ort.SessionOptions()
    settings.register_custom_ops_library(need("onnxruntime_extensions").get_library_path())
    model = models.build(
        [models.node("StringMapping", ["x"], ["y"], domain="ai.onnx.contrib", map="a\tx\nb\ty")],
        [models.tensor("x", object, [])],
        [models.tensor("y", object, [])],
        domains={"ai.onnx.contrib": 1},
    )
    session = ort.InferenceSession(model, settings)
    return [session.run(None, {"x": np.array(words)}) for words in (["a"], ["a", "b"])]


@case
def defaults(ort):
    return [
        (name, str(getattr(getattr(ort, kind)(), name)))
        for kind in ("SessionOptions", "RunOptions")
        for name, member in vars(getattr(official, kind)).items()
        if isinstance(member, property)
    ]


@case
def metadata(ort):
    model = models.matmul(WEIGHTS)
    model.producer_name, model.model_version, model.doc_string = "me", 3, "words"
    helper.set_model_props(model, {"labels": "a,b"})
    found = ort.InferenceSession(model.SerializeToString()).get_modelmeta()
    return [getattr(found, name) for name in dir(official.ModelMetadata) if name[0] != "_"]


@case
def names_that_the_model_lacks(ort):
    given = ort.SessionOptions()
    given.add_free_dimension_override_by_name("other", 7)
    given.add_free_dimension_override_by_name("batch", 1)
    given.add_free_dimension_override_by_denotation("data_batch", 2)
    given.add_initializer("other", value := ort.OrtValue.ortvalue_from_numpy(WEIGHTS))
    return ports(ort.InferenceSession(RELU, given)), value.shape()


@case
def bytes_with_external_data(ort):
    model = models.matmul(np.tile(WEIGHTS, 1000))  # the official package refuses small ones
    path = models.save_with_external_data(model, Path("model.onnx"), f"{ort.__name__}.bin")
    return ort.InferenceSession(path.read_bytes()).run(None, {"x": X})


@case
def threads_that_have_no_use(ort):
    given = options(ort, inter_op_num_threads=4, intra_op_num_threads=2, log_severity_level=3)
    session = ort.InferenceSession(RELU, sess_options=given)
    return session.run(None, {"x": X}), session.get_session_options().inter_op_num_threads


@case
def disabled_optimizers(ort):
    nodes = [
        models.node("Add", ["w", "w"], ["twice"]),
        models.node("MatMul", ["x", "twice"], ["product"]),
        models.node("Add", ["product", "b"], ["y"]),
    ]
    x, y = models.tensor("x", shape=[1, 4]), models.tensor("y", shape=[1, 2])
    model = models.build(nodes, [x], [y], {"w": WEIGHTS, "b": WEIGHTS[0]})
    found = []
    for disabled in ([], ["ConstantFolding"], ["ConstantFolding", "MatMulAddFusion"]):
        given = options(ort, optimized_model_filepath="optimized.onnx", log_severity_level=3)
        ort.InferenceSession(model, given, disabled_optimizers=disabled)
        found.append([node.op_type for node in onnx.load("optimized.onnx").graph.node])
    return found


@case
def profiling(ort):
    session = ort.InferenceSession(RELU, options(ort, enable_profiling=True))
    session.run(None, {"x": X})
    events = json.loads(Path(session.end_profiling()).read_text())
    return [event["name"] for event in events], ort.InferenceSession(RELU).end_profiling()


@case
def terminate_and_go_on(ort):
    session, control = ort.InferenceSession(models.counting_loop()), ort.RunOptions()
    control.log_severity_level = 4
    threading.Timer(0.05, setattr, (control, "terminate", True)).start()
    feed = {"x": np.zeros(1), "steps": np.array(2**40)}
    stopped = outcome(lambda _: session.run(None, feed, control), ort)
    control.terminate = False
    return stopped, session.run(None, {**feed, "steps": np.array(2)}, control)


@case
def run_async(ort):
    session = ort.InferenceSession(models.gather(), options(ort, intra_op_num_threads=2))
    calls, found = queue.Queue(), []
    for index in (1, 9):
        session.run_async(None, feed := {"i": np.array([index])}, lambda *a: calls.put(a), "mine")
        results, user_data, error = calls.get(timeout=30)
        found.append((results, user_data, bool(error), list(feed)))
    return found


@case
def subclass(ort):
    class Doubling(ort.InferenceSession):
        def __init__(self):
            super().__init__(RELU, providers=[CPU])

        def run(self, names, feed):
            return [2 * each for each in super().run(names, feed)]

    session = Doubling()
    session.set_providers([AZURE, CPU])
    return session.run(None, {"x": X}), session.get_providers(), session._model_path


@case
def ort_values(ort):
    session, feed = ort.InferenceSession(RELU), {"x": ort.OrtValue.ortvalue_from_numpy(X)}
    return session.run(None, feed), session.run_with_ort_values(None, feed)[0].numpy()


@case
def what_ran_where(ort):
    given = ort.SessionOptions()
    given.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = ort.InferenceSession(RELU, given)
    return (
        [
            (part.ep_name, [node.op_type for node in part.get_nodes()])
            for part in session.get_provider_graph_assignment_info()
        ],
        [info.name for info in session.get_input_memory_infos()],
        [device.ep_name for device in session.get_input_epdevices()],
    )


@pytest.mark.parametrize("name", [*CASES, *FAULTS])
def test_both_packages_agree(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    call = (CASES | FAULTS)[name]
    expected = outcome(call, official)
    assert expected[0] == ("raised" if name in FAULTS else "returned"), expected
    assert outcome(call, compat) == expected


def test_wrong_data_is_not_kept():
    assert compat.InferenceSession(RELU).run(None, {"x": X.astype(">f4")})[0].tolist() == [
        [0, 2, 0, 4]
    ]
    with pytest.raises(compat.capi.onnxruntime_pybind11_state.InvalidArgument, match="'x'"):
        compat.InferenceSession(models.identity("int64", [1])).run(None, {"x": [1.9]})
    with pytest.warns(UserWarning, match="'provider'"):
        compat.InferenceSession(RELU, provider=[CPU])


def test_set_providers_warns_of_an_unknown_name_and_goes_on():
    session = compat.InferenceSession(RELU)
    with pytest.warns(UserWarning, match="Nope"):
        session.set_providers(["Nope", CPU])
    assert session.get_providers() == [CPU]
    assert session.run(None, {"x": X})[0].tolist() == [[0, 2, 0, 4]]


def test_an_accelerator_that_does_not_start_is_left_out():
    need_webgpu()
    name = "WebGpuExecutionProvider"
    session = compat.InferenceSession(RELU, providers=[(name, {"preferredLayout": "NCHW"})])
    assert session.get_provider_options() == {name: {"preferredLayout": "NCHW"}, CPU: {}}
    assert session.run(None, {"x": X})[0].tolist() == [[0, 2, 0, 4]]
    broken = [(name, {"preferredLayout": "sideways"})]
    with pytest.warns(UserWarning, match="did not start"):
        assert compat.InferenceSession(RELU, providers=broken).get_providers() == [CPU]
    with pytest.raises(Exception, match="sideways"):
        compat.InferenceSession(RELU, providers=broken, enable_fallback=False)


def test_a_session_pickles():
    session = compat.InferenceSession(RELU, options(compat, intra_op_num_threads=1))
    session.run(["y"], {"x": X})
    copy = pickle.loads(pickle.dumps(session))
    assert copy.run(["y"], {"x": X})[0].tolist() == [[0, 2, 0, 4]]
    assert copy.get_session_options().intra_op_num_threads == 1


def test_the_log_reaches_a_callback():
    records = []
    compat.set_default_logger_callback(lambda *record: records.append(record))
    try:
        assert outcome(FAULTS["a kernel fails"], compat)[0] == "raised"
    finally:
        compat.set_default_logger_callback(None)
    assert [(record[0], "Gather" in record[4]) for record in records] == [(3, True)]


def test_an_exception_carries_the_explanation_as_a_note():
    with pytest.raises(
        Exception, match="Protobuf parsing failed|protobuf parsing failed"
    ) as caught:
        compat.InferenceSession(b"version https://git-lfs.github.com/spec/v1\n")
    assert "git-lfs" in caught.value.__notes__[0]
    with pytest.raises(Exception, match="Invalid rank") as caught:
        compat.InferenceSession(RELU).run(None, {"x": X[0]})
    assert "expected float32[batch, 4], got shape [4]" in " ".join(caught.value.__notes__)


def test_the_session_inside_has_timeouts():
    session = compat.InferenceSession(models.counting_loop())
    with pytest.raises(TimeoutError):
        session.ortkit_session.run({"x": np.zeros(1), "steps": 2**62}, timeout=0.01)
    assert session.run(None, {"x": np.zeros(1), "steps": np.array(3)})[0].tolist() == [3]


def test_what_is_left_out_raises():
    with pytest.raises(NotImplementedError, match="quantize_matmul_bnb4"):
        compat.capi._pybind_state.quantize_matmul_bnb4()
