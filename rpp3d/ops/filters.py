"""Ops that mix each voxel with its neighbours."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.batch import Batch, as_batch, is_empty_list
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import empty_result, result
from rpp3d.arrays.spec import Spec
from rpp3d.arrays.takes_volumes import takes_volumes
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.dtypes import as_dtype
from rpp3d.geometry.parameters import host_array, integers
from rpp3d.kernels.copy.gather import BORDERS, copy_if_overlapping
from rpp3d.kernels.elements import arithmetic_type, fill_pattern
from rpp3d.kernels.filter.blur import MAX_RADIUS, Blur, radius_class
from rpp3d.kernels.filter.low_resolution import LowResolution
from rpp3d.kernels.filter.neighbours import MAX_SIZE, Laplacian, Median
from rpp3d.kernels.passes import Epilogue
from rpp3d.kernels.pointwise import stages
from rpp3d.kernels.pointwise.stages import Stage
from rpp3d.ops.intensity import read
from rpp3d.program.blended import blended
from rpp3d.program.chain import run_chain
from rpp3d.program.domains import BLUR_SIGMA, RESOLUTION_SCALE, Domain

_LARGEST = float(np.finfo(np.float32).max)
UNSHARP_SIGMA = Domain(f"from 0 to {MAX_RADIUS // 3}", 0, MAX_RADIUS // 3)


@takes_volumes()
def gaussian_blur(
    x: Any,
    sigma: Any,
    *,
    truncate: float = 3.0,
    radius: Any = None,
    border: str = "reflect",
    fill: float = 0,
    dtype: Any = None,
    layout: str = "NCDHW",
    out: Any = None,
) -> Any:
    """Blurs each channel, as scipy.ndimage.gaussian_filter does.

    `sigma` is in voxels: a scalar, (3,), (N,3) or (N,C,3); 0 leaves an axis alone. The filter
    reaches `radius` voxels to each side, by default int(truncate · sigma + 0.5), and at most 512.
    `border` takes numpy.pad's names, so "reflect" is SciPy's "mirror".
    """
    _check_border(border)
    reach = _numbers(truncate, "truncate")
    if reach.ndim or not 0 <= float(reach) <= _LARGEST:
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


@takes_volumes()
def low_resolution(
    x: Any, scale: Any, *, dtype: Any = None, layout: str = "NCDHW", out: Any = None
) -> Any:
    """Shrinks each axis to max(1, round(size · scale)) voxels, and enlarges it again.

    `scale` is above 0 and at most 1: a scalar, (3,), (N,3) or (N,C,3). The way down is torch's
    nearest-exact, and the way up its trilinear with align_corners=False.
    """
    if is_empty_list(x):
        return empty_result(out, layout)
    src = as_batch(x, layout)
    scales = _by_plane(_numbers(scale, "scale"), "scale", src.spec)
    _require(
        scales, (scales > 0) & (scales <= RESOLUTION_SCALE.high), "scale", RESOLUTION_SCALE.name
    )
    return _filter(stages.stencil(LowResolution, (), scales), src, dtype, out)


@takes_volumes()
def median_filter(
    x: Any,
    size: Any = 3,
    *,
    border: str = "symmetric",
    fill: float = 0,
    dtype: Any = None,
    layout: str = "NCDHW",
    out: Any = None,
) -> Any:
    """Replaces each voxel by the median of a box around it, as scipy.ndimage.median_filter does.

    `size` is from 1 to 15: a scalar, (3,), (N,3) or (N,C,3). An even size reaches further towards
    lower indices, and gives the higher of the two middle values. `border` takes numpy.pad's names,
    so "symmetric" is SciPy's "reflect".

    >>> median_filter(np.array([[[1, 9, 2, 3]]]), (1, 1, 3)).tolist()
    [[[1, 2, 3, 3]]]
    """
    _check_border(border)
    if is_empty_list(x):
        return empty_result(out, layout)
    src = as_batch(x, layout)
    sizes = _by_plane(integers(size, "size"), "size", src.spec)
    _require(sizes, (sizes >= 1) & (sizes <= MAX_SIZE), "size", f"from 1 to {MAX_SIZE}")
    settings = int(sizes.max(initial=1)) | 1, border, _outside(border, fill, src.spec)
    return _filter(stages.stencil(Median, settings, sizes), src, dtype, out, picks=True)


@takes_volumes()
def sharpen(
    x: Any,
    strength: Any = 0.2,
    *,
    sigma: Any = None,
    dtype: Any = None,
    layout: str = "NCDHW",
    out: Any = None,
) -> Any:
    """Adds `strength` times each voxel's difference from its surroundings. Edges are repeated.

    That difference is six times the voxel less its six neighbours. With `sigma` it is the voxel
    less its `gaussian_blur`, which is an unsharp mask. `strength` is a scalar, (N,1), (1,C) or
    (N,C), and `sigma` a scalar, (3,), (N,3) or (N,C,3).

    >>> sharpen(np.array([[[0.0, 0, 4, 4]]]), 0.5).tolist()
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
    strengths = np.array(read(strength, "strength", src.spec), ndmin=2)
    return _filter(sharpening(strengths, sigmas, widest), src, dtype, out)


def blur_stage(sigma: NDArray[Any], most_radius: int) -> Stage:
    """A blur out to three σ, under which the edges are repeated."""
    radius = np.minimum(3 * sigma + 0.5, 2.0**62).astype(np.int64)
    return stages.stencil(Blur, (radius_class(most_radius), "edge", 0.0), sigma, radius)


def sharpening(strength: NDArray[Any], sigma: NDArray[Any] | None, widest: float) -> Stage:
    """The stage of `sharpen`, where no σ is above `widest`."""
    if sigma is None:
        return stages.stencil(Laplacian, (), strength[..., None])
    return blended([blur_stage(sigma, int(3 * widest + 0.5))], stages.scale_shift(0, -strength))


def _check_border(border: Any) -> None:
    if not isinstance(border, str) or border not in BORDERS:
        raise ArgumentError(f"border is {border!r}; expected one of {', '.join(BORDERS)}")


def _outside(border: str, fill: float, spec: Spec) -> float:
    """The fill as a plan's key, in which all NaN must be one object."""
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
    array = host_array(value, argument)
    if array.dtype.kind not in "iuf":
        raise ArgumentTypeError(f"{argument} must be a number or numbers, not {value!r}")
    return array.astype(np.float64, copy=False)


def _by_plane(array: NDArray[Any], argument: str, spec: Spec) -> NDArray[Any]:
    """A scalar, (3,), (N,3) or (N,C,3) as an array that broadcasts to (N, C, 3)."""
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
