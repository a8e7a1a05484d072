"""Run a model's tree ensembles on ortkit's own kernel.

Each node that the kernel can take is planned, and replaced by a custom op that names its plan. The
engine then never parses the trees. If the edited model does not load, the original is loaded in
its place, so any refusal is the engine's own.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from ortkit._native import COMPILED, native
from ortkit.capi import messages
from ortkit.capi.cdata import encode as c_text, ffi
from ortkit.errors import Error
from ortkit.formats import encode, outline, trees
from ortkit.formats.long_attributes import NotUnderstoodError, require
from ortkit.formats.onnx import AttributeProto, GraphProto, ModelProto, NodeProto, ValueInfoProto
from ortkit.formats.protobuf import Data, MalformedError, Message, encode_text
from ortkit.handle import Handle
from ortkit.loading.engine_options import threads_of
from ortkit.loading.job import TREES_DOMAIN, Create, EngineSession, Job, TreeUse
from ortkit.loading.weights import PREPACKED_KEY, needed
from ortkit.types import TensorType, elements

_FLOAT, _DOUBLE, _INT32, _INT64, _STRING = (
    elements.element_of(name).onnx_number for name in ("float32", "float64", "int32", "int64", "O")
)
_EACH = "Each tree ensemble"
_MARK = trees.ENSEMBLE.encode()  # the name of each of the three operators starts so
_FIRST_API = 17  # the first that lends an op the session's threads
_FIRST_API_WITH_OPSET_5 = 21
_NODE_FIELDS = {NodeProto.input, NodeProto.output, NodeProto.name, NodeProto.op_type}
_NODE_FIELDS |= {NodeProto.attribute, NodeProto.doc_string, NodeProto.domain}


class Method(NamedTuple):
    """For tests of the kernel's other paths: `Method` in `_native/trees/forest.h`."""

    level: int = 1
    sliced_from: int = 0


METHOD = Method()


class _Op(NamedTuple):
    name: str
    inputs: tuple[int, ...]
    """The types that the engine has a kernel for."""
    label: int = 0


_REGRESSOR = _Op("OrtkitTreeEnsembleRegressor", (_FLOAT, _DOUBLE))
_ENSEMBLE = _Op("OrtkitTreeEnsemble", (_FLOAT, _DOUBLE))
_CLASSIFIER = _Op("OrtkitTreeEnsembleClassifier", (_FLOAT, _DOUBLE, _INT32, _INT64), _INT64)
_STRING_CLASSIFIER = _Op("OrtkitTreeEnsembleStringClassifier", _CLASSIFIER.inputs, _STRING)


def create(job: Job, create: Create) -> EngineSession:
    """Have `create` load the model with the kernel in it, or else as it is."""
    edit = _Edit(job)
    with job.source.view() as data:
        edited = edit.model(data)
    session = None if edited is None else edit.load(edited, create)
    del edited
    if session is None:
        return create(job)._replace(trees=TreeUse(reasons=tuple(edit.reasons)))
    # What is saved must be ordinary ONNX, so that takes a load of its own. It comes second, since
    # it may replace the files that the model reads.
    if job.save_to:
        try:
            create(job._replace(options=job.options.replace(profile=None))).handle.close()
        except BaseException:
            session.handle.close()
            raise
    return session._replace(trees=TreeUse(edit.planned, tuple(edit.reasons), tuple(edit.loosened)))


class _Edit:
    """One model's tree ensembles, planned as they are taken out of it."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._ops: dict[_Op, None] = {}
        self.planned = 0
        self.reasons: list[str] = []
        self.loosened: list[str] = []

    def explain(self, what: str, reason: object) -> None:
        self.reasons.append(f"{what} stays with the engine: {reason}.")
        messages.logger().info("%s", self.reasons[-1])

    def model(self, data: Data) -> bytes | None:
        """None if no node is to be replaced."""
        job = self._job
        with suppress(MalformedError, RecursionError):  # the load will explain those
            if reason := next(self._obstacles(data), None):
                self.explain(_EACH, reason)
                return None
            self._opset = outline.opsets(data)[trees.DOMAIN]
            self.forests = native.Forests(job.env.engine, threads_of(job.env, job.options), *METHOD)
            edited = Message.of(data).rewritten(ModelProto.graph, self._graph)
            if any(each.holds(_MARK) for each in Message.of(data).children(ModelProto.functions)):
                self.explain("A tree ensemble", "it is in a function")
            if self._ops:
                if loose := self._single_labels(edited):
                    edited, self.loosened = _without_shapes(edited, loose), list(loose)
                return edited + encode.opset_imports({TREES_DOMAIN: 1})
        return None

    def _obstacles(self, data: Data) -> Iterator[str]:
        options = self._job.options
        if not COMPILED:
            yield "ortkit's kernel is part of the compiled path, which is not in use"
        if self._job.env.api.version < _FIRST_API:
            yield f"ortkit's kernel needs runtime 1.{_FIRST_API} or later"
        if outline.is_ort_format(data):
            yield "the model is in ORT format"
        if options.config.get("session.set_denormal_as_zero") == "1":
            yield "the session flushes denormals"
        if options.config.get("ep.context_enable") == "1":
            yield "the session writes a compiled model, which must not depend on ortkit"
        if any(each.compiled for each in needed(self._job)):
            yield "a provider looks for its compiled code beside the model's own file"
        if options._python_before_cpu:
            yield "a provider in Python must be offered the model's own nodes"
        if any(op.domain == trees.DOMAIN for op in options.ops):
            yield f"the session has ops of its own for {trees.DOMAIN}"
        if any(outline.every(NodeProto, data, nodes_with=TREES_DOMAIN.encode())):
            yield f"the model uses the name {TREES_DOMAIN!r}"

    def _graph(self, graph: Message) -> bytes:
        return graph.rewritten(GraphProto.node, self._node)

    def _node(self, node: Message) -> bytes:
        if not node.holds(_MARK):
            return node.read()
        if not _is_tree(node):
            return node.rewritten(
                NodeProto.attribute, lambda each: each.rewritten(AttributeProto.g, self._graph)
            )
        try:
            return self._planned(node)
        except NotUnderstoodError as reason:
            name = node.text(NodeProto.name) or node.text(NodeProto.output)
            self.explain(f"The {node.text(NodeProto.op_type)} {name[:200]!r}", reason)
            return node.read()

    def _planned(self, node: Message) -> bytes:
        if node.text(NodeProto.op_type) == trees.ENSEMBLE:
            require(self._job.env.api.version >= _FIRST_API_WITH_OPSET_5, "the runtime lacks it")
        require(dict(node.fields()).keys() <= _NODE_FIELDS, "it has fields that are not known")
        ensemble = trees.read(node, self._opset)
        op = _op_for(ensemble)
        inputs, outputs = (
            [name.decode() for name in node.children(side)]
            for side in (NodeProto.input, NodeProto.output)
        )
        counts = (len(inputs), len(outputs)) == (1, 2 if op.label else 1)
        require(counts and all(inputs + outputs), "it has other inputs or outputs than usual")
        # Only the engine knows the type of an inner value. A wrong guess costs a second plan.
        element = ensemble.precision or _FLOAT
        if isinstance(declared := self._job.declared.get(inputs[0]), TensorType):
            element = elements.element_of(declared.dtype).onnx_number
            require(declared.shape is None or len(declared.shape) == 2, "its input is not a matrix")
            require(element in op.inputs, "the engine has no kernel for the type of its input")
        number = self.forests.add(ensemble, element)
        if isinstance(number, str):
            raise NotUnderstoodError(number)
        self._ops[op] = None
        self.planned += 1
        name = node.text(NodeProto.name)
        return encode.node(
            op.name, inputs, outputs, {"forest": number}, domain=TREES_DOMAIN, name=name
        )

    def _single_labels(self, data: bytes) -> dict[str, TensorType]:
        """onnxmltools declares a LightGBM classifier's labels as [1], and the engine would log a
        warning for every larger batch. That takes longer than the trees do.

        These are the outputs of that kind whose shape the engine would put to no other use.
        """
        job = self._job
        tensors = {n: t for n, t in job.declared.items() if isinstance(t, TensorType)}
        firsts = [each.shape[0] for each in tensors.values() if each.shape]
        fixed = job.options.dims or job.options.denoted_dims
        fixed_rows = fixed or any(isinstance(first, int) and first != 1 for first in firsts)
        if not any(op.label for op in self._ops) or (self._infers_shapes and fixed_rows):
            return {}
        found = {
            name: each
            for value in outline.in_main_graph(data, GraphProto.output)
            if (each := tensors.get(name := value.text(ValueInfoProto.name)))
            and each.shape == (1,)
            and each.dtype.kind in "iO"
        }
        for node in outline.every(NodeProto, data, nodes_with=tuple(map(encode_text, found))):
            for used in node.children(NodeProto.input):
                found.pop(used.decode(), None)
        return found

    @property
    def _infers_shapes(self) -> bool:
        """ONNX infers none for the first version of the operators."""
        return self._opset >= 3

    def load(self, edited: bytes, create: Create) -> EngineSession | None:
        """None if the engine refuses it. This load saves nothing."""
        job, domain = self._job, self._register()
        config = {key: each for key, each in job.options.config.items() if key != PREPACKED_KEY}
        job = job._replace(options=job.options.replace(config=config), save_to=None)
        try:
            return create(job._replace(source=job.source.with_data(edited), tree_ops=domain))
        except Error as error:
            if declined := messages.says(error, f"{messages.TREES_DECLINED}(.*)"):
                self.explain(_EACH, f"for one of them, {declined[1].strip()}")
            else:
                self.explain(_EACH, f"the model does not load with ortkit's kernel ({error})")
            return None
        finally:
            domain.close()
            self.forests.drop_arrays()

    def _register(self) -> Handle:
        """The domain of the ops, which owns the plans."""
        api = self._job.env.api
        pointer = api.checked.CreateCustomOpDomain(c_text(TREES_DOMAIN))
        domain = Handle(api, pointer, "op domain", keep=self.forests)
        for op in self._ops:
            for element in op.inputs:
                score = element if op is _ENSEMBLE else _FLOAT
                struct = self.forests.op(op.name, element, op.label, score, self._infers_shapes)
                api.checked.CustomOpDomain_Add(pointer, ffi.cast("OrtCustomOp*", struct))
        return domain


def _without_shapes(data: bytes, outputs: Mapping[str, TensorType]) -> bytes:
    def output(old: Message) -> bytes:
        if (name := old.text(ValueInfoProto.name)) not in outputs:
            return old.read()
        return encode.value_info(name, elements.element_of(outputs[name].dtype))

    return Message.of(data).rewritten(
        ModelProto.graph, lambda graph: graph.rewritten(GraphProto.output, output)
    )


def _is_tree(node: Message) -> bool:
    return (
        node.text(NodeProto.op_type) in trees.OPSETS and node.text(NodeProto.domain) == trees.DOMAIN
    )


def _op_for(ensemble: trees.Ensemble) -> _Op:
    if ensemble.labels is None:
        return _ENSEMBLE if ensemble.keeps_type else _REGRESSOR
    return _STRING_CLASSIFIER if isinstance(ensemble.labels, tuple) else _CLASSIFIER
