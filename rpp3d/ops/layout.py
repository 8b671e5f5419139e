"""Conversion among the layouts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch, as_packed, is_empty_list, overlap
from rpp3d.arrays.dynamo import graph_break
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import Blueprint, adopt, allocate, dense_blueprint, empty_result
from rpp3d.arrays.signatures import keeps_form_of_arrays
from rpp3d.arrays.spec import LANES, PACKED, Spec, cached_on_spec
from rpp3d.arrays.types import Array, ArrayT
from rpp3d.errors import ArgumentError
from rpp3d.geometry.dtypes import DType, DTypeLike, as_dtype
from rpp3d.geometry.layouts import LAYOUTS, LayoutOrPacked
from rpp3d.geometry.parameters import Ints, integer
from rpp3d.kernels.copy.gather import gather
from rpp3d.kernels.copy.transpose import Transposition, transposition


class _Target(NamedTuple):
    blueprint: Blueprint
    channels: bytes | None  # the true C of the samples, if either side is NC4DHW4


@keeps_form_of_arrays
@graph_break
def convert_layout(
    x: ArrayT | Sequence[ArrayT],
    to: LayoutOrPacked,
    *,
    dtype: DTypeLike | None = None,
    channels: int | None = None,
    layout: LayoutOrPacked = "NCDHW",
    out: Array | Sequence[Array] | None = None,
) -> ArrayT | list[ArrayT]:
    """Copies `x` into another layout, and can cast it in the same pass. A new result is C-ordered.

    Beside "NCDHW" and "NDHWC" there is the packed layout "NC4DHW4". Its batches have the shape
    (N, ⌈C/4⌉, D, H, W, 4), where channel c is lane c % 4 of group c // 4, and spare lanes are zero.
    A sample has no N, so a packed array with five axes is a sample. A bare volume is packed as one
    channel.

    Args:
        x: An array or a list of arrays. Of a Volume, pass its `data`.
        to: The layout of the result.
        channels: The true number of channels of a packed `x`. The lanes past it are dropped.
            Without it, every lane is a channel.
        layout: The layout of `x`.
        dtype, out: As for all functions; see `help(rpp3d)`.

    >>> x = np.zeros((2, 3, 5, 6, 7), np.float32)
    >>> rpp3d.convert_layout(x, "NDHWC").shape
    (2, 5, 6, 7, 3)
    >>> rpp3d.convert_layout(x, "NC4DHW4", dtype="float16").shape
    (2, 1, 5, 6, 7, 4)
    """
    for name, value in (("to", to), ("layout", layout)):
        if not isinstance(value, str) or value not in (*LAYOUTS, PACKED):
            raise ArgumentError(f"{name} is {value!r}; expected 'NCDHW', 'NDHWC' or '{PACKED}'")
    element = None if dtype is None else as_dtype(dtype)
    channels = None if channels is None else integer(channels, "channels", 0)
    if is_empty_list(x):
        return empty_result(out, "NCDHW")
    src = as_packed(x) if layout == PACKED else as_batch(x, layout)
    target = _target(src.spec, to, element, channels)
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
