"""The stages of artefact_stages.h. A parameter is a number, or broadcasts to (N, C)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.kernels.pointwise.stages import Position, Stage, Statistic, Values, seed_pieces, stage
from rpp3d.seeds import Keys


def poisson_noise(seeds: Keys, rate: Floats, is_additive: bool) -> Stage:
    values = (0, rate, 1, 1) if is_additive else (rate, 0, 1 / np.maximum(rate, 1e-30), 0)
    return stage("poisson_noise", *seed_pieces(seeds), *values, position=Position.NUMBER)


def spikes(shape: Ints, heights: Floats, periods: NDArray[Any]) -> Stage:
    """`heights` is (N, C, waves), and `periods` has D, H and W along one more axis."""
    sizes, waves = shape.T[:, :, None], np.concatenate([heights[..., None], periods], 3)
    values = *sizes, *1 / sizes, *waves.reshape(*waves.shape[:2], -1).transpose(2, 0, 1)
    traits = {"statistics": Statistic.OF_INPUT, "position": Position.COORDINATES}
    return stage(f"spikes<{heights.shape[2]}>", *values, magnitudes=True, **traits)


def spectrum_mask(shape: Ints, weights: Floats, bound: Values, scale: float) -> Stage:
    """`shape` is that of one volume, and `weights` is (N, 3)."""
    values = *shape.tolist(), *weights.T[:, :, None], bound, scale
    return stage("spectrum_mask", *values, position=Position.COORDINATES)


def paint_label(seeds: Keys, ranges: Floats, listed: Floats) -> Stage:
    """`ranges` has the lowest and highest mean, and then deviation, of the labels not `listed`.

    That is (N, labels, 3): each label, its mean and its deviation.
    """
    (mean, std), own = (
        ranges,
        listed.reshape(len(listed), 1, 3 * listed.shape[1]).transpose(2, 0, 1),
    )
    values = *seed_pieces(seeds), mean[0], mean[1] - mean[0], std[0], std[1] - std[0], *own
    return stage(f"paint_label<{listed.shape[1]}>", *values, position=Position.NUMBER)
