"""Plans and launches the kernels that are built on filter.h."""

from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import Launch, is_gpu
from rpp3d.backends.tables import Columns, Table, fill_in, reciprocal
from rpp3d.geometry.dtypes import DType
from rpp3d.kernels.elements import FLOAT32, FLOAT64, ctype
from rpp3d.kernels.filter.boxes import Box, is_ragged
from rpp3d.kernels.memory_order import interleaved_planes
from rpp3d.kernels.passes import Epilogue
from rpp3d.kernels.planes import Planes

# A call takes deeper boxes as long as it still has so many blocks.
GPU_BLOCKS, CPU_BLOCKS = 1024, 32


def real_type(epilogue: Epilogue) -> DType:
    return FLOAT64 if epilogue.macros["REAL"] == "f64" else FLOAT32


class FilterPass:
    """One kernel over some planes, with a job for each.

    With `part`, a job makes at most so many voxels along D and H, and a call says which.
    """

    def __init__(
        self,
        family: str,
        src: Spec,
        dst: Spec,
        epilogue: Epilogue,
        box: Box,
        shared: dict[str, Any],
        part: tuple[int, int] | None = None,
        **macros: int,
    ) -> None:
        self._gpu, self.planes = is_gpu(dst.allocator), Planes(dst)
        ragged, self._is_partial = is_ragged(src, dst), epilogue.partial
        chain, moments = epilogue.macros, epilogue.moments
        reach = max(int((spec.span[1] - spec.span[0]).max()) for spec in (src, dst))
        size = dst.shape[:, 1:]
        macros |= {"RAGGED": ragged, "PARTS": part is not None}
        macros["BUNDLED"] = box.members > 1 or not self._gpu  # on the CPU that costs nothing
        in_slice = int((abs(src.strides[:, 2:]) * size[:, 1:]).sum(axis=1).max())
        wide = max(reach, int(size.prod(axis=1).max())) >= 2**31
        macros["WIDE"] = wide * (1 + (in_slice >= 2**31))
        macros["MEASURE"] = moments is not None
        variant = kernel(family, SRC=ctype(src.dtype), DST=ctype(dst.dtype), **{**chain, **macros})

        self.sizes = self.planes.by_job(size).astype(np.float64)  # one row, or one for each job
        geometry = np.zeros(dst.count if ragged else 1, variant.struct("Geometry"))
        geometry["src_stride"], geometry["dst_stride"] = src.strides[:, 1:], dst.strides[:, 1:]
        geometry["size"] = size
        deep, high = (size[:, :2] if part is None else np.minimum(size[:, :2], part)).T
        down, across = -(-high // box.height), -(-size[:, 2] // box.width)
        geometry["rows"], geometry["by_rows"] = down, reciprocal(down)
        geometry["columns"], geometry["by_columns"] = across, reciprocal(across)
        shared = shared | {"height": box.height, "width": box.width, "margin": box.margin}
        shared |= {"members": box.members, "moments": moments or 0, "partial": epilogue.partial}

        # Statistics are summed box by box, and must not depend on how many planes a call has.
        self.launches: list[Launch] = []
        self._blocks: list[int] = []
        beside = 1 if part or box.members > 1 else interleaved_planes(src, dst)
        for depth in box.depths if moments is None else box.depths[:1]:
            geometry["boxes"] = boxes = -(-deep // depth) * down * across
            blocks = -(-max(int(boxes.max()), 1) // box.members)
            if blocks in self._blocks:
                break
            jobs = epilogue.fill_in(self.planes.table(variant, src, dst, {"geometry": geometry}))
            jobs = jobs.take(np.arange(len(jobs) + -len(jobs) % box.members), mode="clip")
            values = {**shared, "geometry": geometry[0], "depth": depth}
            each = np.array([blocks])
            launch = Launch(
                dst.allocator, variant, values, jobs, each, box.threads, interleaved=beside
            )
            self.launches.append(launch)
            self._blocks.append(blocks)
        self.blocks = np.full(len(self.planes.sample), self._blocks[0] * box.members)

    def _launch_for(self, planes: int) -> Launch:
        chosen, enough = self.launches[0], GPU_BLOCKS if self._gpu else CPU_BLOCKS
        for blocks, deeper in zip(self._blocks, self.launches, strict=True):
            if blocks * planes >= enough:
                chosen = deeper
        return chosen

    def jobs(self, columns: Columns, together: int) -> tuple[Launch, Table]:
        """The launch that suits `together` planes at a time, and jobs for all in whole bundles."""
        launch, count = self._launch_for(together), len(self.blocks)
        fill_in((jobs := launch.table())[:count], columns)
        if count < len(jobs):
            jobs["idle"][count:], jobs["lane"]["src"][count:] = 1, jobs["lane"]["src"][count - 1]
        return launch, jobs

    def __call__(self, buffers: tuple[Batch, ...], columns: Columns) -> None:
        count = np.count_nonzero(columns["lane.on"]) if self._is_partial else len(self.blocks)
        if len((launch := self._launch_for(int(count))).jobs) == len(self.blocks):
            launch.launch_with(columns, *buffers)
        else:
            launch(*buffers, jobs=self.jobs(columns, int(count))[1])
