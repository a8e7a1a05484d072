"""Sessions from every kind of source, which all compute the same product."""

import numpy as np

import ortkit
from support import minor_version, models

W = np.float32([[1, 2], [3, 4]])
X = np.float32([[1, -1]])
ROWS = ortkit.TensorType("float32", ["batch", 2])


def copier():
    nodes = [ortkit.Node("Identity", "raw", "x")]
    return ortkit.Graph(nodes, inputs={"raw": ROWS}, outputs={"x": ROWS})


def sessions_of_every_source(folder):
    """Each computes x @ W."""
    plain = folder / "plain.onnx"
    plain.write_bytes(models.matmul(W).SerializeToString())
    split = models.save_with_external_data(models.matmul(W), folder / "split.onnx")
    sources = [plain, plain.read_bytes(), models.matmul(W), split]
    sessions = [ortkit.Session(models.matmul(W * 0), initializers={"w": W}, parallel=True)]
    if minor_version() >= 22:
        nodes, ports = [ortkit.Node("MatMul", ["x", "w"], "y")], ({"x": ROWS}, {"y": ROWS})
        graph = ortkit.Graph(nodes, inputs=ports[0], outputs=ports[1], initializers={"w": W})
        sources += [graph, copier().before(plain), copier().before(split)]
        with split.open("rb") as file:
            sessions.append(ortkit.Session(file))
        for data in (folder, {"weights.bin": W.tobytes()}):
            sessions.append(ortkit.Session(split.read_bytes(), external_data=data))
    sessions += map(ortkit.Session, sources)
    return sessions


def product(session):
    return session.function()(X).tolist()
