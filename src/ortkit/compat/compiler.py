"""`ModelCompiler`."""

import copy
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import ortkit
from ortkit._base.wording import quoted
from ortkit.compat.enums import GraphOptimizationLevel, OrtCompileApiFlags
from ortkit.compat.exceptions import Fail, InvalidArgument, left_out, translated
from ortkit.compat.options import SessionOptions


class ModelCompiler:
    """Does ahead of time what a session with these options does as it loads."""

    def __init__(
        self,
        sess_options: SessionOptions,
        input_model_path_or_bytes: str | os.PathLike[str] | bytes,
        embed_compiled_data_into_model: bool = False,
        external_initializers_file_path: str | os.PathLike[str] | None = None,
        external_initializers_size_threshold: int = 1024,
        flags: int = OrtCompileApiFlags.NONE,
        graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_DISABLE_ALL,
        get_initializer_location_func: None = None,
    ) -> None:
        model, weights = input_model_path_or_bytes, external_initializers_file_path
        if not isinstance(model, str | os.PathLike | bytes):
            raise TypeError(f"A model is a path or bytes; got {type(model).__name__}.")
        if not model:
            raise ValueError("The input model is empty.")
        if get_initializer_location_func is not None:
            raise left_out("get_initializer_location_func", "use external_initializers_file_path")
        self._model, self._weights = model, Path(weights) if weights else None
        self._embed, self._flags = bool(embed_compiled_data_into_model), int(flags)
        options = copy.copy(sess_options)
        options._values = dict(sess_options._values)
        options.graph_optimization_level = graph_optimization_level
        self._keywords = options._keywords()
        self._keywords["must_compile"] = self._has(OrtCompileApiFlags.ERROR_IF_NO_NODES_COMPILED)

    def compile_to_file(self, output_model_path: str | os.PathLike[str] | None = None) -> None:
        """Without a path, `model.onnx` is compiled to `model_ctx.onnx`."""
        target = Path(output_model_path) if output_model_path else self._default_path()
        if self._has(OrtCompileApiFlags.ERROR_IF_OUTPUT_FILE_EXISTS) and target.exists():
            raise Fail(f"The compiled model {quoted(target)} exists already.")
        weights = self._weights
        if weights and (target.parent / weights).parent.resolve() != target.parent.resolve():
            raise InvalidArgument("The external initializers must lie beside the compiled model.")
        self._compile(target, embed=self._embed, weights_file=weights and weights.name)

    def compile_to_bytes(self) -> bytes:
        """What a provider compiles is always embedded."""
        if self._weights:
            raise left_out("external initializers for a model in memory", "use compile_to_file")
        return bytes(self._compile(None))

    def compile_to_stream(self, write_function: Callable[[bytes], None]) -> None:
        compiled = self.compile_to_bytes()
        try:
            write_function(compiled)
        except Exception as error:
            raise Fail(f"The write function raised {error!r}") from error

    def set_ep_context_data_write_func(self, write_func: Any) -> NoReturn:
        raise left_out("callbacks for EP context data", "keep the data in a file")

    def clear_ep_context_data_write_func(self) -> None:
        """None can have been set."""

    def set_ep_context_binary_information(self, output_directory: Any, model_name: str) -> NoReturn:
        raise left_out("set_ep_context_binary_information", "use compile_to_file")

    def _has(self, flag: OrtCompileApiFlags) -> bool:
        return bool(self._flags & flag)

    def _default_path(self) -> Path:
        if isinstance(self._model, bytes):
            raise InvalidArgument("A model that is given as bytes needs an output path.")
        return Path(self._model).with_name(f"{Path(self._model).stem}_ctx.onnx")

    def _compile(self, target: Any, **destination: Any) -> Any:
        if not isinstance(self._model, bytes) and not os.path.exists(self._model):
            raise InvalidArgument(f"Input model path does not exist: {quoted(self._model)}")
        with translated():
            return ortkit.compile_model(self._model, target, **destination, **self._keywords)
