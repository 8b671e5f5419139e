"""Steps for those of MONAI's intensity transforms whose maths differs from rpp3d's own."""

import abc
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rpp3d.geometry.parameters import Ints
from rpp3d.integrations.monai.base_steps import as_given
from rpp3d.kernels.filter import blur
from rpp3d.kernels.pointwise import stages
from rpp3d.kernels.pointwise.stages import Position, Stage, Statistic, on_range, stage, stencil
from rpp3d.program.domains import FINITE, GAMMA_EXPONENT
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.program.ops import StageOp
from rpp3d.transforms.curves import HistogramShift
from rpp3d.transforms.distributions import Random, RandomReader, highest, sample
from rpp3d.transforms.fields import each, flag, optional, whole
from rpp3d.transforms.filters import GaussianBlur
from rpp3d.transforms.intensity import GaussianNoise
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Intensity

Bounds = tuple[float, float]
UNBOUNDED = -math.inf, math.inf


class _Measuring(Intensity, abc.ABC, internal=True):
    """Measures all channels of an image together, unless it is `channel_wise`."""

    channel_wise: bool = setting(flag, default=False, kw_only=True)

    @abc.abstractmethod
    def _of_channel(self, params: StepParams) -> list[Stage]: ...

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        by_channel = self._of_channel(params)
        return by_channel if self.channel_wise else list(map(stages.pooled, by_channel))


class NormalizeIntensity(_Measuring):
    """Subtracts and divides, by the mean and the deviation where no number is given."""

    subtrahend: float | None = setting(optional(FINITE))
    divisor: float | None = setting(optional(FINITE))
    nonzero: bool = setting(flag)

    def _of_channel(self, params: StepParams) -> list[Stage]:
        return [stages.standardize(self.subtrahend, self.divisor, self.nonzero)]


class ScaleIntensity(_Measuring):
    """Maps two `percentiles` to the ends of `to`, and clips to `bounds`.

    If they are equal, x becomes x − low + `if_constant[0]` · low + `if_constant[1]`.
    """

    percentiles: Bounds = setting(each(FINITE))
    to: Bounds = setting(each(FINITE))
    bounds: Bounds = setting(as_given)
    if_constant: Bounds = setting(each(FINITE))

    def _of_channel(self, params: StepParams) -> list[Stage]:
        values = self.to[1] - self.to[0], self.to[0], *self.bounds, *self.if_constant
        return [on_range("scale_range", self.percentiles, *values)]


class ClipIntensityPercentiles(_Measuring):
    """Clips to two `percentiles`."""

    percentiles: Bounds = setting(each(FINITE))

    def _of_channel(self, params: StepParams) -> list[Stage]:
        return [on_range("clip_to_range", self.percentiles)]


class ScaleIntensityRange(Intensity):
    """Maps the ends of `given` to those of `to`, and clips to `bounds`."""

    given: Bounds = setting(each(FINITE))
    to: Bounds = setting(each(FINITE))
    bounds: Bounds = setting(as_given)

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        # Subtracting first gives exactly `to[0]` at the lower end, which masks may go by.
        (start, end), (low, high) = self.given, self.to
        unit = stages.standardize(start, end - start, False)
        return [unit, stages.scale_shift(high - low, low), stages.clip(*self.bounds)]


class StdShiftIntensity(_Measuring):
    """Adds `factor` times the deviation."""

    factor: Random = setting(RandomReader(FINITE))
    nonzero: bool = setting(flag)

    def _of_channel(self, params: StepParams) -> list[Stage]:
        traits = {"statistics": Statistic.OF_INPUT, "nonzero": self.nonzero}
        return [stage("shift_by_std", params["factor"], self.nonzero, **traits)]


class ScaleIntensityFixedMean(_Measuring):
    """Multiplies by `factor`, about the mean or within the range that there was, or both."""

    factor: Random = setting(RandomReader(FINITE))
    fixed_mean: bool = setting(flag)
    preserve_range: bool = setting(flag)

    def _of_channel(self, params: StepParams) -> list[Stage]:
        values = params["factor"], self.fixed_mean, self.preserve_range
        return [stage("scale_about_mean", *values, statistics=Statistic.OF_INPUT)]


class AdjustContrast(_Measuring):
    """Raises the values to the power `gamma` within their range."""

    gamma: Random = setting(RandomReader(GAMMA_EXPONENT))
    invert_image: bool = setting(flag)
    retain_stats: bool = setting(flag)

    def _of_channel(self, params: StepParams) -> list[Stage]:
        curve = stages.gamma(params["gamma"], self.invert_image)
        return [curve, stages.RESTORE_STATISTICS] if self.retain_stats else [curve]


class RandHistogramShift(HistogramShift):
    """Spreads its curve over the range of all channels together."""

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return list(map(stages.pooled, super()._stages(params, shape)))


class RandGaussianNoise(GaussianNoise):
    """Adds the same noise to each of `keys`, which have equally many channels."""

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        within_image = np.arange(grid.channels) % max(grid.channels // len(self.keys or [0]), 1)
        params = super()._parameters(rng, columns, grid)
        return params | {"channel": np.tile(within_image, (rng.count, 1))}

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        ((_, values),) = super()._stages(params, shape)
        return [stage("shared_noise", *values, params["channel"], position=Position.NUMBER)]

    def _lower(self) -> StageOp:
        return replace(super()._lower(), counts_channels=True)


class GaussianSmooth(GaussianBlur):
    """Has taps that weigh what the Gaussian has over a whole voxel, and zeros around the volume."""

    def _radius(self, sigma: np.ndarray | float) -> np.ndarray:
        radius: np.ndarray = np.floor(np.maximum(4 * np.float32(sigma).astype(float), 0.5) + 0.5)
        return radius

    def _smoothing(self, sigma: np.ndarray, widest: float) -> Stage:
        radius = np.minimum(self._radius(sigma), 2.0**62)  # an edited draw may hold any sigma
        settings = int(self._radius(widest)), "constant", 0.0, True
        return stencil(blur.Blur, settings, sigma, radius.astype(np.int64))

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [self._smoothing(params["sigma"], highest(self.sigma))]


class RandBiasField(Intensity):
    """Multiplies by e to a random sum of Legendre polynomials up to `degree`."""

    degree: int = setting(whole(1, 10))
    coefficients: Random = setting(RandomReader(FINITE))

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        return {"coefficients": sample(self.coefficients, rng, 1, math.comb(self.degree + 3, 3))}

    def _stages(self, params: StepParams, shape: Ints) -> Sequence[Stage]:
        values = stages.bias_field(shape, params["coefficients"]).values
        return [stage(f"legendre_field<{self.degree}>", *values, position=Position.COORDINATES)]
