"""Seeded models and streams of calls, and what each call gives by one route."""

import hashlib
import logging

import numpy as np

import ortkit
from support import models
from support.models import node

MODELS, CALLS = 60, 120
UNARY = ("Abs", "Neg", "Relu", "Floor", "Sigmoid", "Tanh")
BINARY = ("Add", "Sub", "Mul", "Max")
RESULTS = {"uint8": 2, "int64": 7, "bool": 9, "float16": 10, "float32": 1, object: 8}


def model(random):
    """Inputs `x` and `i`. Some draw random numbers, some fail on `i`, some misdeclare a shape."""
    nodes, values = [], ["x"]

    def add(op, *inputs, **attributes):
        values.append(f"v{len(values)}")
        nodes.append(node(op, inputs, values[-1:], **attributes))

    def some():
        return values[random.integers(len(values))]

    for _ in range(random.integers(1, 5)):
        add(random.choice(UNARY), some())
        add(random.choice(BINARY), some(), some())
    if random.random() < 0.6:  # its state shows a run that is repeated or left out
        add("RandomUniformLike", "x", seed=float(random.integers(100)), high=250.0)
    if random.random() < 0.5:
        add("Gather", values[-1], "i")
        add("Add", values[-1], values[-2])
    if random.random() < 0.2:  # the length now depends on the data
        nodes.append(node("Greater", ["x", "zero"], ["positive"]))
        add("Compress", values[-1], "positive")
    outputs = []
    for index, source in enumerate([values[-1], some()][: random.integers(1, 3)]):
        dtype = list(RESULTS)[random.integers(len(RESULTS))]
        nodes.append(node("Clip", [source, "zero", "most"], [f"c{index}"]))
        nodes.append(node("Cast", [f"c{index}"], [f"y{index}"], to=RESULTS[dtype]))
        outputs.append(models.tensor(f"y{index}", dtype, ["n"]))
    inputs = [models.tensor("x", shape=["n"]), models.tensor("i", "int64", [1])]
    return models.build(nodes, inputs, outputs, {"zero": np.float32(0), "most": np.float32(250)})


def feeds(random):
    """Mostly of one shape, as a stream's are. The sizes span those that are copied and lent."""
    size = 1
    for _ in range(CALLS):
        if random.random() < 0.03:
            size = random.choice([0, 1, 1, 3, 1500, 5000])
        index = size if random.random() < 0.1 else 0
        yield {"x": random.normal(size=size).astype("f") * 100, "i": np.int64([index])}


def official(data):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def ours(data):
    """By turns through `run` and through a function."""
    session = ortkit.Session(data, threads=1)
    function = session.function()

    def call(feed):
        if feed["x"].sum() > 0:
            return list(session.run(feed).values())
        results = function(*feed.values())
        return results if isinstance(results, tuple) else [results]

    return call


def outcomes(load):
    """For each call: a digest of its outputs or "failed", and how many errors ortkit logged."""
    logged, handler = [], logging.Handler(logging.ERROR)
    handler.emit = logged.append
    logging.getLogger("ortkit").addHandler(handler)
    for seed in range(MODELS):
        random = np.random.default_rng(seed)
        call, results = load(model(random)), []
        for feed in feeds(random):
            logged.clear()
            try:
                results.append((call(feed), len(logged)))
            except Exception as error:
                if "Gather" not in str(error):
                    raise
                results.append((None, len(logged)))
        # Only now, so that an output that a later call overwrites shows.
        for index, (arrays, errors) in enumerate(results):
            yield f"{seed}.{index}", "failed" if arrays is None else digest(arrays), errors


def digest(arrays):
    facts = [(a.dtype, a.shape, a.tolist() if a.dtype == object else a.tobytes()) for a in arrays]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]
