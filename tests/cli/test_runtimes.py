"""`ortkit runtimes`, with pip pointed at a folder of wheels."""

import json
import os
import sys
import zipfile

import pytest
import support

from ortkit import analysis


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "wheels").mkdir()
    monkeypatch.setenv("ORTKIT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    monkeypatch.delenv("PIP_CONSTRAINT", raising=False)
    monkeypatch.delenv("ORTKIT_LIBRARY", raising=False)
    return tmp_path / "home" / "runtimes"


@pytest.fixture
def wheel(tmp_path):
    def build(version, files, name="onnxruntime", tag="py3-none-any"):
        info = f"{name}-{version}.dist-info"
        with zipfile.ZipFile(tmp_path / "wheels" / f"{name}-{version}-{tag}.whl", "w") as archive:
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            archive.writestr(f"{info}/METADATA", metadata + "Requires-Dist: absent\n")
            archive.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
            for member, contents in files.items():
                archive.writestr(f"onnxruntime/{member}", contents)

    return build


def test_an_installed_version_is_found_until_it_is_removed(command, command_json, wheel, home):
    library = support.library("1.20")
    kept = {f"capi/{file.name}": file.read_bytes() for file in library.parent.iterdir()}
    kept |= {"LICENSE": "MIT", "ThirdPartyNotices.txt": "notices"}
    left = {"__init__.py": "", "capi/onnxruntime_pybind11_state.so": "", "capi/../../libx.so": ""}
    wheel("1.20.1", kept | left)
    wheel("1.20.0", {})
    wheel("1.21.0", {})

    folder = home / "1.20.1"
    assert command_json("runtimes", "install", "1.20")["folder"] == str(folder)
    assert set(home.rglob("*")) == {folder, *(folder / os.path.basename(name) for name in kept)}
    listed = {"path": str(folder / library.name), "origin": "managed", "version": "1.20.1"}
    assert listed in command_json("runtimes")
    assert listed["path"] in command("runtimes").stdout
    used = support.run_python("ortkit.cli.main()", "info", "--runtime", "1.20", "--json")
    assert json.loads(used)["runtime"] == listed

    command("runtimes", "remove", "1.20")
    assert list(home.iterdir()) == []


def test_a_gpu_build_for_another_python(command, wheel, home):
    files = {"capi/libonnxruntime.so.1.30.0": "", "capi/libonnxruntime_providers_cuda.so": ""}
    wheel("1.30.0", files, name="onnxruntime_gpu", tag="cp314-none-any")
    command("runtimes", "install", "1.30.0", "--gpu")
    assert (home / "1.30.0-gpu" / "libonnxruntime_providers_cuda.so").exists()
    assert "installed: 1.30.0-gpu." in command("runtimes", "remove", "1.30", status=1).stderr
    command("runtimes", "remove", "1.30", "--gpu")
    assert list(home.iterdir()) == []


@pytest.mark.parametrize(
    ("version", "message"),
    [
        ("1.99", "has no onnxruntime 1.99 for this system. It has: 1.21.0."),
        ("1.21", "holds no ONNX Runtime library"),
        ("1.18.1", "those from 1.19 on do"),
        ("../1.20", "Expected a version such as"),
    ],
)
def test_a_failed_install_leaves_nothing(command, wheel, home, version, message):
    wheel("1.21.0", {"capi/libonnxruntime_providers_shared.so": ""})
    assert message in command("runtimes", "install", version, status=1).stderr
    assert list(home.glob("*")) == []


def test_without_pip_only_what_is_there_installs(command, home, monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    monkeypatch.setenv("PATH", "")
    assert "needs pip" in command("runtimes", "install", "1.20", status=1).stderr
    (home / "1.20.1").mkdir()
    assert analysis.install_runtime("1.20.1") == home / "1.20.1"


def test_remove_takes_exactly_one(command, home):
    for name in ("1.20.0", "1.20.1", "1.2.0"):
        (home / name).mkdir(parents=True)
    assert "1.20.0 or 1.20.1" in command("runtimes", "remove", "1.20", status=1).stderr
    assert analysis.remove_runtime("1.2") == home / "1.2.0"
    assert sorted(os.listdir(home)) == ["1.20.0", "1.20.1"]
