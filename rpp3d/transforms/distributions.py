"""Random parameters: a number, (low, high), a distribution, or one of those for each axis."""

from __future__ import annotations

import abc
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.errors import ArgumentError
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.program.domains import FINITE, NOT_NEGATIVE, Domain
from rpp3d.transforms.fields import each, flag, is_sequence, keyed, optional, whole
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import Settings, setting
from rpp3d.transforms.types import NumberList, Numbers

_NORMAL_REACH = 6  # standard deviations


class Distribution(Settings, abc.ABC, internal=True):
    """The base of the distributions that a random parameter may have."""

    @abc.abstractmethod
    def _sample(self, rng: StepRng, shape: tuple[int, ...]) -> Floats: ...

    @abc.abstractmethod
    def _bounds(self) -> tuple[float, float]: ...

    def _check(self) -> None:
        low, high = self._bounds()
        if low > high:
            raise ArgumentError(f"low is {low}, which is above high, {high}")


Random = Numbers | Distribution
RandomByAxis = Random | Mapping[str, Random]


class Uniform(Distribution):
    """Draws uniformly from `low` to `high`. A plain pair `(low, high)` means the same.

    Args:
        low, high: The ends of the range.
        log: Whether the logarithm is uniform instead, so that 1 to 2 is as likely as 4 to 8. `low`
            must then be positive.

    >>> pipe = rpp3d.Pipeline([T.Shift(T.Uniform(1, 100, log=True))], seed=0)
    >>> drawn = pipe(np.zeros((1000, 1, 1, 1, 1), np.float32))
    >>> round(float((drawn < 10).mean()), 1)  # the share that is below 10
    0.5
    """

    low: float = setting(FINITE)
    high: float = setting(FINITE)
    log: bool = setting(flag, default=False, kw_only=True)

    def _check(self) -> None:
        super()._check()
        if self.log and self.low <= 0:
            raise ArgumentError(f"low is {self.low}; with log it must be positive")

    @functools.cached_property
    def _width_and_start(self) -> tuple[Floats, Floats]:
        return np.array(self.high - self.low), np.array(self.low)

    def _sample(self, rng: StepRng, shape: tuple[int, ...]) -> Floats:
        if self.log:
            exponents = rng.uniform(*shape) * (np.log(self.high) - np.log(self.low))
            return np.asarray(np.minimum(self.low * np.exp(exponents), self.high))
        width, start = self._width_and_start
        return rng.uniform(*shape) * width + start

    def _bounds(self) -> tuple[float, float]:
        return self.low, self.high


class Split(Distribution):
    """Draws from below `middle` half of the time, and from above it otherwise.

    Each half is uniform. nnU-Net draws its factors like this, so that darker and brighter are
    equally likely even where the range is lopsided.

    Args:
        low, high: The ends of the range.
        middle: The value that divides the two halves.

    >>> pipe = rpp3d.Pipeline([T.Shift(T.Split(0.5, 10))], seed=0)
    >>> drawn = pipe(np.zeros((1000, 1, 1, 1, 1), np.float32))
    >>> round(float((drawn < 1).mean()), 1)  # the share that is below 1
    0.5
    """

    low: float = setting(FINITE)
    high: float = setting(FINITE)
    middle: float = setting(FINITE, default=1)

    def _check(self) -> None:
        if not self.low <= self.middle <= self.high:
            raise ArgumentError(f"middle, {self.middle}, must lie from low to high")

    @functools.cached_property
    def _knots(self) -> tuple[Floats, Floats]:
        return np.array([0, 0.5, 1]), np.array([self.low, self.middle, self.high])

    def _sample(self, rng: StepRng, shape: tuple[int, ...]) -> Floats:
        return np.interp(rng.uniform(*shape), *self._knots)

    def _bounds(self) -> tuple[float, float]:
        return self.low, self.high


class Normal(Distribution):
    """Draws from a normal distribution, and clips the value to `low` and `high`.

    The value is also clipped to what the step's argument allows, such as 0 or more for a `std`.

    Args:
        mean, std: The mean and the standard deviation.
        low, high: The bounds. By default they lie six standard deviations from the mean.

    >>> pipe = rpp3d.Pipeline([T.Shift(T.Normal(5, 2))], seed=0)
    >>> drawn = pipe(np.zeros((1000, 1, 1, 1, 1), np.float32))
    >>> round(float(drawn.mean())), round(float(drawn.std()))
    (5, 2)
    """

    mean: float = setting(FINITE)
    std: float = setting(NOT_NEGATIVE)
    low: float | None = setting(optional(FINITE), default=None, kw_only=True)
    high: float | None = setting(optional(FINITE), default=None, kw_only=True)

    def _sample(self, rng: StepRng, shape: tuple[int, ...]) -> Floats:
        radius = np.sqrt(-2 * np.log1p(-rng.uniform(*shape)))
        values = self.mean + self.std * radius * np.cos(2 * np.pi * rng.uniform(*shape))
        return np.asarray(values.clip(*self._bounds()))

    def _bounds(self) -> tuple[float, float]:
        reach = _NORMAL_REACH * self.std
        return (
            self.mean - reach if self.low is None else self.low,
            self.mean + reach if self.high is None else self.high,
        )


def _chosen_value(value: Any, argument: str) -> Any:
    if isinstance(value, Choice):
        raise ArgumentError(f"{argument} is a Choice itself; list its values with the others")
    return RandomReader(FINITE)(value, argument)


class Choice(Distribution):
    """Draws one of several values.

    Args:
        values: The values. Each may also be a range or a distribution other than a Choice, so
            `Choice([(-5, -1), (1, 5)])` keeps away from 0.
        weights: How likely each value is, in any scale. By default all are equally likely.

    >>> pipe = rpp3d.Pipeline([T.Shift(T.Choice([-1, 0, 4]))], seed=0)
    >>> np.unique(pipe(np.zeros((100, 1, 1, 1, 1), np.float32))).tolist()
    [-1.0, 0.0, 4.0]
    """

    values: Sequence[Random] | NDArray[Any] = setting(each(_chosen_value))
    weights: NumberList | None = setting(optional(each(NOT_NEGATIVE)), default=None)

    def _check(self) -> None:
        check_weights(self.weights, len(self.values))

    def _sample(self, rng: StepRng, shape: tuple[int, ...]) -> Floats:
        chosen = choose(rng.uniform(*shape), self.weights, len(self.values))
        values = np.asarray(np.take([v if type(v) is float else 0.0 for v in self.values], chosen))
        for number, value in enumerate(self.values):
            if type(value) is not float:
                values = np.where(chosen == number, sample(value, rng, *shape), values)
        return values

    def _bounds(self) -> tuple[float, float]:
        return min(map(lowest, self.values)), max(map(highest, self.values))


def check_weights(weights: NumberList | None, count: int) -> None:
    if weights is not None and (len(weights) != count or not any(weights)):
        raise ArgumentError(f"weights is {weights}; expected {count} of them, not all zero")


def choose(uniform: Floats, weights: NumberList | None, count: int) -> Any:
    edges = np.cumsum(weights or [1] * count)
    return np.searchsorted(edges / edges[-1], uniform, "right")


@dataclass(frozen=True)
class RandomReader:
    """Reads a random parameter, all of whose values must lie in a domain."""

    domain: Domain

    def __call__(self, value: Any, argument: str) -> Any:
        domain = self.domain
        if is_sequence(value):
            if len(value) != 2:
                raise ArgumentError(
                    f"{argument} is {value!r}; expected a number, (low, high), a distribution or, "
                    "for a value that has axes, a mapping such as {'D': 0, 'H': (1, 2)}"
                )
            low, high = each(domain)(value, argument)
            if low > high:
                raise ArgumentError(f"{argument} is {value!r}; the lower end comes first")
            return Uniform(low, high)
        if not isinstance(value, Distribution):
            return domain(value, argument)
        low, high = value._bounds()
        # A normal's tails are clipped to the domain, so only its middle must lie there.
        for bound in (
            (min(max(value.mean, low), high),) if isinstance(value, Normal) else (low, high)
        ):
            domain(bound, f"a value of {argument}")
        if isinstance(value, Normal) and (low < domain.low or high > domain.high):
            return Normal(
                value.mean, value.std, low=max(low, domain.low), high=min(high, domain.high)
            )
        return value


class RandomByAxisReader(RandomReader):
    """Reads a random parameter, or a mapping with one for each of some axes."""

    def __call__(self, value: Any, argument: str) -> Any:
        one = RandomReader(self.domain)
        return (keyed(SPATIAL, one) if isinstance(value, Mapping) else one)(value, argument)


class RandomWholeReader(RandomReader):
    """Reads a whole number, or a random parameter that stands for some."""

    def __init__(self, low: int, high: int) -> None:
        super().__init__(Domain(f"from {low} to {high}", low, high))

    def __call__(self, value: Any, argument: str) -> Any:
        one = whole(int(self.domain.low), int(self.domain.high))
        if not (is_sequence(value) or isinstance(value, Distribution)):
            return one(value, argument)
        read = super().__call__(value, argument)
        if type(read) is Uniform and not read.log and (read.low % 1 or read.high % 1):
            raise ArgumentError(f"{argument} is {value!r}; the ends must be whole numbers")
        return read


def sample_whole(parameter: Any, rng: StepRng, *shape: int) -> Ints:
    """Draws (N, *shape) integers: uniformly from a range, or else by rounding what is drawn."""
    if type(parameter) is Uniform and not parameter.log:
        low = int(parameter.low)
        return low + rng.integers(int(parameter.high) + 1 - low, *shape)
    own = float(parameter) if type(parameter) is int else parameter
    return np.rint(sample(own, rng, *shape)).astype(np.int64)


def sample(parameter: Any, rng: StepRng, *shape: int) -> Floats:
    """Draws (N, *shape) values of a random parameter."""
    if type(parameter) is float:
        return rng.constant(parameter, *shape)
    values: Floats = parameter._sample(rng, shape)
    return values


def sample_axes(
    parameter: Any, rng: StepRng, neutral: float, per_axis: bool, *shape: int
) -> Floats:
    """Draws (N, *shape, 3) values. One range gives each axis its own only with `per_axis`."""
    if isinstance(parameter, dict):
        return np.stack([sample(parameter.get(a, neutral), rng, *shape) for a in SPATIAL], -1)
    if per_axis or type(parameter) is float:
        return sample(parameter, rng, *shape, 3)
    return sample(parameter, rng, *shape, 1).repeat(3, -1)


def highest(parameter: Any) -> float:
    if isinstance(parameter, dict):
        return max(map(highest, parameter.values()), default=0.0)
    return float(parameter._bounds()[1] if isinstance(parameter, Distribution) else parameter)


def lowest(parameter: Any) -> float:
    if isinstance(parameter, dict):
        return min(map(lowest, parameter.values()), default=np.inf)
    return float(parameter._bounds()[0] if isinstance(parameter, Distribution) else parameter)
