"""Each way of installing ortkit works in a bare virtual environment outside the checkout.

These use the package index and take minutes: `pytest -m packaging tests/packaging`.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples" / "digits"
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
BINARY = re.compile(r"\.(so|dll|dylib|pyd)(\.|$)")

# Whatever could lead the installed copy to the checkout or to another library.
LEAKS = ("PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "ORTKIT_LIBRARY", "ORTKIT_PURE_PYTHON")

REPORT = """
import importlib.util, json, sys
import numpy, ortkit, ortkit._native

with ortkit.Session(sys.argv[1] + "/digits.onnx") as session:
    outputs = session.run({"pixels": numpy.load(sys.argv[1] + "/samples.npy")})
print(json.dumps({
    "digits": outputs["probabilities"].argmax(axis=1).tolist(),
    "package": ortkit.__path__[0],
    "library": str(ortkit.load_runtime().path),
    "compiled": ortkit._native.COMPILED,
    "official": importlib.util.find_spec("onnxruntime") is not None,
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

    def classify(self, **variables):
        """Run the example model, check its answers, and report how they came about."""
        done = run(self.python, "-c", REPORT, DIGITS, cwd=self.cwd, **variables)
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


def copy_checkout(target):
    """What a commit of the working tree would hold."""
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(None, listing.stdout.split("\0")):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)
    return target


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
            run(sys.executable, "-m", "build", "--outdir", shared / "dist", cwd=source)
    return shared / "dist"


@pytest.fixture
def wheel(dist):
    return next(dist.glob("*.whl"))


@pytest.fixture
def sdist(dist):
    return next(dist.glob("*.tar.gz"))


def test_wheel_holds_the_extension_the_library_and_its_notices(wheel):
    assert "-cp311-abi3-" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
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
    assert "no working C compiler" in build.stdout + build.stderr
    report = venv.classify()
    assert not report["compiled"]
    assert "Warning" in report["stderr"]


def test_a_compile_error_fails_the_build(checkout, venv):
    (checkout / "src/ortkit/_native/0_broken.c").write_text("#error planted\n")
    build = venv.install("--no-deps", checkout, check=False)
    assert build.returncode != 0
    assert "#error planted" in build.stdout + build.stderr


def test_without_an_official_wheel_the_build_goes_on(checkout, venv, wheel, tmp_path):
    requires = [name for name in PYPROJECT["build-system"]["requires"] if "onnxruntime" not in name]
    venv.install(*requires)
    build = venv.install("--verbose", "--no-build-isolation", checkout)
    assert "bundles no library" in build.stdout + build.stderr

    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if "/libonnxruntime.so" in name)
        library = archive.extract(name, tmp_path / "elsewhere")
    report = venv.classify(ORTKIT_LIBRARY=library)
    assert report["compiled"] and report["library"] == library
    assert not Path(report["package"], "_bundled").exists()
