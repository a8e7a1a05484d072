"""The caller's own threads and allocator, raw memory, and what only special builds have."""

import pickle

import numpy as np
import pytest
from support import assert_same, models, native_hooks, run_python

import ortkit
from ortkit import OptionError, Session
from ortkit.capi.cdata import ffi
from ortkit.handle import live_handles
from ortkit.runtime import environment_of

pytestmark = pytest.mark.core

X = np.float32([[-1, 2, -3, 4]])


@pytest.fixture
def hooks(tmp_path):
    return native_hooks.Hooks(native_hooks.build(tmp_path))


def test_hooks_start_and_join_the_workers_of_a_session(hooks):
    with Session(models.relu(), threads=3, thread_hooks=hooks.threads) as session:
        assert_same(session.run({"x": X})["y"], np.maximum(X, 0))
        assert (hooks.count("started"), hooks.count("joined")) == (2, 0)
        with pytest.raises(TypeError, match="cannot be pickled"):
            pickle.dumps(session)
    assert hooks.count("joined") == 2


def test_hooks_start_the_shared_pool(tmp_path):
    code = """
        import sys
        from support import native_hooks
        hooks = native_hooks.Hooks(sys.argv[1])
        ortkit.load_runtime(thread_pool=ortkit.ThreadPool(threads=4, hooks=hooks.threads))
        print(ortkit.Session(models.relu()).run({"x": [[1, -1, 1, 1]]})["y"].sum())
        print(hooks.count("started"))
    """
    assert run_python(code, native_hooks.build(tmp_path)) == "3.0\n3\n"


@pytest.mark.parametrize("bad", [0, -1, True, "create", print])
def test_what_is_no_address_is_refused(runtime, bad):
    for call in (lambda: ortkit.ThreadHooks(bad, bad), lambda: runtime.share_allocator(bad)):
        with pytest.raises(OptionError, match="a pointer or an address"):
            call()


def test_sessions_share_a_native_allocator(runtime, hooks):
    pointer = hooks.allocator(environment_of(runtime).cpu_memory)
    runtime.share_allocator(pointer, owner=hooks)
    try:
        runtime.share_allocator(pointer)
        with pytest.raises(OptionError, match="already shares"):
            runtime.share_allocator(ortkit.Arena())
        session = Session(models.relu())
    finally:
        runtime.unshare_allocator()
    before = hooks.count("allocated")
    assert_same(session.run({"x": X})["y"], np.maximum(X, 0))
    session.close()
    used = hooks.count("allocated")
    Session(models.relu()).run({"x": X})
    assert before < used == hooks.count("freed") == hooks.count("allocated")


def test_an_unfilled_allocator_is_refused(runtime):
    with pytest.raises(OptionError, match="needs Alloc"):
        runtime.share_allocator(ffi.new("OrtAllocator*"))


def test_raw_memory_outlives_its_session():
    before = live_handles()
    with Session(models.relu(), arena=True) as session, session.allocator() as allocator:
        allocator.allocate(64)[:] = b"\xff" * 64
        view = allocator.allocate(64)[60:]
        with pytest.raises(OptionError, match="size"):
            allocator.allocate(-1)
    view[0] = 7
    assert bytes(view) == b"\7\0\0\0"
    assert (live_handles() - before)["OrtSession"] == 1
    del view
    assert not live_handles() - before


def test_more_memory_than_there_is(runtime):
    with pytest.raises(ortkit.Error):
        runtime.allocator.allocate(2**60)


def test_a_stock_build_has_no_extensions_and_no_current_gpu(runtime):
    with pytest.raises(ortkit.UnsupportedError, match="op_libraries"):
        Session(models.relu(), built_in_extensions=True)
    with pytest.raises(ortkit.ProviderError, match="CUDA or ROCm"):
        _ = runtime.current_gpu
    with pytest.raises(ortkit.ProviderError, match="CUDA or ROCm"):
        runtime.current_gpu = 0
    with pytest.raises(OptionError, match="current_gpu"):
        runtime.current_gpu = -1
