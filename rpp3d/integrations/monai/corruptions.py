"""Entries for the transforms that ring, take medians, sharpen and spoil boxes, and their steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Ints
from rpp3d.integrations.monai.base_steps import by_axis, or_own, read_sizes
from rpp3d.integrations.monai.intensity import common_arguments
from rpp3d.integrations.monai.intensity_steps import GaussianSmooth
from rpp3d.integrations.monai.table import Recipe, entry
from rpp3d.integrations.monai.utility import casts
from rpp3d.kernels.filter.neighbours import MAX_SIZE
from rpp3d.kernels.pointwise import stages
from rpp3d.kernels.pointwise.stages import Stage
from rpp3d.program.blended import blended
from rpp3d.program.domains import BLUR_SIGMA, FINITE
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.transforms.cutout import MOST_FILLED, Cutout
from rpp3d.transforms.distributions import (
    Random,
    RandomByAxis,
    RandomByAxisReader,
    RandomReader,
    highest,
    sample,
    sample_axes,
)
from rpp3d.transforms.fields import is_sequence, letters, optional, whole
from rpp3d.transforms.filters import Median
from rpp3d.transforms.k_space import Gibbs
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Step


class GibbsNoise(Gibbs):
    """Loses the mean too, where its sphere is too small to hold any bin of k-space."""

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        radius = (1 - params["alpha"]) * shape.max(axis=1, keepdims=True) / np.sqrt(2)
        nearest = np.sqrt((shape % 2 == 0).sum(axis=1, keepdims=True)) / 2
        return [*super()._stages(params, shape), stages.scale_shift(nearest <= radius, 0)]


class GaussianSharpen(GaussianSmooth):
    """Smooths by `sigma`, and adds `alpha` times what a second smoothing by `sigma2` would take.

    Along the axes that are `tied`, the second σ is drawn between `sigma2` and the first.
    """

    sigma2: RandomByAxis = setting(RandomByAxisReader(BLUR_SIGMA))
    alpha: Random = setting(RandomReader(FINITE))
    tied: str = setting(letters, default="")

    def _check(self) -> None:
        super()._check()
        GaussianSmooth(self.sigma2)

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        params = super()._parameters(rng, columns, grid)
        second = sample_axes(self.sigma2, rng, 0.0, True, columns)
        if self.tied:
            shares = rng.uniform(columns, 3) * [axis in self.tied for axis in SPATIAL]
            second = second + shares * (params["sigma"] - second)
        alpha = sample(self.alpha, rng, columns)
        return params | {"sigma2": second, "alpha": alpha}

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        widest = max(highest(self.sigma2), highest(self.sigma) * bool(self.tied))
        second = self._smoothing(params["sigma2"], widest)
        detail = blended([second], stages.scale_shift(0, -params["alpha"]))
        return [*super()._stages(params, shape), detail]


class RandCoarseTransform(Cutout):
    """Has boxes of `spatial_size`, and its noise spans the range of all channels together.

    With `max_spatial_size`, each box's sides lie between those of the box before it and that.
    """

    spatial_size: Sequence[int] = setting(read_sizes, kw_only=True)
    max_spatial_size: Sequence[int] | None = setting(optional(read_sizes), kw_only=True)

    def _check_grid(self, grid: GridInfo) -> None:
        least, most = self._limits(grid.shape)
        if (least > most).any():
            raise ArgumentError("spatial_size is larger than max_spatial_size, or than the volume")

    def _limits(self, shape: Ints) -> tuple[Ints, Ints]:
        most = self.max_spatial_size or self.spatial_size
        return or_own(self.spatial_size, shape), or_own(most, shape)

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        params, shape = super()._parameters(rng, columns, grid), grid.shape[:, None, None]
        sides, most = self._limits(shape)
        if self.max_spatial_size:
            grown = [sides]
            for _ in range(self._most):
                grown.append(grown[-1] + rng.integers(most - grown[-1] + 1, columns, 1, 3))
            sides = np.concatenate(grown[1:], 2)
        sides = np.minimum(sides, shape) * (params["size"] > 0)  # beyond the count, boxes are empty
        start = rng.integers(shape - sides + 1, columns, self._most, 3)
        return params | {"start": start, "size": sides}

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        (filling,) = super()._stages(params, shape)
        return [stages.pooled(filling) if filling.kind.statistics else filling]


def _as_float32(transform: Any, inner: Any, recipe: Recipe) -> dict[str, Any]:
    """The `keys` and the chance of a filter, whose results MONAI makes float32."""
    common = common_arguments(transform, inner, recipe)
    recipe.cast(common["keys"], "float32")
    return common


@entry("GibbsNoised", "RandGibbsNoised")
def _gibbs(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.transform if hasattr(transform, "transform") else transform.rand_gibbs_noise
    common = common_arguments(transform, inner, recipe)
    # An FFT keeps float64, and makes all else float32.
    narrow = [key for key in common["keys"] if recipe.dtypes.get(key) not in (None, "float64")]
    recipe.cast(narrow, "float32")
    return [GibbsNoise(inner.alpha, **common)]


@entry("MedianSmoothd")
def _median(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.converter
    radii = by_axis(whole(0, MAX_SIZE // 2))(inner.radius, "radius")
    size = {axis: 2 * radius + 1 for axis, radius in zip(SPATIAL, radii, strict=True)}
    return [Median(size, border="edge", **_as_float32(transform, inner, recipe))]


def _sharpening(
    transform: Any, inner: Any, recipe: Recipe, sigmas: Sequence[Any], alpha: Any, tied: str = ""
) -> list[Step]:
    recipe.require(inner.approx.lower() == "erf", "approx", inner.approx)
    first, second = (dict(zip(SPATIAL, sigma, strict=True)) for sigma in sigmas)
    return [GaussianSharpen(first, second, alpha, tied, **_as_float32(transform, inner, recipe))]


@entry("GaussianSharpend")
def _sharpen(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.converter
    sigmas = [by_axis(BLUR_SIGMA)(getattr(inner, name), name) for name in ("sigma1", "sigma2")]
    return _sharpening(transform, inner, recipe, sigmas, inner.alpha)


@entry("RandGaussianSharpend")
def _random_sharpen(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.rand_sharpen
    first = [sorted(getattr(inner, f"sigma1_{axis}")) for axis in "xyz"]
    given = [getattr(inner, f"sigma2_{axis}") for axis in "xyz"]
    second = [sorted(value) if is_sequence(value) else value for value in given]
    tied = "".join(a for a, value in zip(SPATIAL, given, strict=True) if not is_sequence(value))
    return _sharpening(transform, inner, recipe, [first, second], sorted(inner.alpha), tied)


def _boxes(transform: Any, inner: Any, recipe: Recipe, **filling: Any) -> list[Step]:
    count = inner.holes if inner.max_holes is None else (inner.holes, inner.max_holes)
    sizes = {"spatial_size": inner.spatial_size, "max_spatial_size": inner.max_spatial_size}
    common = common_arguments(transform, inner, recipe)
    return [RandCoarseTransform(1, count, **sizes, **filling, **common)]


@entry("RandCoarseDropoutd")
def _dropout(transform: Any, recipe: Recipe) -> list[Step]:
    inner, fill = transform.dropper, transform.dropper.fill_value
    name = "holes" if inner.max_holes is None else "max_holes"
    if (most := getattr(inner, name)) > MOST_FILLED:
        raise ArgumentError(f"{name}={most} has no equivalent; the limit is {MOST_FILLED}")
    ends = sorted(fill) if isinstance(fill, list | tuple) else None
    fill = "noise" if ends or fill is None else FINITE(fill, "fill_value")
    steps = _boxes(
        transform, inner, recipe, fill=fill, noise_range=ends, invert=not inner.dropout_holes
    )
    # MONAI writes into an array of the key's own dtype, which may cut fractions off.
    return steps + casts({key: recipe.dtypes.get(key) for key in recipe.keys(transform)}, recipe)


@entry("RandCoarseShuffled")
def _shuffle(transform: Any, recipe: Recipe) -> list[Step]:
    return _boxes(transform, transform.shuffle, recipe, fill="shuffle")
