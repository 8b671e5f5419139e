"""Passes over a source whose axes lie in another order than the result's, as in Fortran order.

On a GPU the warp takes them on, as its tiles can be read in one order and written in another.
The CPU's loops run along rows, so there the source is copied into the result's order first.
"""

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.backends.launch import is_gpu
from rpp3d.backends.tables import Columns
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.copy.gather import Padding, copied
from rpp3d.kernels.memory_order import channels_lie_last, fastest_axis
from rpp3d.kernels.passes import Epilogue
from rpp3d.kernels.warp.warp import Warp, shifted_by

_FEWEST_VOXELS = 2**16  # below this, the order makes no difference worth another kernel
_MOST_READ = 16  # a result that is smaller yet is quicker made than the source is copied


@cached_on_spec
def axis_order_differs(src: Spec, dst: Spec) -> bool:
    size = min(spec.shape.prod(axis=1).mean() for spec in (src, dst)) * dst.count
    if size < _FEWEST_VOXELS or not src.shape.all() or fastest_axis(dst) != "W":
        return False
    return fastest_axis(src) != "W" or channels_lie_last(src) != channels_lie_last(dst)


def to_c_order(src: Batch, dst: Batch) -> Batch:
    """The source, or on the CPU a C-ordered copy of it where that pays."""
    return copied(src) if c_order_pays(src.spec, dst.spec) else src


@cached_on_spec
def c_order_pays(src: Spec, dst: Spec) -> bool:
    if is_gpu(src.allocator) or fastest_axis(src) == "W" or not axis_order_differs(src, dst):
        return False
    read, made = (spec.shape.prod(axis=1).mean() for spec in (src, dst))
    return bool(read <= _MOST_READ * made)


class TransposingPointwise:
    """The stages alone, as a `PlaneKernel` over all planes."""

    sweeps: tuple[str, ...] = ()

    def __init__(self, src: Spec, dst: Spec, epilogue: Epilogue) -> None:
        warp = self._warp = Warp(src, dst, "exact", "edge", 0, epilogue)
        self.planes, self.blocks, self.launches = warp.planes, warp.blocks, warp.launches
        self._identity = shifted_by(0, dst.count)

    def __call__(self, buffers: tuple[Batch, ...], columns: Columns) -> None:
        self._warp(buffers, columns, self._identity)


def transposing_crop(src: Batch, dst: Batch, start: Ints, padding: Padding) -> None:
    """Does through the warp what `gather` does with a shift along D, H and W alone."""
    _padded_warp(dst.spec, src.spec, padding).run(src, dst, shifted_by(start, dst.spec.count))


@cached_on_spec
def _padded_warp(dst: Spec, src: Spec, padding: Padding) -> Warp:
    return Warp(src, dst, "exact", padding.border, padding.fill)
