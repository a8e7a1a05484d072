"""ortkit's own reading and writing of ONNX, against the `onnx` package."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ortkit
from ortkit.formats import encode, onnx as ours
from ortkit.types import elements


def messages(owner, descriptors):
    for name, each in vars(owner).items():
        if isinstance(each, type):
            yield each, descriptors[name]
            yield from messages(each, descriptors[name].nested_types_by_name)


def test_each_number_is_that_of_the_specification():
    found = list(messages(ours, onnx.ModelProto.DESCRIPTOR.file.message_types_by_name))
    assert len(found) > 15
    for message, descriptor in found:
        official = {**descriptor.fields_by_name, **descriptor.enum_values_by_name}
        numbers = {name: each for name, each in vars(message).items() if type(each) is int}
        numbers.pop("__firstlineno__", None)
        assert numbers == {name: official[name].number for name in numbers}


def test_no_other_file_has_a_bare_field_number():
    bare = re.compile(r"\b(field|fields|child|children|integer|integers|text|rewritten)\(\d+[,)]")
    for file in Path(ortkit.__file__).parent.rglob("*.py"):
        if "formats.protobuf" in (text := file.read_text("utf-8")):
            assert not bare.search(text), file


@pytest.mark.parametrize("value", [-3, [1, -(2**40)], ["a", "é"]])
def test_an_encoded_model_parses_as_the_same_model(value):
    weight = np.float32([[1, 2]])
    data = encode.model(
        [encode.node("Op", ["x", "w"], ["y"], {"a": value}, domain="d", name="n")],
        [encode.value_info("x", elements.element_of("int64"))],
        [encode.value_info("y")],
        [encode.tensor("w", elements.FLOAT32, weight.shape, weight.tobytes())],
        opsets={"": 13, "d": 1},
        name="g",
    )
    graph = helper.make_graph(
        [helper.make_node("Op", ["x", "w"], ["y"], "n", domain="d", a=value)],
        "g",
        [helper.make_tensor_value_info("x", onnx.TensorProto.INT64, None)],
        [onnx.ValueInfoProto(name="y")],
        [numpy_helper.from_array(weight, "w")],
    )
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("d", 1)]
    assert onnx.load_from_string(data) == helper.make_model(
        graph, opset_imports=opsets, ir_version=7
    )
