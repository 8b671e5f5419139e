"""Plans the kernel that finishes statistics. See moments.h."""

from collections.abc import Sequence

import numpy as np

from rpp3d.arrays.spec import Spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import Launch
from rpp3d.geometry.dtypes import DType
from rpp3d.kernels.elements import ctype
from rpp3d.kernels.passes import PlaneKernel
from rpp3d.kernels.pointwise.stages import Kind

MOMENTS_BYTES = 48


def slot_bytes(real: DType) -> int:
    return 8 * real.size


def finisher(
    like: Spec, real: DType, measured: PlaneKernel, moments: int, kinds: Sequence[Kind], slot: int
) -> Launch:
    """Finishes the statistics of a pass, which leaves its moments from the offset `moments` on.

    Each plane has a slot for each of the stages, and gets its result in number `slot`, unless a
    call names others.
    """
    blocks, lanes, sample = measured.blocks, measured.planes.lanes, measured.planes.sample
    variant = kernel("statistics", REAL=ctype(real))
    jobs = np.zeros((len(blocks), lanes), variant.struct("Job"))
    first = (np.cumsum(blocks) - blocks)[:, None] * lanes + np.arange(lanes)
    jobs["moments"], jobs["count"] = moments + first * MOMENTS_BYTES, blocks[:, None]
    totals = np.bincount(sample[:, 0], blocks * lanes).astype(np.int64)
    jobs["sample_moments"] = moments + (np.cumsum(totals) - totals)[sample] * MOMENTS_BYTES
    jobs["sample_count"] = totals[sample]
    jobs = jobs.ravel()
    jobs["statistics"], jobs["slot"] = np.arange(len(jobs)) * len(kinds) * slot_bytes(real), slot
    pooled = sum(kind.pooled << number for number, kind in enumerate(kinds))
    shared = {"step": lanes * MOMENTS_BYTES, "pooled": pooled}
    threads = 256 if blocks.max() > 64 else 64
    return Launch(like.allocator, variant, shared, jobs, np.ones(1, np.int64), threads)
