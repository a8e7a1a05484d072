"""The devices that tests marked `device` run on: each that the library under test offers.

ORTKIT_TEST_DEVICES lists those that must work, with commas. In CI it is "webgpu" unless set. Any
other device is skipped if it does not start.
"""

import functools
import os

import numpy as np

import ortkit
from ortkit.providers import catalogue


def required():
    names = os.environ.get("ORTKIT_TEST_DEVICES", "webgpu" * (os.environ.get("CI") == "true"))
    return list(filter(None, names.split(",")))


def offered():
    """None is started or registered for this. WebGPU is a plug-in, which any library may take."""
    built_in = [catalogue.look_up(name).device for name in ortkit.load_runtime().providers]
    return sorted({"webgpu", *required(), *filter(None, built_in)})


def provider_of(device):
    """The official name."""
    return catalogue.look_up(device).official


@functools.cache
def _why_absent(device):
    try:
        ortkit.Tensor(np.zeros(1, np.float32), device=device).close()
    except ortkit.Error as error:
        return str(error)
    return None


def need_device(device):
    import pytest

    if reason := _why_absent(device):
        (pytest.fail if device in required() else pytest.skip)(f"No {device}: {reason}")
