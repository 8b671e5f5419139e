"""Plans one pass of pointwise.hip."""

from typing import NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec, alignment_of
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import CPU_BLOCK_BYTES, Launch, block_threads, is_gpu
from rpp3d.backends.tables import Columns, reciprocal
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.elements import ctype
from rpp3d.kernels.memory_order import interleaved_planes, voxel_step
from rpp3d.kernels.passes import Epilogue
from rpp3d.kernels.planes import Planes

MAX_LANES = 8


class Walk(NamedTuple):
    """How a pass goes through memory."""

    planes: Planes
    voxels: Ints
    steps: tuple[int, int] | None  # from voxel to voxel in src and dst, if that is constant
    coordinates: bool


class Pointwise:
    """The stages alone, as a `PlaneKernel`. Unless it is to `write`, it only measures.

    If it `blends`, the stages give the share of a second source. See pointwise.hip.
    """

    sweeps: tuple[str, ...] = ()

    def __init__(
        self,
        src: Spec,
        dst: Spec,
        epilogue: Epilogue,
        walk: Walk,
        write: bool = True,
        blends: bool = False,
    ) -> None:
        self._launch, self.blocks = _plan(src, dst, epilogue, walk, write, blends)
        self.planes, self.launches = walk.planes, [self._launch]

    def __call__(self, buffers: tuple[Batch, ...], columns: Columns) -> None:
        self._launch.launch_with(columns, *buffers)


def choose_walk(
    src: Spec, dst: Spec, by_channel: bool, coordinates: bool, most_lanes: int = MAX_LANES
) -> Walk:
    """Unless channels must be told apart, a dense sample is taken as a single plane."""
    shape, channels = dst.shape, int(dst.shape[0, 0])
    voxels = shape[:, 1:].prod(axis=1)
    steps = [voxel_step(spec) for spec in (src, dst)]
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


def _plan(
    src: Spec, dst: Spec, epilogue: Epilogue, walk: Walk, write: bool, blends: bool
) -> tuple[Launch, Ints]:
    """The launch, and its blocks by job."""
    chain, moments = epilogue.macros, epilogue.moments
    planes, lanes = walk.planes, walk.planes.lanes
    packed, gathered, threads = 1, False, 0
    if is_gpu(dst.allocator):
        packed, gathered = _packed(walk, src, dst if write else None)
        # Measuring ends with a reduction over the block, which needs more work to pay for it.
        each = max(16 // lanes, packed) if moments is None else max(64 // lanes, 32)
        each = 1 << (each - 1).bit_length()
        threads = block_threads(dst, "pointwise", -(-int(walk.voxels.max()) // each))
        block_voxels = threads * each
    else:
        block_voxels = CPU_BLOCK_BYTES // 4 // lanes
    variant = kernel(
        "pointwise",
        SRC=ctype(src.dtype),
        DST=ctype(dst.dtype if write else src.dtype),
        WRITE=write,
        MEASURE=moments is not None,
        LANES=lanes,
        STRIDED=walk.steps is None,
        COORDINATES=walk.coordinates,
        PACKED=packed,
        GATHERED=gathered,
        BLENDS=blends,
        WIDE=max(walk.voxels.max(), *(np.subtract(*s.span[::-1]).max() for s in (src, dst)))
        >= 2**31,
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
    jobs = epilogue.fill_in(planes.table(variant, src, dst, fields))
    src_step, dst_step = walk.steps or (0, 0)
    shared = {"moments": moments or 0, "src_step": src_step, "dst_step": dst_step}
    shared |= {"block_voxels": block_voxels, "partial": epilogue.partial}
    blocks = -(-jobs["voxels"] // block_voxels)
    beside = interleaved_planes(src, dst) // lanes if planes.most_channels > 1 else 1
    return Launch(dst.allocator, variant, shared, jobs, blocks, threads, interleaved=beside), blocks


def _packed(walk: Walk, src: Spec, dst: Spec | None) -> tuple[int, bool]:
    """The elements in an access, and whether those of src must yet be loaded one by one.

    An access has 16 bytes of the widest type, where all is dense and aligned.
    """
    lanes = walk.planes.lanes
    packed = 16 // max(src.dtype.size, (dst or src).dtype.size)

    def is_dense(spec: Spec, side: int) -> bool:
        step = walk.steps[side] if walk.steps else voxel_step(spec)
        channels = spec.strides[:, 0] * (lanes == 1 and walk.planes.most_channels > 1)
        aligned = alignment_of(spec.alignment, channels) >= packed * spec.dtype.size
        return aligned and step == lanes * spec.dtype.size

    runs = src.shape[:, 3] if walk.coordinates else walk.voxels
    if (runs * lanes % packed).any() or (dst and not is_dense(dst, 1)):
        return 1, False
    return packed, not is_dense(src, 0)
