"""Give each random node a `seed` attribute. The C API has no way to seed the engine itself."""

import random
from collections.abc import Collection, Mapping, Sequence

from ortkit.errors import InvalidGraphError, OptionError
from ortkit.formats import encode, functions, outline
from ortkit.formats.onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto
from ortkit.formats.protobuf import Data, Field, Message, field
from ortkit.loading.job import Job

# For each random operator: the type of its seed, and how many inputs it needs to draw at all.
# Dropout draws only with `training_mode`, and had no seed before it had that.
_RANDOM: dict[tuple[str, str], tuple[type[float], int]] = {
    ("", "Bernoulli"): (float, 0),
    ("", "Multinomial"): (float, 0),
    ("", "RandomNormal"): (float, 0),
    ("", "RandomNormalLike"): (float, 0),
    ("", "RandomUniform"): (float, 0),
    ("", "RandomUniformLike"): (float, 0),
    ("", "Dropout"): (int, 3),
    ("com.microsoft", "BiasDropout"): (int, 0),
    ("com.microsoft", "BitmaskBiasDropout"): (int, 0),
    ("com.microsoft", "BitmaskDropout"): (int, 0),
}
_OPS = tuple(op.encode() for _, op in _RANDOM)
_EXACT_IN_FLOAT32 = 2**24


def apply(job: Job, seed: int) -> Job:
    """Seed the random nodes that have no seed of their own."""
    seeds, source = _Seeds(seed), job.source
    with source.view() as data:
        if outline.is_ort_format(data):
            _refuse_random_nodes(data, source.label)
        elif any(outline.every(NodeProto, data, nodes_with=_OPS)):
            try:
                edited = _Editor(Message.of(data), seeds).model()
            except RecursionError:  # not left to the engine, which may overflow its stack
                fault = "a function that calls itself, or graphs that nest too deeply"
                raise InvalidGraphError(f"{source.label} has {fault}.") from None
            source = source.with_data(edited) if seeds.drawn else source
    return job._replace(source=source.with_attributes(seeds.attributes))


def _refuse_random_nodes(data: Data, label: str) -> None:
    """FlatBuffers stores a string between its length and a NUL."""
    for op in _OPS:
        if data.find(len(op).to_bytes(4, "little") + op + b"\0") >= 0:
            error = OptionError(
                f"seed cannot reach the {op.decode()} node of {label}: the ORT format cannot be "
                "edited. Load the original, or pass seed= when you save this one."
            )
            error._unknown = "seed", op.decode()
            raise error


class _Seeds:
    """A different one for each node. They are spread out, because the engine's generator starts
    near 0 from any small seed."""

    def __init__(self, seed: int) -> None:
        self._next = random.Random(seed).random  # the one method that Python promises to keep
        self.drawn: set[int] = set()

    def attributes(
        self, domain: str, op: str, inputs: Sequence[str], present: Collection[str]
    ) -> Mapping[str, float]:
        """What to add to a node."""
        kind, needed = _RANDOM.get((domain, op), (None, 0))
        if kind is None or "seed" in present or (needed and not any(inputs[needed - 1 :])):
            return {}
        while (seed := 1 + int(self._next() * _EXACT_IN_FLOAT32)) in self.drawn:
            pass
        self.drawn.add(seed)
        return {"seed": kind(seed)}


class _Editor:
    """Each call of a random function gets its own copy of it, or all would draw the same numbers.

    `given` names the attributes that the function around a node was called with.
    """

    def __init__(self, model: Message, seeds: _Seeds) -> None:
        self._model, self._seeds = model, seeds
        self._functions = functions.defined_in(model)
        self._copies: list[bytes] = []
        self._not_random: set[tuple[functions.Key, frozenset[str]]] = set()

    def model(self) -> bytes:
        def graph(old: Message) -> bytes:
            return self._nodes(old, GraphProto.node, frozenset())

        edited = self._model.rewritten(ModelProto.graph, graph, merging=False)
        return b"".join([edited, *self._copies])

    def _nodes(self, holder: Message, nodes: Field, given: frozenset[str]) -> bytes:
        return holder.rewritten(nodes, lambda node: self._node(node, given))

    def _node(self, node: Message, given: frozenset[str]) -> bytes:
        present: set[str] = set()

        def graph(old: Message) -> bytes:
            return self._nodes(old, GraphProto.node, given)

        def attribute(old: Message) -> bytes | None:
            name, reference = old.text(AttributeProto.name), old.text(AttributeProto.ref_attr_name)
            if not reference or reference in given:
                present.add(name)
            elif name == "seed":
                return None  # as the engine drops it, which leaves the node without one
            return old.rewritten(AttributeProto.g, graph, merging=False)

        edited = node.rewritten(NodeProto.attribute, attribute)
        key = functions.called_by(node)
        if key in self._functions:
            copy = self._copy(key, frozenset(present))
            return edited + field(NodeProto.op_type, copy) if copy else edited
        inputs = [each.decode() for each in node.children(NodeProto.input)]
        added = self._seeds.attributes(*key[:2], inputs, present).items()
        return edited + b"".join(field(NodeProto.attribute, encode.attribute(*a)) for a in added)

    def _copy(self, key: functions.Key, given: frozenset[str]) -> str | None:
        """The name of a seeded copy of the function; None if it has nothing to seed."""
        if (key, given) in self._not_random:
            return None
        function, before = self._functions[key], len(self._seeds.drawn)
        defaults = function.children(FunctionProto.attribute_proto)
        known = given.union(each.text(AttributeProto.name) for each in defaults)
        edited = self._nodes(function, FunctionProto.node, known)
        if len(self._seeds.drawn) == before:
            self._not_random.add((key, given))
            return None
        name = f"{key[1]}_seeded{len(self._copies)}"
        while (key[0], name, key[2]) in self._functions:
            name += "_"
        self._copies.append(field(ModelProto.functions, edited, field(FunctionProto.name, name)))
        return name
