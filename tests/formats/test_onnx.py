"""ortkit's own reading and writing of ONNX, against the `onnx` package."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf.descriptor_pb2 import FieldDescriptorProto
from onnx import helper, numpy_helper

import ortkit
from ortkit.formats import encode, onnx as ours
from ortkit.formats.protobuf import Field
from ortkit.types import elements


def messages(owner, descriptors):
    for name, each in vars(owner).items():
        if isinstance(each, type) and each is not Field:
            yield each, descriptors[name]
            yield from messages(each, descriptors[name].nested_types_by_name)


def test_each_number_is_that_of_the_specification():
    found = list(messages(ours, onnx.ModelProto.DESCRIPTOR.file.message_types_by_name))
    assert len(found) > 15
    for message, descriptor in found:
        for name, number in vars(message).items():
            if isinstance(number, Field):
                assert (number, *how_it_is_read(number)) == specified(descriptor, name), name
            elif isinstance(number, int) and name != "__firstlineno__":
                assert number == descriptor.enum_values_by_name[name].number


def how_it_is_read(field):
    values = field.values and set(field.values)
    return field.holds, field.repeated, values, {key >> 3 for key in field.rivals}


def specified(descriptor, name):
    field = descriptor.fields_by_name[name]
    kind = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    holds = {"string": "bytes", "enum": "int32", "uint64": "int64"}.get(kind, kind)
    values = field.enum_type and set(field.enum_type.values_by_number)
    members = {each.number for each in getattr(field.containing_oneof, "fields", ())}
    return field.number, holds, field.is_repeated, values, members - {field.number}


def test_no_other_file_has_a_bare_field_number():
    readers = "field|fields|child|children|integer|integers|text|rewritten"
    bare = re.compile(rf"(?<!checks\.)\b({readers})\(\d+[,)]")  # a check's number is its bound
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
