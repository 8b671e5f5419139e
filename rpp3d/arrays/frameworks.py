"""NumPy, PyTorch and CuPy behind one interface. A framework is never imported from here."""

import ctypes
import functools
import math
import mmap
import os
import sys
from typing import Any

import numpy as np

from rpp3d.arrays.allocator import Allocator, Device, Shape
from rpp3d.errors import ArgumentError, ArgumentTypeError, OutOfMemoryError
from rpp3d.geometry.dtypes import DType

_HUGE_PAGE, _MADV_HUGEPAGE = 2 << 20, 14


def no_room(shape: Shape, dtype: DType) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"the host has no room for {math.prod(shape) * dtype.size / 2**30:.3g} GiB, a {dtype} "
        f"array of shape {shape}; use a smaller batch or size"
    )


def _filter_spectrum(fft: Any, array: Any, gains: Any, axes: Shape) -> Any:
    """The three frameworks name these arguments differently, and agree in their order."""
    spectrum = fft.rfftn(array, None, axes)
    spectrum *= gains
    return fft.irfftn(spectrum, [array.shape[axis] for axis in axes], axes, "forward")


class _NumPy:
    framework, device, unit_strides = "NumPy", Device("cpu"), False

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> tuple[Any, int]:
        try:
            array = np.empty(shape, _numpy_dtype(dtype))
        except MemoryError:
            raise no_room(shape, dtype) from None
        return array.transpose(order) if order else array, array.ctypes.data

    def stream(self) -> int:
        return 0

    def claim(self, array: Any, argument: str) -> None:
        if not array.flags.writeable:
            raise ArgumentError(f"{argument} is read-only; pass an array that can be written")

    def filter_spectrum(self, array: Any, gains: Any, axes: Shape) -> Any:
        return _filter_spectrum(np.fft, array, gains, axes)


NUMPY: Allocator = _NumPy()
_numpy_dtype = functools.cache(DType.numpy)


def inspect_numpy(array: Any, argument: str) -> tuple[int, tuple[Any, ...]]:
    return array.ctypes.data, (NUMPY, array.shape, array.strides, array.dtype)


def _ask_for_huge_pages(address: int, size: int) -> None:
    """As NumPy does. The faults of small pages take several times as long as a copy into them."""
    if size >= 2 * _HUGE_PAGE and os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0":
        skip = -address % mmap.PAGESIZE
        start, length = ctypes.c_void_p(address + skip), ctypes.c_size_t(size - skip)
        _libc().madvise(start, length, _MADV_HUGEPAGE)  # only advice, so it may fail


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


class _Torch:
    framework, unit_strides = "PyTorch", True

    def __init__(self, device: Any) -> None:
        self._torch, self._device = sys.modules["torch"], device
        if device.type == "cpu":
            self.device = Device("cpu")
        elif device.type == "cuda":  # PyTorch calls both vendors' devices so
            self.device = Device("hip" if self._torch.version.hip else "cuda", device.index)
        else:
            raise ArgumentTypeError(
                f"tensors on {device} are not supported; use the CPU or an AMD or NVIDIA GPU"
            )
        self._is_cpu = device.type == "cpu"
        # The public way to the stream builds a Python object, which takes as long as a launch.
        self._raw_stream = getattr(self._torch._C, "_cuda_getCurrentRawStream", None) or (
            lambda number: self._torch.cuda.current_stream(number).cuda_stream
        )

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> tuple[Any, int]:
        if dtype.swapped:
            raise ArgumentTypeError(f"PyTorch has no {dtype}; ask for {dtype.name}")
        native = getattr(self._torch, dtype.name)
        try:  # `size` is quicker by name
            array = self._torch.empty(size=shape, dtype=native, device=self._device)
        except RuntimeError as error:
            if not self._is_cpu or "alloc" not in str(error):
                raise  # training loops catch PyTorch's own error for a full GPU
            raise no_room(shape, dtype) from None
        address = array.data_ptr()
        if self._is_cpu:
            _ask_for_huge_pages(address, array.nbytes)
        return array.permute(order) if order else array, address

    def stream(self) -> int:
        return 0 if self._is_cpu else self._raw_stream(self.device.number)

    def claim(self, array: Any, argument: str) -> None:
        if not array.is_inference():  # lets autograd notice that a tensor it saved has changed
            self._torch.autograd.graph.increment_version(array)

    def filter_spectrum(self, array: Any, gains: Any, axes: Shape) -> Any:
        return _filter_spectrum(self._torch.fft, array, gains, axes)


_torch_allocator = functools.cache(_Torch)


def inspect_torch(tensor: Any, argument: str) -> tuple[int, tuple[Any, ...]]:
    if tensor.requires_grad:
        raise ArgumentError(
            f"{argument} requires grad, and rpp3d has no gradients; pass {argument}.detach()"
        )
    if tensor.is_neg():
        raise ArgumentError(f"{argument} is lazily negated; pass {argument}.resolve_neg()")
    allocator = _torch_allocator(tensor.device)
    try:
        return tensor.data_ptr(), (allocator, tensor.shape, tensor.stride(), tensor.dtype)
    except RuntimeError as error:
        raise ArgumentTypeError(f"{argument} is not a plain strided tensor: {error}") from None


class _CuPy:
    framework, unit_strides = "CuPy", False

    def __init__(self, number: int) -> None:
        self._cupy = sys.modules["cupy"]
        self.device = Device("hip" if self._cupy.cuda.runtime.is_hip else "cuda", number)

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> tuple[Any, int]:
        with self._cupy.cuda.Device(self.device.number):
            array = self._cupy.empty(shape, _numpy_dtype(dtype))
        return array.transpose(order) if order else array, array.data.ptr

    def stream(self) -> int:
        return int(self._cupy.cuda.get_current_stream(self.device.number).ptr)

    def claim(self, array: Any, argument: str) -> None:
        """CuPy has no read-only arrays."""

    def filter_spectrum(self, array: Any, gains: Any, axes: Shape) -> Any:
        with self._cupy.cuda.Device(self.device.number):
            return _filter_spectrum(self._cupy.fft, array, gains, axes)


_cupy_allocator = functools.cache(_CuPy)


def inspect_cupy(array: Any, argument: str) -> tuple[int, tuple[Any, ...]]:
    return array.data.ptr, (
        _cupy_allocator(array.device.id),
        array.shape,
        array.strides,
        array.dtype,
    )
