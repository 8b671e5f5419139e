"""Taking one slice along an axis.

A slice may have from two to six axes, so it is not a volume. The gather sees it, and the result,
through specs whose columns C, D, H, W stand for whichever axes are left.
"""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.allocator import Facts, Shape, facts
from rpp3d.arrays.batch import Batch, is_empty_list
from rpp3d.arrays.dynamo import graph_break
from rpp3d.arrays.inspection import inspect
from rpp3d.arrays.results import blueprint, check_distinct, check_out, empty_result
from rpp3d.arrays.spec import Spec, alignment_of, spec_of
from rpp3d.errors import ArgumentError, ArgumentTypeError, BoundsError
from rpp3d.geometry.axes import read_axis
from rpp3d.geometry.layouts import LAYOUTS, axis_letters, dense_strides
from rpp3d.geometry.parameters import Ints, host_array, integer
from rpp3d.kernels.copy.gather import Padding, copy_if_overlapping, gather

_PACKED, _LANES = "NC4DHW4", 4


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


@graph_break
def select(
    x: Any, axis: Any, index: Any, *, keepdims: bool = False, layout: str = "NCDHW", out: Any = None
) -> Any:
    """A copy of the slice at `index` along `axis`, as numpy.take gives.

    `axis` is a letter or a number. `index` is an integer, or (N,) with one for each sample. Both
    may be negative. The axis is dropped, unless `keepdims`.

    With `layout="NC4DHW4"` the axes are still N, C, D, H, W, and an index along C is a channel.
    """
    if not isinstance(layout, str) or layout not in (*LAYOUTS, _PACKED):
        raise ArgumentError(f"layout is {layout!r}; expected 'NCDHW', 'NDHWC' or '{_PACKED}'")
    if not isinstance(keepdims, bool | np.bool_):
        raise ArgumentTypeError(f"keepdims must be True or False, not {keepdims!r}")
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
        dst = _adopt(plan, out)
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
    if layout == _PACKED:
        letters = _packed_letters(given, arrays.is_list)
    else:
        whole = spec_of(given, arrays.is_list, layout, 0, "x")
        letters, order = whole.letters, blueprint(whole, None, None).order if keepdims else None
    letter = read_axis(axis, letters.removesuffix("4"), given[0].shape)
    at, unpacks = letters.index(letter), layout == _PACKED and letter == "C"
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
        np.array([f.shape[at] * (_LANES if unpacks else 1) for f in given], np.int64),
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
        if rank not in (5, 6) or len(array.shape) != rank or array.shape[-1] != _LANES:
            raise ArgumentError(
                f"x{f'[{index}]' * is_list} has shape {array.shape}; layout {_PACKED} needs "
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
    return places // _LANES * plan.strides + places % _LANES * plan.lane_strides


def _allocate(plan: _Plan) -> Any:
    spec, order, shapes = plan.src, plan.order, plan.shapes
    if order:
        shapes = [tuple(shape[order.index(a)] for a in range(len(shape))) for shape in shapes]
    arrays = [spec.allocator.empty(shape, spec.dtype, order)[0] for shape in shapes]
    return arrays if spec.is_list else arrays[0]


def _adopt(plan: _Plan, out: Any) -> Batch:
    is_list = plan.src.is_list
    if (type(out) in (list, tuple)) != is_list or (is_list and len(out) != plan.samples):
        expected = f"a list of {plan.samples} arrays" if is_list else "one array"
        raise ArgumentError(f"out must be {expected}, as the result is")
    dst = _view(plan, out)
    check_out(dst.spec, plan.wanted, False)
    if is_list:
        check_distinct(dst)
    for array in out if is_list else (out,):
        dst.spec.allocator.claim(array, "out")
    return dst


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
