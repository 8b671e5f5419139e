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
from rpp3d.kernels.passes import Epilogue
from rpp3d.kernels.pointwise import stages
from rpp3d.kernels.pointwise.stages import Stage
from rpp3d.program.chain import run_chain
from rpp3d.program.domains import BLUR_SIGMA, RESOLUTION_SCALE

_LARGEST = float(np.finfo(np.float32).max)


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
    if not isinstance(border, str) or border not in BORDERS:
        raise ArgumentError(f"border is {border!r}; expected one of {', '.join(BORDERS)}")
    reach = _numbers(truncate, "truncate")
    if reach.ndim or not 0 <= float(reach) <= _LARGEST:
        raise ArgumentError(f"truncate is {truncate!r}; it must be one finite number, 0 or more")
    if is_empty_list(x):
        return empty_result(out, layout)
    src = as_batch(x, layout)
    fill_pattern(fill, arithmetic_type(src.spec.dtype))
    outside = float(fill) if border == "constant" else 0.0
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

    settings = radius_class(most), border, math.nan if math.isnan(outside) else outside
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


def _filter(stage: Stage, src: Batch, dtype: Any, out: Any) -> Any:
    wanted = None if dtype is None else as_dtype(dtype)
    if (wanted or src.spec.dtype).name == "bool":
        raise ArgumentTypeError("bool cannot hold a weighted mean; pass dtype='float32'")
    dst = result(src, out, dtype=wanted)
    run_chain(src if out is None else copy_if_overlapping(src, dst), dst, [stage])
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
    low_resolution(x, 0.5)
    low_resolution(allocator.array((1300, 1300, 1312), "uint8"), 0.5, dtype="float16")
    spec = as_batch(x, "NCDHW").spec
    epilogue = Epilogue(stages.chain_macros([stages.contrast(1).kind], "f32"), 0)
    Blur(spec, spec, epilogue, 3, "reflect").launches[0].load()
    LowResolution(spec, spec, epilogue).launches[0].load()
