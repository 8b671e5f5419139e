"""Plans the kernel that finishes statistics. See moments.h."""

import numpy as np

from rpp3d.arrays.spec import Spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import Launch
from rpp3d.geometry.dtypes import DType
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.elements import ctype

MOMENTS_BYTES = 48


def slot_bytes(real: DType) -> int:
    return 8 * real.size


def finisher(
    like: Spec, real: DType, blocks: Ints, lanes: int, moments: int, slots: int, slot: int
) -> Launch:
    """Finishes the statistics of a pass whose jobs have these numbers of blocks.

    `moments` is where the pass leaves them. Each plane has so many `slots`, and gets its result in
    number `slot`, unless a call names others.
    """
    program = kernel("statistics", REAL=ctype(real))
    jobs = np.zeros((len(blocks), lanes), program.struct("Job"))
    first = (np.cumsum(blocks) - blocks)[:, None] * lanes + np.arange(lanes)
    jobs["moments"], jobs["count"] = moments + first * MOMENTS_BYTES, blocks[:, None]
    jobs = jobs.ravel()
    jobs["statistics"], jobs["slot"] = np.arange(len(jobs)) * slots * slot_bytes(real), slot
    shared = {"step": lanes * MOMENTS_BYTES}
    threads = 256 if blocks.max() > 64 else 64
    return Launch(like.allocator, program, shared, jobs, np.ones(1, np.int64), threads)
