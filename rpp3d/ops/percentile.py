"""Percentiles of each channel of each sample."""

from __future__ import annotations

from typing import Any

from rpp3d.arrays.batch import Batch, as_batch, is_empty_list
from rpp3d.arrays.dynamo import graph_break
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import empty_result
from rpp3d.arrays.signatures import gives_one_array
from rpp3d.arrays.spec import Spec
from rpp3d.arrays.types import Array, Arrays
from rpp3d.arrays.volume import check_volume_layout, holds_volumes, unwrap
from rpp3d.errors import ArgumentError
from rpp3d.geometry.layouts import Layout
from rpp3d.geometry.parameters import (
    ArrayLike,
    Floats,
    real_numbers,
)
from rpp3d.kernels.copy.aligned import readable
from rpp3d.kernels.elements import FLOAT32, FLOAT64
from rpp3d.kernels.reduce.percentile import plan_percentiles

MAX_PERCENTILES = 1024


@gives_one_array
@graph_break
def percentile(
    x: Arrays, q: ArrayLike, *, nonzero: bool = False, layout: Layout = "NCDHW"
) -> Array:
    """Finds percentiles of each channel of each sample, as `numpy.percentile` does by default.

    Among a channel's n sorted values, the result lies at the position (n − 1) · q / 100, and is
    interpolated linearly between the two nearest. A channel with a NaN, or without any voxel to
    count, gives NaN. Infinities are ordered like any other value.

    The result is (N, C) for a batch or a list, (C,) for a sample or a Volume, and () for a bare
    volume. A list of `q` adds a last axis. The result stays on the device of `x`. It is float64
    for float64 and for integers of 32 or 64 bits, and otherwise float32.

    The values are exact, and `x` is neither sorted nor copied. For each two of `q`, it is read
    once for every 11 bits of its dtype: twice for int16, and three times for float32.

    Args:
        q: A number from 0 to 100, or a list of up to 1,024 of them.
        nonzero: Whether zeros are left out.
        x, layout: As for all functions; see `help(rpp3d)`.

    >>> rpp3d.percentile(np.float32([[[4, 0, 2, 6]]]), [0, 50]).tolist()
    [0.0, 3.0]
    """
    wanted = _read_percentiles(q)
    if is_empty_list(x):
        return empty_result(None, layout)
    if holds_volumes(x):
        check_volume_layout(layout)
        x = unwrap(x, "x")[0]
    src = as_batch(x, layout)
    spec, shape = src.spec, (*_result_axes(src.spec), *wanted.shape)
    real = FLOAT32 if spec.dtype.size <= (4 if spec.dtype.is_float else 2) else FLOAT64
    result, address = spec.allocator.empty(shape, real)
    if 0 in shape:
        return result
    src, values = readable(src), wanted.ravel().tolist()
    for first in range(0, len(values), 2):
        pair = values[first : first + 2]
        step = len(values) * real.size
        find = plan_percentiles(src.spec, real, step, len(pair), bool(nonzero), False)
        find(src, Batch(spec, address + first * real.size, None, result), (pair[0], pair[-1]))
    return result


def _read_percentiles(q: Any) -> Floats:
    array = real_numbers(q, "q")
    if array.ndim > 1 or array.size > MAX_PERCENTILES:
        raise ArgumentError(
            f"q has shape {array.shape}; expected a number, or a list of up to {MAX_PERCENTILES}"
        )
    if (wrong := array[~((array >= 0) & (array <= 100))]).size:
        raise ArgumentError(f"q holds {wrong[0]}; it must be from 0 to 100")
    return array.astype(float)


def _result_axes(spec: Spec) -> tuple[int, ...]:
    channels = spec.shape[:, 0].tolist()
    if len(set(channels)) > 1:
        raise ArgumentError(
            f"the samples of x have from {min(channels)} to {max(channels)} channels; one array "
            "of percentiles needs as many in each"
        )
    if spec.is_list or spec.rank == 5:
        return spec.count, channels[0]
    return (channels[0],) if spec.rank == 4 else ()


def sample_calls(allocator: MetaAllocator) -> None:
    percentile(allocator.array((2, 2, 8, 8, 8), "float32"), (1, 99))
    percentile(allocator.array((2, 2, 8, 8, 8), "int16")._replace(shape=(2, 2, 8, 8, 7)), 50)
