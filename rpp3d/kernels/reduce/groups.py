"""Plans and runs normalization over any set of axes, as RPP's normalize needs it.

A group is the elements that have one index along all the axes that are not reduced.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import result
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.backends.kernel import Kernel, kernel
from rpp3d.backends.launch import CPU_BLOCK_BYTES, Launch, block_threads, is_gpu
from rpp3d.backends.tables import reciprocal
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.elements import ctype
from rpp3d.kernels.scratch import scratch, uploaded
from rpp3d.kernels.strided_walk import StridedWalk, columns_by_stride, merge_axes

Reals = NDArray[np.float64]
Columns = tuple[int, ...]

_ENTRY = 16  # bytes in a Scaling, and in Sums
_SECTOR = 32  # the fewest bytes that a read from memory brings
_THREAD_TERMS = 64
_CPU_WIDTH = 256  # MAX_WIDTH in group_moments.hip
_NARROW_BYTES = 2**30


class _Plan(NamedTuple):
    moments: list[Launch]
    scale: Launch
    sums: int  # entries in each scratch array
    scalings: int


def group_counts(shape: Ints, reduced: Columns) -> Ints:
    counts: Ints = np.delete(shape, reduced, axis=1).prod(axis=1)
    return counts


def normalize_groups(
    src: Batch,
    dst: Batch,
    reduced: Columns,
    mean: Reals | None,
    std: Reals | None,
    scale: float,
    shift: float,
) -> None:
    """dst = (src - mean) * scale / std + shift. The two must not overlap.

    `reduced` numbers columns of C, D, H, W. A statistic that is None is computed. A given one has
    one row, or a row for each sample. A row has one value, or one for each group of the sample
    with the most, in C order.
    """
    if dst.spec.is_empty:
        return
    plan = _plan(dst.spec, src.spec, reduced, mean is not None, std is not None)
    given, own_rows = None, None
    if mean is not None or std is not None:
        rows = max(len(values) for values in (mean, std) if values is not None)
        table = np.zeros((rows, int(group_counts(src.spec.shape, reduced).max()), 2))
        own_rows = np.arange(rows) * table.shape[1] if rows > 1 else None
        table[..., 0] = 0 if mean is None else mean
        with np.errstate(over="ignore", invalid="ignore"):
            table[..., 1] = scale if std is None else scale / np.where(std == 0, 1, std)
        given = uploaded(dst.spec, table.tobytes())
    scalings = given if given and not plan.moments else scratch(dst.spec, plan.scalings * _ENTRY)
    sums = scratch(dst.spec, plan.sums * _ENTRY) if plan.sums else scalings
    for launch in plan.moments:
        jobs = launch.table()
        jobs["src"], jobs["scale"] = src.starts(), scale
        if own_rows is not None:
            jobs["given"] = own_rows
        launch(src, sums, scalings, given or scalings, jobs=jobs)
    jobs = plan.scale.table()
    jobs["src"], jobs["dst"], jobs["shift"] = src.starts(), dst.starts(), shift
    if own_rows is not None and not plan.moments:
        jobs["scalings"] = own_rows * _ENTRY
    plan.scale(src, dst, scalings, jobs=jobs)


def _firsts(counts: Ints, samples: int) -> tuple[Ints, int]:
    """Where each sample's entries begin in a table of them all, and the table's length."""
    each = np.broadcast_to(counts, samples)
    return np.cumsum(each) - each, int(each.sum())


@cached_on_spec
def _plan(dst: Spec, src: Spec, reduced: Columns, mean_given: bool, std_given: bool) -> _Plan:
    shape, gpu = src.shape, is_gpu(dst.allocator)
    kept = [column for column in (3, 2, 1, 0) if column not in reduced]
    table_strides, groups = np.zeros_like(shape), np.ones(len(shape), np.int64)
    for column in kept:
        table_strides[:, column] = groups * _ENTRY
        groups = groups * shape[:, column]
    groups = groups * shape.all(axis=1)
    reach = [(end - begin).max() for begin, end in (src.span, dst.span)]
    wide = gpu and max(*reach, groups.max() * _ENTRY, shape.prod(axis=1).max()) >= _NARROW_BYTES

    moments, sums = list[Launch](), 0
    firsts, scalings = _firsts(groups * (not (mean_given and std_given)), dst.count)
    if scalings:
        shared = {"mean_given": mean_given, "std_given": std_given}
        moments, sums = _plan_moments(src, kept, wide, shared, firsts)

    walk = merge_axes(shape, columns_by_stride(dst), src.strides, dst.strides, table_strides)
    variant = kernel("group_scale", SRC=ctype(src.dtype), DST=ctype(dst.dtype), WIDE=wide)
    jobs = variant.jobs(dst.count)
    walk.put(jobs["elements"])
    jobs["src_stride"], jobs["dst_stride"], jobs["scaling_stride"] = walk.strides
    jobs["scalings"] = firsts * _ENTRY
    threads = block_threads(dst, "group_scale", -(-int(walk.total.max()) // 4)) if gpu else 0
    span = 16 * threads if gpu else CPU_BLOCK_BYTES // dst.dtype.size
    scale = Launch(dst.allocator, variant, {"span": span}, jobs, -(-walk.total // span), threads)
    return _Plan(moments, scale, sums, scalings)


def _plan_moments(
    src: Spec, kept: list[int], wide: bool, shared: dict[str, Any], scalings: Ints
) -> tuple[list[Launch], int]:
    """One launch, or two if groups are cut into parts, and how many sums those parts have."""
    groups = merge_axes(src.shape, kept, src.strides)
    terms = merge_axes(src.shape, [c for c in columns_by_stride(src) if c not in kept], src.strides)
    # Terms are read along memory if they come first there, in runs that use all that is fetched.
    term_step, group_step = (int(np.abs(w.strides[0][:, 0]).max()) for w in (terms, groups))
    short_runs = terms.axes > 1 and int(terms.size[:, 0].max()) * term_step < _SECTOR
    across = groups.axes > 0 and (not terms.axes or group_step < term_step or short_runs)
    cut, threads = _cut(src, groups, int(terms.total.max()), across)
    filled = np.minimum(src.shape.min(axis=1), 1)
    parts = -(-terms.total // cut["span"]) * filled
    two = bool(parts.max() > 1)
    firsts, sums = _firsts(groups.total * parts * two, src.count)
    fields = {"sums": firsts, "scalings": scalings, "elements": terms.total}

    def variant(merging: bool) -> Kernel:
        return kernel("group_moments", SRC=ctype(src.dtype), MERGING=merging, WIDE=wide)

    first = shared | cut | {"finishing": not two}
    launches = [_moments(src, variant(False), first, fields, groups, terms, parts, threads)]
    if two:
        size = np.ones((len(parts), 4), np.int64)
        size[:, 0] = parts
        terms = StridedWalk(size, [np.array([[_ENTRY, 0, 0, 0]])], 1)
        cut, threads = _cut(src, groups, int(parts.max()), False)
        last = shared | cut | {"finishing": True, "span": parts.max()}
        launches.append(_moments(src, variant(True), last, fields, groups, terms, filled, threads))
    return launches, sums


def _cut(src: Spec, groups: StridedWalk, terms: int, across: bool) -> tuple[dict[str, Any], int]:
    """How many groups a block takes, how many of their terms, and with how many threads."""
    most = int(groups.total.max())
    if not is_gpu(src.allocator):
        block = CPU_BLOCK_BYTES // src.dtype.size
        width = min(most, _CPU_WIDTH, _CPU_WIDTH if across else max(block // terms, 1))
        return {"width": width, "across": across, "span": max(block // width, 256)}, 0
    threads = block_threads(src, "group_moments", most * -(-terms // 8))
    side_by_side = _power_of_two(min(int(groups.size[:, 0].max()), 32)) if across else 1
    depth = min(threads // side_by_side, _power_of_two(-(-terms // 8)))
    cut = {"width": threads // depth, "depth": depth, "across": across}
    return cut | {"span": depth * _THREAD_TERMS}, threads


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _moments(
    src: Spec,
    variant: Kernel,
    shared: dict[str, Any],
    fields: dict[str, Any],
    groups: StridedWalk,
    terms: StridedWalk,
    parts: Ints,
    threads: int,
) -> Launch:
    tiles = -(-groups.total // shared["width"])
    jobs = variant.jobs(src.count)
    groups.put(jobs["groups"])
    terms.put(jobs["terms"])
    jobs["group_stride"], jobs["term_stride"] = groups.strides[0], terms.strides[0]
    jobs["tiles"], jobs["by_tiles"], jobs["parts"] = tiles, reciprocal(tiles), parts
    for name, value in fields.items():
        jobs[name] = value
    return Launch(src.allocator, variant, shared, jobs, tiles * parts, threads)


def sample_calls(allocator: MetaAllocator) -> None:
    for shape, dtype in (((2, 2, 64, 64, 64), "float32"), ((1, 1, 1300, 1300, 1301), "uint8")):
        x, y = (as_batch(allocator.array(shape, name), "NCDHW") for name in (dtype, "float32"))
        normalize_groups(x, y, (1, 2, 3), None, None, 1, 0)
    x = as_batch(
        allocator.array((64, 2, 4, 4, 4), "float16"), "NCDHW"
    )  # too many jobs to go inline
    normalize_groups(x, result(x, None), (0,), None, None, 1, 0)
