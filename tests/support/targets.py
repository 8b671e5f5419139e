"""Moves NumPy arrays to each framework and device, keeping their strides and alignment."""

import contextlib
import functools
import importlib.util
import os

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from support import needs

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [np.dtype("f2"), BFLOAT16, np.dtype("f4"), np.dtype("f8")]
DTYPES = [np.dtype(bool), *INTEGERS, *FLOATS]


def bounds(array):
    reach = [(n - 1) * s for n, s in zip(array.shape, array.strides, strict=True)]
    if not array.size:
        return 0, 0
    return sum(min(r, 0) for r in reach), sum(max(r, 0) for r in reach) + array.itemsize


def raw_bytes(array):
    """All bytes from the lowest that an array holds to the highest."""
    begin, end = bounds(array)
    if not array.size:
        return np.zeros(0, np.uint8)
    corner = tuple(slice(-1, None) if s < 0 else slice(1) for s in array.strides)
    return as_strided(array[corner].reshape(1).view(np.uint8), (end - begin,), (1,))


class NumPy:
    name, gpu, any_strides = "numpy", False, True

    def allocate(self, size):
        return np.empty(size, np.uint8)

    def upload(self, data):
        """An allocation of exactly these bytes."""
        return data.copy()

    def download(self, buffer):
        return buffer.copy()

    def view(self, buffer, offset, shape, strides, dtype):
        return np.ndarray(shape, dtype, buffer, offset, strides)

    def get_one(self, array):
        return np.array(array)

    def strides(self, array):
        return array.strides

    def side_stream(self):
        return contextlib.nullcontext()

    def put(self, array):
        if isinstance(array, list):
            return [self.put(item) for item in array]
        buffer = self.upload(raw_bytes(array))
        return self.view(buffer, -bounds(array)[0], array.shape, array.strides, array.dtype)

    def get(self, array):
        return [self.get_one(a) for a in array] if type(array) is list else self.get_one(array)

    def window(self, whole, part):
        """Uploads `whole`, and returns that buffer and the view in it that `part` is."""
        buffer = self.upload(raw_bytes(whole))
        offset = part.ctypes.data - whole.ctypes.data if part.size else 0
        return buffer, self.view(buffer, offset, part.shape, part.strides, part.dtype)


class Torch(NumPy):
    any_strides = False

    def __init__(self, gpu):
        self.torch = needs.module("torch")
        self.name, self.gpu = "torch-gpu" if gpu else "torch-cpu", gpu
        if gpu and not self.torch.cuda.is_available():
            needs.missing(self.name, "PyTorch sees no GPU")

    def allocate(self, size):
        return self.torch.empty(size, dtype=self.torch.uint8, device="cuda" if self.gpu else "cpu")

    def upload(self, data):
        return self.torch.tensor(data, device="cuda" if self.gpu else "cpu")

    def download(self, buffer):
        return buffer.cpu().numpy().copy()

    def view(self, buffer, offset, shape, strides, dtype):
        size, native = dtype.itemsize, getattr(self.torch, dtype.name)
        if any(s < 0 or s % size for s in (offset, *strides)) or not dtype.isnative:
            pytest.skip("PyTorch cannot hold such a view")
        if 0 in shape:
            return buffer.new_empty(shape, dtype=native)
        typed = buffer[: len(buffer) // size * size].view(native)
        return typed.as_strided(shape, [s // size for s in strides], offset // size)

    def get_one(self, array):
        size = array.element_size()
        bits = array.view(getattr(self.torch, f"int{8 * size}")).cpu().numpy().copy()
        return bits.view(str(array.dtype).removeprefix("torch."))

    def strides(self, array):
        return tuple(s * array.element_size() for s in array.stride())

    def side_stream(self):
        cuda = self.torch.cuda
        return cuda.stream(cuda.Stream()) if self.gpu else contextlib.nullcontext()


class CuPy(NumPy):
    name, gpu = "cupy", True

    def __init__(self):
        if not _has_cupy():  # the stand-in may have taken its name
            needs.missing(self.name, "CuPy is not installed")
        try:
            self.cupy = importlib.import_module("cupy")
            self.cupy.cuda.runtime.getDeviceCount()
        except (ImportError, RuntimeError, AttributeError) as error:
            needs.missing(self.name, error)
        if os.environ.get("RPP3D_TEST_EXACT_ALLOCATIONS"):
            self.cupy.cuda.set_allocator(None)

    def allocate(self, size):
        return self.cupy.empty(size, np.uint8)

    def upload(self, data):
        return self.cupy.asarray(data)

    def download(self, buffer):
        return buffer.get()

    def view(self, buffer, offset, shape, strides, dtype):
        if not dtype.isnative:
            pytest.skip("CuPy has one byte order")
        if 0 in shape:
            return self.cupy.empty(shape, dtype)
        return self.cupy.ndarray(shape, dtype, buffer.data + offset, strides)

    def get_one(self, array):
        begin, end = bounds(array)
        data = self.cupy.ndarray((end - begin,), "u1", array.data + begin).get() if end else None
        return np.array(np.ndarray(array.shape, array.dtype, data, -begin, array.strides))

    def side_stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)


class StandIn(NumPy):
    name, gpu = "hip-standin", True

    def __init__(self):
        if os.path.exists("/dev/kfd") or _has_cupy():
            needs.missing(self.name, "it cannot share a process with a real AMD GPU or CuPy")
        needs.compiler("gfx942")
        self.standin = importlib.import_module("standin")
        self.standin.install()

    def allocate(self, size):
        return self.standin.empty((size,), np.uint8)

    def upload(self, data):
        buffer = self.allocate(len(data))
        buffer.host[:] = data
        return buffer

    def download(self, buffer):
        return buffer.host.copy()

    def view(self, buffer, offset, shape, strides, dtype):
        host = np.ndarray(shape, dtype, buffer.host, offset, strides)
        return self.standin.Array(host, buffer.device.id)

    def get_one(self, array):
        return np.array(array.host)

    def side_stream(self):
        return self.standin.using("stream", 0x5EA)


@functools.cache
def _has_cupy():
    return importlib.util.find_spec("cupy") is not None


MAKERS = {
    "numpy": NumPy,
    "torch-cpu": lambda: Torch(gpu=False),
    "hip-standin": StandIn,
    "torch-gpu": lambda: Torch(gpu=True),
    "cupy": CuPy,
}
_has_cupy()  # before the stand-in takes that name


@functools.cache
def open_target(name):
    return MAKERS[name]()


def is_worth_trying(name):
    """False for a GPU that is absent and not required, which test_targets.py skips once."""
    if name in needs.GPUS - needs.PROMISED:
        try:
            open_target(name)
        except pytest.skip.Exception:
            return False
    return True
