import numpy as np
import pytest
from support import minor_version, models

import ortkit
from ortkit import Arena, MemoryInfo, Tensor

pytestmark = pytest.mark.core


@pytest.fixture
def sharing(runtime):
    yield runtime
    runtime.unshare_allocator()


def test_default_allocator(runtime):
    runtime.allocator.close()
    assert runtime.allocator.info == MemoryInfo() == Tensor.zeros(1).memory_info
    if minor_version() < 23:
        with pytest.raises(ortkit.UnsupportedError, match=r"1\.23"):
            runtime.allocator.stats()
    else:
        assert runtime.allocator.stats() == {}


def test_a_tensor_outlives_its_allocator_and_session():
    with ortkit.Session(models.relu(), arena=True) as session, session.allocator() as allocator:
        Tensor.zeros(1000, allocator=allocator).numpy().fill(7)
        tensor = Tensor.zeros(1000, allocator=allocator)
        if minor_version() >= 23:
            assert allocator.stats()["InUse"] >= 4000
        with pytest.raises(ortkit.ProviderError, match="Cuda"):
            session.allocator(MemoryInfo("Cuda"))
    assert tensor.numpy().tolist() == [0] * 1000
    with pytest.raises(ortkit.ClosedError):
        Tensor.zeros(1, allocator=allocator)


def test_sessions_share_an_arena_and_its_limit(sharing):
    arena = Arena(limit=1 << 20, growth="exact")
    sharing.share_allocator(arena)
    assert sharing.shared_arena == arena
    with pytest.raises(ortkit.OptionError, match="already"):
        sharing.share_allocator(Arena())
    first, second = ortkit.Session(models.relu()), ortkit.Session(models.relu())
    sharing.unshare_allocator()
    feed = {"x": np.ones((40_000, 4), np.float32)}
    with Tensor.zeros(160_000, allocator=first.allocator()):
        with pytest.raises(ortkit.Error, match="memory"):
            second.run(feed)
        assert ortkit.Session(models.relu()).run(feed)["y"].all()
    assert second.run(feed)["y"].all()


def test_every_arena_setting(sharing):
    arena = Arena(first_chunk=1 << 16, regrowth_chunk=4096, largest_doubling=1 << 22, most_waste=64)
    if minor_version() < 16:
        with pytest.raises(ortkit.UnsupportedError, match="largest_doubling"):
            sharing.share_allocator(arena)
        assert sharing.shared_arena is None
        return
    sharing.share_allocator(arena)
    allocator = ortkit.Session(models.relu()).allocator()
    assert Tensor.zeros(1, allocator=allocator)[0] == 0
    if minor_version() >= 23:
        assert allocator.stats()["TotalAllocated"] == 1 << 16


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (Arena, "limit", 0),
        (Arena, "first_chunk", 2**31),
        (Arena, "growth", "fast"),
        (MemoryInfo, "device_id", -1),
        (MemoryInfo, "allocator", 1),
    ],
)
def test_bad_values(kind, name, value):
    with pytest.raises(ortkit.OptionError, match=name):
        kind(**{name: value})
