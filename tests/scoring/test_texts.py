"""Text as the input of scoring, of samples and of a run."""

import csv
import gzip
import itertools
import json
import pickle
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from support import raw
from support.raw import VECTORS, encoder, ids, mean_vector, saved, tokenizer

import ortkit
from ortkit.analysis import FeedSpec, ModelSpec, TextSpec, tune_model
from ortkit.analysis.inputs.texts import Tokenizer
from ortkit.scoring import read_samples, score_files, score_table, scorer

pytestmark = pytest.mark.usefixtures("shell")

TEXTS = ["a b c", "d", "e f a b c d", "NA", "é a b", "", "c b a"]


def table(texts=TEXTS):
    pd.DataFrame({"id": [f"0{n}" for n in range(len(texts))], "body": texts}).to_csv(
        "texts.csv", index=False
    )
    return "texts.csv"


def vectors(path="out.parquet"):
    return np.array(pq.read_table(path)["embedding"].to_pylist())


def assert_means(found, texts):
    np.testing.assert_allclose(found, [*map(mean_vector, texts)], atol=1e-6)


@pytest.mark.parametrize("shape", ["batch, tokens", "batch, 8", "2, 8", "1, tokens"])
def test_each_row_gets_its_own_vector_in_order(shape, shell):
    encoder(shape), tokenizer(), table()
    flags = "--text body --tokenizer tokenizer.json --pool mean --keep id"
    assert shell(f"score model.onnx texts.csv {flags} -o out.parquet").stderr == ""
    assert pq.read_table("out.parquet")["id"].to_pylist() == [f"0{n}" for n in range(7)]
    assert_means(vectors(), TEXTS)


@pytest.mark.parametrize("name", ["in.json", "in.parquet"])
def test_a_null_is_the_empty_text_as_an_empty_cell_is(name):
    frame = pd.DataFrame({"body": ["a b", None]})
    frame.to_json("in.json", orient="records"), frame.to_parquet("in.parquet"), tokenizer()
    score_files(encoder(), name, "out.parquet", text="body", pool="mean")
    assert_means(vectors(), ["a b", ""])


@pytest.mark.parametrize("shape", ["batch, tokens", "batch, 8"])
def test_the_other_pools(shape):
    def pooled(**options):
        frame = pd.DataFrame({"body": ["a b", "c"]})
        return np.stack(score_table(encoder(shape), frame, text="body", **options)["embedding"])

    tokenizer()
    assert (pooled(pool="first", normalize=False) == VECTORS[2]).all()
    assert (pooled(pool="last", normalize=False) == VECTORS[3]).all()
    assert np.allclose(pooled(pool="mean", normalize=False)[1], VECTORS[ids("c")].mean(0))


def test_rows_of_one_length_run_together_and_none_is_padded(monkeypatch):
    shapes, run = [], ortkit.Session.run
    monkeypatch.setattr(
        ortkit.Session, "run", lambda s, f, *a: shapes.append(f["input_ids"].shape) or run(s, f, *a)
    )
    tokenizer()
    score_files(encoder(), table(["a", "a b"] * 5), "out.parquet", text="body", batch_size=3)
    assert sorted(shapes) == [(2, 3), (2, 4), (3, 3), (3, 4)]


def test_truncation_is_counted_at_the_limit_that_the_files_state(shell):
    def cut(*flags):
        line = "score model.onnx texts.csv --text body --pool mean -o out.parquet --json"
        done = shell(line, *flags)
        return json.loads(done.stdout)["truncated_rows"], done.stderr

    encoder(), tokenizer(limit=4), table()
    assert cut() == (4, "warning: 4 texts were cut to 4 tokens. --max-tokens sets that.\n")
    assert_means(vectors(), [" ".join(text.split()[:2]) for text in TEXTS])
    saved("tokenizer_config.json", {"model_max_length": 1e30})
    assert cut()[0] == 4
    saved("tokenizer_config.json", {"model_max_length": 8})
    assert cut() == (0, "")
    saved("sentence_bert_config.json", {"max_seq_length": 5})
    assert cut()[0] == 1
    assert cut("--max-tokens", "3")[0] == 4


def test_a_text_is_cut_at_the_end_that_the_files_state():
    encoder(), tokenizer(limit=4), saved("tokenizer_config.json", {"truncation_side": "left"})
    with pytest.warns(UserWarning, match="1 text was cut"):
        score_files("model.onnx", table(["a b c d"]), "out.parquet", text="body", pool="mean")
    assert_means(vectors(), ["c d"])


def test_a_pair_with_a_prompt_and_another_input():
    graph = """(int32[n, t] ids, int32[n, t] segment_ids, float[n] weight) => (float[n] y)
        { s = Add(ids, segment_ids) f = Cast<to = 1>(s) m = ReduceMax<axes = [1], keepdims = 0>(f)
          y = Mul(m, weight) }"""
    frame = pd.DataFrame({"q": ["a", "a b", "b"], "p": ["f", "a", "c"], "weight": [1, 10, 100]})
    spec = TextSpec(tokenizer(), ("q", "p"), prompt="e ")
    assert list(score_table(raw.model(graph), frame, text=spec)["y"]) == [9 + 1, 80, 800]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("in.txt", "a b\n\né\nc\n".encode()),
        ("in.txt", "a b\r\n \r\né\r\nc".encode("utf-8-sig")),
        ("in.TXT", "a b\r\ré\rc\r".encode("utf-16")),
        ("in.txt.gz", gzip.compress("a b\n\né\nc\n".encode())),
    ],
    ids=["plain", "windows", "utf-16", "gzip"],
)
def test_a_file_of_lines(name, data, shell):
    encoder(), tokenizer(), saved(name, data)
    line = f"score model.onnx {name} --tokenizer tokenizer.json --pool mean -o out.parquet"
    assert json.loads(shell(line, "--json").stdout)["blank_rows"] == 1
    assert pq.read_table("out.parquet")["text"].to_pylist() == ["a b", "é", "c"]
    assert_means(vectors(), ["a b", "é", "c"])
    shell(line, "--keep", "line")
    assert pq.read_table("out.parquet")["line"].to_pylist() == [1, 3, 4]


def test_lines_need_no_flag_for_the_tokenizer_beside_the_model(shell):
    encoder(), tokenizer(), saved("in.txt", "a b\nc\n")
    line = "score model.onnx in.txt --pool mean -o out.parquet"
    assert "add --format lines" in shell(line, status=1).stderr
    shell(line, "--format", "lines")
    assert_means(vectors(), ["a b", "c"])


def test_bad_rows_are_set_aside_and_a_job_resumes(monkeypatch):
    def attempt(progress=None, **changes):
        options = {"text": "body", "pool": "mean", "keep": "id", "bad_rows": "bad.csv"} | changes
        return score_files(
            "model.onnx", "in.jsonl", "out/", part_rows=1, progress=progress, **options
        )

    texts = ["a b c", ["a"], "bad", "d", "a b c d"] * 4
    lines = [json.dumps({"id": n, "body": text}) for n, text in enumerate(texts)]
    encoder(), tokenizer(limit=5), saved("in.jsonl", "\n".join([*lines[:7], "{", *lines[7:]]))
    monkeypatch.setattr(scorer, "_TEXTS_IN_A_CHUNK", 3)
    with pytest.raises(ZeroDivisionError):
        attempt(lambda rows, _: 1 / (rows < 7))
    for change in ({"pool": "first"}, {"text": TextSpec(columns="body", max_tokens=6)}):
        with pytest.raises(ortkit.OptionError, match="holds another job"):
            attempt(**change)
    monkeypatch.setattr(scorer, "_TEXTS_IN_A_CHUNK", 4)
    with pytest.warns(UserWarning, match="4 texts were cut"):
        summary = attempt()
    assert 0 < summary.resumed_rows < summary.rows == 12 and summary.truncated_rows == 4
    assert pq.read_table("out")["id"].to_pylist() == [n for n in range(20) if n % 5 not in (1, 2)]
    assert_means(vectors("out"), ["a b c", "d", "a b c"] * 4)
    bad = list(csv.DictReader(Path("bad.csv").read_text("utf-8").splitlines()))
    assert [int(row["line"]) for row in bad] == [2, 3, 7, 8, 9, 13, 14, 18, 19]
    assert bad[0]["column"] == "body" and "the model failed" in bad[1]["reason"]


def many_texts():
    random = np.random.default_rng(0)
    return [" ".join(random.choice([*"abcdef"], n)) for n in random.integers(1, 40, 1100)]


def test_batches_run_side_by_side_with_the_same_results(monkeypatch):
    def scored(threads):
        text, model = TextSpec(columns="body", max_tokens=30), ModelSpec(encoder(), threads=threads)
        with pytest.warns(UserWarning, match="were cut"):
            score_files(model, "texts.csv", "out.csv", text=text, pool="mean", bad_rows="bad.csv")
        return Path("out.csv").read_bytes(), Path("bad.csv").read_bytes()

    def meeting(session, *arguments):
        assert session.threads == 1
        if next(calls) < 2:
            both.wait(60)
        return run(session, *arguments)

    texts = many_texts()
    texts[3] = texts[1050] = "a bad"
    tokenizer(), table(texts)
    alone = scored(1)
    both, calls, run = threading.Barrier(2), itertools.count(), ortkit.Session.run
    monkeypatch.setattr(ortkit.Session, "run", meeting)
    assert scored(2) == alone and not both.broken and alone[1].count(b"model failed") == 2


@pytest.mark.parametrize(
    ("count", "limit", "size"),
    [(9, 50, None), (1100, 513, None), (1100, None, None), (1100, 50, 9)],
)
def test_few_texts_and_large_batches_get_all_threads(count, limit, size, monkeypatch):
    seen, run = set(), ortkit.Session.run
    monkeypatch.setattr(ortkit.Session, "run", lambda s, *a: seen.add(s.threads) or run(s, *a))
    model, text = ModelSpec(encoder(), threads=2), TextSpec(tokenizer(), "body", limit)
    source = table(many_texts()[:count])
    score_files(model, source, "out.parquet", text=text, pool="mean", batch_size=size)
    assert seen == {2}


def test_no_rows_still_give_the_columns():
    tokenizer()
    score_files(encoder(), table([]), "out.csv", text="body", pool="mean")
    assert list(pd.read_csv("out.csv")) == [f"embedding_{n}" for n in range(4)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--text bdy", "Did you mean 'body'"),
        ("--tokenizer tokenizer.json", "Name the column of texts with --text"),
        ("--pool mean", "Name the column of texts with --text"),
        ("--text body --tokenizer texts.csv", "'texts.csv': it is not a tokenizer.json"),
        ("--text body --tokenizer none.json", "Cannot read 'none.json'"),
        ("--text body --max-tokens 2", "more than the 2 that the tokenizer adds"),
        ("--text body --top 2", "No output has one vector for each row. Try --pool"),
        ("--text body --pool average", "--pool must be one of"),
        ("--text body --tokenizer tokenizer.json --bad-rows tokenizer.json", "would overwrite"),
    ],
)
def test_a_mistake_is_named(flags, message, shell):
    encoder(), tokenizer(), table()
    assert message in shell(f"score model.onnx texts.csv -o out.csv {flags}", status=1).stderr


def test_padding_that_no_mask_marks_is_not_pooled():
    graph = "(int64[n, 6] ids, int64[n, 1] type) => (float[n, 6, 4] y) { y = Gather(w, ids) }"
    frame = pd.DataFrame({"body": ["a"], "type": [7]})
    raw.model(graph, weights={"w": VECTORS}), tokenizer()
    found = score_table("model.onnx", frame, text="body")["y"][0]
    assert (np.stack(found) == VECTORS[[*ids("a"), 0, 0, 0]]).all()
    with pytest.raises(ortkit.OptionError, match="would take in the padding"):
        score_table("model.onnx", frame, text="body", pool="mean")


def test_a_tokenizer_travels_without_its_file():
    fitted = Tokenizer.of(TextSpec(tokenizer()), ortkit.Session(encoder()).inputs, None)
    Path("tokenizer.json").unlink()
    assert pickle.loads(pickle.dumps(fitted)).feed(["a"])["input_ids"].tolist() == [ids("a")]


def test_samples_and_a_run_get_the_same_tokens(shell):
    encoder(), tokenizer()
    samples = list(read_samples("model.onnx", table(), text="body"))
    assert [each["input_ids"].tolist() for each in samples] == [[ids(text)] for text in TEXTS]
    feed = FeedSpec({"input_ids": ["a b", "c"]}, text=TextSpec()).make("model.onnx").values
    assert feed["input_ids"].tolist() == [ids("a b"), [*ids("c"), 0]]
    assert feed["attention_mask"].tolist() == [[1, 1, 1, 1], [1, 1, 1, 0]]
    shell("run model.onnx --tokenizer tokenizer.json -o out.npz -i", "input_ids=a b")
    assert (np.load("out.npz")["hidden"] == VECTORS[ids("a b")]).all()
    assert "no text" in shell("run model.onnx --tokenizer tokenizer.json", status=1).stderr
    assert "--tokenizer" in shell("run model.onnx -i", "input_ids=a b", status=1).stderr
    compared = shell(
        "compare model.onnx model.onnx --samples texts.csv --text body --seconds 0 --json"
    )
    assert json.loads(compared.stdout)["samples"] == len(TEXTS)


def test_tune_chooses_a_batch_size_that_scoring_uses(shell, monkeypatch):
    encoder(), tokenizer(), table(["a b"] * 5)
    done = shell("tune model.onnx --samples texts.csv --text body --budget 1 -o t.json --json")
    costs, tuning = json.loads(done.stdout)["batch_seconds"], ortkit.Tuning.load("t.json")
    assert costs[str(tuning.batch_size)] <= 1.02 * min(costs.values()) and len(costs) > 1
    assert "dims" not in tuning.options

    saved("t.json", json.loads(Path("t.json").read_bytes()) | {"batch_size": 2})
    sizes, run = [], ortkit.Session.run
    monkeypatch.setattr(
        ortkit.Session, "run", lambda s, f, *a: sizes.append(len(f["input_ids"])) or run(s, f, *a)
    )
    score_files(ModelSpec("model.onnx", tuning="t.json"), "texts.csv", "out.csv", text="body")
    assert sizes == [2, 2, 1]


@pytest.mark.parametrize("first", ["1", "time"])
def test_tune_chooses_none_where_rows_cannot_be_stacked(first):
    graph = f"(float[{first}, 2] x) => (float[{first}, 2] y) {{ y = Softmax<axis = 0>(x) }}"
    samples = [{"x": np.float32([[n, 1]])} for n in range(3)]
    assert tune_model(raw.model(graph), samples=samples, budget=0.1).tuning.batch_size is None
