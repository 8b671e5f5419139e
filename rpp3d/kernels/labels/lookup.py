"""Plans and runs labels.hip: what pipelines do to labels, and to images by their labels.

Source and result have the same samples and sizes. They are one batch, or do not overlap.
"""

from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import CPU_BLOCK_BYTES, Launch, block_threads, is_gpu
from rpp3d.backends.tables import reciprocal
from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.copy.aligned import readable
from rpp3d.kernels.copy.gather import gather
from rpp3d.kernels.elements import ctype
from rpp3d.kernels.labels.tables import Bits, KeyTable, arrange_keys, encode, short_length
from rpp3d.kernels.planes import Planes
from rpp3d.kernels.pointwise.pointwise import choose_walk
from rpp3d.kernels.scratch import uploaded

MAX_KEYS = 65536
_GROUP = 8  # channels that a job of regions or of a mask writes
_THREAD_PACKS = 8


class _Plan(NamedTuple):
    launch: Launch
    keys: KeyTable
    sample: Ints  # of each job
    channel: Ints  # the first that each job writes
    src_within: Ints  # each job's offset from its sample
    dst_within: Ints


class LookUp:
    """A planned launch, with the values that it looks up. It is called with a source and a result.

    `values` has a column for each key that can match, and `rows` names each job's row.
    """

    def __init__(self, plan: _Plan, values: Bits | None = None, rows: Any = None) -> None:
        self._plan, self._jobs, self._long_table = plan, plan.launch.table(), b""
        if values is not None and plan.keys.multiplier:
            own = values if len(values) == 1 else values.take(rows, 0)
            self._jobs["value"][:, : values.shape[1]] = own
        elif values is not None:
            start = -(-plan.keys.bits.nbytes // 8) * 8
            self._jobs["row"] = start + rows % len(values) * values[0].nbytes
            self._long_table = plan.keys.bits.tobytes().ljust(start, b"\0") + values.tobytes()

    def __call__(self, src: Batch, dst: Batch) -> None:
        plan, jobs = self._plan, self._jobs
        if src.offsets is not None or dst.offsets is not None:
            jobs = np.frombuffer(bytearray(jobs.tobytes()), jobs.dtype)
            jobs["src"] = src.starts()[plan.sample] + plan.src_within
            jobs["dst"] = dst.starts()[plan.sample] + plan.dst_within
        if self._long_table:
            plan.launch(src, dst, uploaded(dst.spec, self._long_table), jobs=jobs)
        else:
            plan.launch(src, dst, jobs=jobs)


def relabeller(dst: Spec, src: Spec, keys: tuple[int, ...], values: Ints) -> LookUp:
    """A voxel equal to keys[k] becomes values[n, k], and others are converted to dst's dtype.

    `values` has one row, or one for each sample.
    """
    bits, held = encode(values, dst.dtype)
    if not held.all():
        row, column = np.argwhere(~held)[0]
        raise ArgumentError(
            f"label {keys[column]}{f' of sample {row}' * (len(values) > 1)} is to become "
            f"{values[row, column]}, which {dst.dtype} cannot hold; use a wider dtype"
        )
    plan = _relabel_plan(dst, src, keys)
    return LookUp(plan, bits.take(plan.keys.columns, axis=1), plan.sample)


def copy_converted(src: Batch, dst: Batch) -> None:
    """Copies a batch into one of any dtype. Integers pass through no float on their way."""
    if src.spec.dtype == dst.spec.dtype:
        gather(src, dst)
    elif not dst.spec.is_empty:
        src = readable(src)
        relabeller(dst.spec, src.spec, (), np.zeros((1, 0), np.int64))(src, dst)


@cached_on_spec
def region_finder(dst: Spec, src: Spec, regions: tuple[tuple[int, ...], ...]) -> LookUp:
    """Channel c of dst, which is bool, tells whether the one channel of src is in regions[c]."""
    keys = tuple({key for region in regions for key in region})
    column = {key: k for k, key in enumerate(keys)}
    plan = _plan("REGIONS", dst, src, keys, tuple(range(len(regions))))
    members = np.zeros((-(-len(regions) // _GROUP), len(keys)), np.uint8)
    for c, region in enumerate(regions):
        members[c // _GROUP, [column[key] for key in region]] |= 1 << c % _GROUP
    return LookUp(plan, members.take(plan.keys.columns, axis=1), plan.channel // _GROUP)


@cached_on_spec
def masker(image: Spec, label: Spec, channels: tuple[int, ...], fill: int) -> LookUp:
    """These channels get the `fill_pattern` where channel 0 of the label is below 0."""
    return LookUp(_plan("MASK", image, label, (), channels, fill))


@cached_on_spec
def _relabel_plan(dst: Spec, src: Spec, keys: tuple[int, ...]) -> _Plan:
    if len(keys) > MAX_KEYS:
        raise ArgumentError(f"{len(keys)} labels are to be replaced; the limit is {MAX_KEYS}")
    return _plan("RELABEL", dst, src, keys, None)


def _plan(
    mode: str,
    dst: Spec,
    src: Spec,
    numbers: tuple[int, ...],
    channels: tuple[int, ...] | None,
    fill: int = 0,
) -> _Plan:
    """Plans a look-up of each channel, or of channel 0 for all of these `channels` of dst."""
    walk = choose_walk(src, dst, channels is not None, False, most_lanes=1)
    planes, written = walk.planes, np.ones(1, np.int64)
    channel = planes.channel[:, 0]
    if channels is not None:
        chosen = np.unique(channels)
        groups, inverse = np.unique(chosen // _GROUP, return_inverse=True)
        planes = Planes(dst, channels=len(groups))
        written = np.bincount(inverse, 1 << chosen % _GROUP).astype(np.int64)[planes.channel[:, 0]]
        channel = groups[planes.channel[:, 0]] * _GROUP
    sample = planes.sample[:, 0]
    src_within = channel * planes.by_job(src.strides[:, 0]) * (channels is None)
    dst_within = channel * planes.by_job(dst.strides[:, 0])

    value, short = f"u{8 * dst.dtype.size}", 1 if mode == "MASK" else short_length(dst.dtype.size)
    stored = ctype(dst.dtype) if channels is None else value
    variant = kernel(
        "labels", MODE=mode, SRC=ctype(src.dtype), DST=stored, VALUE=value, SHORT=short
    )
    jobs = variant.jobs(len(sample))
    jobs["src"], jobs["dst"] = src.offsets[sample] + src_within, dst.offsets[sample] + dst_within
    jobs["channels"] = written
    fields = {
        "voxels": walk.voxels,
        "src_stride": src.strides[:, 1:],
        "dst_stride": dst.strides[:, 1:],
        "channel_stride": dst.strides[:, 0],
        "height": dst.shape[:, 2],
        "width": dst.shape[:, 3],
        "by_height": reciprocal(dst.shape[:, 2]),
        "by_width": reciprocal(dst.shape[:, 3]),
    }
    for name, rows in fields.items():
        jobs[name] = planes.by_job(rows)

    widest = max(src.dtype.size, dst.dtype.size)
    threads, block_voxels = 0, CPU_BLOCK_BYTES // widest
    if is_gpu(dst.allocator):
        each = _THREAD_PACKS * 16 // widest
        if int(jobs["voxels"].sum()) * widest < 64 << 20:  # or too few blocks would fill the GPU
            each //= 2
        threads = block_threads(dst, "labels", -(-int(walk.voxels.max()) // each))
        block_voxels = threads * each
    keys = arrange_keys(numbers, src.dtype, short)
    src_step, dst_step = walk.steps or (0, 0)
    shared = {
        "key": np.resize(keys.bits, short),
        "keys": len(keys.bits),
        "multiplier": keys.multiplier,
        "fill": fill,
        "src_step": src_step,
        "dst_step": dst_step,
        "strided": walk.steps is None,
        "block_voxels": block_voxels,
    }
    launch = Launch(
        dst.allocator, variant, shared, jobs, -(-jobs["voxels"] // block_voxels), threads
    )
    return _Plan(launch, keys, sample, channel, src_within, dst_within)


def sample_calls(allocator: MetaAllocator) -> None:
    def batch(dtype: str, count: int = 2, channels: int = 1) -> Batch:
        return as_batch(allocator.array((count, channels, 8, 8, 8), dtype), "NCDHW")

    for label in (batch("uint8"), batch("int16"), batch("float32", 64)):
        relabeller(label.spec, label.spec, (1, 2), np.array([[2, 1]]))(label, label)
    label, regions = batch("uint8"), batch("bool", channels=2)
    region_finder(regions.spec, label.spec, ((1, 2), (2,)))(label, regions)
    label, image = batch("int16"), batch("float32")
    masker(image.spec, label.spec, (0,), 0)(label, image)
