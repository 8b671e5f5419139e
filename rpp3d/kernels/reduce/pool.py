"""Plans pool.hip, which takes the mean or the maximum over a sliding window."""

from typing import Any

import numpy as np

from rpp3d.arrays.spec import Spec, alignment_of, cached_on_spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import CPU_BLOCK_BYTES, Launch, block_threads, is_gpu
from rpp3d.backends.tables import reciprocal
from rpp3d.geometry.parameters import Ints
from rpp3d.geometry.window import Window
from rpp3d.kernels.elements import arithmetic_type, ctype
from rpp3d.kernels.memory_order import channels_lie_last, fastest_axis

_NARROW = 2**31  # below this, offsets and counts fit in 32 bits


@cached_on_spec
def plan_pool(dst: Spec, src: Spec, window: Window, maximum: bool) -> Launch:
    gpu, along_c = is_gpu(dst.allocator), channels_lie_last(dst)
    lanes = _channel_lanes(src, dst) if along_c else _row_lanes(src, dst, window) if gpu else 1
    extent = src.shape[:, 1:]
    last_start = (dst.shape[:, 1:] - 1) * window.stride - window.padding
    last_taps = -(-(extent + window.padding - last_start) // window.dilation)
    size = _with_samples(1 if dst.is_list else dst.count, dst.shape)
    size[:, 1 if along_c else 4] //= lanes
    steps = size[:, : 5 if gpu else 4].prod(axis=1)
    fields = {
        "src_stride": _with_samples(src.step or 0, src.strides),
        "dst_stride": _with_samples(dst.step or 0, dst.strides),
        "steps": steps,
        "size": size,
        "by_size": reciprocal(size),
        "extent": extent,
        "last_taps": np.minimum(last_taps, window.size),
    }
    shared: dict[str, Any] = {"taps": window.size, "stride": window.stride}
    shared |= {"padding": window.padding, "dilation": window.dilation}
    macros: dict[str, Any] = {"MAXIMUM": maximum, "ALONG_C": along_c, "LANES": lanes}
    if gpu:
        per_block = threads = block_threads(dst, "pool", int(steps.max()))
        macros["SIDE"] = window.size[0] if window.size in ((2, 2, 2), (3, 3, 3)) else 0
        order = dict.fromkeys("C" * channels_lie_last(src) + fastest_axis(src) + "WHDC")
        macros["ORDER"] = ",".join(order)
        macros["WIDE"] = max(_reach(src), _reach(dst)) >= _NARROW
    else:
        taps = window.size[0] * window.size[1] * window.size[2]
        row_bytes = int(size[:, 4].max()) * lanes * taps * src.dtype.size
        per_block, threads = max(CPU_BLOCK_BYTES // row_bytes, 1), 0
        shared["block_rows"] = per_block
    real = arithmetic_type(src.dtype, dst.dtype)
    variant = kernel("pool", IN=ctype(src.dtype), OUT=ctype(dst.dtype), REAL=ctype(real), **macros)
    jobs = variant.jobs(dst.count if dst.is_list else 1, fields)
    return Launch(dst.allocator, variant, shared, jobs, -(-steps // per_block), threads)


def _with_samples(first: int, rows: Ints) -> Ints:
    return np.insert(rows, 0, first, axis=1)


def _reach(spec: Spec) -> int:
    begin, end = spec.span
    return int((end - begin).max()) + (spec.count - 1) * abs(spec.step or 0)


def _holds_vectors(spec: Spec, column: int, elements: int) -> bool:
    """Whether one access can take so many neighbours along an axis."""
    if (spec.strides[:, column] != spec.dtype.size).any():
        return False
    others = np.delete(spec.strides * (spec.shape > 1), column, axis=1)
    aligned = alignment_of(spec.alignment, others) >= elements * spec.dtype.size
    return aligned or not is_gpu(spec.allocator)


def _channel_lanes(src: Spec, dst: Spec) -> int:
    for lanes in (16, 8, 4, 2) if is_gpu(dst.allocator) else (8, 4, 3, 2):
        whole = not (dst.shape[:, 0] % lanes).any()
        if whole and _holds_vectors(src, 0, lanes) and _holds_vectors(dst, 0, lanes):
            return lanes
    return 1


def _row_lanes(src: Spec, dst: Spec, window: Window) -> int:
    """Where W is halved, one load holds both taps of several results."""
    lanes = min(8 // src.dtype.size, 16 // dst.dtype.size)
    along_w = (window.size[2], window.stride[2], window.padding[2], window.dilation[2])
    widths = dst.shape[:, 3]
    whole = ((widths % lanes == 0) & (2 * widths <= src.shape[:, 3])).all()
    fits = _holds_vectors(src, 3, 2 * lanes) and _holds_vectors(dst, 3, lanes)
    return lanes if along_w == (2, 2, 0, 1) and whole and fits else 1
