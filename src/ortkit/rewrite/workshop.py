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
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

import ortkit
from ortkit._base import checks
from ortkit._base.destinations import check_destinations, unused_weights_name
from ortkit.analysis.commands.optimize import WEIGHTS_FILE_KEY
from ortkit.analysis.model_spec import ModelSpec, model_files, spec_of
from ortkit.rewrite import files
from ortkit.types import Array

_KEPT_OPTIONS = ("providers", "threads", "ops", "op_libraries")
_KEYWORDS = (*_KEPT_OPTIONS, "runtime", "dims", "external_data")
_LAYERS = {"BatchNormalization", "Conv", "Gather", "Gemm", "MatMul"}
_OLDEST_OPSET, _RAISED_OPSET = 11, 13
_INLINE_BYTES = 1024  # shape inference cannot read a tensor in another file
_ONE_FILE_BYTES = 1 << 30  # writing one file takes three times its size in memory
_ALIGNMENT = 64


@contextmanager
def opened(model: Any, output: Path, options: Mapping[str, Any]) -> Iterator["Workshop"]:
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
        yield Workshop(Path(folder), model, options)


class Workshop:
    """`model` is the original after the engine's basic optimisations, which any provider can run.

    They fold constants and inline functions, so that a weight is an initializer however it was
    written.
    """

    def __init__(self, folder: Path, model: Any, options: Mapping[str, Any]) -> None:
        self.folder = folder
        self.model = self._simplified(model, "original", options)
        if _modernise(self.model):
            again = self._save(self.model)
            self.model = self._simplified(again, "modern", self._options)
        self.original_bytes = _bytes_of(model) or _bytes_of(
            ModelSpec(str(folder / "original.onnx"))
        )

    def _simplified(self, model: Any, name: str, options: Mapping[str, Any]) -> ir.Model:
        saved = self.folder / f"{name}.onnx"
        keywords: dict[str, Any] = {"optimize": "basic", "save_optimized": saved, "cache": None}
        keywords |= {"config": {WEIGHTS_FILE_KEY: f"{name}.data"}, "fast_trees": False, **options}
        is_spec = isinstance(model, ModelSpec)
        with model.open(**keywords) if is_spec else ortkit.Session(model, **keywords) as session:
            if session.runtime.api_version < 23:
                version = session.runtime.version
                raise ortkit.UnsupportedError(
                    f"Rewriting a model needs ONNX Runtime 1.23 or later, not {version}."
                )
            self._options = {each: getattr(session.options, each) for each in _KEPT_OPTIONS}
            self._options["runtime"] = session.runtime
        return files.load(saved)

    def read(self, value: ir.Value) -> Array:
        """A weight's numbers, as a copy: a file that is mapped could not be deleted on Windows."""
        tensor = value.const_value
        assert tensor is not None
        if not isinstance(tensor, ir.ExternalTensor):
            return np.array(tensor.numpy())
        numbers = np.fromfile(
            tensor.path, tensor.dtype.numpy(), tensor.size, offset=tensor.offset or 0
        )
        return numbers.reshape(tensor.shape.numpy())

    def store(self, numbers: Array) -> ir.TensorProtocol:
        """A new weight, which takes no memory."""
        tensor = ir.tensor(numbers)
        if numbers.nbytes < _INLINE_BYTES:
            return tensor
        with (self.folder / "made.data").open("ab") as file:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            place = "made.data", file.tell(), numbers.nbytes
            file.write(numbers.tobytes())
        shape = ir.Shape(numbers.shape)
        return ir.ExternalTensor(*place, tensor.dtype, shape=shape, name="", base_dir=self.folder)

    def session(
        self, model: ir.Model | Path, ops: Iterable[Any] = (), **more: Any
    ) -> ortkit.Session:
        """With the options that the caller gave."""
        path = model if isinstance(model, Path) else self._save(model)
        own: dict[str, Any] = {"ops": [*self._options["ops"], *ops], "log_level": "error"}
        return ortkit.Session(path, **self._options | own | more)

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
        weights = [each for graph in model.graphs() for each in graph.initializers.values()]
        external = [each for each in weights if isinstance(each.const_value, ir.ExternalTensor)]
        if sum(each.const_value.nbytes for each in weights if each.const_value) > _ONE_FILE_BYTES:
            name = unused_weights_name(output)
            files.save(model, draft, external_data=name, size_threshold_bytes=_INLINE_BYTES)
            return output.with_name(name)
        for each in external:
            each.const_value = ir.tensor(self.read(each), name=each.name)
        files.save(model, draft)
        return None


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
    passes.RemoveUnusedOpsetsPass()(model)
    try:
        proto = onnx.version_converter.convert_version(files.to_proto(model), _RAISED_OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise ortkit.UnsupportedError(
            f"The model's opset {model.opset_imports['']} is too old, and could not be raised "
            f"({error}). Export it again with opset {_RAISED_OPSET} or later."
        ) from None
    model.graph, model.ir_version = files.from_proto(proto).graph, max(model.ir_version, 7)
    return True
