"""Run ONNX's node cases, and print a line of JSON for each: its name, verdict and the reason, and
whether it passes with the reference as a fallback.

This process never loads an engine. Forked children do, so a crash costs only the case it was on.
"""

import json
import multiprocessing
import os
import warnings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
from onnx import numpy_helper

import ortkit

SECONDS_PER_CASE = 60


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return [plain(item) for item in value]
    return None if value is None else np.asarray(value)


def feeds(case):
    names = [value.name for value in case.model.graph.input]
    return [dict(zip(names, plain(list(inputs)), strict=False)) for inputs, _ in case.data_sets]


def difference(actual, expected, rtol=0.0, atol=0.0):
    """How two results differ, or None."""
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
        if type(actual) is not type(expected) or len(actual or ()) != len(expected or ()):
            return "another structure"
        pairs = zip(actual or (), expected or (), strict=True)
        return next(filter(None, (difference(*pair, rtol, atol) for pair in pairs)), None)
    if actual.shape != expected.shape:
        return f"shape {actual.shape}, not {expected.shape}"
    if expected.dtype.kind in "OU":
        return None if actual.tolist() == expected.tolist() else "other strings"
    if actual.dtype != expected.dtype:
        return f"dtype {actual.dtype}, not {expected.dtype}"
    if "float" not in expected.dtype.name:
        return None if actual.tolist() == expected.tolist() else "other integers"
    # As in ONNX's own runner, which allows bfloat16 two units in the last place.
    rtol = max(rtol, 2**-6) if rtol and expected.dtype.name == "bfloat16" else rtol
    close = np.allclose(actual.astype(float), expected.astype(float), rtol, atol, equal_nan=True)
    return None if close else "other floats"


def attempt(run, case):
    """The stage reached ("load", "run" or "done"), with the error or the results."""
    steps, stage = run(case), "load"
    try:
        next(steps)
        stage = "run"
        return "done", list(steps)
    except Exception as error:
        return stage, error


def with_ortkit(case, **options):
    with ortkit.Session(case.model.SerializeToString(), threads=1, **options) as session:
        yield
        for feed in feeds(case):
            yield list(session.run(feed).values())


def official_session(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def with_official(case):
    session = official_session(case.model)
    yield
    for feed in feeds(case):
        yield session.run(None, feed)


def with_official_constants(case):
    """For types that the official package cannot pass: the inputs become initializers, and each
    output of such a type is cast to float32 inside the model."""
    yield
    for feed in feeds(case):
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        graph = model.graph
        graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in feed.items())
        for output in graph.output:
            if output.type.tensor_type.elem_type >= onnx.TensorProto.BFLOAT16:
                wide = f"{output.name} as float32"
                graph.node.append(onnx.helper.make_node("Cast", [output.name], [wide], to=1))
                output.name, output.type.tensor_type.elem_type = wide, 1
        yield official_session(model).run(None, {})


def widened(value):
    if isinstance(value, list):
        return [widened(item) for item in value]
    small = isinstance(value, np.ndarray) and value.dtype.isbuiltin == 2
    return value.astype("f") if small else value


def mistake(case, result):
    expected = [plain(list(outputs)) for _, outputs in case.data_sets]
    return difference(result, expected, case.rtol, case.atol)


def passes_with_fallback(case):
    stage, result = attempt(lambda case: with_ortkit(case, providers=["cpu", "reference"]), case)
    return stage == "done" and not mistake(case, result)


def judge(case):
    stage, result = attempt(with_ortkit, case)
    if stage == "done":
        reason = mistake(case, result)
        if not reason:
            return "passed", ""
    else:
        reason = f"{type(result).__name__}: {result}"
    peer_stage, peer = attempt(with_official, case)
    if stage == peer_stage == "load":
        return "engine refuses the model", reason
    if stage == "done" and peer_stage == "done" and not difference(result, peer):
        return "engine computes another result", reason
    if stage == "done":
        peer_stage, peer = attempt(with_official_constants, case)
        if peer_stage == "done" and not difference(widened(result), peer):
            return "engine computes another result", reason
    elif stage == "run" and peer_stage == "run" and same_failure(result, peer):
        return "engine fails to run it", reason
    return "binding", f"{reason}; the official package, at {peer_stage}: {peer!r:.400}"


def same_failure(error, official_error):
    """Build paths differ between the two libraries, so only the ends are compared."""
    detail = getattr(error, "detail", None)
    return bool(detail) and detail.strip()[-40:] in str(official_error)


def in_children(function, cases):
    """Yield function(case) for each, or None where that crashed or hung."""

    def work(start, pipe):
        for case in cases[start:]:
            pipe.send(function(case))

    context, done = multiprocessing.get_context("fork"), 0
    while done < len(cases):
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=work, args=(done, sender))
        child.start()
        sender.close()
        result = True
        while result and done < len(cases):
            try:
                result = receiver.recv() if receiver.poll(SECONDS_PER_CASE) else None
            except EOFError:
                result = None
            done += 1
            yield result
        child.kill()
        child.join()


def judge_crash(case):
    (survived,) = in_children(lambda case: attempt(with_official, case)[0], [case])
    return ("binding", "only ortkit crashes") if survived else ("engine crashes", "")


def report(cases):
    verdicts = [r or judge_crash(c) for c, r in zip(cases, in_children(judge, cases), strict=True)]
    fallbacks = in_children(lambda case: [passes_with_fallback(case)], cases)
    for case, verdict, passes in zip(cases, verdicts, fallbacks, strict=True):
        print(json.dumps([case.name, *verdict, passes == [True]]), flush=True)


if __name__ == "__main__":
    from onnx.backend.test.case.node import collect_testcases

    warnings.simplefilter("ignore")
    report(collect_testcases())
