"""Steps that change each voxel of an image on its own."""

from __future__ import annotations

import numpy as np

from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.pointwise import artefact_stages, stages
from rpp3d.kernels.pointwise.stages import Stage
from rpp3d.program.domains import (
    FINITE,
    GAMMA_EXPONENT,
    NOISE_STD,
    NOT_NEGATIVE,
)
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.transforms.cutout import Cutout as Cutout  # released pickles look for it here
from rpp3d.transforms.distributions import Random, RandomReader, sample
from rpp3d.transforms.fields import flag
from rpp3d.transforms.normalizing import Clip as Clip
from rpp3d.transforms.normalizing import Normalize as Normalize
from rpp3d.transforms.normalizing import Rescale as Rescale
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Intensity


class Brightness(Intensity):
    """Replaces x by x · `factor`.

    Args:
        factor: The random factor.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> rpp3d.Pipeline([T.Brightness(1.5)])(np.array([[[0, 2, 4]]], np.float32)).tolist()
    [[[0.0, 3.0, 6.0]]]
    """

    factor: Random = setting(RandomReader(FINITE))

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [stages.scale_shift(params["factor"], 0)]


class Shift(Intensity):
    """Replaces x by x + `offset`. To move a volume in space, use `RandomAffine`.

    Args:
        offset: The random number to add.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> rpp3d.Pipeline([T.Shift(10)])(np.array([[[0, 2, 4]]], np.float32)).tolist()
    [[[10.0, 12.0, 14.0]]]
    """

    offset: Random = setting(RandomReader(FINITE))

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [stages.scale_shift(1, params["offset"])]


class Contrast(Intensity):
    """Replaces x by (x − mean) · `factor` + mean, as `rpp3d.contrast` does.

    Args:
        factor: The random factor. One above 1 raises the contrast.
        clip: Whether the result is clipped to the channel's old range.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> x = np.array([[[0, 3, 5, 8]]], np.float32)
    >>> rpp3d.Pipeline([T.Contrast(2)])(x).tolist()
    [[[0.0, 2.0, 6.0, 8.0]]]
    """

    factor: Random = setting(RandomReader(FINITE))
    clip: bool = setting(flag, default=True, kw_only=True)

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [stages.contrast(params["factor"], self.clip)]


class Gamma(Intensity):
    """Bends the values within their range by a power, as `rpp3d.gamma` does.

    With range = max − min, x becomes ((x − min) / range) ^ exponent · range + min.

    Args:
        exponent: The random exponent, above 0. One above 1 darkens the image.
        keep_stats: Whether the old mean and standard deviation are restored afterwards.
        invert: Whether the curve is applied to −x, and the result negated.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> x = np.array([[[0, 4, 8, 16]]], np.float32)
    >>> rpp3d.Pipeline([T.Gamma(2)])(x).round().tolist()
    [[[0.0, 1.0, 4.0, 16.0]]]
    """

    exponent: Random = setting(RandomReader(GAMMA_EXPONENT))
    keep_stats: bool = setting(flag, default=False, kw_only=True)
    invert: bool = setting(flag, default=False, kw_only=True)

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        curve = stages.gamma(params["exponent"], self.invert)
        return [curve, stages.RESTORE_STATISTICS] if self.keep_stats else [curve]


class _Seeded(Intensity, internal=True):
    """A step that draws one seed for a sample, from which its kernel makes each voxel's noise."""

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        return {"seed": rng.integers(2**53, 1), **super()._parameters(rng, columns, grid)}


class _Noise(_Seeded, internal=True):
    """A step that adds normal noise in some way."""

    std: Random = setting(RandomReader(NOISE_STD))


class GaussianNoise(_Noise):
    """Adds an independent normal number to each voxel, as `rpp3d.gaussian_noise` does.

    Args:
        std, mean: The noise's standard deviation and mean. Both are random.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> y = rpp3d.Pipeline([T.GaussianNoise(0.5)], seed=0)(np.ones((32, 32, 32), np.float32))
    >>> round(float(y.mean()), 1), round(float(y.std()), 1)
    (1.0, 0.5)
    """

    mean: Random = setting(RandomReader(FINITE), default=0, kw_only=True)

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        seeds = params["seed"][:, 0].view(np.uint64)
        return [stages.gaussian_noise(seeds, params["std"], params["mean"])]


class RicianNoise(_Noise):
    """Adds the noise of an MRI magnitude image.

    x becomes √((x + a)² + b²), where a and b are independent normal numbers. The result is never
    negative, so the noise raises the mean of a dark background.

    Args:
        std: The random standard deviation of a and b.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> y = rpp3d.Pipeline([T.RicianNoise(4)], seed=0)(np.zeros((32, 32, 32), np.float32))
    >>> round(float(y.mean())), bool(y.min() >= 0)
    (5, True)
    """

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [stages.rician_noise(params["seed"][:, 0].view(np.uint64), params["std"])]


class PoissonNoise(_Seeded):
    """Adds the noise of counting photons or electrons.

    x becomes Poisson(rate · x) / rate, which keeps its mean. Values of 0 or less stay as they are.

    Args:
        rate: The random number of counts for a value of 1. A higher rate means less noise.
        additive: Whether x becomes x + Poisson(rate) instead.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> y = rpp3d.Pipeline([T.PoissonNoise(4)], seed=0)(np.ones((32, 32, 32), np.float32))
    >>> round(float(y.mean()), 1), round(float(y.std()), 1), np.unique(y)[:4].tolist()
    (1.0, 0.5, [0.0, 0.25, 0.5, 0.75])
    """

    rate: Random = setting(RandomReader(NOT_NEGATIVE), default=1)
    additive: bool = setting(flag, default=False, kw_only=True)

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        seeds = params["seed"][:, 0].view(np.uint64)
        return [artefact_stages.poisson_noise(seeds, params["rate"], self.additive)]


class BiasField(Intensity):
    """Multiplies an image by a smooth random field, as an uneven MRI coil does.

    x becomes x · exp(P(d, h, w)), where the coordinates run from −1 to 1 and P is a cubic
    polynomial without a constant term.

    Args:
        strength: A random bound. Each coefficient of P is uniform within ±`strength`.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> y = rpp3d.Pipeline([T.BiasField(0.5)], seed=0)(np.ones((5, 5, 5), np.float32))
    >>> [round(value, 2) for value in y[2, 2].tolist()]  # the row through the centre
    [1.2, 1.08, 1.0, 0.95, 0.93]
    """

    strength: Random = setting(RandomReader(NOT_NEGATIVE), default=0.2)

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        strength = sample(self.strength, rng, columns, 1)
        coefficients = (2 * rng.uniform(columns, stages.BIAS_TERMS) - 1) * strength
        coefficients[:, :, 0] = 0
        return {"coefficients": coefficients}

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [stages.bias_field(shape, params["coefficients"])]
