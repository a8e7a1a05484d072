"""Each way of installing ortkit works in a bare virtual environment outside the checkout.

These use the package index and take minutes: `pytest -m packaging tests/packaging`.
"""

import json
import os
import re
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

from tools import build_wheel
from tools.platforms.provisioning import copy_checkout

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples" / "digits"
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
OLDEST_TO_BUILD = [each.replace(">=", "==", 1) for each in PYPROJECT["build-system"]["requires"]]
BINARY = re.compile(r"\.(so|dll|dylib|pyd)(\.|$)")

# Whatever could lead the installed copy to the checkout or to another library.
LEAKS = ("PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "ORTKIT_LIBRARY", "ORTKIT_PURE_PYTHON")
LEAKS += ("ORTKIT_STRICT_BUILD",)  # CI sets it, and users do not

REPORT = """
import importlib.util, json, os, sys
import numpy, ortkit, ortkit._native

with ortkit.Session(sys.argv[1] + "/digits.onnx") as session:
    outputs = session.run({"pixels": numpy.load(sys.argv[1] + "/samples.npy")})
print(json.dumps({
    "digits": outputs["probabilities"].argmax(axis=1).tolist(),
    "package": ortkit.__path__[0],
    "library": str(ortkit.load_runtime().path),
    "compiled": ortkit._native.COMPILED,
    "official": importlib.util.find_spec("onnxruntime") is not None,
    "libc": os.confstr("CS_GNU_LIBC_VERSION"),
    "python": sys.version_info[:2],
}))
"""


def run(*command, cwd, check=True, **variables):
    env = {name: value for name, value in os.environ.items() if name not in LEAKS}
    env |= {"ORT_DISABLE_TELEMETRY": "1", **variables}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=800)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


class Venv:
    def __init__(self, folder, base_python=sys.executable):
        self.cwd = folder
        self.root = folder / "venv"
        self.python = self.root / "bin" / "python"
        run(base_python, "-m", "venv", "--without-pip", self.root, cwd=folder)

    def install(self, *arguments, **options):
        pip = [sys.executable, "-m", "pip", "--python", self.python]
        return run(*pip, "install", "--no-compile", *arguments, cwd=self.cwd, **options)

    def classify(self, *loader, **variables):
        """Run the example model, check its answers, and report how they came about."""
        done = run(*loader, self.python, "-c", REPORT, DIGITS, cwd=self.cwd, **variables)
        report = json.loads(done.stdout) | {"stderr": done.stderr}
        assert report["digits"] == np.load(DIGITS / "labels.npy").tolist()
        assert not report["official"]
        assert Path(report["package"]).is_relative_to(self.root)
        return report

    def check_complete_install(self):
        report = self.classify()
        assert report["compiled"]
        assert report["stderr"] == ""
        assert Path(report["library"]).parent == Path(report["package"], "_bundled")
        info = run(self.root / "bin" / "ortkit", "info", "--json", cwd=self.cwd)
        assert report["library"] in info.stdout
        return report


@pytest.fixture
def checkout(tmp_path):
    return copy_checkout(tmp_path / "checkout")


@pytest.fixture
def venv(tmp_path):
    return Venv(tmp_path)


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    """An sdist and the wheel made from it, built once for all of xdist's workers."""
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    with FileLock(shared / "dist.lock"):
        if not any(shared.glob("dist/*.whl")):
            source = copy_checkout(tmp_path_factory.mktemp("source"))
            # An editable install leaves these behind, and neither may reach a release.
            for leftover in ("_bundled/libonnxruntime.so.1.0.0", "_native/stale.so"):
                path = source / "src" / "ortkit" / leftover
                path.parent.mkdir(exist_ok=True)
                path.touch()
            run(sys.executable, "-m", "tools.build_wheel", shared / "dist", cwd=source)
    return shared / "dist"


@pytest.fixture
def wheel(dist):
    return next(dist.glob("*.whl"))


@pytest.fixture
def sdist(dist):
    return next(dist.glob("*.tar.gz"))


def test_wheel_holds_the_extension_the_library_and_its_notices(wheel):
    assert wheel.name.endswith("-cp311-abi3-manylinux_2_28_x86_64.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
    expected = [
        "py.typed",
        "_native/_compiled.abi3.so",
        "_bundled/LICENSE",
        "_bundled/ThirdPartyNotices.txt",
        "_bundled/libonnxruntime_providers_shared.so",
    ]
    assert {f"ortkit/{name}" for name in expected} <= set(names)
    assert len([name for name in names if BINARY.search(name)]) == 3
    assert all(name.startswith(("ortkit/", "ortkit-")) for name in names)


def test_sdist_holds_no_binary(sdist):
    with tarfile.open(sdist) as archive:
        assert [name for name in archive.getnames() if BINARY.search(name)] == []


def test_wheel_installs(wheel, venv):
    venv.install(wheel)
    venv.check_complete_install()


def test_wheel_works_with_the_oldest_dependencies_allowed(wheel, venv):
    oldest = [needed.replace(">=", "==") for needed in PYPROJECT["project"]["dependencies"]]
    venv.install(wheel, *oldest)
    venv.check_complete_install()


def test_same_wheel_installs_on_a_second_python(wheel, tmp_path):
    if not (python := os.environ.get("ORTKIT_SECOND_PYTHON")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("ORTKIT_SECOND_PYTHON is not set")
    venv = Venv(tmp_path, python)
    venv.install(wheel)
    assert tuple(venv.check_complete_install()["python"]) != sys.version_info[:2]

    # Unlike the system's Python, conda-forge's starts on the glibc that the wheel's tag names.
    old = build_wheel.old_system()
    folders = f"{old / 'lib64'}:{old.parents[1] / 'lib'}"  # the second for its libstdc++
    loader = [old / "lib64/ld-linux-x86-64.so.2", "--library-path", folders]
    report = venv.classify(*loader)
    assert report["compiled"] and report["libc"] == "glibc 2.28"


def test_sdist_installs(sdist, venv):
    venv.install("--no-cache-dir", sdist)
    venv.check_complete_install()


def test_git_url_installs(checkout, venv):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run(*git, *command, cwd=checkout)
    venv.install(f"git+{checkout.as_uri()}")
    venv.check_complete_install()


def test_demo_command_sets_up_a_fresh_checkout(checkout):
    done = run(sys.executable, checkout / "scripts" / "demo", cwd=checkout.parent)
    assert done.stdout.endswith("10 of 10 correct\n")
    report = run(checkout / ".venv/bin/python", "-c", REPORT, DIGITS, cwd=checkout.parent)
    report = json.loads(report.stdout)
    assert report["compiled"] and not report["official"]
    assert Path(report["library"]).parent == checkout / "src" / "ortkit" / "_bundled"


def test_without_a_compiler_the_twin_runs_and_warns(checkout, venv):
    build = venv.install("--verbose", checkout, CC=str(checkout / "no-compiler"))
    assert "built with its Python twin" in build.stdout + build.stderr
    report = venv.classify()
    assert not report["compiled"]
    assert "Warning" in report["stderr"]


def test_a_compile_error_leaves_the_twin_unless_the_build_is_strict(checkout, venv):
    native = checkout / "src/ortkit/_native"
    (native / "0_broken.c").write_text("#error planted\n")
    venv.install(*OLDEST_TO_BUILD)
    arguments = ("--verbose", "--no-build-isolation", "--editable", checkout)

    build = venv.install(*arguments, check=False, ORTKIT_STRICT_BUILD="1")
    assert build.returncode != 0 and "#error planted" in build.stdout + build.stderr

    (native / "_compiled.abi3.so").write_text("of an earlier build")
    build = venv.install(*arguments)
    assert "#error planted" in build.stderr and "built with its Python twin" in build.stderr
    done = run(venv.python, "-c", REPORT, DIGITS, cwd=venv.cwd)
    assert not json.loads(done.stdout)["compiled"] and "compiled path is missing" in done.stderr
    assert not list(native.glob("_compiled.*"))
    assert list(checkout.glob("src/ortkit/_bundled/libonnxruntime.so.*"))


def test_a_macos_wheel_promises_no_more_than_its_library(checkout, venv, tmp_path):
    """python.org's Python is for both processors, and for a far older macOS."""
    venv.install(*(name for name in PYPROJECT["build-system"]["requires"] if ";" not in name))
    foreign = ("--platform=macosx_14_0_arm64", "--only-binary=:all:", "--no-deps")
    venv.install(*foreign, "--target", tmp_path / "macos", "onnxruntime==1.32.*")
    build = "import setuptools.build_meta as backend; backend.build_wheel('dist')"
    as_on_macos = {"_PYTHON_HOST_PLATFORM": "macosx-10.9-universal2", "CC": "false"}
    run(venv.python, "-c", build, cwd=checkout, PYTHONPATH=str(tmp_path / "macos"), **as_on_macos)
    (wheel,) = checkout.glob("dist/*.whl")
    assert wheel.name.endswith("-macosx_14_0_arm64.whl")


FROZEN = """
import pickle, sys
import numpy, ortkit

session = pickle.loads(pickle.dumps(ortkit.Session(sys.argv[1] + "/digits.onnx")))
pixels = ortkit.Tensor(numpy.load(sys.argv[1] + "/samples.npy"))
print(session.run({"pixels": pixels})["probabilities"].argmax(axis=1).tolist())
print(session.runtime.compiled, session.runtime.version, session.runtime.path.parent)

ortkit.compat.install()
print(__import__("onnxruntime").InferenceSession(sys.argv[1] + "/digits.onnx").get_inputs()[0].name)

import ortkit.analysis
try:
    ortkit.analysis.tune_model(sys.argv[1] + "/digits.onnx", goal="memory")
except ortkit.UnsupportedError as error:
    print(error)
"""


def test_a_program_frozen_with_no_flags_has_the_library_that_it_had(wheel, venv, tmp_path):
    venv.install(wheel, "pyinstaller")
    venv.install("--no-deps", "onnxruntime==1.26.0")  # comes before the bundled library
    (tmp_path / "app.py").write_text(FROZEN)
    run(venv.python, "-m", "PyInstaller", "app.py", cwd=tmp_path)
    venv.root.rename(tmp_path / "gone")

    done = run(tmp_path / "dist/app/app", DIGITS, cwd=tmp_path)
    bundle = tmp_path / "dist/app/_internal/ortkit/_bundled"
    assert done.stdout.splitlines() == [
        str(np.load(DIGITS / "labels.npy").tolist()),
        f"True 1.26.0 {bundle}",
        "pixels",
        "Tuning for memory starts another Python, and a frozen program has none.",
    ]
    assert done.stderr == "" and (bundle / "LICENSE").exists()


def test_without_an_official_wheel_the_build_goes_on(checkout, venv, wheel, tmp_path):
    venv.install(*(name for name in OLDEST_TO_BUILD if "onnxruntime" not in name))
    build = venv.install("--verbose", "--no-build-isolation", checkout)
    assert "bundles no library" in build.stdout + build.stderr

    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if "/libonnxruntime.so" in name)
        library = archive.extract(name, tmp_path / "elsewhere")
    report = venv.classify(ORTKIT_LIBRARY=library)
    assert report["compiled"] and report["library"] == library
    assert not Path(report["package"], "_bundled").exists()
