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
from rpp3d.geometry.storage import no_memory, tensor_memory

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
    owner = array.base
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if type(owner) is mmap.mmap and owner.closed:
        raise ArgumentError(
            f"{argument} lies in a mapped file or shared memory that was closed; keep that open, "
            "or copy the array first"
        )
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


def _may_be_borrowed(tensor: Any) -> bool:
    resizable = getattr(tensor.untyped_storage(), "resizable", None)  # which PyTorch 2.1 lacks
    return not (resizable and resizable()) and tensor.numel() > 0


def _is_writable(address: int) -> bool:
    """Has the system write a byte back to where it is, which fails where a kernel would crash."""
    reader, writer = os.pipe()
    try:
        os.write(writer, ctypes.string_at(address, 1))
        return bool(_libc().read(reader, ctypes.c_void_p(address), ctypes.c_size_t(1)) == 1)
    finally:
        os.close(reader)
        os.close(writer)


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
        self.is_tracing = getattr(self._torch._C, "_is_tracing", self._torch.jit.is_tracing)
        self.count_modes = getattr(self._torch._C, "_len_torch_dispatch_stack", lambda: 1)

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> tuple[Any, int]:
        if dtype.swapped:
            raise ArgumentTypeError(f"PyTorch has no {dtype}; ask for {dtype.name}")
        if (native := getattr(self._torch, dtype.name, None)) is None:
            raise ArgumentTypeError(f"this PyTorch has no {dtype}; upgrade it to 2.3 or later")
        try:  # `size` is quicker by name
            array = self._torch.empty(size=shape, dtype=native, device=self._device)
        except RuntimeError as error:
            if not self._is_cpu or "alloc" not in str(error):
                raise  # training loops catch PyTorch's own error for a full GPU
            raise no_room(shape, dtype) from None
        try:  # a mode or a transform of torch.func may have made it
            address = array.data_ptr()
        except RuntimeError:
            address = 0
        if not address and all(shape):
            raise no_memory(array, "the result")
        if self._is_cpu:
            _ask_for_huge_pages(address, array.nbytes)
        return array.permute(order) if order else array, address

    def stream(self) -> int:
        return 0 if self._is_cpu else self._raw_stream(self.device.number)

    def claim(self, array: Any, argument: str) -> None:
        # PyTorch takes over memory from NumPy and others without noting that it is read-only.
        if self._is_cpu and _may_be_borrowed(array) and not _is_writable(array.data_ptr()):
            raise ArgumentError(f"{argument} is read-only; pass a tensor that can be written")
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
    allocator = _torch_allocator(tensor.device)
    if allocator.is_tracing() or (allocator.count_modes() and _is_making_fx()):
        raise ArgumentTypeError(
            f"{argument} is being traced by torch.jit.trace, torch.export or make_fx, which cannot "
            "record rpp3d's kernels; call rpp3d outside the traced function, or use torch.compile"
        )
    address, shape, strides, dtype = tensor_memory(tensor, argument)
    if tensor.is_neg():
        raise ArgumentError(f"{argument} is lazily negated; pass {argument}.resolve_neg()")
    return address, (allocator, shape, strides, dtype)


def _is_making_fx() -> bool:
    """Other dispatch modes, such as one that counts FLOPs, do no harm."""
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    find = getattr(proxies, "get_proxy_mode", getattr(proxies, "get_innermost_proxy_mode", None))
    return find is not None and find() is not None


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
    if not (address := array.data.ptr) and all(array.shape):
        raise ArgumentError(f"{argument} has elements and no memory; pass an allocated array")
    return address, (_cupy_allocator(array.device.id), array.shape, array.strides, array.dtype)
