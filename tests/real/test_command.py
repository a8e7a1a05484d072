"""The command runs real models."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from ortkit.cli.app import app


def run(*arguments):
    done = CliRunner().invoke(app, ["run", *map(str, arguments), "--json"])
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)["outputs"]


@pytest.mark.parametrize(
    ("name", "rank", "last"),
    [
        ("minilm", 3, 384),
        ("minilm_quantized", 3, 384),
        ("magika", 2, 214),
        ("rapidocr_detector", 4, None),
        ("rapidocr_classifier", 2, 2),
        ("rapidocr_recognizer", 3, None),
        ("light_squeezenet", 4, 1),
    ],
)
def test_no_flags_are_needed(name, rank, last, real_model):
    (output,) = run(real_model(name)).values()
    assert len(output["shape"]) == rank and last in (None, output["shape"][-1])
    assert output["top"] and not output["nan_count"]


def test_silero_finds_no_speech_in_silence(real_model):
    path = real_model("silero_vad")
    flags = ["--shape", "input=1,576", "--shape", "state=2,1,128", "-i", "sr=16000"]
    assert run(path, *flags)["stateN"]["shape"] == [2, 1, 128]
    (score,) = run(path, *flags, "--fill", "zeros")["output"]["first"]
    assert 0 < score < 0.1


def test_a_scikit_learn_pipeline_with_strings_and_zipmap(tmp_path):
    import pandas as pd
    from skl2onnx import to_onnx
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    table = pd.DataFrame({"city": list("abca"), "age": np.float32([20, 30, 40, 50])})
    table["city"] = table["city"].astype(object)
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["city"]), (StandardScaler(), ["age"])
    )
    pipeline = make_pipeline(columns, LogisticRegression()).fit(table, ["no", "no", "yes", "yes"])
    path = tmp_path / "pipeline.onnx"
    path.write_bytes(to_onnx(pipeline, table[:1]).SerializeToString())

    ranked = run(path)["output_probability"]["top"]
    assert sum(each["value"] for each in ranked) == pytest.approx(1)
    best = run(path, "-i", "city=c", "-i", "age=40")["output_probability"]["top"][0]
    assert best["index"] == [0, "yes"]
    assert best["value"] == pytest.approx(pipeline.predict_proba(table)[2, 1], abs=1e-5)
