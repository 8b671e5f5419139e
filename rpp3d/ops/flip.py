"""Mirroring along D, H and W."""

from __future__ import annotations

import functools
from typing import Any, Literal

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch, is_empty_list
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import empty_result, result
from rpp3d.arrays.signatures import keeps_form
from rpp3d.arrays.spec import with_channels
from rpp3d.arrays.takes_volumes import Matrix, index_map, row, takes_volumes
from rpp3d.arrays.types import Arrays, ArraysT
from rpp3d.errors import ArgumentError, ArgumentTypeError, BoundsError
from rpp3d.geometry.anatomy import anatomical_names
from rpp3d.geometry.layouts import SPATIAL, Layout
from rpp3d.geometry.parameters import ArrayLike, Ints, host_array, per_axis
from rpp3d.geometry.roi import ROI, fit_roi
from rpp3d.kernels.copy.gather import Mirror, Padding, copy_if_overlapping, gather


def _to_roi(arguments: dict[str, Any], sample: int, before: Ints, after: Ints) -> Matrix:
    roi = arguments["roi"]
    return index_map(1, 0 if roi is None else row(roi.start, sample))


@keeps_form
@takes_volumes(_to_roi, moves_only=True)
def flip(
    x: ArraysT,
    axes: str | ArrayLike,
    *,
    roi: ROI | None = None,
    launch: Literal["batch", "per_sample"] = "batch",
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT:
    """Mirrors each sample along some of its spatial axes, bit for bit.

    Args:
        axes: The axes to mirror. Give letters, such as "W", "DHW", "" or ["D", "W"]; NumPy's
            numbers for spatial axes of `x`, such as -1 or (2, 4); three booleans for D, H and W;
            or an (N, 3) array of booleans, or of 0 and 1, with a row for each sample. A flat list
            of integers always holds axis numbers, so (1, 0, 1) is an error. A Volume also takes
            "LR", "AP" and "SI", as in "LR,SI".
        roi: A box in each sample. Only the box is mirrored, and it lands at the origin of the
            result. A new batch has the size of the largest box, with zeros outside each box. In
            a new list, each sample has the size of its own box. `out` may be larger than the
            box, and keeps its values outside it.
        launch: "batch" launches one kernel for all samples. "per_sample" launches one for each,
            as RPP does, which is slower and gives the same result.
        x, layout, out: As for all functions; see `help(rpp3d)`.

    >>> x = np.arange(6, dtype=np.float32).reshape(2, 1, 1, 1, 3)
    >>> rpp3d.flip(x, "W").reshape(2, 3).tolist()
    [[2.0, 1.0, 0.0], [5.0, 4.0, 3.0]]
    >>> rpp3d.flip(x, [[0, 0, 1], [0, 0, 0]]).reshape(2, 3).tolist()  # the first sample alone
    [[2.0, 1.0, 0.0], [3.0, 4.0, 5.0]]
    """
    if not isinstance(launch, str) or launch not in ("batch", "per_sample"):
        raise ArgumentError(f"launch is {launch!r}; expected 'batch' or 'per_sample'")
    if is_empty_list(x):
        return empty_result(out, layout)
    src = as_batch(x, layout)
    mirror = read_mirror(axes, src.spec.letters, src.spec.count)
    padding = None
    if roi is None:
        dst = result(src, out)
    else:
        src = _inside(src, roi)
        boxes = src.spec.shape
        largest = boxes if src.spec.is_list else boxes.max(axis=0, keepdims=True)
        dst = result(src, out, largest, allow_larger=True)
        if out is not None:
            dst = dst.narrow(None, boxes)
        elif len(boxes) > len(largest):
            padding = Padding()
    if out is not None:
        src = copy_if_overlapping(src, dst)
    gather(src, dst, mirror=mirror, padding=padding, one_by_one=launch == "per_sample")
    return dst.value


def _inside(src: Batch, roi: ROI) -> Batch:
    if not isinstance(roi, ROI):
        raise ArgumentTypeError(f"roi is a {type(roi).__name__}; pass rpp3d.ROI(start, size)")
    shape = src.spec.shape
    start, size = fit_roi(roi, src.spec.count, shape[:, 1:])
    if not len(size):
        start = size = np.zeros((1, 3), np.int64)
    return src.narrow(with_channels(0, start), with_channels(shape[:, 0], size))


def read_mirror(axes: Any, letters: str, count: int) -> Mirror:
    """Reads `axes` for an array with the axes `letters` and `count` samples."""
    if isinstance(axes, str):
        return _read_letters(axes)
    array = host_array(axes, "axes")
    if array.ndim == 1 and array.dtype.kind == "U":
        return _read_letters("".join(array.tolist()))
    if array.size and array.dtype.kind not in "biu":
        raise ArgumentTypeError(
            f"axes is {axes!r}; expected letters such as 'DW', axis numbers, or boolean flags"
        )
    if array.ndim > 1:
        flags = per_axis(array, "axes", count)
        if flags.dtype != bool and flags.size and not 0 <= flags.min() <= flags.max() <= 1:
            raise ArgumentError("axes has a row for each sample, so it must hold only 0 and 1")
        return flags.astype(np.bool_, copy=False)
    if array.dtype == bool:
        if array.shape != (3,):
            raise ArgumentError(f"axes has {array.size} flags; expected three, for D, H and W")
        return "".join(letter for letter, flag in zip(SPATIAL, array, strict=True) if flag)
    return _read_numbers(tuple(array.ravel().tolist()), letters)


@functools.lru_cache(maxsize=256)
def _read_letters(axes: str) -> str:
    chosen = "".join(letter for letter in SPATIAL if letter in axes.upper())
    if len(chosen) != len(axes):
        hint = ", as only a Volume knows its anatomy" if anatomical_names(axes) else ""
        raise ArgumentError(
            f"axes is {axes!r}; expected each of the letters D, H, W at most once{hint}"
        )
    return chosen


@functools.lru_cache(maxsize=256)
def _read_numbers(numbers: tuple[int, ...], letters: str) -> str:
    spatial = tuple(letters.index(letter) for letter in SPATIAL)
    hint = f"the spatial axes of {letters} are {spatial}, and flags must be booleans"
    for number in numbers:
        if not -len(letters) <= number < len(letters):
            raise BoundsError(f"axes holds {number}, which is out of range; {hint}")
        if letters[number] not in SPATIAL:
            raise ArgumentError(f"axes holds {number}, which is {letters[number]}; {hint}")
    chosen = {letters[number] for number in numbers}
    if len(chosen) != len(numbers):
        raise ArgumentError(f"axes {numbers} repeats an axis; {hint}")
    return "".join(sorted(chosen))


def sample_calls(allocator: MetaAllocator) -> None:
    for dtype in ("uint8", "float16", "float32"):  # moving depends only on the size
        for width in (32, 33):
            # The flags travel in three ways, the last only for thousands of samples.
            for count in (2, 64, 4096) if dtype == "float32" else (2, 64):
                flip(allocator.array((count, 2, 8, 8, width), dtype), np.ones((count, 3), bool))
            for channels in (3, 4):
                flip(allocator.array((2, 8, 8, width, channels), dtype), "W", layout="NDHWC")
        x, roi = allocator.array((2, 2, 8, 8, 33), dtype), ROI((0, 0, 1), [(4, 4, 4), (8, 8, 8)])
        flip(x, "W", roi=roi)
        flip(x, "W", roi=roi, out=allocator.array(x.shape, dtype))
    flip(allocator.array((2, 2, 8, 8, 33), "float64"), "W")
    flip(allocator.array((1300, 1300, 1301), "uint8"), "W")
