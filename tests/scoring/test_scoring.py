import csv
import gzip
import json
import os
import pickle
import signal
import typing

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import models, need, run_python
from typer.testing import CliRunner

import ortkit
from ortkit.analysis import ModelSpec
from ortkit.cli.app import app
from ortkit.scoring import BadRow, ReadOptions, ScoreSummary, score_files, score_table
from ortkit.scoring.reading import records

NEGATE = "(float[n] x) => (float[n] y) { y = Neg(x) }"
LOOK_UP = "(int32[{0}] x) => (float[{0}] y) <float[3] t = {{5, 6, 7}}> {{ y = Gather(t, x) }}"
LISTS = "(float[n, k] x) => (float[n, k] y) { y = Neg(x) }"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model(graph):
    text = f'<ir_version: 8, opset_import: ["" : 15]> graph {graph}'
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    return "model.onnx"


def saved(text, name="in.csv"):
    with open(name, "w", encoding="utf-8", newline="") as file:
        file.write(text)
    return name


def cells(name):
    with open(name, encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def command(*arguments, status=0):
    done = CliRunner().invoke(app, ["score", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    skl2onnx = need("skl2onnx")
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "city": random.choice(["Oslo", "São Paulo", "a,b"], 300),
            "age": random.integers(18, 80, 300),
            "spend": random.normal(size=300).astype("float32"),
        }
    )
    classes = np.where(rows.spend > 0.5, "high", np.where(rows.city == "Oslo", "low", "mid"))
    encode = make_column_transformer(
        (OneHotEncoder(), ["city"]), (StandardScaler(), ["age"]), (StandardScaler(), ["spend"])
    )
    pipeline = make_pipeline(encode, LogisticRegression()).fit(rows, classes)
    path = tmp_path_factory.mktemp("trained") / "pipeline.onnx"
    onnx.save(skl2onnx.to_onnx(pipeline, rows[:1], target_opset=15), path)

    def check(result):
        assert list(result["output_label"]) == list(pipeline.predict(rows))
        scores = [result[f"output_probability_{name}"] for name in pipeline.classes_]
        np.testing.assert_allclose(np.transpose(scores), pipeline.predict_proba(rows), atol=1e-5)

    return path, rows.assign(id=[f"{n:03}" for n in range(300)]), check


@pytest.mark.parametrize(
    ("output", "load"),
    [
        ("out.csv", lambda name: pd.read_csv(name, dtype={"id": str})),
        ("out.tsv.gz", lambda name: pd.read_csv(name, sep="\t", dtype={"id": str})),
        ("out.jsonl", lambda name: pd.read_json(name, lines=True, dtype={"id": str})),
        ("out.parquet", pd.read_parquet),
        ("out/", pd.read_parquet),
    ],
)
def test_a_pipeline_gives_the_predictions_of_scikit_learn(trained, output, load):
    path, rows, check = trained
    rows.to_csv("in.csv", index=False)
    summary = json.loads(command(path, "in.csv", "-o", output, "--keep", "id", "--json").stdout)
    assert (summary["rows"], summary["bad_rows"]) == (300, 0)
    check(load(output))
    assert list(load(output)["id"]) == list(rows["id"])
    assert sorted(os.listdir()) == ["in.csv", output.rstrip("/")]


@pytest.mark.parametrize("kind", ["pandas", "polars", "table", "batch"])
def test_a_table_comes_back_as_its_own_kind(trained, kind):
    path, rows, check = trained
    table = {
        "pandas": lambda: rows.set_axis([7] * 300).astype({"city": "category"}),
        "polars": lambda: need("polars").from_pandas(rows),
        "table": lambda: pa.table(rows),
        "batch": lambda: pa.RecordBatch.from_pandas(rows),
    }[kind]()
    for given in (path, str(path), ModelSpec(str(path)), ortkit.Session(path)):
        result = score_table(given, table, keep="id")
        assert type(result) is type(table)
        assert list(result["id"]) == list(table["id"])
        check(pd.DataFrame(pa.table(result).to_pydict()))


def test_maps_that_cannot_become_a_tensor_still_make_columns(trained):
    path, rows, check = trained
    external = onnx.load(path)
    external.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(999), "spare"))
    onnx.save(external, "external.onnx", save_as_external_data=True, location="weights")
    rows.to_csv("in.csv", index=False)
    score_files("external.onnx", "in.csv", "out.csv")
    check(pd.read_csv("out.csv"))
    with pytest.raises(ortkit.OptionError, match="a file that the job reads"):
        score_files("external.onnx", "in.csv", "weights", output_format="csv")


def test_the_index_of_pandas_follows_the_rows():
    frame, bad = pd.DataFrame({"x": [2, 9, "no", 0]}, index=list("abcd")), []
    result = score_table(model(LOOK_UP.format("n")), frame, bad_rows=bad)
    assert result.y.to_dict() == {"a": 7, "d": 5}
    assert len(bad) == 2
    assert list(score_table("model.onnx", frame[:0], keep="x")) == ["x", "y"]


def test_columns_gather_into_a_tensor_and_vectors_are_numbered():
    graph = "(float[n, 2, 2] x) => (float[n, 2, 2] y) { y = Neg(x) }"
    source = saved('a,b,c,"d,e"\n1,2,3,4\n')
    command(model(graph), source, "-o", "out.csv", "--column", 'x="d,e",c,b,a')
    assert cells("out.csv") == [["y_0_0", "y_0_1", "y_1_0", "y_1_1"], ["-4", "-3", "-2", "-1"]]
    done = command("model.onnx", source, "-o", "no.csv", "--column", "x=a,b", status=1)
    assert "do not make one row of float32[n, 2, 2]" in done.stderr


def test_lists_of_different_lengths_keep_their_order():
    lists = [[1.0, 2.0], [3.0], [], [4.0, 5.0], [6.0]]
    result = score_table(model(LISTS), pa.table({"x": lists}), keep="x")
    assert result.to_pydict() == {"x": lists, "y": [[-v for v in each] for each in lists]}
    pq.write_table(pa.table({"x": lists}), "in.parquet")
    with pytest.raises(ortkit.OptionError, match="varies in length"):
        score_files("model.onnx", "in.parquet", "out.csv")


def test_lists_that_make_no_tensor_are_bad_rows():
    graph = "(float[n, 2, 2] x) => (float[n, 2, 2] y) { y = Identity(x) }"
    good, bad = [[1.0, 2.0], [3.0, 4.0]], []
    lists = [[[1.0], [2.0, 3.0, 4.0]], good, None, [[1.0, 2.0, 3.0, 4.0]], [[1e300] * 2] * 2, good]
    result = score_table(model(graph), pa.table({"x": lists}), bad_rows=bad)
    assert result["y"].to_pylist() == [good, good]
    assert [row.column for row in bad] == ["x"] * 4


@pytest.mark.parametrize("batch", ["n", 1, 4])
def test_bad_rows_stop_the_job_or_are_set_aside(batch):
    model(LOOK_UP.format(batch))
    for cell, reason in (("9", "the model failed"), ("4294967296", "range of int32")):
        with pytest.raises(ortkit.InputError, match=f"in.csv, line 4, column 'x': .*{reason}"):
            score_files("model.onnx", saved(f"x\n0\n1\n{cell}\n2\n"), "out.csv")
        assert sorted(os.listdir()) == ["in.csv", "model.onnx"]
    saved("id,x\na,0\nb,9\nc,1\nd,=no\ne,4294967296\nf,2\ng,0\nh,1\n")
    done = command("model.onnx", "in.csv", "-o", "out.csv", "--keep", "id", "--bad-rows", "bad.csv")
    assert "3, in bad.csv" in done.stdout
    assert ["".join(row) for row in cells("out.csv")] == ["idy", "a5", "c6", "f7", "g5", "h6"]
    assert [row[1:3] for row in cells("bad.csv")[1:]] == [["3", "x"], ["5", "x"], ["6", "x"]]


@pytest.mark.parametrize("output", ["out.csv", "out/"])
@pytest.mark.parametrize("text", ["x,id\n", "x,id\nno,1\n"])
def test_a_result_without_rows_has_its_columns(output, text):
    score_files(model(NEGATE), saved(text), output, keep="id", bad_rows="bad.csv")
    result = pd.read_csv(output) if output == "out.csv" else pd.read_parquet(output)
    assert (list(result), len(result)) == (["id", "y"], 0)
    assert len(cells("bad.csv")) == text.count("\n")


@pytest.mark.parametrize(
    ("kind", "fits", "beyond"), [("uint8", 255, 256), ("uint64", 0, -1), ("int8", -128, -129)]
)
def test_integers_never_wrap(kind, fits, beyond):
    graph, bad = f"({kind}[n] x) => ({kind}[n] y) {{ y = Identity(x) }}", []
    result = score_table(model(graph), pa.table({"x": [beyond, fits]}), bad_rows=bad)
    assert (result["y"].to_pylist(), [row.line for row in bad]) == ([fits], [1])


def test_names_that_clash_are_refused():
    source = saved("x,y,y_0\n1,2,3\n")
    with pytest.raises(ortkit.OptionError, match="two columns named 'y'"):
        score_files(model(NEGATE), source, "out.csv", keep="y")
    with pytest.raises(ortkit.OptionError, match="two columns named 'y_0'"):
        score_files(model(LISTS), source, "out.csv", keep="y_0")
    score_files(model(NEGATE), source, "out.csv", keep="y", prefix="new_")
    assert cells("out.csv") == [["y", "new_y"], ["2", "-1"]]


def test_an_output_that_is_not_by_row_is_refused():
    graph = "(float[n] x) => (float[n] y, float s) { y = Neg(x) s = ReduceSum<keepdims=0>(x) }"
    with pytest.raises(ortkit.OptionError, match="no value for each row"):
        score_table(model(graph), pa.table({"x": [1.0, 2.0]}), bad_rows=[])
    assert score_table("model.onnx", pa.table({"x": [1.0]}), outputs="y").to_pydict() == {"y": [-1]}


def test_text_does_not_become_a_formula():
    risky, safe = ["=1+1", "+A1", "-2+3", "@SUM(1)", "\t=1", " =1"], ["-5", "-1,5", "-1e-3", "a=b"]
    texts = [*risky, *safe, "-"]
    pq.write_table(pa.table({"=name": texts, "x": [2.0] * 10 + [1e300]}), "=in.parquet")
    score_files(model(NEGATE), "=in.parquet", "out.csv", keep="=name", bad_rows="bad.csv")
    expected = [[text, "-2"] for text in [*(f"'{each}" for each in risky), *safe]]
    assert cells("out.csv") == [["'=name", "y"], *expected]
    assert len(cells("bad.csv")) == 2
    assert not any(cell.startswith("=") for cell in cells("bad.csv")[1])


@pytest.mark.filterwarnings("ignore:The model gives NaN")
def test_json_lines_are_valid():
    notes = ['"\\\n\x01é', None, "plain"]
    extra = [{"a": [np.nan]}, None, {"a": []}]
    table = pa.table({"x": [[np.nan, 1.0], [np.inf], [-np.inf, 0.5]], "note": notes, "z": extra})
    pq.write_table(table, "in.parquet")
    score_files(model(LISTS), "in.parquet", "out.jsonl.gz", keep=["note", "z"])
    with gzip.open("out.jsonl.gz") as file:
        assert [json.loads(line, parse_constant=pytest.fail) for line in file] == [
            {"note": notes[0], "z": {"a": [None]}, "y": [None, -1]},
            {"note": None, "z": None, "y": ["-Infinity"]},
            {"note": "plain", "z": {"a": []}, "y": ["Infinity", -0.5]},
        ]


@pytest.mark.posix
@pytest.mark.parametrize(
    "target", ["data/in.csv", "soft.csv", "hard.csv", "data/new.csv", "alias/new/", "./", "data/"]
)
def test_no_input_is_overwritten(target):
    os.mkdir("data")
    source = saved("x\n1\n", "data/in.csv")
    os.symlink(source, "soft.csv")
    os.link(source, "hard.csv")
    os.symlink("data", "alias")
    for output, bad in ((target, None), ("out.csv", target)):
        with pytest.raises(ortkit.OptionError, match="Cannot write"):
            score_files(model(NEGATE), "data", output, bad_rows=bad)
    assert os.listdir("data") == ["in.csv"] and cells(source) == [["x"], ["1"]]


KILLED = """
import os, signal, sys
from ortkit.scoring import score_files

def kill_before_the_third_part_is_recorded(event, arguments, states=[]):
    if event == "os.rename" and str(arguments[1]).endswith("_job"):
        states.append(event)
        if len(states) == 4:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill_before_the_third_part_is_recorded)
score_files("model.onnx", "data", "out/", keep="id", bad_rows="bad.csv", part_rows=1)
"""


@pytest.mark.posix
def test_a_killed_job_resumes_and_no_other_does():
    def attempt(**changes):
        options = {"keep": "id", "bad_rows": "bad.csv"} | changes
        return score_files("model.onnx", "data", "out/", **options)

    def refused(reason, **changes):
        with pytest.raises(ortkit.OptionError, match=reason):
            attempt(**changes)

    os.mkdir("data")
    for n in range(6):
        last = saved(f"id,x\n{n}a,0\n{n}b,no\n{n}c,9\n{n}d,2\n", f"data/{n}.csv")
    model(LOOK_UP.format("n"))
    run_python(KILLED, status=-signal.SIGKILL, cwd=os.getcwd())
    assert not os.path.exists("out") and not os.path.exists("bad.csv")
    assert sum(name.startswith("part-") for name in os.listdir("out.partial")) == 3

    refused("kept columns", keep=())
    refused("read options", read=ReadOptions(encoding="cp1252"))
    model(NEGATE)
    refused("'model'")
    model(LOOK_UP.format("n"))
    saved("id,x\n5a,1\n5b,no\n5c,9\n5d,2\n", last)
    refused("'input'")
    saved("id,x\n5a,0\n5b,no\n5c,9\n5d,2\n", last)

    for earlier in (4, 12):  # the second time, the job is already whole
        summary = attempt()
        assert (summary.rows, summary.bad_rows, summary.resumed_rows) == (12, 12, earlier)
        result = pq.read_table("out").to_pydict()
        assert result == {"id": [f"{n}{c}" for n in range(6) for c in "ad"], "y": [5, 7] * 6}
        places = [(os.path.basename(row[0]), row[1]) for row in cells("bad.csv")[1:]]
        assert places == [(f"{n}.csv", line) for n in range(6) for line in "34"]
        os.remove("bad.csv")

    os.remove("out/part-00000000.parquet")
    refused("lost or changed")
    saved('{"version": 2}', "out/_job")
    refused("version 2")
    os.remove("out/_job")
    refused("holds no scoring job")


@pytest.mark.posix
def test_two_jobs_do_not_share_a_folder():
    refusals = []

    def second_job(rows, fraction):
        with pytest.raises(ortkit.OptionError, match="Another job"):
            score_files("model.onnx", "in.csv", "out/")
        refusals.append((rows, fraction))

    score_files(model(NEGATE), saved("x\n1\n"), "out/", progress=second_job)
    assert refusals == [(1, 1)]


def test_a_file_without_rows_gets_the_same_header():
    path = model("(float[n, 2, 2] x) => (float[n, 2, 2] y) { y = Neg(x) }")
    for text, name in [("a,b,c,d\n1,2,3,4\n", "some"), ("a,b,c,d\n", "none")]:
        for suffix in ("csv", "parquet"):
            command(path, saved(text), "-o", f"{name}.{suffix}", "--column", "x=a,b,c,d")
    assert cells("none.csv") == cells("some.csv")[:1] == [["y_0_0", "y_0_1", "y_1_0", "y_1_1"]]
    assert pq.read_schema("none.parquet") == pq.read_schema("some.parquet")


def test_a_session_scores_files_with_its_options_and_stays_open():
    model(LOOK_UP.format("n"))
    session = ortkit.Session("model.onnx", dims={"n": 2})
    assert score_files(session, saved("x\n2\n0\n1\n"), "out.csv").rows == 3
    assert cells("out.csv") == [["y"], ["7"], ["5"], ["6"]]
    with pytest.raises(ortkit.OptionError, match="fixes its batch size at 2"):
        score_files(session, "in.csv", "out.csv", batch_size=3)
    with pytest.raises(ortkit.OptionError, match="a file that the job reads"):
        score_files(session, "in.csv", "model.onnx", output_format="csv")
    with pytest.raises(ortkit.OptionError, match="folder of parts.*path or a ModelSpec"):
        score_files(session, "in.csv", "out/")
    assert sorted(os.listdir()) == ["in.csv", "model.onnx", "out.csv"]
    assert not session.closed


def test_numbers_of_any_type_suit_the_options():
    source, read = saved("title\nx\n1\n"), ReadOptions(header_row=np.int64(2))
    assert repr(read) == repr(ReadOptions(header_row=2))
    assert ReadOptions(header_row=False).header_row == 0
    score_files(model(NEGATE), source, "out/", read=read, batch_size=np.int64(2), part_rows=1e6)
    assert pq.read_table("out").to_pydict() == {"y": [-1]}
    frame = pd.DataFrame([[3.0]])
    assert score_table("model.onnx", frame, columns={"x": 0}, batch_size=np.int64(2)).y[0] == -3


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("model", 5), ("inputs", 5), ("output", None), ("columns", ["x"]), ("prefix", 1)],
        *[("batch_size", 0), ("bad_rows", True), ("read", {"format": "csv"}), ("part_rows", "1")],
        *[("output_format", "xlsx"), ("engine", "spark"), ("address", 1), ("progress", True)],
    ],
)
def test_a_bad_argument_is_named(name, value):
    arguments = {"model": model(NEGATE), "inputs": saved("x\n1\n"), "output": "out.csv"}
    with pytest.raises(ortkit.OptionError, match=f"{name} must be"):
        score_files(**arguments | {name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [("format", "xls"), ("encoding", 8), ("delimiter", "é"), ("header_row", "1"), ("missing", [1])],
)
def test_a_bad_read_option_is_named(name, value):
    with pytest.raises(ortkit.OptionError, match=f"{name} must be"):
        ReadOptions(**{name: value})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": "Y"}, "has no output 'Y'. Did you mean 'y'"),
        ({"columns": {"z": "x"}}, "has no input 'z'. Its inputs: 'x'"),
        ({"keep": "id"}, "has no column 'id'. Its columns: 'x'"),
    ],
)
def test_an_unknown_name_is_a_fault_of_input_and_of_option(options, message):
    with pytest.raises(ortkit.InputError, match=message):
        score_files(model(NEGATE), saved("x\n1\n"), "out.csv", **options)
    with pytest.raises(ortkit.OptionError, match=message) as caught:
        score_table("model.onnx", pa.table({"x": [1.0]}), **options)
    assert type(caught.value).__module__ == "ortkit"
    assert type(pickle.loads(pickle.dumps(caught.value))) is type(caught.value)


@pytest.mark.parametrize(
    ("text", "options", "keyword", "flag"),
    [
        ("x\n1\n\n2\n", {}, "blank_rows='keep'", "--blank-rows keep"),
        ("a\n1\n", {}, "columns={'x': .'a', 'b', 'c'.}", "--column x=a,b,c"),
        ("x,y\n1,2\n", {"keep": "y"}, "keep= or outputs=", "--keep or --select"),
        ("x\n1\n", {"decimal": ";"}, "^decimal must be", "--decimal must be"),
        ("x\n1\n", {"address": "127.0.0.1:1"}, "needs engine='ray'", "needs --engine ray"),
    ],
)
def test_python_is_told_the_keyword_and_a_shell_the_flag(text, options, keyword, flag):
    flags = [f"--{name}={value}" for name, value in options.items()]
    assert flag in command(model(NEGATE), saved(text), "-o", "out.csv", *flags, status=1).stderr
    rest = {name: value for name, value in options.items() if name != "decimal"}
    with pytest.raises(ortkit.Error, match=keyword):
        score_files(
            "model.onnx",
            "in.csv",
            "out.csv",
            read=ReadOptions(decimal=options.get("decimal")),
            **rest,
        )


def test_the_command_warns_once_of_a_code_page():
    with open("in.csv", "w", encoding="cp1252") as file:
        file.write("x,city\n1,Köln\n")
    arguments = model(NEGATE), "in.csv", "-o", "out.csv", "--keep", "city"
    (warning,) = command(*arguments).stderr.splitlines()
    assert "read as cp1252" in warning and "--encoding" in warning
    assert cells("out.csv")[1] == ["Köln", "-1"]
    assert not command(*arguments, "--encoding", "cp1252").stderr


def test_a_failure_in_parquet_names_the_row_whatever_the_file_is_called():
    pq.write_table(pa.table({"x": [0, 9]}), "rows")
    with pytest.raises(ortkit.InputError, match="rows, row 2, column 'x'"):
        score_files(model(LOOK_UP.format("n")), "rows", "out.csv")


def test_scoring_needs_no_onnx(trained):
    path, rows, check = trained
    rows.to_csv("in.csv", index=False)
    program = """
import sys

sys.modules["onnx"] = None
from ortkit.scoring import score_files

score_files(sys.argv[1], "in.csv", "out/")
"""
    run_python(program, str(path), cwd=os.getcwd())
    check(pd.read_parquet("out"))


@pytest.mark.parametrize("kind", [BadRow, ReadOptions, ScoreSummary])
def test_the_annotations_of_exported_classes_resolve(kind):
    assert list(typing.get_type_hints(kind)) == list(kind.__dataclass_fields__)


def test_an_output_whose_rank_varies_is_refused():
    nodes = [models.node("Squeeze", ["x"], ["a"]), models.node("Unsqueeze", ["a", "axes"], ["y"])]
    ports = [models.tensor("x", shape=[1, "k"])], [models.tensor("y")]
    session = ortkit.Session(models.build(nodes, *ports, {"axes": np.int64([0])}))
    with pytest.raises(ortkit.OptionError, match="another number of axes"):
        score_table(session, pa.table({"x": [[1.0], [1.0, 2.0]]}))


@pytest.mark.parametrize(("before", "after"), [(16, 50), (50, 16), (23, 1000)])
def test_a_job_resumes_though_the_input_is_cut_elsewhere(monkeypatch, before, after):
    def attempt(piece, progress=None):
        monkeypatch.setattr(records, "PIECE_BYTES", piece)
        options = {"keep": "id", "bad_rows": "bad.csv", "part_rows": 1, "progress": progress}
        return score_files(model(NEGATE), "in.csv", "out/", **options)

    saved("id,x\n" + "".join(f"{n},{n if n % 3 else 'no'}\n" for n in range(40)) + "\n" * 60)
    with pytest.raises(ZeroDivisionError):
        attempt(before, lambda rows, _: 1 / (rows < 10))
    assert 0 < attempt(after).resumed_rows < 26
    assert attempt(7).resumed_rows == 26
    good = [n for n in range(40) if n % 3]
    assert pq.read_table("out").to_pydict() == {"id": list(map(str, good)), "y": [-n for n in good]}
    assert [int(row[1]) for row in cells("bad.csv")[1:]] == list(range(2, 42, 3))
