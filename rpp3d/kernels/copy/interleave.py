"""Plans interleave.hip, which joins channels that lie last in one pass."""

import numpy as np

from rpp3d.arrays.spec import Spec, alignment_of, cached_on_spec
from rpp3d.backends.kernel import MAX_THREADS, kernel
from rpp3d.backends.launch import Launch, is_gpu
from rpp3d.backends.tables import reciprocal
from rpp3d.kernels.memory_order import voxel_step

_PARTS, _EACH = 5, 8  # as in the kernel
_CPU_BLOCK_BYTES = 16 << 10  # stays in the first-level cache while each part is written
_MOST_VOXEL_BYTES = 256  # beyond this, separate copies write whole cache lines


@cached_on_spec
def interleaving(dst: Spec, *parts: Spec) -> Launch | None:
    """The launch that joins arrays, or None unless all are dense with their channels last."""
    specs = (dst, *parts)
    widths = [int(spec.shape[0, 0]) * spec.dtype.size for spec in specs]
    if dst.is_empty or not 2 <= len(parts) <= _PARTS or widths[0] > _MOST_VOXEL_BYTES:
        return None
    for spec, width in zip(specs, widths, strict=True):
        side_by_side = spec.shape[0, 0] == 1 or spec.strides[0, 0] == spec.dtype.size
        if not side_by_side or voxel_step(spec) != width:
            return None
    gpu = is_gpu(dst.allocator)
    grain = alignment_of(*widths, *(spec.alignment for spec in specs if gpu))
    variant = kernel("interleave", GRAIN="Pack" if grain == 16 else f"u{8 * grain}")
    grains, voxels = widths[0] // grain, int(dst.shape[0, 1:].prod())
    whole = all(s.step == voxels * w for s, w in zip(specs, widths, strict=True))
    jobs = variant.jobs(1 if whole else dst.count)
    jobs["voxels"] = voxels * dst.count // len(jobs)
    for buffer, spec in enumerate(specs):
        jobs["start"][:, buffer] = spec.offsets[: len(jobs)]
    block_voxels = _EACH * MAX_THREADS // grains if gpu else _CPU_BLOCK_BYTES // widths[0]
    first = np.cumsum([0, *widths[1:], *[0] * (_PARTS - len(parts))]) // grain
    shared = {"grains": grains, "by_grains": reciprocal(grains), "first": first}
    shared["block_voxels"] = block_voxels
    return Launch(dst.allocator, variant, shared, jobs, -(-jobs["voxels"] // block_voxels))
