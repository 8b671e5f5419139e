"""The mean and the maximum over a sliding window."""

from __future__ import annotations

from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch, is_empty_list
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import Blueprint, adopt, allocate, blueprint, empty_result
from rpp3d.arrays.signatures import keeps_form
from rpp3d.arrays.spec import Spec, cached_on_spec, rows_key, with_channels
from rpp3d.arrays.takes_volumes import Matrix, index_map, takes_volumes
from rpp3d.arrays.types import Arrays, ArraysT
from rpp3d.backends.launch import is_gpu
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.dtypes import DType, DTypeLike, as_dtype
from rpp3d.geometry.layouts import Layout
from rpp3d.geometry.parameters import Ints
from rpp3d.geometry.window import Window, count_windows, spans
from rpp3d.kernels.copy.aligned import readable, write_out
from rpp3d.kernels.reduce.pool import plan_pool
from rpp3d.kernels.warp.axis_order import to_c_order

_MAX_IDLE_TAPS = 2**30


def _pooled(arguments: dict[str, Any], sample: int, before: Ints, after: Ints) -> Matrix:
    window = arguments["window"]
    return index_map(window.stride, (spans(window) - 1) / 2 - window.padding)


@keeps_form
@takes_volumes(_pooled)
def avg_pool(
    x: ArraysT,
    window: Window,
    *,
    dtype: DTypeLike | None = None,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT:
    """Takes the mean over each window, as PyTorch's `avg_pool3d` does.

    Padding counts as zeros, and what a `ceil_mode` window has beyond the padding does not count.
    A NaN in the window gives NaN. The sum is float32, or float64 if `x` or `dtype` is. An `x` of
    bool needs a `dtype`.

    Args:
        window: The window, which may have a dilation. Its padding is at most half of its span.
        x, dtype, layout, out: As for all functions; see `help(rpp3d)`.

    >>> rpp3d.avg_pool(np.float32([[[1, 3, 8, 2]]]), rpp3d.Window((1, 1, 2))).tolist()
    [[[2.0, 5.0]]]
    """
    return _pool(x, window, False, None if dtype is None else as_dtype(dtype), layout, out)


@keeps_form
@takes_volumes(_pooled, moves_only=True)
def max_pool(
    x: ArraysT, window: Window, *, layout: Layout = "NCDHW", out: Arrays | None = None
) -> ArraysT:
    """Takes the maximum over each window, as PyTorch's `max_pool3d` does.

    Padding is ignored, and a NaN in the window gives NaN. The result is exact in every dtype, and
    for bool it says whether any voxel is set.

    Args:
        window: The window, which may have a dilation. Its padding is at most half of its span.
        x, layout, out: As for all functions; see `help(rpp3d)`.

    >>> rpp3d.max_pool(np.float32([[[1, 3, 8, 2]]]), rpp3d.Window((1, 1, 2))).tolist()
    [[[3.0, 8.0]]]
    """
    return _pool(x, window, True, None, layout, out)


def _pool(x: Any, window: Window, maximum: bool, dtype: DType | None, layout: str, out: Any) -> Any:
    if not isinstance(window, Window):
        raise ArgumentTypeError(f"window is a {type(window).__name__}; pass rpp3d.Window(size)")
    if is_empty_list(x):
        return empty_result(out, layout)

    def run(src: Batch, dst: Batch) -> None:
        if dst.spec.is_empty:
            return
        src = to_c_order(readable(src), dst)
        launch, jobs = plan_pool(dst.spec, src.spec, window, maximum), None
        if src.offsets is not None:
            jobs = launch.table()
            jobs["src"], jobs["dst"] = src.offsets, dst.offsets
        launch(src, dst, jobs=jobs)

    batch = as_batch(x, layout)
    wanted = _blueprint(batch.spec, window, maximum, dtype)
    if out is not None:
        write_out(run, batch, adopt(out, wanted.spec))
        return out
    pooled = allocate(wanted)
    run(batch, pooled)
    return pooled.value


@cached_on_spec
def _blueprint(src: Spec, window: Window, maximum: bool, dtype: DType | None) -> Blueprint:
    if not maximum and (dtype or src.dtype).name == "bool":
        raise ArgumentTypeError("bool cannot hold a mean; pass dtype='float32', or use max_pool")
    most = spans(window) // 2
    if (most < window.padding).any():
        raise ArgumentError(
            f"window has padding {window.padding}; pooling allows at most half of the window, "
            f"{tuple(most.tolist())}, so pad the volume first"
        )
    counts = count_windows(window, src.shape[:, 1:], "x")
    _check_idle_taps(src, window)
    return blueprint(src, rows_key(with_channels(src.shape[:, 0], counts)), dtype)


def _check_idle_taps(src: Spec, window: Window) -> None:
    """A result visits its taps in the padding too. The CPU skips the rows that lie there."""
    depth, height, width = window.size
    d, h, w = np.minimum(src.shape[:, 1:].max(axis=0), window.size).tolist()
    visited = depth * height * width if is_gpu(src.allocator) else depth * height + d * h * width
    if (idle := visited - d * h * w) > _MAX_IDLE_TAPS:
        raise ArgumentError(
            f"window has size {window.size}, so each result would visit {idle} taps outside the "
            f"volume; the limit is {_MAX_IDLE_TAPS}, so use a smaller window"
        )


def sample_calls(allocator: MetaAllocator) -> None:
    x = allocator.array((2, 4, 16, 16, 16), "float32")
    for pool in (avg_pool, max_pool):
        pool(x, Window(2))
    max_pool(x, Window(3, 2, 1))
    avg_pool(allocator.array((2, 16, 16, 16, 8), "float16"), Window(3, 2, 1), layout="NDHWC")
    max_pool(allocator.array((1300, 1300, 1312), "uint8"), Window((1, 2, 2)))
    avg_pool(
        [allocator.array((8, 8, 8 + n), "int16") for n in range(64)], Window(4), dtype="float64"
    )
