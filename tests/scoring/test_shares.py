"""Sharing work out: what Ray's workers and `BatchScorer` do, here and through pickle."""

import gzip
import itertools
import json
import pickle
from contextlib import chdir, nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import raw

import ortkit
from ortkit.analysis import ImageSpec, TextSpec
from ortkit.scoring import BatchScorer, batches, parcel, ray, score_files, scorer, shares
from ortkit.scoring.reading import listing, records, tables

ROWS = [{"id": f'{n}\n"', "x": {7: "oops", 13: "nan"}.get(n, f"{n},5")} for n in range(24)]
CSV = "id;x\n" + "".join(f'"{n}\n""";{row["x"]}\n' + "\n" * (n == 9) for n, row in enumerate(ROWS))
FILES = {
    "plain.csv": CSV.encode(),
    "windows.csv": CSV.replace("\n", "\r\n").rstrip().encode("utf-8-sig"),
    "mac.csv": CSV.replace("\n", "\r").encode(),
    "wide.csv": CSV.encode("utf-16"),
    "zipped.csv.gz": gzip.compress(CSV.encode()),
    "header.csv": b"id,x\n",
    "lines.jsonl": "\n\n".join(map(json.dumps, ROWS)).replace(",5", ".5").encode(),
    "array.json": json.dumps(ROWS).replace(",5", ".5").encode(),
}

pytestmark = pytest.mark.filterwarnings("ignore:The model")


class Workers(list):
    def on_each(self, function, item):
        return [function(worker, item) for worker in self]

    def map(self, function, items, queued=1):
        for worker, item in zip(itertools.cycle(self), items):
            copy, item = pickle.loads(pickle.dumps((function, item)))
            yield pickle.loads(pickle.dumps(copy(worker, item)))


def pool(model, task, address):
    def worker():
        score = scorer.Scorer(parcel.unpacked(parcel.packed(model), 1), task)
        return SimpleNamespace(task=task, cursor=shares.Cursor(), scorer=score)

    return nullcontext(Workers([worker(), worker()]))


@pytest.fixture(autouse=True)
def negating(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ray, "pool_on_ray", pool)
    monkeypatch.setattr(records, "PIECE_BYTES", 200)
    monkeypatch.setattr(tables, "_MAX_ROWS", 9)
    text = '<ir_version: 8, opset_import: ["" : 15]> g (float[n] x) => (float[n] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), "model.onnx")


def outcome(name, inputs, model="model.onnx", **options):
    options = {"keep": "id", "bad_rows": f"{name}.csv", "output_format": "jsonl"} | options
    summary = score_files(model, inputs, f"{name}/", **options)
    text = b"".join(path.read_bytes() for path in sorted(Path(name).glob("part-*")))
    assert not list(Path(name).glob(".*"))
    bad = Path(f"{name}.csv").read_bytes()
    return replace(summary, output="", seconds=0, resumed_rows=0), text, bad


def stopping_at(most):
    def stop(rows, fraction):
        if rows >= most:
            raise KeyboardInterrupt

    return stop


@pytest.mark.parametrize("chunk_rows", [None, 4])
def test_workers_give_what_one_process_does_and_each_resumes_the_other(chunk_rows, monkeypatch):
    monkeypatch.setattr(scorer.Task, "chunk_rows", chunk_rows)  # as for texts and pictures
    monkeypatch.setattr("os.fsync", lambda _: None)
    for name, data in FILES.items():
        Path(name).write_bytes(data)
    pq.write_table(pa.Table.from_pylist(ROWS), "groups.parquet", row_group_size=20)
    inputs = [*FILES, "groups.parquet"]
    expected = outcome("local", inputs)
    assert (expected[0].rows, expected[0].bad_rows, expected[0].nan_outputs[0].rows) == (184, 8, 8)
    assert outcome("shared", inputs, engine="ray") == expected
    for most, engine, size in [(15, "local", 90), (80, "ray", 200), (105, "local", 130)]:
        monkeypatch.setattr(records, "PIECE_BYTES", size)
        with pytest.raises(KeyboardInterrupt):
            outcome("mixed", inputs, engine=engine, part_rows=1, progress=stopping_at(most))
    monkeypatch.setattr(records, "PIECE_BYTES", 500)
    assert outcome("mixed", inputs, engine="ray", part_rows=1) == expected


def test_a_file_that_breaks_off_stops_the_job_after_its_last_good_rows(monkeypatch):
    monkeypatch.setattr(records, "PIECE_BYTES", 1 << 16)
    text = "id,x\n" + "".join(f"{n},{n}.5\n" for n in range(40_000))
    Path("in.csv").write_bytes(text.encode() + "é,1\n".encode() * 99 + b"\xff,1\n")
    for engine in ("local", "ray"):
        with pytest.raises(ortkit.InputError, match="line 40101: the text is not all utf-8"):
            outcome(engine, "in.csv", engine=engine, part_rows=10_000)
    assert json.loads(Path("ray.partial/_job").read_text())["done"]["rows"] > 30_000


def test_pictures_and_texts_are_shared_out(monkeypatch):
    monkeypatch.setattr(listing, "_ROWS", 2)
    for number, colour in enumerate(["red", "lime", None, "blue", "red"]):
        raw.saved(f"photos/{number}.png", raw.plain(colour) if colour else b"broken")
    options = {"keep": (), "image": ImageSpec(scale=1), "top": 1, "model": raw.colours()}
    expected = outcome("local", "photos", **options)
    assert (expected[0].rows, expected[0].bad_rows) == (4, 1)
    assert outcome("shared", "photos", engine="ray", **options) == expected

    texts = ["a b", "b", "c a b"] * 30
    Path("in.txt").write_text("\n\n".join(texts))
    options = {"text": TextSpec(tokenizer=raw.tokenizer()), "pool": "mean"}
    model = raw.encoder()
    expected = outcome("here", "in.txt", model=model, keep=(), **options)
    assert outcome("there", "in.txt", model=model, keep=(), engine="ray", **options) == expected
    stored = pickle.dumps(BatchScorer(model, **options))
    (vectors,) = pickle.loads(stored)(pa.table({"text": texts[:1]})).columns
    *_, first = json.loads(expected[1].splitlines()[0]).values()
    assert vectors[0].as_py() == pytest.approx(first)
    monkeypatch.setattr(ortkit, "__version__", "9")
    with pytest.raises(ortkit.UnsupportedError, match="the same release"):
        pickle.loads(stored)


def test_workers_with_another_file_of_that_name_are_sent_the_rows(monkeypatch):
    def elsewhere(self, function, item):
        with chdir("other"):
            return [function(self[0], item)]

    raw.saved("other/in.csv", b"id,x\n1,20\n")
    Path("in.csv").write_text("id,x\n1,2\n")
    monkeypatch.setattr(Workers, "on_each", elsewhere)
    monkeypatch.setattr(shares, "score_in_shares", None)
    assert json.loads(outcome("out", "in.csv", engine="ray")[1]) == {"id": "1", "y": -2}


def test_a_job_with_no_rows_still_has_columns():
    Path("in.csv").write_text("id,x\n")
    score_files("model.onnx", "in.csv", "out/", keep="id", engine="ray")
    assert pq.read_table("out").schema == pa.schema({"id": pa.string(), "y": pa.float32()})


def test_copies_of_a_batch_scorer_share_one_session_and_need_no_file(monkeypatch):
    loads = []
    monkeypatch.setattr(batches, "unpacked", lambda *a: loads.append(1) or parcel.unpacked(*a))
    stored = pickle.dumps(BatchScorer("model.onnx", keep="id"))
    Path("model.onnx").unlink()
    batch = pa.record_batch({"id": pa.array([7, 8], pa.int8()), "X": [1, 2]})
    expected = pa.record_batch({"id": batch["id"], "y": pa.array([-1, -2], pa.float32())})
    assert pickle.loads(stored)(batch) == expected
    assert pickle.loads(stored)(pa.table(batch)) == pa.table(expected)
    assert list(pickle.loads(stored)(iter([batch, batch[:0]]))) == [expected, expected[:0]]
    assert pickle.loads(stored).schema(batch.schema) == expected.schema
    assert len(loads) == 1


def test_a_batch_scorer_raises_for_a_bad_row_or_gives_its_reason():
    batch = pa.table({"x": ["1", "oops", ""]})
    with pytest.raises(ortkit.InputError, match="row 2, column 'x'"):
        BatchScorer("model.onnx")(batch)
    with pytest.raises(ortkit.InputError, match='batch_format="pyarrow"'):
        BatchScorer("model.onnx")({"x": [1]})
    result = BatchScorer(ortkit.Session("model.onnx"), errors="why", strict=True)(batch)
    reasons = [None, "x: 'oops' is not a number", "the model gives NaN in 'y'"]
    assert result.to_pydict() == {"y": [-1, None, None], "why": reasons}
    score = BatchScorer("model.onnx")
    with pytest.warns(UserWarning, match="NaN") as caught:
        list(score([batch[2:], batch[2:]]))
    assert len(caught) == 1
