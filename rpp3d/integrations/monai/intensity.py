"""Entries for the transforms that change the values of images."""

from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.integrations.monai import intensity_steps as steps
from rpp3d.integrations.monai.intensity_steps import UNBOUNDED, Bounds
from rpp3d.integrations.monai.table import Recipe, dtype_name, entry
from rpp3d.transforms.fields import is_sequence
from rpp3d.transforms.intensity import Brightness, GaussianNoise, Normalize, RicianNoise, Shift
from rpp3d.transforms.own import Pointwise
from rpp3d.transforms.step import Step


def common_arguments(transform: Any, own: Any, recipe: Recipe, *flags: str) -> dict[str, Any]:
    """The `keys` and the chance of a step, and the flags that it names as MONAI does."""
    keys = recipe.images(transform, dtype := getattr(own, "dtype", None))
    is_float = dtype is None or "float" in dtype_name(dtype)
    recipe.require(is_float, "dtype", dtype, "follow it with CastToTyped")
    if not keys:
        raise ArgumentError("none of its keys holds a volume")
    given = {name: bool(getattr(own, name)) for name in flags}
    return {"keys": keys, "p": getattr(transform, "prob", 1), **given}


def _by_channel(transform: Any, own: Any, recipe: Recipe) -> dict[str, Any]:
    """The common arguments of a transform whose `channel_wise` draws a value for each channel."""
    common = common_arguments(transform, own, recipe)
    is_wanted = bool(getattr(own, "channel_wise", False))
    recipe.require(len(common["keys"]) < 2 or not is_wanted, "channel_wise", True, "use one key")
    return common | {"per_channel": is_wanted}


@entry("NormalizeIntensityd")
def _normalize(transform: Any, recipe: Recipe) -> list[Step]:
    own = transform.normalizer
    common = common_arguments(transform, own, recipe, "nonzero")
    for name in ("subtrahend", "divisor"):
        is_plain = getattr(own, name) is None or np.ndim(getattr(own, name)) == own.channel_wise
        if not is_plain:
            raise ArgumentError(f"{name} must be a number, or with channel_wise a list of numbers")
    mean = None if own.subtrahend is None else np.asarray(own.subtrahend, float).tolist()
    std = None if own.divisor is None else np.where(own.divisor, own.divisor, 1.0).tolist()
    if not own.channel_wise:
        return [steps.NormalizeIntensity(mean, std, **common)]
    return [Normalize(mean, std, **common | {"keys": key}) for key in common["keys"]]


@entry("ScaleIntensityd")
def _scale(transform: Any, recipe: Recipe) -> list[Step]:
    own = transform.scaler
    if own.minv is None and own.maxv is None:
        return [Brightness(1 + (own.factor or 0), **common_arguments(transform, own, recipe))]
    common = common_arguments(transform, own, recipe, "channel_wise")
    if_constant = _or(own.minv, 1), 0
    return [
        steps.ScaleIntensity((0, 100), _ends(own.minv, own.maxv), UNBOUNDED, if_constant, **common)
    ]


def _or(value: Any, otherwise: float) -> float:
    return float(otherwise if value is None else value)


def _ends(low: Any, high: Any) -> Bounds:
    return (0, 1) if low is None or high is None else (low, high)


def _bounds(low: Any, high: Any, clips: bool) -> Bounds:
    return (_or(low, -np.inf), _or(high, np.inf)) if clips else UNBOUNDED


@entry("ScaleIntensityRanged")
def _scale_range(transform: Any, recipe: Recipe) -> list[Step]:
    own = transform.scaler
    common, ends = common_arguments(transform, own, recipe), (own.b_min, own.b_max)
    if own.a_min == own.a_max:
        return [Shift(_or(own.b_min, 0) - own.a_min, **common)]
    given = own.a_min, own.a_max
    return [steps.ScaleIntensityRange(given, _ends(*ends), _bounds(*ends, own.clip), **common)]


@entry("ScaleIntensityRangePercentilesd")
def _scale_percentiles(transform: Any, recipe: Recipe) -> list[Step]:
    own = transform.scaler
    low, high, percentiles = own.b_min, own.b_max, (own.lower, own.upper)
    if own.relative:
        if low is None or high is None:
            raise ArgumentError("relative needs both b_min and b_max")
        low, high = (low + (high - low) * share / 100 for share in percentiles)
    values = percentiles, _ends(low, high), _bounds(low, high, own.clip), (0, _or(low, 0))
    return [
        steps.ScaleIntensity(*values, **common_arguments(transform, own, recipe, "channel_wise"))
    ]


@entry("ClipIntensityPercentilesd")
def _clip_percentiles(transform: Any, recipe: Recipe) -> list[Step]:
    own = transform.scaler
    recipe.require(own.sharpness_factor is None, "sharpness_factor", own.sharpness_factor)
    common = common_arguments(transform, own, recipe, "channel_wise")
    return [steps.ClipIntensityPercentiles((_or(own.lower, 0), _or(own.upper, 100)), **common)]


def _keep_beyond(x: Any, threshold: float, sign: float, cval: float) -> Any:
    return np.where(sign * x > sign * threshold, x, cval)


@entry("ThresholdIntensityd")
def _threshold(transform: Any, recipe: Recipe) -> list[Step]:
    own = transform.filter
    values = {"threshold": own.threshold, "sign": 1 if own.above else -1, "cval": own.cval}
    return [Pointwise(_keep_beyond, **values, **common_arguments(transform, own, recipe))]


@entry("ShiftIntensityd", "RandShiftIntensityd")
def _shift(transform: Any, recipe: Recipe) -> list[Step]:
    own = transform.shifter
    recipe.require(not any(transform.factor_key), "factor_key", transform.factor_key)
    offset = own.offsets if hasattr(own, "offsets") else own.offset
    return [Shift(offset, **_by_channel(transform, own, recipe))]


def _factor(own: Any) -> Any:
    return own.factors if hasattr(own, "factors") else own.factor


@entry("StdShiftIntensityd", "RandStdShiftIntensityd")
def _shift_by_std(transform: Any, recipe: Recipe) -> list[Step]:
    common = common_arguments(transform, transform.shifter, recipe, "nonzero", "channel_wise")
    return [steps.StdShiftIntensity(_factor(transform.shifter), **common)]


@entry("RandScaleIntensityd")
def _random_scale(transform: Any, recipe: Recipe) -> list[Step]:
    own = transform.scaler
    return [Brightness(np.add(own.factors, 1), **_by_channel(transform, own, recipe))]


@entry("RandScaleIntensityFixedMeand")
def _scale_about_mean(transform: Any, recipe: Recipe) -> list[Step]:
    own = transform.scaler
    common = _by_channel(transform, own, recipe)
    flags = bool(own.fixed_mean), bool(own.preserve_range)
    common["channel_wise"] = common["per_channel"]
    return [steps.ScaleIntensityFixedMean(np.add(own.factors, 1), *flags, **common)]


@entry("AdjustContrastd", "RandAdjustContrastd")
def _contrast(transform: Any, recipe: Recipe) -> list[Step]:
    own = transform.adjuster
    common = common_arguments(transform, own, recipe, "invert_image", "retain_stats")
    return [steps.AdjustContrast(own.gamma, **common)]


@entry("RandHistogramShiftd")
def _histogram_shift(transform: Any, recipe: Recipe) -> list[Step]:
    own = transform.shifter
    return [
        steps.RandHistogramShift(own.num_control_points, **common_arguments(transform, own, recipe))
    ]


@entry("RandGaussianNoised")
def _noise(transform: Any, recipe: Recipe) -> list[Step]:
    own = transform.rand_gaussian_noise
    common = common_arguments(transform, own, recipe)
    kind = steps.RandGaussianNoise if len(common["keys"]) > 1 else GaussianNoise
    return [kind((0, own.std) if own.sample_std else own.std, mean=own.mean, **common)]


@entry("RandRicianNoised")
def _rician_noise(transform: Any, recipe: Recipe) -> list[Step]:
    own = transform.rand_rician_noise
    common = _by_channel(transform, own, recipe)
    recipe.require(len(common["keys"]) == 1, "keys", common["keys"], "use one key")
    recipe.require(not own.relative, "relative", True)
    recipe.require(not np.any(own.mean), "mean", own.mean)
    if is_sequence(own.std):
        raise ArgumentError(f"std is {own.std!r}; expected one number for all channels")
    return [RicianNoise((0, own.std) if own.sample_std else own.std, **common)]


def _smoothing(transform: Any, own: Any, recipe: Recipe, sigmas: Any) -> list[Step]:
    recipe.require(own.approx.lower() == "erf", "approx", own.approx)
    if len(sigmas) != 3:
        raise ArgumentError(f"sigma is {sigmas!r}; expected one number, or three")
    sigma = dict(zip("DHW", sigmas, strict=True))
    return [steps.GaussianSmooth(sigma, **common_arguments(transform, own, recipe))]


@entry("GaussianSmoothd")
def _smooth(transform: Any, recipe: Recipe) -> list[Step]:
    own = transform.converter
    return _smoothing(
        transform, own, recipe, own.sigma if is_sequence(own.sigma) else [own.sigma] * 3
    )


@entry("RandGaussianSmoothd")
def _random_smooth(transform: Any, recipe: Recipe) -> list[Step]:
    own = transform.rand_smooth
    return _smoothing(
        transform, own, recipe, [*map(sorted, (own.sigma_x, own.sigma_y, own.sigma_z))]
    )


@entry("RandBiasFieldd")
def _bias_field(transform: Any, recipe: Recipe) -> list[Step]:
    own = transform.rand_bias_field
    common = common_arguments(transform, own, recipe)
    return [steps.RandBiasField(own.degree, sorted(own.coeff_range), **common)]
