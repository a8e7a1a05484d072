"""The names that only the official extension module has, used in the same way on both packages."""

import inspect
import json

import numpy as np
import onnx
import pytest
from support import models, need

from ortkit import compat

official = need("onnxruntime")

X = np.float32([[-1, 2, -3, 4]])
CPU = "CPUExecutionProvider"


def on_both(call):
    theirs, ours = (call(ort, ort.capi._pybind_state) for ort in (official, compat))
    np.testing.assert_equal(ours, theirs)


def cpu(state):
    return state.OrtDevice(state.OrtDevice.cpu(), state.OrtDevice.default_memory(), 0)


def test_every_name_is_there():
    names = vars(official.capi._pybind_state).items()
    public = [name for name, each in names if name[0] != "_" and not inspect.ismodule(each)]
    assert [name for name in public if not hasattr(compat.capi._pybind_state, name)] == []


def test_devices():
    def call(ort, state):
        kinds = [getattr(state.OrtDevice, name)() for name in ("cpu", "cuda", "dml", "npu", "fpga")]
        made = state.OrtDevice(kinds[1], state.OrtDevice.default_memory(), 0x10DE, 2)
        return kinds, made.device_type(), made.vendor_id(), ort.OrtDevice(made).device_id()

    on_both(call)


def test_the_inner_session_and_its_binding():
    def call(ort, state):
        session, out = ort.InferenceSession(models.relu()), np.zeros_like(X)
        binding = state.SessionIOBinding(session._sess)
        binding.bind_input("x", cpu(state), np.float32, X.shape, X.ctypes.data)
        binding.bind_output("y", cpu(state), np.float32, out.shape, out.ctypes.data)
        session._sess.run_with_iobinding(binding, None)
        names = [each.name for each in (*session._sess.inputs_meta, *session._outputs_meta)]
        return (
            out,
            names,
            binding.get_outputs()[0].numpy(),
            session._sess.run(["y"], {"x": X}, None),
        )

    on_both(call)


def test_vectors_of_values():
    def call(ort, state):
        session = ort.InferenceSession(models.relu())
        feeds, fetches = state.OrtValueVector(), state.OrtValueVector()
        feeds.push_back(ort.OrtValue.ortvalue_from_numpy(X)._ortvalue)
        session.run_with_ortvaluevector(
            ort.RunOptions(), ["x"], feeds, ["y"], fetches, [cpu(state)]
        )
        return len(fetches), fetches.element_type_at(0), fetches[0].numpy().copy()

    on_both(call)


def test_a_value_for_a_kind_of_memory():
    memory = compat.InferenceSession(models.relu()).get_input_memory_infos()[0]
    made = compat.OrtValue.ortvalue_from_shape_and_onnx_type_for_memory_info([2, 3], 7, memory)
    assert (made.shape(), made.data_type()) == ([2, 3], "tensor(int64)")


def test_sparse_indices_keep_their_form_and_are_read_only():
    def call(ort, state):
        values, make = np.float32([1, 2]), state.SparseTensor
        flat = make.sparse_coo_from_numpy([2, 3], values, np.array([1, 5]), cpu(state))
        rows = make.sparse_csr_from_numpy([1, 3], values, *np.array([[0, 2], [0, 2]]), cpu(state))
        blocks = np.arange(12, dtype="f").reshape(2, 2, 3), np.int32([[0, 1, 1], [1, 0, 1]])
        tiled = make.blocksparse_from_numpy([4, 4], *blocks, cpu(state))
        indices = flat.get_coo_data().indices(), rows.get_csrc_data().outer()
        return [(each.tolist(), each.flags.writeable) for each in (*indices, tiled.values())]

    on_both(call)


def test_hardware_and_compiled_models():
    model = onnx.load_from_string(models.relu())
    onnx.helper.set_model_props(model, {"ep_compatibility_info.Mine": "v1"})

    def call(ort, state):
        hardware, devices = state.get_hardware_devices(), state.get_ep_devices()
        processor = next(each for each in hardware if each.type.name == "CPU")
        noted = state.get_compatibility_info_from_model_bytes
        return [
            [(each.type.name, each.vendor, each.vendor_id) for each in hardware],
            state.get_hardware_device_ep_incompatibility_details(CPU, processor),
            state.get_model_compatibility_for_ep_devices(devices[:1], "v1").name,
            [noted(model.SerializeToString(), name) for name in ("Mine", "Other")],
        ]

    on_both(call)


@pytest.mark.parametrize("read", [False, True])
def test_options_stored_in_a_model(read, monkeypatch):
    model = onnx.load_from_string(models.relu())
    stored = {"session_options": {"intra_op_num_threads": 3, "graph_optimization_level": 1}}
    onnx.helper.set_model_props(model, {"ort_config": json.dumps(stored)})
    monkeypatch.setenv("ORT_LOAD_CONFIG_FROM_MODEL", str(int(read)))

    def call(ort, _):
        options = ort.InferenceSession(model.SerializeToString()).get_session_options()
        return options.intra_op_num_threads, int(options.graph_optimization_level)

    on_both(call)
