"""The first node at which two ways of running a graph part."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ortkit
from ortkit._base.files import absolute
from ortkit._base.wording import import_extra
from ortkit.analysis.agreement import Difference, compare_outputs
from ortkit.analysis.model_spec import ModelSpec


@dataclass(frozen=True)
class Divergence:
    position: int
    """Among the nodes of the first model's main graph, from 0."""
    node: str
    op: str
    value: str
    """The name of the node's output."""
    difference: Difference | None
    """None if the node is right alone, and results differ only when it is fused with others."""


def find_divergence(
    first: ModelSpec,
    second: ModelSpec,
    feed: Mapping[str, Any],
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> Divergence | None:
    """Compare the values that have the same name in both graphs, in the order of the first.

    Needs the `onnx` extra, and memory for every value of both graphs at once.
    """
    one, other = _Probe(first), _Probe(second)
    shared = [name for name in one.makers if name in other.makers]

    def differences(count: int) -> dict[str, Difference]:
        """What differs when the first `count` values are made outputs."""
        expected, actual = one.run(shared[:count], feed), other.run(shared[:count], feed)
        found = compare_outputs(actual, expected, rtol=rtol, atol=atol).outputs
        return {name: found[name] for name in shared if name in found and not found[name].agree}

    def blame(name: str, difference: Difference | None) -> Divergence:
        position, node = one.makers[name]
        return Divergence(position, node.name, node.op_type, name, difference)

    if differing := differences(len(shared)):
        return blame(*next(iter(differing.items())))
    if not differences(0):
        return None
    # A value that is an output cannot be fused away. Find the one whose fusion matters.
    differs, agrees = 0, len(shared)
    while agrees - differs > 1:
        middle = (differs + agrees) // 2
        differs, agrees = (middle, agrees) if differences(middle) else (differs, middle)
    return blame(shared[differs], None)


class _Probe:
    """A model whose inner values can be read."""

    def __init__(self, model: ModelSpec) -> None:
        path = absolute(model.path())
        self._proto = _read(path)
        with model.open() as session:
            self._options = session.options.replace(external_data=path.parent)
            self._runtime = session.runtime
        self._outputs = [each.name for each in self._proto.graph.output]
        self.makers = {
            name: (position, node)
            for position, node in enumerate(self._proto.graph.node)
            for name in filter(None, node.output)
        }

    def run(self, exposed: list[str], feed: Mapping[str, Any]) -> dict[str, Any]:
        outputs, own = self._proto.graph.output, set(self._outputs)
        del outputs[len(self._outputs) :]
        for name in exposed:
            if name not in own:
                outputs.add(name=name)  # the engine infers the type
        with ortkit.Session(self._proto, self._options, runtime=self._runtime) as session:
            return session.run(accepted(session, feed))


def accepted(session: ortkit.Session, feed: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a feed that a session takes."""
    known = {*session.inputs, *session.initializers}
    return {name: value for name, value in feed.items() if name in known}


def _read(path: Path) -> Any:
    onnx = import_extra("onnx", extra="onnx", purpose="Finding the node that diverges")
    data = path.read_bytes()
    if data[4:8] == b"ORTM":
        raise ortkit.UnsupportedError(f"The nodes of {path.name!r}, in ORT format, cannot be read.")
    return onnx.load_model_from_string(data)
