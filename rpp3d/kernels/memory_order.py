"""The order in which a batch's axes lie in memory."""

import numpy as np

from rpp3d.arrays.spec import Spec, cached_on_spec

_CACHED_BYTES = 4 << 20  # a smaller sample stays in a GPU's cache from one plane to the next


def channels_lie_last(spec: Spec) -> bool:
    """Whether a walk through the memory meets a voxel's channels before its neighbour."""
    steps = abs(spec.strides)
    inner = (steps[:, :1] <= steps[:, 1:]) | (spec.shape[:, 1:] == 1)
    return bool(inner.all() and (spec.shape[:, 0] > 1).all())


def interleaved_planes(*specs: Spec) -> int:
    """How many planes share their cache lines, and so should be worked on at the same time."""
    for spec in specs:
        is_large = spec.shape.prod(axis=1).max() * spec.dtype.size >= _CACHED_BYTES
        if is_large and len(spec.shape) == 1 and channels_lie_last(spec):
            return int(spec.shape[0, 0])
    return 1


@cached_on_spec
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


@cached_on_spec
def memory_order(spec: Spec) -> str:
    """The spatial axes from the outermost, unless W is the innermost already."""
    if fastest_axis(spec) == "W":
        return "DHW"
    return "".join("DHW"[axis] for axis in np.argsort(-abs(spec.strides[0, 1:]), kind="stable"))
