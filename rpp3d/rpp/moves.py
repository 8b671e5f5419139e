"""RPP's calls that only move elements. All are the strided gather, and keep every bit."""

from __future__ import annotations

from typing import Any

import numpy as np

from rpp3d.arrays.spec import AXES
from rpp3d.arrays.types import Array, ArrayT
from rpp3d.errors import ArgumentError, ArgumentTypeError, BoundsError
from rpp3d.geometry.descriptor import Descriptor
from rpp3d.geometry.parameters import ArrayLike, Ints, host_array, integer, integers
from rpp3d.kernels.copy.gather import Padding, gather
from rpp3d.kernels.elements import fill_pattern
from rpp3d.rpp import status
from rpp3d.rpp.arguments import RoiType, per_sample, rows, tensor_roi, volume_roi
from rpp3d.rpp.status import coded, with_status
from rpp3d.rpp.tensors import SRC1, SRC2, Tensor, check_same_dtype, companion, source, volumes


@with_status
def flip_voxel(
    src: Array,
    src_desc: Descriptor,
    dst: ArrayT,
    dst_desc: Descriptor,
    horizontal: ArrayLike,
    vertical: ArrayLike,
    depth: ArrayLike,
    roi: ArrayLike,
    roi_type: RoiType,
) -> ArrayT:
    """Mirrors each sample's region along W, H and D. Both descriptors have the same dtype.

    Args:
        horizontal, vertical, depth: For each sample, 1 to mirror W, H or D, and otherwise 0.
        src, src_desc, dst, dst_desc, roi, roi_type: See `help(rpp3d.rpp)`.

    >>> x, roi = np.float32([1, 2, 3]), (0, 0, 0, 3, 1, 1)
    >>> desc = rpp3d.Descriptor((1, 1, 1, 1, 3), "float32", "NCDHW")
    >>> rpp3d.rpp.flip_voxel(x, desc, x, desc, [1], [0], [0], roi, "XYZWHD").tolist()
    [3.0, 2.0, 1.0]
    """
    x, y = volumes(src, src_desc, dst, dst_desc)
    check_same_dtype(y, x)
    flags = np.empty((x.samples, 3))
    named = (("depth", depth), ("vertical", vertical), ("horizontal", horizontal))
    for column, (name, value) in enumerate(named):
        flags[:, column : column + 1] = per_sample(value, name, x.samples)
    mirror = flags.astype(np.bool_)
    if (flags != mirror).any():
        sample, column = np.argwhere(flags != mirror)[0]
        raise ArgumentError(
            f"{named[column][0]} is {flags[sample, column]:g} for sample {sample}; expected 0 or 1"
        )
    start, size = volume_roi(roi, roi_type, x)
    region = y.region(size)
    gather(x.before_writing(y).box(start, size), region, mirror=mirror)
    return dst


@with_status
def slice(
    src: Array,
    src_desc: Descriptor,
    dst: ArrayT,
    dst_desc: Descriptor,
    anchor: ArrayLike,
    shape: ArrayLike,
    fill: ArrayLike | None,
    enable_padding: bool,
    roi: ArrayLike,
) -> ArrayT:
    """Copies a box out of each sample. Both descriptors have the same dtype.

    Args:
        anchor: The first index of the box on each non-batch axis, counted from the origin of the
            sample. A negative anchor needs padding.
        shape: The length of the box on each non-batch axis.
        fill: The one value to pad with. It is ignored without `enable_padding`.
        enable_padding: Whether the box holds `fill` past the end of `roi`. Otherwise it is cut
            short there.
        src, src_desc, dst, dst_desc, roi: See `help(rpp3d.rpp)`.

    >>> x, desc = np.float32([1, 2, 3]), rpp3d.Descriptor((1, 3), "float32")
    >>> rpp3d.rpp.slice(x, desc, x, desc, [1], [3], 9, True, (0, 3)).tolist()
    [2.0, 3.0, 9.0]
    """
    x = source(src, src_desc)
    y = companion(dst, dst_desc, x)
    check_same_dtype(y, x)
    first = x.spread(rows(integers(anchor, "anchor"), "anchor", x.samples, len(x.columns)), 0)
    wanted = x.spread(rows(integers(shape, "shape", 0), "shape", x.samples, len(x.columns)), 1)
    if not isinstance(enable_padding, int | np.integer | np.bool_):
        raise ArgumentTypeError(f"enable_padding must be True or False, not {enable_padding!r}")
    begin, length = tensor_roi(roi, x)
    end = begin + length
    start = np.clip(first, 0, end)
    size = np.clip(first + wanted, start, end) - start
    before = np.minimum(first, 0)
    padding, shifted = None, ""
    if enable_padding:
        value = host_array(fill, "fill")
        pattern = fill_pattern(value.reshape(()) if value.size == 1 else fill, x.dtype)
        padding = Padding(fill=pattern) if (size != wanted).any() else None
        shifted = "".join(AXES[column] for column in np.flatnonzero(before.any(axis=0)))
    elif before.any():
        sample = int(before.any(axis=1).argmax())
        message = (
            f"anchor is {first[sample, x.columns].tolist()} for sample {sample}, which is before "
            "its origin; move it, or pass enable_padding=True"
        )
        raise coded(status.ROI_OUT_OF_BOUNDS, BoundsError(message))
    region = y.region(wanted if enable_padding else size)
    box = x.before_writing(y).box(start * size.all(axis=1, keepdims=True), size)
    gather(box, region, shift=before if shifted else None, shifted=shifted, padding=padding)
    return dst


@with_status
def transpose(
    src: Array,
    src_desc: Descriptor,
    dst: ArrayT,
    dst_desc: Descriptor,
    perm: ArrayLike,
    roi: ArrayLike,
) -> ArrayT:
    """Reorders the axes of each sample's region, as `numpy.transpose` does.

    Both descriptors have the same dtype. This is the only call in which their layouts may differ.

    Args:
        perm: Each non-batch axis once. Axis i of the result is axis `perm[i]` of the source.
        src, src_desc, dst, dst_desc, roi: See `help(rpp3d.rpp)`.

    >>> x, desc = np.float32([[[1, 2], [3, 4]]]), rpp3d.Descriptor((1, 2, 2), "float32")
    >>> rpp3d.rpp.transpose(x, desc, x, desc, (1, 0), (0, 0, 2, 2)).tolist()
    [[[1.0, 3.0], [2.0, 4.0]]]
    """
    x = source(src, src_desc)
    axes = len(x.columns)
    order = integers(perm, "perm")
    if order.shape != (axes,) or sorted(order.tolist()) != list(range(axes)):
        message = (
            f"perm is {order.tolist()}; expected each non-batch axis, from 0 to {axes - 1}, once"
        )
        if order.shape == (axes,) and not 0 <= order.min() <= order.max() < axes:
            raise coded(status.AXIS, BoundsError(message))
        raise ArgumentError(message)
    y = companion(dst, dst_desc, x, perm=tuple(order.tolist()))
    check_same_dtype(y, x)
    start, size = tensor_roi(roi, x)
    region = y.region(size)
    gather(x.before_writing(y).box(start, size), region)
    return dst


@with_status
def concat(
    src1: Array,
    src2: Array,
    desc1: Descriptor,
    desc2: Descriptor,
    dst: ArrayT,
    dst_desc: Descriptor,
    axis: int,
    roi1: ArrayLike,
    roi2: ArrayLike,
) -> ArrayT:
    """Joins the two regions of each sample. All three descriptors have the same dtype.

    Args:
        axis: The non-batch axis to join along. On the others, the regions have the same lengths.
        src1, src2, desc1, desc2, dst, dst_desc, roi1, roi2: See `help(rpp3d.rpp)`.

    >>> x, y, joined = np.float32([[1, 2]]), np.float32([[3]]), np.empty((1, 3), np.float32)
    >>> dx, dy, desc = (rpp3d.describe(array, None) for array in (x, y, joined))
    >>> rpp3d.rpp.concat(x, y, dx, dy, joined, desc, 0, (0, 2), (0, 1)).tolist()
    [[1.0, 2.0, 3.0]]
    """
    a = source(src1, desc1, SRC1)
    b, y = companion(src2, desc2, a, SRC2), companion(dst, dst_desc, a)
    check_same_dtype(b, a)
    check_same_dtype(y, a)
    if not 0 <= (axis := integer(axis, "axis")) < len(a.columns):
        message = f"axis is {axis}; the non-batch axes are 0 to {len(a.columns) - 1}"
        raise coded(status.AXIS, BoundsError(message))
    (a_start, a_size), (b_start, b_size) = tensor_roi(roi1, a, "roi1"), tensor_roi(roi2, b, "roi2")
    along = np.arange(4) == a.columns[axis]
    _check_joinable(a, a_size, b_size, along, axis)
    y.region(a_size * along + b_size)
    a, b = a.before_writing(y), b.before_writing(y)
    gather(a.box(a_start, a_size), y.box(None, a_size))
    gather(b.box(b_start, b_size), y.box(a_size * along, b_size))
    return dst


def _check_joinable(a: Tensor, a_size: Ints, b_size: Ints, along: Any, axis: int) -> None:
    differs = ((a_size != b_size) & ~along).any(axis=1)
    if differs.any():
        sample = int(differs.argmax())
        one, other = (size[sample % len(size), a.columns].tolist() for size in (a_size, b_size))
        message = (
            f"sample {sample} has the lengths {one} in roi1 and {other} in roi2; "
            f"they may differ only along axis {axis}"
        )
        raise coded(status.SRC_DIMS, ArgumentError(message))
