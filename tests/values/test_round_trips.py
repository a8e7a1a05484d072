"""Every type, shape and memory layout comes back bit for bit."""

import math

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from support import assert_same, minor_version, models

import ortkit
from ortkit.runtime import environment_of
from ortkit.types import elements
from ortkit.values import dense

pytestmark = pytest.mark.core

NUMERIC = [element for element in elements.ELEMENTS if element.kind not in ("string", "complex")]
SMALL_SHAPES = st.lists(st.integers(0, 5), max_size=4).map(tuple)
# The long side passes the sizes above which inputs are not staged and outputs are lent.
SHAPES = SMALL_SHAPES | st.just((3, 5501))


def strided(array):
    return np.stack([array, array], axis=-1)[..., 1]


def unaligned(array):
    if array.dtype.kind in "OT" or not array.size:
        return array
    return np.ndarray(array.shape, array.dtype, b"\0" + array.tobytes(), offset=1)


def swapped(array):
    if array.dtype.kind not in "iufU" or array.dtype.isbuiltin == 2:
        return array
    return array.byteswap().view(array.dtype.newbyteorder())


LAYOUTS = st.sampled_from(
    [
        np.asarray,
        lambda array: np.broadcast_to(array, array.shape),  # read-only
        lambda array: array.copy("F"),
        lambda array: array[::-1].copy()[::-1] if array.ndim else array,
        strided,
        unaligned,
        swapped,
        lambda array: strided(swapped(array)),
    ]
)


def echo_of(dtype):
    model = models.passthrough(models.tensor("x", dtype).type)
    return ortkit.Session(model, threads=1).function()


def random_bits(element, shape, seed):
    width = 1 if element.kind == "bool" else min(element.bits, 8)
    count = math.prod(shape) * element.dtype.itemsize
    data = np.random.default_rng(seed).integers(0, 1 << width, count, np.uint8)
    return data.view(element.dtype).reshape(shape)


@pytest.mark.parametrize("element", NUMERIC, ids=lambda element: element.name)
def test_numbers(runtime, element):
    env = environment_of(runtime)
    if minor_version() < element.since:
        with pytest.raises(ortkit.UnsupportedError, match=element.name):
            dense.tensor_from_array(env, np.zeros(1, element.dtype))
        return
    echo = echo_of(element.dtype)

    @settings(max_examples=40)
    @given(SHAPES, LAYOUTS, st.integers(0, 1000))
    def check(shape, layout, seed):
        expected = random_bits(element, shape, seed)
        value = layout(expected)
        result = echo(value)
        assert_same(result, expected)
        assert result.flags.writeable and not np.shares_memory(result, value)
        with dense.tensor_from_array(env, expected) as tensor:
            assert_same(dense.array_from_tensor(env, tensor), expected)

    check()


@pytest.mark.parametrize("kind", ["O", "U", "S", "T"])
def test_strings(kind):
    echo = echo_of(object)
    texts = st.text(max_size=30).map(str.encode)
    items = texts if kind == "T" else texts | st.binary(max_size=30)

    @settings(max_examples=40)
    @given(SMALL_SHAPES, LAYOUTS, st.lists(items, min_size=1, max_size=6))
    def check(shape, layout, pool):
        if minor_version() < 15:
            pool = [item.replace(b"\0", b"") for item in pool]
        if kind in "US":  # numpy itself drops their trailing NULs
            pool = [item.rstrip(b"\0") for item in pool]
        decoded = [item.decode("utf-8", "surrogateescape") for item in pool]
        picks = np.arange(math.prod(shape)) % len(pool)
        value = np.array(pool if kind == "S" else decoded, kind)[picks].reshape(shape)
        assert_same(echo(layout(value)), np.array(decoded, object)[picks].reshape(shape))

    check()
