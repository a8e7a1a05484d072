import sys

import pytest
from support import minor_version, run_python

import ortkit

pytestmark = pytest.mark.core


@pytest.mark.parametrize(
    "setting", [{"thread_pool": ortkit.ThreadPool()}, {"telemetry": True}, {"telemetry": "no"}]
)
def test_late_and_bad_settings_raise(runtime, setting):
    with pytest.raises(ortkit.OptionError, match=next(iter(setting))):
        ortkit.load_runtime(**setting)


@pytest.mark.parametrize("bad", [{"threads": 0}, {"inter_op_threads": None}, {"spin": "no"}])
def test_bad_pool(bad):
    with pytest.raises(ortkit.OptionError, match=next(iter(bad))):
        ortkit.ThreadPool(**bad)


def test_build_info(runtime):
    if minor_version() < 15:
        with pytest.raises(ortkit.UnsupportedError):
            _ = runtime.build_info
    else:
        assert "build type" in runtime.build_info


def test_log_level():
    code = """
        import logging
        records, logger = [], logging.getLogger("ortkit")
        logger.setLevel("DEBUG"), logger.addFilter(records.append)
        runtime = ortkit.load_runtime(log_level="info")
        ortkit.Session(models.relu())
        print(bool(records))
        try:
            runtime.log_level = "error"
        except ortkit.UnsupportedError:
            pass
        records.clear()
        ortkit.Session(models.relu())
        print(runtime.log_level, bool(records))
    """
    later = "error False" if minor_version() >= 14 else "info True"
    assert run_python(code) == f"True\n{later}\n"


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_sessions_share_the_pool_and_python_keeps_its_denormals():
    code = """
        import os
        model, tiny = models.relu(), float("1e-310")
        count = lambda: len(os.listdir("/proc/self/task"))
        before = count()
        ortkit.load_runtime(thread_pool=ortkit.ThreadPool(threads=3, flush_denormals=True))
        sessions = [ortkit.Session(model) for _ in range(3)]
        total = sum(each.run({"x": [[1, -1, 1, 1]]})["y"].sum() for each in sessions)
        print(count() - before, total, tiny * 2 > 0)
    """
    assert run_python(code) == "2 9.0 True\n"
