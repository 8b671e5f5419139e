"""Steps that change each voxel of an image on its own."""

import abc
from dataclasses import replace
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.pointwise import stages
from rpp3d.kernels.pointwise.stages import Stage
from rpp3d.program.domains import (
    CLIP_BOUND,
    FINITE,
    GAMMA_EXPONENT,
    NOISE_STD,
    NORMALIZE_STD,
    NOT_NEGATIVE,
    Domain,
)
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.program.ops import StageOp
from rpp3d.transforms.distributions import (
    Random,
    RandomByAxis,
    RandomByAxisReader,
    RandomReader,
    sample,
    sample_axes,
)
from rpp3d.transforms.fields import Numbers, flag, one_or_each, optional, whole
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import GivenStatistics, Intensity

ByChannel = Numbers | None


class _ByChannel(Intensity, internal=True):
    """A step whose arguments are not random, and may have a value for each channel."""

    @property
    @abc.abstractmethod
    def _given(self) -> dict[str, ByChannel]: ...

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        for name, value in self._given.items():
            if type(value) is tuple and len(value) != grid.channels:
                raise ArgumentError(f"{name} has {len(value)} values, for {grid.channels} channels")
        return super()._draw(rng, grid)

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        largest = FINITE.high  # keeps a recorded draw within JSON's numbers
        return {
            name: np.array(value, float, ndmin=2).clip(-largest, largest).repeat(rng.count, 0)
            for name, value in self._given.items()
            if value is not None
        }

    def _lower(self) -> StageOp:
        has_lists = any(type(value) is tuple for value in self._given.values())
        counts = has_lists or self.p_channel < 1
        return replace(super()._lower(), counts_channels=counts, lists_channels=has_lists)


class Normalize(_ByChannel):
    """As `rpp3d.normalize`. `mean` and `std` are not random: a list has one for each channel."""

    mean: ByChannel = setting(optional(one_or_each(FINITE)), default=None)
    std: ByChannel = setting(optional(one_or_each(NORMALIZE_STD)), default=None)
    nonzero: bool = setting(flag, default=False, kw_only=True)

    @property
    def _given(self) -> dict[str, ByChannel]:
        return {"mean": self.mean, "std": self.std}

    def _domains(self) -> dict[str, Domain]:
        return {"std": NORMALIZE_STD}

    def _with_given_statistics(self) -> GivenStatistics | None:
        if not (names := [name for name, value in self._given.items() if value is None]):
            return None
        ones: Any = dict.fromkeys(names, 1)
        return GivenStatistics(replace(self, **ones), names, self.nonzero, self.keys)

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [stages.standardize(params.get("mean"), params.get("std"), self.nonzero)]


class Clip(_ByChannel):
    """As `rpp3d.clip`. The bounds are not random: a list has one for each channel."""

    low: ByChannel = setting(optional(one_or_each(CLIP_BOUND)), default=None)
    high: ByChannel = setting(optional(one_or_each(CLIP_BOUND)), default=None)

    def _check(self) -> None:
        if self.low is None or self.high is None:
            return
        low, high = np.array(self.low), np.array(self.high)
        if (low.ndim and high.ndim and low.size != high.size) or (low > high).any():
            raise ArgumentError(
                f"low is {self.low} and high {self.high}; each low needs a high above it"
            )

    @property
    def _given(self) -> dict[str, ByChannel]:
        return {"low": self.low, "high": self.high}

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [stages.clip(params.get("low", -np.inf), params.get("high", np.inf))]


class Brightness(Intensity):
    """Multiplies by `factor`."""

    factor: Random = setting(RandomReader(FINITE))

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [stages.scale_shift(params["factor"], 0)]


class Shift(Intensity):
    """Adds `offset`."""

    offset: Random = setting(RandomReader(FINITE))

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [stages.scale_shift(1, params["offset"])]


class Contrast(Intensity):
    """As `rpp3d.contrast`."""

    factor: Random = setting(RandomReader(FINITE))

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [stages.contrast(params["factor"])]


class Gamma(Intensity):
    """As `rpp3d.gamma`."""

    exponent: Random = setting(RandomReader(GAMMA_EXPONENT))
    keep_stats: bool = setting(flag, default=False, kw_only=True)
    invert: bool = setting(flag, default=False, kw_only=True)

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        curve = stages.gamma(params["exponent"], self.invert)
        return [curve, stages.RESTORE_STATISTICS] if self.keep_stats else [curve]


class _Noise(Intensity, internal=True):
    std: Random = setting(RandomReader(NOISE_STD))

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        return {"seed": rng.integers(2**53, 1), **super()._parameters(rng, columns, grid)}


class GaussianNoise(_Noise):
    """As `rpp3d.gaussian_noise`."""

    mean: Random = setting(RandomReader(FINITE), default=0, kw_only=True)

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        seeds = params["seed"][:, 0].view(np.uint64)
        return [stages.gaussian_noise(seeds, params["std"], params["mean"])]


class RicianNoise(_Noise):
    """The magnitude of x + a + bi, where a and b are normal with `std`."""

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [stages.rician_noise(params["seed"][:, 0].view(np.uint64), params["std"])]


class BiasField(Intensity):
    """Multiplies by e to a cubic of the coordinates, which run from −1 to 1.

    The cubic has no constant term, and its other coefficients lie evenly within ±`strength`.
    """

    strength: Random = setting(RandomReader(NOT_NEGATIVE), default=0.2)

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        strength = sample(self.strength, rng, columns, 1)
        coefficients = (2 * rng.uniform(columns, stages.BIAS_TERMS) - 1) * strength
        coefficients[:, :, 0] = 0
        return {"coefficients": coefficients}

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [stages.bias_field(shape, params["coefficients"])]


class Cutout(Intensity):
    """Sets `count` boxes inside the volume to `fill`. Each side is drawn from `size`, in voxels.

    An axis that a mapping leaves out is covered whole.
    """

    size: RandomByAxis = setting(RandomByAxisReader(NOT_NEGATIVE))
    count: int = setting(whole(1, 16), default=1)
    fill: Random = setting(RandomReader(FINITE), default=0, kw_only=True)

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        shape = grid.shape[:, None, None]
        size = sample_axes(self.size, rng, np.inf, True, columns, self.count)
        sides = np.minimum(np.rint(size), shape).astype(np.int64)
        start = rng.integers(shape - sides + 1, columns, self.count, 3)
        return {"start": start, "size": sides, "fill": sample(self.fill, rng, columns)}

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        start, size = params["start"], params["size"]
        return [
            stages.cutout(start[:, :, k], size[:, :, k], params["fill"]) for k in range(self.count)
        ]
