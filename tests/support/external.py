"""A model for each place where a tensor can keep its data in another file."""

import os

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support import models, need_posix

SIZE = 4096
X = {"x": np.zeros(SIZE, "f")}


def _outside(folder, location, value, name=""):
    """A tensor, not at the start of its file."""
    tensor = numpy_helper.from_array(np.asarray(value), name)
    (folder / location).write_bytes(bytes(64) + tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, location, 64, len(tensor.raw_data))
    tensor.ClearField("raw_data")
    return tensor


def _function(nodes, **keywords):
    opsets = [helper.make_opsetid("", 15)]
    return helper.make_function("local", "F", [], ["w"], nodes, opsets, **keywords)


def _initializer(model, tensor):
    model.graph.initializer.append(tensor("w"))


def _constant(model, tensor):
    model.graph.node.append(models.node("Constant", [], ["w"], value=tensor("")))


def _sparse(model, tensor):
    indices = numpy_helper.from_array(np.arange(SIZE), "")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(tensor("w"), indices, [SIZE]))


def _subgraph(model, tensor):
    nodes, result = [models.node("Abs", ["inner"], ["r"])], models.tensor("r", shape=[SIZE])
    branch = helper.make_graph(nodes, "branch", [], [result], [tensor("inner")])
    model.graph.node.extend(
        [
            models.node("ReduceMax", ["x"], ["most"], keepdims=0),
            models.node("IsNaN", ["most"], ["c"]),
            models.node("If", ["c"], ["w"], then_branch=branch, else_branch=branch),
        ]
    )


def _function_body(model, tensor):
    model.functions.append(_function([models.node("Constant", [], ["w"], value=tensor(""))]))
    model.graph.node.append(models.node("F", [], ["w"], domain="local"))


def _function_default(model, tensor):
    constant = models.node("Constant", [], ["w"])
    constant.attribute.add(name="value", ref_attr_name="a", type=onnx.AttributeProto.TENSOR)
    default = helper.make_attribute("a", tensor(""))
    model.functions.append(_function([constant], attribute_protos=[default]))
    model.graph.node.append(models.node("F", [], ["w"], domain="local"))


# With the runtime that first has such a thing.
PLACES = {
    "initializer": (_initializer, 10),
    "constant": (_constant, 10),
    "sparse": (_sparse, 10),
    "subgraph": (_subgraph, 10),
    "function body": (_function_body, 14),
    "function default": (_function_default, 16),
}
LAYOUTS = ("plain", "links", "hub", "shared blobs")


def save(folder, place, value=1, location="w.bin"):
    """y = x + w + v, where w is `value`, in that place, and v is 10, an initializer in v.bin."""
    folder.mkdir(parents=True, exist_ok=True)
    x, y = (models.tensor(name, shape=[SIZE]) for name in "xy")
    model = models.proto([], [x], [y], domains={"local": 1})
    model.graph.initializer.append(_outside(folder, "v.bin", np.full(SIZE, 10, "f"), "v"))
    PLACES[place][0](
        model, lambda name: _outside(folder, location, np.full(SIZE, value, "f"), name)
    )
    model.graph.node.extend([models.node("Add", "xw", "t"), models.node("Add", "tv", "y")])
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def replace(file, value):
    """Give one of those files other weights."""
    (new := file.with_name("new")).write_bytes(bytes(64) + np.full(SIZE, value, "f").tobytes())
    new.replace(file)


def _link(file, target):
    need_posix()
    target.parent.mkdir(parents=True, exist_ok=True)
    file.rename(target)
    file.symlink_to(os.path.relpath(target, file.parent))


def save_in_layout(root, layout, place, value=1):
    """As plain files, as links into another folder, or as the Hugging Face cache has them: with
    the blobs in each repository, or shared between repositories."""
    repository = root / "models--a--b"
    hub = layout in ("hub", "shared blobs")
    path = save(repository / "snapshots/main/onnx" if hub else root / "model", place, value)
    for number, file in enumerate(sorted(path.parent.iterdir()) * (layout != "plain")):
        _link(file, blob := (repository / "blobs" if hub else root / "store") / str(number))
        if layout == "shared blobs":
            _link(blob, root / f"blobs/0{number}/{number}")
    return path


def result(session):
    [value] = set(session.run(dict.fromkeys(session.inputs, X["x"]))["y"].tolist())
    return value
