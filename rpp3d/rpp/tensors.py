"""A buffer and its descriptor, checked and seen as a batch."""

import functools
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.allocator import Facts, Shape, facts, unlike_allocators
from rpp3d.arrays.batch import Batch
from rpp3d.arrays.inspection import inspect
from rpp3d.arrays.spec import Spec, spec_of
from rpp3d.errors import ArgumentError, ArgumentTypeError, BoundsError
from rpp3d.geometry.descriptor import Descriptor
from rpp3d.geometry.dtypes import DType, as_dtype
from rpp3d.geometry.layouts import dense_strides, may_overlap_itself
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.copy.gather import copy_if_overlapping
from rpp3d.rpp import status
from rpp3d.rpp.status import coded


class Role(NamedTuple):
    """The names of a buffer and its descriptor in a call, and the codes for their faults."""

    buffer: str
    descriptor: str
    dims: int = status.SRC_DIMS
    dtype: int = status.SRC_DTYPE
    layout: int = status.SRC_LAYOUT
    channels: int = status.SRC_CHANNELS


SRC, SRC1, SRC2 = Role("src", "src_desc"), Role("src1", "desc1"), Role("src2", "desc2")
DST = Role(
    "dst", "dst_desc", status.DST_DIMS, status.DST_DTYPE, status.DST_LAYOUT, status.DST_CHANNELS
)


class Tensor(NamedTuple):
    """Non-batch axis i of the descriptor is column `columns[i]` of the batch."""

    batch: Batch
    desc: Descriptor
    columns: Shape
    role: Role

    @property
    def samples(self) -> int:
        return self.batch.spec.count

    @property
    def dtype(self) -> DType:
        return self.batch.spec.dtype

    def spread(self, rows: Ints, missing: int) -> Ints:
        """Turns a column for each non-batch axis into the batch's four columns."""
        table = np.full((len(rows), 4), missing, np.int64)
        table[:, self.columns] = rows
        return table

    def box(self, start: Ints | None, size: Ints) -> Batch:
        """A box at the origin keeps the batch's alignment, and with it the quickest kernels."""
        return self.batch.narrow(start if start is not None and start.any() else None, size)

    def region(self, size: Ints) -> Batch:
        """The box at the origin that a result fills."""
        short = size > self.batch.spec.shape
        if short.any():
            sample = int(short.any(axis=1).argmax())
            needed = tuple(size[sample, self.columns].tolist())
            message = (
                f"the result for sample {sample} has shape {needed}, and dst_desc has room for "
                f"{self.desc.dims[1:]}; enlarge its dims"
            )
            raise coded(status.DST_DIMS, ArgumentError(message))
        return self.batch.narrow(None, size)

    def before_writing(self, dst: "Tensor", elementwise: bool = False) -> "Tensor":
        """This source, copied first if it shares memory with dst.

        An `elementwise` call, which moves nothing, needs no copy if the two are one tensor.
        """
        dst.batch.spec.allocator.claim(dst.batch.value, "dst")
        if elementwise and self.batch.base == dst.batch.base and self.desc == dst.desc:
            return self
        batch = copy_if_overlapping(self.batch, dst.batch)
        return self if batch is self.batch else self._replace(batch=batch)


def source(buffer: Any, desc: Descriptor, role: Role = SRC, by_layout: bool = True) -> Tensor:
    """With `by_layout`, the channels of an NDHWC volume become the batch's channels."""
    _check_descriptor(desc, role)
    last = by_layout and desc.layout == "NDHWC" and len(desc.dims) == 5
    return _view(buffer, desc, (1, 2, 3, 0) if last else tuple(range(5 - len(desc.dims), 4)), role)


def companion(
    buffer: Any, desc: Descriptor, first: Tensor, role: Role = DST, perm: Shape | None = None
) -> Tensor:
    """Views a tensor whose axis i matches axis i of the first, or its axis `perm[i]`."""
    _check_descriptor(desc, role)
    like, other = first.desc, first.role.descriptor
    if len(desc.dims) != len(like.dims) or desc.dims[0] != like.dims[0]:
        message = (
            f"{role.descriptor} has dims {desc.dims}; like {other}, it must have "
            f"{len(like.dims)} dims and {like.dims[0]} samples"
        )
        raise coded(role.dims, ArgumentError(message))
    if perm is None:
        check_same_layout(desc, role, first)
    columns = first.columns if perm is None else tuple(first.columns[axis] for axis in perm)
    tensor = _view(buffer, desc, columns, role)
    check_same_device(tensor, first)
    return tensor


def check_same_layout(desc: Descriptor, role: Role, first: Tensor) -> None:
    if desc.layout and first.desc.layout and desc.layout != first.desc.layout:
        message = (
            f"{role.descriptor} is {desc.layout} and {first.role.descriptor} is "
            f"{first.desc.layout}; they must agree, and transpose changes the layout"
        )
        raise coded(status.LAYOUT_MISMATCH, ArgumentError(message))


def check_same_device(tensor: Tensor, first: Tensor) -> None:
    allocator, wanted = tensor.batch.spec.allocator, first.batch.spec.allocator
    if allocator is not wanted:
        raise unlike_allocators(tensor.role.buffer, allocator, first.role.buffer, wanted)


def volumes(
    src: Any, src_desc: Descriptor, dst: Any, dst_desc: Descriptor
) -> tuple[Tensor, Tensor]:
    """Views the two tensors of a call that knows which axes are D, H and W."""
    for desc, role in ((src_desc, SRC), (dst_desc, DST)):
        _check_descriptor(desc, role)
        if len(desc.dims) != 5:
            message = f"{role.descriptor} has dims {desc.dims}; this call needs five"
            raise coded(role.dims, ArgumentError(message))
        if desc.layout is None:
            message = f"{role.descriptor} has no layout; this call needs 'NCDHW' or 'NDHWC'"
            raise coded(role.layout, ArgumentError(message))
    x = source(src, src_desc)
    y = companion(dst, dst_desc, x)
    channels, room = int(x.batch.spec.shape[0, 0]), int(y.batch.spec.shape[0, 0])
    if not channels:
        message = f"src_desc has dims {src_desc.dims}; it needs at least one channel"
        raise coded(status.SRC_CHANNELS, ArgumentError(message))
    if room != channels:
        message = f"dst_desc has {room} channels; like src_desc, it must have {channels}"
        raise coded(status.DST_CHANNELS, ArgumentError(message))
    return x, y


def check_same_dtype(tensor: Tensor, first: Tensor) -> None:
    if tensor.dtype != first.dtype:
        message = (
            f"{tensor.role.descriptor} has dtype {tensor.dtype}; like {first.role.descriptor}, "
            f"it must have {first.dtype}"
        )
        raise coded(tensor.role.dtype, ArgumentTypeError(message))


def check_float(tensor: Tensor) -> None:
    if not tensor.dtype.is_float:
        message = (
            f"{tensor.role.descriptor} has dtype {tensor.dtype}; this call needs a float dtype, "
            "such as float32"
        )
        raise coded(tensor.role.dtype, ArgumentTypeError(message))


def _check_descriptor(desc: Any, role: Role) -> None:
    if not isinstance(desc, Descriptor):
        raise ArgumentTypeError(
            f"{role.descriptor} is a {type(desc).__name__}; pass rpp3d.Descriptor(dims, dtype)"
        )


def _view(buffer: Any, desc: Descriptor, columns: Shape, role: Role) -> Tensor:
    address, key = inspect(buffer, role.buffer)
    address += desc.offset_bytes
    spec = _spec(key, desc, columns, address & 15, role)
    return Tensor(Batch(spec, address, None, buffer), desc, columns, role)


@functools.lru_cache(maxsize=1024)
def _spec(
    key: tuple[Any, ...], desc: Descriptor, columns: Shape, low_bits: int, role: Role
) -> Spec:
    buffer, dtype = facts(key, role.buffer), as_dtype(desc.dtype)
    _check_buffer(buffer, desc, dtype, role)
    steps = tuple(stride * dtype.size for stride in desc.strides)
    if role is DST and may_overlap_itself(desc.dims, steps, dtype.size):
        message = (
            f"dst_desc has strides {desc.strides}, which put several elements of dims "
            f"{desc.dims} at one address; give each its own"
        )
        raise coded(role.dims, ArgumentError(message))
    dims, strides = [desc.dims[0], 1, 1, 1, 1], [steps[0], 0, 0, 0, 0]
    for axis, column in enumerate(columns, 1):
        dims[1 + column], strides[1 + column] = desc.dims[axis], steps[axis]
    array = Facts(buffer.allocator, tuple(dims), tuple(strides), dtype)
    try:
        return spec_of([array], False, "NCDHW", low_bits, role.descriptor)
    except ArgumentError as error:
        coded(role.dims, error)
        raise


def _check_buffer(buffer: Facts, desc: Descriptor, dtype: DType, role: Role) -> None:
    size = buffer.dtype.size * int(np.prod(buffer.shape, dtype=np.int64))
    dense = dense_strides(buffer.shape, buffer.dtype.size)
    if size and any(
        n > 1 and a != b for n, a, b in zip(buffer.shape, buffer.strides, dense, strict=True)
    ):
        raise ArgumentError(
            f"{role.buffer} is not contiguous; pass the whole buffer in C order, and put the "
            f"strides and the offset in {role.descriptor}"
        )
    # NumPy and CuPy have no bfloat16 of their own, so 16-bit integers may stand in.
    raw = ("uint8", "int8", *(("uint16", "int16") if dtype.name == "bfloat16" else ()))
    if buffer.dtype != dtype and buffer.dtype.name not in raw:
        message = (
            f"{role.buffer} has dtype {buffer.dtype} and {role.descriptor} says {dtype}; "
            "make them agree, or pass the buffer as uint8 bytes"
        )
        raise coded(role.dtype, ArgumentTypeError(message))
    if desc.required_bytes > size:
        message = (
            f"{role.descriptor} needs {desc.required_bytes} bytes, and {role.buffer} has {size}; "
            f"pass a larger buffer or mend {desc}"
        )
        raise coded(role.dims, BoundsError(message))
