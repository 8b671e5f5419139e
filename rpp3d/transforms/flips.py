"""Steps that mirror and swap axes, and so move voxels without interpolating."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.anatomy import ANATOMICAL, anatomical_names
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.program.domains import PROBABILITY
from rpp3d.program.drawn import (
    GridInfo,
    Move,
    StepParams,
    axis_map,
    turning_move,
)
from rpp3d.program.ops import Frame, ResampleOp
from rpp3d.transforms.fields import (
    each,
    is_sequence,
    letter_count,
    letters,
    mirror_axes,
    one_or_each,
    swaps,
    whole,
)
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Occasional, Spatial
from rpp3d.transforms.types import LabelPairs

_SIGNS = np.array([1.0, -1.0])


class RandomFlip(Spatial):
    """Mirrors a sample along each of `axes`, with probability `p` for each axis.

    Args:
        axes: Any of the letters D, H and W. For Volumes they may instead be the anatomical axes
            "LR", "AP" and "SI", as in `"LR"` or `("LR", "SI")`.
        p: The probability of each axis's flip.
        swap_labels: The pairs of labels that trade places in a flip, by axis. With `{"W": [(1,
            2)]}`, a left kidney 1 that is mirrored along W becomes a right kidney 2.

    >>> pipe = rpp3d.Pipeline([T.RandomFlip("W", p=1, swap_labels={"W": [(1, 2)]})])
    >>> x = np.array([[[1, 0, 3]]], np.uint8)
    >>> out = pipe({"image": x, "label": x})
    >>> out["image"].tolist(), out["label"].tolist()
    ([[[3, 0, 1]]], [[[3, 0, 2]]])
    """

    axes: Sequence[str] = setting(mirror_axes, default=SPATIAL)
    p: float = setting(PROBABILITY, default=0.5)
    swap_labels: Mapping[str, LabelPairs] | None = setting(swaps, default=None, kw_only=True)

    def _check(self) -> None:
        if stray := set(self.swap_labels or ()) - set(anatomical_names(self.axes) or self.axes):
            raise ArgumentError(f"swap_labels names {stray.pop()}, which is not among the axes")

    @functools.cached_property
    def _is_anatomical(self) -> bool:
        return bool(anatomical_names(self.axes))

    @functools.cached_property
    def _chances(self) -> Floats:
        names = ANATOMICAL if self._is_anatomical else SPATIAL
        return np.array([self.p * (name in self.axes) for name in names])

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        sides = rng.uniform(3) < self._chances
        if not self._is_anatomical:
            return {"flags": sides}
        if grid.orientation is None:
            raise ArgumentError(f"axes is {self.axes!r}, and only Volumes know their anatomy")
        return {"flags": np.take_along_axis(sides, grid.orientation.argsort(1), 1), "sides": sides}

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        flags = params["flags"]
        matrix = axis_map(_SIGNS.take(flags), (grid.shape - 1) * flags)
        return Move(matrix, grid.shape, grid.spacing)

    def _lower(self) -> ResampleOp:
        return ResampleOp(
            move=self._move, frame=Frame.STAYS, is_flip=True, swap_labels=self.swap_labels
        )


def _planes(value: Any, argument: str) -> tuple[str, ...]:
    planes = tuple(each(letters)(value if is_sequence(value) else [value], argument))
    if any(len(plane) != 2 for plane in planes):
        raise ArgumentError(f"{argument} is {value!r}; a plane is two letters, such as 'HW'")
    return planes


class RandomRot90(Occasional):
    """Rotates a sample by a random number of quarter turns, as `numpy.rot90` does.

    Args:
        plane: Two of the letters D, H and W, or a list of such planes to choose from. A turn goes
            from the first axis towards the second.
        k: The number of quarter turns, from −4 to 4, or a list of numbers to choose from.
        p: The probability that the step applies to a sample.

    >>> x = np.array([[[1, 2], [3, 4]]], np.float32)
    >>> rpp3d.Pipeline([T.RandomRot90("HW", k=1)])(x).tolist()
    [[[2.0, 4.0], [1.0, 3.0]]]
    """

    plane: str | Sequence[str] = setting(_planes, default="HW")
    k: int | Sequence[int] = setting(one_or_each(whole(-4, 4)), default=(0, 1, 2, 3))

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        turns = np.atleast_1d(self.k)
        return {"plane": rng.integers(len(self.plane)), "k": turns[rng.integers(len(turns))]}

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        turns = np.tile(np.eye(3, dtype=np.int64), (len(self.plane), 4, 1, 1))
        for matrices, plane in zip(turns, self.plane, strict=True):
            a, b = map(SPATIAL.index, plane)
            for matrix, (cos, sin) in zip(
                matrices, ((1, 0), (0, 1), (-1, 0), (0, -1)), strict=True
            ):
                matrix[a, a], matrix[a, b], matrix[b, a], matrix[b, b] = cos, sin, -sin, cos
        return turning_move(turns[params["plane"] % len(turns), params["k"] % 4], grid)

    def _lower(self) -> ResampleOp:
        return ResampleOp(move=self._move, frame=Frame.STAYS, swaps_axes=True)


def check_axis_order(order: Ints) -> None:
    if (np.sort(order) != np.arange(3)).any():
        raise ArgumentError("the draw's order must hold 0, 1 and 2 for each sample")


def permutation_matrices(order: Ints) -> Ints:
    """Gives (N,3,3) matrices whose column j marks the axis of the input that becomes axis j."""
    return np.eye(3, dtype=np.int64)[order].swapaxes(1, 2)


class RandomTranspose(Occasional):
    """Puts some axes into a random order.

    All orders are equally likely, including the one that the axes already have.

    Args:
        axes: Two or three of the letters D, H and W.
        p: The probability that the step applies to a sample.

    >>> x = np.array([[[1, 2], [3, 4]]], np.uint8)
    >>> pipe = rpp3d.Pipeline([T.RandomTranspose("HW")], seed=0)
    >>> sorted({tuple(pipe(x).ravel().tolist()) for _ in range(20)})
    [(1, 2, 3, 4), (1, 3, 2, 4)]
    """

    axes: str = setting(letter_count(2, 3), default=SPATIAL)

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        order, axes = np.tile(np.arange(3), (rng.count, 1)), [*map(SPATIAL.index, self.axes)]
        order[:, axes] = np.take(axes, rng.uniform(len(axes)).argsort(1))
        return {"order": order}

    def _check_replayed(self, params: StepParams, grid: GridInfo) -> None:
        check_axis_order(params["order"])

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        return turning_move(permutation_matrices(params["order"]), grid)

    def _lower(self) -> ResampleOp:
        return ResampleOp(move=self._move, frame=Frame.STAYS, swaps_axes=True)
