"""A library without streams, on the stand-in for an AMD GPU."""

import ctypes
import types

import numpy as np
import pytest

import rpp3d
from rpp3d.arrays import dlpack

from support import targets

DEVICE_TYPE_OFFSET, ROCM = 8, 10


@pytest.mark.parametrize("name", ["hip-standin"])
def test_a_result_is_complete_when_the_call_returns(name):
    standin, library = targets.open_target(name).standin, types.ModuleType("library")

    class Array:
        def __init__(self, shape, dtype, device):
            self.memory, self.device = standin.empty(shape, dtype), device

        def __array_namespace__(self):
            return library

        def __dlpack__(self):
            capsule = self.memory.host.__dlpack__()
            tensor = dlpack._pointer(capsule, b"dltensor")
            ctypes.c_int32.from_address(tensor + DEVICE_TYPE_OFFSET).value = ROCM
            return capsule

    library.empty, library.float32, library.uint8 = Array, np.float32, np.uint8
    x = Array((2, 2, 5, 6, 7), np.float32, "gpu")
    x.memory.host[:] = np.random.default_rng(0).random((2, 2, 5, 6, 7))
    standin.runtime().standin_hold(1)  # queued work runs only once it is waited for
    try:
        np.testing.assert_array_equal(rpp3d.flip(x, "W").memory.host, x.memory.host[..., ::-1])
    finally:
        standin.runtime().standin_hold(0)
