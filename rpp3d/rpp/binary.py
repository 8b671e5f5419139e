"""RPP's calls on two tensors, element by element.

The ROIs broadcast as NumPy's arrays do, with their non-batch axes matched from the last.
"""

from __future__ import annotations

import functools

import numpy as np

from rpp3d.arrays.batch import Batch, is_same_view, overlap
from rpp3d.arrays.types import Array, ArrayT
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.descriptor import Descriptor
from rpp3d.geometry.parameters import ArrayLike, Ints
from rpp3d.kernels.copy.aligned import readable, run_aligned
from rpp3d.kernels.copy.gather import copy_if_overlapping
from rpp3d.kernels.pointwise.binary import Operation, combine
from rpp3d.rpp import status
from rpp3d.rpp.arguments import tensor_roi
from rpp3d.rpp.status import coded, with_status
from rpp3d.rpp.tensors import (
    DST,
    SRC1,
    SRC2,
    Tensor,
    check_float,
    check_same_device,
    check_same_dtype,
    check_same_layout,
    source,
)


@with_status
def tensor_add_tensor(
    src1: Array,
    src2: Array,
    desc1: Descriptor,
    desc2: Descriptor,
    dst: ArrayT,
    dst_desc: Descriptor,
    broadcast: bool,
    roi1: ArrayLike,
    roi2: ArrayLike,
) -> ArrayT:
    """Computes src1 + src2.

    All three descriptors have the same integer or float dtype. Integers are exact, and saturate.

    Args:
        src1, src2, desc1, desc2, dst, dst_desc, broadcast, roi1, roi2: See `help(rpp3d.rpp)`.

    >>> x, y = np.uint8([[1, 200]]), np.uint8([[100]])
    >>> dx, dy = rpp3d.describe(x, None), rpp3d.describe(y, None)
    >>> rpp3d.rpp.tensor_add_tensor(x, y, dx, dy, x, dx, True, (0, 2), (0, 1)).tolist()
    [[101, 255]]
    """
    return _run(Operation.ADD, src1, src2, desc1, desc2, dst, dst_desc, broadcast, roi1, roi2)


@with_status
def tensor_subtract_tensor(
    src1: Array,
    src2: Array,
    desc1: Descriptor,
    desc2: Descriptor,
    dst: ArrayT,
    dst_desc: Descriptor,
    broadcast: bool,
    roi1: ArrayLike,
    roi2: ArrayLike,
) -> ArrayT:
    """Computes src1 − src2.

    All three descriptors have the same integer or float dtype. Integers are exact, and saturate.

    Args:
        src1, src2, desc1, desc2, dst, dst_desc, broadcast, roi1, roi2: See `help(rpp3d.rpp)`.

    >>> x, y = np.uint8([[1, 200]]), np.uint8([[100]])
    >>> dx, dy = rpp3d.describe(x, None), rpp3d.describe(y, None)
    >>> rpp3d.rpp.tensor_subtract_tensor(x, y, dx, dy, x, dx, True, (0, 2), (0, 1)).tolist()
    [[0, 100]]
    """
    return _run(Operation.SUBTRACT, src1, src2, desc1, desc2, dst, dst_desc, broadcast, roi1, roi2)


@with_status
def tensor_multiply_tensor(
    src1: Array,
    src2: Array,
    desc1: Descriptor,
    desc2: Descriptor,
    dst: ArrayT,
    dst_desc: Descriptor,
    broadcast: bool,
    roi1: ArrayLike,
    roi2: ArrayLike,
) -> ArrayT:
    """Computes src1 · src2.

    All three descriptors have the same integer or float dtype. Integers are exact, and saturate.

    Args:
        src1, src2, desc1, desc2, dst, dst_desc, broadcast, roi1, roi2: See `help(rpp3d.rpp)`.

    >>> x, y = np.int8([[3, -100]]), np.int8([[2]])
    >>> dx, dy = rpp3d.describe(x, None), rpp3d.describe(y, None)
    >>> rpp3d.rpp.tensor_multiply_tensor(x, y, dx, dy, x, dx, True, (0, 2), (0, 1)).tolist()
    [[6, -128]]
    """
    return _run(Operation.MULTIPLY, src1, src2, desc1, desc2, dst, dst_desc, broadcast, roi1, roi2)


@with_status
def tensor_divide_tensor(
    src1: Array,
    src2: Array,
    desc1: Descriptor,
    desc2: Descriptor,
    dst: ArrayT,
    dst_desc: Descriptor,
    broadcast: bool,
    roi1: ArrayLike,
    roi2: ArrayLike,
) -> ArrayT:
    """Computes src1 / src2.

    The sources have the same integer or float dtype, and `dst` has any float dtype. As in IEEE 754,
    x / 0 is an infinity and 0 / 0 is NaN, for integer sources too.

    Args:
        src1, src2, desc1, desc2, dst, dst_desc, broadcast, roi1, roi2: See `help(rpp3d.rpp)`.

    >>> x, y = np.float32([[1, 3]]), np.float32([[2]])
    >>> dx, dy = rpp3d.describe(x, None), rpp3d.describe(y, None)
    >>> rpp3d.rpp.tensor_divide_tensor(x, y, dx, dy, x, dx, True, (0, 2), (0, 1)).tolist()
    [[0.5, 1.5]]
    """
    return _run(Operation.DIVIDE, src1, src2, desc1, desc2, dst, dst_desc, broadcast, roi1, roi2)


@with_status
def tensor_and_tensor(
    src1: Array,
    src2: Array,
    desc1: Descriptor,
    desc2: Descriptor,
    dst: ArrayT,
    dst_desc: Descriptor,
    broadcast: bool,
    roi1: ArrayLike,
    roi2: ArrayLike,
) -> ArrayT:
    """Computes the bitwise AND of src1 and src2.

    All three descriptors have the same integer dtype, or bool.

    Args:
        src1, src2, desc1, desc2, dst, dst_desc, broadcast, roi1, roi2: See `help(rpp3d.rpp)`.

    >>> x, y = np.uint8([[5, 6]]), np.uint8([[3]])
    >>> dx, dy = rpp3d.describe(x, None), rpp3d.describe(y, None)
    >>> rpp3d.rpp.tensor_and_tensor(x, y, dx, dy, x, dx, True, (0, 2), (0, 1)).tolist()
    [[1, 2]]
    """
    return _run(Operation.AND, src1, src2, desc1, desc2, dst, dst_desc, broadcast, roi1, roi2)


@with_status
def tensor_or_tensor(
    src1: Array,
    src2: Array,
    desc1: Descriptor,
    desc2: Descriptor,
    dst: ArrayT,
    dst_desc: Descriptor,
    broadcast: bool,
    roi1: ArrayLike,
    roi2: ArrayLike,
) -> ArrayT:
    """Computes the bitwise OR of src1 and src2.

    All three descriptors have the same integer dtype, or bool.

    Args:
        src1, src2, desc1, desc2, dst, dst_desc, broadcast, roi1, roi2: See `help(rpp3d.rpp)`.

    >>> x, y = np.uint8([[5, 8]]), np.uint8([[3]])
    >>> dx, dy = rpp3d.describe(x, None), rpp3d.describe(y, None)
    >>> rpp3d.rpp.tensor_or_tensor(x, y, dx, dy, x, dx, True, (0, 2), (0, 1)).tolist()
    [[7, 11]]
    """
    return _run(Operation.OR, src1, src2, desc1, desc2, dst, dst_desc, broadcast, roi1, roi2)


@with_status
def tensor_xor_tensor(
    src1: Array,
    src2: Array,
    desc1: Descriptor,
    desc2: Descriptor,
    dst: ArrayT,
    dst_desc: Descriptor,
    broadcast: bool,
    roi1: ArrayLike,
    roi2: ArrayLike,
) -> ArrayT:
    """Computes the bitwise exclusive OR of src1 and src2.

    All three descriptors have the same integer dtype, or bool.

    Args:
        src1, src2, desc1, desc2, dst, dst_desc, broadcast, roi1, roi2: See `help(rpp3d.rpp)`.

    >>> x, y = np.uint8([[5, 6]]), np.uint8([[3]])
    >>> dx, dy = rpp3d.describe(x, None), rpp3d.describe(y, None)
    >>> rpp3d.rpp.tensor_xor_tensor(x, y, dx, dy, x, dx, True, (0, 2), (0, 1)).tolist()
    [[6, 5]]
    """
    return _run(Operation.XOR, src1, src2, desc1, desc2, dst, dst_desc, broadcast, roi1, roi2)


def _run(
    operation: Operation,
    src1: Array,
    src2: Array,
    desc1: Descriptor,
    desc2: Descriptor,
    dst: ArrayT,
    dst_desc: Descriptor,
    broadcast: bool,
    roi1: ArrayLike,
    roi2: ArrayLike,
) -> ArrayT:
    if not isinstance(broadcast, bool | np.bool_):
        raise ArgumentTypeError(
            f"broadcast must be True or False, not {broadcast!r}; "
            "RPP_BROADCAST_ENABLE, which is 0 in C, is True here"
        )
    a, b = source(src1, desc1, SRC1, by_layout=False), source(src2, desc2, SRC2, by_layout=False)
    y = source(dst, dst_desc, DST, by_layout=False)
    _check_dims(a, b, y, broadcast)
    for tensor, first in ((b, a), (y, a), (y, b)):
        check_same_layout(tensor.desc, tensor.role, first)
        check_same_device(tensor, first)
    _check_dtypes(operation, a, b, y)
    (a_start, a_size), (b_start, b_size) = tensor_roi(roi1, a, "roi1"), tensor_roi(roi2, b, "roi2")
    size = _result_size(a, b, a_size, b_size, broadcast) if y.samples else np.zeros((1, 4), int)
    region = y.region(size)
    region.spec.allocator.claim(dst, "dst")
    if not region.spec.is_empty:
        one, other = (
            _operand(a, a_start, a_size, y, region),
            _operand(b, b_start, b_size, y, region),
        )
        run_aligned(one, region, lambda x, out: combine(operation, x, readable(other), out))
    return dst


def _check_dims(a: Tensor, b: Tensor, y: Tensor, broadcast: bool) -> None:
    one, other = a.desc.dims, b.desc.dims
    if not broadcast and (len(one) != len(other) or one[0] != other[0]):
        message = (
            f"desc2 has dims {other}; like desc1, it must have {len(one)} dims and {one[0]} "
            "samples, unless broadcast is True"
        )
        raise coded(status.SRC_DIMS, ArgumentError(message))
    if one[0] != other[0] and 1 not in (one[0], other[0]):
        message = (
            f"desc1 has {one[0]} samples and desc2 has {other[0]}; "
            "they must be as many, or one must have 1"
        )
        raise coded(status.SRC_DIMS, ArgumentError(message))
    rank, samples = max(len(one), len(other)), other[0] if one[0] == 1 else one[0]
    if len(y.desc.dims) != rank or y.samples != samples:
        message = f"dst_desc has dims {y.desc.dims}; it must have {rank} dims and {samples} samples"
        raise coded(status.DST_DIMS, ArgumentError(message))


def _check_dtypes(operation: Operation, a: Tensor, b: Tensor, y: Tensor) -> None:
    check_same_dtype(b, a)
    if operation is Operation.DIVIDE:
        check_float(y)
    else:
        check_same_dtype(y, a)
    is_bitwise = operation >= Operation.AND
    if a.dtype.is_float if is_bitwise else a.dtype.name == "bool":
        wanted = "bool and the integers" if is_bitwise else "the integers and the floats"
        message = f"desc1 has dtype {a.dtype}; this call is defined for {wanted}"
        raise coded(status.NOT_IMPLEMENTED, ArgumentTypeError(message))


def _result_size(a: Tensor, b: Tensor, a_size: Ints, b_size: Ints, broadcast: bool) -> Ints:
    size = np.where(a_size == 1, b_size, a_size)
    wrong = (size != b_size) & (b_size != 1) if broadcast else a_size != b_size
    if wrong.any():
        sample = int(wrong.any(axis=1).argmax())
        one, other = (s[sample % len(s), x.columns].tolist() for s, x in ((a_size, a), (b_size, b)))
        rule = "be equal on each axis, or one be 1" if broadcast else "be equal without broadcast"
        message = (
            f"sample {sample} has the lengths {one} in roi1 and {other} in roi2; they must {rule}"
        )
        raise coded(status.DIM_LENGTHS, ArgumentError(message))
    return size


def _operand(x: Tensor, start: Ints, size: Ints, y: Tensor, region: Batch) -> Batch:
    """The ROI for each sample of dst, copied first if writing the result could change it."""
    if x.samples != y.samples:
        x = source(x.batch.value, _repeated(x.desc, y.samples), x.role, by_layout=False)
    box = x.box(start, size)
    if not overlap(x.batch, y.batch):
        return box
    in_place = is_same_view(box, region) and np.array_equal(box.spec.shape, region.spec.shape)
    return box if in_place else copy_if_overlapping(box, region)


@functools.lru_cache(maxsize=256)
def _repeated(desc: Descriptor, samples: int) -> Descriptor:
    """Describes a tensor's one sample as so many, all at the same address."""
    dims, strides = (samples, *desc.dims[1:]), (0, *desc.strides[1:])
    return Descriptor(dims, desc.dtype, desc.layout, strides, desc.offset_bytes)
