"""Plans and runs uniform_field.hip, and smooths what it gives into a field of displacements."""

from collections.abc import Sequence

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import empty_like
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import CPU_BLOCK_BYTES, Launch, block_threads, is_gpu
from rpp3d.backends.tables import reciprocal
from rpp3d.geometry.parameters import Floats
from rpp3d.kernels.warp.taps import Taps, resample_by_taps, single_taps
from rpp3d.seeds import Keys


def uniform_field(dst: Batch, keys: Keys, matrices: Floats) -> None:
    """Gives each voxel its sample's (3,3) matrix times three uniform numbers from −1 to 1.

    `dst` has three channels of float32.
    """
    launch = _plan(dst.spec)
    jobs = launch.table()
    jobs["dst"], jobs["key"], jobs["matrix"] = dst.starts(), keys, matrices
    launch(dst, jobs=jobs)


def smoothed(field: Batch, filters: Sequence[Floats]) -> Batch:
    """The field after each sample's odd number of weights along each axis, with zeros around it.

    The field that was given is overwritten on the way.
    """
    shapes = np.broadcast_to(field.spec.shape[:, 1:], (field.spec.count, 3)).tolist()
    other = empty_like(field)
    for axis in range(3):
        tables = [[single_taps(np.arange(n)) for n in shape] for shape in shapes]
        for own, weights in zip(tables, filters, strict=True):
            first = own[axis].first - len(weights) // 2
            own[axis] = Taps(first, np.broadcast_to(weights, (len(first), len(weights))))
        resample_by_taps(field, other, tables)
        field, other = other, field
    return field


@cached_on_spec
def _plan(dst: Spec) -> Launch:
    variant, voxels = kernel("uniform_field"), dst.shape[:, 1:].prod(axis=1)
    per_block, threads = CPU_BLOCK_BYTES // 12, 0
    if is_gpu(dst.allocator):
        per_block = threads = block_threads(dst, "uniform_field", int(voxels.max()))
    jobs = variant.jobs(dst.count)
    jobs["voxels"], jobs["dst_stride"] = voxels, dst.strides
    jobs["size"], jobs["by_size"] = dst.shape, reciprocal(dst.shape)
    blocks = -(-voxels // per_block)
    return Launch(dst.allocator, variant, {"per_block": per_block}, jobs, blocks, threads)


def sample_calls(allocator: MetaAllocator) -> None:
    field = as_batch(allocator.array((1, 3, 8, 8, 8), "float32"), "NCDHW")
    uniform_field(field, np.zeros(1, np.uint64), np.eye(3)[None])
