"""ortkit's reader against a real parser, on encodings that no library writes."""

import sys
from collections import Counter
from random import Random

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper
from support import external, models
from support.encodings import Writer, damaged, varint

import ortkit
from ortkit.formats import onnx as ours, outline
from ortkit.formats.protobuf import Field, MalformedError, Message, field

Attribute = ours.AttributeProto


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It has every field that ortkit reads. It need not load."""
    model = onnx.ModelProto()
    for place in external.PLACES:
        path = external.save(tmp_path_factory.mktemp("model"), place, location=place)
        model.MergeFrom(onnx.load(path, load_external_data=False))
    model.graph.sparse_initializer[0].indices.CopyFrom(numpy_helper.from_array(np.int64([1])))
    tensors = [
        helper.make_tensor("t", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), [2], [3, 1])
        for dtype in ("f4", "f8", "i4", "i8", "u8")
    ]
    scalar = helper.make_tensor_type_proto(1, [])
    types = [
        helper.make_tensor_type_proto(7, ["n", 3, None], ["A", "B", "C"]),
        helper.make_sparse_tensor_type_proto(1, [2]),
        helper.make_sequence_type_proto(helper.make_map_type_proto(8, scalar)),
        helper.make_optional_type_proto(scalar),
        onnx.TypeProto(opaque_type={"domain": "d", "name": "n"}, denotation="TEXT"),
    ]
    model.graph.input.extend(helper.make_value_info(f"i{n}", each) for n, each in enumerate(types))
    lists = {"ints": [0, -1, 2**40], "floats": [0.5, -2], "texts": ["", "é"], "tensors": tensors}
    model.graph.node.append(models.node("Op", ["", "x"], ["z"], "n", f=1.5, i=-7, s="s", **lists))
    helper.set_model_props(model, {"key": "value"})
    return model


def assert_reads_as(message, proto):
    """Every field that ortkit knows of, all the way down."""
    known = ours
    for name in proto.DESCRIPTOR.full_name.split(".")[1:]:
        known = getattr(known, {"Optional": "Sequence", "SparseTensor": "Tensor"}.get(name, name))
    for name, number in vars(known).items():
        if not isinstance(number, Field):
            continue
        value = getattr(proto, name)
        items = list(value) if number.repeated else [value] * proto.HasField(name)
        if number.holds == "message":
            for child, item in zip(message.children(number), items, strict=True):
                assert_reads_as(child, item)
        elif number.holds == "bytes":
            expected = [item.encode() if isinstance(item, str) else item for item in items]
            assert [child.read() for child in message.children(number)] == expected
        elif number.repeated:
            array = message.array(number)
            assert np.array_equal(array, np.array(value).astype(array.dtype), equal_nan=True)
            assert array.dtype.kind == "f" or message.integers(number) == array.tolist()
        elif number.holds == "float":
            floats = [np.frombuffer(child.read(), "<f4")[0] for child in message.children(number)]
            assert np.array_equal(floats, items, equal_nan=True)
        else:
            assert message.integer(number) == (value if items else None)


def summary(data):
    return (
        outline.versions(data),
        outline.declared_types(data),
        outline.weight_types(data),
        outline.names(data),
        Counter(outline.references(data)),
        Counter(map(repr, outline.uses(data))),
        outline.declared_types(outline.interface(data)),
    )


def test_every_encoding_reads_alike(model):
    expected = summary(model.SerializeToString())
    for seed in range(40):
        data = Writer(Random(seed), odd=0.05 + seed % 4 / 10).write(model)
        parsed = onnx.load_from_string(data)
        parsed.DiscardUnknownFields()
        assert parsed == model, seed
        assert_reads_as(Message.of(data), model)
        assert summary(data) == expected, seed


def test_damage_that_leaves_valid_protobuf_reads_as_the_parser_reads_it(model):
    outcomes = Counter()
    for seed in range(150):
        random = Random(seed)
        data = damaged(random, model.SerializeToString())
        ortkit.read_header(data)
        try:
            parsed = onnx.load_from_string(data)
        except DecodeError:
            outcomes["refused"] += 1
        else:
            outcomes["read"] += 1
            assert_reads_as(Message.of(data), parsed)
    assert min(outcomes["read"], outcomes["refused"]) > 25


def test_a_rewrite_sees_each_child_once_however_it_was_written(model):
    expected = onnx.ModelProto()
    expected.CopyFrom(model)
    expected.graph.node.add(name="added")
    expected.graph.ClearField("input")
    del expected.graph.initializer[:]

    def graph(old):
        old = Message.of(old.rewritten(ours.GraphProto.initializer, lambda _: None))
        added = field(ours.GraphProto.node, field(ours.NodeProto.name, "added"))
        return old.without(ours.GraphProto.input) + added

    for seed in range(20):
        data = Writer(Random(seed), odd=0.4).write(model)
        parsed = onnx.load_from_string(Message.of(data).rewritten(ours.ModelProto.graph, graph))
        parsed.DiscardUnknownFields()
        assert parsed == expected, seed


@pytest.mark.parametrize(
    "data",
    [
        b"\0\0",
        b"\2\0",
        b"\x0e\0",
        b"\x0c",
        b"\x0b",
        b"\x0b\x14",
        b"\x0b" * 101 + b"\x0c" * 101,
        b"\x08" + varint(1, 11),
        varint(8, 6) + b"\1",
        b"\x12" + varint(0, 6),
        b"\x0d\0\0\0",
        b"\x3a\2\x12\2" + b"\x3a\2\x08\1",
    ],
)
def test_what_the_engine_cannot_parse_is_malformed(data):
    with pytest.raises(MalformedError):
        Message.of(data).child(ours.ModelProto.graph)
    with pytest.raises(ortkit.InvalidProtobufError) as raised:
        ortkit.Session(models.relu() + data)
    assert "parsing failed" in raised.value.detail


@pytest.mark.parametrize("seed", range(12))
def test_long_lists_with_oddities_inside(seed):
    random, numbers = Random(seed), np.random.default_rng(seed)
    ints = numbers.integers(-(2**63), 2**63, 3000) >> numbers.integers(0, 64, 3000)
    attribute = onnx.AttributeProto(name="a", type=7, ints=ints, floats=numbers.random(3000))
    attribute.strings.extend(b"@" * size for size in numbers.geometric(0.15, 3000) - 1)
    attribute.t.name = "after the lists"
    data = Writer(random, odd=0.002).write(attribute) if seed % 2 else attribute.SerializeToString()
    assert_reads_as(Message.of(data), attribute)
    for _ in range(5):
        try:
            parsed = onnx.AttributeProto.FromString(broken := damaged(random, data))
        except DecodeError:
            with pytest.raises(MalformedError):
                Message.of(broken).array(Attribute.ints), Message.of(broken).array(Attribute.floats)
        else:
            assert_reads_as(Message.of(broken), parsed)


def lines_run(call):
    """A measure of work done in Python that no load on the machine changes."""
    count, before = 0, sys.gettrace()

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    call()  # imports and compiles
    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(before)
    return count


def test_long_lists_are_not_looped_over():
    count = 500_000
    lists = {"ints": range(count), "floats": [0.5] * count, "strings": [b"LEAF"] * count}
    message = Message.of(onnx.AttributeProto(name="a", **lists).SerializeToString())
    assert lines_run(lambda: message.text(Attribute.name)) < count / 10
    assert lines_run(lambda: message.integers(Attribute.ints)) < count / 10
    assert lines_run(lambda: message.array(Attribute.floats)) < count / 10


@pytest.mark.parametrize(
    "unit",
    [
        *(b"\0", b"\x08", b"\n", b" ", b"A", b"\xff", b"\x08\1\x15abcd", b":\0", b"B\0"),
        *(b"\xf8\1\1", b"\x08:\x08B"),
        *(b"\x0b\x0c", b"\x0b\x13\x08\1\x14\x0c", b"\x83\1\x84\1"),  # groups
    ],
)
def test_junk_is_not_looped_over(unit):
    junk = unit * (2_100_000 // len(unit))

    def refuse():
        assert ortkit.read_header(junk).format == "unknown"
        with pytest.raises(ortkit.InvalidProtobufError):
            ortkit.Session(junk)

    assert lines_run(refuse) < len(junk) / 20


def test_nesting_has_a_limit():
    graph, declared = b"", b""
    for _ in range(400):
        attribute = field(Attribute.name, "location") + field(Attribute.g, graph)
        graph = field(ours.GraphProto.node, field(ours.NodeProto.attribute, attribute))
        declared = field(ours.TypeProto.sequence_type, field(1, declared))
    for deep in (graph, field(ours.GraphProto.input, field(ours.ValueInfoProto.type, declared))):
        with pytest.raises(ortkit.InvalidProtobufError):
            ortkit.Session(models.relu() + field(ours.ModelProto.graph, deep))
