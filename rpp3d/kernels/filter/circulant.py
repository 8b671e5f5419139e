"""Plans and runs circulant.hip: a filter that is given by its spectrum, along one axis."""

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import Launch, is_gpu
from rpp3d.backends.tables import Table, reciprocal
from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.kernels.elements import ctype
from rpp3d.kernels.scratch import uploaded

MAX_LENGTH = 8192  # the work for a voxel grows with its axis
_ALONG = 64  # as in circulant.hip


def taps_of(gains: Floats) -> Floats:
    """The filter that multiplies the bins of an unshifted spectrum, and keeps the real part."""
    return np.fft.ifft(gains).real


def check_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise ArgumentError(f"the axis has {length} voxels; the limit is {MAX_LENGTH}")


def convolve_around(
    src: Batch, dst: Batch, axes: Ints, taps: list[Floats], adds: bool = False
) -> None:
    """Convolves dense planes circularly, each along its axis and with a tap for each voxel there.

    With `adds`, the results are added to dst.
    """
    launch, table = _plan(dst.spec, adds)
    jobs = table[np.arange(len(axes)) % len(table), axes]
    jobs["first_block"] = launch.jobs["first_block"]
    jobs["src"], jobs["dst"] = src.starts(), dst.starts()
    jobs["taps"] = (np.cumsum(jobs["size"]) - jobs["size"]) * dst.spec.dtype.size
    data = np.concatenate(taps).astype(dst.spec.dtype.name).tobytes()
    launch(src, dst, uploaded(dst.spec, data), jobs=jobs)


@cached_on_spec
def _plan(spec: Spec, adds: bool) -> tuple[Launch, Table]:
    """The launch, which has blocks enough for any axis, and the jobs by size and axis."""
    lines = 512 // spec.dtype.size if is_gpu(spec.allocator) else 64
    variant, sizes = kernel("circulant", REAL=ctype(spec.dtype), LINES=lines), spec.shape[:, 1:]
    table = np.zeros(sizes.shape, variant.struct("Job"))
    table["size"], table["lines"] = sizes, sizes.prod(axis=1, keepdims=True) // sizes
    table["step"], table["tiles"] = spec.strides[:, 1:] // spec.dtype.size, -(-sizes // _ALONG)
    table["by_step"], table["by_tiles"] = reciprocal(table["step"]), reciprocal(table["tiles"])
    blocks = (table["tiles"] * -(-table["lines"] // lines)).max(axis=1)
    jobs = variant.jobs(spec.count)
    return Launch(spec.allocator, variant, {"adds": adds}, jobs, blocks), table


def sample_calls(allocator: MetaAllocator) -> None:
    for dtype in ("float32", "float64"):
        x = as_batch(allocator.array((1, 1, 8, 8, 8), dtype), "NCDHW")
        convolve_around(x, x, np.zeros(1, np.int64), [np.ones(8)])
