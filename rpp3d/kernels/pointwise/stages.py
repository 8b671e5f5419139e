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
    AND_IN_NEXT_SLOT = 3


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
    magnitudes: bool = False  # whether those statistics are of absolute values
    position: Position = Position.NONE
    # For a stage that reads neighbours, and so has a kernel of its own: its class and settings.
    stencil: tuple[Any, ...] = ()
    pooled: bool = False  # whether its statistics are those of all channels of an image together
    # These take the place of the stage's statistics, so two stand for the lowest and highest value.
    percentiles: tuple[float, ...] = ()

    @property
    def begins_chain(self) -> bool:
        """Whether nothing may come before the stage, as it measures its input where that lies."""
        return bool(self.percentiles)

    @property
    def commutes_with_flip(self) -> bool:
        """Whether a later flip may be made before it, if it then counts from the far end."""
        return not self.begins_chain and (not self.stencil or self.stencil[0].follows_flips)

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


def stacked_values(of_stage: Stage) -> NDArray[Any]:
    """The parameters of a stage that is no stencil, as one array that broadcasts to (N, C, K)."""
    count, channels = np.broadcast_shapes((1, 1), *map(np.shape, of_stage.values))
    stacked = np.empty((count, channels, len(of_stage.values)))
    for column, value in zip(stacked.transpose(2, 0, 1), of_stage.values, strict=True):
        column[...] = value
    return stacked


def stencil(planner: Any, settings: tuple[Any, ...], *values: NDArray[Any]) -> Stage:
    """A `PlaneKernel` as a stage. Its values broadcast to (N, C, K), often for D, H and W.

    Its class says whether it `follows_flips`, which it learns of by a lane's `mirror`.
    """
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


MAX_LANDMARKS = 16


def to_landmarks(
    percentiles: Sequence[float], landmarks: Sequence[float], clip: bool, nonzero: bool
) -> list[Stage]:
    """The second stage changes nothing, and lends its slot to the percentiles."""
    traits = {"statistics": Statistic.AND_IN_NEXT_SLOT, "percentiles": tuple(percentiles)}
    function = f"to_landmarks<{len(landmarks)}>"
    return [
        stage(function, clip, nonzero, *landmarks, nonzero=nonzero, **traits),
        scale_shift(1, 0),
    ]


def pooled(of_channel: Stage) -> Stage:
    """The same stage, with the statistics of all channels together."""
    return Stage(of_channel.kind._replace(pooled=True), of_channel.values)


def contrast(factor: Values, clips: bool = True) -> Stage:
    return stage("contrast", factor, clips, statistics=Statistic.OF_INPUT)


def piecewise_linear(pieces: Values, heights: NDArray[Any]) -> Stage:
    """A curve over the range. `heights` has those of its corners along its last axis."""
    rises = np.moveaxis(np.diff(heights, prepend=0), -1, 0)
    return stage(
        f"piecewise_linear<{len(rises) - 1}>", pieces, *rises, statistics=Statistic.OF_INPUT
    )


def gamma(exponent: Values, invert: Values) -> Stage:
    return stage("gamma_curve", exponent, invert, statistics=Statistic.OF_INPUT)


def gaussian_noise(seeds: Keys, std: Values, mean: Values) -> Stage:
    """`seeds` is (N,)."""
    return stage("gaussian_noise", *seed_pieces(seeds), std, mean, position=Position.NUMBER)


def rician_noise(seeds: Keys, std: Values) -> Stage:
    return stage("rician_noise", *seed_pieces(seeds), std, position=Position.NUMBER)


BIAS_TERMS = 20


def bias_field(shape: Ints, coefficients: NDArray[Any]) -> Stage:
    """`shape` has one row or N, and `coefficients` has BIAS_TERMS along its last axis."""
    steps = 2 / np.maximum(shape.T[:, :, None] - 1, 1)
    return stage(
        "bias_field", *steps, *np.moveaxis(coefficients, -1, 0), position=Position.COORDINATES
    )


def _boxes(start: NDArray[Any], size: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([start, size], -1).reshape(*start.shape[:2], -1).transpose(2, 0, 1)


def cutout(start: NDArray[Any], size: NDArray[Any], fill: Values, inverts: bool = False) -> Stage:
    """`start` and `size` are (N, C, boxes, 3). If it `inverts`, all but the boxes is filled."""
    values = fill, inverts, *_boxes(start, size)
    return stage(f"cutout<{start.shape[2]}>", *values, position=Position.COORDINATES)


def cutout_noise(
    start: NDArray[Any],
    size: NDArray[Any],
    seeds: Keys,
    inverts: bool,
    ends: Sequence[float] | None = None,
) -> Stage:
    """As `cutout`, with noise between two `ends`, or else over the range of the input."""
    values = *seed_pieces(seeds), *(ends or (np.nan, np.nan)), inverts, *_boxes(start, size)
    traits = {"statistics": Statistic(ends is None), "position": Position.COORDINATES}
    return stage(f"cutout_noise<{start.shape[2]}>", *values, **traits)


def window(shape: Ints, centre: NDArray[Any], sigma: NDArray[Any], height: Values) -> Stage:
    """A Gaussian that is scaled to run from 0 to `height` within the volume.

    `centre` and `sigma` are (N, C, 3), in voxels. It is averaged over each voxel, which adds a
    twelfth to its variance.
    """
    last, bend = shape[:, None] - 1, -0.5 / (sigma * sigma + 1 / 12)
    peak = np.rint(centre).clip(0, last)
    slope, far = 2 * bend * (peak - centre), np.where(2 * centre < last, last, 0) - peak
    lowest = (far * (far * bend + slope)).sum(axis=2)  # the logarithm at the furthest corner
    scale = height / np.maximum(-np.expm1(lowest), 1e-3)  # so that a flat one stays flat
    by_axis = np.concatenate([peak, bend, slope], 2).transpose(2, 0, 1)
    return stage("window", *by_axis, scale, height - scale, position=Position.COORDINATES)


def under_window(window: Stage, inner: Stage) -> Stage:
    """A stage that is no stencil, blended in under a window."""
    values, function = (*window.values, *inner.values), f"under_window<{inner.kind.function}>"
    traits = {"function": function, "parameters": len(values), "position": Position.COORDINATES}
    return Stage(inner.kind._replace(**traits), values)  # type: ignore[arg-type]


_PIECE_SHIFTS, _PIECE_MASK = np.array([0, 22, 44], np.uint64)[:, None, None], np.uint64(2**22 - 1)


def seed_pieces(seeds: Keys) -> Keys:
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
        "MAGNITUDES": int(any(kind.magnitudes for kind in kinds)),
        "SLOTS": 0 if all(kind.stencil for kind in kinds) else len(kinds),
    }
