"""The Ray engine. Starting Ray is slow, so each program checks several things."""

import importlib.util
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import ASSETS, missing, models, run_python

from ortkit.analysis import ModelSpec
from ortkit.scoring.ray import Parcel

pytestmark = pytest.mark.slow

PRELUDE = """
import os, pathlib, sys
import pyarrow as pa, pytest
from ortkit.analysis import ModelSpec
from ortkit.scoring.inputs import wanted_kinds
from ortkit.scoring.ray import connected, score_on_ray
from ortkit.scoring.reading.tables import table_chunks
from ortkit.scoring.scorer import Task

def job(spec, table, size):
    with spec.open() as session:
        columns = {name: (name,) for name in session.inputs}
        wanted = wanted_kinds(session, columns)
    parts = (table.slice(start, size) for start in range(0, len(table), size))
    chunks = [next(table_chunks(part, wanted, ["id"], set_aside=False)) for part in parts]
    return (spec, Task(columns, ("id",), (), "", None, False)), list(enumerate(chunks, 5))

def joined(results):
    return pa.concat_tables(scored.table for _, scored in results)
"""

PIPELINE = """
import pandas as pd
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

random = np.random.default_rng(0)
frame = pd.DataFrame({"city": random.choice(["Oslo", "Lima", "Pune"], 4000)})
frame["age"] = random.integers(18, 80, 4000).astype("f")
target = np.where(frame.age + 20 * (frame.city == "Oslo") > 55, "yes", "no")
encode = make_column_transformer((OneHotEncoder(), ["city"]), (StandardScaler(), ["age"]))
pipeline = make_pipeline(encode, LogisticRegression()).fit(frame, target)
pathlib.Path("model.onnx").write_bytes(to_onnx(pipeline, frame[:1]).SerializeToString())
table = pa.Table.from_pandas(frame.assign(id=range(4000)))
scorer, chunks = job(ModelSpec("model.onnx", threads=os.cpu_count()), table, 100)

sys.stdout = sys.stderr  # as the command does, which must catch all that Ray prints
source, results = iter(chunks), []
for result in score_on_ray(*scorer, source, address=None):
    results.append(result)
    if len(results) == 3:
        assert source.__length_hint__() >= 30, "too much was read ahead"
        import psutil, ray  # Ray brings psutil with it

        started = psutil.Process().children(recursive=True)
        hosts = {c.laddr.ip for p in started if p.is_running() for c in p.net_connections()}
        assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}, hosts
        assert not any("dashboard.py" in " ".join(p.cmdline()) for p in started)
        (worker,) = [p for p in started if "ray::MapWorker" in " ".join(p.cmdline())]
        worker.kill()

assert [number for number, _ in results] == list(range(5, 45))
scored = joined(results)
assert scored["id"].to_pylist() == list(range(4000))
assert scored["output_label"].to_pylist() == pipeline.predict(frame).tolist()
expected = pipeline.predict_proba(frame)[:, 1]
np.testing.assert_allclose(scored["output_probability_yes"], expected, atol=1e-5)
assert not ray.is_initialized()
assert not [p for p in psutil.wait_procs(started, 20)[1] if p.status() != "zombie"]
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
from pyarrow import parquet
from ortkit._base.wording import speaking_of_flags
from ortkit.scoring import score_files

address = sys.argv[1]
spec = ModelSpec("model.onnx", ops=("ops.py:Twice",), threads=os.cpu_count())
x = np.arange(20, dtype="f")
scorer, chunks = job(spec, pa.table({"id": range(20), "x": x}), 4)
_, failing = job(spec, pa.table({"id": range(20), "x": np.where(x == 9, -x, x)}), 4)

def hidden_from_workers(chunks):
    os.rename("ops.py", "ops.hidden"), os.rename("model.onnx", "model.hidden")
    yield from chunks

results = score_on_ray(*scorer, hidden_from_workers(chunks), address=address)
assert joined(results)["y"].to_pylist() == (x * 2).tolist()
os.rename("ops.hidden", "ops.py"), os.rename("model.hidden", "model.onnx")

with connected(address) as ray:
    pathlib.Path("in.csv").write_text("id,x\\n007,1.5\\n008,4\\n")
    options = {"keep": ["id"], "engine": "ray", "address": address}
    score_files(spec, "in.csv", "out.parquet", **options)
    assert parquet.read_table("out.parquet").to_pydict() == {"id": ["007", "008"], "y": [3, 8]}

    # The session's options reach the workers: there too, the weight is replaced.
    with ortkit.Session("add.onnx", initializers={"w": np.array([10], "f")}) as session:
        score_files(session, "in.csv", "out.parquet", **options)
        assert parquet.read_table("out.parquet")["y"].to_pylist() == [11.5, 14]
        assert not session.closed
    with speaking_of_flags({"columns": "--column"}):
        with pytest.raises(ortkit.OptionError, match="--column x=a,b,c"):
            score_files("add.onnx", "in.csv", "out.csv", columns={"x": ["x", "id"]}, **options)

    from support import raw

    os.mkdir("elsewhere"), os.chdir("elsewhere")  # than the workers
    raw.saved("in.txt", "a b\\nbad\\nc d e\\n"), raw.tokenizer(limit=4)
    on_ray = {"engine": "ray", "address": address, "bad_rows": "bad.csv"}
    with pytest.warns(UserWarning, match="1 text was cut"):
        text = ortkit.analysis.TextSpec()
        score_files(raw.encoder(), "in.txt", "out.parquet", text=text, pool="mean", **on_ray)
    found = parquet.read_table("out.parquet")["embedding"].to_pylist()
    assert np.allclose(found, [raw.mean_vector("a b"), raw.mean_vector("c d")], atol=1e-6)
    raw.saved("in/1.png", b"broken"), raw.saved("in/2.png", raw.plain("blue"))
    image = ortkit.analysis.ImageSpec(scale=1)
    summary = score_files(raw.colours(), "in", "out.parquet", image=image, top=1, **on_ray)
    assert summary.bad_rows == 1
    assert parquet.read_table("out.parquet")["label_1"].to_pylist() == ["2"]
    os.chdir("..")

    results = score_on_ray(*scorer, failing, address=None)
    assert [next(results)[0], next(results)[0]] == [5, 6]
    with pytest.raises(ortkit.InputError, match="negative"):
        next(results)
    assert ray.is_initialized()
    with pytest.raises(ortkit.OptionError, match="already uses Ray"):
        next(score_on_ray(*scorer, chunks, address="127.0.0.1:1"))
"""


@pytest.fixture
def on_ray(tmp_path, monkeypatch):
    if not importlib.util.find_spec("ray"):
        missing("ray")
    monkeypatch.setenv("ORTKIT_TEST_ASSETS", str(ASSETS))
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray keeps a token there
    return lambda program, *arguments: run_python(
        PRELUDE + program, *arguments, timeout=200, quiet=False, cwd=tmp_path
    )


def test_a_pipeline_on_a_local_instance_that_loses_its_worker(on_ray):
    assert on_ray(PIPELINE) == ""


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
        printed = on_ray(CLIENT, address).splitlines()
        # A job that fails stops its workers, and Ray reports any task that was still under way.
        assert [line for line in printed if "killed by `ray.kill`" not in line] == []
    assert cluster.returncode == 0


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
