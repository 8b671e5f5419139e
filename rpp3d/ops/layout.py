"""Conversion among the layouts."""

from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch, as_packed, is_empty_list, overlap
from rpp3d.arrays.dynamo import graph_break
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import Blueprint, adopt, allocate, dense_blueprint, empty_result
from rpp3d.arrays.spec import LANES, PACKED, Spec, cached_on_spec
from rpp3d.errors import ArgumentError
from rpp3d.geometry.dtypes import DType, as_dtype
from rpp3d.geometry.layouts import LAYOUTS
from rpp3d.geometry.parameters import Ints, integer
from rpp3d.kernels.copy.gather import gather
from rpp3d.kernels.copy.transpose import Transposition, transposition


class _Target(NamedTuple):
    blueprint: Blueprint
    channels: bytes | None  # the true C of the samples, if either side is NC4DHW4


@graph_break
def convert_layout(
    x: Any,
    to: str,
    *,
    dtype: Any = None,
    channels: int | None = None,
    layout: str = "NCDHW",
    out: Any = None,
) -> Any:
    """Copies `x` from `layout` into the layout `to`, and casts it to `dtype` on the way.

    The layouts are "NCDHW", "NDHWC" and "NC4DHW4", which is (N, ⌈C/4⌉, D, H, W, 4) with its spare
    lanes zero. When `x` is NC4DHW4, `channels` is its true C; without it all lanes count.

    A new result is C-ordered. A cast to integers rounds to nearest even and saturates.
    """
    for name, value in (("to", to), ("layout", layout)):
        if not isinstance(value, str) or value not in (*LAYOUTS, PACKED):
            raise ArgumentError(f"{name} is {value!r}; expected 'NCDHW', 'NDHWC' or '{PACKED}'")
    dtype = None if dtype is None else as_dtype(dtype)
    channels = None if channels is None else integer(channels, "channels", 0)
    if is_empty_list(x):
        return empty_result(out, "NCDHW")
    src = as_packed(x) if layout == PACKED else as_batch(x, layout)
    target = _target(src.spec, to, dtype, channels)
    if out is None:
        dst = allocate(target.blueprint)
    else:
        dst = adopt(out, target.blueprint.spec)
        if overlap(src, dst):
            same = _target(src.spec, layout, None, None)
            src = _convert(src, allocate(same.blueprint), same.channels)
    return _convert(src, dst, target.channels).value


def _convert(src: Batch, dst: Batch, channels: bytes | None) -> Batch:
    if channels is None and src.spec.dtype == dst.spec.dtype:
        gather(src, dst)
    elif not dst.spec.is_empty:
        _plan(dst.spec, src.spec, channels)(src, dst)
    return dst


@cached_on_spec
def _plan(dst: Spec, src: Spec, channels: bytes | None) -> Transposition:
    true = None if channels is None else np.frombuffer(channels, np.int64)
    return transposition(dst, src, channels=true)


@cached_on_spec
def _target(src: Spec, to: str, dtype: DType | None, channels: int | None) -> _Target:
    true = _true_channels(src, channels)
    rows = src.shape.copy()
    rows[:, 0] = -(-true // LANES) if to == PACKED else true
    packed = to == PACKED or src.lane_stride is not None
    blueprint = dense_blueprint(src, rows, dtype or src.dtype, to)
    return _Target(blueprint, true.tobytes() if packed else None)


def _true_channels(src: Spec, channels: int | None) -> Ints:
    lanes = 1 if src.lane_stride is None else LANES
    most: Ints = src.shape[:, 0] * lanes
    if channels is None:
        return most
    for row, high in enumerate(most.tolist()):
        if not high - lanes < channels <= high:
            has = f"{high} channels" if lanes == 1 else f"room for {high} channels"
            fix = f"pass {max(high - lanes + 1, 0)} to {high}"
            raise ArgumentError(
                f"channels is {channels}, and x{f'[{row}]' * src.is_list} has {has}; "
                + (fix if lanes > 1 else f"it is needed only with layout='{PACKED}'")
            )
    return np.full_like(most, channels)


def sample_calls(allocator: MetaAllocator) -> None:
    x = allocator.array((2, 3, 8, 8, 32), "float32")
    convert_layout(x, "NDHWC")
    convert_layout(x, PACKED, dtype="float16")
    convert_layout(allocator.array((2, 8, 8, 32, 3), "uint8"), "NCDHW", layout="NDHWC")
    gather(
        as_batch(x, "NDHWC"),
        as_batch(allocator.array((2, 32, 3, 8, 8), "float32"), "NCDHW"),
        mirror="W",
    )
    convert_layout(allocator.array((2, 3, 5, 7, 9), "float64"), "NDHWC")
    convert_layout(allocator.array((1, 2, 1024, 1024, 1024), "float16"), "NDHWC")
    convert_layout(x._replace(address=x.address + 1), "NDHWC")
    convert_layout([allocator.array((3, 4, 4, 4), "float32") for _ in range(128)], "NDHWC")
