"""Taking one slice along an axis.

A slice may have from two to six axes, so it is not a volume. The gather sees it, and the result,
through specs whose columns C, D, H, W stand for whichever axes are left.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from rpp3d.arrays.allocator import Facts, Shape, facts
from rpp3d.arrays.batch import Batch, is_empty_list
from rpp3d.arrays.dynamo import graph_break
from rpp3d.arrays.inspection import inspect
from rpp3d.arrays.results import adopt, blueprint, empty_result
from rpp3d.arrays.signatures import keeps_form_of_arrays
from rpp3d.arrays.spec import LANES, PACKED, Spec, alignment_of, spec_of
from rpp3d.arrays.types import Array, ArrayT
from rpp3d.errors import ArgumentError, ArgumentTypeError, BoundsError
from rpp3d.geometry.axes import read_axis
from rpp3d.geometry.layouts import LAYOUTS, LayoutOrPacked, axis_letters, dense_strides
from rpp3d.geometry.parameters import (
    ArrayLike,
    Ints,
    boolean,
    host_array,
    integer,
)
from rpp3d.kernels.copy.gather import Padding, copy_if_overlapping, gather


class _Arrays(NamedTuple):
    """An array or a list of any rank, without its addresses."""

    keys: tuple[Any, ...]
    is_list: bool
    low_bits: int


class _Plan(NamedTuple):
    letter: str
    src: Spec  # the slice at index 0
    scattered: Spec  # the same, with an offset for each sample
    samples: int  # how many indices make one for each sample
    extents: Ints  # this and the strides: of the axis, in each array
    strides: Ints
    lane_strides: Ints | None  # if the axis is packed
    given: list[Shape]
    shapes: list[Shape]  # of the result
    order: Shape | None  # as in Blueprint
    columns: Shape  # the result's axes that the gather sees; -1 is one of size 1
    wanted: Spec


@keeps_form_of_arrays
@graph_break
def select(
    x: ArrayT | Sequence[ArrayT],
    axis: str | SupportsIndex,
    index: ArrayLike,
    *,
    keepdims: bool = False,
    layout: LayoutOrPacked = "NCDHW",
    out: Array | Sequence[Array] | None = None,
) -> ArrayT | list[ArrayT]:
    """Copies the slice at `index` along `axis`, as `numpy.take` does.

    Args:
        x: An array or a list of arrays. Of a Volume, pass its `data`.
        axis: The letter or the number of an axis. A negative number counts from the last.
        index: An integer, or (N,) with one for each sample on any axis but N. A negative index
            counts from the end, and one that is out of range raises an IndexError.
        keepdims: Whether the axis stays, with size 1. Without it, the result is C-ordered.
        layout: As for all functions, or "NC4DHW4" (see `convert_layout`). There, `axis` still
            names one of N, C, D, H and W, and the result stays packed. Along C, `index` is a
            channel, and the result is (N, D, H, W), or with `keepdims` one packed channel and
            three lanes of zeros. Spare lanes count as channels, also for a negative index.
        out: As for all functions; see `help(rpp3d)`.

    >>> x = np.arange(6, dtype=np.float32).reshape(2, 1, 3, 1, 1)
    >>> rpp3d.select(x, "D", [0, -1]).tolist()
    [[[[0.0]]], [[[5.0]]]]
    """
    if not isinstance(layout, str) or layout not in (*LAYOUTS, PACKED):
        raise ArgumentError(f"layout is {layout!r}; expected 'NCDHW', 'NDHWC' or '{PACKED}'")
    keepdims = boolean(keepdims, "keepdims")
    if is_empty_list(x):
        return empty_result(out, LAYOUTS[0])
    arrays, addresses = _inspect(x, "x")
    plan = _plan(arrays, layout, axis if type(axis) is str else integer(axis, "axis"), keepdims)
    offsets = _offsets(plan, index)
    if arrays.is_list:
        src = Batch(plan.src, 0, offsets + addresses, x)
    elif len(offsets) == 1:
        src = Batch(plan.src, addresses[0] + int(offsets[0]), None, x)
    else:
        src = Batch(plan.scattered, addresses[0], plan.src.offsets + offsets, x)
    if out is None:
        dst = _view(plan, _allocate(plan))
    else:
        dst = adopt(out, plan.wanted, view=lambda given, *_: _view(plan, given))
        src = copy_if_overlapping(src, dst)
    has_spare_lanes = keepdims and plan.lane_strides is not None
    gather(src, dst, padding=Padding() if has_spare_lanes else None)
    return dst.value


def _inspect(x: Any, argument: str) -> tuple[_Arrays, list[int]]:
    is_list = type(x) in (list, tuple)
    named = [(a, f"{argument}[{n}]") for n, a in enumerate(x)] if is_list else [(x, argument)]
    addresses, keys = zip(*[inspect(array, name) for array, name in named], strict=True)
    return _Arrays(keys, is_list, alignment_of(*addresses) & 15), list(addresses)


@functools.lru_cache(maxsize=256)
def _plan(arrays: _Arrays, layout: str, axis: str | int, keepdims: bool) -> _Plan:
    given = [facts(key, "x") for key in arrays.keys]
    order = None
    if layout == PACKED:
        letters = _packed_letters(given, arrays.is_list)
    else:
        whole = spec_of(given, arrays.is_list, layout, 0, "x")
        letters, order = whole.letters, blueprint(whole, None, None).order if keepdims else None
    letter = read_axis(axis, letters.removesuffix("4"), given[0].shape)
    at, unpacks = letters.index(letter), layout == PACKED and letter == "C"
    kept = letters if keepdims else letters.replace(letter, "").removesuffix("4" * unpacks)
    shapes = [tuple(1 if a == letter else f.shape[letters.index(a)] for a in kept) for f in given]

    seen = _seen_axes(kept.replace(letter, ""), arrays.is_list)
    columns = tuple(kept.find(a) for a in seen)
    sliced = tuple(-1 if unpacks and a == "4" else letters.find(a) for a in seen)
    strides = np.array([f.strides[at] for f in given], np.int64)
    lane_strides = np.array([f.strides[-1] for f in given], np.int64) if unpacks else None
    bits = alignment_of(arrays.low_bits, strides, 0 if lane_strides is None else lane_strides) & 15
    src = spec_of([_picked(f, sliced) for f in given], arrays.is_list, "NCDHW", bits, "x")
    dense = [Facts(src.allocator, shape, dense_strides(shape), src.dtype) for shape in shapes]
    return _Plan(
        letter,
        src,
        replace(src, step=None),
        given[0].shape[0] if "N" in letters else len(given),
        np.array([f.shape[at] * (LANES if unpacks else 1) for f in given], np.int64),
        strides,
        lane_strides,
        [f.shape for f in given],
        shapes,
        order,
        columns,
        spec_of([_picked(f, columns) for f in dense], arrays.is_list, "NCDHW", 0, "the result"),
    )


def _packed_letters(given: list[Facts], is_list: bool) -> str:
    rank = 5 if is_list else len(given[0].shape)
    for index, array in enumerate(given):
        if rank not in (5, 6) or len(array.shape) != rank or array.shape[-1] != LANES:
            raise ArgumentError(
                f"x{f'[{index}]' * is_list} has shape {array.shape}; layout {PACKED} needs "
                f"{'' if is_list else 'a batch (N, C/4, D, H, W, 4) or '}a sample (C/4, D, H, W, 4)"
            )
    return axis_letters("NCDHW", rank - 1) + "4"


def _seen_axes(letters: str, is_list: bool) -> str:
    """The axes that stand for N, C, D, H and W, with "-" where there is none.

    Channels that come last go to C, where the gather moves a few of them as one unit.
    """
    batch = letters[0] if letters[0] == "N" or len(letters) == 5 else ""
    rest = letters.removeprefix(batch).rjust(4, "-")
    if rest[-1] in "C4":
        rest = rest[-1] + rest[:-1]
    return rest if is_list else (batch or "-") + rest


def _picked(array: Facts, columns: Shape) -> Facts:
    shape, strides = (*array.shape, 1), (*array.strides, 0)
    return array._replace(
        shape=tuple(shape[c] for c in columns), strides=tuple(strides[c] for c in columns)
    )


def _offsets(plan: _Plan, index: Any) -> Ints:
    """The bytes from slice 0 to the one wanted: one number, or one for each sample."""
    given = host_array(index, "index")
    huge = given.dtype == object and all(type(value) is int for value in given.flat)
    if given.size and given.dtype.kind not in "iu" and not huge:
        raise ArgumentTypeError(f"index must hold integers, not {given.dtype}")
    if given.ndim and (plan.letter == "N" or given.shape != (plan.samples,)):
        each = "" if plan.letter == "N" else f", or ({plan.samples},) with one for each sample"
        raise ArgumentError(
            f"index has shape {given.shape}; along {plan.letter}, expected an integer{each}"
        )
    values = given.reshape(-1)
    outside = (values < -plan.extents) | (values >= plan.extents)
    if outside.any():
        sample = int(outside.argmax())
        row = sample % len(plan.given)
        raise BoundsError(
            f"index {values[sample % len(values)]}{f' of sample {sample}' * (len(outside) > 1)} "
            f"is out of range for axis {plan.letter} of size {plan.extents[row]}, "
            f"in shape {plan.given[row]}"
        )
    places: Ints = values.astype(np.int64) % plan.extents
    if plan.lane_strides is None:
        return places * plan.strides
    return places // LANES * plan.strides + places % LANES * plan.lane_strides


def _allocate(plan: _Plan) -> Any:
    spec, order, shapes = plan.src, plan.order, plan.shapes
    if order:
        shapes = [tuple(shape[order.index(a)] for a in range(len(shape))) for shape in shapes]
    arrays = [spec.allocator.empty(shape, spec.dtype, order)[0] for shape in shapes]
    return arrays if spec.is_list else arrays[0]


def _view(plan: _Plan, out: Any) -> Batch:
    arrays, addresses = _inspect(out, "out")
    spec = _result_spec(arrays, tuple(plan.shapes), plan.columns)
    if arrays.is_list:
        return Batch(spec, 0, np.array(addresses, np.int64), out)
    return Batch(spec, addresses[0], None, out)


@functools.lru_cache(maxsize=256)
def _result_spec(arrays: _Arrays, shapes: tuple[Shape, ...], columns: Shape) -> Spec:
    given = [facts(key, "out") for key in arrays.keys]
    for index, (array, shape) in enumerate(zip(given, shapes, strict=True)):
        if array.shape != shape:
            name = "out" + f"[{index}]" * arrays.is_list
            raise ArgumentError(f"{name} has shape {array.shape}; expected {shape}")
    picked = [_picked(array, columns) for array in given]
    return spec_of(picked, arrays.is_list, "NCDHW", arrays.low_bits, "out")
