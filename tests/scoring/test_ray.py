"""The Ray engine. Starting Ray is slow, so each program checks several things."""

import importlib.util
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import ASSETS, missing, models, run_python

from ortkit.analysis import ModelSpec
from ortkit.scoring.parcel import Parcel
from ortkit.scoring.ray import workers_that_fit

# Only against a hang. Ray starts a dozen processes, which a busy machine makes many times slower.
PATIENCE = 600
pytestmark = [pytest.mark.slow, pytest.mark.timeout(PATIENCE + 100)]

PRELUDE = """
import contextlib, dataclasses, os, pathlib, sys, time, warnings
import pyarrow as pa, pytest
from pyarrow import parquet
from ortkit.analysis import ImageSpec, ModelSpec
from ortkit.scoring import BatchScorer, score_files
from ortkit.scoring.ray import connected
from ortkit.scoring.reading import csv

warnings.simplefilter("error")  # so nothing deprecated is used
warnings.filterwarnings("ignore", "The model")
warnings.filterwarnings("ignore", category=ResourceWarning)  # Ray leaves its logs open
"""

KILLED = """
random = np.random.default_rng(0)
cities = random.choice(["Oslo", "Lima", "oslo", "Rome"], 4000, p=[0.5, 0.48, 0.01, 0.01])
sizes = random.choice(["1.5", "4", "", "oops"], 4000, p=[0.5, 0.498, 0.001, 0.001])
rows = (f"{n:06},{city},{size}\\n" for n, (city, size) in enumerate(zip(cities, sizes)))
pathlib.Path("in.csv").write_text("id,city,size\\n" + "".join(rows))
spec = ModelSpec("model.onnx", threads=os.cpu_count())

def score(name, **options):
    options |= {"keep": "id", "bad_rows": f"{name}.csv", "part_rows": 1}
    return score_files(spec, ["in.csv", *more], f"{name}/", **options)

more = [pathlib.Path(f"{n}.csv") for n in range(9)]
for n, path in enumerate(more):
    path.write_text(f"size,city,id\\n{n},Lim,{n}\\n\\n")
expected = score("local")

stops = []

def stop(rows, fraction):
    stops.append(rows)
    if len(stops) == 3:
        raise KeyboardInterrupt

with pytest.raises(KeyboardInterrupt):
    score("ray", progress=stop)

started, killed = [], []

def kill(rows, fraction):
    import psutil  # Ray brings it

    if not killed:
        started.extend(psutil.Process().children(recursive=True))
        hosts = {c.laddr.ip for p in started if p.is_running() for c in p.net_connections()}
        assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}, hosts
        assert not any("dashboard.py" in " ".join(p.cmdline()) for p in started)
        killed.extend(p for p in started if "ray::_Worker" in " ".join(p.cmdline()))
        (worker,) = killed
        worker.kill()

csv.DelimitedFile.pieces = None  # only the workers may read
summary = score("ray", engine="ray", progress=kill)
assert killed and 0 < summary.resumed_rows < summary.rows
assert summary.unseen and summary.nan_outputs and summary.bad_rows and summary.blank_rows
others = {"output": "local/", "seconds": expected.seconds, "resumed_rows": 0}
assert dataclasses.replace(summary, **others) == expected
assert pathlib.Path("ray.csv").read_text() == pathlib.Path("local.csv").read_text()
assert sorted(os.listdir("ray")) == sorted(os.listdir("local"))
assert parquet.read_table("ray").to_pandas().equals(parquet.read_table("local").to_pandas())

import psutil, ray
assert not ray.is_initialized()
for process in started:  # one that is left running holds the test until its guard
    with contextlib.suppress(psutil.NoSuchProcess):
        while process.is_running() and process.status() != "zombie":
            time.sleep(0.05)
"""

OPS = """
import ortkit

@ortkit.op("test", inputs=["float32"], outputs=["float32"])
def Twice(x):
    if (x < 0).any():
        raise KeyError("negative")
    return x * 2
"""

CLUSTER = """
import os, sys
from ortkit.scoring.ray import connected

with connected(None) as ray:
    assert ray.get(ray.remote(lambda: os.nice(0)).remote()) == os.nice(0)
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
"""

CLIENT = """
from ortkit._base.wording import speaking_of_flags
from ortkit.scoring import shares
from support import raw

address = sys.argv[1]
spec = ModelSpec("model.onnx", ops=("ops.py:Twice",), threads=os.cpu_count())
options = {"keep": ["id"], "engine": "ray", "address": address}
pathlib.Path("1.csv").write_text("id,x\\n007,1.5\\n008,4\\n")
pathlib.Path("2.csv").write_text("id,x\\n009,-1\\n")

with connected(address) as ray:
    # The workers find pictures by paths that start at this process's folder, not at theirs.
    os.mkdir("pictures"), os.chdir("pictures")
    for number, colour in enumerate(["red", None, "blue"]):
        raw.saved(f"in/{number}.png", raw.plain(colour) if colour else b"broken")
    colours = ModelSpec(raw.colours(), threads=os.cpu_count())
    pictures = {"image": ImageSpec(scale=1), "top": 1, "bad_rows": "bad.csv"}
    score_files(colours, "in", "here/", **pictures)
    summary = score_files(colours, "in", "there/", engine="ray", address=address, **pictures)
    assert (summary.rows, summary.bad_rows) == (2, 1)
    assert parquet.read_table("there") == parquet.read_table("here")
    os.chdir("..")

    # Workers that cannot see the files are sent the rows. A failure comes after the rows before it.
    shares.see_the_files = lambda *_: False
    with pytest.raises(ortkit.InputError, match="2.csv, line 2.*negative"):
        score_files(spec, ["1.csv", "2.csv"], "out/", part_rows=1, **options)
    assert parquet.read_table("out.partial").to_pydict() == {"id": ["007", "008"], "y": [3, 8]}

    # The session's options reach the workers: there too, the weight is replaced.
    weights = {"w": np.array([10], "f")}
    with ortkit.Session("add.onnx", initializers=weights, threads=os.cpu_count()) as session:
        score_files(session, "1.csv", "out.parquet", **options)
        assert parquet.read_table("out.parquet")["y"].to_pylist() == [11.5, 14]
        assert not session.closed
    spec = ModelSpec("add.onnx", threads=os.cpu_count())
    with speaking_of_flags({"columns": "--column"}):
        with pytest.raises(ortkit.OptionError, match="--column x=a,b,c"):
            score_files(spec, "1.csv", "out.csv", columns={"x": ["x", "id"]}, **options)

    assert ray.is_initialized()
    with pytest.raises(ortkit.OptionError, match="already uses Ray"):
        score_files(spec, "1.csv", "out.csv", engine="ray", address="127.0.0.1:1")

    warnings.simplefilter("ignore")  # from here on, Ray Data speaks for itself
    from ray import data

    scorer = BatchScorer(ModelSpec("model.onnx", ops=("ops.py:Twice",)), keep="x", errors="why")
    os.remove("ops.py"), os.remove("model.onnx")
    rows = data.from_arrow(pa.table({"x": [1.0, -1.0]}))
    good, bad = rows.map_batches(scorer, batch_format="pyarrow", batch_size=None).take_all()
    assert good == {"x": 1, "y": 2, "why": None} and bad["y"] is None and "negative" in bad["why"]
"""


@pytest.fixture
def on_ray(tmp_path, monkeypatch):
    if not importlib.util.find_spec("ray"):
        missing("ray")
    monkeypatch.setenv("ORTKIT_TEST_ASSETS", str(ASSETS))
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray keeps a token there
    return lambda program, *arguments, quiet=False: run_python(
        PRELUDE + program, *arguments, timeout=PATIENCE, quiet=quiet, cwd=tmp_path
    )


def test_a_job_resumes_on_a_local_instance_that_loses_its_worker(on_ray, tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 15, "ai.onnx.ml" : 2]>
        graph (string[n] city, float[n] size) => (float[n] y) {
            code = ai.onnx.ml.LabelEncoder<
                keys_strings = ["Oslo", "Lima"], values_floats = [1.0, 2.0]>(city)
            y = Mul(code, size)
        }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    assert on_ray(KILLED, quiet=True) == ""


def test_a_python_op_on_a_cluster(on_ray, tmp_path):
    x, y = models.tensor("x", shape=["n"]), models.tensor("y", shape=["n"])
    twice = models.node("Twice", ["x"], ["y"], domain="test")
    (tmp_path / "model.onnx").write_bytes(models.build([twice], [x], [y], domains={"test": 1}))
    add = models.node("Add", ["x", "w"], ["y"])
    (tmp_path / "add.onnx").write_bytes(models.build([add], [x], [y], {"w": np.ones(1, "f")}))
    (tmp_path / "ops.py").write_text(OPS)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        assert on_ray(CLIENT, address) == ""
    assert cluster.returncode == 0


def test_no_worker_is_asked_for_that_no_node_could_hold():
    free = {"a": {"CPU": 4.0}, "b": {"CPU": 4.0}, "c": {"CPU": 4.5}, "head": {}}
    assert [workers_that_fit(free, threads) for threads in (1, 3, 5)] == [12, 3, 1]


def test_external_data_travels_with_its_model(tmp_path):
    x, y = models.tensor("x", shape=[512]), models.tensor("y", shape=[512])
    weights = np.arange(512, dtype="f")
    model = models.proto([models.node("Add", ["x", "w"], ["y"])], [x], [y], {"w": weights})
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    parcel = Parcel.of(ModelSpec(str(tmp_path / "model.onnx")))
    for name in ("model.onnx", "weights"):
        (tmp_path / name).unlink()
    session = parcel.unpack(tmp_path / "worker").open()
    assert session.run({"x": weights})["y"].tolist() == (weights * 2).tolist()
