"""When any call into the engine fails, an ortkit.Error comes out and nothing leaks."""

import json

import pytest
from support import api_use, run_python, since
from support.scenarios import prepare

from ortkit.capi.cdata import ffi
from ortkit.capi.generated.slots import TABLES
from ortkit.providers import append

pytestmark = pytest.mark.slow

# Used by the object layer, but by no scenario.
UNREACHED = {
    "EnableTelemetryEvents": "no test turns telemetry on",
    "FillStringTensorElement": "for runtimes before 1.15, and for the string labels of trees",
    "RunOptionsSetTerminate": "called by whoever stops a run, not by the run",
    "SessionOptionsSetLoadCancellationFlag": "called by the signal handler",
    "AllocatorFree": "a release: it runs in a finalizer, which has nobody to raise to",
    "KernelContext_GetOutputCount": "only for runtimes before 1.14",
    "CreateStatus": "its result is no failure",
    "RegisterCustomOpsLibrary_V2": "only on Windows",
    "SessionGetMemoryInfoForOutputs": "only in a build with DirectML",
    "GetExecutionProviderApi": "only in a build with DirectML",
    "SessionOptionsAppendExecutionProvider_OpenVINO_V2": "only in a build with OpenVINO",
    **{
        name: f"only in a build with {provider}"
        for provider, names in append._OPTIONS_OBJECTS.items()
        for name in names
    },
}


def in_a_process(code, folder, twin=False):
    since(25)
    program = f"import sys, pathlib; from support import faults\n{code}"
    return run_python(program, folder, env={"ORTKIT_PURE_PYTHON": "1"} if twin else {}, timeout=200)


def used_and_fallible():
    named = {name for path in api_use.SOURCES for name in api_use.names_in_python(path)}
    return {
        name
        for table in TABLES
        for name, field in ffi.typeof(table).fields
        if name in (api_use.USED if table == "OrtApi" else named)
        and field.type.result is ffi.typeof("OrtStatus*")
    }


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = prepare(tmp_path_factory.mktemp("faults"))
    code = "faults.main(pathlib.Path(sys.argv[1]))"
    return [json.loads(in_a_process(code, folder, twin)) for twin in (False, True)]


@pytest.mark.parametrize("path", [0, 1], ids=["compiled", "twin"])
def test_each_call_fails_in_turn(reports, path):
    print(sum(reports[path]["failed"].values()), "faults in", len(reports[path]["failed"]))
    assert not reports[path]["problems"], "\n".join(reports[path]["problems"][:40])


def test_the_scenarios_reach_every_call(reports):
    failed = {name for report in reports for name in report["failed"]}
    assert sorted(used_and_fallible() - failed - UNREACHED.keys()) == []
    assert sorted(failed & UNREACHED.keys()) == []


def test_planted_mistakes_are_caught(tmp_path):
    code = """
injector = faults.install(pathlib.Path(sys.argv[1]))
api = injector.api

def careless():
    options = api.checked.CreateRunOptions()
    api.checked.RunOptionsSetRunTag(options, b"")
    api.ReleaseRunOptions(options)

def twice():
    with api.owning(api.checked.CreateRunOptions()) as options:
        api.ReleaseRunOptions(options)

assert injector.attempt(careless) == []
assert injector.attempt(careless, 1) == ["leaked 1 from CreateRunOptions"]
assert injector.attempt(twice) == ["ReleaseRunOptions of an object that is not live"]
unchecked = injector.attempt(lambda: api.CreateRunOptions(api.ffi.new("OrtRunOptions**")), 0)
assert unchecked == ["no exception", "leaked 1 from CreateRunOptions"]
"""
    in_a_process(code, tmp_path)
