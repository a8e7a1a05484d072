"""ortkit and the official package, set up alike."""

from pathlib import Path

import onnxruntime

import ortkit


def same_runtime() -> ortkit.Runtime:
    """The release of the engine that the official package has linked into itself."""
    runtime = ortkit.load_runtime(onnxruntime.__version__)
    if not runtime.compiled:
        raise SystemExit("ortkit's extension is not compiled, so these figures would mislead")
    return runtime


def ortkit_session(model: bytes, threads: int = 1) -> ortkit.Session:
    return ortkit.Session(model, threads=threads, runtime=same_runtime())


def official_session(
    model: bytes | Path, threads: int = 1, *, arena: bool = True, quiet: bool = False
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_cpu_mem_arena = arena
    if quiet:
        options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
