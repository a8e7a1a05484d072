"""The part of a model that lies between some of its values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

import ortkit
from ortkit._base import checks
from ortkit._base.files import PathLike
from ortkit._base.wording import listing, option, suggestion
from ortkit.analysis.proof import Proof, prove
from ortkit.rewrite import checking, workshop
from ortkit.rewrite.checking import Feed, Rewritten, Samples
from ortkit.rewrite.editing import Editor, dims_of, redirect

_names = checks.optional(checks.tuple_of(checks.text))


def extract(
    model: Any,
    output: PathLike,
    *,
    inputs: str | Sequence[str] | None = None,
    outputs: str | Sequence[str] | None = None,
    samples: Samples = None,
    **options: Any,
) -> Rewritten:
    """Write the part of the model that computes `outputs` from `inputs`, with its weights alone.

    Both name any values of the main graph. By default they are the model's own outputs, and those
    of its inputs that the part needs. The file is kept only if it gives the values that the whole
    model has there, on `samples` for the whole model or else on made-up inputs. `model` and the
    options are as for `quantize`.
    """
    path, starts = checks.path("output", output), _names("inputs", inputs)
    ends = _names("outputs", outputs)
    for keyword, names in (("inputs", starts or ()), ("outputs", ends or ())):
        if len(set(names)) < len(names):
            checks.refuse(keyword, "names that differ", names)
    if ends == ():
        checks.refuse("outputs", "one name or more", outputs)
    with workshop.opened(model, path, options) as shop:
        _forget_ones(shop.model)
        ends = ends or tuple(each.name or "" for each in shop.model.graph.outputs)
        part, exposing = (
            _cut(shop.model, starts, ends),
            _exposing(shop.model, [*(starts or ()), *ends]),
        )
        with shop.session(exposing, optimize="basic") as simplified:  # it infers more so
            inferred = dict(simplified.outputs)
        # Unoptimised, since the engine fuses other nodes on each side of a cut.
        with shop.session(exposing, optimize="none") as whole:
            feeds = checking.feeds_for(whole, samples, whole.run)
            _declare(part, shop.model, inferred, whole.run(feeds[0]))
            with checking.drafting(shop, part, path, optimize="none") as draft:
                return Rewritten(**draft.report(_proof(whole, draft.session, feeds)))


def _forget_ones(model: ir.Model) -> None:
    """A model whose batch was freed after its export still notes a size of 1 for its inner values.
    A run on one row would not refute that, and the engine infers a true 1 again."""
    for value in (each for node in model.graph for each in node.outputs):
        if (dims := dims_of(value)) and not value.is_graph_output():
            value.shape = ir.Shape(None if size == 1 else size for size in dims)


def _proof(whole: ortkit.Session, part: ortkit.Session, feeds: list[Feed]) -> Proof:
    def run_whole(feed: Feed) -> dict[str, Any]:
        found = whole.run(feed)
        return {name: found[name] for name in part.outputs}

    def run_part(feed: Feed) -> dict[str, Any]:
        known, taken = {**feed, **whole.run(feed)}, {*part.inputs, *part.initializers}
        return part.run({name: each for name, each in known.items() if name in taken})

    return prove(run_whole, run_part, feeds, "The part")


def _values(model: ir.Model, names: Sequence[str]) -> list[ir.Value]:
    known = ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)
    for name in names:
        if name not in known:
            raise ortkit.InputError(_unknown(model, name, known))
    return [known[name] for name in names]


def _unknown(model: ir.Model, name: str, known: Mapping[str, ir.Value]) -> str:
    for node in model.graph.all_nodes():
        made = [each.name for each in node.outputs if each.name]
        if name in made:
            return f"The value {name!r} is inside an If, Loop or Scan, where no cut can be made."
        if name == node.name:
            return f"{name!r} is a node, and a cut is made at values. It computes {listing(made)}."
    return f"The model has no value {name!r}.{suggestion(name, known)}"


def _exposing(model: ir.Model, names: Sequence[str]) -> ir.Model:
    """With these values as outputs too."""
    copy = model.clone()
    for value in dict.fromkeys(_values(copy, names)):
        if not value.is_graph_output():
            value.shape = value.shape if value.producer() is None else None  # it may be stale
            copy.graph.outputs.append(value)
    return copy


def _cut(model: ir.Model, starts: Sequence[str] | None, ends: Sequence[str]) -> ir.Model:
    editor = Editor(model)
    graph, results = editor.model.graph, _values(editor.model, ends)
    fed = {old: _as_input(editor, old) for old in _values(editor.model, starts or ())}
    own = [each for each in graph.inputs if each not in fed]
    graph.outputs.clear()
    graph.outputs.extend(fed.get(each, each) for each in results)
    graph.inputs.clear()
    graph.inputs.extend([*fed.values(), *own])
    editor.finished()
    for each in own:
        if not (each.uses() or each.is_graph_output()):
            graph.inputs.remove(each)
    unlisted = [each.name for each in own if each.is_graph_input() and not each.is_initializer()]
    if starts is not None and unlisted:
        raise ortkit.InputError(
            f"To compute {listing(ends)}, the part also needs {listing(unlisted)}. Add that to "
            f"{option('inputs')}, or values that are computed from it."
        )
    return editor.finished()


def _as_input(editor: Editor, old: ir.Value) -> ir.Value:
    """A new value takes the name, as the old one's node may have other outputs that are needed."""
    if old.is_graph_input() and not old.is_initializer():
        return old
    name, old.name = old.name, editor.name(f"{old.name}/cut")
    redirect(old, new := ir.Value(name=name))
    if old.is_graph_input():
        editor.model.graph.inputs.remove(old)
    return new


def _declare(
    part: ir.Model, whole: ir.Model, inferred: Mapping[str, ortkit.ValueType], seen: Feed
) -> None:
    """Give each new end the type that the engine inferred, and else the rank that a run showed."""
    declared = {each.name for each in (*whole.graph.inputs, *whole.graph.outputs)}
    for value in (*part.graph.inputs, *part.graph.outputs):
        name = value.name or ""
        if name in declared and (value.type or value.meta):
            continue
        kind, is_sequence = inferred[name], isinstance(inferred[name], ortkit.SequenceType)
        if isinstance(kind, ortkit.SequenceType):
            kind = kind.element
        if not isinstance(kind, ortkit.TensorType):
            raise ortkit.UnsupportedError(
                f"{name!r} is a {inferred[name]}. A cut can be made only at a tensor, or at a "
                "sequence of them."
            )
        element = ir.TensorType(ir.DataType.from_numpy(kind.dtype))
        if is_sequence:
            value.type, value.shape = ir.SequenceType(element), None
            continue
        shape = np.shape(seen[name])
        fits = kind.shape is not None and kind.accepts_shape(shape)
        value.type, value.shape = (
            element,
            ir.Shape(kind.shape or () if fits else [None] * len(shape)),
        )
