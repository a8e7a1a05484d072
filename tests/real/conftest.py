import pytest

import ortkit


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
