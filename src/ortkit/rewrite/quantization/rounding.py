"""From float weights to integers. A matrix has a row for each channel of its input."""

from collections.abc import Iterable

import numpy as np

from ortkit.types import Array

_ROWS_AT_ONCE = 64
_TINY = 1e-20
PAIR_LIMIT = 128
"""Without VNNI, x86 multiplies rows 2k and 2k+1 by bytes of up to 255 and adds the two in 16 bits.
Weights of one sign that add up to more than this would saturate there, and give wrong sums."""


def pair_safe_steps(weights: Array) -> Array:
    """For each column, the least step with which no pair of rows passes PAIR_LIMIT."""
    upper, lower = weights[::2], weights[1::2]
    sums = np.abs(upper[: len(lower)] + lower).max(axis=0, initial=0)
    steps: Array = np.maximum(np.maximum(sums, np.abs(weights).max(axis=0)), _TINY) / 127
    return steps


def rounded(
    weights: Array,
    steps: Array,
    products: Iterable[Array],
    limits: tuple[int, int],
    *,
    paired: bool,
) -> Array:
    """Round row by row, and have the later rows make up for each one's error.

    That is the method of GPTQ (Frantar and others, 2022). `products` says how the input's channels
    go together. `steps` has one row, or one for each equal block of rows.
    """
    result, block = np.empty(weights.shape, np.int8), -(-len(weights) // len(steps))
    first = 0
    for each in products:
        spread = np.linalg.cholesky(np.linalg.inv(each)).T
        spread = (spread / np.diag(spread)[:, None]).astype(np.float32)
        wanted = weights[first : first + len(each)].astype(np.float32)
        for start in range(0, len(each), _ROWS_AT_ONCE):
            end = min(start + _ROWS_AT_ONCE, len(each))
            errors = np.empty_like(wanted[start:end])
            for index, row in enumerate(range(first + start, first + end)):
                value = (
                    wanted[start + index]
                    - spread[start : start + index, start + index] @ errors[:index]
                )
                step, (low, high) = steps[row // block], limits
                whole = np.rint(value / step)
                if paired and row % 2:
                    above = result[row - 1].astype(np.float32)
                    whole = np.minimum(np.maximum(whole, -PAIR_LIMIT - above), PAIR_LIMIT - above)
                result[row] = whole = np.minimum(np.maximum(whole, low), high)
                errors[index] = value - whole * step
            wanted[end:] -= spread[start:end, end:].T @ errors
        first += len(each)
    return result


def relative_error(actual: Array, expected: Array) -> float:
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) + _TINY))
