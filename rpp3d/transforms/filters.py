"""Steps that mix each voxel of an image with its neighbours."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.copy.gather import BORDERS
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
from rpp3d.transforms.fields import flag, keyed, letters, one_of, optional
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Intensity

_SIGMA_OF_SLICE = 0.75  # of its thickness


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
    """As `rpp3d.low_resolution`. One range gives the same `scale` to all of `axes`.

    With `thickness`, an axis that shrinks is first blurred, as a scanner's thick slices are. At 0
    a slice is one old voxel thick, and at 1 one new voxel. Its σ is three quarters of that.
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

    `size` is the box's side, from 1 to 15. A range draws one for all axes, and each of its whole
    numbers is equally likely. An axis that a mapping leaves out has the size 1.

    >>> rpp3d.Pipeline([Median({"W": 3})])(np.array([[[1.0, 9, 2, 3]]])).tolist()
    [[[1.0, 2.0, 3.0, 3.0]]]
    """

    size: RandomByAxis = setting(_SizeReader(1, neighbours.MAX_SIZE), default=3)
    border: str = setting(one_of(BORDERS), default="symmetric", kw_only=True)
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
    """Adds `strength` times each voxel's difference from its surroundings, as `rpp3d.sharpen` does.

    That is six times the voxel less its six neighbours, or with `sigma` the voxel less a Gaussian
    blur. One range gives all axes the same σ.

    >>> rpp3d.Pipeline([Sharpen(0.5)])(np.array([[[0.0, 0, 4, 4]]])).tolist()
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
