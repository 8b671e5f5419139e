"""Steps that bring an image's values into a range. None of their arguments is random."""

from __future__ import annotations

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
    NORMALIZE_STD,
    Domain,
)
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.program.masked_op import MaskedOp
from rpp3d.program.ops import StageOp
from rpp3d.transforms.fields import each, flag, one_or_each, optional, text
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import GivenStatistics, Intensity
from rpp3d.transforms.types import NumberList, Numbers


class _ByChannel(Intensity, internal=True):
    """A step whose arguments are not random, and may have a value for each channel."""

    @property
    @abc.abstractmethod
    def _given(self) -> dict[str, Numbers | None]: ...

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
    """Replaces x by (x − mean) / std, as `rpp3d.normalize` does.

    What is not given is measured for each channel of each sample. A constant channel becomes 0.

    Args:
        mean, std: Each is a number, a list with one for each channel, or None to measure it. They
            are not random.
        nonzero: Whether zeros are left out of the measurement, and stay zero.
        mask: The key of a volume. Only the voxels at which it is above 0 are measured, and then all
            voxels are normalized. A mask of one channel serves all channels, and an empty mask
            changes nothing.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> x = np.array([[[2, 2, 6, 6]]], np.float32)
    >>> rpp3d.Pipeline([T.Normalize()])(x).tolist()
    [[[-1.0, -1.0, 1.0, 1.0]]]
    """

    mean: Numbers | None = setting(optional(one_or_each(FINITE)), default=None)
    std: Numbers | None = setting(optional(one_or_each(NORMALIZE_STD)), default=None)
    nonzero: bool = setting(flag, default=False, kw_only=True)
    mask: str | None = setting(optional(text), default=None, kw_only=True)

    def _check(self) -> None:
        if self.mask is not None and self.mean is not None and self.std is not None:
            raise ArgumentError("mask says where to measure, and mean and std are both given")

    @property
    def _given(self) -> dict[str, Numbers | None]:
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
    """Scales each channel so that its range, or two of its percentiles, runs from `low` to `high`.

    If the percentiles have the values a and b, x becomes low + (x − a) / (b − a) · (high − low).
    Equal values count as 1 apart, so a constant channel becomes `low`.

    Args:
        low, high: Each is a number, or a list with one for each channel. They are not random.
        percentiles: A lower and a higher percentile, from 0 to 100, or one for each of `landmarks`.
        clip: Whether values beyond the outer percentiles are clipped. Otherwise the line goes on.
        nonzero: Whether zeros are left out of the measurement, and stay zero.
        landmarks: Up to 16 values that take the place of `low` and `high`. Each percentile is
            mapped to its landmark, with straight lines in between. This is Nyúl's histogram
            standardization.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> x = np.array([[[2, 3, 4, 6, 10]]], np.float32)
    >>> rpp3d.Pipeline([T.Rescale()])(x).tolist()
    [[[0.0, 0.125, 0.25, 0.5, 1.0]]]
    >>> rpp3d.Pipeline([T.Rescale(percentiles=(0, 50))])(x).tolist()
    [[[0.0, 0.5, 1.0, 1.0, 1.0]]]
    """

    low: Numbers = setting(one_or_each(FINITE), default=0)
    high: Numbers = setting(one_or_each(FINITE), default=1)
    percentiles: NumberList = setting(_percentiles, default=(0, 100), kw_only=True)
    clip: bool = setting(flag, default=True, kw_only=True)
    nonzero: bool = setting(flag, default=False, kw_only=True)
    landmarks: NumberList | None = setting(optional(each(FINITE)), default=None, kw_only=True)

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
    def _given(self) -> dict[str, Numbers | None]:
        return {"low": self.low, "high": self.high}

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        percentiles = tuple(self.percentiles)
        if self.landmarks:
            return stages.to_landmarks(percentiles, tuple(self.landmarks), self.clip, self.nonzero)
        low, high = params["low"], params["high"]
        return [stages.rescale(low, high, percentiles, self.clip, self.nonzero)]


def _check_order(low: Numbers, high: Numbers) -> None:
    lows, highs = np.array(low), np.array(high)
    if (lows.ndim and highs.ndim and lows.size != highs.size) or (lows > highs).any():
        raise ArgumentError(f"low is {low} and high {high}; each low needs a high above it")


class Clip(_ByChannel):
    """Replaces x by min(max(x, low), high), as `rpp3d.clip` does.

    Args:
        low, high: Each is a number, a list with one for each channel, or None for no bound. They
            are not random.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> ct = np.array([[[-3000, 40, 2500]]], np.float32)
    >>> rpp3d.Pipeline([T.Clip(-1000, 1000)])(ct).tolist()
    [[[-1000.0, 40.0, 1000.0]]]
    """

    low: Numbers | None = setting(optional(one_or_each(CLIP_BOUND)), default=None)
    high: Numbers | None = setting(optional(one_or_each(CLIP_BOUND)), default=None)

    def _check(self) -> None:
        if self.low is not None and self.high is not None:
            _check_order(self.low, self.high)

    @property
    def _given(self) -> dict[str, Numbers | None]:
        return {"low": self.low, "high": self.high}

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [stages.clip(params.get("low", -np.inf), params.get("high", np.inf))]
