"""Plans and runs taps.hip: a resample in which each axis has a table of voxels and weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import CPU_BLOCK_BYTES, Launch, block_threads, is_gpu
from rpp3d.backends.tables import reciprocal
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.kernels.elements import arithmetic_type, ctype
from rpp3d.kernels.scratch import uploaded


class Taps(NamedTuple):
    """What each index of a result reads along one axis. Voxels beyond the source count as zero."""

    first: Ints  # (n,)
    weights: Floats  # (n, K), of the voxels from the first on

    def packed(self) -> bytes:
        rows = np.empty((len(self.first), 1 + self.weights.shape[1]), np.float32)
        rows[:, 1:] = self.weights
        rows.view(np.int32)[:, 0] = self.first
        return rows.tobytes()


def single_taps(voxels: Ints) -> Taps:
    """The table with which each index takes one voxel."""
    return Taps(voxels, np.ones((len(voxels), 1)))


def resample_by_taps(
    src: Batch, dst: Batch, tables: Sequence[Sequence[Taps]], fill: int = 0, copies: bool = False
) -> None:
    """Resamples aligned batches that do not overlap, by each sample's tables for D, H and W.

    A result with no tap within the source is `fill`, a `fill_pattern` of dst's dtype. With
    `copies` all tables must be `single_taps`, and no value goes through floating point.
    """
    launch = _plan(dst.spec, src.spec, fill, copies)
    flat = [taps for own in tables for taps in own]
    packed = [taps.packed() for taps in flat]
    jobs = launch.table()
    jobs["src"], jobs["dst"] = src.starts(), dst.starts()
    jobs["table"] = np.cumsum([0, *map(len, packed[:-1])]).reshape(-1, 3)
    jobs["taps"] = np.reshape([taps.weights.shape[1] for taps in flat], (-1, 3))
    launch(src, dst, uploaded(dst.spec, b"".join(packed)), jobs=jobs)


@cached_on_spec
def _plan(dst: Spec, src: Spec, fill: int, copies: bool) -> Launch:
    real = ctype(arithmetic_type(src.dtype, dst.dtype))
    variant = kernel("taps", SRC=ctype(src.dtype), DST=ctype(dst.dtype), REAL=real, COPIES=copies)
    steps = dst.shape[:, 1:].prod(axis=1)
    if is_gpu(dst.allocator):
        per_block = threads = block_threads(dst, "taps", int(steps.max()))
    else:
        steps = dst.shape[:, 1:3].prod(axis=1)
        per_block, threads = max(CPU_BLOCK_BYTES // (32 * int(dst.shape[:, 3].max())), 1), 0
    fields = {
        "steps": steps,
        "src_stride": src.strides,
        "dst_stride": dst.strides,
        "size": dst.shape,
        "by_size": reciprocal(dst.shape),
        "extent": src.shape[:, 1:],
    }
    jobs = variant.jobs(dst.count, fields)
    shared = {"fill": fill, "per_block": per_block}
    return Launch(dst.allocator, variant, shared, jobs, -(-steps // per_block), threads)


def sample_calls(allocator: MetaAllocator) -> None:
    tables = [[single_taps(np.arange(8))] * 3]
    for dtype in ("float32", "uint8"):
        src, dst = (as_batch(allocator.array((1, 1, 8, 8, 8), dtype), "NCDHW") for _ in range(2))
        resample_by_taps(src, dst, tables, copies=dtype == "uint8")
