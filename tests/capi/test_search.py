import os
import re
import shutil

import pytest
from support import compile_c, library, run_python

import ortkit
from ortkit.capi import search

ANCIENT = """
static const void *get_api(unsigned version) { return 0; }
static const char *get_version(void) { return "1.6.0"; }
static const void *base[] = {get_api, get_version};
const void *OrtGetApiBase(void) { return base; }
"""


def test_one_runtime_for_each_library(tmp_path):
    path = library("1.20")
    (tmp_path / "link.so").symlink_to(path)
    runtime = ortkit.load_runtime(path)
    for same in (str(path), path.parent, tmp_path / "link.so", "1.20", runtime.version, runtime):
        assert ortkit.load_runtime(same) is runtime
    assert runtime.api_version == 20 and "CPUExecutionProvider" in runtime.providers
    assert runtime.version in repr(runtime)


def test_an_explicit_choice_never_falls_back(tmp_path, monkeypatch):
    with pytest.raises(ortkit.LibraryError, match="does not exist"):
        ortkit.load_runtime(tmp_path / "absent.so")
    with pytest.raises(ortkit.LibraryError, match=r"(?s)1\.2 was not found.*bundled.*system"):
        ortkit.load_runtime("1.2")
    monkeypatch.setenv("ORTKIT_LIBRARY", str(tmp_path))
    with pytest.raises(ortkit.LibraryError, match="ORTKIT_LIBRARY.* holds no"):
        ortkit.load_runtime()


def test_foreign_old_and_damaged_files(tmp_path):
    (tmp_path / "text.so").write_text("hello" * 100)
    (tmp_path / "cut.so").write_bytes(library("1.20").read_bytes()[:100_000])
    compile_c("int answer = 42;", tmp_path / "foreign.so", "-shared", "-fPIC")
    compile_c(ANCIENT, tmp_path / "old.so", "-shared", "-fPIC")
    reasons = {
        "text.so": "cannot be loaded",
        "cut.so": "truncated",
        "foreign.so": "is not ONNX Runtime",
        "old.so": r"is ONNX Runtime 1\.6\.0; ortkit needs 1\.10",
    }
    printed = run_python(
        """
        import sys
        for path in sys.argv[1:]:
            try:
                ortkit.load_runtime(path)
            except ortkit.LibraryError as error:
                print(error)
        """,
        *(tmp_path / name for name in reasons),
    )
    for line, reason in zip(printed.splitlines(), reasons.values(), strict=True):
        assert re.search(reason, line)


@pytest.mark.parametrize("before", [None, "0"])
def test_telemetry_is_off_before_the_library_starts(tmp_path, before):
    """The witness is no ONNX Runtime, so nothing could be sent even if this failed."""
    witness = compile_c(
        """
        #include <stdio.h>
        #include <stdlib.h>
        __attribute__((constructor)) void start(void) { puts(getenv("ORT_DISABLE_TELEMETRY")); }
        """,
        tmp_path / "witness.so",
        "-shared",
        "-fPIC",
    )
    code = f"""
        try:
            ortkit.load_runtime({str(witness)!r})
        except ortkit.LibraryError:
            pass
        """
    assert run_python(code, env={"ORT_DISABLE_TELEMETRY": before}) == "1\n"


@pytest.mark.posix
def test_importing_loads_no_library_and_loading_imports_no_official_package():
    run_python("""
        import sys
        ortkit.Session
        assert "libonnxruntime" not in open("/proc/self/maps").read()
        ortkit.load_runtime()
        assert "onnxruntime" not in sys.modules
    """)


def test_an_accelerated_distribution_wins_but_never_from_the_current_directory(tmp_path):
    (tmp_path / "onnxruntime_gpu-1.20.1.dist-info").mkdir()
    (tmp_path / "onnxruntime/capi").mkdir(parents=True)
    shutil.copy(library("1.20"), tmp_path / "onnxruntime/capi")
    code = f"import sys; sys.path.append({str(tmp_path)!r}); print(ortkit.load_runtime().origin)"
    unset = {"ORTKIT_LIBRARY": None}
    assert run_python(code, env=unset) == "onnxruntime-gpu package\n"
    assert "gpu" not in run_python(code, env=unset, cwd=tmp_path)


@pytest.mark.parametrize(
    ("distribution", "origin"),
    [
        ("onnxruntime_windowsml-1.30.0", "onnxruntime-windowsml package"),
        ("onnxruntime_trt_rtx-1.23.2", "onnxruntime-trt-rtx package"),
        ("onnxruntime_qnn-1.24.4", "onnxruntime-qnn package"),
        ("onnxruntime_qnn-2.7.0", "onnxruntime package"),
        ("onnxruntime_ep_webgpu-1.0.0", "onnxruntime package"),
    ],
)
def test_which_distributions_hold_a_library(tmp_path, monkeypatch, distribution, origin):
    for folder in (f"{distribution}.dist-info", "onnxruntime-1.20.1.dist-info", "onnxruntime/capi"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("libonnxruntime.so", "libonnxruntime.dylib", "onnxruntime.dll"):
        (tmp_path / "onnxruntime/capi" / name).touch()
    monkeypatch.syspath_prepend(tmp_path)
    found = next(search.default_places()).libraries
    assert next(each for each in found if tmp_path in each.path.parents).origin == origin


@pytest.mark.parametrize(
    ("platform", "name", "version"),
    [
        ("linux", "libonnxruntime.so.1.23.2", "1.23.2"),
        ("linux", "libonnxruntime.so", None),
        ("darwin", "libonnxruntime.1.23.2.dylib", "1.23.2"),
        ("darwin", "libonnxruntime.dylib", None),
        ("win32", "onnxruntime.dll", None),
    ],
)
def test_the_name_on_each_system(tmp_path, platform, name, version):
    for each in (name, "libonnxruntime_providers_shared.so", "onnxruntime_providers_shared.dll"):
        (tmp_path / each).touch()
    found = search.libraries_in(tmp_path, "here", platform=platform)
    assert [(os.path.basename(each.path), each.version) for each in found] == [(name, version)]


def test_a_library_that_is_passed_over_is_named(tmp_path):
    (tmp_path / "onnxruntime_gpu-1.20.1.dist-info").mkdir()
    (tmp_path / "onnxruntime/capi").mkdir(parents=True)
    for name in ("libonnxruntime.so", "libonnxruntime.dylib", "onnxruntime.dll"):
        (tmp_path / "onnxruntime/capi" / name).write_text("hello" * 100)
    code = """
        import sys, warnings
        sys.path.append(sys.argv[1])
        with warnings.catch_warnings(record=True) as caught:
            used = ortkit.load_runtime().path
        assert f"Using {used}" in str(caught[0].message)
        print(caught[0].message)
    """
    printed = run_python(code, tmp_path, env={"ORTKIT_LIBRARY": None})
    assert printed.startswith(str(tmp_path)) and "cannot be loaded" in printed
