"""The pointwise stages of stages.h, and chains of them.

A parameter is a number, or an array that broadcasts to (N, C).
"""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.geometry.parameters import Ints
from rpp3d.seeds import Keys, mix

Values = float | NDArray[Any]


class Statistic(enum.IntEnum):
    """Which statistics a stage reads. The numbers are those of chain.h."""

    NONE = 0
    OF_INPUT = 1
    AND_OF_STAGE_BEFORE = 2


class Position(enum.IntEnum):
    """How much a stage reads of where its voxel lies."""

    NONE = 0
    NUMBER = 1
    COORDINATES = 2


class Kind(NamedTuple):
    """What must be known of a stage when its kernels are compiled."""

    function: str
    parameters: int
    statistics: Statistic = Statistic.NONE
    nonzero: bool = False  # whether zeros are left out of those statistics
    position: Position = Position.NONE
    # For a stage that reads neighbours, and so has a kernel of its own: its class and settings.
    stencil: tuple[Any, ...] = ()
    pooled: bool = False  # whether its statistics are those of all channels of an image together
    # Two that stand for the lowest and the highest value. The stage then gets no other statistics.
    percentiles: tuple[float, ...] = ()

    @property
    def begins_chain(self) -> bool:
        """Whether nothing may come before the stage, as it measures its input where that lies."""
        return bool(self.percentiles)

    @property
    def is_barrier(self) -> bool:
        """Whether the stage needs all of a plane finished before it can begin."""
        return bool(self.statistics or self.stencil)


class Stage(NamedTuple):
    kind: Kind
    values: tuple[Values, ...]


def stage(function: str, *values: Values, **traits: Any) -> Stage:
    """The function of this name in stages.h, with its parameters. `traits` are those of a Kind."""
    return Stage(Kind(function, len(values), **traits), values)


def stencil(planner: Any, settings: tuple[Any, ...], *values: NDArray[Any]) -> Stage:
    """A `PlaneKernel` as a stage. Its values broadcast to (N, C, 3), for D, H and W."""
    return Stage(Kind("", 0, stencil=(planner, *settings)), values)


MAGNITUDE, LOG, LOG1P = stage("magnitude"), stage("logarithm"), stage("logarithm_1p")
# Follows a stage that reads statistics, and gives back the mean and std that it was given.
RESTORE_STATISTICS = stage("restore_statistics", statistics=Statistic.AND_OF_STAGE_BEFORE)


def scale_shift(scale: Values, shift: Values) -> Stage:
    return stage("scale_shift", scale, shift)


def clip(low: Values, high: Values) -> Stage:
    return stage("clip", low, high)


def standardize(mean: Values | None, std: Values | None, nonzero: bool) -> Stage:
    """What is None is measured."""
    given = np.nan if mean is None else mean
    fraction, exponent = np.frexp(given)
    rough = np.ldexp(np.trunc(fraction * 2**24), exponent - 24)  # float32 holds this part exactly
    rest = given - rough
    per_std = np.nan if std is None else 1 / std
    measured = Statistic.OF_INPUT if mean is None or std is None else Statistic.NONE
    return stage("standardize", rough, rest, per_std, nonzero, statistics=measured, nonzero=nonzero)


def on_range(function: str, percentiles: Sequence[float], *values: Values, **traits: Any) -> Stage:
    """A stage that reads two percentiles of its input, as its lowest and its highest value."""
    inner = () if tuple(percentiles) == (0, 100) else tuple(percentiles)
    return stage(function, *values, statistics=Statistic.OF_INPUT, percentiles=inner, **traits)


def rescale(
    low: Values, high: Values, percentiles: Sequence[float], clip: bool, nonzero: bool
) -> Stage:
    return on_range("rescale", percentiles, low, high, clip, nonzero, nonzero=nonzero)


def pooled(of_channel: Stage) -> Stage:
    """The same stage, with the statistics of all channels together."""
    return Stage(of_channel.kind._replace(pooled=True), of_channel.values)


def contrast(factor: Values) -> Stage:
    return stage("contrast", factor, statistics=Statistic.OF_INPUT)


def gamma(exponent: Values, invert: Values) -> Stage:
    return stage("gamma_curve", exponent, invert, statistics=Statistic.OF_INPUT)


def gaussian_noise(seeds: Keys, std: Values, mean: Values) -> Stage:
    """`seeds` is (N,)."""
    return stage("gaussian_noise", *_seed_pieces(seeds), std, mean, position=Position.NUMBER)


def rician_noise(seeds: Keys, std: Values) -> Stage:
    return stage("rician_noise", *_seed_pieces(seeds), std, position=Position.NUMBER)


BIAS_TERMS = 20


def bias_field(shape: Ints, coefficients: NDArray[Any]) -> Stage:
    """`shape` has one row or N, and `coefficients` has BIAS_TERMS along its last axis."""
    steps = 2 / np.maximum(shape.T[:, :, None] - 1, 1)
    return stage(
        "bias_field", *steps, *np.moveaxis(coefficients, -1, 0), position=Position.COORDINATES
    )


def cutout(start: NDArray[Any], size: NDArray[Any], fill: Values) -> Stage:
    """`start` and `size` have D, H and W along their last axis."""
    return stage(
        "cutout",
        *np.moveaxis(start, -1, 0),
        *np.moveaxis(size, -1, 0),
        fill,
        position=Position.COORDINATES,
    )


_PIECE_SHIFTS, _PIECE_MASK = np.array([0, 22, 44], np.uint64)[:, None, None], np.uint64(2**22 - 1)


def _seed_pieces(seeds: Keys) -> Keys:
    """Three numbers that float32 holds exactly."""
    return mix(seeds)[:, None] >> _PIECE_SHIFTS & _PIECE_MASK


def chain_macros(kinds: Sequence[Kind], real: str, included: int = -1) -> dict[str, int | str]:
    """For chain.h. Only the stages with a bit in `included` are compiled."""
    calls, first = [], 0
    for number, kind in enumerate(kinds):
        if included >> number & 1 and not kind.stencil:
            calls.append(f"STAGE({number},{kind.function},{first},{int(kind.statistics)})")
        first += kind.parameters
    return {
        "REAL": real,
        "CHAIN": " ".join(calls),
        "PARAMETERS": max(first, 1),
        "SLOTS": 0 if all(kind.stencil for kind in kinds) else len(kinds),
    }
