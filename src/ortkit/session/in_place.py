"""When the engine may write an output over an input.

It never checks: handed one buffer for both, most graphs overwrite what a later node has yet to
read. So a buffer is shared only for an operator that is made for it, and that alone reads it.
"""

import collections
import re
import weakref
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ortkit.errors import Error
from ortkit.formats import wiring
from ortkit.session.loaded import Loaded
from ortkit.session.names import feedable

ATTENTION, CONCAT = "GroupQueryAttention", "Concat"
LENGTH_AXIS, SIZE_AXIS = 2, 3
"""Of GroupQueryAttention's cache: [batch, heads, length, size]."""

# For each operator that skips its copy when given one buffer: {input: output}, by position.
_UPDATES = {
    ("com.microsoft", ATTENTION): {3: 1, 4: 2},
    ("", "TensorScatter"): {0: 0},
    ("", "ScatterND"): {0: 0},
    ("", "ScatterElements"): {0: 0},
}
_READ_NO_VALUES = {"Shape", "Size"}
# These run a node at a time. One that compiles a part of the graph may reorder its reads.
_PROVIDERS = {f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "WebGpu")}
_PROVIDERS_OF_ATTENTION = _PROVIDERS | {"DmlExecutionProvider"}
# The ways from the mask to attention's lengths, and from the tokens to its values.
_COUNTS = {"Cast", "Gather", "ReduceMax", "ReduceSum", "Reshape", "Shape", "Squeeze", "Sub"}
_LOOKS_UP = {"Gather", "GatherBlockQuantized"}
_BY_TOKEN = re.compile(r"Add|Cast|Mul|Pow|.*MatMul.*|.*Normalization|.*[qQ]uantizeLinear")


class Counting(NamedTuple):
    """The inputs from which attention learns how long the text is, and how much of it is new."""

    mask: str
    tokens: str
    by_width: bool
    """Whether it takes the mask's width for the longest text, and not the largest sum."""


class Writer(NamedTuple):
    """A node that makes outputs of the model straight from its inputs."""

    op: str
    pairs: Mapping[str, str]
    """{input: output}. All share a buffer, or none may: with only its values shared,
    GroupQueryAttention clears them."""
    other_readers: frozenset[str]
    """The operators of the other nodes that read those inputs."""
    appends: bool
    """Whether its cache may have room to spare, which it ignores, and a step can be repeated."""
    head_size: int | None
    """That of attention's cache, which onnxruntime-genai's builder declares as a free dimension."""
    counting: Counting | None
    """Found for the first layer of attention, as exporters write it."""


_writers: dict[weakref.ref[Loaded], dict[str, Writer]] = {}


def writers(loaded: Loaded) -> Mapping[str, Writer]:
    """By output. There are none if the graph cannot be read, as when its file has changed."""
    if (found := _writers.get(weakref.ref(loaded))) is None:
        # Not a WeakKeyDictionary: its callback is Python code, in which a Ctrl-C would be lost.
        found = _writers[weakref.ref(loaded, _writers.pop)] = dict(_find_writers(loaded))
    return found


def _find_writers(loaded: Loaded) -> Iterator[tuple[str, Writer]]:
    source, inputs, outputs = loaded.source, feedable(loaded), loaded.description.outputs
    try:
        with source.view() as data:
            nodes = wiring.nodes(data)
            attended = {name for node in nodes if node.op == ATTENTION for name in node.outputs[:1]}
            widths = wiring.widths(data, attended)
        source.check_unchanged()
    except (Error, OSError, ValueError):
        return
    readers = collections.defaultdict(list, {name: ["an output"] for name in outputs})
    for node in nodes:
        for name in node.inputs + node.captured:
            readers[name].append(node.op)
    makers = {name: node for node in nodes for name in node.outputs}
    for node in nodes:
        reads, writes = dict(enumerate(node.inputs)), dict(enumerate(node.outputs))
        operator = "" if node.domain == "ai.onnx" else node.domain, node.op
        if operator == ("", CONCAT) and len(reads) > 1:
            places = {index: 0 for index, name in reads.items() if name in inputs}
        else:
            places = _UPDATES.get(operator, {})
        pairs = {reads.get(read, ""): writes.get(write, "") for read, write in places.items()}
        if all(name in inputs and output in outputs for name, output in pairs.items()):
            others = collections.Counter(op for name in pairs for op in readers[name])
            others[node.op] -= len(pairs)
            appends = node.op == ATTENTION and not node.integers.get("sliding_window_cache")
            counting = _counting(node, makers, loaded) if node.op == ATTENTION else None
            size = _head_size(node, widths)
            writer = Writer(node.op, pairs, frozenset(+others), appends, size, counting)
            yield from ((output, writer) for output in pairs.values())


def _counting(
    attention: wiring.Node, makers: Mapping[str, wiring.Node], loaded: Loaded
) -> Counting | None:
    query, _, tokens, _, _, last, total, *_ = attention.inputs + [""] * 3
    (mask, to_last), (same, to_total) = (_counted_from(name, makers) for name in (last, total))
    tokens = tokens or query
    for _ in makers:  # a malformed graph may have a cycle
        node = makers.get(tokens)
        if node and node.op in _LOOKS_UP and not node.integers.get("axis"):
            tokens = node.inputs[1]
        elif node and _BY_TOKEN.fullmatch(node.op):
            tokens = node.inputs[0]
        else:
            break
    sums = to_last - {"Cast", "Reshape", "Squeeze"} == {"ReduceSum", "Sub"}
    by_width = to_total - {"Cast", "Reshape", "Squeeze"} == {"Shape", "Gather"}
    known = sums and mask == same and (by_width or to_total >= {"ReduceSum", "ReduceMax"})
    given = {mask, tokens} <= loaded.description.inputs.keys()
    return Counting(mask, tokens, by_width) if known and given else None


def _counted_from(name: str, makers: Mapping[str, wiring.Node]) -> tuple[str, set[str]]:
    """The value that a length is worked out from, and the operators on the way."""
    ops = set()
    for _ in makers:
        if (node := makers.get(name)) is None or node.op not in _COUNTS:
            break
        ops.add(node.op)
        name = node.inputs[0]
    return name, ops


def _head_size(node: wiring.Node, widths: Mapping[str, int]) -> int | None:
    heads, packed = node.integers.get("num_heads"), node.integers.get("kv_cache_bit_width") == 4
    width = widths.get(node.outputs[0]) if node.outputs else None
    return width // heads // (2 if packed else 1) if width and heads else None


def safe_to_share(loaded: Loaded, wanted: Mapping[str, str]) -> dict[str, str]:
    """The part of {input: output} for which the engine may be handed one buffer."""
    known = writers(loaded) if wanted and not loaded.options.device_policy else {}
    return {
        name: output
        for name, output in wanted.items()
        if (writer := known.get(output))
        and writer.pairs.get(name) == output
        and writer.pairs.items() <= wanted.items()
        and _is_safe(loaded, writer)
    }


def _is_safe(loaded: Loaded, writer: Writer) -> bool:
    providers = _PROVIDERS_OF_ATTENTION if writer.op == ATTENTION else _PROVIDERS
    return (
        writer.op != CONCAT
        and writer.other_readers <= _READ_NO_VALUES
        and providers.issuperset(loaded.session.providers)
        and loaded.session.host_outputs.isdisjoint(writer.pairs.values())
        # A provider that records a run may make it more than once.
        and (writer.appends or not loaded.session.replays)
    )
