"""A tree ensemble's node, of any of its three operators, as the arrays that the kernel plans from.

Whatever is read here is taken out of the model before the engine sees it. So this refuses all that
the engine might, and all that is in doubt. `_native/trees/structure.c` checks the trees' shape.
"""

from typing import NamedTuple

import numpy as np

from ortkit.formats.long_attributes import NOTHING, Attributes, checked_ids, require
from ortkit.formats.onnx import NodeProto
from ortkit.formats.protobuf import Message
from ortkit.types import Array

DOMAIN = "ai.onnx.ml"
REGRESSOR, CLASSIFIER, ENSEMBLE = "TreeEnsembleRegressor", "TreeEnsembleClassifier", "TreeEnsemble"
OPSETS = {REGRESSOR: range(1, 5), CLASSIFIER: range(1, 5), ENSEMBLE: range(5, 6)}

# In the order of the numbers that opset 5 and `forest.h` give them.
_MODES = (b"LEQ", b"LT", b"GTE", b"GT", b"EQ", b"NEQ")
_EQ, _MEMBER, _LEAF = 4, 6, 7
_MODE_NAMED = {b"BRANCH_" + mode: number for number, mode in enumerate(_MODES)} | {b"LEAF": _LEAF}
_MISSING = "nodes_missing_value_tracks_true"
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
# ONNX gives SOFTMAX the number 1 and LOGISTIC 2, but the engine reads them so.
_TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")

_NODE = np.dtype(
    {
        "names": ["value", "column", "yes", "no", "mode", "missing_is_yes"],
        "formats": ["f8", "i4", "i4", "i4", "u1", "u1"],
    },
    align=True,
)
_WEIGHT = np.dtype([("value", "f8"), ("target", "i4")], align=True)


class Ensemble(NamedTuple):
    """`Ensemble` and `Scoring` in `_native/trees/forest.h` explain the fields."""

    nodes: Array
    roots: Array
    weights: Array
    members: Array
    bases: Array
    labels: Array | tuple[bytes, ...] | None
    targets: int
    aggregate: int
    transform: int
    one_sum: bool
    none_negative: bool
    keeps_type: bool
    precision: int


def read(node: Message, opset: int) -> Ensemble:
    """Raises NotUnderstoodError, or MalformedError."""
    op = node.text(NodeProto.op_type)
    require(opset in OPSETS[op], f"opset {opset} does not have its operator")
    attributes = Attributes(node, has_tensors=opset >= 3)
    with np.errstate(invalid="ignore"):  # a signalling NaN, as it is widened
        ensemble = _read_opset_5(attributes) if op == ENSEMBLE else _read_older(attributes, op)
    attributes.require_all_taken()
    return ensemble


def _read_older(attributes: Attributes, op: str) -> Ensemble:
    """Each node has the ids of its tree, of itself and of its children. So has each weight."""
    names, modes = attributes.strings("nodes_modes")
    require(names and _MODE_NAMED.keys() >= set(names), "its nodes have no modes, or unknown ones")
    nodes = np.zeros(count := len(modes), _NODE)
    nodes["mode"] = modes = np.array([_MODE_NAMED[name] for name in names], np.uint8)[modes]
    nodes["value"] = attributes.numbers("nodes_values", count)
    nodes["column"] = attributes.ids("nodes_featureids", count)
    nodes["missing_is_yes"] = attributes.flags(_MISSING, count, optional=True)
    attributes.numbers("nodes_hitrates", count, optional=True)

    trees = attributes.ids("nodes_treeids", count) << 32
    roots = np.flatnonzero(np.diff(trees, prepend=-1)).astype(np.int32)
    require(len(set(trees[roots].tolist())) == len(roots), "the nodes of a tree lie apart")
    find = _Finder(trees | attributes.ids("nodes_nodeids", count, below=count))
    splits = np.flatnonzero(modes != _LEAF)
    for side, name in (("yes", "nodes_truenodeids"), ("no", "nodes_falsenodeids")):
        nodes[side][splits] = find(
            trees[splits] | checked_ids(attributes.ints(name, count)[splits], name)
        )

    prefix = "class" if op == CLASSIFIER else "target"
    values = attributes.numbers(f"{prefix}_weights")
    targets = attributes.ids(f"{prefix}_ids", len(values))
    owners = find(
        attributes.ids(f"{prefix}_treeids", len(values)) << 32
        | attributes.ids(f"{prefix}_nodeids", len(values))
    )
    require((modes[owners] == _LEAF).all(), "a node that is not a leaf has a weight")
    order, ends = np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners, minlength=count))
    leaves = np.flatnonzero(modes == _LEAF)
    nodes["yes"][leaves], nodes["no"][leaves] = np.r_[0, ends][leaves], ends[leaves]

    bases = attributes.numbers("base_values", optional=True).astype(np.float64)
    transform = attributes.choice("post_transform", _TRANSFORMS, "NONE")
    if op == CLASSIFIER:
        labels, aggregate = _labels(attributes), _AGGREGATES.index("SUM")
        width = len(labels)
    else:
        labels, aggregate = None, attributes.choice("aggregate_function", _AGGREGATES, "SUM")
        width = attributes.integer("n_targets", range(1, 2**31))
    two_classes = labels is not None and width == 2
    require(len(bases) in (0, width, two_classes), "its base values are not one for each target")
    one_sum = two_classes and bool((targets == targets[0]).all())
    if two_classes and not one_sum and isinstance(labels, np.ndarray):
        labels = np.arange(2, dtype=np.int64)  # the engine ignores the model's own here
    return Ensemble(
        *(nodes, roots, _weights(values[order], targets[order]), NOTHING, bases, labels),
        *(width, aggregate, transform, one_sum, not (values < 0).any()),
        keeps_type=False,
        precision=attributes.precision,
    )


class _Finder:
    """From the ids of a tree and a node, as one number, to the node's place."""

    def __init__(self, ids: Array) -> None:
        self._order = np.argsort(ids, kind="stable")
        self._sorted = ids[self._order]
        require(np.diff(self._sorted).all(), "two of its nodes have the same id")

    def __call__(self, ids: Array) -> Array:
        places = np.searchsorted(self._sorted[:-1], ids)
        require((self._sorted[places] == ids).all(), "it names a node that it does not have")
        return self._order[places]


def _labels(attributes: Attributes) -> Array | tuple[bytes, ...]:
    if "classlabels_strings" not in attributes:
        return attributes.ints("classlabels_int64s")
    names, places = attributes.strings("classlabels_strings")
    require(b"\0" not in b"".join(names), "a label has a NUL in it")
    return tuple(names[place] for place in places)


def _weights(values: Array, targets: Array) -> Array:
    weights = np.zeros(len(values), _WEIGHT)
    weights["value"], weights["target"] = values, targets
    return weights


def _read_opset_5(attributes: Attributes) -> Ensemble:
    """Splits and leaves are in lists of their own, and a child is a place in one or the other.

    The result has the splits first, and then a leaf for each edge that leads to one.
    """
    modes = attributes.tensor("nodes_modes")
    require(modes.dtype == np.uint8 and modes.max() <= _MEMBER, "it has unknown modes")
    count, weights = len(modes), attributes.floats_in_tensor("leaf_weights")
    targets = attributes.ids("leaf_targetids", len(weights))
    attributes.floats_in_tensor("nodes_hitrates", count, optional=True)
    members = attributes.floats_in_tensor("membership_values", optional=True).astype(np.float64)
    ends = np.flatnonzero(np.isnan(members))
    starts, is_set = np.r_[0, ends + 1], modes == _MEMBER
    fits = len(ends) == is_set.sum() and starts[-1] == len(members) and (starts[:-1] < ends).all()
    require(fits, "its sets are not one for each node that needs one")

    splits = np.zeros(count, _NODE)
    splits["mode"], splits["value"] = modes, attributes.floats_in_tensor("nodes_splits", count)
    splits["column"] = attributes.ids("nodes_featureids", count)
    splits["missing_is_yes"] = attributes.flags(_MISSING, count, optional=True)
    splits["value"][is_set] = starts[:-1]
    children, to_leaf = (
        np.stack([read(f"nodes_{side}{name}", count) for side in ("true", "false")])
        for read, name in ((attributes.ids, "nodeids"), (attributes.flags, "leafs"))
    )
    require((children < np.where(to_leaf, len(weights), count)).all(), "a node's child is missing")
    roots = checked_ids(attributes.ints("tree_roots"), "tree_roots", below=count)
    # Of a root that leads to one leaf both ways, the engine takes the root's number for the leaf's.
    stumps = roots[(to_leaf.all(axis=0) & (children[0] == children[1]))[roots]]
    require((children[0][stumps] == stumps).all(), "a tree is one leaf, with another number")
    splits["column"][stumps] = 0

    chosen = children[to_leaf]
    leaves = np.zeros(len(chosen), _NODE)
    leaves["mode"], leaves["yes"] = _LEAF, np.arange(len(chosen))
    leaves["no"] = leaves["yes"] + 1
    children[to_leaf] = count + leaves["yes"]
    splits["yes"], splits["no"] = children
    nodes = np.concatenate([splits, leaves], dtype=_NODE)
    return Ensemble(
        _with_small_sets_as_chains(nodes, members, starts[:-1], ends),
        *(roots.astype(np.int32), _weights(weights[chosen], targets[chosen]), members, NOTHING),
        labels=None,
        targets=attributes.integer("n_targets", range(targets.max() + 1, 2**31)),
        aggregate=attributes.integer("aggregate_function", range(len(_AGGREGATES)), 1),
        transform=attributes.integer("post_transform", range(len(_TRANSFORMS)), 0),
        one_sum=False,
        none_negative=False,
        keeps_type=True,
        precision=attributes.precision,
    )


def _with_small_sets_as_chains(nodes: Array, members: Array, starts: Array, ends: Array) -> Array:
    """The engine tests a small set with a chain of EQ, and drops a value's fraction for any other.

    A chain's first link takes the place of its set's node, and the rest come last.
    """
    if not len(starts):
        return nodes
    is_large = np.logical_or.reduceat((members < 0) | (members > 30), starts) | (ends - starts > 30)
    places = np.flatnonzero(nodes["mode"] == _MEMBER)[~is_large]
    starts, sizes = starts[~is_large], (ends - starts)[~is_large]
    chain = np.repeat(np.arange(len(places)), sizes)
    link = np.arange(len(chain)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    links = nodes[places[chain]]
    links["mode"], links["value"] = _EQ, members[starts[chain] + link]
    following = len(nodes) + np.cumsum(link > 0)
    links["no"] = np.where(link < sizes[chain] - 1, following, links["no"])
    nodes[places] = links[link == 0]
    return np.concatenate([nodes, links[link > 0]], dtype=_NODE)
