import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import models

import ortkit

pytestmark = pytest.mark.core

# Every later release must open this file as it is.
FORMAT_1 = Path(__file__).parent / "stored/format-1.tuning.json"
TEXT = FORMAT_1.read_text()
OPTIONS = json.loads(TEXT)["options"]


def edited(**parts):
    return json.dumps(json.loads(TEXT) | parts)


def test_format_1_applies_with_a_warning_that_it_is_from_elsewhere(caplog):
    session = ortkit.Session(models.relu(), tuning=FORMAT_1)
    assert session.options == ortkit.SessionOptions(**OPTIONS)
    assert session.run({"x": np.full((2, 4), -1, np.float32)})["y"].tolist() == [[0] * 4] * 2
    assert "another model, 'relu.onnx'" in caplog.text and "cores 64" in caplog.text


@pytest.mark.parametrize("size", [4, 40_000])
def test_a_file_made_here_is_silent_and_a_pickle_does_not_need_it(tmp_path, caplog, size):
    model, file = tmp_path / "m.onnx", tmp_path / "t.json"
    model.write_bytes(models.matmul(np.ones((size, 2), np.float32)).SerializeToString())
    ortkit.Tuning.of({"spin": "never"}, "latency", model, ortkit.load_runtime()).save(file)
    stored = [pickle.dumps(ortkit.Session(m, tuning=file)) for m in (model, model.read_bytes())]
    file.unlink()
    assert [pickle.loads(each).options.spin for each in stored] == ["never"] * 2
    assert "tuning file" not in caplog.text


def test_what_is_given_by_name_wins_even_if_it_is_the_default():
    given = ortkit.SessionOptions(arena=False)
    found = ortkit.Session(models.relu(), given, tuning=FORMAT_1, optimize="all", dims={}).options
    assert (found.arena, found.optimize, dict(found.dims), found.spin) == (
        False,
        "all",
        {},
        "never",
    )


def test_a_file_that_cannot_apply_is_named():
    with pytest.raises(ortkit.OptionError, match="batch") as caught:
        ortkit.Session(models.relu(("n", 4)), tuning=FORMAT_1)
    assert FORMAT_1.name in caught.value.__notes__[-1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_an_editor_changes_nothing(tmp_path, encoding):
    (tmp_path / "t").write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
    assert ortkit.Tuning.load(tmp_path / "t") == ortkit.Tuning.load(FORMAT_1)


BAD = {
    "damaged, or is not JSON": TEXT[:90],
    "not JSON": "[" * 100_000,
    "over 1 MiB": TEXT + " " * 2**20,
    "lacks a format": "[]",
    "given twice": TEXT.replace('"threads": 1', '"threads": 1, "threads": 2'),
    "has no 'goal'": TEXT.replace('"goal"', '"aim"'),
    "options must be of type dict": edited(options=[]),
    "threads must be": edited(options={"threads": -1}),
    "Each of providers": edited(options={"providers": [["cuda", {"library": "x.so"}]]}),
}
BAD |= {
    f"cannot set '{name}'": edited(options={name: "x"})
    for name in ("op_libraries", "ops", "config", "save_optimized", "profile", "cache")
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_refused(tmp_path, message):
    (tmp_path / "t").write_text(BAD[message])
    with pytest.raises(ortkit.OptionError, match=message):
        ortkit.Session(models.relu(), tuning=tmp_path / "t")


def test_a_missing_or_newer_file(tmp_path):
    with pytest.raises(ortkit.OptionError, match="cannot be read"):
        ortkit.Tuning.load(tmp_path / "t")
    (tmp_path / "t").write_text(edited(version=2))
    with pytest.raises(ortkit.UnsupportedError, match="newer ortkit"):
        ortkit.Tuning.load(tmp_path / "t")
