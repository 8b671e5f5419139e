"""Plans and runs bounds.hip: the lowest value of each channel, and the box of the content."""

from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import Launch
from rpp3d.geometry.parameters import Floats
from rpp3d.kernels.copy.aligned import readable
from rpp3d.kernels.labels.voxels import plane_rows
from rpp3d.kernels.planes import Planes
from rpp3d.kernels.scratch import downloaded, uploaded

_BLOCK_VOXELS = 1 << 15
_BOX_BYTES = 6 * 8
_ALL_BUT_SIGN = np.uint64(2**63 - 1)


def lowest_values(src: Batch) -> Batch:
    """Scratch memory with the key of lowest.h for each channel of each sample. Nothing waits."""
    launch, planes = _plan(src.spec, None)
    return _run(launch, planes, src, 8 * planes.sample.size)


def lowest_keys(values: Floats) -> bytes:
    """What `lowest_values` would hold, for float64 values that are known on the host."""
    bits = np.ascontiguousarray(values).view(np.uint64)
    return np.where(np.signbit(values), bits, bits ^ _ALL_BUT_SIGN).tobytes()


def content_boxes(src: Batch, above: float) -> list[Any]:
    """Each sample's start and exclusive end around its values above a threshold, or else None.

    This waits for the device.
    """
    if src.spec.is_empty:
        return [None] * src.spec.count
    src, size = readable(src), _BOX_BYTES * src.spec.count
    words = downloaded(_run(*_plan(src.spec, above), src, size), size)
    boxes = np.frombuffer(words, np.int64).reshape(-1, 6) ^ np.repeat([2**32 - 1, 0], 3)
    return [box if box[-1] else None for box in boxes]


def _run(launch: Launch, planes: Planes, src: Batch, size: int) -> Batch:
    words = uploaded(src.spec, bytes(size))
    launch.launch_with({"plane.src": planes.offsets(src.spec, src.starts())[:, 0]}, src, words)
    return words


@cached_on_spec
def _plan(spec: Spec, above: float | None) -> tuple[Launch, Planes]:
    (rows, macros), planes = plane_rows(spec), Planes(spec)
    variant = kernel("bounds", LOWEST=above is None, **macros)
    jobs = variant.jobs(len(planes.sample))
    jobs["plane"] = planes.by_job(rows)
    jobs["words"] = 8 * np.arange(len(jobs)) if above is None else _BOX_BYTES * planes.sample[:, 0]
    shared = {"above": above or 0, "block_voxels": _BLOCK_VOXELS}
    blocks = -(-jobs["plane"]["voxels"] // _BLOCK_VOXELS)
    return Launch(spec.allocator, variant, shared, jobs, blocks), planes


def sample_calls(allocator: MetaAllocator) -> None:
    image = as_batch(allocator.array((2, 1, 8, 8, 8), "float32"), "NCDHW")
    lowest_values(image)
    content_boxes(image, 0)
