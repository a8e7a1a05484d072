import numpy as np
import pytest
from support import assert_same, models
from support.devices import provider_of
from support.peers import assert_same_error, assert_same_result

import ortkit.compat as compat

X = np.float32([[-1, 2, -3, 4]])
Y = np.maximum(X, 0)


def bound(ort, model=None, **keywords):
    session = ort.InferenceSession(model or models.relu(), **keywords)
    return session, session.io_binding()


def test_outputs_that_the_engine_allocates():
    def call(ort):
        session, binding = bound(ort)
        binding.bind_cpu_input("x", X)
        binding.bind_output("y")
        before = [value.has_value() for value in binding.get_outputs()]
        binding.synchronize_inputs()
        result = session.run_with_iobinding(binding, ort.RunOptions())
        binding.synchronize_outputs()
        vector = binding.get_outputs_as_ortvaluevector()
        after = binding.copy_outputs_to_cpu(), binding.get_outputs()[0].numpy(), vector[0].shape()
        binding.clear_binding_outputs()
        return before, result, after, binding.get_outputs(), binding.copy_outputs_to_cpu()

    assert_same_result(call)


@pytest.mark.parametrize("element_type", [np.float32, 1])
@pytest.mark.parametrize("rows", [1, 0])
def test_raw_pointers(element_type, rows):
    def call(ort):
        session, binding = bound(ort)
        x, y = X[:rows].copy(), np.zeros((rows, 4), np.float32)
        binding.bind_input("x", "cpu", 0, element_type, x.shape, x.ctypes.data)
        binding.bind_output("y", "cpu", 0, element_type, y.shape, y.ctypes.data)
        x *= -1
        session.run_with_iobinding(binding)
        return y, binding.copy_outputs_to_cpu()

    assert_same_result(call)


def test_values_are_shared_between_runs():
    def call(ort):
        session, binding = bound(ort)
        y = np.zeros_like(X)
        x, out = (ort.OrtValue.ortvalue_from_numpy(each) for each in (X.copy(), y))
        binding.bind_ortvalue_input("x", x)
        binding.bind_ortvalue_output("y", out)
        session.run_with_iobinding(binding)
        first = binding.copy_outputs_to_cpu()
        x.update_inplace(-X)
        session.run_with_iobinding(binding)
        return first, y, binding.get_outputs()[0].data_ptr() == y.ctypes.data

    assert_same_result(call)


def test_another_session_refuses_it():
    assert_same_error(lambda ort: bound(ort)[0].run_with_iobinding(bound(ort)[1]))


def test_buffers_can_be_swapped_and_outputs_keep_their_order():
    def call(ort):
        session, binding = bound(ort, models.sum_and_difference())
        for index, each in enumerate(session.get_inputs()):
            binding.bind_cpu_input(each.name, X[0] + index)
        names, seen = [each.name for each in session.get_outputs()][::-1], []
        buffers = [np.zeros(4, np.float32), np.zeros(4, np.float32)]
        for order in (buffers, buffers[::-1]):
            for name, buffer in zip(names, order, strict=True):
                binding.bind_output(name, "cpu", 0, np.float32, [4], buffer.ctypes.data)
            session.run_with_iobinding(binding)
            seen.append((binding.copy_outputs_to_cpu(), np.stack(buffers)))
        return seen

    assert_same_result(call)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda binding: binding.bind_cpu_input("nobody", X),
        lambda binding: binding.bind_cpu_input("x", X[0]),
        lambda binding: binding.bind_cpu_input("x", X.astype(np.float64)),
        lambda binding: binding.bind_output("nobody"),
        lambda binding: binding.bind_output("y", "abacus"),
        lambda binding: binding.bind_output("y", buffer_ptr=Y.ctypes.data),
        lambda binding: binding.bind_output("y", "cpu", 0, np.float32, [1, 2], Y.ctypes.data),
        lambda binding: binding.bind_output("y", "cpu", 0, np.int32, [1, 4], Y.ctypes.data),
        lambda binding: binding.clear_binding_inputs(),
        lambda binding: binding.clear_binding_outputs(),
    ],
)
def test_refusals(spoil):
    def call(ort):
        session, binding = bound(ort)
        binding.bind_cpu_input("x", X)
        binding.bind_output("y")
        spoil(binding)
        session.run_with_iobinding(binding)

    assert_same_error(call)


def test_each_run_has_its_own_result():
    session, binding = bound(compat)
    binding.bind_output("y")
    inputs, results = [X, -X, np.tile(X, (3, 1))], []
    for x in inputs:
        binding.bind_cpu_input("x", x + 0)
        session.run_with_iobinding(binding)
        results += binding.get_outputs()
    del session, binding
    for x, result in zip(inputs, results, strict=True):
        assert_same(result.numpy(), np.maximum(x, 0))


def test_a_strided_output_buffer_is_refused():
    value = compat.OrtValue.ortvalue_from_numpy(np.zeros((1, 8), np.float32)[:, ::2])
    with pytest.raises(RuntimeError, match="contiguous"):
        bound(compat)[1].bind_ortvalue_output("y", value)


@pytest.mark.device
def test_on_a_device(device):
    name = "dml" if device == "directml" else device
    session, binding = bound(compat, providers=[provider_of(device)])
    x = compat.OrtValue.ortvalue_from_numpy(X, name)
    binding.bind_input("x", x.device_name(), 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("y", name)
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].device_name() == name
    assert_same(binding.copy_outputs_to_cpu()[0], Y)
