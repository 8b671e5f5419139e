"""Steps that mix each voxel of an image with its neighbours."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from rpp3d.arrays.types import Border
from rpp3d.errors import ArgumentError
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.filter import blur, low_resolution, neighbours
from rpp3d.kernels.pointwise.stages import Stage, stencil
from rpp3d.ops.filters import UNSHARP_SIGMA, blur_stage, sharpening
from rpp3d.program.domains import (
    BLUR_SIGMA,
    FINITE,
    NOT_NEGATIVE,
    PROBABILITY,
    RESOLUTION_SCALE,
    Domain,
)
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.transforms.distributions import (
    Random,
    RandomByAxis,
    RandomByAxisReader,
    RandomReader,
    RandomWholeReader,
    highest,
    lowest,
    sample,
    sample_axes,
    sample_whole,
)
from rpp3d.transforms.fields import flag, keyed, letters, optional, read_border
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Intensity

_SIGMA_OF_SLICE = 0.75  # of its thickness


class GaussianBlur(Intensity):
    """Blurs an image with a Gaussian, as `rpp3d.gaussian_blur` does.

    Args:
        sigma: The Gaussian's standard deviation σ in voxels, random by axis. Given one range, all
            axes share one value.
        per_axis: Whether each axis draws its own σ from one range.
        truncate, rounding: The filter reaches ⌊truncate · σ + rounding⌋ voxels to each side, which
            may be at most 512.
        border, fill: What lies outside the volume, by the names of `numpy.pad`, and the number that
            lies there for "constant".
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> x = np.array([[[0, 0, 0, 0, 100, 0, 0, 0, 0]]], np.float32)
    >>> rpp3d.Pipeline([T.GaussianBlur(1)])(x).round().tolist()
    [[[0.0, 0.0, 5.0, 24.0, 40.0, 24.0, 5.0, 0.0, 0.0]]]
    """

    sigma: RandomByAxis = setting(RandomByAxisReader(BLUR_SIGMA))
    per_axis: bool = setting(flag, default=False, kw_only=True)
    truncate: float = setting(NOT_NEGATIVE, default=3, kw_only=True)
    rounding: float = setting(NOT_NEGATIVE, default=0.5, kw_only=True)
    border: Border = setting(read_border, default="reflect", kw_only=True)
    fill: float = setting(FINITE, default=0, kw_only=True)

    def _radius(self, sigma: Any) -> Any:
        return np.floor(self.truncate * sigma + self.rounding)

    def _check(self) -> None:
        if (radius := self._radius(highest(self.sigma))) > blur.MAX_RADIUS:
            raise ArgumentError(
                f"sigma reaches a radius of {radius:g}; the limit is {blur.MAX_RADIUS}"
            )

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        return {"sigma": sample_axes(self.sigma, rng, 0.0, self.per_axis, columns)}

    @functools.cached_property
    def _settings(self) -> tuple[int, str, float]:
        return int(self._radius(highest(self.sigma))), self.border, self.fill

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        sigma = params["sigma"]
        radius = np.minimum(self._radius(sigma), 2.0**62)  # an edited draw may hold any sigma
        return [stencil(blur.Blur, self._settings, sigma, radius.astype(np.int64))]


class LowResolution(Intensity):
    """Imitates a coarser scan, as `rpp3d.low_resolution` does.

    An axis of n voxels shrinks to round(n · scale) by taking the nearest voxels, and grows back to
    n by linear interpolation.

    Args:
        scale: The share of voxels that is kept, above 0 and at most 1, random by axis. Given one
            range, all of `axes` share one value.
        axes: The letters of the axes that shrink.
        thickness: If given, an axis that shrinks is first blurred, as a scanner's thick slices are.
            It is random, from 0 for slices that are one old voxel thick to 1 for one new voxel. The
            blur's σ is three quarters of a slice's thickness.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> x = np.array([[[0, 3, 0, 0, 6, 0]]], np.float32)
    >>> rpp3d.Pipeline([T.LowResolution(1 / 3)])(x).round().tolist()  # keeps the 3 and the 6
    [[[3.0, 3.0, 4.0, 5.0, 6.0, 6.0]]]
    """

    scale: RandomByAxis = setting(RandomByAxisReader(RESOLUTION_SCALE))
    axes: str = setting(letters, default=SPATIAL, kw_only=True)
    thickness: Random | None = setting(
        optional(RandomReader(PROBABILITY)), default=None, kw_only=True
    )

    @functools.cached_property
    def _radius(self) -> int:
        return int(3 * _SIGMA_OF_SLICE / min(lowest(self.scale), 1) + 0.5)

    def _check(self) -> None:
        if self.thickness is not None and self._radius > blur.MAX_RADIUS:
            raise ArgumentError(
                f"scale and thickness reach a radius of {self._radius:g}; "
                f"the limit is {blur.MAX_RADIUS}"
            )

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        scale = sample_axes(self.scale, rng, 1.0, False, columns)
        if len(self.axes) < 3:
            scale = np.where([axis in self.axes for axis in SPATIAL], scale, 1.0)
        if self.thickness is None:
            return {"scale": scale}
        voxels = 1 + sample(self.thickness, rng, columns, 3) * (1 / scale - 1)
        return {"scale": scale, "sigma": _SIGMA_OF_SLICE * voxels * (scale < 1)}

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        blurs = [] if self.thickness is None else [blur_stage(params["sigma"], self._radius)]
        return [*blurs, stencil(low_resolution.LowResolution, (), params["scale"])]


class _SizeReader(RandomWholeReader):
    def __call__(self, value: Any, argument: str) -> Any:
        one = super().__call__
        return (keyed(SPATIAL, one) if isinstance(value, Mapping) else one)(value, argument)


class Median(Intensity):
    """Replaces each voxel by the median of a box around it, as `rpp3d.median_filter` does.

    Args:
        size: The side of the box, a whole number from 1 to 15 that is random by axis. Given one
            range, all axes share one value.
        border, fill: What lies outside the volume, by the names of `numpy.pad`, and the number that
            lies there for "constant".
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> x = np.array([[[1, 9, 2, 3]]], np.float32)
    >>> rpp3d.Pipeline([T.Median(3)])(x).tolist()
    [[[1.0, 2.0, 3.0, 3.0]]]
    """

    size: RandomByAxis = setting(_SizeReader(1, neighbours.MAX_SIZE), default=3)
    border: Border = setting(read_border, default="symmetric", kw_only=True)
    fill: float = setting(FINITE, default=0, kw_only=True)

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        if not isinstance(self.size, dict):
            return {"size": sample_whole(self.size, rng, columns, 1).repeat(3, -1)}
        sizes = [sample_whole(self.size.get(axis, 1), rng, columns) for axis in SPATIAL]
        return {"size": np.stack(sizes, -1)}

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        settings = max(round(highest(self.size)), 1), self.border, self.fill
        size = params["size"]
        if self.border != "constant":  # copies of a single slice change no median
            size = np.where(shape[:, None] > 1, size, np.minimum(size, 1))
        return [stencil(neighbours.Median, settings, size)]


class Sharpen(Intensity):
    """Strengthens edges, as `rpp3d.sharpen` does.

    x becomes x + strength · (6x − the sum of its six neighbours). With `sigma` it becomes x +
    strength · (x − blur(x)) instead, which is an unsharp mask.

    Args:
        strength: The random factor of the difference that is added.
        sigma: The σ of the Gaussian blur in voxels, random by axis. Given one range, all axes share
            one value.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> x = np.array([[[0, 0, 4, 4]]], np.float32)
    >>> rpp3d.Pipeline([T.Sharpen(0.5)])(x).tolist()
    [[[0.0, -2.0, 6.0, 4.0]]]
    """

    strength: Random = setting(RandomReader(FINITE), default=0.2)
    sigma: RandomByAxis | None = setting(
        optional(RandomByAxisReader(UNSHARP_SIGMA)), default=None, kw_only=True
    )

    def _domains(self) -> dict[str, Domain]:
        return {"sigma": UNSHARP_SIGMA}

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        params = super()._parameters(rng, columns, grid)
        if self.sigma is not None:
            params["sigma"] = sample_axes(self.sigma, rng, 0.0, False, columns)
        return params

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        widest = 0 if self.sigma is None else highest(self.sigma)
        return [sharpening(params["strength"], params.get("sigma"), widest)]
