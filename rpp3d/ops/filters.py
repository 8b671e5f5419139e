"""Ops that mix each voxel with its neighbours."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.batch import Batch, as_batch, is_empty_list
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import Blueprint, allocate, dense_blueprint, empty_result, result
from rpp3d.arrays.spec import Spec, cached_on_spec, reordered
from rpp3d.arrays.takes_volumes import takes_volumes
from rpp3d.backends.launch import is_gpu
from rpp3d.backends.tables import Table
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.dtypes import as_dtype
from rpp3d.geometry.parameters import host_array, integers
from rpp3d.kernels.copy.aligned import run_aligned, write_out
from rpp3d.kernels.copy.gather import BORDERS
from rpp3d.kernels.copy.transpose import Transposition, is_worth_tiling, transposition
from rpp3d.kernels.elements import arithmetic_type, fill_pattern
from rpp3d.kernels.filter.blur import FUSED_RADII, MAX_RADIUS, Blur, radius_class
from rpp3d.kernels.filter.boxes import is_ragged
from rpp3d.kernels.filter.low_resolution import LowResolution
from rpp3d.kernels.passes import Epilogue
from rpp3d.kernels.planes import Planes
from rpp3d.kernels.pointwise import stages

_LARGEST = float(np.finfo(np.float32).max)
_FEW_VOXELS = 4096  # a sample this small stays in the cache, in whatever order it is read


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
    _require(sigmas, (sigmas >= 0) & (sigmas <= _LARGEST), "sigma", "finite, and 0 or more")
    if radius is None:
        radii, argument = np.floor(sigmas * reach + 0.5), "the radius, truncate · sigma,"
    else:
        radii = _by_plane(integers(radius, "radius", 0), "radius", src.spec) * (sigmas > 0)
        argument = "radius"
    most = int(radii.max(initial=0))
    if most > MAX_RADIUS:
        limit = f"at most {MAX_RADIUS}, so lower it, or shrink the volume first"
        _require(radii, radii <= MAX_RADIUS, argument, limit)

    def run(src: Batch, dst: Batch) -> None:
        settings = radius_class(most), border, math.nan if math.isnan(outside) else outside
        _plan(dst.spec, src.spec, Blur, *settings)(src, dst, sigmas, radii)

    return _filter(run, src, dtype, out)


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
    _require(scales, (scales > 0) & (scales <= 1), "scale", "above 0 and at most 1")

    def run(src: Batch, dst: Batch) -> None:
        _plan(dst.spec, src.spec, LowResolution)(src, dst, scales)

    return _filter(run, src, dtype, out)


def _filter(run: Callable[[Batch, Batch], None], src: Batch, dtype: Any, out: Any) -> Any:
    wanted = None if dtype is None else as_dtype(dtype)
    if (wanted or src.spec.dtype).name == "bool":
        raise ArgumentTypeError("bool cannot hold a weighted mean; pass dtype='float32'")
    dst = result(src, out, dtype=wanted)
    if out is None:
        run_aligned(src, dst, partial(_along_rows, run))
    else:
        write_out(partial(_along_rows, run), src, dst)
    return dst.value


def _along_rows(run: Callable[[Batch, Batch], None], src: Batch, dst: Batch) -> None:
    """The filters walk along rows, so an array whose voxels lie otherwise goes through a copy."""
    reading, writing = _transposer(src.spec, True), _transposer(dst.spec, False)
    if reading:
        given, src = src, allocate(reading[0])
        reading[1](given, src)
    target = allocate(writing[0]) if writing else dst
    run(src, target)
    if writing:
        writing[1](target, dst)


@cached_on_spec
def _transposer(spec: Spec, is_read: bool) -> tuple[Blueprint, Transposition] | None:
    steps = np.where(spec.shape > 1, abs(spec.strides), np.inf)
    by_rows = steps[:, 3] <= steps[:, 1:3].min(axis=1)
    if (by_rows | (spec.shape[:, 3] == 1)).all() or spec.shape.prod(axis=1).max() < _FEW_VOXELS:
        return None
    dense = dense_blueprint(spec, spec.shape, spec.dtype, spec.layout)
    src, dst = (spec, dense.spec) if is_read else (dense.spec, spec)
    return (dense, transposition(dst, src)) if is_worth_tiling(src, dst) else None


def _order(dst: Spec, is_fused_blur: bool) -> str:
    """The axes as the kernel sees them, so that a very short one is not where it needs a long one.

    The CPU's loops run along W. A GPU's blur steps along D, and pays for a margin at both ends.
    """
    depth, height, width = dst.shape[:, 1:].max(axis=0)
    if is_gpu(dst.allocator):
        return "HDW" if is_fused_blur and 1 < depth <= 8 and height >= 64 else "DHW"
    return "DWH" if 0 < width < 16 and height >= 8 * width else "DHW"


class _Plan:
    """A pass over all planes of a batch."""

    def __init__(self, dst: Spec, src: Spec, kind: Any, *settings: Any) -> None:
        self._order = _order(dst, kind is Blur and settings[0] in FUSED_RADII)
        if self._order != "DHW":
            src, dst = reordered(src, self._order), reordered(dst, self._order)
        self._pass, self._planes = kind(src, dst, None, *settings), Planes(dst)
        self._are_alike = not is_ragged(src, dst)
        self._lanes: Table = np.zeros(self._planes.sample.size, self._pass.lane_type)
        self._lanes["plane"] = np.arange(len(self._lanes))
        for name, spec in (("src", src), ("dst", dst)):
            self._lanes[name] = self._planes.offsets(spec, spec.offsets)[:, 0]

    def __call__(self, src: Batch, dst: Batch, *parameters: NDArray[Any]) -> None:
        lanes = self._planes.locate(self._lanes, src, dst)
        self._pass((src, dst), lanes, *map(self._rows, parameters))

    def _rows(self, values: NDArray[Any]) -> Any:
        count, channels, _ = values.shape
        if self._order != "DHW":
            values = values[..., list(map("DHW".index, self._order))]
        if count * channels == 1 or (
            self._are_alike and (count > 1 or channels == len(self._lanes))
        ):
            return values.reshape(-1, 3)
        return values[self._planes.sample[:, 0] % count, self._planes.channel[:, 0] % channels]


@cached_on_spec
def _plan(dst: Spec, src: Spec, kind: Any, *settings: Any) -> _Plan:
    return _Plan(dst, src, kind, *settings)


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
    Blur(spec, spec, epilogue, 3, "reflect")
    LowResolution(spec, spec, epilogue)
