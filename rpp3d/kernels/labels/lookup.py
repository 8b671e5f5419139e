"""Plans and runs labels.hip: what pipelines do to labels, and to images by their labels."""

import functools
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch, is_same_view, overlap
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import CPU_BLOCK_BYTES, Launch, block_threads, is_gpu
from rpp3d.backends.tables import Table, reciprocal
from rpp3d.errors import ArgumentError, ArgumentTypeError, BoundsError
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.copy.aligned import readable, run_aligned
from rpp3d.kernels.copy.gather import copy_if_overlapping, gather
from rpp3d.kernels.elements import ctype, fill_pattern
from rpp3d.kernels.labels.tables import Bits, Keys, arrange_keys, encode, short_length
from rpp3d.kernels.planes import Planes
from rpp3d.kernels.pointwise.pointwise import choose_walk
from rpp3d.kernels.scratch import uploaded

MAX_KEYS, MAX_REGIONS = 65536, 1024
_GROUP = 8  # channels that a job of regions or of a mask writes
_THREAD_PACKS = 8


class _Plan(NamedTuple):
    launch: Launch
    keys: Keys
    sample: Ints  # of each job
    channel: Ints  # the first that each job writes
    src_within: Ints  # each job's offset from its sample
    dst_within: Ints


def relabel(src: Batch, dst: Batch, keys: tuple[int, ...], values: Ints) -> None:
    """A voxel equal to keys[k] becomes values[n, k]; `values` has one row or N.

    Other voxels are converted to the dtype of dst, which may overlap src.
    """
    dtype = dst.spec.dtype
    _check_relabel(dst.spec, src.spec, keys, values.shape)
    bits, held = encode(values, dtype)
    if np.count_nonzero(held) < held.size:
        row, column = np.argwhere(~held)[0]
        raise ArgumentError(
            f"label {keys[column]}{f' of sample {row}' * (len(values) > 1)} is to become "
            f"{values[row, column]}, which {dtype} cannot hold; use a wider dtype"
        )
    if src is not dst and overlap(src, dst) and not is_same_view(src, dst):
        src = copy_if_overlapping(src, dst)
    run_aligned(src, dst, functools.partial(_relabel, keys, bits))


def regions(src: Batch, dst: Batch, regions: tuple[tuple[int, ...], ...]) -> None:
    """Channel c of dst, which is bool, tells whether the one channel of src is in regions[c]."""
    _check_regions(dst.spec, src.spec, len(regions))
    run_aligned(copy_if_overlapping(src, dst), dst, functools.partial(_regions, regions))


def mask(label: Batch, image: Batch, channels: tuple[int, ...], fill: float) -> None:
    """Fills these channels of the image wherever channel 0 of the label is negative."""
    pattern = _check_mask(image.spec, label.spec, channels, fill, str(fill))
    if image.spec.is_empty or not channels or label.spec.dtype.name.startswith(("uint", "bool")):
        return
    label, target = readable(copy_if_overlapping(label, image)), readable(image)
    _launch(_mask_plan(target.spec, label.spec, channels, pattern), label, target)
    if target is not image:
        gather(target, image)


def _relabel(keys: tuple[int, ...], bits: Bits, src: Batch, dst: Batch) -> None:
    plan = _relabel_plan(dst.spec, src.spec, keys)
    _launch(plan, src, dst, bits.take(plan.keys.columns, axis=1), plan.sample)


def _regions(regions: tuple[tuple[int, ...], ...], src: Batch, dst: Batch) -> None:
    plan, members, groups = _regions_plan(dst.spec, src.spec, regions)
    _launch(plan, src, dst, members, groups)


def _launch(
    plan: _Plan, src: Batch, dst: Batch, values: Bits | None = None, rows: Any = None
) -> None:
    """`values` has a column for each key that can match, and `rows` names each job's row."""
    jobs, buffers = plan.launch.table(), [src, dst]
    if src.offsets is not None:
        jobs["src"] = src.offsets[plan.sample] + plan.src_within
    if dst.offsets is not None:
        jobs["dst"] = dst.offsets[plan.sample] + plan.dst_within
    if values is not None and plan.keys.multiplier:
        jobs["value"][:, : values.shape[1]] = values if len(values) == 1 else values.take(rows, 0)
    elif values is not None:
        buffers.append(_long_table(dst.spec, plan.keys, values, rows, jobs))
    plan.launch(*buffers, jobs=jobs)


def _long_table(spec: Spec, keys: Keys, values: Bits, rows: Ints, jobs: Table) -> Batch:
    start = -(-keys.bits.nbytes // 8) * 8
    jobs["row"] = start + rows % len(values) * values[0].nbytes
    return uploaded(spec, keys.bits.tobytes().ljust(start, b"\0") + values.tobytes())


def _check_alike(dst: Spec, src: Spec, name: str, first_axis: int) -> None:
    if src.allocator.device != dst.allocator.device:
        raise ArgumentError(
            f"the label is on {src.allocator.device} and {name} on {dst.allocator.device}; move one"
        )
    if src.count != dst.count:
        raise ArgumentError(f"the label has {src.count} samples, and {name} has {dst.count}")
    wrong = (src.shape != dst.shape)[:, first_axis:].any(axis=1)
    if wrong.any():
        row = int(wrong.argmax())
        raise ArgumentError(
            f"in sample {row}, the label has shape {src.user_shape(row)} and {name} has "
            f"{dst.user_shape(row)}; their sizes must agree"
        )


@cached_on_spec
def _check_relabel(dst: Spec, src: Spec, keys: tuple[int, ...], shape: tuple[int, ...]) -> None:
    _check_alike(dst, src, "the result", 0)
    if len(keys) > MAX_KEYS:
        raise ArgumentError(f"{len(keys)} labels are to be replaced; the limit is {MAX_KEYS}")
    if len(set(keys)) < len(keys):
        raise ArgumentError("a label to be replaced is named twice; name each once")
    if shape not in ((1, len(keys)), (dst.count, len(keys))):
        raise ArgumentError(
            f"values has shape {shape}; expected (1, {len(keys)}) or ({dst.count}, {len(keys)})"
        )


@cached_on_spec
def _check_regions(dst: Spec, src: Spec, count: int) -> None:
    _check_alike(dst, src, "the result", 1)
    if count > MAX_REGIONS:
        raise ArgumentError(f"there are {count} regions; the limit is {MAX_REGIONS}")
    if (src.shape[:, 0] != 1).any():
        row = int((src.shape[:, 0] != 1).argmax())
        raise ArgumentError(
            f"sample {row} of the label has {src.shape[row, 0]} channels; regions need one"
        )
    if dst.dtype.name != "bool":
        raise ArgumentTypeError(f"the result has dtype {dst.dtype}; regions are bool")
    if (dst.shape[:, 0] != count).any():
        raise ArgumentError(f"the result must have a channel for each of the {count} regions")


@cached_on_spec
def _check_mask(image: Spec, label: Spec, channels: tuple[int, ...], fill: float, _: str) -> int:
    """Returns the fill's pattern. Its text keeps the cache from taking -0.0 for 0.0."""
    _check_alike(image, label, "the image", 1)
    if not label.shape[:, 0].all():
        raise ArgumentError("the label has no channel; a mask needs one")
    row = int(image.shape[:, 0].argmin())
    for channel in channels:
        if not 0 <= channel < image.shape[row, 0]:
            raise BoundsError(
                f"channel {channel} is to be masked, and sample {row} of the image has "
                f"{image.shape[row, 0]} channels"
            )
    return fill_pattern(fill, image.dtype)


@cached_on_spec
def _relabel_plan(dst: Spec, src: Spec, keys: tuple[int, ...]) -> _Plan:
    return _plan("RELABEL", dst, src, keys, None)


@cached_on_spec
def _regions_plan(
    dst: Spec, src: Spec, regions: tuple[tuple[int, ...], ...]
) -> tuple[_Plan, Bits, Ints]:
    keys = tuple({key for region in regions for key in region})
    column = {key: k for k, key in enumerate(keys)}
    plan = _plan("REGIONS", dst, src, keys, tuple(range(len(regions))))
    members = np.zeros((-(-len(regions) // _GROUP), len(keys)), np.uint8)
    for c, region in enumerate(regions):
        members[c // _GROUP, [column[key] for key in region]] |= 1 << c % _GROUP
    return plan, members.take(plan.keys.columns, axis=1), plan.channel // _GROUP


@cached_on_spec
def _mask_plan(image: Spec, label: Spec, channels: tuple[int, ...], fill: int) -> _Plan:
    return _plan("MASK", image, label, (), channels, fill)


def _plan(
    mode: str,
    dst: Spec,
    src: Spec,
    numbers: tuple[int, ...],
    channels: tuple[int, ...] | None,
    fill: int = 0,
) -> _Plan:
    """Without `channels`, each channel of src has its own in dst. With them, all come from 0."""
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
    program = kernel(
        "labels", MODE=mode, SRC=ctype(src.dtype), DST=stored, VALUE=value, SHORT=short
    )
    jobs = np.zeros(len(sample), program.struct("Job"))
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
        dst.allocator, program, shared, jobs, -(-jobs["voxels"] // block_voxels), threads
    )
    return _Plan(launch, keys, sample, channel, src_within, dst_within)


def sample_calls(allocator: MetaAllocator) -> None:
    def batch(dtype: str, count: int = 2, channels: int = 1) -> Batch:
        return as_batch(allocator.array((count, channels, 8, 8, 8), dtype), "NCDHW")

    for label in (batch("uint8"), batch("int16"), batch("float32", 64)):
        relabel(label, label, (1, 2), np.array([[2, 1]]))
    regions(batch("uint8"), batch("bool", channels=2), ((1, 2), (2,)))
    mask(batch("int16"), batch("float32"), (0,), 0.0)
