"""Plans and launches the kernels that are built on filter.h."""

from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec
from rpp3d.backends.kernel import MAX_THREADS, kernel
from rpp3d.backends.launch import Launch, Table, as_bytes, block_threads, is_gpu, reciprocal
from rpp3d.geometry.dtypes import DType
from rpp3d.ops.elements import FLOAT32, FLOAT64, arithmetic_type, ctype
from rpp3d.ops.passes import Epilogue
from rpp3d.ops.planes import Planes
from rpp3d.ops.stages import chain_macros

# A call takes deeper boxes as long as it still has so many blocks.
GPU_BLOCKS, CPU_BLOCKS = 1024, 32


class Tile(NamedTuple):
    """The box that a block makes. On a GPU, `rows` is for each thread and not for the block."""

    depths: tuple[int, ...]  # ascending
    rows: int
    width: int
    columns: int = 1  # that a GPU thread makes


def real_type(src: Spec, dst: Spec, epilogue: Epilogue | None) -> DType:
    if epilogue is None:
        return arithmetic_type(src.dtype, dst.dtype)
    return FLOAT64 if epilogue.macros["REAL"] == "f64" else FLOAT32


class FilterPass:
    """One kernel over some planes. If the samples differ, `plane` in a lane says whose it is."""

    def __init__(
        self,
        family: str,
        src: Spec,
        dst: Spec,
        epilogue: Epilogue | None,
        tile: Tile,
        shared: dict[str, Any],
        **macros: int,
    ) -> None:
        self._gpu, self._has_chain = is_gpu(dst.place), epilogue is not None
        chain, moments = epilogue or (chain_macros((), ctype(real_type(src, dst, None))), None)
        threads, height, width = 0, tile.rows, tile.width
        if self._gpu:
            threads = block_threads(dst, family, MAX_THREADS)
            width = min(width, threads * tile.columns)
            height *= threads * tile.columns // width
        rows = max(len(table) for table in (dst.shape, src.strides, dst.strides))
        reach = max(int((spec.span[1] - spec.span[0]).max()) for spec in (src, dst))
        size = dst.shape[:, 1:]
        macros |= {"TILE_H": height, "TILE_W": width, "THREADS": threads, "RAGGED": rows > 1}
        macros["WIDE"] = max(reach, size.prod(axis=1).max()) >= 2**31
        macros["MEASURE"] = moments is not None
        program = kernel(family, SRC=ctype(src.dtype), DST=ctype(dst.dtype), **{**chain, **macros})

        self._samples = Planes(dst).sample[:, 0]
        self._sizes = size[0].astype(np.float64) if len(size) == 1 else size[self._samples]
        self._ragged = rows > 1
        self.lane_type = program.struct("Lane")
        geometry = np.zeros(rows, program.struct("Geometry"))
        geometry["src_stride"], geometry["dst_stride"] = src.strides[:, 1:], dst.strides[:, 1:]
        geometry["size"] = size
        down, across = -(-size[:, 1] // height), -(-size[:, 2] // width)
        geometry["rows"], geometry["by_rows"] = down, reciprocal(down)
        geometry["columns"], geometry["by_columns"] = across, reciprocal(across)

        # Statistics are summed box by box, and must not depend on how many planes a call has.
        self._launches: list[tuple[int, Launch]] = []
        for depth in tile.depths if moments is None else tile.depths[:1]:
            geometry["boxes"] = boxes = -(-size[:, 0] // depth) * down * across
            blocks = max(int(boxes.max()), 1)
            if self._launches and blocks == self._launches[-1][0]:
                break
            jobs = np.zeros(len(self._samples), program.struct("Job"))
            values = {**shared, "geometry": geometry[0], "moments": moments or 0, "depth": depth}
            launch = Launch(dst.place, program, values, jobs, np.array([blocks]), threads)
            launch.load()
            self._launches.append((blocks, launch))
            if self._ragged:
                jobs["geometry"] = geometry[self._samples]
        self.blocks = self._launches[0][0]

    def sizes(self, lanes: Table) -> Any:
        """D, H and W of the lanes' planes: one row, or a row for each."""
        return self._sizes if self._sizes.ndim == 1 else self._sizes[lanes["plane"]]

    def __call__(
        self, buffers: tuple[Batch, ...], lanes: Table, extent: Any, sigma: Any = None
    ) -> None:
        count, enough = len(lanes), GPU_BLOCKS if self._gpu else CPU_BLOCKS
        launch = self._launches[0][1]
        for blocks, deeper in self._launches[1:]:
            if blocks * count >= enough:
                launch = deeper
        jobs = launch.table(count)
        if self._has_chain or lanes.dtype == self.lane_type:
            as_bytes(jobs["lane"])[...] = as_bytes(lanes)
        else:
            for name in ("src", "dst", "mirror"):
                jobs["lane"][name] = lanes[name]
        if self._ragged:
            jobs["geometry"] = launch.jobs["geometry"][lanes["plane"]]
        jobs["extent"] = extent
        if sigma is not None:
            jobs["sigma"] = sigma
        launch(*buffers, jobs=jobs)
