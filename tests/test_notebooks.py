"""Results as a notebook shows them."""

import re
from html.parser import HTMLParser

import numpy as np
import pytest
from onnx import helper
from support import TESTS, models, need

import ortkit
from ortkit import analysis

DIGITS = TESTS.parent / "examples/digits/digits.onnx"
HOSTILE = '<img src=x onerror="a()">&amp;$x$\x1b\u202e'
SPELLED = r'<img src=x onerror="a()">&amp;$x$\x1b\u202e'


class Shown(HTMLParser):
    """The rows of each table, by its title."""

    def __init__(self, result):
        super().__init__()
        self.tags, self.rows, self.in_cell = set(), [], False
        self.tables = {}
        self.feed(result._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.in_cell = tag in ("th", "td") and tag
        if tag == "thead":
            self.rows = []
        elif tag == "tr":
            self.rows.append([])
        elif tag == "td":
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        self.in_cell = False

    def handle_data(self, data):
        if self.in_cell == "th":
            self.rows = self.tables[data] = []
        elif self.in_cell:
            self.rows[-1][-1] = data


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    node = helper.make_node("Sqrt", [HOSTILE], [f"y{HOSTILE}"], name=HOSTILE)
    ports = [[models.tensor(name, shape=[HOSTILE, 4])] for name in (HOSTILE, f"y{HOSTILE}")]
    model = models.proto([node], *ports)
    helper.set_model_props(model, {HOSTILE: HOSTILE})
    path = tmp_path_factory.mktemp("hostile") / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path


FEED = {HOSTILE: np.float32([[1, 4, 9, 16]])}
RESULTS = {
    "optimize": lambda model: analysis.optimize_model(model, model.with_name("optimized.onnx")),
    "extract": lambda model: need("ortkit.rewrite").extract(model, model.with_name("part.onnx")),
    "specialize": lambda model: need("ortkit.rewrite").specialize(
        model, model.with_name("fixed.onnx"), shapes={HOSTILE: [1, 4]}
    ),
    "session": ortkit.Session,
    "run": analysis.try_model,
    "nan": lambda model: analysis.find_nan(model, {HOSTILE: -FEED[HOSTILE]}),
    "tune": lambda model: analysis.tune_model(model, budget=0.01),
    "describe": analysis.describe_model,
    "inspect": analysis.inspect_model,
    "bench": lambda model: analysis.benchmark_model(model, runs=3, warmup=0),
    "sweep": lambda model: analysis.benchmark_model(model, runs=3, warmup=0, sweep={HOSTILE: [1]}),
    "profile": analysis.profile_model,
    "compare": lambda model: analysis.compare_models(model, model, seconds=0),
    "samples": lambda model: analysis.compare_samples(model, model, [FEED], seconds=0),
    "outputs": lambda model: analysis.compare_outputs(FEED, FEED),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_models_text_stays_text(name, hostile):
    shown = Shown(RESULTS[name](hostile))
    assert shown.tags == {"div", "table", "thead", "tbody", "tr", "th", "td"}
    cells = [cell for rows in shown.tables.values() for row in rows for cell in row]
    assert any(SPELLED in cell for cell in cells)
    assert all(text.isprintable() for text in [*cells, *shown.tables])


def test_a_notebook_and_the_command_show_the_same_tables():
    from typer.testing import CliRunner

    from ortkit.cli.app import app

    printed = CliRunner().invoke(app, ["inspect", str(DIGITS)]).stdout
    tables = Shown(analysis.inspect_model(DIGITS)).tables
    assert tables["Inputs"] == [["pixels", "float32[batch, 64]"]]
    cells = [text for title, rows in tables.items() for row in [[title], *rows] for text in row]
    assert " ".join(cells).split() == printed.split()


def test_a_model_that_does_not_load_says_why(tmp_path):
    (tmp_path / "bad.onnx").write_bytes(models.unary("NoSuchOp"))
    tables = Shown(analysis.inspect_model(tmp_path / "bad.onnx")).tables
    assert "NoSuchOp" in tables["The runtime cannot load this model"][0][0]


def test_a_long_table_is_cut():
    outputs = {f"y{number}": np.zeros(1) for number in range(1500)}
    rows = Shown(analysis.compare_outputs(outputs, outputs)).tables["Outputs"]
    assert (len(rows), rows[-1][0]) == (101, "1,400 more")


def test_a_scoring_job(tmp_path):
    need("pyarrow")
    from ortkit.scoring import score_files

    (tmp_path / "relu.onnx").write_bytes(models.relu(("batch", 1)))
    (tmp_path / "rows.csv").write_text("x\n1\nno\n2\n")
    files = [tmp_path / name for name in ("relu.onnx", "rows.csv", "scores.csv")]
    rows = dict(Shown(score_files(*files, bad_rows=tmp_path / "bad.csv")).tables["Scored"])
    assert (rows["rows"], rows["set aside"]) == ("2", "1")
    assert re.fullmatch(r"[\d.,]+ [mu]?s", rows["time"])


def test_a_session_open_and_closed():
    with ortkit.Session(DIGITS, threads=1, dims={"batch": 2}) as session:
        tables = Shown(session).tables
    assert dict(tables["Session"])["providers"] == "CPUExecutionProvider"
    assert dict(tables["Options"]) == {"threads": "1", "dims": "{'batch': 2}"}
    assert tables["Outputs"] == [["probabilities", "float32[2, 10]"]]
    assert ["state", "closed"] in Shown(session).tables["Session"]


@pytest.mark.filterwarnings("ignore::UserWarning")  # few samples, and float16 is slow on a CPU
def test_a_quantized_model(tmp_path):
    samples = [{"pixels": row[None]} for row in np.load(DIGITS.with_name("samples.npy"))]
    result = need("ortkit.rewrite").quantize(DIGITS, tmp_path / "half.onnx", samples, to="float16")
    tables = Shown(result).tables
    assert dict(tables["Saved"])["samples"] == "5 to calibrate, 5 held out"
    assert tables["On the held-out samples"][1][0] == "probabilities"
