"""Several models as one, each fed by those before it."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

import onnx_ir as ir

import ortkit
from ortkit._base import checks
from ortkit._base.files import PathLike
from ortkit._base.wording import listing, no_such, option
from ortkit.analysis.proof import prove
from ortkit.rewrite import checking, files, workshop
from ortkit.rewrite.checking import Feed, Rewritten, Samples
from ortkit.rewrite.editing import dims_of, prune, redirect
from ortkit.rewrite.workshop import Workshop
from ortkit.types import PLACEHOLDERS, Dimension
from ortkit.types.descriptions import may_feed


class _Port(NamedTuple):
    """An input or an output of a part."""

    part: int
    name: str
    is_output: bool


_Size = int | tuple[int, str] | tuple[_Port, int]
"""A number, a part's name for a size, or an axis that has neither."""


def join(
    models: Iterable[Any],
    output: PathLike,
    *,
    connect: Mapping[str, str] | None = None,
    outputs: str | Sequence[str] | None = None,
    samples: Samples = None,
    **options: Any,
) -> Rewritten:
    """Write models and Graphs as one model, which runs them in this order.

    An input is fed by the latest output of its name, or of the name that `connect` gives for it.
    Else it is an input of the whole, shared by all that have it. The outputs of the whole are
    `outputs`, or those that feed nothing. A size that a later part fixes is fixed in the whole.

    The file is kept only if it gives what the parts give one after another, on `samples` or else on
    made-up inputs. Each of `models`, and the options, are as for `quantize`.

    Inner names may repeat. An output whose name an input or a later output has gets a number, as in
    `x_2`. All parts are converted to the highest opset among them. A `Graph` that states none, and
    does not load with the default, follows the models'.
    """
    path, links = checks.path("output", output), checks.mapping_of(checks.text)("connect", connect)
    wanted = checks.optional(checks.tuple_of(checks.text))("outputs", outputs)
    is_several = isinstance(models, Iterable) and not isinstance(models, str | bytes)
    if len(given := list(models) if is_several else []) < 2:
        checks.refuse("models", "a list of two or more", models)
    if wanted == ():
        checks.refuse("outputs", "one name or more", outputs)
    with ExitStack() as held:
        shops = _opened(held, given, path, options)
        # Unoptimised, since the engine fuses nodes across a joint.
        parts = [held.enter_context(shop.untouched(optimize="none")) for shop in shops]
        sources = _wiring(parts, links)
        ends = _ends(parts, sources, wanted)
        model, names = _merged(shops, sources, ends)
        starts = {port: names[port] for port, source in sources.items() if port == source}

        def run_parts(feed: Feed) -> dict[str, Any]:
            values = {port: feed[name] for port, name in starts.items() if name in feed}
            for number, part in enumerate(parts):
                own = {port: source for port, source in sources.items() if port.part == number}
                found = part.run({port.name: values[s] for port, s in own.items() if s in values})
                values |= {_Port(number, name, True): each for name, each in found.items()}
            return {names[each]: values[each] for each in ends}

        with checking.drafting(
            shops[0], model, path, optimize="none", **_operators(shops)
        ) as draft:
            feeds = checking.feeds_for(draft.session, samples, run_parts)
            proven = prove(run_parts, draft.session.run, feeds, "The joined model")
            return Rewritten(**draft.report(proven))


def _opened(
    held: ExitStack, models: list[Any], output: Path, options: Mapping[str, Any]
) -> list[Workshop]:
    """A Graph that states no opset means what it means alone. If it does not load so, it is for
    the stored models' opset, as it is in `Graph.before`."""
    shops: dict[int, Workshop] = {}
    opset = None
    for number in sorted(range(len(models)), key=lambda n: isinstance(models[n], ortkit.Graph)):
        each = models[number]
        forms = [each]
        if isinstance(each, ortkit.Graph) and opset and "" not in each.opsets:
            parts = each.nodes, each.inputs, each.outputs, each.initializers
            forms.append(ortkit.Graph(*parts, opsets={**each.opsets, "": opset}))
        refusals = []
        for form in forms:
            try:
                shops[number] = held.enter_context(workshop.opened(form, output, options))
                break
            except ortkit.Error as error:
                refusals.append(error)
        else:
            refusals[0].add_note(f"That is models[{number}].")
            raise refusals[0]
        if not isinstance(each, ortkit.Graph):
            opset = max(opset or 0, shops[number].model.opset_imports.get("", 0))
    return [shops[number] for number in range(len(models))]


def _operators(shops: list[Workshop]) -> dict[str, Any]:
    """Each part may have brought its own."""
    ops = {id(op): op for shop in shops[1:] for op in shop.options["ops"]}
    libraries = dict.fromkeys(each for shop in shops for each in shop.options["op_libraries"])
    new = [op for key, op in ops.items() if key not in map(id, shops[0].options["ops"])]
    return {"ops": new, "op_libraries": list(libraries)}


def _wiring(parts: list[ortkit.Session], links: Mapping[str, str]) -> dict[_Port, _Port]:
    """For each input of each part: the output that feeds it, or the input that it is one with."""
    sources: dict[_Port, _Port] = {}
    offered: dict[str, _Port] = {}
    later = {name: None for part in parts[1:] for name in part.inputs}
    for name in links.keys() - later.keys():
        raise ortkit.InputError(no_such("input", name, later, "What follows the first model"))
    for number, part in enumerate(parts):
        for name, taken in {**part.inputs, **part.initializers}.items():
            port, wanted = _Port(number, name, False), links.get(name, name) if number else name
            source = offered.get(wanted, port)
            # Two models' weights may well have one name.
            sources[port] = source if name in part.inputs else port
            if sources[port] != port and not may_feed(made := _type_of(parts, source), taken):
                raise ortkit.InputError(
                    f"{wanted!r} is {made} in models[{source.part}], but {name!r} is {taken} in "
                    f"models[{number}]. Put a Graph between them that converts it."
                )
        offered = {name: _Port(number, name, False) for name in part.inputs} | offered
        offered |= {name: _Port(number, name, True) for name in part.outputs}
    for name, wanted in links.items():
        if not any(p.name == name and s.name == wanted and s != p for p, s in sources.items()):
            raise ortkit.InputError(no_such("value", wanted, offered, f"What precedes {name!r}"))
    _refuse_loose(parts, sources)
    return sources


def _type_of(parts: list[ortkit.Session], port: _Port) -> ortkit.ValueType:
    return (parts[port.part].outputs if port.is_output else parts[port.part].inputs)[port.name]


def _refuse_loose(parts: list[ortkit.Session], sources: Mapping[_Port, _Port]) -> None:
    joints = [(source.part, port.part) for port, source in sources.items() if source.is_output]
    for number, part in enumerate(parts):
        if not any(number in joint for joint in joints):
            first, second = parts[max(number - 1, 0) :][:2]
            example = {name: next(iter(first.outputs)) for name in list(second.inputs)[:1]}
            raise ortkit.InputError(
                f"models[{number}] is joined to no other: it takes {listing(part.inputs)} and "
                f"gives {listing(part.outputs)}. An output feeds the later inputs of its name. For "
                f"other names, pass the likes of {option('connect', example)}."
            )


def _ends(
    parts: list[ortkit.Session], sources: Mapping[_Port, _Port], wanted: Sequence[str] | None
) -> list[_Port]:
    made = [_Port(n, name, True) for n, part in enumerate(parts) for name in part.outputs]
    if wanted is None:
        used = set(sources.values())
        return [each for each in made if each not in used]
    latest = {each.name: each for each in made}
    for name in wanted:
        if name not in latest:
            raise ortkit.InputError(no_such("output", name, latest, "The joined model"))
    return [latest[name] for name in dict.fromkeys(wanted)]


def _merged(
    shops: list[Workshop], sources: Mapping[_Port, _Port], ends: list[_Port]
) -> tuple[ir.Model, dict[_Port, str]]:
    """The whole, and its name for each port."""
    models = [shop.model for shop in shops]
    opsets = _one_opset(models)
    ports = {
        _Port(number, each.name or "", is_output): each
        for number, model in enumerate(models)
        for is_output, side in ((False, model.graph.inputs), (True, model.graph.outputs))
        for each in side
    }
    inputs = [ports[port] for port, source in sources.items() if port == source]
    _match_sizes(ports, sources, ends)
    files.name_apart(models, first=[*inputs, *(ports[each] for each in reversed(ends))])
    stand_ins: dict[ir.Value, ir.Value] = {}
    for port, source in sources.items():
        if port != source:  # an input that is also its part's output is handed on
            stand_ins[ports[port]] = stand_ins.get(ports[source], ports[source])
            redirect(ports[port], stand_ins[ports[port]])
    results = [stand_ins.get(ports[each], ports[each]) for each in ends]
    ports |= dict(zip(ends, results, strict=True))

    nodes: list[ir.Node] = []
    weights: list[ir.Value] = []
    for graph in (model.graph for model in models):
        nodes += graph
        weights += graph.initializers.values()
        for side in (graph.inputs, graph.outputs, graph.initializers):
            side.clear()
        graph.remove(list(graph))
    for value in {each for node in nodes for each in node.outputs} - set(results):
        # A dimension's name may mean another size in each part, and the engine would believe it.
        value.shape = value.shape and ir.Shape([None] * len(value.shape))
    whole = ir.Graph(
        inputs,
        list(dict.fromkeys(results)),
        nodes=nodes,
        initializers=weights,
        opset_imports=opsets,
        name="joined",
    )
    metadata = {key: text for model in models for key, text in model.metadata_props.items()}
    version = max(model.ir_version for model in models)
    joined = ir.Model(whole, ir_version=version, producer_name="ortkit", metadata_props=metadata)
    prune(joined)
    return joined, {port: value.name or "" for port, value in ports.items()}


def _match_sizes(
    ports: Mapping[_Port, ir.Value], sources: Mapping[_Port, _Port], ends: list[_Port]
) -> None:
    """Have the whole demand of its inputs what each part did, and no more. Sizes that meet at a
    joint are one, and a name that two parts merely share is not."""
    same: dict[_Size, _Size] = {}

    def find(size: _Size) -> _Size:
        return find(same[size]) if size in same else size

    sizes: dict[_Port, list[_Size]] = {
        port: [
            d if isinstance(d, int) else (port.part, d) if _is_name(d) else (port, axis)
            for axis, d in enumerate(dims_of(value) or ())
        ]
        for port, value in ports.items()
    }
    for port, source in sources.items():
        for pair in zip(sizes[source], sizes[port], strict=False):
            kept, other = sorted(map(find, pair), key=lambda each: not isinstance(each, int))
            # Nothing enforces a number that an output declares, so it narrows no later input.
            if kept != other and not isinstance(other, int) and not isinstance(pair[0], int):
                same[other] = kept

    names: dict[_Size, str] = {}
    for port in [*(port for port, source in sources.items() if port == source), *ends]:
        dims = dims_of(ports[port]) or []
        for axis, size in enumerate(map(find, sizes[port])):
            if not port.is_output and size not in names and _is_name(name := dims[axis]):
                numbered = (f"{name}_{number}" for number in itertools.count(2))
                offers = itertools.chain([name], numbered)
                names[size] = next(each for each in offers if each not in names.values())
            dims[axis] = size if isinstance(size, int) else names.get(size, dims[axis])
        if dims:
            ports[port].shape = ir.Shape(dims)


def _is_name(size: Dimension) -> TypeGuard[str]:
    return isinstance(size, str) and size not in PLACEHOLDERS


def _one_opset(models: list[ir.Model]) -> dict[str, int]:
    """A model has one version of each domain: the highest. Only ONNX's own can be converted."""
    opsets: dict[str, int] = {}
    for model in models:
        prune(model)
        for domain, version in model.opset_imports.items():
            opsets[domain] = max(version, opsets.get(domain, 0))
    for number, model in enumerate(models):
        has_nodes = any(not node.domain for node in model.graph.all_nodes())
        if has_nodes and model.opset_imports[""] < opsets[""]:
            try:
                files.raise_opset(model, opsets[""])
            except ortkit.Error as error:
                error.add_note(f"That is models[{number}]. A Graph's is {option('opsets')}.")
                raise
    return opsets
