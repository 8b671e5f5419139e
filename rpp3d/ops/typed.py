"""Readies arrays for kernels that load whole elements, which a GPU can do only if aligned."""

from collections.abc import Callable

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.results import twin
from rpp3d.arrays.spec import Spec, alignment_of, remembered
from rpp3d.backends.launch import is_gpu
from rpp3d.ops.gather import apart, gather


@remembered
def _is_usable(spec: Spec) -> bool:
    alignment = alignment_of(spec.alignment, spec.strides * (spec.shape > 1))
    return alignment >= spec.dtype.size or not is_gpu(spec.place)


def readable(x: Batch) -> Batch:
    """The input, or an aligned copy of it."""
    if _is_usable(x.spec):
        return x
    copy = twin(x)
    gather(x, copy)
    return copy


def run_aligned(src: Batch, dst: Batch, run: Callable[[Batch, Batch], None]) -> None:
    """Calls `run(src, dst)`, through an aligned copy of either where it needs one."""
    if dst.spec.is_empty:
        return
    target = dst if _is_usable(dst.spec) else twin(dst)
    run(readable(src), target)
    if target is not dst:
        gather(target, dst)


def write_out(run: Callable[[Batch, Batch], None], x: Batch, out: Batch) -> None:
    """Calls `run(x, out)` for a caller's `out`, which may be misaligned or overlap `x`."""
    run_aligned(apart(x, out), out, run)


def channels_lie_last(spec: Spec) -> bool:
    """Whether a walk through the memory meets a voxel's channels before its neighbour."""
    steps = abs(spec.strides)
    inner = (steps[:, :1] <= steps[:, 1:]) | (spec.shape[:, 1:] == 1)
    return bool(inner.all() and (spec.shape[:, 0] > 1).all())


@remembered
def fastest_axis(spec: Spec) -> str:
    """The spatial axis whose neighbours lie closest in memory; W unless another clearly does."""
    steps = np.where((spec.shape > 1) & (spec.strides != 0), abs(spec.strides), np.inf)[:, 1:]
    closest = steps.argmin(axis=1)
    alike = (closest == closest[0]).all() and np.isfinite(steps[:, 2]).all()
    return "DHW"[closest[0]] if alike else "W"


def voxel_step(spec: Spec) -> int | None:
    """The bytes from each voxel to the next, if they are always as many."""
    shape, strides = np.broadcast_arrays(spec.shape[:, :0:-1], spec.strides[:, :0:-1])
    counts = np.cumprod(shape, axis=1) // np.maximum(shape, 1)
    matters = (shape > 1) & shape.all(axis=1, keepdims=True)
    if not matters.any():
        return spec.dtype.size
    step = int(strides[matters][0] // counts[matters][0])
    return step if (strides == counts * step)[matters].all() else None
