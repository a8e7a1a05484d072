"""A pytest plugin that fails every test which ran on another build than the stage's own."""

import os
import sys
import sysconfig
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _expected_build():
    yield
    from ortkit._native import COMPILED, native

    assert COMPILED, "the twin was loaded"
    assert Path(native.__file__).is_relative_to(os.environ["ORTKIT_EXPECTED_BUILD"])
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        assert not sys._is_gil_enabled(), "an import turned the GIL on"
