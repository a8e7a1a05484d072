"""Sequences, maps, optionals and opaque values."""

import gc

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import assert_same, minor_version, models, run_python
from support.models import node

import ortkit
from ortkit.handle import live_handles
from ortkit.runtime import environment_of
from ortkit.values import convert
from ortkit.values.containers import share_opaque

pytestmark = pytest.mark.core

sequence, optional = helper.make_sequence_type_proto, helper.make_optional_type_proto
value = helper.make_value_info
A = np.float32([1, 2])


def tensor(dtype="float32", shape=None):
    return models.tensor("", dtype, shape).type


def mapping(key, dtype):
    return helper.make_map_type_proto(tensor(key).tensor_type.elem_type, tensor(dtype, []))


def echo(declared, given, **options):
    return ortkit.Session(models.passthrough(declared), **options).run({"x": given})["x"]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8", "bool", "object"])
def test_sequences_round_trip(dtype):
    source = np.array(list("abcdef") if dtype == "object" else [1, 0, 3, 4, 0, 6], dtype)
    items = [source.reshape(2, 3).T, source[:0], source[:1].reshape(()), source]
    results = echo(sequence(tensor(dtype)), tuple(items))
    assert type(results) is list
    for result, item in zip(results, items, strict=True):
        assert_same(result, item)
        assert not np.shares_memory(result, source)
    assert echo(sequence(tensor(dtype)), []) == []


def test_an_operator_appends_to_an_empty_sequence():
    floats = sequence(tensor())
    nodes = [node("SequenceInsert", ["s", "x"], ["y"])]
    model = models.build(nodes, [value("s", floats), models.tensor("x")], [value("y", floats)])
    append = ortkit.Session(model).function()
    for _ in range(2):
        assert [item.tolist() for item in append(append([], A), [3])] == [[1, 2], [3]]


def test_a_sequence_keeps_its_converted_items_and_frees_them():
    session = ortkit.Session(models.passthrough(sequence(tensor())))
    gc.collect()
    before = live_handles()
    results = session.run({"x": [np.full(5000, n, np.float64) for n in range(50)]})["x"]
    assert [set(item.tolist()) for item in results] == [{n} for n in range(50)]
    assert live_handles() == before


@pytest.mark.parametrize(
    ("declared", "given", "message"),
    [
        (sequence(tensor("int64")), [[1], [1.5]], "'x': item 1: .*never truncated"),
        (sequence(tensor(shape=[2])), [A, A, [1]], r"item 2: expected float32\[2\]"),
        (sequence(tensor()), [A, None], "item 1: .*None"),
        (sequence(tensor()), A, "expected a list"),
        (sequence(tensor("object")), "ab", "expected a list"),
        (sequence(tensor()), None, "expected a list"),
        (sequence(mapping("int64", "float32")), [{}, 3], "item 1: expected a dict"),
        (mapping("int64", "float32"), {1.5: 1}, "keys: .*never truncated"),
        (mapping("int64", "float32"), {2**63: 1}, "keys: .*out of range"),
        (mapping("int64", "float32"), {1: 1e60}, "values: .*out of range"),
        (mapping("int64", "float32"), {1: [1, 2]}, "values: expected a scalar"),
        (mapping("int64", "float32"), {1: None}, "values: .*None"),
        (mapping("object", "int64"), {"a": 1, 2: 1}, "keys: expected str or bytes, got 2"),
        (mapping("object", "int64"), {"a": 1, b"a": 2}, "'a' and b'a' are the same key"),
    ],
)
def test_refusals(declared, given, message):
    with pytest.raises(ortkit.InputError, match=message):
        echo(declared, given)


def test_strict_applies_to_items():
    with pytest.raises(ortkit.InputError, match=r"item 1: .*strict"):
        echo(sequence(tensor()), [A, np.float64([1])], strict=True)


@pytest.mark.parametrize("keys", [[2**62 + 1, -3], ["é", ""]])
@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("float32", [0.5, -2.0]),
        ("float64", [0.1, 1e300]),
        ("int64", [2**62 + 1, 0]),
        ("object", ["", "\udcff"]),
    ],
)
def test_maps_round_trip(keys, dtype, values):
    declared = mapping("object" if "" in keys else "int64", dtype)
    given = dict(zip(keys, values, strict=True))
    result = echo(declared, given)
    assert result == given and {type(item) for item in result.values()} == {type(values[0])}
    assert echo(declared, {}) == {}


@pytest.mark.parametrize(("key", "a", "b"), [("int64", 7, 3), ("object", "dog", "cat")])
def test_sequences_of_maps(key, a, b):
    declared = sequence(mapping(key, "float32"))
    for rows in ([], [{}, {a: 1.0}, {b: 2.0}, {a: 3.0, b: 4.0}]):
        assert echo(declared, rows) == rows
    labels = {"classlabels_int64s" if key == "int64" else "classlabels_strings": [a, b]}
    nodes = [node("ZipMap", ["x"], ["y"], domain="ai.onnx.ml", **labels)]
    ports = [models.tensor("x", shape=["n", 2])], [value("y", declared)]
    zip_map = ortkit.Session(models.build(nodes, *ports, domains={"ai.onnx.ml": 1})).function()
    assert zip_map([[0.25, 0.75], [1, 0]]) == [{a: 0.25, b: 0.75}, {a: 1.0, b: 0.0}]


@pytest.mark.parametrize(("inner", "given"), [(tensor(), A), (sequence(tensor()), [A])])
def test_optionals(inner, given):
    nodes = [node("OptionalHasElement", ["x"], ["has"])]
    x = value("x", optional(inner))
    session = ortkit.Session(models.build(nodes, [x], [models.tensor("has", "bool", []), x]))
    for feed in ({}, {"x": None}):
        assert session.run(feed) == {"has": False, "x": None}
    results = session.run({"x": given})
    assert results["has"] and np.array_equal(results["x"], given)
    assert type(results["x"]) is type(given) and results["x"] is not given


def test_a_model_that_makes_none_does_not_crash():
    printed = run_python(f"""
        from onnx import helper
        inner = helper.make_tensor_type_proto({TensorProto.FLOAT}, None)
        y = helper.make_value_info("y", helper.make_optional_type_proto(inner))
        model = models.build([models.node("Optional", [], ["y"], type=inner)], [], [y])
        for level in ("none", "all"):
            try:
                print(ortkit.Session(model, optimize=level).run({{}})["y"])
            except ortkit.UnsupportedError:
                print("refused")
    """)
    assert printed.split() == ["None", "None" if minor_version() >= 12 else "refused"]


def test_stock_builds_have_no_opaque_type():
    with pytest.raises(ortkit.UnsupportedError, match=r"no opaque<com\.example\.Thing>"):
        ortkit.OpaqueValue(ortkit.OpaqueType("com.example", "Thing"), b"12345678")


def test_an_opaque_output_outlives_the_value_that_it_was_read_from():
    """A map stands in for the opaque payload that no stock build can make."""
    env = environment_of(ortkit.load_runtime())
    declared = ortkit.MapType("int64", ortkit.TensorType("float32", []))
    original = convert.to_value(env, {1: 2.0}, declared, False)
    with original as pointer:
        shared = share_opaque(env, pointer)
    original.close()
    with convert.to_value(env, shared, ortkit.OpaqueType("d", "n"), False) as pointer:
        assert convert.to_python(env, pointer) == {1: 2.0}
    with pytest.raises(ortkit.Error, match="registered"):
        shared.read(ortkit.OpaqueType("d", "n"), 8)
    with pytest.raises(ortkit.InputError, match="got an OpaqueValue"):
        echo(tensor(), shared)
