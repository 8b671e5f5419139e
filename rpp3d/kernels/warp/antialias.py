"""Plans and runs antialias.hip: a resize that filters one axis after another."""

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.results import has_channels_last, result
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import CPU_BLOCK_BYTES, Launch, block_threads, is_gpu
from rpp3d.backends.tables import reciprocal
from rpp3d.kernels.elements import arithmetic_type, ctype

RADII = {"linear": 1, "cubic": 2}


def resize_filtered(src: Batch, dst: Batch, interpolation: str) -> None:
    """Resizes aligned batches that do not overlap, and rounds to dst's dtype only at the end."""
    real = arithmetic_type(src.spec.dtype, dst.spec.dtype)
    changed = (src.spec.shape != dst.spec.shape).any(axis=0)
    axes = np.flatnonzero(changed).tolist() or [1]
    for axis in axes:
        target = dst
        if axis != axes[-1]:
            shape = np.where(np.arange(4) == axis, dst.spec.shape, src.spec.shape)
            target = result(src, None, shape, real)
        launch = _plan(target.spec, src.spec, axis, RADII[interpolation])
        jobs = launch.table()
        jobs["src"], jobs["dst"] = src.starts(), target.starts()
        launch(src, target, jobs=jobs)
        src = target


@cached_on_spec
def _plan(dst: Spec, src: Spec, axis: int, radius: int) -> Launch:
    real = ctype(arithmetic_type(src.dtype, dst.dtype))
    variant = kernel(
        "antialias", SRC=ctype(src.dtype), DST=ctype(dst.dtype), REAL=real, RADIUS=radius
    )
    steps, order = dst.shape.prod(axis=1), [0, 1, 2, 3]
    if is_gpu(dst.allocator):
        if has_channels_last(dst):  # neighbouring threads then still take neighbouring elements
            order = [1, 2, 3, 0]
        per_block = threads = block_threads(dst, "antialias", int(steps.max()))
    else:
        steps = steps // np.maximum(dst.shape[:, 3], 1)
        per_block, threads = max(CPU_BLOCK_BYTES // (16 * int(dst.shape[:, 3].max())), 1), 0
    fields = {
        "steps": steps,
        "src_stride": (src.strides * (np.arange(4) != axis))[:, order],
        "dst_stride": dst.strides[:, order],
        "tap_stride": src.strides[:, axis],
        "size": dst.shape[:, order],
        "by_size": reciprocal(dst.shape[:, order]),
        "ratio": src.shape[:, axis] / np.maximum(dst.shape[:, axis], 1),
        "extent": src.shape[:, axis],
    }
    jobs = variant.jobs(dst.count, fields)
    shared = {"axis": order.index(axis), "per_block": per_block}
    return Launch(dst.allocator, variant, shared, jobs, -(-steps // per_block), threads)
