"""Plans and runs pointwise.hip: a chain of stages, after a pass for each statistic it needs."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec, alignment_of, remembered
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import (
    CPU_BLOCK_BYTES,
    Launch,
    Table,
    as_bytes,
    block_threads,
    is_gpu,
    reciprocal,
)
from rpp3d.geometry.parameters import Ints
from rpp3d.ops.elements import arithmetic_type, ctype
from rpp3d.ops.gather import apart
from rpp3d.ops.passes import Epilogue
from rpp3d.ops.planes import Planes
from rpp3d.ops.stages import Kind, Stage, chain_macros, parameter_table
from rpp3d.ops.statistics import MOMENTS_BYTES, finisher, scratch, slot_bytes
from rpp3d.ops.typed import run_aligned

_MAX_LANES = 8


class Walk(NamedTuple):
    """How a pass goes through memory."""

    planes: Planes
    voxels: Ints
    steps: tuple[int, int] | None  # from voxel to voxel in src and dst, if that is constant
    coordinates: bool


class _Plan(NamedTuple):
    planes: Planes
    measuring: list[tuple[Launch, Launch]]
    writing: Launch
    scratch_bytes: int


def run_chain(src: Batch, dst: Batch, stages: Sequence[Stage]) -> None:
    """dst = stages(src), for batches of one shape and any dtypes. They may overlap."""
    if not is_same_view(src, dst):
        src = apart(src, dst)
    run_aligned(src, dst, functools.partial(_run, stages))


def _run(stages: Sequence[Stage], src: Batch, dst: Batch) -> None:
    by_channel = any(getattr(v, "shape", ())[-1:] > (1,) for stage in stages for v in stage.values)
    plan = _plan(dst.spec, src.spec, tuple(stage.kind for stage in stages), by_channel)
    planes = plan.planes
    table = parameter_table(stages, src.spec.count, planes.most_channels)
    if len(src.spec.shape) == 1:
        parameters = table.reshape(*planes.sample.shape, -1)
    else:
        parameters = table[planes.sample, planes.channel]
    buffers = (src, dst, scratch(dst.spec, plan.scratch_bytes)) if plan.measuring else (src, dst)
    for launch, finish in (*plan.measuring, (plan.writing, None)):
        jobs = launch.table()
        jobs["lane"]["p"] = parameters
        planes.locate(jobs, src, dst)
        launch(*buffers, jobs=jobs)
        if finish is not None:
            finish(buffers[-1])


def is_same_view(a: Batch, b: Batch) -> bool:
    return (
        a.base == b.base
        and a.spec.dtype.size == b.spec.dtype.size
        and np.array_equal(a.spec.strides, b.spec.strides)
        and np.array_equal(a.starts(), b.starts())
    )


@remembered
def _plan(dst: Spec, src: Spec, kinds: tuple[Kind, ...], by_channel: bool) -> _Plan:
    real = arithmetic_type(src.dtype, dst.dtype)
    by_channel = by_channel or any(kind.statistics or kind.position for kind in kinds)
    walk = choose_walk(src, dst, by_channel, any(kind.position > 1 for kind in kinds))
    planes = np.arange(walk.planes.sample.size)
    moments = size = len(planes) * len(kinds) * slot_bytes(real)
    measuring = []
    for number, kind in enumerate(kinds):
        if kind.statistics:  # of what the stages before make, which is not stored
            macros = chain_macros(kinds, ctype(real), (1 << number) - 1)
            lane = {"on": 2**64 - 1, "measure": 1 + kind.nonzero}
            launch, blocks = pointwise_pass(src, dst, walk, macros, lane, False, moments)
            slots = planes * len(kinds) + number
            lanes = walk.planes.lanes
            measuring.append((launch, finisher(dst, real, blocks, lanes, moments, slots)))
            size = max(size, moments + int(blocks.sum()) * lanes * MOMENTS_BYTES)
    macros = chain_macros(kinds, ctype(real))
    writing, _ = pointwise_pass(src, dst, walk, macros, {"on": 2**64 - 1}, True, None)
    return _Plan(walk.planes, measuring, writing, size)


class Pointwise:
    """The chain alone, as a `Pass`."""

    def __init__(
        self, src: Spec, dst: Spec, epilogue: Epilogue, walk: Walk, write: bool = True
    ) -> None:
        self._launch, blocks = pointwise_pass(
            src, dst, walk, epilogue.macros, {}, write, epilogue.moments
        )
        self._launch.load()
        self.lanes, self.blocks = walk.planes.lanes, int(blocks[0])
        self.template = self._launch.table()["lane"].ravel()

    def __call__(self, buffers: tuple[Batch, ...], lanes: Table) -> None:
        jobs = self._launch.table(len(lanes) // self.lanes)
        as_bytes(jobs["lane"])[...] = as_bytes(lanes).reshape(-1, self.lanes)
        self._launch(*buffers, jobs=jobs)


def choose_walk(
    src: Spec, dst: Spec, by_channel: bool, coordinates: bool, most_lanes: int = _MAX_LANES
) -> Walk:
    """Unless channels must be told apart, a dense sample is taken as a single plane."""
    shape, channels = dst.shape, int(dst.shape[0, 0])
    voxels = shape[:, 1:].prod(axis=1)
    steps = [_voxel_step(spec) for spec in (src, dst)]
    planar, last = True, bool((shape[:, 0] == channels).all())
    for spec, step in zip((src, dst), steps, strict=True):
        size, apart_by, single = spec.dtype.size, spec.strides[:, 0], shape[:, 0] == 1
        planar = planar and step == size and bool(((apart_by == voxels * size) | single).all())
        last = last and bool((apart_by == size).all())
    dense_last = last and steps == [channels * spec.dtype.size for spec in (src, dst)]
    if not by_channel and (planar or dense_last):
        sizes = (src.dtype.size, dst.dtype.size)
        return Walk(Planes(dst, channels=1), voxels * shape[:, 0], sizes, False)
    lanes = max(n for n in range(1, most_lanes + 1) if channels % n == 0) if last else 1
    if steps[0] is None or steps[1] is None:
        return Walk(Planes(dst, lanes), voxels, None, True)
    return Walk(Planes(dst, lanes), voxels, (steps[0], steps[1]), coordinates)


def _voxel_step(spec: Spec) -> int | None:
    shape, strides = np.broadcast_arrays(spec.shape[:, :0:-1], spec.strides[:, :0:-1])
    counts = np.cumprod(shape, axis=1) // np.maximum(shape, 1)
    matters = (shape > 1) & shape.all(axis=1, keepdims=True)
    if not matters.any():
        return spec.dtype.size
    step = int(strides[matters][0] // counts[matters][0])
    return step if (strides == counts * step)[matters].all() else None


def pointwise_pass(
    src: Spec,
    dst: Spec,
    walk: Walk,
    chain: dict[str, int | str],
    lane: dict[str, Any],
    write: bool,
    moments: int | None,
) -> tuple[Launch, Ints]:
    """One launch, and its blocks by job. It measures if told where to leave the `moments`."""
    planes, lanes = walk.planes, walk.planes.lanes
    packed, threads = 1, 0
    if is_gpu(dst.place):
        packed = _packed(walk, (src, dst) if write else (src,))
        # Measuring ends with a reduction over the block, which needs more work to pay for it.
        each = max(16 // lanes, packed) if moments is None else max(64 // lanes, 32)
        each = 1 << (each - 1).bit_length()
        threads = block_threads(dst, "pointwise", -(-int(walk.voxels.max()) // each))
        block_voxels = threads * each
    else:
        block_voxels = CPU_BLOCK_BYTES // 4 // lanes
    program = kernel(
        "pointwise",
        SRC=ctype(src.dtype),
        DST=ctype(dst.dtype if write else src.dtype),
        WRITE=write,
        MEASURE=moments is not None,
        LANES=lanes,
        STRIDED=walk.steps is None,
        COORDINATES=walk.coordinates,
        PACKED=packed,
        WIDE=walk.voxels.max() >= 2**31,
        **chain,
    )
    fields = {
        "voxels": walk.voxels,
        "size": dst.shape[:, 1:],
        "by_height": reciprocal(dst.shape[:, 2]),
        "by_width": reciprocal(dst.shape[:, 3]),
        "src_stride": src.strides[:, 1:],
        "dst_stride": dst.strides[:, 1:],
    }
    jobs = planes.table(program, src, dst, fields)
    for name, value in lane.items():
        jobs["lane"][name] = value
    src_step, dst_step = walk.steps or (0, 0)
    shared = {"moments": moments or 0, "src_step": src_step, "dst_step": dst_step}
    shared["block_voxels"] = block_voxels
    blocks = -(-jobs["voxels"] // block_voxels)
    return Launch(dst.place, program, shared, jobs, blocks, threads), blocks


def _packed(walk: Walk, specs: tuple[Spec, ...]) -> int:
    """The elements in an access: 16 bytes of the widest type, if all is dense and aligned."""
    lanes = walk.planes.lanes
    packed = 16 // max(spec.dtype.size for spec in specs)
    runs = specs[0].shape[:, 3] if walk.coordinates else walk.voxels
    if walk.steps is None or (runs * lanes % packed).any():
        return 1
    for spec, step in zip(specs, walk.steps, strict=False):
        size = spec.dtype.size
        channels = spec.strides[:, 0] * (lanes == 1 and walk.planes.most_channels > 1)
        if step != lanes * size or alignment_of(spec.alignment, channels) < packed * size:
            return 1
    return packed
