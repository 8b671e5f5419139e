"""Plans percentile.hip, which finds two percentiles of each plane without sorting."""

from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec, cached_on_spec, reordered
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import Launch, is_gpu
from rpp3d.backends.tables import Columns
from rpp3d.geometry.dtypes import DType
from rpp3d.kernels.elements import ctype
from rpp3d.kernels.labels.voxels import plane_rows
from rpp3d.kernels.memory_order import interleaved_planes, memory_order
from rpp3d.kernels.planes import Planes
from rpp3d.kernels.pointwise.stages import Kind, Statistic
from rpp3d.kernels.reduce.statistics import slot_bytes
from rpp3d.kernels.scratch import scratch

_START, _COUNT, _NARROW = range(3)
_DIGIT_BITS = 11  # four histograms of 32-bit counts then fit in any GPU's shared memory
_WORK_BYTES = 8 * (4 << _DIGIT_BITS) + 128  # of a job with several blocks: histograms and a Search
# A block clears and hands on its histograms, which takes many voxels to pay for.
GPU_BLOCK_VOXELS, CPU_BLOCK_VOXELS = 1 << 15, 1 << 18


class Percentiles:
    """The launches that give each plane `results` numbers, `step` bytes from the last plane's.

    The first two numbers are the percentiles. If the channels are `pooled`, all planes of a sample
    get those of the whole sample. With `nonzero`, zeros are left out.
    """

    def __init__(
        self, src: Spec, real: DType, step: int, results: int, nonzero: bool, pooled: bool
    ) -> None:
        src = reordered(src, memory_order(src))  # the order of the voxels does not matter
        self._planes = planes = Planes(src, channels=1 if pooled else None)
        rows, macros = plane_rows(src)
        variant = kernel("percentile", REAL=ctype(real), DIGIT_BITS=_DIGIT_BITS, **macros)
        jobs = variant.jobs(len(planes.sample))
        jobs["plane"] = planes.by_job(rows)
        jobs["plane"]["src"] = planes.offsets(src, src.offsets)[:, 0]
        channels = np.broadcast_to(src.shape[:, 0] if pooled else 1, len(jobs))
        size = GPU_BLOCK_VOXELS if is_gpu(src.allocator) else CPU_BLOCK_VOXELS
        jobs["block_voxels"] = -(-size // np.maximum(channels, 1))
        jobs["channels"], jobs["channel_stride"] = channels, planes.by_job(src.strides[:, 0])
        jobs["dst"], jobs["is_on"] = (np.cumsum(channels) - channels) * step, True
        blocks = -(-jobs["plane"]["voxels"] // jobs["block_voxels"])
        is_large = (blocks > 1).astype(np.int64)
        jobs["work"] = (np.cumsum(is_large) - is_large) * _WORK_BYTES
        self._work_bytes = int(is_large.sum()) * _WORK_BYTES
        shared = {"channel_step": step, "results": results, "nonzero": nonzero}
        beside = 1 if pooled else interleaved_planes(src)

        def launch(phase: int, digit: int, blocks: Any) -> Launch:
            own = shared | {"phase": phase, "digit": digit}
            return Launch(src.allocator, variant, own, jobs.copy(), blocks, interleaved=beside)

        self.sweeps = -(-8 * src.dtype.size // _DIGIT_BITS) if self._work_bytes else 1
        self.launches = [launch(_START, 0, np.ones(1, np.int64))]
        for digit in range(self.sweeps if self._work_bytes else 0):
            self.launches.append(launch(_COUNT, digit, blocks * is_large))
            self.launches.append(launch(_NARROW, digit, is_large))

    def __call__(self, src: Batch, dst: Batch, percentiles: Any, is_on: Any = None) -> None:
        """`is_on` has a flag for each plane, unless all take part."""
        columns: Columns = {"fraction": np.array([percentiles]) / 100}
        if src.offsets is not None:
            columns["plane.src"] = self._planes.offsets(src.spec, src.offsets)[:, 0]
        if is_on is not None:
            columns["is_on"] = is_on.reshape(len(self._planes.sample), -1)[:, 0]
        work = scratch(src.spec, self._work_bytes) if self._work_bytes else dst
        for launch in self.launches:
            launch.launch_with(columns, src, dst, work)


plan_percentiles = cached_on_spec(Percentiles)


class PercentileProbe:
    """A `PlaneKernel` that gives a chain's first stage its percentiles, in place of statistics."""

    def __init__(self, src: Spec, real: DType, kind: Kind, slots: int) -> None:
        size, wanted = slot_bytes(real), kind.percentiles
        room = 2 * size if kind.statistics is Statistic.AND_IN_NEXT_SLOT else size
        # Each pair is followed by zeros up to the end of the room, where the next then writes.
        self._pairs = [(*wanted, wanted[-1])[k : k + 2] for k in range(0, len(wanted), 2)]
        self._offsets = range(0, 2 * real.size * len(self._pairs), 2 * real.size)
        self._finders = [
            Percentiles(
                src, real, slots * size, (room - at) // real.size, kind.nonzero, kind.pooled
            )
            for at in self._offsets
        ]
        self.planes, self.launches = Planes(src), self._finders[0].launches
        self.blocks = np.zeros(len(self.planes.sample), np.int64)
        count = self._finders[0].sweeps
        words = (f"takes percentiles, digit {n + 1} of {count}" for n in range(count))
        self.sweeps = (tuple(words) if count > 1 else ("takes percentiles",)) * len(self._pairs)

    def __call__(self, buffers: tuple[Batch, ...], columns: Columns) -> None:
        slots = buffers[2]
        for find, pair, offset in zip(self._finders, self._pairs, self._offsets, strict=True):
            dst = Batch(slots.spec, slots.base + offset, None, slots.value)
            find(buffers[0], dst, pair, columns.get("lane.measure"))
