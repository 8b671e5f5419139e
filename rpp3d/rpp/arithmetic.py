"""RPP's calls on the value of each element. Each is a chain of pointwise stages."""

from typing import Any

import numpy as np

from rpp3d.arrays.batch import is_same_view
from rpp3d.errors import ArgumentTypeError
from rpp3d.geometry.descriptor import Descriptor
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.copy.gather import copy_if_overlapping
from rpp3d.kernels.pointwise import stages
from rpp3d.kernels.pointwise.stages import Stage, Values
from rpp3d.ops.intensity import read
from rpp3d.program.chain import run_chain
from rpp3d.program.domains import FINITE, NOISE_STD, Domain
from rpp3d.rpp import status
from rpp3d.rpp.arguments import per_sample, tensor_roi, volume_roi
from rpp3d.rpp.status import coded, with_status
from rpp3d.rpp.tensors import Tensor, check_float, check_same_dtype, companion, source, volumes
from rpp3d.seeds import sample_seeds

_SMALLEST = 2.0**-149  # the least positive float32
_HUGE = 1e30  # saturates uint8, and does not overflow when it is scaled


@with_status
def fused_multiply_add_scalar(
    src: Any,
    src_desc: Descriptor,
    dst: Any,
    dst_desc: Descriptor,
    mul: Any,
    add: Any,
    roi: Any,
    roi_type: str,
) -> Any:
    """x·mul + add, with each sample's own two numbers."""
    x, y = _float_volumes(src, src_desc, dst, dst_desc)
    stage = stages.scale_shift(_values(mul, "mul", x), _values(add, "add", x))
    return _run(x, y, volume_roi(roi, roi_type, x), stage)


@with_status
def add_scalar(
    src: Any,
    src_desc: Descriptor,
    dst: Any,
    dst_desc: Descriptor,
    value: Any,
    roi: Any,
    roi_type: str,
) -> Any:
    """x + value, with each sample's own value."""
    x, y = _float_volumes(src, src_desc, dst, dst_desc)
    stage = stages.scale_shift(1, _values(value, "value", x))
    return _run(x, y, volume_roi(roi, roi_type, x), stage)


@with_status
def subtract_scalar(
    src: Any,
    src_desc: Descriptor,
    dst: Any,
    dst_desc: Descriptor,
    value: Any,
    roi: Any,
    roi_type: str,
) -> Any:
    """x − value, with each sample's own value."""
    x, y = _float_volumes(src, src_desc, dst, dst_desc)
    stage = stages.scale_shift(1, -_values(value, "value", x))
    return _run(x, y, volume_roi(roi, roi_type, x), stage)


@with_status
def multiply_scalar(
    src: Any,
    src_desc: Descriptor,
    dst: Any,
    dst_desc: Descriptor,
    value: Any,
    roi: Any,
    roi_type: str,
) -> Any:
    """x·value, with each sample's own value."""
    x, y = _float_volumes(src, src_desc, dst, dst_desc)
    stage = stages.scale_shift(_values(value, "value", x), -0.0)  # which keeps the sign of a zero
    return _run(x, y, volume_roi(roi, roi_type, x), stage)


@with_status
def gaussian_noise_voxel(
    src: Any,
    src_desc: Descriptor,
    dst: Any,
    dst_desc: Descriptor,
    mean: Any,
    std: Any,
    seed: int,
    roi: Any,
    roi_type: str,
) -> Any:
    """x + N(mean, std), with each sample's own two numbers. uint8 works on x/255 and saturates."""
    x, y = volumes(src, src_desc, dst, dst_desc)
    if not x.dtype.is_float and x.dtype.name != "uint8":
        message = f"src_desc has dtype {x.dtype}; noise is defined for uint8 and the float dtypes"
        raise coded(status.NOT_IMPLEMENTED, ArgumentTypeError(message))
    check_same_dtype(y, x)
    centre, spread = _values(mean, "mean", x), _values(std, "std", x, NOISE_STD)
    if not x.dtype.is_float:
        centre, spread = (255 * np.clip(v, -_HUGE, _HUGE) for v in (centre, spread))
    stage = stages.gaussian_noise(sample_seeds(seed, x.samples), spread, centre)
    return _run(x, y, volume_roi(roi, roi_type, x), stage)


@with_status
def log(src: Any, src_desc: Descriptor, dst: Any, dst_desc: Descriptor, roi: Any) -> Any:
    """ln|x|, with 0 read as 2⁻¹⁴⁹. int8 has 128 added first."""
    x, y = _to_floats(src, src_desc, dst, dst_desc)
    first = stages.scale_shift(1, 128) if x.dtype.name == "int8" else stages.MAGNITUDE
    return _run(x, y, tensor_roi(roi, x), first, stages.clip(_SMALLEST, np.inf), stages.LOG)


@with_status
def log1p(src: Any, src_desc: Descriptor, dst: Any, dst_desc: Descriptor, roi: Any) -> Any:
    """ln(1 + |x|)."""
    x, y = _to_floats(src, src_desc, dst, dst_desc)
    return _run(x, y, tensor_roi(roi, x), stages.MAGNITUDE, stages.LOG1P)


def _float_volumes(
    src: Any, src_desc: Descriptor, dst: Any, dst_desc: Descriptor
) -> tuple[Tensor, Tensor]:
    x, y = volumes(src, src_desc, dst, dst_desc)
    check_float(x)
    check_float(y)
    return x, y


def _to_floats(
    src: Any, src_desc: Descriptor, dst: Any, dst_desc: Descriptor
) -> tuple[Tensor, Tensor]:
    x = source(src, src_desc)
    y = companion(dst, dst_desc, x)
    check_float(y)
    return x, y


def _values(value: Any, argument: str, x: Tensor, domain: Domain = FINITE) -> Values:
    return read(per_sample(value, argument, x.samples), argument, x.batch.spec, domain)


def _run(x: Tensor, y: Tensor, roi: tuple[Ints, Ints], *chain: Stage) -> Any:
    start, size = roi
    region = y.region(size)
    box = x.before_writing(y, elementwise=not start.any()).box(start, size)
    run_chain(box if is_same_view(box, region) else copy_if_overlapping(box, region), region, chain)
    return y.batch.value
