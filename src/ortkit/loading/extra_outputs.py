"""Make values of the main graph outputs. The engine infers their types, and no longer fuses or
frees them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from ortkit._base.wording import listing, option, option_name, suggestion
from ortkit.errors import Error, OptionError
from ortkit.formats import encode, outline
from ortkit.formats.onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto
from ortkit.formats.protobuf import Data, Field, MalformedError, encode_text, field
from ortkit.loading.job import Job
from ortkit.loading.source import Source

_OPTION = "extra_outputs"


def add(job: Job, names: Sequence[str]) -> Job:
    """They follow the model's own outputs. One that is among those keeps its place."""
    source = job.source
    with source.view() as data:
        if outline.is_ort_format(data):
            raise OptionError(
                f"{option_name(_OPTION)} cannot apply to {source.label}: the ORT format cannot be "
                "edited. Load the original, or use the option when you save this one."
            )
        if not _values(data).issuperset(names):
            source = source.flattened()
    with source.view() as data:
        values, outputs = _values(data), set(_ports(data, GraphProto.output))
        for name in names:
            if name not in values:
                fault = _mistaken_for_value(data, name) or _unknown(name, values)
                raise OptionError(f"{option_name(_OPTION)}: {fault}")
        new = [encode.value_info(name) for name in dict.fromkeys(names) if name not in outputs]
        if not new:
            return job
        # The parts of a message merge, so the graph need not be written again.
        more = field(ModelProto.graph, *(field(GraphProto.output, each) for each in new))
        return job._replace(source=source.with_data(b"".join([data, more])))


def advice(source: Source, name: str) -> str | None:
    """For a name that was asked of a run and is no output: what it is, if the model has it."""
    with suppress(Error, MalformedError, OSError), source.flattened().view() as data:
        if name not in _values(data):
            return _mistaken_for_value(data, name)
        return (
            f"{name!r} is a value inside the model. To get it, load the model with "
            f"{option(_OPTION, [name])}."
        )
    return None


def _ports(data: Data, side: Field) -> Iterator[str]:
    return (each.text(ValueInfoProto.name) for each in outline.in_main_graph(data, side))


def _values(data: Data) -> set[str]:
    """The main graph's inputs, weights and results."""
    nodes = outline.in_main_graph(data, GraphProto.node)
    weights = outline.in_main_graph(data, GraphProto.initializer)
    return {
        *_ports(data, GraphProto.input),
        *(tensor.text(TensorProto.name) for tensor in weights),
        *(name.decode() for node in nodes for name in node.children(NodeProto.output)),
    } - {""}


def _mistaken_for_value(data: Data, name: str) -> str | None:
    """Viewers show the names of nodes, and those inside subgraphs, just as they show values."""
    if not name:
        return None
    for node in outline.every(NodeProto, data, nodes_with=encode_text(name)):
        results = [each.decode() for each in node.children(NodeProto.output) if each.read()]
        if name in results:
            return (
                f"{name!r} is computed inside a subgraph or a function, and only the values of "
                "the main graph can be outputs. Ask for a result of the node around it."
            )
        if name == node.text(NodeProto.name):
            return f"{name!r} is a node. Name a value that it computes: {listing(results)}."
    return None


def _unknown(name: str, values: set[str]) -> str:
    known = sorted(values)
    hint = suggestion(name, known) or f" Its values: {listing(known)}."
    return f"The model has no value {name!r}.{hint}"
