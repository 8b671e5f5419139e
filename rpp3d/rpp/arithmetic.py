"""RPP's calls on the value of each element. Each is a chain of pointwise stages."""

from __future__ import annotations

from typing import Any

import numpy as np

from rpp3d.arrays.batch import is_same_view
from rpp3d.arrays.types import Array, ArrayT
from rpp3d.errors import ArgumentTypeError
from rpp3d.geometry.descriptor import Descriptor
from rpp3d.geometry.parameters import ArrayLike, Ints
from rpp3d.kernels.copy.gather import copy_if_overlapping
from rpp3d.kernels.pointwise import stages
from rpp3d.kernels.pointwise.stages import Stage, Values
from rpp3d.ops.intensity import read_intensity
from rpp3d.program.chain import run_chain
from rpp3d.program.domains import FINITE, NOISE_STD, Domain
from rpp3d.rpp import status
from rpp3d.rpp.arguments import RoiType, per_sample, tensor_roi, volume_roi
from rpp3d.rpp.status import coded, with_status
from rpp3d.rpp.tensors import Tensor, check_float, check_same_dtype, companion, source, volumes
from rpp3d.seeds import sample_seeds

_SMALLEST = 2.0**-149  # the least positive float32
_HUGE = 1e30  # saturates uint8, and does not overflow when it is scaled


@with_status
def fused_multiply_add_scalar(
    src: Array,
    src_desc: Descriptor,
    dst: ArrayT,
    dst_desc: Descriptor,
    mul: ArrayLike,
    add: ArrayLike,
    roi: ArrayLike,
    roi_type: RoiType,
) -> ArrayT:
    """Computes x · mul + add. Both descriptors have a float dtype.

    Args:
        mul, add: A finite number for each sample.
        src, src_desc, dst, dst_desc, roi, roi_type: See `help(rpp3d.rpp)`.

    >>> x, roi = np.float32([1, 2, 3]), (0, 0, 0, 3, 1, 1)
    >>> desc = rpp3d.Descriptor((1, 1, 1, 1, 3), "float32", "NCDHW")
    >>> rpp3d.rpp.fused_multiply_add_scalar(x, desc, x, desc, 2, 1, roi, "XYZWHD").tolist()
    [3.0, 5.0, 7.0]
    """
    x, y = _float_volumes(src, src_desc, dst, dst_desc)
    stage = stages.scale_shift(_values(mul, "mul", x), _values(add, "add", x))
    _run(x, y, volume_roi(roi, roi_type, x), stage)
    return dst


@with_status
def add_scalar(
    src: Array,
    src_desc: Descriptor,
    dst: ArrayT,
    dst_desc: Descriptor,
    value: ArrayLike,
    roi: ArrayLike,
    roi_type: RoiType,
) -> ArrayT:
    """Computes x + value. Both descriptors have a float dtype.

    Args:
        value: A finite number for each sample.
        src, src_desc, dst, dst_desc, roi, roi_type: See `help(rpp3d.rpp)`.

    >>> x, roi = np.float32([1, 2, 3]), (0, 0, 0, 3, 1, 1)
    >>> desc = rpp3d.Descriptor((1, 1, 1, 1, 3), "float32", "NCDHW")
    >>> rpp3d.rpp.add_scalar(x, desc, x, desc, 2, roi, "XYZWHD").tolist()
    [3.0, 4.0, 5.0]
    """
    x, y = _float_volumes(src, src_desc, dst, dst_desc)
    stage = stages.scale_shift(1, _values(value, "value", x))
    _run(x, y, volume_roi(roi, roi_type, x), stage)
    return dst


@with_status
def subtract_scalar(
    src: Array,
    src_desc: Descriptor,
    dst: ArrayT,
    dst_desc: Descriptor,
    value: ArrayLike,
    roi: ArrayLike,
    roi_type: RoiType,
) -> ArrayT:
    """Computes x − value. Both descriptors have a float dtype.

    Args:
        value: A finite number for each sample.
        src, src_desc, dst, dst_desc, roi, roi_type: See `help(rpp3d.rpp)`.

    >>> x, roi = np.float32([1, 2, 3]), (0, 0, 0, 3, 1, 1)
    >>> desc = rpp3d.Descriptor((1, 1, 1, 1, 3), "float32", "NCDHW")
    >>> rpp3d.rpp.subtract_scalar(x, desc, x, desc, 2, roi, "XYZWHD").tolist()
    [-1.0, 0.0, 1.0]
    """
    x, y = _float_volumes(src, src_desc, dst, dst_desc)
    stage = stages.scale_shift(1, -_values(value, "value", x))
    _run(x, y, volume_roi(roi, roi_type, x), stage)
    return dst


@with_status
def multiply_scalar(
    src: Array,
    src_desc: Descriptor,
    dst: ArrayT,
    dst_desc: Descriptor,
    value: ArrayLike,
    roi: ArrayLike,
    roi_type: RoiType,
) -> ArrayT:
    """Computes x · value. Both descriptors have a float dtype.

    Args:
        value: A finite number for each sample.
        src, src_desc, dst, dst_desc, roi, roi_type: See `help(rpp3d.rpp)`.

    >>> x, roi = np.float32([1, 2, 3]), (0, 0, 0, 3, 1, 1)
    >>> desc = rpp3d.Descriptor((1, 1, 1, 1, 3), "float32", "NCDHW")
    >>> rpp3d.rpp.multiply_scalar(x, desc, x, desc, 2, roi, "XYZWHD").tolist()
    [2.0, 4.0, 6.0]
    """
    x, y = _float_volumes(src, src_desc, dst, dst_desc)
    stage = stages.scale_shift(_values(value, "value", x), -0.0)  # which keeps the sign of a zero
    _run(x, y, volume_roi(roi, roi_type, x), stage)
    return dst


@with_status
def gaussian_noise_voxel(
    src: Array,
    src_desc: Descriptor,
    dst: ArrayT,
    dst_desc: Descriptor,
    mean: ArrayLike,
    std: ArrayLike,
    seed: ArrayLike,
    roi: ArrayLike,
    roi_type: RoiType,
) -> ArrayT:
    """Adds normally distributed noise, as `rpp3d.gaussian_noise` does.

    Both descriptors have the same float dtype, or uint8. For uint8 the noise is added to x / 255,
    and the result saturates.

    Args:
        mean, std: The mean and the standard deviation of the noise, finite numbers for each sample.
        seed: One integer of up to 64 bits, which is hashed with each sample's position, or one for
            each sample.
        src, src_desc, dst, dst_desc, roi, roi_type: See `help(rpp3d.rpp)`.

    >>> x, roi = np.zeros(32**3, np.float32), (0, 0, 0, 32, 32, 32)
    >>> desc = rpp3d.Descriptor((1, 1, 32, 32, 32), "float32", "NCDHW")
    >>> y = rpp3d.rpp.gaussian_noise_voxel(x, desc, x, desc, 5, 2, 7, roi, "XYZWHD")
    >>> round(float(y.mean()), 1), round(float(y.std()), 1)
    (5.0, 2.0)
    """
    x, y = volumes(src, src_desc, dst, dst_desc)
    if not x.dtype.is_float and x.dtype.name != "uint8":
        message = f"src_desc has dtype {x.dtype}; noise is defined for uint8 and the float dtypes"
        raise coded(status.NOT_IMPLEMENTED, ArgumentTypeError(message))
    check_same_dtype(y, x)
    centre, spread = _values(mean, "mean", x), _values(std, "std", x, NOISE_STD)
    if not x.dtype.is_float:
        centre, spread = (255 * np.clip(v, -_HUGE, _HUGE) for v in (centre, spread))
    stage = stages.gaussian_noise(sample_seeds(seed, x.samples), spread, centre)
    _run(x, y, volume_roi(roi, roi_type, x), stage)
    return dst


@with_status
def log(
    src: Array, src_desc: Descriptor, dst: ArrayT, dst_desc: Descriptor, roi: ArrayLike
) -> ArrayT:
    """Computes ln|x|, from any dtype to a float dtype. 0 is read as 2⁻¹⁴⁹, and int8 gets 128 added.

    Args:
        src, src_desc, dst, dst_desc, roi: See `help(rpp3d.rpp)`.

    >>> x, desc = np.float32([-1, 0, 100]), rpp3d.Descriptor((1, 3), "float32")
    >>> rpp3d.rpp.log(x, desc, x, desc, (0, 3)).round(2)
    array([   0.  , -103.28,    4.61], dtype=float32)
    """
    x, y = _to_floats(src, src_desc, dst, dst_desc)
    first = stages.scale_shift(1, 128) if x.dtype.name == "int8" else stages.MAGNITUDE
    _run(x, y, tensor_roi(roi, x), first, stages.clip(_SMALLEST, np.inf), stages.LOG)
    return dst


@with_status
def log1p(
    src: Array, src_desc: Descriptor, dst: ArrayT, dst_desc: Descriptor, roi: ArrayLike
) -> ArrayT:
    """Computes ln(1 + |x|), from any dtype to a float dtype.

    Args:
        src, src_desc, dst, dst_desc, roi: See `help(rpp3d.rpp)`.

    >>> x, desc = np.float32([-1, 0, 99]), rpp3d.Descriptor((1, 3), "float32")
    >>> rpp3d.rpp.log1p(x, desc, x, desc, (0, 3)).round(2)
    array([0.69, 0.  , 4.61], dtype=float32)
    """
    x, y = _to_floats(src, src_desc, dst, dst_desc)
    _run(x, y, tensor_roi(roi, x), stages.MAGNITUDE, stages.LOG1P)
    return dst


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
    return read_intensity(per_sample(value, argument, x.samples), argument, x.batch.spec, domain)


def _run(x: Tensor, y: Tensor, roi: tuple[Ints, Ints], *chain: Stage) -> None:
    start, size = roi
    region = y.region(size)
    box = x.before_writing(y, elementwise=not start.any()).box(start, size)
    run_chain(box if is_same_view(box, region) else copy_if_overlapping(box, region), region, chain)
