"""Plans and runs lossless.hip, which finds a value that a conversion would change."""

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import Launch, is_gpu
from rpp3d.geometry.dtypes import UINT8, DType
from rpp3d.kernels.elements import ctype
from rpp3d.kernels.labels.voxels import plane_rows
from rpp3d.kernels.planes import Planes
from rpp3d.kernels.scratch import downloaded, uploaded

_GPU_BLOCK_VOXELS, _CPU_BLOCK_VOXELS = 1 << 13, 1 << 16


def lost_value(src: Batch, dtype: DType, lowest_marker: int = 0) -> float | None:
    """A value that an integer dtype or bool cannot hold, or None. This waits for the device.

    Whole numbers from `lowest_marker` up to 0 do not count.
    """
    if src.spec.is_empty:
        return None
    launch, planes = _plan(src.spec, dtype, lowest_marker)
    report = uploaded(src.spec, bytes(8))
    launch.launch_with({"plane.src": planes.offsets(src.spec, src.starts())[:, 0]}, src, report)
    return float(np.frombuffer(downloaded(report, 8))[0]) or None


@cached_on_spec
def _plan(spec: Spec, dtype: DType, lowest_marker: int) -> tuple[Launch, Planes]:
    (rows, macros), planes = plane_rows(spec), Planes(spec)
    variant = kernel("lossless", DST=ctype(dtype), **macros)
    jobs = variant.jobs(len(planes.sample), {"plane": planes.by_job(rows)})
    size = _GPU_BLOCK_VOXELS if is_gpu(spec.allocator) else _CPU_BLOCK_VOXELS
    shared = {"lowest_marker": lowest_marker, "block_voxels": size}
    blocks = -(-jobs["plane"]["voxels"] // size)
    return Launch(spec.allocator, variant, shared, jobs, blocks), planes


def sample_calls(allocator: MetaAllocator) -> None:
    lost_value(as_batch(allocator.array((2, 1, 8, 8, 8), "float32"), "NCDHW"), UINT8)
