"""A provider in Python among a session's other options, and across threads and processes."""

import json
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, models, run_python, since
from support.op_models import X
from support.python_providers import Taking

import ortkit
from ortkit.analysis import profile_model

NEG = models.unary("Neg", shape=["n"])
TENFOLD = Taking(["Neg"], lambda x: x * 10)
PRELUDE = """
import gc, os, pickle, signal, sys, threading, time, weakref
from support.op_models import X
from support.python_providers import Taking
def load(function, **options):
    return ortkit.Session(models.unary("Neg"), providers=[Taking(["Neg"], function)], **options)
"""


def run(code, **keywords):
    return run_python(PRELUDE + textwrap.dedent(code), **keywords)


def named(name):
    provider = Taking([], None)
    provider.name = name
    return provider


def test_placements_and_profiles_show_it(tmp_path):
    since(24)
    session = ortkit.Session(NEG, providers=TENFOLD, profile=tmp_path / "p", cpu_fallback=False)
    assert [(each.op, each.provider) for each in session.placement] == [("Neg", "Taking")]
    session.run({"x": X})
    events = json.loads(session.end_profiling().read_text("utf-8"))
    assert [each["args"]["provider"] for each in events if each["cat"] == "Node"] == ["Taking"]


def test_a_profile_names_a_group_after_its_nodes(tmp_path):
    nodes = [
        models.node("Neg", ["x"], ["a"], name='the "first"'),
        models.node("Exp", ["a"], ["b"]),
        models.node("Floor", ["b"], ["c"], name="floor"),
        models.node("Neg", ["c"], ["y"]),
    ]
    path = tmp_path / "model.onnx"
    path.write_bytes(models.build(nodes, *([models.tensor(n, shape=[3])] for n in "xy")))
    session = ortkit.Session(path, providers=Taking(["Neg", "Exp"], np.negative))
    assert {(each.name, each.op, each.provider) for each in profile_model(session).nodes} == {
        ('the "first" and 1 more', "Neg+Exp", "Taking"),
        ("floor", "Floor", "CPUExecutionProvider"),
        ("y", "Neg", "Taking"),
    }


def test_the_cpu_cannot_be_both_named_and_forbidden():
    with pytest.raises(ortkit.OptionError, match="names the CPU, which cpu_fallback=False forbids"):
        ortkit.Session(NEG, providers=["cpu", TENFOLD], cpu_fallback=False)


@pytest.mark.parametrize(
    ("providers", "complaint"),
    [
        ([Taking], r"an instance, as in Taking\(\)"),
        ([TENFOLD, Taking([], None)], "twice"),
        ([named("CUDAExecutionProvider")], "cannot have the name"),
        ([named("")], "cannot have the name"),
        ([named(3)], "must be a string"),
        (["cpu", TENFOLD, "webgpu"], "must come last"),
        ([("reference", {"fast": 1})], "no options"),
    ],
)
def test_a_bad_list_of_providers(providers, complaint):
    with pytest.raises(ortkit.OptionError, match=complaint):
        ortkit.Session(NEG, providers=providers)


def test_nothing_is_saved_or_cached_without_its_nodes(tmp_path):
    for name in ("saved.onnx", "saved.ort"):
        with pytest.raises(ortkit.OptionError, match="cannot hold what runs in Python"):
            ortkit.Session(NEG, providers=TENFOLD, save_optimized=tmp_path / name)
    with pytest.raises(ortkit.OptionError, match="cannot hold what runs in Python"):
        ortkit.compile_model(NEG, providers=TENFOLD)
    assert list(tmp_path.iterdir()) == []
    for providers, expected in [(None, -X), (TENFOLD, X * 10), (None, -X)]:
        session = ortkit.Session(NEG, providers=providers, cache=tmp_path)
        assert_same(session.run({"x": X})["y"], expected)


def test_threads_bindings_and_maps():
    session = ortkit.Session(NEG, providers=TENFOLD, parallel=True)
    function, out = session.function(), np.empty_like(X)
    with ThreadPoolExecutor(4) as pool:
        for step, result in enumerate(pool.map(function, [X + step for step in range(100)])):
            assert_same(result, (X + step) * 10)
    assert_same(function(X, out=out), X * 10)
    assert_same(session.bind({"x": X}).run()["y"].numpy(), X * 10)
    assert [float(each["y"]) for each in session.map(X)] == [10, 20, 30]


def test_a_timeout_stops_a_loop_of_its_nodes():
    session = ortkit.Session(models.counting_loop(), providers=Taking(["Add"], lambda x: x + 2))
    with pytest.raises(ortkit.RunTimeout):
        session.run({"x": [0], "steps": 2**62}, timeout=0.02)
    assert session.run({"x": [0], "steps": 3})["y"] == 6


@pytest.mark.device("webgpu")
@pytest.mark.parametrize("order", [["python", "webgpu"], ["webgpu", "cpu", "reference"]])
def test_beside_a_device(order):
    nodes = [
        models.node("Abs", ["x"], ["a"]),
        models.node("Cast", ["a"], ["wide"], to=11),
        models.node("Atan", ["wide"], ["angle"]),
        models.node("Cast", ["angle"], ["b"], to=1),
        models.node("Neg", ["b"], ["y"]),
    ]
    model = models.build(nodes, [models.tensor("x", shape=[3])], [models.tensor("y", shape=[3])])
    providers = [Taking(["Atan"], np.arctan) if each == "python" else each for each in order]
    session = ortkit.Session(model, providers=providers)
    np.testing.assert_allclose(session.run({"x": -X})["y"], -np.arctan(X), rtol=1e-6)
    assert "WebGpuExecutionProvider" in {node.provider for node in session.placement}


@pytest.mark.posix
def test_fork_pickle_close_and_cycles():
    run("""
        import warnings
        from ortkit.handle import live_handles
        warnings.simplefilter("ignore", DeprecationWarning)
        sessions = [load(np.square, threads=2, parallel=each) for each in (False, True)]
        sessions.append(pickle.loads(pickle.dumps(sessions[0])))
        if not (child := os.fork()):
            signal.alarm(30)
            sessions.append(load(np.square))
            sys.exit(7 * all((s.run({"x": X})["y"] == X * X).all() for s in sessions))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        del sessions

        session = load(lambda x: session.close() or x)
        assert (session.run({"x": X})["y"] == X).all() and session.closed

        owner = Taking(["Neg"], np.square)
        owner.session = ortkit.Session(models.unary("Neg"), providers=owner)
        gone = weakref.ref(owner)
        del owner
        gc.collect()
        assert gone() is None and not live_handles()
    """)


def test_exit_with_daemon_threads_inside():
    code = """
        inside = threading.Semaphore(0)

        def repeat(seconds):
            function = load(lambda x: inside.release() or time.sleep(seconds) or x).function()
            while True:
                function(X)

        for seconds in (600, 0.001):
            threading.Thread(target=repeat, args=[seconds], daemon=True).start()
            inside.acquire()
        kept = load(np.square)
        sys.exit(3)
    """
    run(code, status=3)


def test_loads_keep_no_memory():
    run("""
        def loads(count):
            for _ in range(count):
                load(np.square, threads=1).run({"x": X})
            gc.collect()
            getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
            return sys.getallocatedblocks()

        before, after = loads(20), loads(60)
        assert after - before < 40, (before, after)
    """)
