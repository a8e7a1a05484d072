"""The inner values of a model, and which of another model's stand for them."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import ortkit
from ortkit._base.files import absolute
from ortkit._base.wording import import_extra
from ortkit.analysis.inputs import Feed, Inputs, feed_for
from ortkit.analysis.model_spec import Model, spec_of
from ortkit.types import Array

_NO_FEED = Feed({}, generated=())
_WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_CLIPPING = {"Relu", "Clip"}
_QUANTISED = "_quantized"
"""What the official quantiser appends to the name of a value that it holds as integers."""


class Probe:
    """A model's main graph, any value of which can be made an output."""

    def __init__(self, model: Model, work: str, inputs: Inputs = _NO_FEED) -> None:
        model = spec_of(model, work)
        path = absolute(model.path())
        with model.open() as session:
            self.feed = feed_for(session, inputs).values
            weights = session.options.external_data or path.parent
            self._options = session.options.replace(external_data=weights)
            self._runtime = session.runtime
        self._onnx = import_extra("onnx", extra="onnx", purpose=work)
        self._proto = self._onnx.load_model_from_string(_bytes_of(path))
        self.graph = self._proto.graph
        self.outputs = [each.name for each in self.graph.output]
        self.makers: dict[str, tuple[int, Any]] = {}
        """The node that computes each value, and its position."""
        self.readers: dict[str, list[Any]] = defaultdict(list)
        for position, node in enumerate(self.graph.node):
            self.makers |= dict.fromkeys(filter(None, node.output), (position, node))
            for name in _read_by(node):
                self.readers[name].append(node)

    def open(self, exposed: Collection[str]) -> ortkit.Session:
        options = self._options.replace(extra_outputs=[*self._options.extra_outputs, *exposed])
        return ortkit.Session(self._proto, options, runtime=self._runtime)

    def run(self, exposed: Mapping[str, str], feed: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs, and the values of `exposed` under their keys."""
        with self.open(exposed.values()) as session:
            found = session.run(accepted(session, feed))
        return {
            name: found[own] for name, own in ({n: n for n in self.outputs} | dict(exposed)).items()
        }

    def cut(self, like: Mapping[str, Array]) -> dict[str, str]:
        """Make these values inputs. Returns the new names of what their nodes compute."""
        renamed = {}
        for name, value in like.items():
            _, node = self.makers[name]
            renamed[name] = node.output[list(node.output).index(name)] = self._fresh(name)
            element = self._onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            self.graph.input.append(self._onnx.helper.make_tensor_value_info(name, element, None))
        for each in [*self.graph.output, *self.graph.value_info]:
            each.name = renamed.get(each.name, each.name)
        self.outputs = [renamed.get(name, name) for name in self.outputs]
        return renamed

    def varying(self) -> set[str]:
        """The values that depend on the inputs."""
        found = {each.name for each in self.graph.input} - {w.name for w in self.graph.initializer}
        coming = list(found)
        while coming:
            new = {name for node in self.readers[coming.pop()] for name in node.output} - found
            found |= new
            coming += new
        return found

    def layer(self, name: str, edges: Collection[str]) -> dict[int, Any]:
        """By position: the nodes that compute a value from those in `edges`."""
        nodes, coming = {}, [name]
        while coming:
            position, node = self.makers[coming.pop()]
            if position not in nodes:
                nodes[position] = node
                coming += (n for n in _read_by(node) if n in self.makers and n not in edges)
        return nodes

    def principal(self, name: str, edges: Collection[str]) -> tuple[int, Any]:
        """The node that a layer is known by: its first with weights, or else its last."""
        nodes = self.layer(name, edges)
        weighted = (position for position, node in nodes.items() if node.op_type in _WEIGHTED)
        position = min(weighted, default=max(nodes))
        return position, nodes[position]

    def dequantised(self, name: str) -> str | None:
        """A new value, if the graph says what scale and zero point these integers have."""
        coming, seen = [name], {name}
        for value in coming:
            for node in self.readers[value]:
                if node.op_type.startswith(("QLinear", "QGemm", "DequantizeLinear")):
                    at = list(node.input).index(value)
                    inputs, output = [name, *node.input[at + 1 : at + 3]], self._fresh(name)
                    added = self.graph.node.add(op_type="DequantizeLinear", input=inputs)
                    added.output.append(output)
                    self.makers[output] = len(self.graph.node) - 1, added
                    return output
                if (output := node.output[0]).endswith(_QUANTISED) and output not in seen:
                    coming.append(output)  # MaxPool and the like keep the scale
                    seen.add(output)
        return None

    def _fresh(self, name: str) -> str:
        names = (f"{name}:probe{number}" for number in itertools.count())
        return next(each for each in names if each not in self.makers and each not in self.readers)


def counterparts(original: Probe, copy: Probe) -> dict[str, str]:
    """For each value of the original that the copy has too, in order: its name there.

    A quantiser drops a Relu or a Clip, and lets the range of the integers do its work. So a value
    counts as it is after its rounding, and then stands for the activation's result.
    """
    pairs = {}
    for name in original.makers:
        found = _counterpart(name, original, copy)
        if found is None:
            continue
        readers = original.readers[name]
        clipped = len(readers) == 1 and readers[0].op_type in _CLIPPING
        if found != name and clipped and not _clips(copy, found):
            pairs[readers[0].output[0]] = found
        else:
            pairs[name] = found
    return {name: pairs[name] for name in original.makers if name in pairs}


def culprit(name: str, original: Probe, copy: Probe, pairs: Mapping[str, str]) -> tuple[int, Any]:
    """The original's node to blame for a value. Never an activation that was merged away."""
    own, other = original.makers[name][1].op_type, copy.makers[pairs[name]][1].op_type
    if own != other and (own in _CLIPPING or other == "DequantizeLinear"):
        return original.principal(name, pairs)
    return original.makers[name]


def _counterpart(name: str, original: Probe, copy: Probe) -> str | None:
    if name not in copy.makers:
        integers = name + _QUANTISED
        is_new = integers in copy.makers and integers not in original.makers
        return copy.dequantised(integers) if is_new else None
    readers = copy.readers[name]
    if name in copy.outputs or not _all_are(readers, "QuantizeLinear"):
        return name
    if _all_are(original.readers[name], "QuantizeLinear"):  # both are quantised
        return name
    back = copy.readers[readers[0].output[0]]
    return str(back[0].output[0]) if _all_are(back, "DequantizeLinear") else name


def _all_are(nodes: list[Any], op: str) -> bool:
    return {node.op_type for node in nodes} == {op}


def _clips(probe: Probe, name: str) -> bool:
    return any(node.op_type in _CLIPPING for node in probe.readers[name])


def _read_by(node: Any) -> Iterator[str]:
    """With what the nodes of its subgraphs read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _read_by(inner)


def accepted(session: ortkit.Session, feed: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a feed that a session takes."""
    known = {*session.inputs, *session.initializers}
    return {name: value for name, value in feed.items() if name in known}


def _bytes_of(path: Path) -> bytes:
    data = path.read_bytes()
    if data[4:8] == b"ORTM":
        raise ortkit.UnsupportedError(f"The nodes of {path.name!r}, in ORT format, cannot be read.")
    return data
