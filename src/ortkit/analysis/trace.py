"""Reading the engine's trace, and sharing its time among nodes and operator types.

It looks like JSON, but older engines write names without escaping them, so one quote or backslash
in a node's name would defeat a JSON parser. The events are found by their fixed layout instead.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import ortkit
from ortkit._base.files import mapped
from ortkit._base.wording import quoted

Event = dict[str, Any]
Shapes = tuple[tuple[int, ...], ...]

_EVENT = re.compile(
    rb'^\{"cat" : "(\w+)","pid" :(-?\d+),"tid" :(-?\d+),"dur" :(-?\d+),"ts" :(-?\d+),'
    rb'"ph" : "X","name" :"(.*?)","args" : (\{[^\n]*\})\},?\r?$',
    re.DOTALL | re.MULTILINE,
)
_PLAIN_ARGUMENT = re.compile(r'"(op_name|provider|node_index)" : "(.*?)"(?=,"|\}$)')
_KERNEL = "_kernel_time"
_GRAPH = "SequentialExecutor::Execute"
_MICROSECOND = 1e-6
_MOST_SHAPES = 3


def read_events(path: Path) -> Iterator[Event]:
    """The events in Chrome's format, in the order in which they ended."""
    if not path.is_file() or not path.stat().st_size:
        raise ortkit.Error(f"The engine could not write its trace to {quoted(path)}.")
    with mapped(path) as data:
        position = 0
        while match := _EVENT.search(data, position):
            position = match.end()
            category, pid, tid, duration, start, name, arguments = (
                part.decode(errors="backslashreplace") for part in match.groups()
            )
            yield {
                "cat": category,
                "pid": int(pid),
                "tid": int(tid),
                "dur": int(duration),
                "ts": int(start),
                "ph": "X",
                "name": _unescaped(name),
                "args": _arguments(arguments),
            }


def write_events(events: Iterable[Event], path: Path) -> None:
    with path.open("w", encoding="ascii") as file:
        file.write("[")
        for number, event in enumerate(events):
            file.write(("," if number else "") + "\n" + json.dumps(event))
        file.write("\n]\n")


def _unescaped(name: str) -> str:
    try:
        return str(json.loads(f'"{name}"'))
    except ValueError:
        return name


def _arguments(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text, parse_constant=str))
    except ValueError:
        return dict(_PLAIN_ARGUMENT.findall(text))


@dataclass(frozen=True)
class NodeTime:
    """The time of one node in a `Profile`."""

    name: str
    """The node's name in the optimised graph."""
    op: str
    """Its operator."""
    provider: str
    """The provider that ran it."""
    inside: tuple[str, ...]
    """The control-flow nodes whose bodies hold it, outermost first."""
    calls: float
    """How often it ran in one run of the model, on average."""
    seconds: float
    """Its time in one run, on average, without that of any nodes inside it."""
    share: float
    """Its fraction of the time in all nodes."""
    input_shapes: Shapes = ()
    """The shapes of its inputs in its slowest call, without the weights that the engine
    pre-packed."""
    output_shapes: Shapes = ()
    """The shapes of its outputs in that call."""


def shapes_label(node: NodeTime) -> str:
    """Such as ``[1, 64] [64] -> [1, 64]``; empty if the engine recorded none."""

    def side(shapes: Shapes) -> list[str]:
        shown = [str(list(shape)) for shape in shapes[:_MOST_SHAPES]]
        return shown + ["..."] * (len(shapes) > _MOST_SHAPES)

    words = [*side(node.input_shapes), "->", *side(node.output_shapes)]
    return " ".join(words) if len(words) > 1 else ""


@dataclass(frozen=True)
class OperatorTime:
    """The time of all the nodes of one operator on one provider, in a `Profile`."""

    op: str
    """The operator."""
    provider: str
    """The provider that ran these nodes."""
    nodes: int
    """How many nodes there are."""
    calls: float
    """How often they ran in one run of the model, on average."""
    seconds: float
    """Their time in one run, on average."""
    share: float
    """Their fraction of the time in all nodes."""


class _Node(NamedTuple):
    name: str
    op: str
    provider: str
    number: str


@dataclass(slots=True)
class _Call:
    node: _Node | None
    """None for a pass through a graph. Its own time is mostly tracing, so no node gets it."""
    start: int
    duration: int
    details: Event = field(default_factory=dict)
    inner: list["_Call"] = field(default_factory=list)


class Attribution:
    """The time of each node over the runs of a trace that follow the first `warmup`."""

    def __init__(self, events: Iterable[Event], warmup: int) -> None:
        self.runs = 0
        self._run_time = 0
        self._time: Counter[tuple[_Node, ...]] = Counter()
        self._calls: Counter[tuple[_Node, ...]] = Counter()
        self._slowest: dict[tuple[_Node, ...], tuple[int, Event]] = {}
        for number, (duration, calls) in enumerate(_runs(events)):
            if number >= warmup:
                self.runs += 1
                self._run_time += duration
                self._count(calls, ())

    def run_seconds(self) -> float:
        return self._run_time * _MICROSECOND / self.runs

    def nodes(self) -> tuple[NodeTime, ...]:
        total = self._time.total() or 1
        return tuple(
            NodeTime(
                name=path[-1].name,
                op=path[-1].op,
                provider=path[-1].provider,
                inside=tuple(outer.name for outer in path[:-1]),
                calls=self._calls[path] / self.runs,
                seconds=time * _MICROSECOND / self.runs,
                share=time / total,
                input_shapes=_shapes(self._slowest[path][1], "input_type_shape"),
                output_shapes=_shapes(self._slowest[path][1], "output_type_shape"),
            )
            for path, time in self._time.most_common()
        )

    def _count(self, calls: list[_Call], outer: tuple[_Node, ...]) -> None:
        for call in calls:
            if call.node is None:
                self._count(call.inner, outer)
                continue
            path = (*outer, call.node)
            self._calls[path] += 1
            if path not in self._slowest or call.duration > self._slowest[path][0]:
                self._slowest[path] = call.duration, call.details
            # The engine rounds each time to a microsecond, so the parts can exceed the whole.
            self._time[path] += max(0, call.duration - sum(each.duration for each in call.inner))
            self._count(call.inner, path)


def _shapes(details: Event, side: str) -> Shapes:
    """The engine writes each tensor as {type: shape}."""
    return tuple(tuple(shape) for tensor in details.get(side, ()) for shape in tensor.values())


def by_operator(nodes: Iterable[NodeTime]) -> tuple[OperatorTime, ...]:
    groups: defaultdict[tuple[str, str], list[NodeTime]] = defaultdict(list)
    for node in nodes:
        groups[node.op, node.provider].append(node)
    operators = (
        OperatorTime(
            op=op,
            provider=provider,
            nodes=len(group),
            calls=sum(node.calls for node in group),
            seconds=sum(node.seconds for node in group),
            share=sum(node.share for node in group),
        )
        for (op, provider), group in groups.items()
    )
    return tuple(sorted(operators, key=lambda operator: -operator.seconds))


def _runs(events: Iterable[Event]) -> Iterator[tuple[int, list[_Call]]]:
    """Each run's duration and outermost calls. A body's events precede its node's on one thread."""
    threads: defaultdict[int, list[_Call]] = defaultdict(list)
    for event in events:
        if event["name"].endswith(_KERNEL) or event["name"] == _GRAPH:
            call, ended = _call(event), threads[event["tid"]]
            while ended and ended[-1].start >= call.start:
                call.inner.append(ended.pop())
            ended.append(call)
        elif event["cat"] == "Session" and event["name"] == "model_run":
            calls = [call for ended in threads.values() for call in ended]
            # Constant folding runs nodes too, while the model loads.
            yield event["dur"], [call for call in calls if call.start >= event["ts"]]
            threads.clear()


def _call(event: Event) -> _Call:
    if event["name"] == _GRAPH:
        return _Call(None, event["ts"], event["dur"])
    details = event["args"]
    node = _Node(
        event["name"].removesuffix(_KERNEL),
        details.get("op_name", ""),
        details.get("provider", ""),
        details.get("node_index", details.get("graph_index", "")),
    )
    return _Call(node, event["ts"], event["dur"], details)
