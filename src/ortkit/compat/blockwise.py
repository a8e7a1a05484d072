"""The rounding of weights that the official `MatMulNBitsQuantizer` leaves to its extension module.

A block is a run of rows in one column, with its own scale and zero point. Each function fills
its caller's arrays. The order of the float32 operations is the official one, so the bits are too.
"""

from functools import partial
from typing import Any

import numpy as np

from ortkit.types import Array

_BLOCK_SIZES = (16, 32, 64, 128, 256)


def _for_matmul(
    bits: int,
    packed: Array,
    weights: Array,
    scales: Array,
    zero_points: Array,
    block_size: int,
    columns: int,
    rows: int,
    symmetric: bool,
    /,
) -> None:
    """Unsigned, and column after column, as MatMulNBits reads them."""
    if block_size not in _BLOCK_SIZES:
        raise ValueError(f"The block size must be one of {_BLOCK_SIZES}; got {block_size}.")
    starts, top = range(0, rows, block_size), 2**bits - 1
    codes = np.zeros((columns, len(starts) * block_size), np.uint8)
    steps, zeros = np.empty((2, columns, len(starts)), np.float32)
    for at, start in enumerate(starts):
        block = weights[start : min(start + block_size, rows), :columns].astype(np.float32)
        steps[:, at], zeros[:, at] = _grid(block, bits, symmetric, scales.dtype)
        nearest = _rounded(_in_steps(block, steps[:, at]) + zeros[:, at])
        codes[:, start : start + len(block)] = nearest.clip(0, top).T
    count = 8 // bits
    if rows % (block_size * count) > count:  # the last byte's spare bits repeat the byte before
        spare = np.arange(rows, rows + -rows % count)
        codes[:, spare] = codes[:, spare - count]
    _fill(packed, _packed(codes, bits))
    _fill(scales, steps)
    if not symmetric:
        _fill(zero_points, _packed(zeros.astype(np.uint8), bits, 2 ** (bits - 1)))


quantize_matmul_2bits = partial(_for_matmul, 2)
quantize_matmul_4bits = partial(_for_matmul, 4)
quantize_matmul_8bits = partial(_for_matmul, 8)


def quantize_qdq_matmul_4bits(
    packed: Array,
    weights: Array,
    scales: Array,
    zero_points: Array,
    block_size: int,
    columns: int,
    rows: int,
    symmetric: bool,
    /,
) -> bool:
    """Row after row, as DequantizeLinear reads them. Returns whether they are signed."""
    starts = range(0, rows, block_size)
    codes = np.empty((rows, columns), np.uint8)
    steps, zeros = np.empty((2, len(starts), columns), np.float32)
    for at, start in enumerate(starts):
        block = weights[start : min(start + block_size, rows), :columns].astype(np.float32)
        steps[at], zeros[at] = _grid(block, 4, symmetric, scales.dtype)
        nearest = _rounded(_in_steps(block, steps[at])) + zeros[at]
        codes[start : start + len(block)] = nearest.clip(0, 15)
    if symmetric:
        codes ^= 8  # from an offset of 8 to two's complement
    else:
        _fill(zero_points, _packed(zeros.astype(np.uint8).reshape(1, -1), 4))
    _fill(packed, _packed(codes.reshape(1, -1), 4))
    _fill(scales, steps)
    return symmetric


def _grid(block: Array, bits: int, symmetric: bool, stored: np.dtype[Any]) -> tuple[Array, Array]:
    """Each column's scale, as it will be stored, and its unsigned zero point."""
    low, high, middle = block.min(axis=0), block.max(axis=0), 2 ** (bits - 1)
    if symmetric:  # the greatest magnitude gets the code 0, which has no opposite
        step = -np.where(abs(high) > abs(low), high, low) / middle
        return step.astype(stored), np.full_like(step, middle)
    low, high, top = np.minimum(low, 0), np.maximum(high, 0), 2**bits - 1
    step = (high - low) / top
    zero = np.divide(-low, step, out=np.zeros_like(step), where=step != 0)
    return step.astype(stored), _rounded(zero).clip(0, top)


def _in_steps(block: Array, step: Array) -> Array:
    scaled: Array = block * np.divide(1, step, out=np.zeros_like(step), where=step != 0)
    return scaled


def _rounded(values: Array) -> Array:
    """Halves go away from zero. In float32, adding a half could itself round up."""
    whole: Array = np.trunc(values + np.copysign(0.5, values, dtype=np.float64))
    return whole


def _packed(codes: Array, bits: int, spare: int = 0) -> Array:
    """Each row into whole bytes, the first code in the lowest bits."""
    count = 8 // bits
    codes = np.pad(codes, ((0, 0), (0, -codes.shape[1] % count)), constant_values=spare)
    packed: Array = np.bitwise_or.reduce([codes[:, at::count] << at * bits for at in range(count)])
    return packed


def _fill(target: Array, values: Array) -> None:
    target[...] = values.reshape(target.shape)
