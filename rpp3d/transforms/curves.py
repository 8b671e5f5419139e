"""The step that sends an image's values through a random curve."""

from __future__ import annotations

import functools

import numpy as np

from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.kernels.pointwise import stages
from rpp3d.kernels.pointwise.stages import Stage
from rpp3d.program.domains import PROBABILITY, Domain
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.transforms.distributions import Random, RandomWholeReader, highest, sample_whole
from rpp3d.transforms.fields import flag
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Intensity


class HistogramShift(Intensity):
    """Sends the values of each channel through a random rising curve, as MONAI does.

    The curve is made of straight pieces, and leaves the channel's minimum and maximum where they
    are. Its corners start evenly spread over the range. From the lowest on, each moves to a uniform
    height between the new height of the corner before it and the old height of the next.

    Args:
        points: The random number of corners, from 3 to 64, including both ends.
        bezier: Whether the corners lie on a cubic Bézier curve with two random control points
            instead, as in Models Genesis.
        p_invert: The probability that the curve is turned upside down, so that it falls.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> x = np.array([[[0, 25, 50, 75, 100]]], np.float32)
    >>> rpp3d.Pipeline([T.HistogramShift(3)], seed=0)(x).round().tolist()
    [[[0.0, 48.0, 97.0, 98.0, 100.0]]]
    """

    points: Random = setting(RandomWholeReader(3, 64), default=10)
    bezier: bool = setting(flag, default=False, kw_only=True)
    p_invert: float = setting(PROBABILITY, default=0, kw_only=True)

    @functools.cached_property
    def _corners(self) -> Ints:
        return np.arange(round(highest(self.points)))

    def _domains(self) -> dict[str, Domain]:
        return {"pieces": Domain(f"from 1 to {self._corners[-1]}", 1, self._corners[-1])}

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        pieces = sample_whole(self.points, rng, columns) - 1
        even = np.minimum(self._corners / pieces[..., None], 1)
        if self.bezier:
            heights = _bezier_heights(even, rng.uniform(2, columns, 2))
        else:
            heights, shares = even.copy(), rng.uniform(len(self._corners) - 1, columns)
            for k in self._corners[1:-1]:
                drawn = heights[..., k - 1] + shares[:, k - 1] * (
                    even[..., k + 1] - heights[..., k - 1]
                )
                heights[..., k] = np.where(k < pieces, drawn, 1)
        if self.p_invert:
            heights = np.where(rng.uniform(columns, 1) < self.p_invert, 1 - heights, heights)
        return {"pieces": pieces, "heights": heights}

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [stages.piecewise_linear(params["pieces"], params["heights"])]


def _bezier_heights(across: Floats, controls: Floats) -> Floats:
    """Evaluates a cubic Bézier curve from (0, 0) to (1, 1) at the x values in `across`.

    `controls` holds its two inner control points, as (N, x and y, columns, 2).
    """

    def at(t: Floats, inner: Floats) -> Floats:
        return 3 * t * (1 - t) * ((1 - t) * inner[..., :1] + t * inner[..., 1:]) + t**3

    t = np.full(across.shape, 0.5)
    for halving in range(2, 22):  # the curve never turns back along x
        t += np.where(at(t, controls[:, 0]) < across, 0.5**halving, -(0.5**halving))
    return np.where(across % 1 == 0, across, at(t, controls[:, 1]))
