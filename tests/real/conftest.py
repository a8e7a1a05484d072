import pytest
from support import missing

import ortkit
from tools import real_models


@pytest.fixture(scope="session")
def real_model():
    """The path that a function of tools.real_models gives, by the function's name."""

    def fetch(name):
        try:
            return getattr(real_models, name)()
        except real_models.FetchError as error:
            return missing(f"A model ({error})")

    return fetch


@pytest.fixture
def both_sessions():
    """A model in ortkit and in the official package, with the same release and options."""
    import onnxruntime

    levels = {
        "none": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
        "all": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
    }
    opened = []

    def load(path, *, threads=1, optimize="all"):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.graph_optimization_level = levels[optimize]
        official = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        ours = ortkit.Session(
            path, threads=threads, optimize=optimize, runtime=onnxruntime.__version__
        )
        opened.append(ours)
        return ours, official

    yield load
    for session in opened:
        session.close()


@pytest.fixture(scope="session")
def same_bits():
    def compare(actual, expected):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()

    return compare
