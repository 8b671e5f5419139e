"""Exchanges of the spatial axes, and quarter turns."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.batch import as_batch, is_empty_list
from rpp3d.arrays.results import empty_result, result
from rpp3d.arrays.signatures import keeps_form
from rpp3d.arrays.spec import reordered
from rpp3d.arrays.takes_volumes import Matrix, takes_volumes
from rpp3d.arrays.types import Arrays, ArraysT
from rpp3d.errors import ArgumentError, ArgumentTypeError, BoundsError
from rpp3d.geometry.layouts import SPATIAL, Layout
from rpp3d.geometry.parameters import ArrayLike, Ints, host_array, integer, integers
from rpp3d.kernels.copy.gather import copy_if_overlapping, gather


def _permuted(arguments: dict[str, Any], sample: int, before: Ints, after: Ints) -> Matrix:
    order = _read_axes(arguments["order"], "order", 3, "CDHW")
    return np.eye(4)[:, [*map(SPATIAL.index, order), 3]]


@keeps_form
@takes_volumes(_permuted, moves_only=True)
def permute(
    x: ArraysT, order: str | ArrayLike, *, layout: Layout = "NCDHW", out: Arrays | None = None
) -> ArraysT:
    """Copies each sample with its spatial axes in another order, bit for bit.

    Args:
        order: The axes of `x` that become D, H and W, as letters such as "WHD" or as NumPy's
            numbers for them.
        x, layout, out: As for all functions; see `help(rpp3d)`.

    >>> rpp3d.permute(np.zeros((2, 3, 4), np.float32), "WDH").shape
    (4, 2, 3)
    """
    if is_empty_list(x):
        return empty_result(out, layout)
    src = as_batch(x, layout)
    order = _read_axes(order, "order", 3, src.spec.letters)
    dst = result(src, out, reordered(src.spec, order).shape)
    if out is not None:
        src = copy_if_overlapping(src, dst)
    gather(src.reorder(order), dst)
    return dst.value


@keeps_form
@takes_volumes(moves_only=True)
def rot90(
    x: ArraysT,
    k: ArrayLike = 1,
    plane: str | ArrayLike = "HW",
    *,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT:
    """Turns each sample by quarter turns, bit for bit, as `numpy.rot90` does.

    Args:
        k: The number of quarter turns: an integer, or (N,) with one for each sample. Odd and even
            `k` give different shapes unless the plane is square, so only then can a batch mix
            them. A list always can.
        plane: Two spatial axes, as letters or numbers. The turn goes from the first towards the
            second.
        x, layout, out: As for all functions; see `help(rpp3d)`.

    >>> rpp3d.rot90(np.float32([[[1, 2], [3, 4]]])).tolist()
    [[[2.0, 4.0], [1.0, 3.0]]]
    """
    if is_empty_list(x):
        return empty_result(out, layout)
    src = as_batch(x, layout)
    plane = _read_axes(plane, "plane", 2, src.spec.letters)
    turns = _read_turns(k, src.spec.count)
    order, letters, flags = _turning(plane)
    shape, turned = src.spec.shape, reordered(src.spec, order).shape
    odd = turns & 1
    odd_count = np.count_nonzero(odd)
    mixed = 0 < odd_count < len(turns)
    if not mixed:
        shape = turned if odd_count else shape
    elif src.spec.is_list:
        shape = np.where(odd[:, None], turned, shape)
    elif (shape != turned).any():
        raise ArgumentError(
            f"k is odd for sample {odd.argmax()} and even for sample {odd.argmin()}, so their "
            f"results differ in shape: the plane {plane} of x, {src.spec.user_shape()}, is not "
            "square; pass a list of samples, or crop or pad to a square"
        )
    dst = result(src, out, shape)
    if out is not None:
        src = copy_if_overlapping(src, dst)
    if mixed:
        for view, samples in (
            (src, (odd ^ 1).nonzero()[0]),
            (src.reorder(order), odd.nonzero()[0]),
        ):
            gather(view.take(samples), dst.take(samples), mirror=flags[turns[samples]])
    else:
        mirror = letters[turns[0]] if len(turns) == 1 else flags[turns]
        gather(src.reorder(order) if odd_count else src, dst, mirror=mirror)
    return dst.value


@functools.cache
def _turning(plane: str) -> tuple[str, tuple[str, ...], NDArray[np.bool_]]:
    """The order of the axes after an odd turn, and what 0 to 3 turns mirror, also as flags."""
    first, second = plane[0], plane[1]
    order = SPATIAL.translate({ord(first): second, ord(second): first})
    mirrors = ("", first, plane, second)
    return (
        order,
        mirrors,
        np.array([[letter in mirror for letter in SPATIAL] for mirror in mirrors]),
    )


def _read_turns(k: Any, count: int) -> Ints:
    array = None if type(k) is int else host_array(k, "k")
    if array is None or array.ndim == 0:
        return np.array([integer(k, "k") % 4])
    if array.shape != (count,):
        raise ArgumentError(
            f"k has shape {array.shape}; expected an integer, or ({count},) with one a sample"
        )
    return integers(array, "k") & 3


def _read_axes(axes: Any, argument: str, count: int, letters: str) -> str:
    """Different spatial axes in the given order. `letters` names the axes of the user's array."""
    if isinstance(axes, str):
        chosen = axes.upper()
        if len(chosen) == len(set(chosen).intersection(SPATIAL)) == count:
            return chosen
    spatial = tuple(letters.index(letter) for letter in SPATIAL)
    problem = (
        f"{argument} is {axes!r}; expected {count} different spatial axes, as letters such as "
        f"'{'WHD'[:count]}' or as numbers: those of {letters} are {spatial}"
    )
    if isinstance(axes, str):
        raise ArgumentError(problem)
    numbers = host_array(axes, argument)
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu":
        raise ArgumentTypeError(problem)
    if not all(-len(letters) <= number < len(letters) for number in numbers.tolist()):
        raise BoundsError(problem)
    chosen = "".join(letters[number] for number in numbers.tolist())
    if not len(chosen) == len(set(chosen).intersection(SPATIAL)) == count:
        raise ArgumentError(problem)
    return chosen
