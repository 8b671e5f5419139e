"""Plans and runs the kernel that folds one batch into another."""

from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import CPU_BLOCK_BYTES, Launch, block_threads, is_gpu
from rpp3d.backends.tables import reciprocal
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.copy.aligned import readable
from rpp3d.kernels.elements import arithmetic_type, ctype
from rpp3d.kernels.memory_order import channels_lie_last

_MAX_BLOCK_VOXELS = 512
_BLOCK_ELEMENTS = 8192

# For each channel of dst, its source; () leaves them in order.
Channels = tuple[int, ...]


def accumulate(
    src: Batch,
    dst: Batch,
    *,
    add: bool = False,
    share: float = 1.0,
    mirror: str = "",
    channels: Channels = (),
) -> None:
    """Sets dst to `share` times the mirrored src, or adds that. dst must be aligned."""
    if dst.spec.is_empty:
        return
    src = readable(src)
    launch = _plan(src.spec, dst.spec, "ADD" if add else "SET", share, channels, False)
    jobs = launch.table()
    jobs["mirror"] = sum(1 << SPATIAL.index(letter) for letter in mirror)
    for name, batch in (("src", src), ("dst", dst)):
        if batch.offsets is not None:
            jobs[name] += batch.offsets.repeat(len(jobs) // src.spec.count)
    launch(src, dst, jobs=jobs)


def blend(patches: Batch, starts: Ints, mean: Batch, weights: Batch, gaussian: bool) -> None:
    """Folds patches into one sample's weighted mean, one after another.

    `weights` is a dense volume of the mean's dtype, with the sum of the weights so far.
    """
    patches = readable(patches)
    launch = _plan(patches.spec, mean.spec, "BLEND", 1.0, (), gaussian)
    jobs = launch.table()
    jobs["start"] = starts
    if patches.offsets is not None:
        jobs["src"] = patches.offsets
    launch(patches, mean, weights, jobs=jobs)


@cached_on_spec
def _plan(
    src: Spec, dst: Spec, mode: str, share: float, channels: Channels, gaussian: bool
) -> Launch:
    """There is a job for each sample and each run of channels that stay in order."""
    real = dst.dtype if mode == "BLEND" else arithmetic_type(src.dtype, dst.dtype)
    macros: dict[str, Any] = {"IN": ctype(src.dtype), "OUT": ctype(dst.dtype), "REAL": ctype(real)}
    size, deepest = src.shape[:, 1:], int(src.shape[:, 0].max())
    voxels = size.prod(axis=1)
    if is_gpu(dst.allocator):
        macros["MAX_BLOCK_VOXELS"] = _MAX_BLOCK_VOXELS
        block_size = min(_MAX_BLOCK_VOXELS, 1 << (_BLOCK_ELEMENTS // deepest).bit_length())
        steps, threads = voxels, block_threads(src, "accumulate", int(voxels.max()) * deepest)
    else:
        block_size = max(CPU_BLOCK_BYTES // max(int(size[:, 2].max()) * deepest * real.size, 16), 1)
        steps, threads = size[:, 0] * size[:, 1], 0
    shared = {
        "share": share,
        "falloff": 8 / np.sqrt(2) / size[0] if gaussian else 0,  # for a sigma of size / 8
        "along_c": channels_lie_last(dst),
        "block_size": block_size,
        "by_block_size": reciprocal(block_size),
    }
    order = np.array(channels or (0,))
    firsts = np.flatnonzero(np.diff(order, prepend=-2) != 1)
    lengths = np.diff(firsts, append=len(order)) if channels else src.shape[:, :1]
    variant = kernel("accumulate", MODE=mode, **macros)
    jobs = np.zeros((src.count, len(firsts)), variant.struct("Job"))
    for name, spec, first in (("src", src, order[firsts]), ("dst", dst, firsts)):
        jobs[name] = spec.offsets[:, None] + first * spec.strides[:, :1]
        jobs[f"{name}_channel"] = spec.strides[:, :1]
        jobs[f"{name}_stride"] = spec.strides[:, None, 1:]
    jobs["channels"], jobs["by_channels"] = lengths, reciprocal(lengths)
    jobs["size"], jobs["by_size"] = size[:, None], reciprocal(size[:, None])
    jobs["voxels"], jobs["extent"] = voxels[:, None], dst.shape[:, None, 1:]
    blocks = -(-steps * src.shape.all(axis=1) // block_size)
    blocks = np.broadcast_to(blocks[:, None], jobs.shape).ravel()
    return Launch(dst.allocator, variant, shared, jobs.ravel(), blocks, threads, mode == "BLEND")
