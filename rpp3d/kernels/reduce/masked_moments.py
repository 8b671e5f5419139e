"""Plans masked_moments.hip, which measures planes where a mask is above 0."""

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.spec import Spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import Launch, is_gpu
from rpp3d.backends.tables import Columns
from rpp3d.geometry.dtypes import DType
from rpp3d.kernels.elements import FLOAT32, ctype
from rpp3d.kernels.labels.voxels import plane_rows
from rpp3d.kernels.memory_order import voxel_step
from rpp3d.kernels.planes import Planes

_GPU_BLOCK_VOXELS, _CPU_BLOCK_VOXELS = 1 << 14, 1 << 15


class MaskedMoments:
    """A `PlaneKernel` that only measures, and takes the mask as its own parameter.

    The mask has the planes' sizes, and one channel or as many as they have.
    """

    sweeps: tuple[str, ...] = ()

    def __init__(self, src: Spec, mask: Spec, real: DType, moments: int, measure: int) -> None:
        self.planes, self._mask_planes = Planes(src), Planes(src)
        self._mask_planes.channel *= mask.shape[0, 0] > 1
        strided = voxel_step(src) is None or voxel_step(mask) is None
        types = {"SRC": ctype(src.dtype), "MASK": ctype(mask.dtype), "REAL": ctype(real)}
        variant = kernel("masked_moments", STRIDED=strided, **types)
        jobs = variant.jobs(len(self.planes.sample))
        for name, spec, planes in (("plane", src, self.planes), ("mask", mask, self._mask_planes)):
            jobs[name] = planes.by_job(plane_rows(spec, strided)[0])
            jobs[name]["src"] = planes.offsets(spec, spec.offsets)[:, 0]
        jobs["measure"] = measure
        size = _GPU_BLOCK_VOXELS if is_gpu(src.allocator) else _CPU_BLOCK_VOXELS
        self.blocks = -(-jobs["plane"]["voxels"] // size)
        shared = {"moments": moments, "block_voxels": size}
        self.launches = [Launch(src.allocator, variant, shared, jobs, self.blocks)]

    def __call__(self, buffers: tuple[Batch, ...], columns: Columns, mask: Batch) -> None:
        names = {"lane.src": "plane.src", "lane.measure": "measure"}
        own = {names[name]: columns[name][:, 0] for name in names.keys() & columns.keys()}
        if mask.offsets is not None:
            own["mask.src"] = self._mask_planes.offsets(mask.spec, mask.offsets)[:, 0]
        self.launches[0].launch_with(own, buffers[0], mask, buffers[2])


def sample_calls(allocator: MetaAllocator) -> None:
    image, mask = (
        as_batch(allocator.array((2, 1, 8, 8, 8), dtype), "NCDHW").spec
        for dtype in ("float32", "uint8")
    )
    MaskedMoments(image, mask, FLOAT32, 0, 1).launches[0].load()
