"""Ops on the value of each voxel. Each reads its parameters and names its stages."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rpp3d.arrays.batch import as_batch, is_empty_list, is_same_view
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import empty_result, result
from rpp3d.arrays.signatures import keeps_form
from rpp3d.arrays.spec import Spec
from rpp3d.arrays.takes_volumes import takes_volumes
from rpp3d.arrays.types import Arrays, ArraysT
from rpp3d.errors import ArgumentError
from rpp3d.geometry.dtypes import DTypeLike, as_dtype
from rpp3d.geometry.layouts import Layout
from rpp3d.geometry.parameters import ArrayLike, real_numbers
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

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_SMALLEST = 1 / LARGEST_FLOAT32


@keeps_form
@takes_volumes()
def scale_shift(
    x: ArraysT,
    scale: ArrayLike = 1,
    shift: ArrayLike = 0,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT:
    """Computes x · scale + shift.

    Args:
        scale, shift: The factor and the offset, as intensity parameters.
        x, dtype, layout, out: As for all functions; see `help(rpp3d)`.

    >>> x = np.ones((2, 1, 1, 1, 2), np.float32)
    >>> rpp3d.scale_shift(x, [[2], [3]], 0.5).reshape(2, 2).tolist()  # a scale for each sample
    [[2.5, 2.5], [3.5, 3.5]]
    """

    def chain(spec: Spec) -> list[Stage]:
        return [
            stages.scale_shift(
                read_intensity(scale, "scale", spec), read_intensity(shift, "shift", spec)
            )
        ]

    return _apply(x, chain, dtype, layout, out)


@keeps_form
@takes_volumes()
def clip(
    x: ArraysT,
    low: ArrayLike | None,
    high: ArrayLike | None,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT:
    """Limits the values to the range from `low` to `high`.

    Args:
        low, high: The bounds, as intensity parameters. None or an infinity leaves that side open.
        x, dtype, layout, out: As for all functions; see `help(rpp3d)`.

    >>> rpp3d.clip(np.float32([[[-1024, 40, 3000]]]), -100, 200).tolist()
    [[[-100.0, 40.0, 200.0]]]
    """

    def chain(spec: Spec) -> list[Stage]:
        least = read_intensity(-np.inf if low is None else low, "low", spec, CLIP_BOUND)
        most = read_intensity(np.inf if high is None else high, "high", spec, CLIP_BOUND)
        if np.count_nonzero(least > most):
            raise ArgumentError(f"low is above high: {low!r} and {high!r}")
        return [stages.clip(least, most)]

    return _apply(x, chain, dtype, layout, out)


@keeps_form
@takes_volumes()
def log(
    x: ArraysT,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT:
    """Computes the natural logarithm, as `numpy.log` does. Integers give float32.

    Args:
        x, dtype, layout, out: As for all functions; see `help(rpp3d)`.

    >>> rpp3d.log(np.float32([[[0, 1, 100]]])).round(3)
    array([[[ -inf, 0.   , 4.605]]], dtype=float32)
    """
    return _apply(x, lambda _: [stages.LOG], dtype, layout, out, to_float=True)


@keeps_form
@takes_volumes()
def log1p(
    x: ArraysT,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT:
    """Computes ln(1 + x), as `numpy.log1p` does. Integers give float32.

    Args:
        x, dtype, layout, out: As for all functions; see `help(rpp3d)`.

    >>> rpp3d.log1p(np.float32([[[0, 1, 99]]])).round(3)
    array([[[0.   , 0.693, 4.605]]], dtype=float32)
    """
    return _apply(x, lambda _: [stages.LOG1P], dtype, layout, out, to_float=True)


@keeps_form
@takes_volumes()
def normalize(
    x: ArraysT,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
    *,
    nonzero: bool = False,
    dtype: DTypeLike | None = None,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT:
    """Computes (x − mean) / std. Integers give float32.

    What is not given is measured for each channel of each sample, and a constant channel then
    gives 0. The measured `std` is that of the population.

    Args:
        mean, std: The statistics as intensity parameters, or None to measure them.
        nonzero: Whether zeros are left out of the statistics, and stay zero.
        x, dtype, layout, out: As for all functions; see `help(rpp3d)`.

    >>> rpp3d.normalize(np.float32([[[10, 30, 10, 30]]])).tolist()
    [[[-1.0, 1.0, -1.0, 1.0]]]
    """

    def chain(spec: Spec) -> list[Stage]:
        centre = None if mean is None else read_intensity(mean, "mean", spec)
        spread = None if std is None else read_intensity(std, "std", spec, NORMALIZE_STD)
        return [stages.standardize(centre, spread, bool(nonzero))]

    return _apply(x, chain, dtype, layout, out, to_float=True)


@keeps_form
@takes_volumes()
def contrast(
    x: ArraysT,
    factor: ArrayLike,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT:
    """Computes (x − mean) · factor + mean, and clips the result to the range that x had.

    The mean and the range are those of each channel of each sample.

    Args:
        factor: An intensity parameter. A factor above 1 raises the contrast.
        x, dtype, layout, out: As for all functions; see `help(rpp3d)`.

    >>> rpp3d.contrast(np.float32([[[0, 3, 5, 8]]]), 2).tolist()
    [[[0.0, 2.0, 6.0, 8.0]]]
    """
    return _apply(
        x,
        lambda spec: [stages.contrast(read_intensity(factor, "factor", spec))],
        dtype,
        layout,
        out,
    )


@keeps_form
@takes_volumes()
def gamma(
    x: ArraysT,
    exponent: ArrayLike,
    *,
    keep_stats: bool = False,
    invert: bool = False,
    dtype: DTypeLike | None = None,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT:
    """Applies a gamma curve between the minimum and the maximum of each channel of each sample.

        result = ((x − min) / max(range, 1e-7)) ^ exponent · range + min

    Args:
        exponent: An intensity parameter above 0. An exponent above 1 darkens the image.
        keep_stats: Whether to restore the mean and the standard deviation afterwards.
        invert: Whether to apply the curve to −x, and negate the result.
        x, dtype, layout, out: As for all functions; see `help(rpp3d)`.

    >>> rpp3d.gamma(np.float32([[[0, 2, 4]]]), 2).round(3).tolist()
    [[[0.0, 1.0, 4.0]]]
    """

    def chain(spec: Spec) -> list[Stage]:
        curve = stages.gamma(
            read_intensity(exponent, "exponent", spec, GAMMA_EXPONENT), bool(invert)
        )
        return [curve, stages.RESTORE_STATISTICS] if keep_stats else [curve]

    return _apply(x, chain, dtype, layout, out)


@keeps_form
@takes_volumes()
def gaussian_noise(
    x: ArraysT,
    std: ArrayLike,
    *,
    mean: ArrayLike = 0,
    seed: ArrayLike,
    dtype: DTypeLike | None = None,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT:
    """Adds normally distributed noise, which is the same whenever the seed is.

    The noise is a function of the sample's seed, the channel and the voxel's number in the order
    D, H, W. A hash of these gives 24 bits, and the noise is their normal quantile, which lies
    within 5.5 σ. It does not depend on the layout, the strides or the rest of the batch, and the
    back ends agree to float32's rounding.

    Args:
        std, mean: The standard deviation and the mean of the noise, as intensity parameters.
        seed: (N,) integers of up to 64 bits, one for each sample, or one integer that is hashed
            with each sample's position in the batch.
        x, dtype, layout, out: As for all functions; see `help(rpp3d)`.

    >>> noisy = rpp3d.gaussian_noise(np.zeros((32, 32, 32), np.float32), 2, mean=5, seed=7)
    >>> round(float(noisy.mean()), 1), round(float(noisy.std()), 1)
    (5.0, 2.0)
    """

    def chain(spec: Spec) -> list[Stage]:
        spread, centre = (
            read_intensity(std, "std", spec, NOISE_STD),
            read_intensity(mean, "mean", spec),
        )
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


def read_intensity(value: Any, argument: str, spec: Spec, domain: Domain = FINITE) -> Values:
    """Reads an intensity parameter: a scalar, (N,1), (1,C) or (N,C), or (C,) for one sample."""
    if (
        type(value) in (int, float) and _SMALLEST <= value <= LARGEST_FLOAT32
    ):  # which every domain holds
        return float(value)
    if type(value) is int and value == 0 and domain is not POSITIVE:
        return 0.0
    array = real_numbers(value, argument)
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
    largest = np.finfo(np.float64).max if spec.dtype.name == "float64" else LARGEST_FLOAT32
    if domain is EXTENDED and low == low:
        return (
            array
            if largest > LARGEST_FLOAT32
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
