"""Libraries on Windows: their versions, and why one does not load."""

import shutil
import sys

import pytest
from support import run_python

import ortkit

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")


def test_a_version_finds_a_library_whose_name_has_none(runtime, tmp_path):
    minor = runtime.version.rpartition(".")[0]
    code = """
        import sys
        assert ortkit.find_libraries()[0].version.startswith(sys.argv[1])
        print(ortkit.load_runtime(sys.argv[1]).origin)
    """
    shutil.copy(runtime.path, tmp_path)
    assert run_python(code, minor, env={"ORTKIT_LIBRARY": tmp_path}) == "ORTKIT_LIBRARY\n"


def test_an_absent_dependency_is_named(runtime, tmp_path):
    edited = runtime.path.read_bytes().replace(b"MSVCP140_1.dll", b"MSVCP999_1.dll")
    (tmp_path / "onnxruntime.dll").write_bytes(edited)
    with pytest.raises(ortkit.LibraryError, match=r"it needs MSVCP999_1.dll, .* Redistributable"):
        ortkit.load_runtime(tmp_path)


def test_a_damaged_library(runtime, tmp_path):
    (tmp_path / "onnxruntime.dll").write_bytes(runtime.path.read_bytes()[:100_000])
    with pytest.raises(ortkit.LibraryError, match="it is damaged"):
        ortkit.load_runtime(tmp_path)


def test_directml_comes_from_beside_the_library(runtime):
    if not (beside := runtime.path.with_name("DirectML.dll")).exists():
        pytest.skip("needs onnxruntime-directml")
    code = """
        import ctypes, sys
        ortkit.load_runtime()
        assert ctypes.windll.kernel32.GetModuleHandleW(sys.argv[1])
    """
    run_python(code, beside)
