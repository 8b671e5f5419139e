"""The mean and the maximum over a sliding window."""

from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch, is_empty_list
from rpp3d.arrays.ghost import GhostPlace
from rpp3d.arrays.results import Blueprint, adopt, allocate, blueprint, empty_result
from rpp3d.arrays.spec import Spec, alignment_of, remembered, rows_key
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import CPU_BLOCK_BYTES, Launch, block_threads, is_gpu
from rpp3d.backends.tables import reciprocal
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.dtypes import DType, as_dtype
from rpp3d.geometry.parameters import Ints
from rpp3d.geometry.window import Window, count_windows, spans
from rpp3d.ops.elements import arithmetic_type, ctype
from rpp3d.ops.flip import with_channels
from rpp3d.ops.turned import straightened
from rpp3d.ops.typed import channels_lie_last, fastest_axis, readable, write_out
from rpp3d.ops.volumes import Matrix, index_map, takes_volumes

_NARROW = 2**31  # below this, offsets and counts fit in 32 bits
_MAX_IDLE_TAPS = 2**30


def _pooled(arguments: dict[str, Any], sample: int, before: Ints, after: Ints) -> Matrix:
    window = arguments["window"]
    return index_map(window.stride, (spans(window) - 1) / 2 - window.padding)


@takes_volumes(_pooled)
def avg_pool(
    x: Any, window: Window, *, dtype: Any = None, layout: str = "NCDHW", out: Any = None
) -> Any:
    """The mean over each window, as torch's avg_pool3d.

    Padding counts as zeros. What a `ceil_mode` window has beyond the padding does not count.
    """
    return _pool(x, window, False, None if dtype is None else as_dtype(dtype), layout, out)


@takes_volumes(_pooled)
def max_pool(x: Any, window: Window, *, layout: str = "NCDHW", out: Any = None) -> Any:
    """The maximum over each window, as torch's max_pool3d, and exact for every dtype.

    Padding is ignored. A window that holds a NaN gives NaN.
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
        src = straightened(readable(src), dst)
        launch, jobs = _plan(dst.spec, src.spec, window, maximum), None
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


@remembered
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
    visited = depth * height * width if is_gpu(src.place) else depth * height + d * h * width
    if (idle := visited - d * h * w) > _MAX_IDLE_TAPS:
        raise ArgumentError(
            f"window has size {window.size}, so each result would visit {idle} taps outside the "
            f"volume; the limit is {_MAX_IDLE_TAPS}, so use a smaller window"
        )


@remembered
def _plan(dst: Spec, src: Spec, window: Window, maximum: bool) -> Launch:
    gpu, along_c = is_gpu(dst.place), channels_lie_last(dst)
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
    program = kernel("pool", IN=ctype(src.dtype), OUT=ctype(dst.dtype), REAL=ctype(real), **macros)
    jobs = np.zeros(dst.count if dst.is_list else 1, program.struct("Job"))
    for name, value in fields.items():
        jobs[name] = value
    return Launch(dst.place, program, shared, jobs, -(-steps // per_block), threads)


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
    return aligned or not is_gpu(spec.place)


def _channel_lanes(src: Spec, dst: Spec) -> int:
    for lanes in (16, 8, 4, 2) if is_gpu(dst.place) else (8, 4, 3, 2):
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


def rehearse(place: GhostPlace) -> None:
    x = place.array((2, 4, 16, 16, 16), "float32")
    for pool in (avg_pool, max_pool):
        pool(x, Window(2))
    max_pool(x, Window(3, 2, 1))
    avg_pool(place.array((2, 16, 16, 16, 8), "float16"), Window(3, 2, 1), layout="NDHWC")
    max_pool(place.array((1300, 1300, 1312), "uint8"), Window((1, 2, 2)))
    avg_pool([place.array((8, 8, 8 + n), "int16") for n in range(64)], Window(4), dtype="float64")
