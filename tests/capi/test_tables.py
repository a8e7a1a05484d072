import contextlib
import subprocess
import sys

import pytest
from support import TESTS, compile_c, headers, library, run_python

import ortkit
from ortkit.capi import enums
from ortkit.capi.cdata import c_path, ffi
from ortkit.capi.generated import declarations_windows, slots

OLD = ["1.10", "1.14", "1.16", "1.20", "1.23", "1.24", "1.26"]


def test_a_c_compiler_agrees_on_every_slot_field_and_enum(tmp_path):
    facts = [
        f"offsetof({table}, {name}) == {slot} * sizeof(void*)"
        for table, functions in slots.TABLES.items()
        for name, (slot, _) in functions.items()
    ]
    for struct in (ffi.typeof(f"struct {name}") for name in ffi.list_types()[1]):
        with contextlib.suppress(ffi.error):  # an opaque struct has no size
            facts.append(f"sizeof({struct.cname}) == {ffi.sizeof(struct)}")
            facts += [f"offsetof({struct.cname}, {n}) == {f.offset}" for n, f in struct.fields]
    for enum in (each for each in vars(enums).values() if getattr(each, "__members__", None)):
        facts += [f"(int){name} == (int){value:d}L" for name, value in enum.__members__.items()]
    assert len(facts) > 1200
    source = '#include <stddef.h>\n#include "onnxruntime_c_api.h"\n'
    source += "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
    compile_c(source, tmp_path / "facts.o", "-c", f"-I{headers()}")


def test_the_drift_check_notices_a_changed_header(tmp_path):
    for header in headers().glob("*.h"):
        text = header.read_text("utf-8").replace("ORT_PARALLEL = 1", "ORT_PARALLEL = 2")
        (tmp_path / header.name).write_text(text, "utf-8")
    command = [sys.executable, TESTS.parent / "tools/generate_capi.py", tmp_path, "--check"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "enums.py" in done.stderr


def test_every_function_of_every_table_is_reachable():
    api = ortkit.load_runtime(library("1.26")).api
    assert [len(table) for table in slots.TABLES.values()] == [419, 20, 15, 73, 13]
    assert all(api.address(name) for table in slots.TABLES.values() for name in table)


@pytest.mark.parametrize("version", OLD)
def test_what_passes_the_gate_is_code_of_that_library(version):
    api = ortkit.load_runtime(library(version)).api
    with open("/proc/self/maps") as maps:
        lines = [line.split() for line in maps if str(api.library_path.resolve()) in line]
    code = [range(*(int(end, 16) for end in f[0].split("-"))) for f in lines if "x" in f[1]]
    for name, (_, since) in (item for table in slots.TABLES.values() for item in table.items()):
        assert hasattr(api, name) == (since <= api.version) == (name in dir(api))
        assert since > api.version or any(api.address(name) in span for span in code), name


def test_a_newer_slot_names_both_versions_and_is_not_read():
    path = library("1.14")
    unreadable = ortkit.capi.Api(ffi.cast("OrtApi*", 1), 14, "1.14.0", path)
    for api in (unreadable, ortkit.load_runtime(path).api):
        with pytest.raises(
            ortkit.UnsupportedError, match=f"RunAsync needs .*1.16.*1.14.0 at {path}"
        ):
            api.RunAsync()
        with pytest.raises(ortkit.UnsupportedError, match="CompileModel needs .*1.22"):
            api.CompileModel()


def test_a_misspelt_function_gets_a_suggestion(runtime):
    with pytest.raises(AttributeError, match="Did you mean 'CreateSession'"):
        runtime.api.CreateSesion()


@pytest.mark.parametrize("code", range(1, 15))
def test_each_status_code_has_its_own_class(runtime, code):
    with pytest.raises(ortkit.Error, match="^why$") as raised:
        runtime.api.check(runtime.api.CreateStatus(code, b"why"))
    assert raised.value.code == type(raised.value).code == code
    assert getattr(ortkit, type(raised.value).__name__) is type(raised.value)


def test_paths_are_wide_in_the_windows_declarations():
    windows = declarations_windows.ffi
    assert dict(windows.typeof("OrtApi").fields)["CreateSession"].type.args[1].cname == "wchar_t *"
    assert windows.string(c_path("C:\\модель😀.onnx", wide=True)) == "C:\\модель😀.onnx"


def test_all_versions_run_side_by_side_in_silence():
    printed = run_python(
        """
        import sys
        sessions = [ortkit.Session(models.relu(), runtime=path) for path in sys.argv[1:]]
        for session in sessions:
            assert session.run({"x": [[-1, 2, -3, 4]]})["y"].tolist() == [[0, 2, 0, 4]]
            print(f"1.{session.runtime.api_version}")
        """,
        *map(library, OLD),
    )
    assert printed.split() == OLD
