"""Turn inputs into constants and fix shapes, and take what speed that allows."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

import ortkit
from ortkit._base import checks
from ortkit._base.files import PathLike
from ortkit._base.wording import listing, no_such, option
from ortkit.analysis import compare_outputs, proof
from ortkit.analysis.commands.optimize import quantizable_share
from ortkit.analysis.timing import laps
from ortkit.rewrite import checking, workshop
from ortkit.rewrite.checking import Feed, Rewritten, Samples
from ortkit.rewrite.editing import Editor, dims_of, fix_dims, label_of, prune
from ortkit.rewrite.specializing import convolutions, folding, merging
from ortkit.rewrite.specializing.convolutions import Small
from ortkit.rewrite.workshop import Workshop
from ortkit.types import PLACEHOLDERS, Array

_MOST_POSITIONS = (1, 4, 16)
"""Each is tried: to convert the convolutions with no more output positions, in the whole batch."""

_RACES_TO_WIN, _RACES_TO_LOSE = 2, 3  # noise must not decide what a file holds
_BUSY_NODE = 1e-5  # seconds; twenty times what the engine spends on a node that does nothing
_LEAST_LOSS = 1e-5  # seconds a run; two sessions of one tiny model differ by less, but steadily

_CPU = ("CPUExecutionProvider",)

_shape = checks.tuple_of(checks.optional(checks.integer(0, 2**63 - 1)))


@dataclass(frozen=True)
class Specialization(Rewritten):
    """What `specialize` wrote, and what that gained."""

    bytes_before: int
    """The size of the original."""
    nodes_before: int
    """How many nodes the original has."""
    branches: int
    """How many `If` nodes gave way to one of their branches."""
    convolutions: tuple[str, ...]
    """The names of the convolutions that became matrix products."""
    seconds_before: float
    """The original's time for a run, with both models taking turns."""
    seconds_after: float
    """The new model's time for a run."""
    speedup: float
    """How many times as fast the new model is."""
    quantizable: float
    """The part of a run that `quantize` could shorten, from 0 to 1."""


def specialize(
    model: Any,
    output: PathLike,
    *,
    constants: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    samples: Samples = None,
    **options: Any,
) -> Specialization:
    """Write a copy of the model that serves only these values and shapes of its inputs.

    `constants` gives the values of inputs, which the copy then no longer takes. `shapes` fixes
    shapes, where None leaves a size free. A size that has a name, given by either, is fixed in
    every input. Whatever follows from these is computed now, `If` nodes included, and small
    convolutions become matrix products if that is faster here.

    The file is kept only if it gives the original's results, on `samples` or else on made-up
    inputs. `model` and the options are as for `quantize`.

    Such products, for convolutions of up to 16 output positions, may round differently by about
    1e-6. Fixed shapes let the engine fuse other nodes: where that changes the results or slows the
    model, the shapes stay free and a warning says so.
    """
    path = checks.path("output", output)
    given = checks.mapping_of(lambda _, each: each)("constants", constants)
    sizes = checks.mapping_of(_shape)("shapes", shapes)
    with workshop.opened(model, path, options) as shop, shop.untouched() as original:
        declared = {**original.inputs, **original.initializers}
        values = {name: _converted(shop, name, each, declared) for name, each in given.items()}
        folded, fixed, branches = _folded(shop, values, sizes, declared)
        fixes_sizes = sizes or any(
            each.shape != _tensor_type(name, declared).shape for name, each in values.items()
        )
        if fixes_sizes and original.providers == _CPU:
            _keep_residuals_apart(folded, fixed)

        def run_original(feed: Feed) -> dict[str, Any]:
            return original.run({**feed, **values})

        with _loaded(shop, folded) as plain:
            feed, *_ = feeds = checking.feeds_for(plain, samples, run_original, without=values)
            best, chosen = _fastest(shop, folded, plain, convolutions.find(folded, fixed), feed)
        if sizes and (harm := _harm(shop, best, original, values, feeds)):
            warnings.warn(
                f"The shapes were left free. With fixed ones the engine fuses other nodes, {harm}.",
                stacklevel=2,
            )
            (best, _, branches), chosen = _folded(shop, values, {}, declared), []
        with checking.drafting(shop, best, path) as draft:
            saved, whole = draft.session, {**feed, **values}
            proven = proof.prove(run_original, saved.run, feeds, "The specialised model")
            calls = (lambda: original.run(whole)), (lambda: saved.run(feed))
            before, after, _ = proof.gain(*calls, _is_on_cpu(original))
            return Specialization(
                **draft.report(proven),
                bytes_before=shop.original_bytes,
                nodes_before=checking.count_nodes(shop.model),
                branches=branches,
                convolutions=_labels(folded, chosen),
                seconds_before=before,
                seconds_after=after,
                speedup=before / after,
                quantizable=quantizable_share(saved, feed, draft.file),
            )


def _tensor_type(name: str, declared: Mapping[str, ortkit.ValueType]) -> ortkit.TensorType:
    if name not in declared:
        raise ortkit.InputError(no_such("input", name, declared))
    if not isinstance(kind := declared[name], ortkit.TensorType):
        raise ortkit.InputError(f"Input {name!r} is a {kind}, and only a tensor can be fixed.")
    return kind


def _converted(
    shop: Workshop, name: str, value: Any, declared: Mapping[str, ortkit.ValueType]
) -> Array:
    """As a run would convert or refuse it: by a model that only hands that input back."""
    _tensor_type(name, declared)
    [like] = [each for each in shop.model.graph.inputs if each.name == name]
    port = ir.val(name, type=like.type, shape=like.shape)
    graph = ir.Graph([port], [port], nodes=[], opset_imports={"": 21}, name="constant")
    with shop.session(ir.Model(graph, ir_version=10), providers=None) as session:
        result: Array = session.run({name: value})[name]
    return result


def _folded(
    shop: Workshop,
    values: Mapping[str, Array],
    shapes: Mapping[str, Sequence[int | None]],
    declared: Mapping[str, ortkit.ValueType],
) -> tuple[ir.Model, folding.Shapes, int]:
    editor = Editor(shop.model)
    _fix_inputs(shop, editor.model, values, shapes, declared)
    fixed, branches = folding.fold(shop, editor)
    return editor.finished(), fixed, branches


def _fix_inputs(
    shop: Workshop,
    model: ir.Model,
    values: Mapping[str, Array],
    shapes: Mapping[str, Sequence[int | None]],
    declared: Mapping[str, ortkit.ValueType],
) -> None:
    ports = {each.name: each for each in model.graph.inputs}
    named: dict[str, int] = {}
    for name, shape in [*shapes.items(), *((name, each.shape) for name, each in values.items())]:
        kind, port = _tensor_type(name, declared), ports[name]
        own = [None] * len(shape) if (dims := dims_of(port)) is None else dims
        pairs = list(zip(own, shape, strict=False))
        if len(own) != len(shape) or any(
            isinstance(old, int) and new not in (old, None) for old, new in pairs
        ):
            known = ortkit.TensorType(kind.dtype, own)
            raise ortkit.InputError(f"Input {name!r} is {known}, so it cannot be {list(shape)}.")
        port.shape = ir.Shape(old if new is None else new for old, new in pairs)
        named = {old: new for old, new in pairs if isinstance(old, str) and new is not None} | named
    fix_dims(model, {name: size for name, size in named.items() if name not in PLACEHOLDERS})
    for name, numbers in values.items():
        model.graph.inputs.remove(port := ports[name])
        port.const_value = shop.store(numbers)
        model.graph.register_initializer(port)


def _keep_residuals_apart(model: ir.Model, shapes: folding.Shapes) -> None:
    """Once it knows their shapes, the engine fuses an Add with the layer normalisation after it.
    On a CPU that is slower, and rounds differently. It leaves a Sum alone."""
    for node in model.graph.all_nodes():
        if node.op_identifier()[:2] != ("", "Add") or model.opset_imports[""] < 8:
            continue
        shape = shapes.get(node.outputs[0], ())
        is_alike = len(shape) == 3 and all(
            each and shapes.get(each) == shape for each in node.inputs
        )
        if is_alike and _is_normalised(node.outputs[0]):
            node.op_type = "Sum"


def _is_normalised(value: ir.Value) -> bool:
    """By one node, or spelled out as a division by a root. So it is a float, as Sum demands."""
    readers = {each.op_type: each for each in value.consumers()}
    if not readers.keys() >= {"ReduceMean", "Sub"}:
        return "LayerNormalization" in readers
    divisions = [each for each in readers["Sub"].outputs[0].consumers() if each.op_type == "Div"]
    return any(each.op_type == "Sqrt" for node in divisions for each in node.predecessors())


def _loaded(shop: Workshop, model: ir.Model) -> ortkit.Session:
    try:
        return shop.session(model)
    except ortkit.Error as error:
        error.add_note("Nothing was written. These shapes and constants may not suit the model.")
        if left := [label_of(node) for node in model.graph.all_nodes() if node.op_type == "If"]:
            error.add_note(
                f"The engine wants them to suit both branches of {listing(left, 3)}. If an input "
                f"chooses the branch, give its value with {option('constants')}."
            )
        raise


def _tightened(shop: Workshop, model: ir.Model, chosen: list[Small]) -> ir.Model:
    editor = Editor(model)
    for each in chosen:
        convolutions.convert(shop, editor, each)
    prune(editor.model)
    merging.merge(editor, folding.fold(shop, editor)[0])
    return editor.finished()


def _fastest(
    shop: Workshop, model: ir.Model, plain: ortkit.Session, small: list[Small], feed: Feed
) -> tuple[ir.Model, list[Small]]:
    """The model to write, and its converted convolutions. Each bolder form must clearly beat the
    best so far. Whole models are timed: a change can cost the engine a fusion, or a layout."""
    choices = [[each for each in small if each.positions <= most] for most in _MOST_POSITIONS]
    if min(laps(lambda: plain.run(feed), runs=5)) > checking.count_nodes(model) * _BUSY_NODE:
        choices = [each for each in choices if each]  # fewer nodes alone could win only by chance
    best: tuple[ir.Model, list[Small]] = model, []
    leader = plain
    for choice in {len(each): each for each in choices}.values():
        try:
            rival = shop.session(tightened := _tightened(shop, model, choice))
        except ortkit.Error:  # a provider may have no kernel for a new node
            continue
        if _beats(rival, leader, feed):
            leader, rival, best = rival, leader, (tightened, choice)
        rival.close()
    leader.close()
    return best


def _beats(rival: ortkit.Session, best: ortkit.Session, feed: Feed) -> bool:
    """Sums in another order round differently, which a later node may magnify."""
    expected = best.run(feed)
    steady, found = (compare_outputs(each.run(feed), expected).outputs for each in (best, rival))
    if any(steady[name].agree and not found[name].agree for name in expected):
        return False
    calls = (lambda: best.run(feed)), (lambda: rival.run(feed))
    return all(proof.gain(*calls, _is_on_cpu(best)).clear for _ in range(_RACES_TO_WIN))


def _harm(
    shop: Workshop, model: ir.Model, original: ortkit.Session, values: Feed, feeds: list[Feed]
) -> str | None:
    """What is wrong with this model, if anything. One that quantises as it runs magnifies the
    least change in rounding."""
    feed, whole = feeds[0], {**feeds[0], **values}
    with shop.session(model) as session:
        try:
            proof.prove(lambda each: original.run({**each, **values}), session.run, feeds, "It")
        except ortkit.FailError:
            return "and this model's results change"
        calls = (lambda: session.run(feed)), (lambda: original.run(whole))
        races = (proof.gain(*calls, _is_on_cpu(original)) for _ in range(_RACES_TO_LOSE))
        is_slower = all(each.clear and each.before - each.after > _LEAST_LOSS for each in races)
    return "and this model gets slower" if is_slower else None


def _is_on_cpu(session: ortkit.Session) -> bool:
    """Whether the thread that calls `run` does the work, or a share of it. A Python op may wait."""
    return session.providers == _CPU and not (session.options.parallel or session.options.ops)


def _labels(model: ir.Model, chosen: list[Small]) -> tuple[str, ...]:
    keys = {each.key for each in chosen}
    return tuple(label_of(n) for n in model.graph.all_nodes() if keys & {o.name for o in n.outputs})
