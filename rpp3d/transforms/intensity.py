"""Steps that change each voxel of an image on its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Floats
from rpp3d.kernels.pointwise import stages
from rpp3d.kernels.pointwise.stages import Stage
from rpp3d.transforms.distributions import (
    Random,
    RandomByAxis,
    random,
    random_by_axis,
    sample,
    sample_axes,
)
from rpp3d.transforms.fields import (
    EXTENDED,
    FINITE,
    NOT_NEGATIVE,
    POSITIVE,
    Numbers,
    flag,
    one_or_each,
    optional,
    whole,
)
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import GridInfo, Intensity, StepParams

ByChannel = Numbers | None


def _by_channel(value: Any, argument: str, rng: StepRng, grid: GridInfo) -> Floats:
    """A fixed value, or one for each channel, in the form of a drawn one."""
    row = np.array(value, float, ndmin=2)
    if type(value) is tuple and len(value) != grid.channels:
        raise ArgumentError(f"{argument} has {len(value)} values, for {grid.channels} channels")
    return row.repeat(rng.count, 0)


class Normalize(Intensity):
    """As `rpp3d.normalize`. `mean` and `std` are not random: a list has one for each channel."""

    mean: ByChannel = setting(optional(one_or_each(FINITE)), default=None)
    std: ByChannel = setting(optional(one_or_each(POSITIVE)), default=None)
    nonzero: bool = setting(flag, default=False, kw_only=True)

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        given = {"mean": self.mean, "std": self.std}
        return {k: _by_channel(v, k, rng, grid) for k, v in given.items() if v is not None}

    def _actions(self, drawn: StepParams, shape: Sequence[int]) -> list[Stage]:
        return [stages.standardize(drawn.get("mean"), drawn.get("std"), self.nonzero)]


class Clip(Intensity):
    """As `rpp3d.clip`. The bounds are not random: a list has one for each channel."""

    low: ByChannel = setting(optional(one_or_each(EXTENDED)), default=None)
    high: ByChannel = setting(optional(one_or_each(EXTENDED)), default=None)

    def _check(self) -> None:
        if self.low is None or self.high is None:
            return
        low, high = np.array(self.low), np.array(self.high)
        if (low.ndim and high.ndim and low.size != high.size) or (low > high).any():
            raise ArgumentError(
                f"low is {self.low} and high {self.high}; each low needs a high above it"
            )

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        given = {"low": self.low, "high": self.high}
        largest = FINITE.high  # keeps a recorded draw within JSON's numbers
        return {
            k: _by_channel(v, k, rng, grid).clip(-largest, largest)
            for k, v in given.items()
            if v is not None
        }

    def _actions(self, drawn: StepParams, shape: Sequence[int]) -> list[Stage]:
        return [stages.clip(drawn.get("low", -np.inf), drawn.get("high", np.inf))]


class Brightness(Intensity):
    """Multiplies by `factor`."""

    factor: Random = setting(random(FINITE))

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        return {"factor": sample(self.factor, rng, columns)}

    def _actions(self, drawn: StepParams, shape: Sequence[int]) -> list[Stage]:
        return [stages.scale_shift(drawn["factor"], 0)]


class Shift(Intensity):
    """Adds `offset`."""

    offset: Random = setting(random(FINITE))

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        return {"offset": sample(self.offset, rng, columns)}

    def _actions(self, drawn: StepParams, shape: Sequence[int]) -> list[Stage]:
        return [stages.scale_shift(1, drawn["offset"])]


class Contrast(Intensity):
    """As `rpp3d.contrast`."""

    factor: Random = setting(random(FINITE))

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        return {"factor": sample(self.factor, rng, columns)}

    def _actions(self, drawn: StepParams, shape: Sequence[int]) -> list[Stage]:
        return [stages.contrast(drawn["factor"])]


class Gamma(Intensity):
    """As `rpp3d.gamma`."""

    exponent: Random = setting(random(POSITIVE))
    keep_stats: bool = setting(flag, default=False, kw_only=True)
    invert: bool = setting(flag, default=False, kw_only=True)

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        return {"exponent": sample(self.exponent, rng, columns)}

    def _actions(self, drawn: StepParams, shape: Sequence[int]) -> list[Stage]:
        curve = stages.gamma(drawn["exponent"], self.invert)
        return [curve, stages.RESTORE_STATISTICS] if self.keep_stats else [curve]


class _Noise(Intensity):
    std: Random = setting(random(NOT_NEGATIVE))

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        return {"seed": rng.integers(2**53, 1), "std": sample(self.std, rng, columns)}


class GaussianNoise(_Noise):
    """As `rpp3d.gaussian_noise`."""

    mean: Random = setting(random(FINITE), default=0, kw_only=True)

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        return super()._parameters(rng, columns, grid) | {"mean": sample(self.mean, rng, columns)}

    def _actions(self, drawn: StepParams, shape: Sequence[int]) -> list[Stage]:
        seeds = drawn["seed"][:, 0].view(np.uint64)
        return [stages.gaussian_noise(seeds, drawn["std"], drawn["mean"])]


class RicianNoise(_Noise):
    """The magnitude of x + a + bi, where a and b are normal with `std`."""

    def _actions(self, drawn: StepParams, shape: Sequence[int]) -> list[Stage]:
        return [stages.rician_noise(drawn["seed"][:, 0].view(np.uint64), drawn["std"])]


class BiasField(Intensity):
    """Multiplies by e to a cubic of the coordinates, which run from −1 to 1.

    The cubic has no constant term, and its other coefficients lie evenly within ±`strength`.
    """

    strength: Random = setting(random(NOT_NEGATIVE), default=0.2)

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        strength = sample(self.strength, rng, columns, 1)
        coefficients = (2 * rng.uniform(columns, stages.BIAS_TERMS) - 1) * strength
        coefficients[:, :, 0] = 0
        return {"coefficients": coefficients}

    def _actions(self, drawn: StepParams, shape: Sequence[int]) -> list[Stage]:
        return [stages.bias_field(shape, drawn["coefficients"])]


class Cutout(Intensity):
    """Sets `count` boxes inside the volume to `fill`. Each side is drawn from `size`, in voxels.

    An axis that a mapping leaves out is covered whole.
    """

    size: RandomByAxis = setting(random_by_axis(NOT_NEGATIVE))
    count: int = setting(whole(1, 16), default=1)
    fill: Random = setting(random(FINITE), default=0, kw_only=True)

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        shape = grid.shape[:, None, None]
        size = sample_axes(self.size, rng, np.inf, True, columns, self.count)
        sides = np.minimum(np.rint(size), shape).astype(np.int64)
        start = rng.integers(shape - sides + 1, columns, self.count, 3)
        return {"start": start, "size": sides, "fill": sample(self.fill, rng, columns)}

    def _actions(self, drawn: StepParams, shape: Sequence[int]) -> list[Stage]:
        start, size = drawn["start"], drawn["size"]
        return [
            stages.cutout(start[:, :, k], size[:, :, k], drawn["fill"]) for k in range(self.count)
        ]
