"""Ops that mix each voxel with its neighbours."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.batch import Batch, as_batch, is_empty_list
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import empty_result, result
from rpp3d.arrays.signatures import keeps_form
from rpp3d.arrays.spec import Spec
from rpp3d.arrays.takes_volumes import takes_volumes
from rpp3d.arrays.types import Arrays, ArraysT, Border, Number
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.dtypes import DTypeLike, as_dtype
from rpp3d.geometry.layouts import Layout
from rpp3d.geometry.parameters import (
    ArrayLike,
    check_choice,
    integers,
    real_numbers,
)
from rpp3d.kernels.copy.gather import BORDERS, copy_if_overlapping
from rpp3d.kernels.elements import arithmetic_type, fill_pattern
from rpp3d.kernels.filter.blur import MAX_RADIUS, Blur, radius_class
from rpp3d.kernels.filter.low_resolution import LowResolution
from rpp3d.kernels.filter.neighbours import MAX_SIZE, Laplacian, Median
from rpp3d.kernels.passes import Epilogue
from rpp3d.kernels.pointwise import stages
from rpp3d.kernels.pointwise.stages import Stage
from rpp3d.ops.intensity import LARGEST_FLOAT32, read_intensity
from rpp3d.program.blended import blended
from rpp3d.program.chain import run_chain
from rpp3d.program.domains import BLUR_SIGMA, RESOLUTION_SCALE, Domain

UNSHARP_SIGMA = Domain(f"from 0 to {MAX_RADIUS // 3}", 0, MAX_RADIUS // 3)


@keeps_form
@takes_volumes()
def gaussian_blur(
    x: ArraysT,
    sigma: ArrayLike,
    *,
    truncate: float = 3.0,
    radius: ArrayLike | None = None,
    border: Border = "reflect",
    fill: Number = 0,
    dtype: DTypeLike | None = None,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT:
    """Blurs each channel with a Gaussian, as `scipy.ndimage.gaussian_filter` does.

    Integers are rounded once, where SciPy rounds after each axis.

    The largest radius of a call decides its cost. Up to 4, the blur is one pass over memory and
    needs no buffer. A wider one takes two passes, or three for the widest, through one or two
    slabs of float32 (float64 for float64). Each slab has at most 64 MiB on a GPU and 8 MiB on the
    CPU, or 8 slices if those are larger.

    Args:
        sigma: The standard deviation in voxels, a filter parameter. 0 leaves an axis alone.
        truncate: How many `sigma` the filter reaches by default. SciPy's default is 4.
        radius: How many voxels the filter reaches to each side, a filter parameter; by default
            int(truncate · sigma + 0.5). It may be wider than the volume, and is at most 512. A
            NaN spreads exactly that far.
        x, border, fill, dtype, layout, out: As for all functions; see `help(rpp3d)`.

    >>> speck = np.float32([[[0, 0, 0, 100, 0, 0, 0]]])
    >>> rpp3d.gaussian_blur(speck, (0, 0, 1)).round().tolist()
    [[[1.0, 5.0, 24.0, 40.0, 24.0, 5.0, 1.0]]]
    """
    check_choice(border, "border", BORDERS)
    reach = _numbers(truncate, "truncate")
    if reach.ndim or not 0 <= float(reach) <= LARGEST_FLOAT32:
        raise ArgumentError(f"truncate is {truncate!r}; it must be one finite number, 0 or more")
    if is_empty_list(x):
        return empty_result(out, layout)
    src = as_batch(x, layout)
    outside = _outside(border, fill, src.spec)
    sigmas = _by_plane(_numbers(sigma, "sigma"), "sigma", src.spec)
    _require(
        sigmas,
        (sigmas >= BLUR_SIGMA.low) & (sigmas <= BLUR_SIGMA.high),
        "sigma",
        "finite, and 0 or more",
    )
    if radius is None:
        radii, argument = np.floor(sigmas * reach + 0.5), "the radius, truncate · sigma,"
    else:
        radii = _by_plane(integers(radius, "radius", 0), "radius", src.spec) * (sigmas > 0)
        argument = "radius"
    most = int(radii.max(initial=0))
    if most > MAX_RADIUS:
        limit = f"at most {MAX_RADIUS}, so lower it, or shrink the volume first"
        _require(radii, radii <= MAX_RADIUS, argument, limit)

    settings = radius_class(most), border, outside
    return _filter(stages.stencil(Blur, settings, sigmas, radii), src, dtype, out)


@keeps_form
@takes_volumes()
def low_resolution(
    x: ArraysT,
    scale: ArrayLike,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT:
    """Imitates a coarser scan, as nnU-Net does, by shrinking each channel and enlarging it again.

    An axis of n voxels shrinks to max(1, round(n · scale)) by PyTorch's "nearest-exact", and grows
    back by its "trilinear" with `align_corners=False`. This takes one pass, and the small volume
    is never stored.

    Args:
        scale: A filter parameter above 0 and at most 1. A scale of 1 leaves an axis alone.
        x, dtype, layout, out: As for all functions; see `help(rpp3d)`.

    >>> ramp = np.float32([[[0, 1, 2, 3, 4, 5]]])
    >>> rpp3d.low_resolution(ramp, (1, 1, 1 / 3)).round(3).tolist()  # from the voxels 1 and 4
    [[[1.0, 1.0, 2.0, 3.0, 4.0, 4.0]]]
    """
    if is_empty_list(x):
        return empty_result(out, layout)
    src = as_batch(x, layout)
    scales = _by_plane(_numbers(scale, "scale"), "scale", src.spec)
    _require(
        scales, (scales > 0) & (scales <= RESOLUTION_SCALE.high), "scale", RESOLUTION_SCALE.name
    )
    return _filter(stages.stencil(LowResolution, (), scales), src, dtype, out)


@keeps_form
@takes_volumes()
def median_filter(
    x: ArraysT,
    size: ArrayLike = 3,
    *,
    border: Border = "symmetric",
    fill: Number = 0,
    dtype: DTypeLike | None = None,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT:
    """Replaces each voxel by the median of a box around it, as `scipy.ndimage.median_filter` does.

    NaN is sorted beyond the infinity of its sign, and integers are exact up to 2⁵³. A box of 3³
    has a method of its own, which is many times quicker than that for larger ones.

    Args:
        size: The sides of the box, a filter parameter from 1 to 15. An even side reaches further
            towards lower indices, and gives the higher of the two middle values.
        x, border, fill, dtype, layout, out: As for all functions; see `help(rpp3d)`.

    >>> rpp3d.median_filter(np.float32([[[1, 9, 2, 3]]]), 3).tolist()
    [[[1.0, 2.0, 3.0, 3.0]]]
    """
    check_choice(border, "border", BORDERS)
    if is_empty_list(x):
        return empty_result(out, layout)
    src = as_batch(x, layout)
    sizes = _by_plane(integers(size, "size"), "size", src.spec)
    _require(sizes, (sizes >= 1) & (sizes <= MAX_SIZE), "size", f"from 1 to {MAX_SIZE}")
    settings = int(sizes.max(initial=1)) | 1, border, _outside(border, fill, src.spec)
    return _filter(stages.stencil(Median, settings, sizes), src, dtype, out, picks=True)


@keeps_form
@takes_volumes()
def sharpen(
    x: ArraysT,
    strength: ArrayLike = 0.2,
    *,
    sigma: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT:
    """Adds a multiple of each voxel's difference from its surroundings. Edges are repeated.

        result = x + strength · (6 · x − the sum of the six neighbours)
        result = x + strength · (x − gaussian_blur(x, sigma))    if sigma is given

    Args:
        strength: An intensity parameter. 0 changes nothing.
        sigma: A filter parameter, in voxels, which makes the filter an unsharp mask.
        x, dtype, layout, out: As for all functions; see `help(rpp3d)`.

    >>> rpp3d.sharpen(np.float32([[[0, 0, 4, 4]]]), 0.5).tolist()
    [[[0.0, -2.0, 6.0, 4.0]]]
    """
    if is_empty_list(x):
        return empty_result(out, layout)
    src, sigmas, widest = as_batch(x, layout), None, 0.0
    if sigma is not None:
        sigmas = _by_plane(_numbers(sigma, "sigma"), "sigma", src.spec)
        _require(
            sigmas, (sigmas >= 0) & (sigmas <= UNSHARP_SIGMA.high), "sigma", UNSHARP_SIGMA.name
        )
        widest = sigmas.max(initial=0)
    strengths = np.array(read_intensity(strength, "strength", src.spec), ndmin=2)
    return _filter(sharpening(strengths, sigmas, widest), src, dtype, out)


def blur_stage(sigma: NDArray[Any], most_radius: int) -> Stage:
    """Makes the stage of a blur out to three σ, under which the edges are repeated."""
    radius = np.minimum(3 * sigma + 0.5, 2.0**62).astype(np.int64)
    return stages.stencil(Blur, (radius_class(most_radius), "edge", 0.0), sigma, radius)


def sharpening(strength: NDArray[Any], sigma: NDArray[Any] | None, widest: float) -> Stage:
    """Makes the stage of `sharpen`, where no σ is above `widest`."""
    if sigma is None:
        return stages.stencil(Laplacian, (), strength[..., None])
    return blended([blur_stage(sigma, int(3 * widest + 0.5))], stages.scale_shift(0, -strength))


def _outside(border: str, fill: Number, spec: Spec) -> float:
    """Checks the fill and gives it as a plan's key, in which all NaN must be one object."""
    fill_pattern(fill, arithmetic_type(spec.dtype))
    return 0.0 if border != "constant" else math.nan if math.isnan(fill) else float(fill)


def _filter(stage: Stage, src: Batch, dtype: Any, out: Any, picks: bool = False) -> Any:
    """A filter that only `picks` among the values keeps them exact, and may give bool."""
    wanted = None if dtype is None else as_dtype(dtype)
    if (wanted or src.spec.dtype).name == "bool" and not picks:
        raise ArgumentTypeError("bool cannot hold a weighted mean; pass dtype='float32'")
    dst = result(src, out, dtype=wanted)
    run_chain(src if out is None else copy_if_overlapping(src, dst), dst, [stage], picks)
    return dst.value


def _numbers(value: Any, argument: str) -> NDArray[np.float64]:
    return real_numbers(value, argument).astype(np.float64, copy=False)


def _by_plane(array: NDArray[Any], argument: str, spec: Spec) -> NDArray[Any]:
    """Turns a scalar, (3,), (N,3) or (N,C,3) into an array that broadcasts to (N, C, 3)."""
    if array.ndim == 0:
        return np.full((1, 1, 3), array)
    if array.shape == (3,):
        return array[None, None]
    if array.shape == (spec.count, 3):
        return array[:, None]
    channels = spec.shape[:, 0]
    fits = array.ndim == 3 and len(array) in (1, spec.count) and array.shape[2] == 3
    if fits and (array.shape[1] == 1 or (channels == array.shape[1]).all()):
        return array
    raise ArgumentError(
        f"{argument} has shape {array.shape}; expected a scalar, (3,) for D, H and W, "
        f"({spec.count}, 3) by sample, or ({spec.count}, {channels[0]}, 3) by sample and channel"
    )


def _require(values: NDArray[Any], good: NDArray[np.bool_], argument: str, rule: str) -> None:
    if not good.all():
        sample, channel, axis = np.argwhere(~good)[0]
        whose = f" of sample {sample}" * (len(values) > 1)
        whose += f" in channel {channel}" * (values.shape[1] > 1)
        raise ArgumentError(
            f"{argument} is {values[sample, channel, axis]:g} along {'DHW'[axis]}{whose}; "
            f"it must be {rule}"
        )


def sample_calls(allocator: MetaAllocator) -> None:
    x = allocator.array((2, 2, 64, 64, 64), "float32")
    ragged = [allocator.array((8, 8, 8 + n), "float64") for n in range(64)]
    last = allocator.array((2, 8, 8, 8, 3), "float32")
    gaussian_blur(x, 1)
    gaussian_blur(last, 1, layout="NDHWC")
    gaussian_blur(ragged, 2)
    gaussian_blur(x, 4)
    median_filter(x, 3)
    median_filter(ragged, 15)
    sharpen(x)
    low_resolution(x, 0.5)
    low_resolution(allocator.array((1300, 1300, 1312), "uint8"), 0.5, dtype="float16")
    spec = as_batch(x, "NCDHW").spec
    epilogue = Epilogue(stages.chain_macros([stages.contrast(1).kind], "f32"), 0)
    Blur(spec, spec, epilogue, 3, "reflect").launches[0].load()
    LowResolution(spec, spec, epilogue).launches[0].load()
