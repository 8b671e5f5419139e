"""Steps that turn, scale and deform a volume, and so interpolate."""

from __future__ import annotations

import functools
from typing import Any, Literal

import numpy as np

from rpp3d.errors import ArgumentError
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
)
from rpp3d.program.ops import Frame, ResampleOp
from rpp3d.transforms.distributions import RandomByAxis, RandomByAxisReader, sample_axes
from rpp3d.transforms.fields import (
    flag,
    letters,
    one_of,
    optional,
    read_interpolation,
    read_size,
    triple,
    whole,
)
from rpp3d.transforms.flips import RandomFlip as RandomFlip  # released pickles look for it here
from rpp3d.transforms.flips import RandomRot90 as RandomRot90
from rpp3d.transforms.flips import RandomTranspose as RandomTranspose
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Bordered, Occasional
from rpp3d.transforms.types import ImageInterpolation, Size


def _turn_parts() -> Floats:
    """Gives the (27, 9) matrix that makes R from the products of each angle's 1, cosine and sine.

    That works because a turn about one axis is linear in those three.
    """
    parts = np.zeros((3, 3, 3, 3))
    for axis, (fixed, cosine, sine) in enumerate(parts):
        a, b = (axis + 1) % 3, (axis + 2) % 3
        fixed[axis, axis] = cosine[a, a] = cosine[b, b] = sine[b, a] = 1
        sine[a, b] = -1
    return np.asarray(np.einsum("kab,jbc,icd->ijkad", parts[2], parts[1], parts[0]).reshape(27, 9))


_TURN_PARTS = _turn_parts()


def rotation(degrees: Floats) -> Floats:
    """Gives the (N,3,3) matrices R_W · R_H · R_D, from (N,3) angles about D, H and W."""
    angles, terms = np.radians(degrees), np.ones((len(degrees), 3, 3))
    terms[:, :, 1], terms[:, :, 2] = np.cos(angles), np.sin(angles)
    products = terms[:, 0, :, None, None] * terms[:, 1, None, :, None] * terms[:, 2, None, None]
    return (products.reshape(-1, 1, 27) @ _TURN_PARTS).reshape(-1, 3, 3)


class _DegreesReader(RandomByAxisReader):
    def __call__(self, value: Any, argument: str) -> Any:
        return (one_of(["uniform"]) if type(value) is str else super().__call__)(value, argument)


def _uniform_degrees(rng: StepRng, shape: Ints) -> Floats:
    """Draws angles under which all rotations are equally likely.

    The sine of the angle about H is uniform. For a single slice across H, which can only turn by
    that angle, the angle itself is.
    """
    degrees = 360 * rng.uniform(3) - 180
    middle = degrees[:, 1]
    degrees[:, 1] = np.where(shape[:, 1] == 1, middle, np.degrees(np.arcsin(middle / 180)))
    return degrees


class RandomAffine(Bordered):
    """Rotates, scales, shears and shifts a sample about its centre.

    The output voxel o reads the input at the position

        R_W · R_H · R_D · shear · scale · (o − output's centre) + input's centre + shift

    where R_D, R_H and R_W rotate about each axis, and the centre of n voxels is (n − 1) / 2. This
    maps the output to the input, so the content moves the opposite way: a scale above 1 shrinks it.
    Nothing moves along an axis of one voxel, so a single slice stays in its plane.

    Args:
        degrees: The angles about D, H and W, random by axis. Given one range, each axis draws its
            own angle. Positive angles turn the content from W towards H, from D towards W, and from
            H towards D, so 90 about D equals `RandomRot90("HW", -1)`. With "uniform", all rotations
            in space are equally likely.
        scale: The scale, random by axis. Given one range, all axes share one value.
        shear: The shear, random by axis. The position that is read along D, H and W gains that much
            of H, W and D. Given one range, each axis draws its own value.
        shift: The shift in voxels, random by axis. A positive one moves the content towards lower
            indices. Given one range, each axis draws its own value.
        p: The probability that the step applies to a sample.
        p_rotate, p_scale: The probabilities that such a sample is rotated, and that it is scaled.
        scale_axes: The letters of the axes that are scaled.
        size: The size of the output, which by default is that of the input. A sample that is not
            rotated, scaled or sheared is cut to it as by `CenterCrop`, and then shifted.
        use_spacing: Whether the matrix acts on millimetres where the batch has a spacing, so that a
            rotation is rigid even if voxels are not cubes.
        interpolation: How images are interpolated: "linear", "nearest" or "cubic".
        border, fill: What lies outside the volume; see `help(rpp3d.transforms)`.

    >>> x = np.array([[[1, 2], [3, 4]]], np.float32)
    >>> rpp3d.Pipeline([T.RandomAffine(degrees={"D": 90})])(x).tolist()
    [[[3.0, 1.0], [4.0, 2.0]]]
    >>> rpp3d.Pipeline([T.RandomAffine(shift={"W": 0.5}, border="edge")])(x).tolist()
    [[[1.5, 2.0], [3.5, 4.0]]]
    """

    degrees: RandomByAxis | Literal["uniform"] = setting(_DegreesReader(FINITE), default=0)
    scale: RandomByAxis = setting(RandomByAxisReader(POSITIVE), default=1)
    shear: RandomByAxis = setting(RandomByAxisReader(FINITE), default=0)
    shift: RandomByAxis = setting(RandomByAxisReader(FINITE), default=0)
    p: float = setting(PROBABILITY, default=1, kw_only=True)
    p_rotate: float = setting(PROBABILITY, default=1, kw_only=True)
    p_scale: float = setting(PROBABILITY, default=1, kw_only=True)
    scale_axes: str = setting(letters, default=SPATIAL, kw_only=True)
    size: Size | None = setting(optional(read_size), default=None, kw_only=True)
    use_spacing: bool = setting(flag, default=True, kw_only=True)
    interpolation: ImageInterpolation = setting(read_interpolation, default="linear", kw_only=True)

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


class RandomElastic(Occasional, Bordered):
    """Deforms a sample by a smooth random field of displacements.

    The field is a cubic B-spline. Each of its control points moves uniformly within ±`magnitude`
    along each axis, and no voxel moves further than that. Nothing moves along an axis of one voxel.

    Args:
        magnitude: The largest displacement, random by axis. Given one range, all axes share one
            value.
        grid: The number of control points along each axis, from 4 to 32. More give finer ripples.
        unit: The unit of `magnitude`: "voxel", or one of the lengths that `Resample` takes, such as
            "mm". A length needs a batch with a spacing.
        interpolation: How images are interpolated: "linear", "nearest" or "cubic".
        border, fill: What lies outside the volume; see `help(rpp3d.transforms)`.
        p: The probability that the step applies to a sample.

    >>> ramp = np.arange(6, dtype=np.float32).reshape(1, 1, 6)
    >>> pipe = rpp3d.Pipeline([T.RandomElastic(2, grid=4, border="edge")], seed=0)
    >>> [round(value, 1) for value in pipe(ramp).ravel().tolist()]  # where each voxel was read
    [0.5, 1.3, 2.1, 3.0, 3.9, 4.8]
    """

    magnitude: RandomByAxis = setting(RandomByAxisReader(NOT_NEGATIVE))
    grid: Size = setting(triple(whole(4, 32)), default=7)
    interpolation: ImageInterpolation = setting(read_interpolation, default="linear", kw_only=True)
    unit: str = setting(
        functools.partial(read_unit, others=("voxel",)), default="voxel", kw_only=True
    )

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
