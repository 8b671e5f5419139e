"""NumPy, PyTorch and CuPy behind one interface. A framework is never imported from here."""

import ctypes
import functools
import math
import mmap
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from rpp3d.errors import ArgumentError, ArgumentTypeError, OutOfMemoryError
from rpp3d.geometry.dtypes import DType, as_dtype

Shape = tuple[int, ...]

_HUGE_PAGE, _MADV_HUGEPAGE = 2 << 20, 14


class Device(NamedTuple):
    kind: str  # the name of its back end
    number: int = 0

    def __str__(self) -> str:
        return self.kind if self.kind == "cpu" else f"{self.kind}:{self.number}"


class Place(Protocol):
    """One framework on one device. There is a single object for each."""

    framework: str
    device: Device
    unit_strides: bool  # whether the framework counts strides in elements

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> tuple[Any, int]:
        """A new array of `shape`, transposed to `order` if given, and its address."""

    def stream(self) -> int:
        """The handle of the framework's current stream."""

    def claim(self, array: Any, argument: str) -> None:
        """Checks that the array may be written, and tells the framework that it will be."""


class Facts(NamedTuple):
    place: Place
    shape: Shape
    strides: Shape  # in bytes
    dtype: DType


# Gives an array's address, then (place, shape, strides, dtype) in the framework's own terms.
# Those are only hashed on the way to a cached plan; `facts` translates them on a miss.
Inspector = Callable[[Any, str], tuple[int, tuple[Any, ...]]]


def facts(key: tuple[Any, ...], argument: str) -> Facts:
    place, shape, strides, native = key
    dtype = as_dtype(native, f"the dtype of {argument}")
    scale = dtype.size if place.unit_strides else 1
    return Facts(place, tuple(shape), tuple(s * scale for s in strides), dtype)


def _no_room(shape: Shape, dtype: DType) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"the host has no room for {math.prod(shape) * dtype.size / 2**30:.3g} GiB, a {dtype} "
        f"array of shape {shape}; use a smaller batch or size"
    )


class _NumPy:
    framework, device, unit_strides = "NumPy", Device("cpu"), False

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> tuple[Any, int]:
        try:
            array = np.empty(shape, _numpy_dtype(dtype))
        except MemoryError:
            raise _no_room(shape, dtype) from None
        return array.transpose(order) if order else array, array.ctypes.data

    def stream(self) -> int:
        return 0

    def claim(self, array: Any, argument: str) -> None:
        if not array.flags.writeable:
            raise ArgumentError(f"{argument} is read-only; pass an array that can be written")


NUMPY: Place = _NumPy()
_numpy_dtype = functools.cache(DType.numpy)


def _inspect_numpy(array: Any, argument: str) -> tuple[int, tuple[Any, ...]]:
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
            raise _no_room(shape, dtype) from None
        address = array.data_ptr()
        if self._is_cpu:
            _ask_for_huge_pages(address, array.nbytes)
        return array.permute(order) if order else array, address

    def stream(self) -> int:
        return 0 if self._is_cpu else self._raw_stream(self.device.number)

    def claim(self, array: Any, argument: str) -> None:
        if not array.is_inference():  # lets autograd notice that a tensor it saved has changed
            self._torch.autograd.graph.increment_version(array)


_torch_place = functools.cache(_Torch)


def _inspect_torch(tensor: Any, argument: str) -> tuple[int, tuple[Any, ...]]:
    if tensor.requires_grad:
        raise ArgumentError(
            f"{argument} requires grad, and rpp3d has no gradients; pass {argument}.detach()"
        )
    if tensor.is_neg():
        raise ArgumentError(f"{argument} is lazily negated; pass {argument}.resolve_neg()")
    place = _torch_place(tensor.device)
    try:
        return tensor.data_ptr(), (place, tensor.shape, tensor.stride(), tensor.dtype)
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


_cupy_place = functools.cache(_CuPy)


def _inspect_cupy(array: Any, argument: str) -> tuple[int, tuple[Any, ...]]:
    return array.data.ptr, (_cupy_place(array.device.id), array.shape, array.strides, array.dtype)


INSPECTORS: dict[type, Inspector] = {np.ndarray: _inspect_numpy}
_FRAMEWORKS = (
    ("numpy", "ndarray", _inspect_numpy),
    ("torch", "Tensor", _inspect_torch),
    ("cupy", "ndarray", _inspect_cupy),
)


def inspect(array: Any, argument: str) -> tuple[int, tuple[Any, ...]]:
    kind = type(array)
    inspector = INSPECTORS.get(kind)
    if inspector is None:
        inspector = INSPECTORS[kind] = _find_inspector(kind, argument)
    return inspector(array, argument)


def _find_inspector(kind: type, argument: str) -> Inspector:
    if issubclass(kind, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise ArgumentTypeError(f"{argument} would lose its mask; pass {argument}.filled(value)")
    for module, name, inspector in _FRAMEWORKS:
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return inspector
    from rpp3d.arrays import dlpack  # which builds on this module

    if found := dlpack.find_inspector(kind, argument):
        return found
    if kind.__module__ == "rpp3d.arrays.volume":
        raise ArgumentTypeError(f"{argument} is a Volume; expected an array: pass {argument}.data")
    raise ArgumentTypeError(
        f"{argument} is a {kind.__name__}; expected a NumPy, CuPy or PyTorch array, "
        "or one with DLPack, such as JAX's"
    )
