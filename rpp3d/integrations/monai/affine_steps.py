"""Steps that resample as MONAI's transforms with a grid do: spacing, affine and elastic ones."""

import abc
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Flags, Floats, Ints
from rpp3d.integrations.monai.base_steps import (
    as_given,
    by_axis,
    linear_move,
    or_own,
    read_sizes,
)
from rpp3d.integrations.monai.turn_steps import affines_of
from rpp3d.optional import need
from rpp3d.program.alone_ops import NoiseField, WarpOp
from rpp3d.program.domains import FINITE, PROBABILITY, Domain
from rpp3d.program.drawn import IDENTITY, GridInfo, Move, StepParams, axis_map
from rpp3d.program.ops import Frame, ResampleOp
from rpp3d.seeds import mix
from rpp3d.transforms.fields import each, flag
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Spatial

Range = tuple[float, float]
_SAME_GRID = 1e-3  # MONAI leaves a volume alone whose affine would change by no more than this
_SHEARS = ((0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1))
_SIGMA = Domain("above 0 and at most 1000", 1e-30, 1000)


class _Resampling(Spatial, abc.ABC, internal=True):
    """A step that resamples with an interpolation and a border for each key."""

    modes: Mapping[str, str] = setting(as_given, kw_only=True)
    borders: Mapping[str, str] = setting(as_given, kw_only=True)

    @abc.abstractmethod
    def _move(self, params: StepParams, grid: GridInfo) -> Move: ...

    def _op(self, **traits: Any) -> ResampleOp:
        border, *others = dict.fromkeys(self.borders.values())
        traits |= {"interpolation": "linear", "by_key": self.modes, "border": border}
        traits |= {"move": self._move, "reads_outside": True, "is_bounded": True}
        traits["joins_resample"] = self._is_random
        if others or "noise" in traits:
            return WarpOp(borders=self.borders, **traits)
        return ResampleOp(**traits)


class Spacing(_Resampling):
    """Resamples to voxels of `pixdim`, on the grid without shear that MONAI chooses.

    An axis whose spacing lies from `min_pixdim` to `max_pixdim` keeps it.
    """

    pixdim: Sequence[float] = setting(by_axis(FINITE))
    min_pixdim: Sequence[float] = setting(by_axis(FINITE))
    max_pixdim: Sequence[float] = setting(by_axis(FINITE))
    diagonal: bool = setting(flag, default=False)
    scale_extent: bool = setting(flag, default=False)
    align_corners: bool = setting(flag, default=False)  # of the first key that goes by nearest
    _reads_affine = True

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        affines = affines_of(grid)
        rows = max(len(affines), len(grid.shape)) if rng.count else 0
        rule = (self.pixdim, self.min_pixdim, self.max_pixdim, self.diagonal, self.scale_extent)
        matrix, size = np.empty((rows, 3, 4)), np.empty((rows, 3), np.int64)
        for n in range(rows):
            affine, shape = affines[n % len(affines)], grid.shape[n % len(grid.shape)]
            matrix[n], size[n] = _respaced(affine.tobytes(), tuple(shape.tolist()), *rule)
        repeats = rng.count // (rows or 1)
        return {"matrix": matrix.repeat(repeats, 0), "size": size.repeat(repeats, 0)}

    def _check_replayed(self, params: StepParams, grid: GridInfo) -> None:
        super()._check_replayed(params, grid)
        if params["size"].min() < 1:
            raise ArgumentError("the draw's size must be at least 1")

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        matrix = IDENTITY.repeat(len(params["matrix"]), 0)
        matrix[:, :3] = params["matrix"]
        return linear_move(matrix, params["size"], grid)

    def _ties(self, params: StepParams, shape: Ints) -> Flags:
        tables = np.zeros((len(params["size"]), 3, shape.max() + 1), bool)
        for n, axis in np.ndindex(len(tables), 3):
            scale, shift = params["matrix"][n, axis, [axis, 3]].tolist()
            sizes = int(shape[n % len(shape), axis]), int(params["size"][n, axis])
            tables[n, axis, _earlier_wins(axis, scale, shift, *sizes, self.align_corners)] = True
        return tables

    def _lower(self) -> ResampleOp:
        return self._op(ties=self._ties if "nearest" in self.modes.values() else None)


@functools.lru_cache(maxsize=4096)
def _earlier_wins(axis: int, scale: float, shift: float, old: int, new: int, aligns: bool) -> Ints:
    """The voxels that lose to the one before them, at a position half-way between the two.

    Half of all positions are such when a spacing is halved. The last bit of MONAI's arithmetic
    decides them, so it is asked, with a thin bar of voxels that hold their own numbers.
    """
    positions = np.arange(new) * scale + shift
    later = np.ceil(positions).astype(np.int64)
    if not (is_tie := (abs(later - positions - 0.5) < 1e-7) & (later >= 0) & (later <= old)).any():
        return later[:0]
    torch, line, matrix = need("torch"), np.arange(3) == axis, np.eye(4)
    matrix[axis, [axis, 3]] = scale, shift
    resample = need("monai.networks.layers").AffineTransform(mode="nearest", align_corners=aligns)
    numbers = 1.0 + np.indices(np.where(line, old, 2).tolist())[axis]
    on_host = (torch.tensor(array, device="cpu") for array in (numbers[None, None], matrix))
    result = resample(*on_host, np.where(line, new, 2).tolist()).numpy()
    taken = np.moveaxis(result[0, 0], axis, 0)[:, 0, 0]
    losers: Ints = later[is_tie & (taken == later)]
    return losers


@functools.lru_cache(maxsize=4096)
def _respaced(
    packed: bytes,
    shape: tuple[int, ...],
    pixdim: Sequence[float],
    lowest: Sequence[float],
    highest: Sequence[float],
    diagonal: bool,
    scale_extent: bool,
) -> tuple[Floats, Ints]:
    """The map from a new index to an old one, and the new size.

    Sizes often lie half-way between two numbers, where only MONAI's arithmetic rounds as it does.
    """
    rules, old = need("monai.data.utils"), np.frombuffer(packed).reshape(4, 4)
    spacing = rules.affine_to_spacing(old)
    stays = (np.subtract(lowest, _SAME_GRID) <= spacing) & (spacing <= np.add(highest, _SAME_GRID))
    new = rules.zoom_affine(old, np.where(stays, spacing, pixdim), diagonal=diagonal)
    size, new[:3, 3] = rules.compute_shape_offset(shape, old, new, scale_extent)
    matrix = np.linalg.solve(old, new)
    pairs = (old, new), (matrix, IDENTITY[0])
    if (size == shape).all() and any(np.allclose(a, b, atol=_SAME_GRID) for a, b in pairs):
        matrix = IDENTITY[0]
    if size.min() < 1:
        raise ArgumentError(f"pixdim is {pixdim}, which leaves no voxel of a volume of {shape}")
    return matrix[:3], size


class _Centred(_Resampling, internal=True):
    """Applies a matrix to positions that count from the centres of the result and the input.

    The result has `spatial_size`, or without `keep_size` is as large as the turned volume.
    """

    spatial_size: Sequence[int] = setting(read_sizes, default=0, kw_only=True)
    keep_size: bool = setting(flag, default=True, kw_only=True)

    @abc.abstractmethod
    def _matrices(self, params: StepParams) -> Floats: ...

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        matrix, size = self._matrices(params), or_own(self.spatial_size, grid.shape)
        if not self.keep_size:
            reach = abs(matrix[:, :3, :3]) @ grid.shape[:, :, None]
            size = (reach[:, :, 0] + 0.5).astype(np.int64)
        matrix = axis_map(None, (grid.shape - 1) / 2) @ matrix @ axis_map(None, (1 - size) / 2)
        return linear_move(matrix, size, grid)

    def _lower(self) -> ResampleOp:
        return self._op(fixes_size=min(self.spatial_size) > 0)


class Affine(_Centred):
    """Resamples by one fixed (4,4) `matrix`."""

    matrix: Sequence[Sequence[float]] = setting(each(each(FINITE, 4), 4))

    def _matrices(self, params: StepParams) -> Floats:
        return np.array([self.matrix])


class RandAffine(_Centred):
    """With probability `prob`, goes by R_D · R_H · R_W · shear · translation · scale.

    Each of their numbers is uniform within its range. Angles are in radians, and `scale` is added
    to 1. A sample that it does not apply to is still cut to `spatial_size`.
    """

    rotate: Sequence[Range] = setting(as_given, default=())
    shear: Sequence[Range] = setting(as_given, default=())
    translate: Sequence[Range] = setting(as_given, default=())
    scale: Sequence[Range] = setting(as_given, default=())
    prob: float = setting(PROBABILITY, default=1, kw_only=True)

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        params = {"applies": rng.uniform() < self.prob}
        for name in ("rotate", "shear", "translate", "scale"):
            if ranges := getattr(self, name):
                low, high = np.array(ranges).T
                values = low + (high - low) * rng.uniform(len(ranges))
                params[name] = np.where(params["applies"][:, None], values, 0.0)
        return params

    def _matrices(self, params: StepParams) -> Floats:
        eye = IDENTITY.repeat(len(params["applies"]), 0)

        def columns(name: str) -> Any:
            values = params.get(name, eye[:, 0, :0])
            return enumerate((values * params["applies"][:, None]).T)

        matrix = eye.copy()
        for axis, angle in columns("rotate"):
            turn, a, b = eye.copy(), (axis + 1) % 3, (axis + 2) % 3
            turn[:, a, a] = turn[:, b, b] = np.cos(angle)
            turn[:, b, a], turn[:, a, b] = np.sin(angle), -np.sin(angle)
            matrix = matrix @ turn
        for number, factor in reversed(list(columns("shear"))):
            row, column = _SHEARS[number]
            matrix[:, :, column] += factor[:, None] * matrix[:, :, row]
        for axis, shift in columns("translate"):
            matrix[:, :, 3] += shift[:, None] * matrix[:, :, axis]
        for axis, change in columns("scale"):
            matrix[:, :, axis] *= 1 + change[:, None]
        return matrix


class Rand3DElastic(RandAffine):
    """Also moves each position, before the matrix, by smoothed noise times `magnitude`."""

    sigma: Range = setting(each(_SIGMA, 2), kw_only=True)
    magnitude: Range = setting(each(FINITE, 2), kw_only=True)

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        params = super()._draw(rng, grid)
        for name, (low, high) in (("sigma", self.sigma), ("magnitude", self.magnitude)):
            params[name] = low + (high - low) * rng.uniform()
        return params | {"seed": rng.integers(2**53)}

    def _domains(self) -> dict[str, Domain]:
        return {"sigma": _SIGMA}

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        return super()._move(params, grid)._replace(spacing=grid.spacing)

    def _noise(self, params: StepParams) -> NoiseField:
        filters = [_gaussian_weights(sigma) for sigma in params["sigma"].tolist()]
        keys = mix(params["seed"].astype(np.uint64))
        return NoiseField(keys, params["magnitude"] * params["applies"], filters)

    def _lower(self) -> ResampleOp:
        fixes_size = min(self.spatial_size) > 0
        return self._op(fixes_size=fixes_size, frame=Frame.STAYS, noise=self._noise)


def _gaussian_weights(sigma: float) -> Floats:
    """The Gaussian's mass in each voxel within three sigmas, which is not scaled to sum to one."""
    radius = int(max(3 * sigma, 0.5) + 0.5)
    faces = (np.arange(-radius, radius + 2) - 0.5) / (sigma * math.sqrt(2))
    weights: Floats = np.diff([math.erf(face) for face in faces.tolist()]) / 2
    return weights
