"""Where the NaN or the infinity in a model's outputs comes from.

The search goes back from the outputs through values that are not finite, so it passes over those
that do no harm, such as the -inf of an attention mask that a Softmax turns into 0.
"""

from __future__ import annotations

import math
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import ortkit
from ortkit.analysis.inputs import Inputs, feed_for
from ortkit.analysis.model_spec import Model, opened
from ortkit.analysis.probes import accepted
from ortkit.analysis.summary import summarize
from ortkit.analysis.watching import Kind, Maker, Value, Watched
from ortkit.formats import outline
from ortkit.formats.onnx import ModelProto
from ortkit.formats.protobuf import Message

_INFINITIES: tuple[Kind, ...] = ("+inf", "-inf")
"""In this order: of an overflow and a mask, the overflow is to blame."""
_KEEPING_SIGNS = {"Add", "Sum", "Cast", "Exp"}
"""An infinity that one of these gives cannot come from one of the other sign."""
_WEIGHTS_FILE = "session.optimized_model_external_initializers_file_name"
_APPLIED = {"dims", "denoted_dims", "seed", "initializers", "external_initializers"}
_APPLIED |= {"external_data", "extra_outputs", "config"}
"""The options whose work is in a saved model already."""


@dataclass(frozen=True)
class NanOrigin:
    """The first value to hold the NaN, or else the infinity, that reaches an output."""

    kind: Literal["nan", "+inf", "-inf"]
    """Which was found: "nan", "+inf" or "-inf"."""
    source: Literal["node", "weight", "input"]
    """Whether a node made it, or it was in the model or the feed already."""
    value: str
    """The name of the value that holds it."""
    type: str
    """That value's element type and shape."""
    count: int
    """How many of the value's elements are of that kind."""
    node: str
    """The node that made it, or that read the weight. An input has none."""
    op: str
    """The operator of `node`."""
    position: int | None
    """The node's number in its graph, from 0."""
    inside: tuple[str, ...]
    """The control-flow nodes around that graph, outermost first."""
    operands: dict[str, tuple[float, float]]
    """The least and the greatest element of each float tensor that it was made from."""
    cause: NanOrigin | None = None
    """For a NaN that was made from an infinity: where that began."""
    optimized: bool = False
    """Whether only the optimised graph makes it. The names are then that graph's."""


def find_nan(model: Model, inputs: Inputs = None) -> NanOrigin | None:
    """Find where the NaN in a model's outputs starts or, if they have none, the infinity.

    It returns None if they are finite. Inputs that a `FeedSpec` does not give are made up. What
    reaches no output, such as the -inf of an attention mask, is passed over. The search enters
    subgraphs and functions, and tries the optimised graph if the one as written stays finite. It
    cannot read `.ort` files, and with external data it needs ONNX Runtime 1.18.
    """
    outputs: dict[str, Any] = {}
    with opened(model) as session:
        feed = feed_for(session, inputs, lambda values: outputs.update(session.run(values)))
        return explain(session, feed.values, outputs)


def explain(
    session: ortkit.Session, feed: Mapping[str, Any], outputs: Mapping[str, Any]
) -> NanOrigin | None:
    """As `find_nan`, for a run that has been made."""
    summaries = {name: summarize(value, first=0, top=0) for name, value in outputs.items()}
    kinds: tuple[Kind, ...] = ("nan",)
    if not (faulty := [name for name, each in summaries.items() if each.nan_count]):
        kinds, faulty = _INFINITIES, [n for n, each in summaries.items() if each.infinity_count]
    if not faulty:
        return None
    session._loaded.check_unchanged()
    options = session.options.replace(cache=None, save_optimized=None, profile=None)
    search = _Search(feed, faulty, kinds)
    with session._loaded.source.view() as data:
        if outline.is_ort_format(data):
            raise ortkit.UnsupportedError(
                "The nodes of a model in ORT format cannot be read. Run the original."
            )
        has_functions = Message.of(data).has(ModelProto.functions)
    # ONNX infers no type for a custom op inside a function, so the engine inlines those first.
    as_written = search.within_saved if has_functions else search.within
    plain = options.replace(optimize="none")
    if found := as_written(session, plain):
        # A CPU keeps float32 between float16 nodes, so the run may not have had this overflow.
        if _overflows_float16(found) and (real := search.within_saved(session, plain)):
            return found if _overflows_float16(real) else real
        return found
    if options.optimize != "none" and (found := search.within_saved(session, options)):
        return replace(found, optimized=True)
    raise ortkit.FailError(
        "No node makes it when they run one by one. It may come from a random node, or from a "
        "provider that fuses nodes: compare a run on the CPU alone."
    )


@dataclass(frozen=True)
class _Search:
    feed: Mapping[str, Any]
    outputs: Collection[str]
    kinds: tuple[Kind, ...]

    def within(self, session: ortkit.Session, options: ortkit.SessionOptions) -> NanOrigin | None:
        """In the graph as it is written."""
        source = session._loaded.source.flattened()
        with source.view() as data:
            watched = Watched(data, self.outputs)
        options = options.replace(
            ops=[*options.ops, *watched.ops()],
            optimize="none",
            parallel=False,
            cpu_fallback=True,
            memory_pattern=False,
            # A weight that is also watched would be held twice.
            config={**options.config, "session.disable_prepacking": 1},
        )
        edited = source.with_data(watched.model)
        with ortkit.Session(edited, options, runtime=session.runtime) as slow:
            slow.run(accepted(slow, self.feed))
        ends = [watched.main[name] for name in self.outputs if name in watched.main]
        first = _worst(ends, self.kinds)
        return first and _origin(*first)

    def within_saved(
        self, session: ortkit.Session, options: ortkit.SessionOptions
    ) -> NanOrigin | None:
        """In the graph as the engine runs it: optimised, and with its functions inlined."""
        runtime, config = session.runtime, {**options.config, _WEIGHTS_FILE: "weights.bin"}
        kept = {name: each for name, each in vars(options).items() if name not in _APPLIED}
        plain = ortkit.SessionOptions(**kept).replace(optimize="none")
        with tempfile.TemporaryDirectory(prefix="ortkit-") as folder:
            path = Path(folder, "model.onnx")
            # The engine would warn that the file suits only this machine.
            saving = options.replace(save_optimized=path, config=config, log_level="error")
            try:
                ortkit.Session(session._loaded.source, saving, runtime=runtime).close()
            except ortkit.Error:
                if len(session.providers) == 1:
                    raise
                return None  # what a provider has compiled cannot be saved
            with ortkit.Session(path, plain, runtime=runtime) as saved:
                return self.within(saved, plain)


def _overflows_float16(origin: NanOrigin) -> bool:
    first = origin.cause or origin
    return first.source == "node" and first.kind != "nan" and first.type.startswith("float16")


def _origin(value: Value, kind: Kind, reader: Maker | None = None) -> NanOrigin:
    """Go back from a value for as long as what it was made from held the same."""
    while earlier := _passed_on(value, kind):
        reader, (value, kind) = value.maker, earlier
    seen, cause = value.sightings[kind], None
    if kind == "nan" and (infinite := _worst(value.sources, _INFINITIES, seen.time)):
        cause = _origin(*infinite, value.maker)
    maker = value.maker or (reader if value.role == "weight" else None)
    stored = {s.name: s.range for s in value.sources if s.range and s.role != "node"}
    assert value.role != "passed"
    return NanOrigin(
        kind=kind,
        source=value.role,
        value=value.name,
        type=str(seen.type),
        count=seen.found,
        node=maker.name if maker else "",
        op=maker.op if maker else "",
        position=maker.position if maker else None,
        inside=maker.inside if maker else (),
        operands={s.name: r for s in value.sources if (r := (stored | seen.operands).get(s.name))},
        cause=cause,
    )


def _passed_on(value: Value, kind: Kind) -> tuple[Value, Kind] | None:
    """What a node was given, if it did not make this kind itself."""
    if value.maker is None:
        return None
    turns = kind != "nan" and value.maker.op not in _KEEPING_SIGNS
    return _worst(value.sources, (kind, *_INFINITIES * turns), value.sightings[kind].time)


def _worst(
    values: Iterable[Value], kinds: Iterable[Kind], before: float = math.inf
) -> tuple[Value, Kind] | None:
    """The first of the kinds that any of these held, and the one that held it first."""
    watched = list(_watched(values))
    for kind in kinds:
        times = {each: each.sightings[kind].time for each in watched if kind in each.sightings}
        if times and min(times.values()) < before:
            return min(times, key=times.__getitem__), kind
    return None


def _watched(values: Iterable[Value]) -> Iterator[Value]:
    """These, with its sources in place of each that is only passed on."""
    coming = list(values)
    seen = set(coming)
    for value in coming:
        if value.role != "passed":
            yield value
        else:
            coming += (each for each in value.sources if each not in seen)
            seen.update(value.sources)
