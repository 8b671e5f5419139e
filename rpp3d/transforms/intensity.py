"""Steps that change each voxel of an image on its own."""

import abc
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.pointwise import artefact_stages, stages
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
from rpp3d.program.masked_op import MaskedOp
from rpp3d.program.ops import StageOp
from rpp3d.transforms.cutout import Cutout as Cutout  # released pickles look for it here
from rpp3d.transforms.distributions import (
    Random,
    RandomReader,
    sample,
)
from rpp3d.transforms.fields import Numbers, each, flag, one_or_each, optional, text
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import GivenStatistics, Intensity

ByChannel = Numbers | None


class _ByChannel(Intensity, internal=True):
    """A step whose arguments are not random, and may have a value for each channel."""

    @property
    @abc.abstractmethod
    def _given(self) -> dict[str, ByChannel]: ...

    def _check_grid(self, grid: GridInfo) -> None:
        for name, value in self._given.items():
            if type(value) is tuple and len(value) != grid.channels:
                raise ArgumentError(f"{name} has {len(value)} values, for {grid.channels} channels")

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
    """As `rpp3d.normalize`. `mean` and `std` are not random: a list has one for each channel.

    With `mask`, the key of a volume, only the voxels at which that volume is above 0 are measured.
    All voxels are then normalized with what was found there. One channel of a mask serves all.
    """

    mean: ByChannel = setting(optional(one_or_each(FINITE)), default=None)
    std: ByChannel = setting(optional(one_or_each(NORMALIZE_STD)), default=None)
    nonzero: bool = setting(flag, default=False, kw_only=True)
    mask: str | None = setting(optional(text), default=None, kw_only=True)

    def _check(self) -> None:
        if self.mask is not None and self.mean is not None and self.std is not None:
            raise ArgumentError("mask says where to measure, and mean and std are both given")

    @property
    def _given(self) -> dict[str, ByChannel]:
        return {"mean": self.mean, "std": self.std}

    def _domains(self) -> dict[str, Domain]:
        return {"std": NORMALIZE_STD}

    def _with_given_statistics(self) -> GivenStatistics | None:
        names = [name for name, value in self._given.items() if value is None]
        if not names or self.mask is not None:
            return None
        ones: Any = dict.fromkeys(names, 1)
        return GivenStatistics(replace(self, **ones), names, self.nonzero, self.keys)

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [stages.standardize(params.get("mean"), params.get("std"), self.nonzero)]

    def _lower(self) -> StageOp:
        op = super()._lower()
        return op if self.mask is None else MaskedOp.of(op, self.mask)


def _percentiles(value: Any, argument: str) -> tuple[float, ...]:
    given = tuple(each(Domain("from 0 to 100", 0, 100), stages.MAX_LANDMARKS)(value, argument))
    if len(given) < 2 or (np.diff(given) <= 0).any():
        raise ArgumentError(f"{argument} is {value!r}; expected a lower and a higher percentile")
    return given


class Rescale(_ByChannel):
    """Maps two `percentiles` of each channel of each sample to `low` and `high`, along a line.

    If those percentiles are a and b, x becomes low + (x − a) / (b − a) · (high − low).
    With `clip`, values beyond the percentiles stay at `low` and `high`. With `nonzero`, zeros are
    not measured and stay zero. Percentiles that are equal count as 1 apart, so a constant channel
    gives `low`. `low` and `high` are not random: a list has one for each channel.

    With `landmarks`, up to 16 percentiles are each mapped to their own, along straight pieces. That
    is Nyúl's histogram standardization, whose outer pieces go on unless it is to `clip`.

    >>> rpp3d.Pipeline([Rescale(percentiles=(0, 50))])(np.array([[[2, 3, 4, 9, 9]]])).tolist()
    [[[0.0, 0.5, 1.0, 1.0, 1.0]]]
    """

    low: Numbers = setting(one_or_each(FINITE), default=0)
    high: Numbers = setting(one_or_each(FINITE), default=1)
    percentiles: Sequence[float] = setting(_percentiles, default=(0, 100), kw_only=True)
    clip: bool = setting(flag, default=True, kw_only=True)
    nonzero: bool = setting(flag, default=False, kw_only=True)
    landmarks: Sequence[float] | None = setting(optional(each(FINITE)), default=None, kw_only=True)

    def _check(self) -> None:
        _check_order(self.low, self.high)
        if len(self.percentiles) != (len(self.landmarks) if self.landmarks else 2):
            raise ArgumentError(
                f"percentiles is {self.percentiles}; expected a lower and a higher percentile, or "
                "one for each of landmarks"
            )
        if self.landmarks and (self.low, self.high) != (0, 1):
            raise ArgumentError("landmarks take the place of low and high; leave those out")

    @property
    def _given(self) -> dict[str, ByChannel]:
        return {"low": self.low, "high": self.high}

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        if self.landmarks:
            return stages.to_landmarks(self.percentiles, self.landmarks, self.clip, self.nonzero)
        low, high = params["low"], params["high"]
        return [stages.rescale(low, high, self.percentiles, self.clip, self.nonzero)]


def _check_order(low: Numbers, high: Numbers) -> None:
    lows, highs = np.array(low), np.array(high)
    if (lows.ndim and highs.ndim and lows.size != highs.size) or (lows > highs).any():
        raise ArgumentError(f"low is {low} and high {high}; each low needs a high above it")


class Clip(_ByChannel):
    """As `rpp3d.clip`. The bounds are not random: a list has one for each channel."""

    low: ByChannel = setting(optional(one_or_each(CLIP_BOUND)), default=None)
    high: ByChannel = setting(optional(one_or_each(CLIP_BOUND)), default=None)

    def _check(self) -> None:
        if self.low is not None and self.high is not None:
            _check_order(self.low, self.high)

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
    """Scales the distances from the mean by `factor`, and with `clip` stays within the old range.

    >>> rpp3d.Pipeline([Contrast(2, clip=False)])(np.array([[[1.0, 2, 3]]])).tolist()
    [[[0.0, 2.0, 4.0]]]
    """

    factor: Random = setting(RandomReader(FINITE))
    clip: bool = setting(flag, default=True, kw_only=True)

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [stages.contrast(params["factor"], self.clip)]


class Gamma(Intensity):
    """As `rpp3d.gamma`."""

    exponent: Random = setting(RandomReader(GAMMA_EXPONENT))
    keep_stats: bool = setting(flag, default=False, kw_only=True)
    invert: bool = setting(flag, default=False, kw_only=True)

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        curve = stages.gamma(params["exponent"], self.invert)
        return [curve, stages.RESTORE_STATISTICS] if self.keep_stats else [curve]


class _Seeded(Intensity, internal=True):
    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        return {"seed": rng.integers(2**53, 1), **super()._parameters(rng, columns, grid)}


class _Noise(_Seeded, internal=True):
    std: Random = setting(RandomReader(NOISE_STD))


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


class PoissonNoise(_Seeded):
    """Replaces x by a Poisson count with the mean `rate` · x, divided by `rate`.

    So a higher `rate` means less noise. Values of 0 or less stay as they are. If it is `additive`,
    a count with the mean `rate` is added to x instead.

    >>> y = rpp3d.Pipeline([PoissonNoise(4)], seed=0)(np.ones((32, 32, 32)))
    >>> round(float(y.mean()), 1), round(float(y.std()), 1), bool((y * 4 % 1 == 0).all())
    (1.0, 0.5, True)
    """

    rate: Random = setting(RandomReader(NOT_NEGATIVE), default=1)
    additive: bool = setting(flag, default=False, kw_only=True)

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        seeds = params["seed"][:, 0].view(np.uint64)
        return [artefact_stages.poisson_noise(seeds, params["rate"], self.additive)]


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
