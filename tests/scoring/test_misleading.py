"""Categories that a model has never seen, and outputs that are NaN."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from support import need
from typer.testing import CliRunner

import ortkit
from ortkit.cli.app import app
from ortkit.scoring import NanOutput, UnseenCategories, score_files, score_table
from ortkit.scoring.reading import records

RANDOM = np.random.default_rng(0)
TRAINING = pd.DataFrame(
    {
        "city": pd.Series(RANDOM.choice(["Berlin", "Oslo", "São Paulo"], 60), dtype=object),
        "plan": pd.Series(RANDOM.choice(["free", "team"], 60), dtype=object),
        "zone": RANDOM.choice([1, 5], 60),
        "age": RANDOM.normal(size=60).astype("f"),
    }
)
ROWS = """city,plan,zone,age
Berlin,free,1,0.5
berlin,free,1,0.5
Berlin ,team,5,0.5
berlin,Berlin,7,0.5
Sao Paulo,free,1,0.5
Olso,,1,0.5
Oslo,team,1,
"""
CITY = UnseenCategories(
    "city",
    5,
    {"berlin": 2, "Berlin ": 1, "Olso": 1, "Sao Paulo": 1},
    {"berlin": "Berlin", "Berlin ": "Berlin", "Olso": "Oslo", "Sao Paulo": "São Paulo"},
)
PLAN = UnseenCategories("plan", 2, {"": 1, "Berlin": 1}, {})
ZONE = UnseenCategories("zone", 1, {"7": 1}, {})

quiet = pytest.mark.filterwarnings("ignore:The model")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text(ROWS, "utf-8")


def trained(kind="one-hot"):
    skl2onnx = need("skl2onnx")
    from sklearn import compose, impute, linear_model, pipeline, preprocessing as steps

    def hot():
        return steps.OneHotEncoder(handle_unknown="ignore")

    filling = impute.SimpleImputer(missing_values="", strategy="most_frequent")
    encoder = {
        "one-hot": hot(),
        "refusing": steps.OneHotEncoder(),
        "ordinal": steps.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
        "target": steps.TargetEncoder(target_type="continuous"),
        "imputed": pipeline.make_pipeline(filling, hot()),
    }[kind]
    columns = compose.make_column_transformer(
        (encoder, ["city", "plan"]), (hot(), ["zone"]), (steps.StandardScaler(), ["age"])
    )
    fitted = pipeline.make_pipeline(columns, linear_model.Ridge())
    fitted.fit(TRAINING, TRAINING.age + (TRAINING.city == "Berlin"))
    onnx.save(skl2onnx.to_onnx(fitted, TRAINING[:1]), "model.onnx")
    return fitted


@pytest.mark.parametrize("kind", ["one-hot", "ordinal", "target", "imputed"])
def test_a_pipeline_reports_what_it_has_never_seen_and_scores_it_as_it_is(kind):
    fitted = trained(kind)
    with pytest.warns(UserWarning, match="The model") as caught:
        summary = score_files("model.onnx", "in.csv", "out.csv", batch_size=3)
    plan = replace(PLAN, rows=1, values={"Berlin": 1}) if kind == "imputed" else PLAN
    assert summary.unseen == (CITY, plan, ZONE)
    assert summary.nan_outputs == (NanOutput("variable", 1, "in.csv", 8),)
    assert "5 rows of 'city': 'berlin' (2, near 'Berlin')" in str(caught[0].message)
    assert "NaN in 1 row of 'variable', first at in.csv, line 8" in str(caught[3].message)
    rows = pd.read_csv("in.csv", keep_default_na=False, nrows=6, dtype={"city": "O", "plan": "O"})
    np.testing.assert_allclose(pd.read_csv("out.csv").variable[:6], fitted.predict(rows), atol=1e-5)


@pytest.mark.filterwarnings("always:The model")
def test_the_command_tells_of_both_and_strict_makes_them_bad_rows():
    trained()

    def command(flags=""):
        return CliRunner().invoke(app, f"score model.onnx in.csv -o out.csv {flags}".split())

    done = command()
    for text in ("'berlin' (2, near 'Berlin')", "first at in.csv, line 8"):
        assert text in done.stdout and text in done.stderr
    assert "Score with --strict to make them bad rows" in done.stderr
    assert json.loads(command("--json").stdout)["unseen"][2]["values"] == {"7": 1}
    first = pd.read_csv("out.csv")[:1]
    reason = "line 3, column 'city': the model has never seen the category 'berlin', but knows"
    assert reason in command("--strict").stderr
    assert not command("--strict --bad-rows bad.csv").stderr
    bad = pd.read_csv("bad.csv")
    assert list(bad.line) == [3, 4, 5, 6, 7, 8] and "NaN in 'variable'" in bad.reason[5]
    assert pd.read_csv("out.csv").equals(first)


def test_an_encoder_that_refuses_is_explained():
    trained("refusing")
    with pytest.raises(ortkit.InputError, match="line 3, column 'city'.*knows 'Berlin'.*failed"):
        score_files("model.onnx", "in.csv", "out.csv")


def test_a_table_and_a_session_from_bytes(recwarn):
    trained()
    session = ortkit.Session(Path("model.onnx").read_bytes())
    score_table(session, TRAINING)
    assert not [each for each in recwarn if "The model" in str(each.message)]
    table, bad = TRAINING.assign(zone=[3, *TRAINING.zone[1:]]), []
    with pytest.warns(UserWarning, match="1 row of 'zone': '3'"):
        score_table(session, table)
    assert len(score_table(session, table, strict=True, bad_rows=bad)) == 59 and bad[0].line == 1


@quiet
def test_the_columns_of_one_matrix_are_told_apart():
    skl2onnx = need("skl2onnx")
    from sklearn import impute, pipeline, preprocessing

    matrix = np.array([[1, 10], [2, 20], [2, 20]], "f")
    hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    fitted = pipeline.make_pipeline(impute.SimpleImputer(strategy="most_frequent"), hot).fit(matrix)
    onnx.save(skl2onnx.to_onnx(fitted, matrix), "model.onnx")
    Path("in.csv").write_text("a,b\n1,20\n,1\n1.5,10\n")
    summary = score_files("model.onnx", "in.csv", "out.csv", columns={"X": ["a", "b"]})
    assert [(c.column, c.values) for c in summary.unseen] == [("a", {"1.5": 1}), ("b", {"1": 1})]


def test_values_that_the_model_changes_first_are_not_judged():
    text = """<ir_version: 8, opset_import: ["" : 15, "ai.onnx.ml" : 2]>
        g (string[n] city, int64[n] zone) => (float[n, 1] a, float[n, 2] b) {
            lower = StringNormalizer<case_change_action = "LOWER", locale = "C">(city)
            a = ai.onnx.ml.OneHotEncoder<cats_strings = ["berlin"]>(lower)
            negative = Neg(zone)
            b = ai.onnx.ml.OneHotEncoder<cats_int64s = [-1, -5]>(negative)
        }"""
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    assert score_files("model.onnx", "in.csv", "out.csv").unseen == ()


def test_a_common_value_stands_out_among_many_rare_ones():
    trained()
    cities = [*map(str, range(2000)), *["Sa\u0303o Paulo"] * 5]
    table = TRAINING.iloc[[0] * len(cities)].assign(city=cities)
    with pytest.warns(UserWarning, match=r"2,005 rows.*\(5, near 'São Paulo' in another Unicode"):
        score_table("model.onnx", table)


@quiet
def test_the_counts_survive_resuming(monkeypatch):
    trained()
    Path("in.csv").write_text(ROWS + ROWS.partition("\n")[2] * 5, "utf-8")
    whole = score_files("model.onnx", "in.csv", "whole.csv")
    assert (whole.unseen[0].rows, whole.unseen[0].values["berlin"]) == (30, 12)

    def stop(rows, fraction):
        if rows > 20:
            raise KeyboardInterrupt

    monkeypatch.setattr(records, "PIECE_BYTES", 50)
    with pytest.raises(KeyboardInterrupt):
        score_files("model.onnx", "in.csv", "out/", part_rows=5, progress=stop)
    with pytest.raises(ortkit.OptionError, match="these differ: 'strict'"):
        score_files("model.onnx", "in.csv", "out/", strict=True)
    for _ in range(2):  # the second time, the job is finished
        resumed = score_files("model.onnx", "in.csv", "out/")
        assert resumed.resumed_rows > 10
        assert (resumed.unseen, resumed.nan_outputs) == (whole.unseen, whole.nan_outputs)
