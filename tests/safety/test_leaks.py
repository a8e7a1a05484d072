"""Every kind of handle is released, and without the help of the cycle collector."""

import ast
import gc
import sys
from pathlib import Path

import pytest
from support import models, run_python, since
from support.scenarios import SCENARIOS, prepare

import ortkit
from ortkit.handle import Handle, live_handles

PACKAGE = Path(ortkit.__file__).parent
UNREACHED = {("values/containers.py", "__init__")}  # no stock build has an opaque type


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    since(25)
    return prepare(tmp_path_factory.mktemp("leaks"))


def leaked_by(action):
    gc.disable()
    try:
        before = live_handles()
        action()
        return live_handles() - before
    finally:
        gc.enable()


# The first makes a second Env, so it runs only in the process of the fault injection.
IN_PROCESS = SCENARIOS[1:]


@pytest.mark.parametrize("scenario", IN_PROCESS, ids=lambda scenario: scenario.__name__)
def test_a_scenario_leaves_no_handle(folder, scenario):
    assert leaked_by(lambda: scenario(folder)) == {}


def places_that_make_a_handle():
    for path in PACKAGE.rglob("*.py"):
        source = path.read_text("utf-8")
        for function in ast.walk(ast.parse(source)) if "Handle(" in source else ():
            for node in ast.walk(function) if isinstance(function, ast.FunctionDef) else ():
                if isinstance(node, ast.Call) and ast.unparse(node.func) == "Handle":
                    yield path.relative_to(PACKAGE).as_posix(), function.name, node.lineno


def test_the_scenarios_reach_every_place_that_makes_a_handle(folder, monkeypatch):
    reached, initialise = set(), Handle.__init__

    def recording(*arguments, **keywords):
        caller = sys._getframe(1)
        reached.add((Path(caller.f_code.co_filename), caller.f_lineno))
        initialise(*arguments, **keywords)

    monkeypatch.setattr(Handle, "__init__", recording)
    for scenario in IN_PROCESS:
        scenario(folder)
    places = places_that_make_a_handle()
    missed = {(file, name) for file, name, line in places if (PACKAGE / file, line) not in reached}
    assert missed == UNREACHED


def test_a_planted_leak_is_caught():
    planted = []

    def forget_a_count():
        session = ortkit.Session(models.relu())
        planted.append(session.allocator()._handle)
        planted[0].acquire()
        planted[0].close()

    assert leaked_by(forget_a_count) == {"OrtAllocator": 1, "OrtSession": 1}
    planted[0].drop()


def test_an_interrupted_release_still_frees_the_parents(runtime):
    def interrupted(pointer):
        runtime.api.ReleaseRunOptions(pointer)
        raise KeyboardInterrupt

    tensor, pointer = ortkit.Tensor.zeros(1), runtime.api.checked.CreateRunOptions()
    child = Handle(runtime.api, pointer, "child", parents=[tensor._handle], release=interrupted)
    before = live_handles()
    tensor.close()
    with pytest.raises(KeyboardInterrupt):
        child.close()
    assert (before - live_handles())["OrtValue"] == 1


def test_runs_keep_no_python_object():
    code = """
        import gc, sys
        session = ortkit.Session(models.gather(), log_level="fatal")
        function, good = session.function(), np.int64([1])

        def runs(count):
            for _ in range(count):
                for value in (good, [1], [3], [0.5], None):
                    for call in (function, lambda value: session.run({"i": value})):
                        try:
                            call(value)
                        except ortkit.Error:
                            pass
            gc.collect()
            sys._clear_type_cache()  # it holds the names of recent lookups
            return sys.getallocatedblocks(), sys.getrefcount(good)

        before, after = runs(100), runs(300)
        assert after[0] - before[0] < 150 and after[1] == before[1], (before, after)
    """
    run_python(code, env={"PYTHONWARNINGS": "ignore::DeprecationWarning"})
