"""The same calls on the official package and on `ortkit.compat`."""

import enum

import numpy as np

import ortkit.compat
from support import need


def plain(value):
    """What can be compared across the packages, with its types."""
    if isinstance(value, np.ndarray):
        return "array", value.dtype.name, value.shape, value.tolist()
    if isinstance(value, enum.Enum) or hasattr(type(value), "__members__"):
        return type(value).__name__, value.name, int(value)
    if isinstance(value, list | tuple):
        return type(value).__name__, [plain(each) for each in value]
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return type(value).__name__, value


def assert_same_result(call):
    ours, theirs = plain(call(ortkit.compat)), plain(call(need("onnxruntime")))
    assert ours == theirs, f"{ours} != {theirs}"


def raised(call, package):
    try:
        call(package)
    except Exception as error:
        return type(error).__name__
    raise AssertionError(f"{package.__name__} raised nothing")


def assert_same_error(call):
    ours, theirs = raised(call, ortkit.compat), raised(call, need("onnxruntime"))
    assert ours == theirs, f"{ours} != {theirs}"
