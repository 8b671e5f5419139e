"""Ops on the value of each voxel. Each reads its parameters and names its stages."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rpp3d.arrays.batch import as_batch, is_empty_list, is_same_view
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import empty_result, result
from rpp3d.arrays.spec import Spec
from rpp3d.arrays.takes_volumes import takes_volumes
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.dtypes import as_dtype
from rpp3d.geometry.parameters import host_array
from rpp3d.kernels.copy.gather import copy_if_overlapping
from rpp3d.kernels.elements import FLOAT32
from rpp3d.kernels.pointwise import stages
from rpp3d.kernels.pointwise.stages import Stage, Values
from rpp3d.program.chain import run_chain
from rpp3d.program.domains import (
    CLIP_BOUND,
    EXTENDED,
    FINITE,
    GAMMA_EXPONENT,
    NOISE_STD,
    NORMALIZE_STD,
    NOT_NEGATIVE,
    POSITIVE,
    Domain,
)
from rpp3d.seeds import sample_seeds

_LARGEST = float(np.finfo(np.float32).max)
_SMALLEST = 1 / _LARGEST


@takes_volumes()
def scale_shift(
    x: Any,
    scale: Any = 1,
    shift: Any = 0,
    *,
    dtype: Any = None,
    layout: str = "NCDHW",
    out: Any = None,
) -> Any:
    """x · scale + shift."""

    def chain(spec: Spec) -> list[Stage]:
        return [stages.scale_shift(read(scale, "scale", spec), read(shift, "shift", spec))]

    return _apply(x, chain, dtype, layout, out)


@takes_volumes()
def clip(
    x: Any, low: Any, high: Any, *, dtype: Any = None, layout: str = "NCDHW", out: Any = None
) -> Any:
    """Limits values to the range from `low` to `high`. None leaves that side open."""

    def chain(spec: Spec) -> list[Stage]:
        least = read(-np.inf if low is None else low, "low", spec, CLIP_BOUND)
        most = read(np.inf if high is None else high, "high", spec, CLIP_BOUND)
        if np.count_nonzero(least > most):
            raise ArgumentError(f"low is above high: {low!r} and {high!r}")
        return [stages.clip(least, most)]

    return _apply(x, chain, dtype, layout, out)


@takes_volumes()
def log(x: Any, *, dtype: Any = None, layout: str = "NCDHW", out: Any = None) -> Any:
    """The natural logarithm, as numpy.log. Integers give float32."""
    return _apply(x, lambda _: [stages.LOG], dtype, layout, out, to_float=True)


@takes_volumes()
def log1p(x: Any, *, dtype: Any = None, layout: str = "NCDHW", out: Any = None) -> Any:
    """ln(1 + x), as numpy.log1p. Integers give float32."""
    return _apply(x, lambda _: [stages.LOG1P], dtype, layout, out, to_float=True)


@takes_volumes()
def normalize(
    x: Any,
    mean: Any = None,
    std: Any = None,
    *,
    nonzero: bool = False,
    dtype: Any = None,
    layout: str = "NCDHW",
    out: Any = None,
) -> Any:
    """(x − mean) / std. What is not given is measured for each sample and channel.

    A constant channel gives 0. With `nonzero`, zeros are not measured and stay zero. Integers give
    float32.
    """

    def chain(spec: Spec) -> list[Stage]:
        centre = None if mean is None else read(mean, "mean", spec)
        spread = None if std is None else read(std, "std", spec, NORMALIZE_STD)
        return [stages.standardize(centre, spread, bool(nonzero))]

    return _apply(x, chain, dtype, layout, out, to_float=True)


@takes_volumes()
def contrast(
    x: Any, factor: Any, *, dtype: Any = None, layout: str = "NCDHW", out: Any = None
) -> Any:
    """(x − mean) · factor + mean, kept within the channel's own range."""
    return _apply(
        x, lambda spec: [stages.contrast(read(factor, "factor", spec))], dtype, layout, out
    )


@takes_volumes()
def gamma(
    x: Any,
    exponent: Any,
    *,
    keep_stats: bool = False,
    invert: bool = False,
    dtype: Any = None,
    layout: str = "NCDHW",
    out: Any = None,
) -> Any:
    """((x − min) / range) ^ exponent · range + min, for each sample and channel.

    `invert` applies the curve to −x and negates the result. `keep_stats` then restores the mean
    and the standard deviation.
    """

    def chain(spec: Spec) -> list[Stage]:
        curve = stages.gamma(read(exponent, "exponent", spec, GAMMA_EXPONENT), bool(invert))
        return [curve, stages.RESTORE_STATISTICS] if keep_stats else [curve]

    return _apply(x, chain, dtype, layout, out)


@takes_volumes()
def gaussian_noise(
    x: Any,
    std: Any,
    *,
    mean: Any = 0,
    seed: Any,
    dtype: Any = None,
    layout: str = "NCDHW",
    out: Any = None,
) -> Any:
    """Adds normal noise that is a function of the seed, the channel and the voxel.

    `seed` is (N,), or a scalar that is hashed with each sample's position.
    """

    def chain(spec: Spec) -> list[Stage]:
        spread, centre = read(std, "std", spec, NOISE_STD), read(mean, "mean", spec)
        return [stages.gaussian_noise(sample_seeds(seed, spec.count), spread, centre)]

    return _apply(x, chain, dtype, layout, out)


def _apply(
    x: Any,
    chain: Callable[[Spec], list[Stage]],
    dtype: Any,
    layout: str,
    out: Any,
    to_float: bool = False,
) -> Any:
    wanted = None if dtype is None else as_dtype(dtype)
    if is_empty_list(x):
        return empty_result(out, layout)
    src = as_batch(x, layout)
    if wanted is None and to_float and not src.spec.dtype.is_float:
        wanted = FLOAT32
    steps = chain(src.spec)
    dst = result(src, out, dtype=wanted)
    if out is not None and not is_same_view(src, dst):
        src = copy_if_overlapping(src, dst)
    run_chain(src, dst, steps)
    return dst.value


def read(value: Any, argument: str, spec: Spec, domain: Domain = FINITE) -> Values:
    """An intensity parameter: a scalar, (N,1), (1,C) or (N,C); for one sample also (C,)."""
    if type(value) in (int, float) and _SMALLEST <= value <= _LARGEST:  # which every domain holds
        return float(value)
    if type(value) is int and value == 0 and domain is not POSITIVE:
        return 0.0
    array = host_array(value, argument)
    if array.dtype.kind not in "iuf":
        raise ArgumentTypeError(f"{argument} must be a number or numbers, not {value!r}")
    is_batch = spec.rank == 5 or spec.is_list
    if array.ndim:
        rows = array[None] if array.ndim == 1 and not is_batch else array
        channels = spec.shape[:, 0]
        fits = rows.ndim == 2 and len(rows) in (1, spec.count)
        if not fits or (rows.shape[1] != 1 and (channels != rows.shape[1]).any()):
            n, c = spec.count, channels[0]
            forms = (
                f"({n}, 1) by sample, (1, {c}) by channel or ({n}, {c})" if is_batch else f"({c},)"
            )
            raise ArgumentError(
                f"{argument} has shape {array.shape}; expected a scalar, or {forms}"
            )
        array = rows
    if not array.size:
        return 0.0
    low, high = (float(array.min()), float(array.max())) if array.ndim else (float(array),) * 2
    largest = np.finfo(np.float64).max if spec.dtype.name == "float64" else _LARGEST
    if domain is EXTENDED and low == low:
        return (
            array
            if largest > _LARGEST
            else np.where(abs(array) > largest, np.copysign(np.inf, array), array)
        )
    floor = {POSITIVE: 1 / largest, NOT_NEGATIVE: 0}.get(domain, -largest)
    if not floor <= low <= high <= largest:
        raise ArgumentError(
            f"{argument} holds {high if low >= floor else low}; it must be {domain.name}"
        )
    return array.astype(np.float64) if array.ndim else low


def sample_calls(allocator: MetaAllocator) -> None:
    x = allocator.array((2, 2, 8, 8, 8), "float32")
    scale_shift(allocator.array((2, 2, 7, 7, 7), "uint8"), 2, 1, dtype="float16")
    scale_shift(x, 2, 1)
    clip(allocator.array((2, 2, 8, 8, 8), "float64"), 0, 1)
    log(x)
    log1p(x)
    normalize(allocator.array((2, 8, 8, 8, 3), "int16"), layout="NDHWC")
    normalize(x)
    contrast(x, 1.5)
    gamma(x, 1.5, keep_stats=True)
    gaussian_noise(allocator.array((64, 2, 8, 8, 8), "float32"), 1, seed=0)
    gaussian_noise(x._replace(shape=(2, 2, 8, 8, 7)), 1, seed=0)
