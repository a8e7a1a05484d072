"""Tree ensembles as ONNX models: random ones with edge values, or from trees written by hand."""

import platform
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from support import assert_same, models, need

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
ON_X86 = platform.machine() in ("x86_64", "AMD64")
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
EDGES = [0.0, -0.0, np.inf, -np.inf, 1e-45, -1e-45, 3.4028235e38, -3.4028235e38, 2.0**24, 2.0**31]


@dataclass(eq=False)
class Leaf:
    weights: list[tuple[int, float]]


@dataclass(eq=False)
class Split:
    mode: str
    column: int
    value: Any
    """A threshold, or the list of a MEMBER."""
    yes: "Split | Leaf"
    no: "Split | Leaf"
    missing: bool = False


def nodes_of(root):
    """Each once, although the links of a chain share their `yes`."""
    found, pending = {}, [root]
    while pending:
        if (each := pending.pop()) not in found:
            found[each] = len(found)
            pending += [each.no, each.yes] if isinstance(each, Split) else []
    return found


def older_attributes(trees, prefix="target", dtype=None):
    """Of a regressor or classifier. With a `dtype`, the numbers are tensors, as from opset 3."""
    lists = {}

    def add(**items):
        for name, item in items.items():
            lists.setdefault(name, []).append(item)

    for number, root in enumerate(trees):
        ids = nodes_of(root)
        for each, own in ids.items():
            add(nodes_treeids=number, nodes_nodeids=own)
            if isinstance(each, Split):
                add(nodes_modes=f"BRANCH_{each.mode}", nodes_values=float(each.value))
                add(nodes_featureids=each.column, nodes_missing_value_tracks_true=int(each.missing))
                add(nodes_truenodeids=ids[each.yes], nodes_falsenodeids=ids[each.no])
                continue
            add(nodes_modes="LEAF", nodes_values=0.0, nodes_featureids=0)
            add(nodes_missing_value_tracks_true=0, nodes_truenodeids=0, nodes_falsenodeids=0)
            for target, weight in each.weights:
                row = {"treeids": number, "nodeids": own, "ids": target, "weights": float(weight)}
                add(**{f"{prefix}_{name}": item for name, item in row.items()})
    for name in ("nodes_values", f"{prefix}_weights") if dtype else ():
        lists[f"{name}_as_tensor"] = tensor(lists.pop(name), dtype)
    return lists


def opset_5_attributes(trees, dtype):
    nodes = [each for root in trees for each in nodes_of(root)]
    splits, leaves = ([each for each in nodes if isinstance(each, k)] for k in (Split, Leaf))
    place = {each: index for kind in (splits, leaves) for index, each in enumerate(kind)}
    members = [x for each in splits if each.mode == "MEMBER" for x in (*each.value, np.nan)]
    return {
        "tree_roots": [place[root] for root in trees],
        "nodes_modes": tensor([MODES.index(each.mode) for each in splits], "uint8"),
        "nodes_splits": tensor([0 if s.mode == "MEMBER" else s.value for s in splits], dtype),
        "nodes_featureids": [each.column for each in splits],
        "nodes_missing_value_tracks_true": [int(each.missing) for each in splits],
        "nodes_truenodeids": [place[each.yes] for each in splits],
        "nodes_falsenodeids": [place[each.no] for each in splits],
        "nodes_trueleafs": [int(isinstance(each.yes, Leaf)) for each in splits],
        "nodes_falseleafs": [int(isinstance(each.no, Leaf)) for each in splits],
        "leaf_targetids": [each.weights[0][0] for each in leaves],
        "leaf_weights": tensor([each.weights[0][1] for each in leaves], dtype),
        **({"membership_values": tensor(members, dtype)} if members else {}),
    }


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


def proto(op, attributes, *, dtype="float32", opset=3, shape=("rows", None), inner=False):
    """`inner` puts a node in front, so that the file does not say what type the trees get."""
    outputs = [models.tensor("scores", dtype if op == "TreeEnsemble" else "float32")]
    if op == "TreeEnsembleClassifier":
        label = object if "classlabels_strings" in attributes else "int64"
        outputs.insert(0, models.tensor("label", label))
    names = [each.name for each in outputs]
    nodes = [helper.make_node("Identity", ["x"], ["same"])] * inner
    source = "same" if inner else "x"
    nodes.append(helper.make_node(op, [source], names, "trees", domain="ai.onnx.ml", **attributes))
    x = models.tensor("x", dtype, shape)
    return models.proto(nodes, [x], outputs, domains={"ai.onnx.ml": opset})


def stumps(count=3):
    """Tree n adds 2**n where column n % 2 is above n."""
    return [Split("LEQ", n % 2, n, Leaf([(0, 0)]), Leaf([(0, 2**n)])) for n in range(count)]


def regressor(trees=None, *, opset=1, **keywords):
    attributes = {"n_targets": 1, **older_attributes(trees or stumps())}
    return proto("TreeEnsembleRegressor", attributes, opset=opset, **keywords)


@dataclass
class Case:
    """A random ensemble, and rows that fall on and around its thresholds."""

    seed: int
    model: Any = field(init=False, repr=False)

    def __post_init__(self):
        self.random = random = np.random.default_rng(self.seed)
        pick = self._pick
        self.op = "TreeEnsemble" + pick(["Regressor", "Classifier", "Classifier", ""])
        self.newest, self.classifies = self.op == "TreeEnsemble", self.op.endswith("Classifier")
        self.dtype = pick(["float32"] * 3 + ["float64"] + ["int32", "int64"] * self.classifies)
        self.opset = 5 if self.newest else pick([1, 3])
        self.real = "float64" if self.dtype == "float64" and self.opset > 1 else "float32"
        self.columns, self.targets = pick([1, 2, 5]), pick([1, 1, 2, 2, 3, 5, 9])
        self.targets += self.classifies and self.targets == 1
        spread = random.normal(size=pick([3, 30, 400])) * pick([1, 1, 50, 1e-40, 1e30])
        spread = pick([spread, spread, spread**3 if abs(spread).max() < 1e9 else spread])
        self.values = np.array([*spread, *EDGES[: pick([0, 2, 10])], *range(-1, 4)], self.real)
        self.modes = pick([MODES[:1], MODES[1:2], MODES[:4], MODES, MODES[4:]])
        self.missing, self.positive = pick([0, 0.5, 1]), pick([False, True])
        self.spread = pick(["by tree", "first", "all", "some"])
        leaves = pick([2, 5, 5, 20, 20, 70, 300])
        count = pick([1, 3, 9, 19]) if leaves < 300 else pick([1, 2])
        trees = [self._tree(n, random.integers(1 + self.newest, leaves + 1)) for n in range(count)]
        keywords = {"dtype": self.dtype, "opset": self.opset, "inner": pick([False, True])}
        shape = pick([("rows", self.columns), (None, None), None])
        self.model = proto(self.op, self._attributes(trees), shape=shape, **keywords)

    def _pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def _leaf(self, tree):
        some = self.random.permutation(self.targets)[: self.random.integers(1, self.targets + 1)]
        by_spread = {"by tree": [tree % self.targets], "first": [0], "all": range(self.targets)}
        targets = list(map(int, by_spread.get(self.spread, some)))
        if self.newest:
            targets = [self._pick(targets)]
        weights = self.random.normal(size=len(targets)) * self._pick([0.3] * 20 + [0, 1e-8, 60])
        return Leaf(list(zip(targets, abs(weights) if self.positive else weights, strict=True)))

    def _tree(self, tree, leaves):
        if leaves == 1:
            return self._leaf(tree)
        pick, left = self._pick, int(self.random.integers(1, leaves))
        yes, no = self._tree(tree, left), self._tree(tree, leaves - left)
        mode, column = pick(self.modes), int(self.random.integers(self.columns))
        missing = self.random.random() < self.missing
        if mode != "MEMBER":
            return Split(mode, column, pick(self.values), yes, no, missing)
        members = self.random.choice(pick([6, 31, 70]), pick([1, 2, 5]), False) - pick([0, 0, 3])
        if self.newest:
            return Split(mode, column, members.tolist(), yes, no, missing)
        copies = left < 3 and pick([False, True])
        for member in members:
            no = Split("EQ", column, member, _copy(yes) if copies else yes, no, missing)
        return no

    def _attributes(self, trees):
        aggregate, transform = self._pick(AGGREGATES + ("SUM",) * 3), self._pick(TRANSFORMS)
        self.may_differ_on_arm = transform == "PROBIT" or (self.newest and "MEMBER" in self.modes)
        if self.newest:
            return opset_5_attributes(trees, self.real) | {
                "n_targets": self.targets,
                "aggregate_function": AGGREGATES.index(aggregate),
                "post_transform": TRANSFORMS.index(transform),
            }
        typed = self.real if self.real == "float64" or (self.opset > 1 and self.seed % 2) else None
        attributes = older_attributes(trees, "class" if self.classifies else "target", typed)
        two_classes = self.classifies and self.targets == 2
        # Where no leaf scores the second class, the engine can leave its score unwritten.
        both_scored = self.spread == "all" or (self.spread == "by tree" and len(trees) > 1)
        if transform != "PROBIT" or both_scored or not two_classes:
            attributes["post_transform"] = transform
        one_for_two = [1] * (two_classes and (both_scored or self.spread == "first"))
        if count := self._pick([0, self.targets, *one_for_two]):
            bases = self.random.normal(size=count) * self._pick([0.5, 0.5, 0])
            attributes |= (
                {"base_values_as_tensor": tensor(bases, typed)} if typed else {"base_values": bases}
            )
        if not self.classifies:
            return attributes | {"n_targets": self.targets, "aggregate_function": aggregate}
        labels = self._pick([range(self.targets), range(70, 70 - 7 * self.targets, -7)])
        if self._pick([False, False, True]):
            return attributes | {"classlabels_strings": [f"é{label}" for label in labels]}
        return attributes | {"classlabels_int64s": list(labels)}

    def rows(self, count):
        with np.errstate(all="ignore"):
            near = self.values.astype("float64" if self.dtype == "float64" else "float32")
            near = [near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf)]
            pools = [np.concatenate(near), np.arange(-4, 72, 0.5), [*EDGES, np.nan, -np.nan] * 2]
            shape = (count, self.columns)
            choices = [self.random.choice(pool, shape) for pool in (pools[0], *pools)]
            rows = np.choose(self.random.integers(len(choices), size=shape), choices)
            if self.dtype.startswith("int"):  # past 2**24, neighbours are one float
                rows = np.nan_to_num(rows).clip(-(2**30), 2**30) + self.random.integers(
                    -1, 2, shape
                )
            return rows.astype(self.dtype)


def _copy(tree):
    if isinstance(tree, Leaf):
        return Leaf(tree.weights)
    return Split(tree.mode, tree.column, tree.value, _copy(tree.yes), _copy(tree.no), tree.missing)


def official(model):
    """The reference: the official package on one thread."""
    onnxruntime = need("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def on_kernel(session):
    """How many of the session's tree ensembles run on ortkit's kernel."""
    return session._loaded.session.trees.fast


def assert_exact(session, reference, feed):
    for ours, theirs in zip(session.run(feed).values(), reference.run(None, feed), strict=True):
        if isinstance(theirs, list):
            assert ours == theirs
        elif platform.system() == "Windows" and theirs.dtype.kind == "f":
            # The sign of a NaN follows the order in which a compiler puts operands.
            assert_same(*(np.where(np.isnan(each), np.nan, each) for each in (ours, theirs)))
        else:
            assert_same(ours, theirs)
