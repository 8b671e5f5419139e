"""Steps that mix each voxel of an image with its neighbours."""

import functools
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.copy.gather import BORDERS
from rpp3d.kernels.filter import blur, low_resolution
from rpp3d.kernels.pointwise.stages import Stage, stencil
from rpp3d.program.domains import BLUR_SIGMA, FINITE, NOT_NEGATIVE, RESOLUTION_SCALE
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.transforms.distributions import RandomByAxis, RandomByAxisReader, highest, sample_axes
from rpp3d.transforms.fields import flag, letters, one_of
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Intensity


class GaussianBlur(Intensity):
    """As `rpp3d.gaussian_blur`, out to a radius of ⌊truncate · σ + rounding⌋.

    One range gives all axes the same σ, or with `per_axis` each its own.
    """

    sigma: RandomByAxis = setting(RandomByAxisReader(BLUR_SIGMA))
    per_axis: bool = setting(flag, default=False, kw_only=True)
    truncate: float = setting(NOT_NEGATIVE, default=3, kw_only=True)
    rounding: float = setting(NOT_NEGATIVE, default=0.5, kw_only=True)
    border: str = setting(one_of(BORDERS), default="reflect", kw_only=True)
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
    """As `rpp3d.low_resolution`. One range gives the same `scale` to all of `axes`."""

    scale: RandomByAxis = setting(RandomByAxisReader(RESOLUTION_SCALE))
    axes: str = setting(letters, default=SPATIAL, kw_only=True)

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        scale = sample_axes(self.scale, rng, 1.0, False, columns)
        if len(self.axes) < 3:
            scale = np.where([axis in self.axes for axis in SPATIAL], scale, 1.0)
        return {"scale": scale}

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [stencil(low_resolution.LowResolution, (), params["scale"])]
