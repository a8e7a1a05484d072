import dataclasses
import pickle

import pytest
from onnx import TensorProto, helper
from support import models

import ortkit
from ortkit import MapType, OptionalType, SequenceType, SparseTensorType, TensorType
from ortkit.capi.cdata import c_path
from ortkit.runtime import environment_of

pytestmark = pytest.mark.core

sequence, optional = helper.make_sequence_type_proto, helper.make_optional_type_proto
SHAPE, MEANINGS = ["batch", None, 0, 3], ["DATA_BATCH", "", "", "DATA_CHANNEL"]


def floats(shape, meanings=None, denotation=""):
    proto = helper.make_tensor_type_proto(TensorProto.FLOAT, shape, meanings)
    proto.denotation = denotation
    return proto


SCALAR, ANY = TensorType("float32", []), TensorType("float32")
SHAPED = TensorType("float32", SHAPE, denotation="IMAGE", dim_denotations=MEANINGS)
SCORES = helper.make_map_type_proto(TensorProto.STRING, floats([]))
IN_BOTH_FORMATS = [
    (floats([]), SCALAR),
    (floats(None), ANY),
    (floats(SHAPE, MEANINGS, "IMAGE"), SHAPED),
    (sequence(floats([])), SequenceType(SCALAR)),
    (sequence(floats(None)), SequenceType(ANY)),
    (sequence(floats(SHAPE, MEANINGS, "IMAGE")), SequenceType(SHAPED)),
    (SCORES, MapType("string", SCALAR)),
    (sequence(SCORES), SequenceType(MapType("string", SCALAR))),
]
IN_ONNX_ONLY = [
    (optional(floats(SHAPE, MEANINGS, "IMAGE")), OptionalType(SHAPED)),
    (optional(sequence(floats([]))), OptionalType(SequenceType(SCALAR))),
    (helper.make_sparse_tensor_type_proto(7, ["n", 3]), SparseTensorType("int64", ["n", 3])),
    (helper.make_sparse_tensor_type_proto(7, None), SparseTensorType("int64")),
]


def cases(pairs):
    return pytest.mark.parametrize(("proto", "expected"), pairs, ids=[str(e) for _, e in pairs])


@cases(IN_BOTH_FORMATS + IN_ONNX_ONLY)
def test_descriptions(proto, expected):
    with ortkit.Session(models.passthrough(proto)) as session:
        found = session.inputs["x"]
    assert found == session.outputs["x"] == expected
    assert {found, pickle.loads(pickle.dumps(found))} == {expected}
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.denotation = "TEXT"


@cases(IN_BOTH_FORMATS)
def test_ort_files(proto, expected, tmp_path):
    env, path = environment_of(ortkit.load_runtime()), tmp_path / "model.ort"
    api, model = env.api, models.passthrough(proto)
    with api.owning(api.checked.CreateSessionOptions()) as options:
        api.checked.SetOptimizedModelFilePath(options, c_path(path))
        api.checked.SetSessionGraphOptimizationLevel(options, 0)
        create = api.checked.CreateSessionFromArray
        api.ReleaseSession(create(env.pointer, model, len(model), options))
    assert path.read_bytes()[4:8] == b"ORTM"
    assert ortkit.Session(path).inputs["x"] == expected


def test_kinds_differ():
    kinds = [SCALAR, ANY, SparseTensorType("float32"), SequenceType(ANY), OptionalType(ANY)]
    assert len(set(kinds)) == len({str(kind) for kind in kinds}) == 5


def test_only_tensor_types_have_a_dtype_and_a_shape():
    declared = ortkit.SequenceType(ortkit.TensorType("float32"))
    for name in ("dtype", "shape"):
        with pytest.raises(AttributeError, match=f"not a tensor type, so it has no {name}"):
            getattr(declared, name)
