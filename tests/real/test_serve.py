"""examples/serve.py under real servers, on loopback."""

import contextlib
import http.client
import json
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from support import TESTS, need

pytestmark = pytest.mark.posix

EXAMPLES = TESTS.parent / "examples"
DIGITS = EXAMPLES / "digits" / "digits.onnx"
PIXELS = np.load(EXAMPLES / "digits" / "samples.npy")
PRELOADING = "--preload -w 2 -k uvicorn_worker.UvicornWorker"
SERVERS = {
    "uvicorn": (1, "--host 127.0.0.1 --port 0 --no-access-log"),
    "gunicorn": (2, f"-b 127.0.0.1:0 --no-control-socket {PRELOADING}"),
}


class Server:
    def __init__(self, process):
        self.lines, self.log = queue.SimpleQueue(), []
        threading.Thread(target=self._read, args=[process.stderr], daemon=True).start()
        self.port = int(self.wait_for(r"http://127\.0\.0\.1:(\d+)")[0][1])

    def _read(self, stream):
        for line in stream:
            self.log.append(line)
            self.lines.put(line)
        self.lines.put(None)

    def wait_for(self, pattern, count=1):
        found = []
        while len(found) < count:
            line = self.lines.get(timeout=120)
            assert line is not None, "".join(self.log)
            found += filter(None, [re.search(pattern, line)])
        return found

    def ask(self, path, body=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 120)) as link:
            method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
            link.request(method, path, data, {"Content-Type": "application/json"})
            response = link.getresponse()
            return response.status, response.read().decode()

    def predict(self, path, pixels):
        status, text = self.ask(path, {"pixels": pixels.tolist()})
        assert status == 200, text
        return np.array(json.loads(text)["probabilities"], float)


@contextlib.contextmanager
def serving(name, model):
    for module in ("fastapi", "prometheus_client", name, "uvicorn_worker"):
        need(module)
    command = [sys.executable, "-B", "-m", name, *SERVERS[name][1].split(), "serve:app"]
    env = {**os.environ, "MODEL": str(model), "OTEL_SDK_DISABLED": "true"}
    with subprocess.Popen(
        command, cwd=EXAMPLES, env=env, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            yield (server := Server(process))
            process.terminate()
            server.wait_for("Application shutdown complete", SERVERS[name][0])
            process.wait(120)
            assert "Traceback" not in "".join(server.log), "".join(server.log)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def scaled(factor):
    """The digits model with every weight multiplied."""
    model = onnx.load(DIGITS)
    for weight in model.graph.initializer:
        weight.CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(weight) * factor, weight.name)
        )
    return model


@pytest.mark.parametrize("name", SERVERS)
def test_the_example_serves_swaps_and_counts(name, tmp_path):
    workers, model, done = SERVERS[name][0], tmp_path / "model.onnx", threading.Event()
    old, new = (ReferenceEvaluator(scaled(f)).run(None, {"pixels": PIXELS})[0] for f in (1, 0.9))
    assert not np.allclose(old, new, atol=1e-4)
    shutil.copy(DIGITS, model)

    def deploy(data):
        (tmp_path / "next.onnx").write_bytes(data)
        (tmp_path / "next.onnx").replace(model)

    def keep_asking(row):
        while not done.wait(0.02):
            scores = server.predict("/predict", PIXELS[row])
            assert any(np.allclose(scores, each[row], atol=1e-5) for each in (old, new))

    with serving(name, model) as server, ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(server.predict("/predict", PIXELS[0]), old[0], atol=1e-5)
        status, text = server.ask("/predict", {"pixels": [1, 2]})
        assert status == 422 and "'pixels'" in text
        assert np.isnan(server.predict("/predict", PIXELS[0] * np.nan)).all()  # as null

        clients = [pool.submit(keep_asking, row) for row in range(4)]
        try:
            deploy(DIGITS.read_bytes()[:1000])
            server.wait_for("Kept the old model", workers)
            deploy(scaled(-1).SerializeToString())
            server.wait_for("Kept the old model: it reads only", workers)
            np.testing.assert_allclose(server.predict("/predict-many", PIXELS), old, atol=1e-5)
            deploy(scaled(0.9).SerializeToString())
            swaps = server.wait_for(r"\[(\d+)\] INFO Swapped", workers)
        finally:
            done.set()
        assert [client.result() for client in clients] == [None] * 4
        np.testing.assert_allclose(server.predict("/predict", PIXELS[0]), new[0], atol=1e-5)
        np.testing.assert_allclose(server.predict("/predict-many", PIXELS), new, atol=1e-5)

        metrics, pids = server.ask("/metrics")[1], {each[1] for each in swaps}
        pid, calls = re.search(r'digits_calls_total{pid="(\d+)"} (\S+)', metrics).groups()
        assert len(pids) == workers and pid in pids
        if workers == 1:
            assert float(calls) >= 6
            assert f'digits_errors_total{{error="InputError",pid="{pid}"}} 1.0' in metrics
