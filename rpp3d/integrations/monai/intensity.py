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


def common_arguments(transform: Any, inner: Any, recipe: Recipe, *flags: str) -> dict[str, Any]:
    """The `keys` and the chance of a step, and the flags that it names as MONAI does."""
    keys = recipe.images(transform, dtype := getattr(inner, "dtype", None))
    is_float = dtype is None or "float" in dtype_name(dtype)
    recipe.require(is_float, "dtype", dtype, "follow it with CastToTyped")
    if not keys:
        raise ArgumentError("none of its keys holds a volume")
    given = {name: bool(getattr(inner, name)) for name in flags}
    return {"keys": keys, "p": getattr(transform, "prob", 1), **given}


def _by_channel(transform: Any, inner: Any, recipe: Recipe) -> dict[str, Any]:
    """The common arguments of a transform whose `channel_wise` draws a value for each channel."""
    common = common_arguments(transform, inner, recipe)
    is_wanted = bool(getattr(inner, "channel_wise", False))
    recipe.require(len(common["keys"]) < 2 or not is_wanted, "channel_wise", True, "use one key")
    return common | {"per_channel": is_wanted}


@entry("NormalizeIntensityd")
def _normalize(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.normalizer
    common = common_arguments(transform, inner, recipe, "nonzero")
    for name in ("subtrahend", "divisor"):
        value = getattr(inner, name)
        if value is not None and np.ndim(value) != inner.channel_wise:
            raise ArgumentError(f"{name} must be a number, or with channel_wise a list of numbers")
    mean = None if inner.subtrahend is None else np.asarray(inner.subtrahend, float).tolist()
    std = None if inner.divisor is None else np.where(inner.divisor, inner.divisor, 1.0).tolist()
    if not inner.channel_wise:
        return [steps.NormalizeIntensity(mean, std, **common)]
    return [Normalize(mean, std, **common | {"keys": key}) for key in common["keys"]]


@entry("ScaleIntensityd")
def _scale(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.scaler
    if inner.minv is None and inner.maxv is None:
        return [Brightness(1 + (inner.factor or 0), **common_arguments(transform, inner, recipe))]
    common = common_arguments(transform, inner, recipe, "channel_wise")
    if_constant = _or(inner.minv, 1), 0
    return [
        steps.ScaleIntensity(
            (0, 100), _ends(inner.minv, inner.maxv), UNBOUNDED, if_constant, **common
        )
    ]


def _or(value: Any, otherwise: float) -> float:
    return float(otherwise if value is None else value)


def _ends(low: Any, high: Any) -> Bounds:
    return (0, 1) if low is None or high is None else (low, high)


def _bounds(low: Any, high: Any, clips: bool) -> Bounds:
    return (_or(low, -np.inf), _or(high, np.inf)) if clips else UNBOUNDED


@entry("ScaleIntensityRanged")
def _scale_range(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.scaler
    common, ends = common_arguments(transform, inner, recipe), (inner.b_min, inner.b_max)
    if inner.a_min == inner.a_max:
        return [Shift(_or(inner.b_min, 0) - inner.a_min, **common)]
    given = inner.a_min, inner.a_max
    return [steps.ScaleIntensityRange(given, _ends(*ends), _bounds(*ends, inner.clip), **common)]


@entry("ScaleIntensityRangePercentilesd")
def _scale_percentiles(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.scaler
    low, high, percentiles = inner.b_min, inner.b_max, (inner.lower, inner.upper)
    if inner.relative:
        if low is None or high is None:
            raise ArgumentError("relative needs both b_min and b_max")
        low, high = (low + (high - low) * share / 100 for share in percentiles)
    values = percentiles, _ends(low, high), _bounds(low, high, inner.clip), (0, _or(low, 0))
    return [
        steps.ScaleIntensity(*values, **common_arguments(transform, inner, recipe, "channel_wise"))
    ]


@entry("ClipIntensityPercentilesd")
def _clip_percentiles(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.scaler
    recipe.require(inner.sharpness_factor is None, "sharpness_factor", inner.sharpness_factor)
    common = common_arguments(transform, inner, recipe, "channel_wise")
    return [steps.ClipIntensityPercentiles((_or(inner.lower, 0), _or(inner.upper, 100)), **common)]


def _keep_beyond(x: Any, threshold: float, sign: float, cval: float) -> Any:
    return np.where(sign * x > sign * threshold, x, cval)


@entry("ThresholdIntensityd")
def _threshold(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.filter
    values = {"threshold": inner.threshold, "sign": 1 if inner.above else -1, "cval": inner.cval}
    return [Pointwise(_keep_beyond, **values, **common_arguments(transform, inner, recipe))]


@entry("ShiftIntensityd", "RandShiftIntensityd")
def _shift(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.shifter
    recipe.require(not any(transform.factor_key), "factor_key", transform.factor_key)
    offset = inner.offsets if hasattr(inner, "offsets") else inner.offset
    return [Shift(offset, **_by_channel(transform, inner, recipe))]


def _factor(inner: Any) -> Any:
    return inner.factors if hasattr(inner, "factors") else inner.factor


@entry("StdShiftIntensityd", "RandStdShiftIntensityd")
def _shift_by_std(transform: Any, recipe: Recipe) -> list[Step]:
    common = common_arguments(transform, transform.shifter, recipe, "nonzero", "channel_wise")
    return [steps.StdShiftIntensity(_factor(transform.shifter), **common)]


@entry("RandScaleIntensityd")
def _random_scale(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.scaler
    return [Brightness(np.add(inner.factors, 1), **_by_channel(transform, inner, recipe))]


@entry("RandScaleIntensityFixedMeand")
def _scale_about_mean(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.scaler
    common = _by_channel(transform, inner, recipe)
    flags = bool(inner.fixed_mean), bool(inner.preserve_range)
    common["channel_wise"] = common["per_channel"]
    return [steps.ScaleIntensityFixedMean(np.add(inner.factors, 1), *flags, **common)]


@entry("AdjustContrastd", "RandAdjustContrastd")
def _contrast(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.adjuster
    common = common_arguments(transform, inner, recipe, "invert_image", "retain_stats")
    return [steps.AdjustContrast(inner.gamma, **common)]


@entry("RandHistogramShiftd")
def _histogram_shift(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.shifter
    return [
        steps.RandHistogramShift(
            inner.num_control_points, **common_arguments(transform, inner, recipe)
        )
    ]


@entry("RandGaussianNoised")
def _noise(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.rand_gaussian_noise
    common = common_arguments(transform, inner, recipe)
    kind = steps.RandGaussianNoise if len(common["keys"]) > 1 else GaussianNoise
    return [kind((0, inner.std) if inner.sample_std else inner.std, mean=inner.mean, **common)]


@entry("RandRicianNoised")
def _rician_noise(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.rand_rician_noise
    common = _by_channel(transform, inner, recipe)
    recipe.require(len(common["keys"]) == 1, "keys", common["keys"], "use one key")
    recipe.require(not inner.relative, "relative", True)
    recipe.require(not np.any(inner.mean), "mean", inner.mean)
    if is_sequence(inner.std):
        raise ArgumentError(f"std is {inner.std!r}; expected one number for all channels")
    return [RicianNoise((0, inner.std) if inner.sample_std else inner.std, **common)]


def _smoothing(transform: Any, inner: Any, recipe: Recipe, sigmas: Any) -> list[Step]:
    recipe.require(inner.approx.lower() == "erf", "approx", inner.approx)
    if len(sigmas) != 3:
        raise ArgumentError(f"sigma is {sigmas!r}; expected one number, or three")
    sigma = dict(zip("DHW", sigmas, strict=True))
    return [steps.GaussianSmooth(sigma, **common_arguments(transform, inner, recipe))]


@entry("GaussianSmoothd")
def _smooth(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.converter
    return _smoothing(
        transform, inner, recipe, inner.sigma if is_sequence(inner.sigma) else [inner.sigma] * 3
    )


@entry("RandGaussianSmoothd")
def _random_smooth(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.rand_smooth
    return _smoothing(
        transform, inner, recipe, [*map(sorted, (inner.sigma_x, inner.sigma_y, inner.sigma_z))]
    )


@entry("RandBiasFieldd")
def _bias_field(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.rand_bias_field
    common = common_arguments(transform, inner, recipe)
    return [steps.RandBiasField(inner.degree, sorted(inner.coeff_range), **common)]
