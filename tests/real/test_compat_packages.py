"""magika, fastembed and faster-whisper, unmodified, on the official package and on ortkit."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import missing

from tools import real_models, real_packages

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/maps")


def test_the_same_bits_without_the_official_extension(real_model):
    try:
        packages = real_packages.packages_folder()
    except real_models.FetchError as error:
        missing(f"A package ({error})")
    path = os.pathsep.join(filter(None, [str(packages), os.environ.get("PYTHONPATH")]))
    program = [Path(__file__).with_name("compat_program.py"), real_model("minilm_folder")]

    def results(*launcher):
        done = subprocess.run(
            [sys.executable, *launcher, *program],
            env={**os.environ, "PYTHONPATH": path, "HF_HUB_OFFLINE": "1"},
            capture_output=True,
            text=True,
            timeout=140,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    official, ours = results(), results("-m", "ortkit.compat")
    assert official.pop("extension") and not ours.pop("extension")
    assert repr(ours) == repr(official)  # the text of a float keeps every bit

    assert [label for label, _ in ours["magika"]] == ["python", "csv"]
    cat, kitten, rates = np.array(ours["fastembed"])
    assert cat @ kitten > cat @ rates + 0.3
    assert len(set(ours["vad"][0])) > 32
