"""Plans and runs binary.hip, which combines two batches element by element, with broadcasting."""

import enum
from typing import NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.spec import Spec, alignment_of, cached_on_spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import CPU_BLOCK_BYTES, Launch, block_threads, is_gpu
from rpp3d.backends.tables import reciprocal
from rpp3d.geometry.dtypes import UINT8, DType
from rpp3d.geometry.layouts import MAX_EXTENT
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.elements import ctype
from rpp3d.kernels.strided_walk import MAX_AXES, StridedWalk, columns_by_stride, merge_axes

_CPU_RUN = 512  # RUN in binary.hip
_CPU_SHORT_ROW = 32  # elements; a shorter row is joined with the next axis
_GPU_SHORT_ROW = 64  # packs; likewise, unless it is whole packs
_CACHED_BYTES = 1 << 20  # a source of this size stays in the cache from one reading to the next
_NARROW_BYTES = 2**31 - 2**20


class Operation(enum.IntEnum):
    """The numbers are those of binary_operations.h."""

    ADD, SUBTRACT, MULTIPLY, DIVIDE, AND, OR, XOR = range(7)


class _Rows(NamedTuple):
    """A walk whose first axis is the row. Strides are in the order first, second, dst."""

    walk: StridedWalk
    period: Ints
    inner: list[Ints]  # the strides within a period

    @property
    def width(self) -> Ints:
        return self.walk.size[:, 0]

    def is_dense(self, array: int, size: int) -> bool:
        steps, inner = self.walk.strides[array][:, 0], self.inner[array]
        return bool(((steps == self.period * size) & ((self.period == 1) | (inner == size))).all())

    def alignment(self, array: int, of_starts: int) -> int:
        """A power of two that divides the address of every row."""
        return alignment_of(of_starts, (self.walk.strides[array] * (self.walk.size > 1))[:, 1:])


def combine(operation: Operation, first: Batch, second: Batch, dst: Batch) -> None:
    """Writes `first OPERATION second` to dst. A source's axes of length 1 are broadcast.

    The sources have one dtype, which is dst's unless the result is a quotient. On a GPU, elements
    must be aligned. A source may be dst itself, and otherwise must not overlap it.
    """
    if dst.spec.is_empty:
        return
    alignments = (_alignment(first), _alignment(second), _alignment(dst))
    launch = _plan(dst.spec, first.spec, second.spec, operation, alignments)
    if first.offsets is None and second.offsets is None and dst.offsets is None:
        launch(first, second, dst)
        return
    jobs = launch.table()
    starts, count = jobs["source"]["start"], len(jobs)
    starts[:, 0], starts[:, 1] = first.starts()[:count], second.starts()[:count]
    jobs["dst"] = dst.starts()[:count]
    launch(first, second, dst, jobs=jobs)


def _alignment(x: Batch) -> int:
    """The alignment of the samples, which for boxes is often better than their spec can promise."""
    return x.spec.alignment if x.offsets is None else alignment_of(x.base + x.offsets)


@cached_on_spec
def _plan(
    dst: Spec, first: Spec, second: Spec, operation: Operation, alignments: tuple[int, int, int]
) -> Launch:
    gpu, specs, size = is_gpu(dst.allocator), (first, second, dst), first.dtype.size
    walk, count = _choose_walk(specs)
    packed = 16 // max(size, dst.dtype.size) if gpu else 1
    rows = _choose_rows(walk, dst, packed, alignments[2])
    if not rows.is_dense(2, dst.dtype.size) or rows.width.min() < packed:
        packed = 1
        rows = _single_rows(walk) if gpu else rows
    ragged = not _is_whole_packs(rows, dst, packed, alignments[2])
    spans = [_span(walk, array, size) for array in (0, 1)]
    # Room for a word on each side of a pack; see Loading in binary_gpu.h.
    safe = [(begin + 3, end - packed * size - 4) for begin, end in spans]
    modes = [
        _mode(rows, array, size, packed, 1 if ragged else alignments[array], safe[array])
        for array in (0, 1)
    ]
    period = int(rows.period.max()) if gpu else 1
    variant = kernel(
        "binary",
        SRC=_ctype(first.dtype),
        DST=_ctype(dst.dtype),
        PACKED=packed,
        RAGGED=ragged,
        PERIOD=period if period == 1 or period < packed else 0,
        FIRST=modes[0],
        SECOND=modes[1],
        WIDE=gpu and _is_wide(walk),
    )

    sizes = rows.walk.size.copy()
    spare = packed - 1 if rows.alignment(2, alignments[2]) < packed * dst.dtype.size else 0
    sizes[:, 0] = -(-(rows.width + spare) // (packed if gpu else _CPU_RUN))
    units = rows.walk._replace(size=sizes)
    parts = _parts(rows.walk, size)
    part_units = units.total // parts
    if gpu:
        each = 4 if packed > 1 else 8  # PACKS in binary_gpu.h
        threads = block_threads(dst, "binary", -(-int(part_units.max()) // each))
        block_units = threads * each
    else:
        run_bytes = min(int(rows.width.max()), _CPU_RUN) * dst.dtype.size
        threads, block_units = 0, CPU_BLOCK_BYTES // run_bytes

    jobs = variant.jobs(count)
    for array in (0, 1):
        source = jobs["source"][:, array]
        source["start"], source["inner"] = specs[array].offsets[:count], rows.inner[array]
        source["stride"] = units.strides[array][:, :MAX_AXES]
        source["low"], source["high"] = safe[array]
    jobs["dst"], jobs["dst_stride"] = dst.offsets[:count], units.strides[2][:, :MAX_AXES]
    if not gpu:
        jobs["dst_stride"][:, 0] //= rows.period
    units.put(jobs["units"])
    jobs["parts"], jobs["by_parts"], jobs["part_units"] = parts, reciprocal(parts), part_units
    jobs["period"], jobs["by_period"] = rows.period, reciprocal(rows.period)
    jobs["width"], jobs["block_units"] = rows.width, block_units
    blocks = parts * -(-part_units // block_units) * dst.shape.all(axis=1)
    return Launch(dst.allocator, variant, {"operation": int(operation)}, jobs, blocks, threads)


def _ctype(dtype: DType) -> str:
    return ctype(UINT8 if dtype.name == "bool" else dtype)


def _choose_walk(specs: tuple[Spec, Spec, Spec]) -> tuple[StridedWalk, int]:
    """The walk and its number of jobs: one for each sample, or one with the batch as an axis."""
    dst = specs[2]
    strides = [np.where(spec.shape == dst.shape, spec.strides, 0) for spec in specs]
    shape, *strides = np.broadcast_arrays(dst.shape, *strides)
    # An empty sample gets no blocks. It takes another's row, so that it rules out no quick mode.
    filled = shape.all(axis=1)
    chosen = np.where(filled, np.arange(len(shape)), filled.argmax())
    order = columns_by_stride(dst)
    by_sample = merge_axes(shape[chosen], order, *(table[chosen] for table in strides))
    steps = [spec.step for spec in specs]
    if len(shape) > 1 or None in steps:
        return by_sample, dst.count
    strides = [np.c_[table, step] for table, step in zip(strides, steps, strict=True)]
    whole = merge_axes(np.c_[shape, dst.count], [*order, 4], *strides)
    size = specs[0].dtype.size
    if (
        whole.axes > MAX_AXES
        or _is_wide(whole) > _is_wide(by_sample)
        or _parts(whole, size)[0] < _parts(by_sample, size)[0]
    ):
        return by_sample, dst.count
    return whole, 1


def _single_rows(walk: StridedWalk) -> _Rows:
    ones = np.ones(len(walk.size), np.int64)
    return _Rows(walk, ones, [0 * ones] * 3)


def _choose_rows(walk: StridedWalk, dst: Spec, packed: int, alignment: int) -> _Rows:
    """A row is the innermost axis, or two axes if that is short and dst is dense along both."""
    single, period = _single_rows(walk), walk.size[:, 0]
    if is_gpu(dst.allocator):
        is_short = period.max() < _GPU_SHORT_ROW * packed
        is_short &= not _is_whole_packs(single, dst, packed, alignment)
        is_short &= period.min() >= packed or period.min() == period.max()  # PERIOD serves all
    else:
        is_short = period.max() < _CPU_SHORT_ROW
    if not is_short or walk.axes < 2 or (period * walk.size[:, 1]).max() > MAX_EXTENT:
        return single
    size = np.c_[period * walk.size[:, 1], walk.size[:, 2:], single.period]
    strides = [np.c_[table[:, 1:], single.inner[0]] for table in walk.strides]
    inner = [table[:, 0] for table in walk.strides]
    double = _Rows(StridedWalk(size, strides, walk.axes - 1), period, inner)
    return double if double.is_dense(2, dst.dtype.size) else single


def _is_whole_packs(rows: _Rows, dst: Spec, packed: int, alignment: int) -> bool:
    aligned = rows.alignment(2, alignment) >= packed * dst.dtype.size
    return packed == 1 or (aligned and not (rows.width % packed).any())


def _mode(
    rows: _Rows, array: int, size: int, packed: int, alignment: int, safe: tuple[Ints, Ints]
) -> str:
    """How a source is loaded; binary_gpu.h explains the names."""
    steps = rows.walk.strides[array][:, 0]
    if packed == 1:
        return "STRIDED"
    if rows.is_dense(array, size):
        if rows.alignment(array, alignment) >= packed * size:
            return "ALIGNED"
        return "SHIFTED" if size >= 4 or (safe[0] <= safe[1]).all() else "STRIDED"
    if not steps.any():
        return "REPEATED"
    return "STRETCHED" if (steps == size).all() and not rows.inner[array].any() else "STRIDED"


def _span(walk: StridedWalk, array: int, size: int) -> tuple[Ints, Ints]:
    """The first byte of an array in each job, and the one after its last."""
    reach = (walk.size - 1) * walk.strides[array]
    return np.minimum(reach, 0).sum(axis=1), np.maximum(reach, 0).sum(axis=1) + size


def _is_wide(walk: StridedWalk) -> bool:
    """Whether offsets need 64 bits. Dst has a byte for each element, so this covers indices too."""
    spans = (_span(walk, array, 16) for array in range(3))
    return max(int((end - begin).max()) for begin, end in spans) >= _NARROW_BYTES


def _parts(walk: StridedWalk, size: int) -> Ints:
    """How often the outermost axes repeat a source that is too large to stay in the cache."""
    parts = np.ones(len(walk.size), np.int64)
    for strides in walk.strides[:2]:
        repeats, values = np.ones_like(parts), np.where(strides, walk.size, 1).prod(axis=1)
        for axis in range(walk.axes - 1, 0, -1):
            if strides[:, axis].any():
                break
            repeats *= walk.size[:, axis]
        parts = np.maximum(parts, np.where(values * size > _CACHED_BYTES, repeats, 1))
    return parts


def sample_calls(allocator: MetaAllocator) -> None:
    """Between them, these load in every mode and store in every way."""
    volume, odd = (2, 4, 32, 32, 32), (2, 31, 31, 31, 3)
    for operation, dtype, shape, other in (
        (Operation.ADD, "float32", volume, volume),
        (Operation.ADD, "uint8", volume, (2, 4, 1, 1, 1)),
        (Operation.MULTIPLY, "uint8", odd, (*odd[:4], 1)),
    ):
        x, y = (as_batch(allocator.array(dims, dtype), "NCDHW") for dims in (shape, other))
        combine(operation, x, y, x)
    # Boxes in many samples: too many jobs to go inline, and rows too short for a pack.
    x = as_batch(allocator.array((64, 4, 4, 4, 4), "int32"), "NCDHW")
    box = x.narrow(np.ones((1, 4), np.int64), np.full((1, 4), 3))
    combine(Operation.XOR, box, box, box)
