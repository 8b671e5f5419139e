"""Steps that mix each voxel of an image with its neighbours."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rpp3d.arrays.spec import Spec
from rpp3d.errors import ArgumentError
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.kernels.copy.gather import BORDERS
from rpp3d.kernels.filter import blur, low_resolution
from rpp3d.kernels.passes import Epilogue, Pass
from rpp3d.transforms.distributions import RandomByAxis, highest, random_by_axis, sample_axes
from rpp3d.transforms.fields import FINITE, FRACTION, NOT_NEGATIVE, flag, letters, one_of
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Filter, GridInfo, Intensity, StepParams


class GaussianBlur(Intensity):
    """As `rpp3d.gaussian_blur`, out to a radius of ⌊truncate · σ + rounding⌋.

    One range gives all axes the same σ, or with `per_axis` each its own.
    """

    sigma: RandomByAxis = setting(random_by_axis(NOT_NEGATIVE))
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

    def _plan(self, src: Spec, dst: Spec, epilogue: Epilogue) -> Pass:
        most = int(self._radius(highest(self.sigma)))
        return blur.Blur(src, dst, epilogue, most, self.border, self.fill)

    def _actions(self, drawn: StepParams, shape: Sequence[int]) -> list[Filter]:
        sigma = drawn["sigma"]
        radius = np.minimum(self._radius(sigma), 2.0**62)  # an edited draw may hold any sigma
        return [Filter(self._plan, (sigma, radius.astype(np.int64)))]


class LowResolution(Intensity):
    """As `rpp3d.low_resolution`. One range gives the same `scale` to all of `axes`."""

    scale: RandomByAxis = setting(random_by_axis(FRACTION))
    axes: str = setting(letters, default=SPATIAL, kw_only=True)

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        scale = sample_axes(self.scale, rng, 1.0, False, columns)
        return {"scale": np.where([axis in self.axes for axis in SPATIAL], scale, 1.0)}

    def _actions(self, drawn: StepParams, shape: Sequence[int]) -> list[Filter]:
        return [Filter(low_resolution.LowResolution, (drawn["scale"],))]
