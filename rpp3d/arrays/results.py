"""Where an op writes: a new array like its input, or the caller's `out`, checked."""

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.allocator import Facts, Shape, unlike_allocators
from rpp3d.arrays.batch import Batch, is_empty_list, view_like
from rpp3d.arrays.spec import (
    LANES,
    PACKED,
    Spec,
    alignment_of,
    cached_on_spec,
    check_limits,
    key_rows,
    packed_spec_of,
    rows_key,
    spec_of,
)
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.dtypes import DType
from rpp3d.geometry.layouts import check_layout, dense_strides, may_overlap_itself
from rpp3d.geometry.parameters import Ints


class Blueprint(NamedTuple):
    """A result that has yet to be allocated."""

    spec: Spec
    shapes: list[Shape]  # of each array to allocate, in the order of its memory
    order: Shape | None  # the transposition from that order to the user's


def result(
    x: Batch,
    out: Any,
    shape: Ints | None = None,
    dtype: DType | None = None,
    allow_larger: bool = False,
) -> Batch:
    """Gives the result for `x`, with another shape (columns C, D, H, W) or dtype if given.

    If `allow_larger`, the volumes of `out` may be larger than `shape`.
    """
    plan = blueprint(x.spec, None if shape is None else rows_key(shape), dtype)
    return allocate(plan) if out is None else adopt(out, plan.spec, allow_larger)


def empty_result(out: Any, layout: str) -> Any:
    """Gives the result for an empty list."""
    check_layout(layout)
    if out is not None and not is_empty_list(out):
        raise ArgumentError("x is an empty list, so out must be one too")
    return [] if out is None else out


@cached_on_spec
def blueprint(like: Spec, shape: bytes | None, dtype: DType | None) -> Blueprint:
    """Results are C-ordered, except that channels which lie last in memory stay there."""
    rows = like.shape if shape is None else key_rows(shape)
    check_limits(like.count, rows, "the result")
    wanted = replace(like, shape=rows, dtype=dtype or like.dtype)
    letters = memory = like.letters
    if like.layout == "NCDHW" and has_channels_last(like):
        memory = letters.replace("C", "") + "C"
    order = tuple(memory.index(letter) for letter in letters)
    shapes, arrays = [], []
    for index in range(like.count if like.is_list else 1):
        user = wanted.user_shape(index)
        shapes.append(tuple(user[letters.index(letter)] for letter in memory))
        strides = dense_strides(shapes[-1], wanted.dtype.size)
        arrays.append(Facts(like.allocator, user, tuple(strides[a] for a in order), wanted.dtype))
    spec = spec_of(arrays, like.is_list, like.layout, 0, "the result")
    return Blueprint(spec, shapes, None if memory == letters else order)


def dense_blueprint(like: Spec, rows: Ints, dtype: DType, layout: str) -> Blueprint:
    """Plans a C-ordered result in any layout. For NC4DHW4, column 0 of `rows` counts groups."""
    check_limits(like.count, rows, "the result")
    if layout == PACKED:
        lanes = np.array([dtype.size])
        wanted = replace(
            like, shape=rows, layout="NCDHW", rank=max(like.rank, 4), lane_stride=lanes
        )
    else:
        wanted = replace(like, shape=rows, layout=layout, lane_stride=None)
    shapes = [wanted.user_shape(index) for index in range(like.count if like.is_list else 1)]
    arrays = [Facts(like.allocator, s, dense_strides(s, dtype.size), dtype) for s in shapes]
    if layout == PACKED:
        return Blueprint(packed_spec_of(arrays, like.is_list, 0, "the result"), shapes, None)
    return Blueprint(spec_of(arrays, like.is_list, layout, 0, "the result"), shapes, None)


def has_channels_last(spec: Spec) -> bool:
    channels, size = spec.shape[:, :1], spec.dtype.size
    voxels_apart = np.abs(spec.strides[:, 1:]) >= channels * size
    ordered = spec.strides[:, 1] >= spec.strides[:, 3]  # unlike a Fortran-ordered sample
    return bool(
        ((channels[:, 0] > 1) & (spec.strides[:, 0] == size) & ordered).all()
        and (voxels_apart | (spec.shape[:, 1:] == 1)).all()
    )


def allocate(plan: Blueprint) -> Batch:
    spec = plan.spec
    if spec.is_list:
        made = [spec.allocator.empty(shape, spec.dtype, plan.order) for shape in plan.shapes]
        arrays, addresses = zip(*made, strict=True)
        batch = Batch(spec, 0, np.array(addresses, np.int64), list(arrays))
        low_bits = functools.reduce(operator.or_, addresses) & 15
    else:
        array, address = spec.allocator.empty(plan.shapes[0], spec.dtype, plan.order)
        batch, low_bits = Batch(spec, address, None, array), address & 15
    if low_bits:
        batch.spec = replace(spec, alignment=alignment_of(spec.alignment, low_bits))
    return batch


def adopt(
    out: Any,
    wanted: Spec,
    allow_larger: bool = False,
    view: Callable[[Any, Spec, str], Batch] = view_like,
) -> Batch:
    """Views the caller's `out`, and checks that it may be written as the result that is wanted."""
    is_list = type(out) in (list, tuple)
    if is_list != wanted.is_list or (is_list and len(out) != wanted.count):
        expected = f"a list of {wanted.count} arrays" if wanted.is_list else "one array"
        raise ArgumentError(f"out must be {expected}, as the result is")
    batch = view(out, wanted, "out")
    check_out(batch.spec, wanted, allow_larger)
    if is_list:
        check_distinct(batch)
    for array in out if is_list else (out,):
        wanted.allocator.claim(array, "out")
    return batch


@cached_on_spec
def check_out(out: Spec, wanted: Spec, allow_larger: bool) -> None:
    if out.allocator is not wanted.allocator:
        raise unlike_allocators("out", out.allocator, "x", wanted.allocator)
    if out.dtype != wanted.dtype:
        raise ArgumentTypeError(f"out has dtype {out.dtype}; the result has {wanted.dtype}")
    wrong = out.shape != wanted.shape
    if allow_larger:
        wrong[:, 1:] &= out.shape[:, 1:] < wanted.shape[:, 1:]
    if out.rank != wanted.rank or out.count != wanted.count or wrong.any():
        row = int(wrong.any(axis=1).argmax())
        raise ArgumentError(
            f"out{f'[{row}]' * out.is_list} has shape {out.user_shape(row)}; "
            f"expected {wanted.user_shape(row)}{', or larger along D, H and W' * allow_larger}"
        )
    samples = (out.count if out.rank == 5 else 1, out.step or 0)
    lanes = () if out.lane_stride is None else (out.lane_stride[:, None],)
    for shape, strides, *lane in zip(
        *np.broadcast_arrays(out.shape, out.strides, *lanes), strict=True
    ):
        dims, steps = (samples[0], *shape.tolist()), (samples[1], *strides.tolist())
        if lane:
            dims, steps = (*dims, LANES), (*steps, int(lane[0][0]))
        if may_overlap_itself(dims, steps, out.dtype.size):
            raise ArgumentError(
                "the strides of out put several elements at one address, as in a broadcast "
                "array; pass an array with memory for every element"
            )


def check_distinct(out: Batch) -> None:
    """Samples with gaps may interleave, so for those only a shared start proves an overlap."""
    begins, ends = out.spans()
    order = np.argsort(begins)
    begins, ends = begins[order], ends[order]
    first, last = out.spec.span
    dense = (last - first == out.spec.shape.prod(axis=1) * out.spec.dtype.size).all()
    if (begins[1:] < ends[:-1] if dense else begins[1:] == begins[:-1]).any():
        raise ArgumentError("arrays in out share memory; give each sample its own")


def empty_like(x: Batch) -> Batch:
    return allocate(blueprint_like(x.spec))


@cached_on_spec
def blueprint_like(like: Spec) -> Blueprint:
    """Plans new memory with the shapes of a batch, which may be unlike boxes in one array."""
    if like.is_list or len(like.shape) == 1:
        return blueprint(like, None, None)
    room = blueprint(like, rows_key(like.shape.max(axis=0, keepdims=True)), None)
    return room._replace(spec=_without_gaps(room.spec, like.shape))


def _without_gaps(room: Spec, rows: Ints) -> Spec:
    """Makes each box dense in its sample, as loads of whole words would meet unwritten gaps."""
    order = [0, 3, 2, 1] if has_channels_last(room) else [3, 2, 1, 0]
    strides = np.full_like(rows, room.dtype.size)
    strides[:, order[1:]] *= np.cumprod(np.maximum(rows[:, order[:-1]], 1), axis=1)
    return replace(room, shape=rows, strides=key_rows(rows_key(strides)))
