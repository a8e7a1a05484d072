"""Writes format_1.pickle, which every later release must open. A new format gets a new file."""

import io
import pickle
import sys
from pathlib import Path

import numpy as np

import ortkit

sys.path.insert(0, str(Path(__file__).parents[2]))
from support import models

LIBRARY = str(ortkit.load_runtime().path)
NOWHERE = "/nonexistent/libonnxruntime.so"


class Neutral(pickle._Pickler):
    """Leaves this machine's library out of the file."""

    def save(self, value, *arguments):
        super().save(NOWHERE if type(value) is str and value == LIBRARY else value, *arguments)


def objects():
    rows = ortkit.TensorType("float32", ["batch", 4])
    negate = ortkit.Graph(
        [ortkit.Node("Neg", "raw", "x")], inputs={"raw": rows}, outputs={"x": rows}
    )
    session = ortkit.Session(models.relu(), threads=1)
    return {
        "session": session,
        "function": session.function(),
        "graph session": ortkit.Session(negate),
        "joined session": ortkit.Session(negate.before(models.relu())),
        "options": ortkit.SessionOptions(threads=3, dims={"batch": 2}),
        "run options": ortkit.RunOptions(tag="stored"),
        "tensor": ortkit.Tensor(np.float32([[1, -2]])),
        "strings": ortkit.Tensor(np.array(["a", "é"], object)),
        "type": rows,
        "error": ortkit.InputError("stored"),
        "runtime": ortkit.load_runtime(),
    }


def dumps(value):
    with io.BytesIO() as file:
        Neutral(file, 4).dump(value)
        return file.getvalue()


if __name__ == "__main__":
    each = {name: dumps(value) for name, value in objects().items()}
    Path(__file__).with_name("format_1.pickle").write_bytes(pickle.dumps(each, 4))
