"""Cropping and padding: a box of each sample, which may reach beyond it."""

from __future__ import annotations

import functools
import itertools
from typing import Any, Literal

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch, is_empty_list
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import adopt, allocate, blueprint, empty_result
from rpp3d.arrays.signatures import keeps_form, may_stack
from rpp3d.arrays.spec import AXES, Spec, rows_key, stacked, with_channels
from rpp3d.arrays.takes_volumes import Matrix, index_map, row, takes_volumes
from rpp3d.arrays.types import Array, Arrays, ArraysT, Border, Number
from rpp3d.backends.launch import is_gpu
from rpp3d.errors import ArgumentError
from rpp3d.geometry.layouts import MAX_EXTENT, SPATIAL, Layout
from rpp3d.geometry.parameters import (
    ArrayLike,
    Ints,
    check_choice,
    integer,
    integers,
    per_axis,
)
from rpp3d.kernels.copy.aligned import run_aligned
from rpp3d.kernels.copy.gather import BORDERS, Padding, copy_if_overlapping, gather
from rpp3d.kernels.elements import fill_pattern
from rpp3d.kernels.warp.axis_order import axis_order_differs, to_c_order, transposing_crop


def _cropped(arguments: dict[str, Any], sample: int, before: Ints, after: Ints) -> Matrix:
    return index_map(1, row(arguments["start"], sample))


def _padded(arguments: dict[str, Any], sample: int, before: Ints, after: Ints) -> Matrix:
    return index_map(1, -row(arguments["before"], sample).astype(np.int64))


def _padded_to(arguments: dict[str, Any], sample: int, before: Ints, after: Ints) -> Matrix:
    return index_map(1, -((after - before) // 2) * (arguments["align"] == "center"))


@may_stack
@takes_volumes(_cropped, moves_only=True)
def crop(
    x: ArraysT,
    start: ArrayLike,
    size: ArrayLike,
    *,
    border: Border = "constant",
    fill: Number = 0,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT | Array:
    """Copies a box out of each sample, bit for bit.

    The box may leave the volume on either side, where `border` says what it holds. A list with one
    `size` gives one batch, in which bare volumes get one channel. A list with (N, 3) sizes gives a
    list, and so does a list of Volumes. The samples of a batch must all come out in one size.

    Args:
        start: The index of the box's first voxel, a per-axis parameter. A negative start lies
            before the volume, and does not count from its end.
        size: The size of the box, a per-axis parameter.
        fill: The value of a constant border. An integer dtype must hold it exactly.
        x, border, layout, out: As for all functions; see `help(rpp3d)`.

    >>> x = np.float32([[[1, 2, 3]]])
    >>> rpp3d.crop(x, (0, 0, -1), (1, 1, 3), fill=9).tolist()
    [[[9.0, 1.0, 2.0]]]
    >>> scans = [np.ones((2, 20, 30, 40), np.float32), np.ones((2, 9, 50, 50), np.float32)]
    >>> rpp3d.crop(scans, start=[(2, 7, 12), (-3, 0, 0)], size=16).shape
    (2, 2, 16, 16, 16)
    """
    if is_empty_list(x):
        return empty_result(out, layout)
    src = as_batch(x, layout)
    sizes = integers(size, "size", 0)
    first, rows = _triples(start, "start", src, -MAX_EXTENT), read_rows(sizes, "size", src)
    return _box(src, first, rows, border, fill, out, stack=sizes.ndim < 2)


@keeps_form
@takes_volumes(_padded, moves_only=True)
def pad(
    x: ArraysT,
    before: ArrayLike,
    after: ArrayLike,
    *,
    border: Border = "constant",
    fill: Number = 0,
    channels: int = 0,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT:
    """Pads each volume along D, H and W, as `numpy.pad` does.

    Args:
        before, after: The number of voxels to add on each side, as per-axis parameters.
        fill: The value of a constant border. An integer dtype must hold it exactly.
        channels: The number of channels to append. They hold `fill`, whatever the border.
        x, border, layout, out: As for all functions; see `help(rpp3d)`.

    >>> rpp3d.pad(np.float32([[[1, 2, 3]]]), 0, (0, 0, 2), border="reflect").tolist()
    [[[1.0, 2.0, 3.0, 2.0, 1.0]]]
    """
    if is_empty_list(x):
        return empty_result(out, layout)
    src = as_batch(x, layout)
    ahead, behind = _triples(before, "before", src, 0), _triples(after, "after", src, 0)
    if not 0 <= (channels := integer(channels, "channels")) <= MAX_EXTENT:
        raise ArgumentError(f"channels is {channels}; it must be from 0 to {MAX_EXTENT}")
    if channels and src.spec.rank == 3:
        raise ArgumentError("a bare volume has no channel axis to pad; add one of size 1 first")
    size = src.spec.shape[:, 1:] + ahead + behind
    return _box(src, -ahead, size, border, fill, out, channels=channels)


@may_stack
@takes_volumes(_padded_to, moves_only=True)
def pad_to(
    x: ArraysT,
    shape: ArrayLike | None = None,
    *,
    multiple: ArrayLike | None = None,
    align: Literal["center", "start"] = "center",
    border: Border = "constant",
    fill: Number = 0,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT | Array:
    """Pads each volume to at least `shape`, and then up to a `multiple`. Nothing is cut.

    A list of arrays with one `shape` gives one batch, which is large enough for each sample.

    Args:
        shape: The least size of the result, a per-axis parameter.
        multiple: What the result's size must be divisible by, a per-axis parameter.
        align: "center" pads both sides, and puts an odd voxel after the volume. "start" puts all
            of the padding after it.
        fill: The value of a constant border. An integer dtype must hold it exactly.
        x, border, layout, out: As for all functions; see `help(rpp3d)`.

    >>> rpp3d.pad_to(np.float32([[[1, 2]]]), (1, 1, 5)).tolist()
    [[[0.0, 1.0, 2.0, 0.0, 0.0]]]
    >>> rpp3d.pad_to(np.ones((2, 20, 30, 40), np.float32), multiple=16).shape
    (2, 32, 32, 48)
    """
    if not isinstance(align, str) or align not in ("center", "start"):
        raise ArgumentError(f"align is {align!r}; expected 'center' or 'start'")
    if shape is None and multiple is None:
        raise ArgumentError("pad_to needs a size to pad to; pass shape, multiple or both")
    if is_empty_list(x):
        return empty_result(out, layout)
    src = as_batch(x, layout)
    size = extent = src.spec.shape[:, 1:]
    stack = False
    if shape is not None:
        least = integers(shape, "shape", 0)
        stack = least.ndim < 2
        size = np.maximum(extent.max(axis=0) if stack else extent, read_rows(least, "shape", src))
    if multiple is not None:
        size = size + -size % _triples(multiple, "multiple", src, 1)
    ahead = (size - extent) // 2 * (align == "center")
    return _box(src, -ahead, size, border, fill, out, stack=stack)


def _triples(value: Any, argument: str, src: Batch, minimum: int) -> Ints:
    return read_rows(integers(value, argument, minimum), argument, src)


def read_rows(values: Ints, argument: str, src: Batch) -> Ints:
    rows = per_axis(values, argument, src.spec.count)
    return rows if len(rows) else np.zeros((1, 3), np.int64)


def _box(
    src: Batch,
    start: Ints,
    size: Ints,
    border: str,
    fill: Any,
    out: Any,
    stack: bool = False,
    channels: int = 0,
) -> Any:
    """Copies a box of each sample. With `stack`, a list gives one batch."""
    spec = src.spec
    check_choice(border, "border", BORDERS)
    padding = Padding(border, fill_pattern(fill, spec.dtype))
    shift, shape = with_channels(0, start), with_channels(spec.shape[:, 0] + channels, size)
    like = stacked(spec) if stack and spec.is_list else spec
    if len(shape) > 1 and not like.is_list:
        check_alike(shape)
    if border != "constant" and not spec.shape.all():
        check_extensible(spec, shape, border)
    plan = blueprint(like, rows_key(shape), None)
    dst = allocate(plan) if out is None else adopt(out, plan.spec)
    if out is not None:
        src = copy_if_overlapping(src, dst)
    bits = np.bitwise_or.reduce(shift).tolist()  # of which the sign is one
    furthest = shift.max(axis=0) if len(shift) > len(shape) == len(spec.shape) else shift
    inside = min(bits) >= 0 and (furthest + shape <= spec.shape).all()
    if not inside:
        src = to_c_order(src, dst)
    if not (inside or channels) and is_gpu(spec.allocator) and axis_order_differs(spec, dst.spec):
        run_aligned(src, dst, functools.partial(transposing_crop, start=start, padding=padding))
        return dst.value
    shifted = "".join(itertools.compress(AXES, bits))
    gather(src, dst, shift=shift, shifted=shifted, padding=None if inside else padding)
    return dst.value


def check_alike(shape: Ints) -> None:
    if row := int((shape != shape[0]).any(axis=1).argmax()):
        raise ArgumentError(
            f"sample {row} would have C, D, H, W = {tuple(shape[row].tolist())} and sample 0 "
            f"{tuple(shape[0].tolist())}, which one batch cannot hold; for a list of results, "
            "pass a list of samples and (N,3) sizes"
        )


def check_extensible(src: Spec, shape: Ints, border: str) -> None:
    lacking = (src.shape[:, 1:] == 0) & shape.all(axis=1, keepdims=True)
    if src.count and lacking.any():
        sample, axis = np.argwhere(lacking)[0]
        raise ArgumentError(
            f"sample {sample} is empty along {SPATIAL[axis]}, so border {border!r} has no voxel "
            "to repeat; use border='constant'"
        )


def sample_calls(allocator: MetaAllocator) -> None:
    for dtype in ("uint8", "float16", "float32"):
        pad(allocator.array((2, 2, 8, 8, 32), dtype), 4, 4, border="reflect")
    pad(allocator.array((2, 8, 8, 32, 3), "float32"), 4, 4, layout="NDHWC")
    crop(allocator.array((2, 2, 8, 8, 32), "float32"), 1, 6)
