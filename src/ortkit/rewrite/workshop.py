"""A folder in which a model is changed and tried, before the result gets its name.

Weights lie in files there, and the graph only points at them. So a variant of a model is quick to
copy and to save, and may be of any size.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

import ortkit
from ortkit._base import checks
from ortkit._base.destinations import check_destinations, unused_weights_name
from ortkit.analysis.commands.optimize import WEIGHTS_FILE_KEY
from ortkit.analysis.model_spec import ModelSpec, model_files, spec_of
from ortkit.rewrite import files
from ortkit.rewrite.editing import dims_of, fix_dims
from ortkit.types import Array

_KEPT_OPTIONS = ("providers", "threads", "ops", "op_libraries")
_KEYWORDS = (*_KEPT_OPTIONS, "runtime", "dims", "external_data")
_LOADING_OPTIONS = ("optimize", "cache", "fast_trees", "zipmap", "extra_outputs")
"""They are about one session, and so no part of the model that is rewritten."""
_LAYERS = {"BatchNormalization", "Conv", "Gather", "Gemm", "MatMul"}
_OLDEST_OPSET, _RAISED_OPSET = 11, 13
_INLINE_BYTES = 1024  # shape inference cannot read a tensor in another file
_ONE_FILE_BYTES = 1 << 30  # writing one file takes three times its size in memory
_ALIGNMENT = 64


@contextmanager
def opened(
    model: Any, output: Path, options: Mapping[str, Any], *, simplify: bool = False
) -> Iterator["Workshop"]:
    """Beside `output`, since the system's temporary folder may be small, or in memory."""
    checks.known_keywords("The rewrite", options, _KEYWORDS)
    if output.suffix != ".onnx":
        raise ortkit.OptionError(f"The name {output.name!r} must end in .onnx.")
    if isinstance(model, str | os.PathLike):
        model = ModelSpec(os.fsdecode(model))
    elif isinstance(model, ortkit.Session):
        model = spec_of(model, "Rewriting")
    check_destinations(output, reading=model_files(model) if isinstance(model, ModelSpec) else ())
    with tempfile.TemporaryDirectory(prefix=".ortkit-", dir=output.parent) as folder:
        yield Workshop(Path(folder), model, options, simplify)


class Workshop:
    """`model` is the original, with its functions inlined and each Constant as a weight.

    With `simplify` it has also had the engine's basic optimisations, which any provider can run.
    They fold constants, so that a weight is an initializer however it was written.
    """

    def __init__(
        self, folder: Path, model: Any, options: Mapping[str, Any], simplify: bool
    ) -> None:
        self.folder = folder
        if simplify:
            self.model = self._from_engine(model, "original", options, "basic")
            if _modernise(self.model):
                again = self._save(self.model)
                self.model = self._from_engine(again, "modern", self.options, "basic")
        else:
            self.model = self._as_written(model, options)
        self.original_bytes = _bytes_of(model) or self._bytes_in_memory()

    def _load(self, model: Any, keywords: Mapping[str, Any]) -> ortkit.Session:
        keywords = {"cache": None, "fast_trees": False, **keywords}
        is_spec = isinstance(model, ModelSpec)
        session = model.open(**keywords) if is_spec else ortkit.Session(model, **keywords)
        if (runtime := session.runtime).api_version < 23:
            session.close()
            raise ortkit.UnsupportedError(
                f"Rewriting a model needs ONNX Runtime 1.23 or later, not {runtime.version}."
            )
        self.options = {each: getattr(session.options, each) for each in _KEPT_OPTIONS}
        self.options["runtime"] = runtime
        return session

    def _from_engine(
        self, model: Any, name: str, options: Mapping[str, Any], level: str
    ) -> ir.Model:
        saved, config = self.folder / f"{name}.onnx", {WEIGHTS_FILE_KEY: f"{name}.data"}
        keywords = {"optimize": level, "save_optimized": saved, "config": config}
        self._load(model, {**options, **keywords}).close()
        return files.load(saved)

    def _as_written(self, given: Any, options: Mapping[str, Any]) -> ir.Model:
        """The engine checks the model, but saves it only if there is no other way to its nodes:
        even with no optimisation, it turns float16 nodes into float32 ones."""
        with self._load(given, {**options, "optimize": "none"}) as session:
            # Unlike an open file, the session's source can be read again.
            source = self._source = session._loaded.source
            chosen = session.options
        self._given = {n: each for n, each in vars(chosen).items() if n not in _LOADING_OPTIONS}
        self._given["runtime"] = self.options["runtime"]
        folder = chosen.external_data or source.folder
        is_assembled = (
            hasattr(source, "graph") or chosen.initializers or chosen.external_initializers
        )
        if (
            is_assembled
            or isinstance(folder, Mapping)
            or ortkit.read_header(source).format == "ort"
        ):
            model = self._from_engine(source, "original", self._given, "none")
        else:
            with source.view() as data:
                model = files.from_bytes(bytes(data), folder)
        if hasattr(source, "graph"):
            _restore_names(model, {**source.graph.inputs, **source.graph.outputs})
        files.flatten(model)
        self.adopt(model)
        fix_dims(model, chosen.dims)
        return model

    def _bytes_in_memory(self) -> int:
        """The size of an original that has no file of its own."""
        if saved := _bytes_of(ModelSpec(str(self.folder / "original.onnx"))):
            return saved
        with self._source.view() as data:
            return len(data)

    def adopt(self, model: ir.Model) -> None:
        """Have each weight lie in this folder, or else in the graph itself."""
        for weight in files.weights_of(model):
            tensor = weight.const_value
            assert tensor is not None
            if not (isinstance(tensor, ir.ExternalTensor) and tensor.base_dir == self.folder):
                weight.const_value = self.store(files.in_memory(tensor))

    def read(self, value: ir.Value) -> Array:
        """A weight's numbers, as a copy."""
        tensor = value.const_value
        assert tensor is not None
        is_external = isinstance(tensor, ir.ExternalTensor)
        return np.array(files.in_memory(tensor).numpy(), copy=None if is_external else True)

    def store(self, numbers: Array | ir.TensorProtocol) -> ir.TensorProtocol:
        """A new weight, which takes no memory."""
        tensor = files.tensor_of(numbers) if isinstance(numbers, np.ndarray) else numbers
        if tensor.dtype == ir.DataType.STRING or tensor.nbytes < _INLINE_BYTES:
            return tensor
        with (self.folder / "made.data").open("ab") as file:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            place = "made.data", file.tell(), tensor.nbytes
            file.write(tensor.tobytes())
        shape = ir.Shape(tensor.shape.numpy())
        return ir.ExternalTensor(*place, tensor.dtype, shape=shape, name="", base_dir=self.folder)

    def session(
        self, model: ir.Model | Path | bytes, ops: Iterable[Any] = (), **more: Any
    ) -> ortkit.Session:
        """With the options that the caller gave."""
        model = self._save(model) if isinstance(model, ir.Model) else model
        own: dict[str, Any] = {"ops": [*self.options["ops"], *ops], "log_level": "error"}
        return ortkit.Session(model, **self.options | own | more)

    def untouched(self, **more: Any) -> ortkit.Session:
        """The very model that the caller gave, to check a result against. Not with `simplify`."""
        return ortkit.Session(self._source, **{"log_level": "error", **self._given, **more})

    def original(self) -> ortkit.Session:
        """As fast as the caller's own. ortkit hastens ZipMap only in a model of one file."""
        if all(node.op_type != "ZipMap" for node in self.model.graph):
            return self.session(self.model)
        whole = self.folder / "whole.onnx"
        self.write(self.model.clone(), whole, whole)
        return self.session(whole)

    def _save(self, model: ir.Model) -> Path:
        files.save(model, path := self.folder / "variant.onnx")
        return path

    def write(self, model: ir.Model, draft: Path, output: Path) -> Path | None:
        """Save a model that needs nothing of the workshop. A large one gets a file of weights
        beside it, and the result is where that will lie."""
        tensors = {each: each.const_value for each in files.weights_of(model) if each.const_value}
        if sum(each.nbytes for each in tensors.values()) > _ONE_FILE_BYTES:
            name = unused_weights_name(output)
            files.save(model, draft, external_data=name, size_threshold_bytes=_INLINE_BYTES)
            return output.with_name(name)
        for weight, tensor in tensors.items():
            weight.const_value = files.in_memory(tensor)
        files.save(model, draft)
        return None


def _restore_names(model: ir.Model, declared: Mapping[str, ortkit.TensorType]) -> None:
    """The engine's editor gives each free size of a Graph the name of the first axis, so that
    [batch, tokens] is saved as [batch, batch]."""
    for value in (*model.graph.inputs, *(each for node in model.graph for each in node.outputs)):
        kind, dims = declared.get(value.name or ""), dims_of(value)
        if not (value.is_graph_input() or value.is_graph_output()):
            value.shape = None
        elif dims and kind and kind.shape and len(kind.shape) == len(dims):
            pairs = zip(dims, kind.shape, strict=True)
            value.shape = ir.Shape(old if isinstance(old, int) else new for old, new in pairs)


def _bytes_of(model: Any) -> int:
    """Of a model's files; 0 if it has none."""
    if not isinstance(model, ModelSpec) or not (path := model.path()).is_file():
        return 0
    weights = (path.parent / name for name in ortkit.read_header(path).external_files)
    return sum(file.stat().st_size for file in (path, *weights) if file.is_file())


def _modernise(model: ir.Model) -> bool:
    """Old exporters list each weight as an input, and old opsets have no integer operators."""
    inputs, oldest_format = model.graph.inputs, model.ir_version < 4
    weights = [
        each
        for each in inputs
        if each.is_initializer()
        and (oldest_format or {node.op_type for node in each.consumers()} <= _LAYERS)
    ]
    for each in weights:
        inputs.remove(each)
    model.ir_version = max(model.ir_version, 4)
    if model.opset_imports.get("", _OLDEST_OPSET) >= _OLDEST_OPSET:
        return bool(weights)
    files.raise_opset(model, _RAISED_OPSET)
    return True
