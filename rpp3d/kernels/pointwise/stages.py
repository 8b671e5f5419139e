"""The pointwise stages of stages.h, and chains of them.

A parameter is a number, or an array that broadcasts to (N, C).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.seeds import Keys, mix

Values = float | NDArray[Any]


class Kind(NamedTuple):
    """What a kernel must know of a stage when it is compiled."""

    function: str
    parameters: int
    statistics: int = 0  # 1: reads those of its input; 2: also those that the stage before read
    nonzero: bool = False  # whether zeros are left out of those statistics
    position: int = 0  # 1: reads a voxel's number; 2: its coordinates


class Stage(NamedTuple):
    kind: Kind
    values: tuple[Values, ...]


def _stage(function: str, *values: Values, **traits: Any) -> Stage:
    return Stage(Kind(function, len(values), **traits), values)


MAGNITUDE, LOG, LOG1P = _stage("magnitude"), _stage("logarithm"), _stage("logarithm_1p")
# Follows a stage that reads statistics, and gives back the mean and std that it was given.
RESTORE_STATISTICS = _stage("restore_statistics", statistics=2)


def scale_shift(scale: Values, shift: Values) -> Stage:
    return _stage("scale_shift", scale, shift)


def clip(low: Values, high: Values) -> Stage:
    return _stage("clip", low, high)


def standardize(mean: Values | None, std: Values | None, nonzero: bool) -> Stage:
    """What is None is measured."""
    given = np.nan if mean is None else mean
    fraction, exponent = np.frexp(given)
    rough = np.ldexp(np.trunc(fraction * 2**24), exponent - 24)  # float32 holds this part exactly
    rest = given - rough
    per_std = np.nan if std is None else 1 / std
    measures = mean is None or std is None
    return _stage(
        "standardize", rough, rest, per_std, nonzero, statistics=int(measures), nonzero=nonzero
    )


def contrast(factor: Values) -> Stage:
    return _stage("contrast", factor, statistics=1)


def gamma(exponent: Values, invert: Values) -> Stage:
    return _stage("gamma_curve", exponent, invert, statistics=1)


def gaussian_noise(seeds: Keys, std: Values, mean: Values) -> Stage:
    """`seeds` is (N,)."""
    return _stage("gaussian_noise", *_seed_pieces(seeds), std, mean, position=1)


def rician_noise(seeds: Keys, std: Values) -> Stage:
    return _stage("rician_noise", *_seed_pieces(seeds), std, position=1)


BIAS_TERMS = 20


def bias_field(shape: Sequence[int], coefficients: NDArray[Any]) -> Stage:
    """`coefficients` has BIAS_TERMS along its last axis."""
    steps = [2 / max(size - 1, 1) for size in shape]
    return _stage("bias_field", *steps, *np.moveaxis(coefficients, -1, 0), position=2)


def cutout(start: NDArray[Any], size: NDArray[Any], fill: Values) -> Stage:
    """`start` and `size` have D, H and W along their last axis."""
    return _stage("cutout", *np.moveaxis(start, -1, 0), *np.moveaxis(size, -1, 0), fill, position=2)


_PIECE_SHIFTS, _PIECE_MASK = np.array([0, 22, 44], np.uint64)[:, None, None], np.uint64(2**22 - 1)


def _seed_pieces(seeds: Keys) -> Keys:
    """Three numbers that float32 holds exactly."""
    return mix(seeds)[:, None] >> _PIECE_SHIFTS & _PIECE_MASK


def chain_macros(kinds: Sequence[Kind], real: str, included: int = -1) -> dict[str, int | str]:
    """For chain.h. Only the stages with a bit in `included` are compiled."""
    calls, first = [], 0
    for number, kind in enumerate(kinds):
        if included >> number & 1:
            calls.append(f"STAGE({number},{kind.function},{first},{kind.statistics})")
        first += kind.parameters
    return {
        "REAL": real,
        "CHAIN": " ".join(calls),
        "PARAMETERS": max(first, 1),
        "SLOTS": len(kinds),
    }


def parameter_table(stages: Sequence[Stage]) -> NDArray[np.float64]:
    """All parameters, as an array that broadcasts to (N, C, PARAMETERS)."""
    values = [value for stage in stages for value in stage.values]
    shapes = [(1, 1, *value.shape)[-2:] for value in values if isinstance(value, np.ndarray)]
    count, channels = map(max, zip((1, 1), (1, 1), *shapes, strict=True))
    table = np.zeros((count, channels, max(len(values), 1)))
    for column, value in enumerate(values):
        table[:, :, column] = value
    return table
