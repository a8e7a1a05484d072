"""What the tests share.

The programs that the tests start import this package too, and should not pay for importing pytest.
"""

import contextlib
import importlib
import os
import pkgutil
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import ortkit
from support.devices import need_device

TESTS = Path(__file__).parents[1]
ASSETS = Path(os.environ.get("ORTKIT_TEST_ASSETS", "~/.cache/ortkit-tests")).expanduser()


def missing(what):
    """In CI a missing dependency fails; elsewhere it skips."""
    import pytest

    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is missing")
    pytest.skip(f"{what} is missing", allow_module_level=True)


def need(module):
    try:
        return importlib.import_module(module)
    except ImportError:
        return missing(module)


def need_posix():
    """As the marker `posix`, from inside a test or a fixture."""
    if os.name != "posix":
        import pytest

        pytest.skip("needs POSIX")


def library(version):
    """The path of an older runtime that tools/fetch_runtimes.py fetched."""
    need_posix()
    found = sorted((ASSETS / "runtimes" / version).glob("libonnxruntime.so*"))
    return found[0] if found else missing(f"ONNX Runtime {version}")


def headers():
    need_posix()
    return ASSETS / "headers" if (ASSETS / "headers").is_dir() else missing("the C header")


def need_webgpu():
    need_device("webgpu")


def minor_version():
    return int(ortkit.load_runtime().version.split(".")[1])


def since(minor):
    """Skip, from inside a test, where the library under test cannot run it at all."""
    import pytest

    if minor_version() < minor:
        pytest.skip(f"needs ONNX Runtime 1.{minor}")


def compile_c(source, target, *flags):
    need_posix()
    compiler = shutil.which("cc") or missing("a C compiler")
    command = [compiler, "-x", "c", "-", "-o", str(target), *map(str, flags)]
    subprocess.run(command, input=source, text=True, check=True, timeout=120)
    return target


def run_python(code, *arguments, timeout=60, env=None, status=0, quiet=True, cwd=None):
    """Run what could crash or hang in a process of its own, and return what it printed.

    `np`, `ortkit` and `models` are imported. A value of None in `env` unsets the variable.
    """
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    variables = {**os.environ, "PYTHONPATH": path, **(env or {})}
    program = textwrap.dedent(code)
    imports = "import numpy as np, ortkit"
    if "models." in program:
        imports += "; from support import models"
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", f"{imports}\n{program}", *map(str, arguments)],
        env={name: str(value) for name, value in variables.items() if value is not None},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout * float(os.environ.get("ORTKIT_TEST_SLOWNESS", 1)),
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert not (quiet and done.stderr), done.stderr
    return done.stdout


def override(target, value):
    """Set "module.name" for the rest of a program. Unlike `=`, it fails after a rename."""
    owner, _, name = target.rpartition(".")
    owner = pkgutil.resolve_name(owner)
    getattr(owner, name)
    setattr(owner, name, value)


def assert_same(actual, expected):
    """The same type, shape and bits."""
    assert type(actual) is np.ndarray
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype == object:
        assert actual.tolist() == expected.tolist()
    else:
        assert actual.tobytes() == expected.tobytes(), f"{actual!r} != {expected!r}"


def unsupported_before(minor):
    """The block must work from that version on, and raise UnsupportedError before it."""
    import pytest

    if minor_version() >= minor:
        return contextlib.nullcontext()
    return pytest.raises(ortkit.UnsupportedError, match=r"needs ONNX Runtime 1\.\d+")
