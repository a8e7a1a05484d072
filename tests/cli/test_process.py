"""The command as a process: what it imports, and how it ends."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

import ortkit

ORTKIT = [sys.executable, "-m", "ortkit"]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "ortkit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert "inspect" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "rich", "cffi", "_cffi_backend", "ortkit.analysis"}


def test_version(command):
    assert command("--version").stdout == f"ortkit {ortkit.__version__}\n"


def test_a_name_outside_the_encoding(model_file):
    def rename(model):
        model.producer_name = "猫"

    path = model_file("(float[1] x) => (float[1] y) { y = Relu(x) }", rename)
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    output = subprocess.check_output([*ORTKIT, "inspect", path], env=environment, timeout=60)
    assert rb"\u732b" in output


def test_arguments_reach_the_model_as_they_are(model_file):
    path = model_file("(string[n] x) => (string[n] y) { y = Identity(x) }")
    texts = ["5%PATH% and $PATH", "$$5, 100%%", "*", "~"]
    model = f"~/{path.name}" if os.name == "nt" else path  # elsewhere the shell expands a tilde
    command = [*ORTKIT, "run", model, "-i", f"x={json.dumps(texts)}", "--json"]
    environment = os.environ | {"USERPROFILE": str(path.parent)}
    output = subprocess.check_output(command, env=environment, timeout=60)
    assert all(json.dumps(text).encode() in output for text in texts)


def test_a_message_shows_a_path_as_it_is_typed(command, tmp_path):
    absent = tmp_path / "absent" / "file"
    assert f"'{absent}'" in command("run", absent, status=1).stderr


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_closed_pipe_is_quiet(flags, adder):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        done = subprocess.run(
            [*ORTKIT, "run", adder, *flags],
            stdout=closed,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": ""},
            timeout=60,
        )
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.posix
def test_ctrl_c_ends_an_endless_run_quietly(model_file):
    path = model_file(
        """(float x) => (float y) <int64 trips = {4000000000000000000}, float unused = {0.0}> {
            y = Loop(trips, , x) <body = step (int64 i, bool go, float a) => (bool on, float b) {
                on = Identity(go) b = Neg(a)
            }>
        }"""
    )
    with subprocess.Popen(
        [*ORTKIT, "run", path],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert b"unused" in process.stderr.readline()  # the engine's warning, as it loads
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=30) in (-signal.SIGINT, 130)
            assert process.stderr.read() == b""
        finally:
            process.kill()
