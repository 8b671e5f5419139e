"""Arithmetic at byte offsets that split an element, which a GPU can copy but not load."""

from collections.abc import Callable

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.results import result
from rpp3d.backends.launch import is_gpu
from rpp3d.ops.gather import gather


def run_aligned(src: Batch, dst: Batch, run: Callable[[Batch, Batch], None]) -> None:
    """run(src, dst), through an aligned copy of either where it needs one."""
    if dst.spec.is_empty:
        return
    source, target = _aligned(src), _aligned(dst)
    if source is not src:
        gather(src, source)
    run(source, target)
    if target is not dst:
        gather(target, dst)


def _aligned(x: Batch) -> Batch:
    spec = x.spec  # its strides come from a descriptor, so they are whole elements
    if spec.alignment >= spec.dtype.size or not is_gpu(spec.place):
        return x
    return result(x, None, spec.shape.max(axis=0, keepdims=True)).narrow(None, spec.shape)
