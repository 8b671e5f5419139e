"""Steps that mirror, turn and deform."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.anatomy import ANATOMICAL, anatomical_names
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Flags, Floats, Ints
from rpp3d.geometry.units import MILLIMETRES, read_unit
from rpp3d.program.domains import FINITE, NOT_NEGATIVE, POSITIVE, PROBABILITY
from rpp3d.program.drawn import (
    IDENTITY,
    GridInfo,
    Move,
    StepParams,
    axis_map,
    centre_cut,
    turning_move,
)
from rpp3d.program.ops import Frame, ResampleOp
from rpp3d.transforms.boxes import Bordered, Size, read_interpolation, read_size
from rpp3d.transforms.distributions import RandomByAxis, RandomByAxisReader, sample_axes
from rpp3d.transforms.fields import (
    each,
    flag,
    is_sequence,
    letter_count,
    letters,
    mirror_axes,
    one_of,
    one_or_each,
    optional,
    swaps,
    triple,
    whole,
)
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Occasional, Spatial

_SIGNS = np.array([1.0, -1.0])


class RandomFlip(Spatial):
    """Mirrors each of `axes` with probability `p`. For Volumes they may be "LR", "AP", "SI".

    `swap_labels={"W": [(1, 2)]}` exchanges those labels in a sample that is mirrored along W.
    """

    axes: Sequence[str] = setting(mirror_axes, default=SPATIAL)
    p: float = setting(PROBABILITY, default=0.5)
    swap_labels: Mapping[str, Sequence[Sequence[int]]] | None = setting(
        swaps, default=None, kw_only=True
    )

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


class RandomRot90(Spatial):
    """numpy.rot90 in `plane`, or in one of several, by `k` turns, or by one of several."""

    plane: str | Sequence[str] = setting(_planes, default="HW")
    k: int | Sequence[int] = setting(one_or_each(whole(-4, 4)), default=(0, 1, 2, 3))
    p: float = setting(PROBABILITY, default=1, kw_only=True)

    @property
    def _chance(self) -> float:
        return self.p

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


class RandomTranspose(Occasional):
    """Puts `axes` in a random order. All orders are equally likely, also the one that they have.

    >>> x = np.array([[[1, 2], [3, 4]]])
    >>> pipe = rpp3d.Pipeline([RandomTranspose("HW")], seed=0)
    >>> sorted({tuple(pipe(x).ravel().tolist()) for _ in range(20)})
    [(1, 2, 3, 4), (1, 3, 2, 4)]
    """

    axes: str = setting(letter_count(2, 3), default=SPATIAL)

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        order, axes = np.tile(np.arange(3), (rng.count, 1)), [*map(SPATIAL.index, self.axes)]
        order[:, axes] = np.take(axes, rng.uniform(len(axes)).argsort(1))
        return {"order": order}

    def _check_replayed(self, params: StepParams, grid: GridInfo) -> None:
        if (np.sort(params["order"]) != np.arange(3)).any():
            raise ArgumentError("the draw's order must hold 0, 1 and 2 for each sample")

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        return turning_move(np.eye(3, dtype=np.int64)[params["order"]].swapaxes(1, 2), grid)

    def _lower(self) -> ResampleOp:
        return ResampleOp(move=self._move, frame=Frame.STAYS, swaps_axes=True)


def _turn_parts() -> Floats:
    """A turn about an axis is linear in its 1, cosine and sine. (27, 9): R from their products."""
    parts = np.zeros((3, 3, 3, 3))
    for axis, (fixed, cosine, sine) in enumerate(parts):
        a, b = (axis + 1) % 3, (axis + 2) % 3
        fixed[axis, axis] = cosine[a, a] = cosine[b, b] = sine[b, a] = 1
        sine[a, b] = -1
    return np.asarray(np.einsum("kab,jbc,icd->ijkad", parts[2], parts[1], parts[0]).reshape(27, 9))


_TURN_PARTS = _turn_parts()


def rotation(degrees: Floats) -> Floats:
    """(N,3,3) matrices R_W · R_H · R_D, from (N,3) angles about D, H and W."""
    angles, terms = np.radians(degrees), np.ones((len(degrees), 3, 3))
    terms[:, :, 1], terms[:, :, 2] = np.cos(angles), np.sin(angles)
    products = terms[:, 0, :, None, None] * terms[:, 1, None, :, None] * terms[:, 2, None, None]
    return (products.reshape(-1, 1, 27) @ _TURN_PARTS).reshape(-1, 3, 3)


class _DegreesReader(RandomByAxisReader):
    def __call__(self, value: Any, argument: str) -> Any:
        return (one_of(["uniform"]) if type(value) is str else super().__call__)(value, argument)


def _uniform_degrees(rng: StepRng, shape: Ints) -> Floats:
    """Angles under which all rotations are equally likely.

    The middle one has an even sine, unless it is the only one by which a slice can turn.
    """
    degrees = 360 * rng.uniform(3) - 180
    middle = degrees[:, 1]
    degrees[:, 1] = np.where(shape[:, 1] == 1, middle, np.degrees(np.arcsin(middle / 180)))
    return degrees


class RandomAffine(Bordered):
    """Output voxel o reads R · shear · scale · (o − output's centre) + input's centre + shift.

    R = R_W · R_H · R_D turns by `degrees` about each axis. As this is the map from output to
    input, a `scale` above 1 shrinks objects. With the batch's spacing it acts on millimetres,
    unless `use_spacing` is false; `shift` is always in voxels. With `degrees="uniform"`, all
    rotations are equally likely.

    The step applies with probability `p`, and within that turns with `p_rotate` and scales with
    `p_scale`. Where it only shifts or does nothing, `size` is cut at n // 2 − size // 2. Nothing
    moves along an axis of one voxel, so a slice turns only within its plane.
    """

    degrees: RandomByAxis | str = setting(_DegreesReader(FINITE), default=0)
    scale: RandomByAxis = setting(RandomByAxisReader(POSITIVE), default=1)
    shear: RandomByAxis = setting(RandomByAxisReader(FINITE), default=0)
    shift: RandomByAxis = setting(RandomByAxisReader(FINITE), default=0)
    p: float = setting(PROBABILITY, default=1, kw_only=True)
    p_rotate: float = setting(PROBABILITY, default=1, kw_only=True)
    p_scale: float = setting(PROBABILITY, default=1, kw_only=True)
    scale_axes: str = setting(letters, default=SPATIAL, kw_only=True)
    size: Size | None = setting(optional(read_size), default=None, kw_only=True)
    use_spacing: bool = setting(flag, default=True, kw_only=True)
    interpolation: str = setting(read_interpolation, default="linear", kw_only=True)

    @functools.cached_property
    def _chances(self) -> Floats:
        return np.array([self.p, self.p_rotate, self.p_scale])

    @functools.cached_property
    def _scaled_axes(self) -> Flags:
        return np.array([axis in self.scale_axes for axis in SPATIAL])

    @functools.cached_property
    def _size(self) -> Ints:
        return np.array([self.size])

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        chances = rng.uniform(3) < self._chances
        applies = chances[:, :1]
        if self.p < 1:
            chances = chances & applies
        scales = chances[:, 2:] if len(self.scale_axes) == 3 else chances[:, 2:] & self._scaled_axes
        if type(self.degrees) is str:
            degrees = _uniform_degrees(rng, grid.shape)
        else:
            degrees = sample_axes(self.degrees, rng, 0.0, True)
        params = {
            "degrees": np.where(chances[:, 1:2], degrees, 0.0),
            "scale": np.where(scales, sample_axes(self.scale, rng, 1.0, False), 1.0),
        }
        for name, parameter in (("shear", self.shear), ("shift", self.shift)):
            if parameter != 0:
                params[name] = np.where(applies, sample_axes(parameter, rng, 0.0, True), 0.0)
        return params

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        shape, degrees, scale = grid.shape, params["degrees"], params["scale"]
        shear, shift = params.get("shear"), params.get("shift")
        size = shape if self.size is None else self._size
        if has_flat_axis := 1 in shape.ravel().tolist():  # along which nothing may move
            free, next_free = shape > 1, np.roll(shape > 1, -1, 1)
            degrees, scale = degrees * (next_free & np.roll(free, 1, 1)), np.where(free, scale, 1.0)
            shear = None if shear is None else shear * (free & next_free)
            shift = None if shift is None else shift * free
        offset = centre_cut(shape, size)
        changed = np.logical_or(degrees, scale != 1)
        changed = changed if shear is None else np.logical_or(changed, shear)
        if not np.count_nonzero(changed):
            matrix = axis_map(None, offset if shift is None else offset + shift)
            return Move(matrix, size, grid.spacing, shift is None)
        linear = rotation(degrees)
        if shear is not None:  # each axis gains that much of the next, and W of D
            shearing = np.tile(np.eye(3), (len(linear), 1, 1))
            shearing[:, [0, 1, 2], [1, 2, 0]] = shear
            linear = linear @ shearing
        linear *= scale[:, None]
        if self.use_spacing and grid.spacing is not None:
            linear *= grid.spacing[:, None] / grid.spacing[:, :, None]
        centred = (shape - 1 - (linear @ (size - 1)[:, :, None])[:, :, 0]) / 2
        moved = np.logical_or.reduce(changed, 1, keepdims=True)
        offset = np.where(moved & free if has_flat_axis else moved, centred, offset)
        matrix = axis_map(None, offset if shift is None else offset + shift)
        matrix[:, :3, :3] = linear
        return Move(matrix, size, grid.spacing, False)

    def _lower(self) -> ResampleOp:
        traits = {"interpolation": self.interpolation, "fixes_size": self.size is not None}
        return self._bordered_op(self._move, frame=Frame.CENTRED, **traits)


class RandomElastic(Bordered):
    """Displaces voxels by a cubic B-spline with `grid` control points along each axis.

    Each point moves by up to `magnitude` voxels along each axis, and no voxel moves further.
    With a `unit` such as "mm", `magnitude` is a length, and the batch needs a spacing. Nothing
    moves along an axis of one voxel.
    """

    magnitude: RandomByAxis = setting(RandomByAxisReader(NOT_NEGATIVE))
    grid: Size = setting(triple(whole(4, 32)), default=7)
    p: float = setting(PROBABILITY, default=1, kw_only=True)
    interpolation: str = setting(read_interpolation, default="linear", kw_only=True)
    unit: str = setting(
        functools.partial(read_unit, others=("voxel",)), default="voxel", kw_only=True
    )

    @property
    def _chance(self) -> float:
        return self.p

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        magnitude = sample_axes(self.magnitude, rng, 0.0, False)
        if self.unit != "voxel":
            if grid.spacing is None:
                raise ArgumentError(
                    f"unit={self.unit!r} needs the input's spacing: pass Volumes, files or spacing="
                )
            magnitude = magnitude * MILLIMETRES[self.unit] / grid.spacing
        sides: Any = self.grid
        points = rng.uniform(*sides, 3)
        # As layers, so that NumPy's inner loop is longer than three.
        layers = points.reshape(rng.count, sides[0], sides[1] * sides[2] * 3)
        layers -= 0.5
        layers *= np.tile(2 * magnitude, sides[1] * sides[2])[:, None]
        return {"points": points}

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        return Move(IDENTITY, grid.shape, grid.spacing)

    def _lower(self) -> ResampleOp:
        return self._bordered_op(self._move, interpolation=self.interpolation, grid=self.grid)
