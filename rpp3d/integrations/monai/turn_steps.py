"""Steps that reverse and swap axes. Unlike rpp3d's own flips and turns, the affine follows them."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.integrations.monai.base_steps import Occasional, as_given
from rpp3d.optional import need
from rpp3d.program.drawn import IDENTITY, GridInfo, Move, StepParams, axis_map, turning_move
from rpp3d.program.ops import Frame, ResampleOp
from rpp3d.transforms.fields import each, whole
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Spatial

_EYE = np.eye(3, dtype=np.int64)


class ReverseAxes(Spatial):
    """Turns the D, H, W of a file into the i, j, k in which MONAI loads it."""

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        return turning_move(_EYE[None, ::-1], grid)

    def _lower(self) -> ResampleOp:
        return ResampleOp(move=self._move, swaps_axes=True)


class Flip(Occasional):
    """Mirrors all the axes of one of `choices`."""

    choices: Sequence[Sequence[int]] = setting(each(each(whole(-3, 2))))

    @functools.cached_property
    def _flags(self) -> Ints:
        return np.array([_EYE[list(axes)].any(axis=0) for axes in self.choices])

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        return {"flags": self._flags[rng.integers(len(self.choices))]}

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        flags = params["flags"]
        return Move(axis_map(1 - 2 * flags, (grid.shape - 1) * flags), grid.shape, grid.spacing)

    def _lower(self) -> ResampleOp:
        return ResampleOp(move=self._move, is_flip=True)


class Rotate90(Occasional):
    """Turns as numpy.rot90 does in the plane of `spatial_axes`, by one of the counts in `k`."""

    k: Sequence[int] = setting(each(whole(0)))
    spatial_axes: Sequence[int] = setting(each(whole(-3, 2)))

    def _check(self) -> None:
        if len(self.spatial_axes) != 2 or len({axis % 3 for axis in self.spatial_axes}) != 2:
            raise ArgumentError(f"spatial_axes is {self.spatial_axes}; expected two different axes")

    @functools.cached_property
    def _turns(self) -> Ints:
        (a, b), quarter = self.spatial_axes, _EYE.copy()
        quarter[[a, a, b, b], [a, b, a, b]] = 0, 1, -1, 0
        return np.array([np.linalg.matrix_power(quarter, k) for k in range(4)])

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        return {"k": np.array(self.k)[rng.integers(len(self.k))]}

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        return turning_move(self._turns[params["k"] % 4], grid)

    def _lower(self) -> ResampleOp:
        return ResampleOp(move=self._move, swaps_axes=True)


class Transpose(Spatial):
    """Makes each axis from the one that `axes` names. As in MONAI, the affine does not follow."""

    axes: Sequence[int] = setting(each(whole(0, 2)))

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        return turning_move(_EYE[None, :, list(self.axes)], grid)._replace(spacing=grid.spacing)

    def _lower(self) -> ResampleOp:
        return ResampleOp(move=self._move, frame=Frame.STAYS, swaps_axes=True)


class Orientation(Spatial):
    """Makes the axes point where `target` says, which is an orientation in nibabel's form."""

    target: Sequence[Sequence[int]] = setting(as_given)
    _reads_affine = True

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        found = [_reorientation(affine.tobytes(), self.target) for affine in affines_of(grid)]
        rows = np.broadcast_to(np.array(found, np.int64).reshape(-1, 4), (rng.count, 4))
        return {"order": rows[:, 0].copy(), "reversed": rows[:, 1:] > 0}

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        orders = np.array(_ORDERS)[params["order"] % len(_ORDERS)]
        return turning_move(_EYE[orders] * (1 - 2 * params["reversed"])[:, :, None], grid)

    def _lower(self) -> ResampleOp:
        return ResampleOp(move=self._move, swaps_axes=True)


_ORDERS = list(itertools.permutations(range(3)))


@functools.lru_cache(maxsize=4096)
def _reorientation(affine: bytes, target: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """Where the input's axes go, as an index of _ORDERS, and whether each is reversed."""
    rules = need("nibabel.orientations")
    current = rules.io_orientation(np.frombuffer(affine).reshape(4, 4))
    places, signs = rules.ornt_transform(current, np.array(target)).T
    return _ORDERS.index(tuple(places)), *(signs < 0).tolist()


def affines_of(grid: GridInfo) -> Floats:
    """The affines of a batch. As in MONAI, the axes of bare arrays are x, y and z."""
    if grid.affine is not None:
        return grid.affine
    return IDENTITY if grid.spacing is None else axis_map(grid.spacing, 0 * grid.spacing)
