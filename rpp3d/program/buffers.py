"""The arrays that a Program's passes write."""

import functools
import math
from typing import Any

import numpy as np

from rpp3d.arrays.allocator import Allocator, Facts, Shape
from rpp3d.arrays.frameworks import no_room
from rpp3d.arrays.results import Blueprint, has_channels_last
from rpp3d.arrays.spec import Spec, check_limits, key_rows, rows_key, spec_of, with_channels
from rpp3d.backends.launch import is_gpu
from rpp3d.geometry.dtypes import DType
from rpp3d.geometry.layouts import dense_strides
from rpp3d.geometry.parameters import Ints
from rpp3d.memory import MEMORY_BYTES


def result_like(
    like: Spec,
    dtype: DType,
    sizes: Ints | None = None,
    channels: int | None = None,
    is_list: bool | None = None,
) -> Blueprint:
    """A dense batch that is as `like` in all that is not given. `sizes` has one row, or N."""
    shape = with_channels(
        like.shape[0, 0] if channels is None else channels,
        like.shape[:, 1:] if sizes is None else sizes,
    )
    last = like.layout == "NDHWC" or has_channels_last(like)
    is_list = like.is_list if is_list is None else is_list
    allocator: Any = like.allocator
    return _blueprint(allocator, like.count, rows_key(shape), dtype, like.layout, last, is_list)


@functools.lru_cache(maxsize=256)
def _blueprint(
    allocator: Allocator,
    count: int,
    key: bytes,
    dtype: DType,
    layout: str,
    last: bool,
    is_list: bool,
) -> Blueprint:
    """Gives one blueprint for inputs of any size, so that later passes are planned only once."""
    rows = key_rows(key)
    check_limits(count, rows, "the result")
    samples = np.roll(rows, -1, 1) if last else rows
    if is_list:
        shapes = list(map(tuple, np.broadcast_to(samples, (count, 4)).tolist()))
    else:
        shapes = [(count, *samples[0].tolist())]
    for shape in () if is_gpu(allocator) else shapes:  # refused before any pass is planned for it
        if math.prod(shape) * dtype.size > MEMORY_BYTES:
            raise no_room(shape, dtype)
    order = None
    if last and layout == "NCDHW":
        order = (3, 0, 1, 2) if is_list else (0, 4, 1, 2, 3)

    def facts(shape: Shape) -> Facts:
        axes, strides = order or range(len(shape)), dense_strides(shape, dtype.size)
        return Facts(
            allocator, tuple(shape[a] for a in axes), tuple(strides[a] for a in axes), dtype
        )

    return Blueprint(
        spec_of(list(map(facts, shapes)), is_list, layout, 0, "the result"), shapes, order
    )
