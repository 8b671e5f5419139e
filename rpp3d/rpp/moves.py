"""RPP's calls that only move elements. All are the strided gather, and keep every bit."""

from typing import Any

import numpy as np

from rpp3d.arrays.spec import AXES
from rpp3d.errors import ArgumentError, ArgumentTypeError, BoundsError
from rpp3d.geometry.descriptor import Descriptor
from rpp3d.geometry.parameters import Ints, host_array, integer, integers
from rpp3d.kernels.copy.gather import Padding, gather
from rpp3d.kernels.elements import fill_pattern
from rpp3d.rpp import status
from rpp3d.rpp.arguments import per_sample, rows, tensor_roi, volume_roi
from rpp3d.rpp.status import coded, with_status
from rpp3d.rpp.tensors import SRC1, SRC2, Tensor, check_same_dtype, companion, source, volumes


@with_status
def flip_voxel(
    src: Any,
    src_desc: Descriptor,
    dst: Any,
    dst_desc: Descriptor,
    horizontal: Any,
    vertical: Any,
    depth: Any,
    roi: Any,
    roi_type: str,
) -> Any:
    """Mirrors W, H and D inside each sample's ROI, where that sample's flag is 1."""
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
    src: Any,
    src_desc: Descriptor,
    dst: Any,
    dst_desc: Descriptor,
    anchor: Any,
    shape: Any,
    fill: Any,
    enable_padding: bool,
    roi: Any,
) -> Any:
    """Copies the box of `shape` at `anchor`, which counts from the origin of the sample.

    What lies past the ROI's end is `fill` with `enable_padding`, and otherwise is not written.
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
    src: Any, src_desc: Descriptor, dst: Any, dst_desc: Descriptor, perm: Any, roi: Any
) -> Any:
    """numpy.transpose of each sample's ROI: axis i of the result is its axis `perm[i]`."""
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
    src1: Any,
    src2: Any,
    desc1: Descriptor,
    desc2: Descriptor,
    dst: Any,
    dst_desc: Descriptor,
    axis: int,
    roi1: Any,
    roi2: Any,
) -> Any:
    """Joins the two ROIs of each sample along `axis`, which does not count the batch."""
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
