"""JAX, and any other library whose arrays have DLPack and an array API namespace.

Such a library names no stream, and may read or free an array whenever it likes. So an array is
complete before its address is used, kernels run on the default stream, and each launch waits for
its kernel. Between two launches, nothing is in flight.
"""

import ctypes
import functools
import sys
from typing import Any, NamedTuple

from rpp3d.arrays.allocator import Device, Inspector, Shape
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.dtypes import DType, as_dtype
from rpp3d.geometry.layouts import dense_strides

# The numbers and structures of dlpack.h.
_DEVICES = {1: "cpu", 2: "cuda", 10: "hip"}
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_READ_ONLY, _IS_COPIED = 1, 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Memory(NamedTuple):
    address: int  # valid while the array lives
    device: Device
    shape: Shape
    strides: Shape  # in elements
    dtype: DType
    writable: bool


def _export(array: Any, argument: str) -> _Memory:
    """Without a stream, DLPack has the array's library order its work before the default one."""
    try:
        if hasattr(array, "is_deleted") and array.is_deleted():
            raise ArgumentError(f"{argument} was deleted or donated; pass one that has its values")
        if hasattr(array, "block_until_ready"):  # JAX does not
            array.block_until_ready()
        try:
            capsule = array.__dlpack__(max_version=(1, 0), copy=False)
        except TypeError:  # a library from before DLPack 1.0
            capsule = array.__dlpack__()
    except (BufferError, RuntimeError, NotImplementedError) as error:
        raise ArgumentError(
            f"{argument} cannot be read in place; pass one that is whole on one device: {error}"
        ) from None
    # The capsule is left unconsumed, so it releases what it holds when it goes.
    name = _name(capsule)
    if name == b"dltensor_versioned":
        managed = _Versioned.from_address(_pointer(capsule, name))
        if managed.version[0] != 1 or managed.flags & _IS_COPIED:
            raise ArgumentTypeError(f"{argument} does not share its own memory by DLPack 1")
        tensor, writable = managed.tensor, not managed.flags & _READ_ONLY
    else:
        tensor, writable = _Tensor.from_address(_pointer(capsule, b"dltensor")), False
    if (kind := _DEVICES.get(tensor.device_type)) is None:
        raise ArgumentTypeError(
            f"{argument} is on DLPack's device type {tensor.device_type}, which is not supported; "
            "use the memory of the CPU or of an AMD or NVIDIA GPU"
        )
    native = f"{_KINDS.get(tensor.code, 'a special type of width ')}{tensor.bits}"
    native += f" in {tensor.lanes} lanes" * (tensor.lanes != 1)
    dtype = as_dtype("bool" if native == "bool8" else native, f"the dtype of {argument}")
    shape = tuple(tensor.shape[: tensor.ndim])
    if not tensor.data and all(shape):
        raise ArgumentError(f"{argument} has elements and no memory; pass an allocated array")
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape, 1)
    if shape[-3:] == (1, 1, 1):  # or one voxel would pass for channels last, which JAX cannot make
        strides = (*strides[:-3], 0, 0, 1)
    device = Device(kind, 0 if kind == "cpu" else tensor.device_id)
    return _Memory((tensor.data or 0) + tensor.byte_offset, device, shape, strides, dtype, writable)


class DLPackAllocator:
    """Makes arrays through the library's array API namespace."""

    unit_strides = True

    def __init__(self, namespace: Any, native_device: Any, device: Device) -> None:
        self._namespace, self._native_device, self.device = namespace, native_device, device
        self.framework = namespace.__name__

    def _new(self, shape: Shape, dtype: DType) -> Any:
        if not hasattr(self._namespace, dtype.name):
            raise ArgumentTypeError(f"{self.framework} has no {dtype}")
        native = getattr(self._namespace, dtype.name)
        return self._namespace.empty(shape, dtype=native, device=self._native_device)

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> tuple[Any, int]:
        if dtype.swapped:
            raise ArgumentTypeError(f"{self.framework} has no {dtype}; ask for {dtype.name}")
        array, strides = self._new(shape, dtype), dense_strides(shape, 1)
        if order:
            array = self._namespace.permute_dims(array, order)
            shape, strides = tuple(shape[a] for a in order), tuple(strides[a] for a in order)
        memory = _export(array, "the result")
        moved = any(
            n > 1 and a != b for n, a, b in zip(shape, strides, memory.strides, strict=True)
        )
        if (memory.dtype, memory.device) != (dtype, self.device) or (moved and all(shape)):
            raise ArgumentTypeError(
                f"{self.framework} cannot make a {dtype} array on {self.device} with the strides "
                f"{strides}; pass a C-ordered array of another dtype or library"
            )
        return array, memory.address

    def stream(self) -> int:
        return 0

    def claim(self, array: Any, argument: str) -> None:
        if not _export(array, argument).writable:
            raise ArgumentError(f"{argument} is read-only; leave it out, and use the result")

    def filter_spectrum(self, array: Any, gains: Any, axes: Shape) -> Any:
        if not (fft := getattr(self._namespace, "fft", None)):
            raise ArgumentTypeError(f"{self.framework} has no FFT; pass another library's array")
        spectrum, sizes = fft.rfftn(array, axes=axes) * gains, [array.shape[a] for a in axes]
        return fft.irfftn(spectrum, s=sizes, axes=axes, norm="forward")


class _Jax(DLPackAllocator):
    def __init__(self, namespace: Any, native_device: Any, device: Device) -> None:
        super().__init__(namespace, native_device, device)
        self.framework, self._jax = "JAX", sys.modules["jax"]
        # Each run of a compiled function has a buffer of its own, which no other array shares.
        self._zeros = self._jax.jit(
            namespace.zeros,
            static_argnums=(0, 1),
            out_shardings=self._jax.sharding.SingleDeviceSharding(native_device),
        )

    def _new(self, shape: Shape, dtype: DType) -> Any:
        with self._jax.enable_x64(dtype.size == 8):  # or JAX would give half the bytes
            array = self._zeros(tuple(map(int, shape)), dtype.name)
        if isinstance(array, self._jax.core.Tracer):
            _inspect_tracer(array, "the result")
        return array

    def claim(self, array: Any, argument: str) -> None:
        raise ArgumentError(
            f"{argument} is a JAX array, which is immutable; leave it out, and use the result"
        )

    def filter_spectrum(self, array: Any, gains: Any, axes: Shape) -> Any:
        with self._jax.enable_x64(array.dtype.itemsize == 8):
            return super().filter_spectrum(array, gains, axes)


@functools.cache
def _allocator(namespace: Any, native_device: Any, device: Device) -> DLPackAllocator:
    kind = _Jax if namespace.__name__ == "jax.numpy" else DLPackAllocator
    return kind(namespace, native_device, device)


def _inspect(array: Any, argument: str) -> tuple[int, tuple[Any, ...]]:
    memory, namespace = _export(array, argument), array.__array_namespace__()
    # JAX's `device` is a sharding for an array that was given one, even over a single device.
    (native,) = array.devices() if namespace.__name__ == "jax.numpy" else (array.device,)
    allocator = _allocator(namespace, native, memory.device)
    return memory.address, (allocator, memory.shape, memory.strides, memory.dtype)


def _inspect_tracer(array: Any, argument: str) -> tuple[int, tuple[Any, ...]]:
    raise ArgumentTypeError(
        f"{argument} is a JAX tracer, which has no memory; call rpp3d outside jit, vmap and grad, "
        "and pass its result in"
    )


def find_inspector(kind: type, argument: str) -> Inspector | None:
    if issubclass(kind, getattr(sys.modules.get("jax.core"), "Tracer", ())):
        return _inspect_tracer
    if not hasattr(kind, "__dlpack__"):
        return None
    if not hasattr(kind, "__array_namespace__"):
        raise ArgumentTypeError(
            f"{argument} is a {kind.__name__}, which has no __array_namespace__ to make a result "
            f"with; pass from_dlpack({argument}) of NumPy, CuPy or PyTorch, which copies nothing"
        )
    return _inspect
