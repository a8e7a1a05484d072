"""One-node models, run in ortkit and on the library of onnxruntime-extensions."""

import importlib.util
import pickle
import random
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import helper

import ortkit
from support import missing, run_python

DOMAIN = "ai.onnx.contrib"

SCRIPTS = [
    "abcdefghijklmnopqrstuvwxyz",
    "etaoinshr",
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdef",
    "0123456789",
    "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~",
    "aeÀÉÑÖ×ØÞßàçéñöøÿŠİığệ\u0301\u0308",
    "ΑΘΗΝΙΚΟΠΣαθηναςἈἨ",
    "АБВЖЯЁмойяё",
    "中文字漢語𠀀がぎカナ한국어",
    "مرحبا،שלוםनमस्ते",
    "😺🎉“”—…«»¿。、€\u200b\u00ad\ufffd\x01\x7f",
]
GAPS = [" "] * 12 + ["", "", "", "  ", "\t", "\n", "\r\n", "\u00a0", "\u2028", "\u3000"]

_PEER = """
import pickle, sys
import onnxruntime, onnxruntime_extensions

def attempt(model, feed):
    try:
        if model not in sessions:
            sessions[model] = onnxruntime.InferenceSession(model, options)
        return sessions[model].run(None, feed)
    except Exception as error:
        return RuntimeError(str(error))

sessions, options = {}, onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = 1, 4
options.register_custom_ops_library(onnxruntime_extensions.get_library_path())
with open(sys.argv[1], "rb") as file:
    results = [attempt(*case) for case in pickle.load(file)]
with open(sys.argv[1], "wb") as file:
    pickle.dump(results, file)
"""


def random_texts(seed, count, *, words=12):
    """Texts of up to that many words in mixed scripts, without NUL. Some are empty."""
    rng = random.Random(seed)

    def word():
        return "".join(rng.choices(rng.choice(SCRIPTS), k=rng.randint(1, 7)))

    def text():
        parts = [part for _ in range(rng.randint(0, words)) for part in (rng.choice(GAPS), word())]
        return "".join(parts[rng.random() < 0.8 :]) + rng.choice(GAPS) * (rng.random() < 0.2)

    return [text() for _ in range(count)]


def tensor(value):
    """Python's str, int and float become string, int64 and float32."""
    array = np.asarray(value)
    if array.dtype.kind == "U":
        return np.array(value, object)
    return array.astype("f") if array.dtype == float and not hasattr(value, "dtype") else array


def model(op, inputs, outputs, *, domain=DOMAIN, **attributes):
    """The types are named as in "string int64", or listed. None is one that the node skips."""

    def declare(prefix, types):
        types = types.split() if isinstance(types, str) else types
        names = ["" if kind is None else f"{prefix}{i}" for i, kind in enumerate(types)]
        dtypes = [np.dtype(object if str(kind) == "string" else kind) for kind in types]
        return names, [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
            for name, dtype in zip(names, dtypes, strict=True)
            if name
        ]

    (taken, fed), (made, fetched) = declare("x", inputs), declare("y", outputs)
    node = helper.make_node(op, taken, made, domain=domain, **attributes)
    opsets = [helper.make_opsetid("", 15), helper.make_opsetid(domain, 1)]
    graph = helper.make_graph([node], op, fed, fetched)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def feed(*inputs):
    return {f"x{i}": tensor(value) for i, value in enumerate(inputs) if value is not None}


class Case(NamedTuple):
    model: bytes
    feed: dict


def case(op, inputs, outputs, **attributes):
    """A node fed these values. For many feeds of a large model, share it: `Case(model, feed)`."""
    types = [None if value is None else tensor(value).dtype for value in inputs]
    return Case(model(op, types, outputs, **attributes), feed(*inputs))


def session(built, ops=None):
    return ortkit.Session(built, ops=ortkit.contrib.OPS if ops is None else ops, threads=1)


def run(op, inputs, outputs, *, ops=None, **attributes):
    """The list of a node's outputs in ortkit."""
    built, values = case(op, inputs, outputs, **attributes)
    with session(built, ops) as opened:
        return list(opened.run(values).values())


def upstream(cases, timeout=120):
    """For each case, the real library's outputs or a RuntimeError. All run in one process."""
    if not importlib.util.find_spec("onnxruntime_extensions"):
        missing("onnxruntime-extensions")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cases")
        path.write_bytes(pickle.dumps([tuple(each) for each in cases]))
        run_python(_PEER, path, timeout=timeout, quiet=False)
        return pickle.loads(path.read_bytes())


def differences(cases, *, ops=None, tolerance=0):
    """(feed, ours, theirs) wherever the two disagree. An error agrees with any other error."""
    sessions, found, compared = {}, [], 0
    for (built, values), theirs in zip(cases, upstream(cases), strict=True):
        if built not in sessions:
            sessions[built] = session(built, ops)
        try:
            ours = list(sessions[built].run(values).values())
        except ortkit.Error as error:
            ours = error
        failures = isinstance(ours, Exception) + isinstance(theirs, Exception)
        compared += not failures
        if failures == 1 or not (failures or _agree(ours, theirs, tolerance)):
            found.append((values, ours, theirs))
    assert found or compared, "every case failed on both sides"
    return found


def assert_matches_upstream(cases, **settings):
    found = differences(cases, **settings)
    assert not found, f"{len(found)} of {len(cases)} differ; (feed, ours, theirs): {found[0]}"


def _agree(ours, theirs, tolerance):
    return all(
        (a.dtype, a.shape) == (b.dtype, b.shape)
        and (
            np.allclose(a, b, tolerance, tolerance, equal_nan=True)
            if a.dtype.kind == "f"
            else a.tolist() == b.tolist()
        )
        for a, b in zip(ours, theirs, strict=True)
    )
