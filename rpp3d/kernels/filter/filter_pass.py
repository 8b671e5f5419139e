"""Plans and launches the kernels that are built on filter.h."""

from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import Launch, is_gpu
from rpp3d.backends.tables import Columns, Table, as_bytes, fill_in, reciprocal
from rpp3d.geometry.dtypes import DType
from rpp3d.kernels.elements import FLOAT32, FLOAT64, arithmetic_type, ctype
from rpp3d.kernels.filter.boxes import Box, is_ragged
from rpp3d.kernels.passes import Epilogue
from rpp3d.kernels.planes import Planes
from rpp3d.kernels.pointwise.stages import chain_macros

# A call takes deeper boxes as long as it still has so many blocks.
GPU_BLOCKS, CPU_BLOCKS = 1024, 32


def real_type(src: Spec, dst: Spec, epilogue: Epilogue | None) -> DType:
    if epilogue is None:
        return arithmetic_type(src.dtype, dst.dtype)
    return FLOAT64 if epilogue.macros["REAL"] == "f64" else FLOAT32


def measures(epilogue: Epilogue | None) -> bool:
    return epilogue is not None and epilogue.moments is not None


def _columns(extent: Any, sigma: Any) -> Columns:
    given = {"extent": extent} if sigma is None else {"extent": extent, "sigma": sigma}
    return {name: np.atleast_2d(rows) for name, rows in given.items()}


class FilterPass:
    """One kernel over some planes. If the samples differ, `plane` in a lane says whose it is.

    With `part`, a job makes at most so many voxels along D and H, and a call says which.
    """

    def __init__(
        self,
        family: str,
        src: Spec,
        dst: Spec,
        epilogue: Epilogue | None,
        box: Box,
        shared: dict[str, Any],
        part: tuple[int, int] | None = None,
        **macros: int,
    ) -> None:
        self._gpu, self._has_chain = is_gpu(dst.allocator), epilogue is not None
        self._ragged, self._members = is_ragged(src, dst), box.members
        chain, moments = epilogue or (chain_macros((), ctype(real_type(src, dst, None))), None)
        reach = max(int((spec.span[1] - spec.span[0]).max()) for spec in (src, dst))
        size = dst.shape[:, 1:]
        macros |= {"RAGGED": self._ragged, "PARTS": part is not None}
        macros["BUNDLED"] = box.members > 1 or not self._gpu  # on the CPU that costs nothing
        in_slice = int((abs(src.strides[:, 2:]) * size[:, 1:]).sum(axis=1).max())
        wide = max(reach, int(size.prod(axis=1).max())) >= 2**31
        macros["WIDE"] = wide * (1 + (in_slice >= 2**31))
        macros["MEASURE"] = moments is not None
        program = kernel(family, SRC=ctype(src.dtype), DST=ctype(dst.dtype), **{**chain, **macros})

        planes = int(dst.shape[:, 0].sum()) * dst.count // len(dst.shape)
        samples = Planes(dst).sample[:, 0] if self._ragged else None
        self._sizes = size[0].astype(np.float64) if len(size) == 1 else size[samples]
        self.lane_type = program.struct("Lane")
        geometry = np.zeros(dst.count if self._ragged else 1, program.struct("Geometry"))
        geometry["src_stride"], geometry["dst_stride"] = src.strides[:, 1:], dst.strides[:, 1:]
        geometry["size"] = size
        deep, high = (size[:, :2] if part is None else np.minimum(size[:, :2], part)).T
        down, across = -(-high // box.height), -(-size[:, 2] // box.width)
        geometry["rows"], geometry["by_rows"] = down, reciprocal(down)
        geometry["columns"], geometry["by_columns"] = across, reciprocal(across)
        shared = shared | {"height": box.height, "width": box.width, "margin": box.margin}
        shared |= {"members": box.members, "moments": moments or 0}

        # Statistics are summed box by box, and must not depend on how many planes a call has.
        self._launches: list[tuple[int, Launch]] = []
        for depth in box.depths if moments is None else box.depths[:1]:
            geometry["boxes"] = boxes = -(-deep // depth) * down * across
            blocks = -(-max(int(boxes.max()), 1) // box.members)
            if self._launches and blocks == self._launches[-1][0]:
                break
            jobs = np.zeros(planes + -planes % box.members, program.struct("Job"))
            values = {**shared, "geometry": geometry[0], "depth": depth}
            launch = Launch(dst.allocator, program, values, jobs, np.array([blocks]), box.threads)
            launch.load()
            self._launches.append((blocks, launch))
            if self._ragged:
                jobs["geometry"] = geometry[samples]
        self.blocks = self._launches[0][0] * box.members

    def sizes(self, lanes: Table) -> Any:
        """D, H and W of the lanes' planes: one row, or a row for each."""
        return self._sizes if self._sizes.ndim == 1 else self._sizes[lanes["plane"]]

    def _launch_for(self, planes: int) -> Launch:
        launch, enough = self._launches[0][1], GPU_BLOCKS if self._gpu else CPU_BLOCKS
        for blocks, deeper in self._launches[1:]:
            if blocks * planes >= enough:
                launch = deeper
        return launch

    def jobs(self, lanes: Table, extent: Any, sigma: Any, together: int) -> tuple[Launch, Table]:
        """The launch that suits `together` planes at a time, and jobs for all in whole bundles."""
        count, launch = len(lanes), self._launch_for(together)
        spare = -count % self._members
        table = launch.table(count + spare)
        jobs = table[:count] if spare else table
        if self._has_chain or lanes.dtype == self.lane_type:
            as_bytes(jobs["lane"])[...] = as_bytes(lanes)
        else:
            for name in ("src", "dst", "mirror"):
                jobs["lane"][name] = lanes[name]
        if self._ragged:
            jobs["geometry"] = launch.jobs["geometry"][lanes["plane"]]
        fill_in(jobs, _columns(extent, sigma))
        if spare:
            table["idle"][count:], table["lane"]["src"][count:] = 1, lanes["src"][-1]
        return launch, table

    def __call__(
        self, buffers: tuple[Batch, ...], lanes: Table, extent: Any, sigma: Any = None
    ) -> None:
        """`extent` and `sigma` have rows as in `Columns`."""
        if not (self._has_chain or self._ragged):
            launch = self._launch_for(len(lanes))
            if len(lanes) == len(launch.jobs):
                offsets = {f"lane.{name}": lanes[name] for name in ("src", "dst", "mirror")}
                launch.launch_with(offsets | _columns(extent, sigma), *buffers)
                return
        launch, jobs = self.jobs(lanes, extent, sigma, len(lanes))
        launch(*buffers, jobs=jobs)
