"""The Math family of `ai.onnx.contrib`. It needs only numpy."""

from typing import Any

import numpy as np

from ortkit.contrib._kernels import Array, contrib_op, row, single, vector
from ortkit.errors import InputError

__all__ = ["OPS"]


@contrib_op(inputs=["float32"], outputs=["float32", "float32"])
def NegPos(x: Array) -> tuple[Array, Array]:
    positive = x > 0
    return np.where(positive, 0, x), np.where(positive, x, 0)


@contrib_op(inputs=["float32"], outputs=["float32"])
def Inverse(matrix: Array) -> Array:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"Inverse needs a square matrix, not shape {list(matrix.shape)}.")
    try:
        return np.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


@contrib_op(inputs=["float32", "int64"], outputs=["float32"])
def SegmentSum(data: Array, ids: Array) -> Array:
    if data.shape[:1] != vector(ids, "The segment ids").shape or not ids.size:
        raise InputError(
            f"SegmentSum needs an id for each row, and at least one; got {ids.size} "
            f"for data of shape {list(data.shape)}."
        )
    steps = np.diff(ids)
    if ids[0] < 0 or ((steps < 0) | (steps > 1)).any():
        raise InputError("Each segment id must be 0 or more, and the one before or the next.")
    sums = np.zeros((int(ids[-1]) + 1, *data.shape[1:]), np.float32)
    with np.errstate(all="ignore"):
        np.add.at(sums, ids, data)  # row by row, so that it rounds as upstream does
    return sums


@contrib_op(inputs=["int64"], outputs=["int64", "int64"])
def SegmentExtraction(values: Array) -> tuple[Array, Array]:
    values = row(values, "The input")
    spans = _runs(values)
    return spans, values[spans[:, 0]]


@contrib_op(inputs=["float32", "int64", "int64", "float32", "int64"], outputs=["float32"])
def StftNorm(
    pcm: Array, n_fft: Array, hop: Array, window: Array, frame_length: Array, *, onesided: int = 1
) -> Array:
    size, length = single(n_fft, "n_fft"), single(frame_length, "frame_length")
    if length != size:
        raise InputError(f"frame_length is {length}, but must equal n_fft, {size}.")
    if not 0 < window.size <= size:
        raise InputError(f"The window has {window.size} values, but n_fft is {size}.")
    power = _power(_signal(pcm), size, single(hop, "hop"), window.ravel(), bool(onesided))
    return power.T[np.newaxis]


@contrib_op(inputs=["float32", "int64", "int64", "int64", "float32"], outputs=["int64"])
def SplitSignalSegments(
    pcm: Array, rate: Array, frame_ms: Array, hop_ms: Array, threshold_db: Array
) -> Array:
    per_second = single(rate, "The sample rate")
    size = single(frame_ms, "frame_ms") * per_second // 1000
    hop = single(hop_ms, "hop_ms") * per_second // 1000
    if min(per_second, size, hop) < 1:
        raise InputError(f"A frame and a hop need a sample each; they have {size} and {hop}.")
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / size)
    energy = _power(_signal(pcm), size, hop, hann.astype(np.float32), onesided=True).sum(axis=1)
    levels = 10 * np.log10(energy + np.float32(1e-10))
    median = np.sort(levels)[len(levels) // 2]
    frames = _runs(levels > max(levels.max() + single(threshold_db, "threshold_db"), median))
    seconds = (frames * hop).astype(np.float32) / np.float32(per_second)
    return np.asarray(seconds * np.float32(1000), np.int64)


@contrib_op(inputs=["int64", "int64"], outputs=["int64"])
def MergeSignalSegments(spans: Array, gap_ms: Array) -> Array:
    if spans.shape[1:] != (2,):
        raise InputError(f"The segments must have shape [k, 2], not {list(spans.shape)}.")
    gap = single(gap_ms, "gap_ms")
    merged: list[list[int]] = []
    for start, end in spans.tolist():
        if merged and start - merged[-1][1] <= gap:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    return np.array(merged, np.int64).reshape(-1, 2)


def _runs(values: Array) -> Array:
    """The half-open span of each run of an equal value other than zero."""
    edges = np.flatnonzero(np.diff(values, prepend=0, append=0))
    spans: Array = np.stack([edges[:-1], edges[1:]], axis=1)[values[edges[:-1]] != 0]
    return spans


def _signal(pcm: Array) -> Array:
    if pcm.shape[:-1] != (1,):
        raise InputError(f"The signal must have shape [1, n], not {list(pcm.shape)}.")
    return pcm.reshape(-1)


def _power(signal: Array, size: int, hop: int, window: Array, onesided: bool) -> Array:
    """The squared magnitudes, a row for each frame."""
    if hop < 1:
        raise InputError(f"The hop must be 1 or more, not {hop}.")
    padded = np.pad(signal, (window.size // 2, (window.size + 1) // 2))
    frames = np.lib.stride_tricks.sliding_window_view(padded, window.size)[::hop]
    transform: Any = np.fft.rfft if onesided else np.fft.fft
    with np.errstate(all="ignore"):
        spectrum = transform(frames * window, size)
        return np.asarray(spectrum.real**2 + spectrum.imag**2, np.float32)


OPS = (
    NegPos,
    Inverse,
    SegmentSum,
    SegmentExtraction,
    StftNorm,
    SplitSignalSegments,
    MergeSignalSegments,
)
"""The operators on numbers and signals.

Their extras, and their differences from onnxruntime-extensions:

- `Inverse`: Rounds differently. A singular matrix gives only NaN, not a mix of NaN and infinity.
- `StftNorm`, `SplitSignalSegments`: Round differently, which can move a frame that lies at the
  threshold.
"""
