"""Texts and pictures on Ray: the results, bad rows and resuming of the local engine."""

import importlib.util

import pytest
from support import ASSETS, missing, run_python

pytestmark = pytest.mark.slow

PROGRAM = """
import os, warnings
import pandas as pd, pytest
from ortkit.analysis import ImageSpec, ModelSpec, TextSpec
from ortkit.scoring import score_files
from ortkit.scoring.ray import connected
from support import raw

warnings.filterwarnings("ignore", ".* cut to 4 tokens")

def on_ray_as_here(model, source, name, **options):
    def score(output, **more):
        spec = ModelSpec(model, threads=os.cpu_count())
        return score_files(spec, source, output, bad_rows="bad.csv", part_rows=1, **options, **more)

    here, bad = score(f"local-{name}"), pd.read_csv("bad.csv")
    with pytest.raises(ZeroDivisionError):
        score(name, progress=lambda *_: 1 / 0)
    summary = score(name, engine="ray")
    assert pd.read_csv("bad.csv").equals(bad)
    pd.testing.assert_frame_equal(pd.read_parquet(name), pd.read_parquet(f"local-{name}"))
    assert 0 < summary.resumed_rows < summary.rows == here.rows
    return summary

with connected(None):
    os.mkdir("elsewhere"), os.chdir("elsewhere")  # than the workers
    raw.saved("in.txt", "bad\\n" + "a b\\nc d e\\n" * 600), raw.tokenizer(limit=4)
    texts = on_ray_as_here(raw.encoder(), "in.txt", "vectors/", text=TextSpec(), pool="mean")
    assert (texts.rows, texts.bad_rows, texts.truncated_rows) == (1200, 1, 600)

    for number in range(300):
        raw.saved(f"in/{number}.png", raw.plain((number % 256, 9, 99)) if number != 280 else b"")
    pictures = on_ray_as_here(raw.colours(), "in", "labels/", image=ImageSpec(scale=1), top=2)
    assert (pictures.rows, pictures.bad_rows, pictures.resumed_rows) == (299, 1, 256)
"""


def test_texts_and_pictures(tmp_path, monkeypatch):
    if not importlib.util.find_spec("ray"):
        missing("ray")
    monkeypatch.setenv("ORTKIT_TEST_ASSETS", str(ASSETS))
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray keeps a token there
    run_python(PROGRAM, timeout=280, quiet=False, cwd=tmp_path)
