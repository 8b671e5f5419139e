"""Readies arrays for kernels that load whole elements, which a GPU can do only if aligned."""

from collections.abc import Callable

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.results import empty_like
from rpp3d.arrays.spec import Spec, alignment_of, cached_on_spec
from rpp3d.backends.launch import is_gpu
from rpp3d.kernels.copy.gather import copied, copy_if_overlapping, gather


@cached_on_spec
def is_usable(spec: Spec) -> bool:
    alignment = alignment_of(spec.alignment, spec.strides * (spec.shape > 1))
    return alignment >= spec.dtype.size or not is_gpu(spec.allocator)


def readable(x: Batch) -> Batch:
    """The input, or an aligned copy of it."""
    return x if is_usable(x.spec) else copied(x)


def run_aligned(src: Batch, dst: Batch, run: Callable[[Batch, Batch], None]) -> None:
    """Calls `run(src, dst)`, through an aligned copy of either where it needs one."""
    if dst.spec.is_empty:
        return
    target = dst if is_usable(dst.spec) else empty_like(dst)
    run(readable(src), target)
    if target is not dst:
        gather(target, dst)


def write_out(run: Callable[[Batch, Batch], None], x: Batch, out: Batch) -> None:
    """Calls `run(x, out)` for a caller's `out`, which may be misaligned or overlap `x`."""
    run_aligned(copy_if_overlapping(x, out), out, run)
