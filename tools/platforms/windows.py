"""Windows on x86-64, under Wine: the extension as MinGW builds it, and the twin."""

from pathlib import Path

from tools.platforms import provisioning, wine

# Wine is slow to start a process, so these are the tests that reach the most C, and those of the
# code that differs on Windows.
TWIN = ("tests/session/test_running.py", "tests/ops/test_failures.py")
SLICE = (
    *("-m", "not slow"),
    *TWIN,
    "tests/base/test_machine.py",
    "tests/capi/test_dll.py",
    "tests/cli/test_failures.py",
    "tests/cli/test_process.py",
    "tests/loading/test_cache.py",
    "tests/native/test_hot_path.py",
    "tests/trees/test_exact.py",
)
TESTS = (
    *SLICE,
    "tests/base/test_same_everywhere.py",
    "tests/capi/test_search.py",
    "tests/cli/test_inputs.py",
    "tests/compat/test_sessions.py",
    "tests/loading/test_external.py",
    "tests/loading/test_loading.py",
    "tests/options",
    "tests/runtime",
    "tests/safety/test_asyncio.py",
    "tests/safety/test_cancellation.py",
    "tests/safety/test_pickle.py",
    "tests/safety/test_threads.py",
    "tests/scoring/test_encodings.py",
    "tests/scoring/test_scoring.py",
    "tests/session/test_binding.py",
    "tests/session/test_stateful.py",
    "tests/trees/test_declining.py",
    "tests/values/test_strings.py",
)


def main(arguments: list[str], *, slice_only: bool) -> int:
    with wine.started("windows", _without_adapters) as windows:
        tests = provisioning.choose_tests(arguments, SLICE if slice_only else TESTS)
        status = windows.pytest(*tests)
        if tests == arguments:  # they name their own tests
            return status
        return windows.pytest(*TWIN, *arguments, ORTKIT_PURE_PYTHON="1") or status


def _without_adapters(system: Path) -> None:
    wine.build_dll(wine.DLL_SOURCES / "dxgi.c", system / "dxgi.dll")
