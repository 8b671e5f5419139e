"""A Gaussian blur of some planes: blur.hip, or for large radii blur_axis.hip three times."""

from dataclasses import replace
from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec
from rpp3d.backends.launch import Table, is_gpu
from rpp3d.errors import ArgumentError
from rpp3d.ops.filter_pass import FilterPass, Tile, real_type
from rpp3d.ops.gather import BORDERS
from rpp3d.ops.passes import Epilogue
from rpp3d.ops.statistics import scratch

MAX_RADIUS = 512
FUSED_RADII = (3, 4, 8)

GPU_TILE, CPU_TILE = Tile((16, 32, 64), 1, 32, 4), Tile((32, 64, 128), 32, 128)
GPU_SMALL_RADIUS_TILE = Tile((16, 32, 64), 2, 64, 4)  # which has the registers for two rows
GPU_AXIS_TILE, CPU_AXIS_TILE = Tile((4,), 4, 32), Tile((4,), 16, 256)


def radius_class(radius: int) -> int:
    """The bound of the kernel that serves this radius."""
    if not 0 <= radius <= MAX_RADIUS:
        raise ArgumentError(
            f"the blur's radius is {radius}; it must be from 0 to {MAX_RADIUS}, "
            "so lower sigma, or shrink the volume first"
        )
    return next((bound for bound in FUSED_RADII if radius <= bound), MAX_RADIUS)


class Blur:
    """A `Pass`. It takes each lane's sigma and radius, both as (lanes, 3)."""

    lanes = 1

    def __init__(
        self,
        src: Spec,
        dst: Spec,
        epilogue: Epilogue | None,
        most_radius: int,
        border: str,
        fill: float = 0,
    ) -> None:
        bound, gpu = radius_class(most_radius), is_gpu(dst.place)
        self._most_radius, self._dst = most_radius, dst
        shared = {"border": BORDERS.index(border), "fill": fill}
        if bound in FUSED_RADII:
            tile = CPU_TILE if not gpu else GPU_SMALL_RADIUS_TILE if bound <= 3 else GPU_TILE
            self._passes = [FilterPass("blur", src, dst, epilogue, tile, shared, RADIUS=bound)]
        else:
            real = real_type(src, dst, epilogue)
            strides = np.ones_like(dst.shape) * real.size
            strides[:, :3] *= np.cumprod(dst.shape[:, :0:-1], axis=1)[:, ::-1]
            between = replace(dst, dtype=real, strides=strides * (0, 1, 1, 1))
            self._plane_bytes = int(strides[:, 0].max())
            tile = GPU_AXIS_TILE if gpu else CPU_AXIS_TILE
            steps = ((src, between, None), (between, between, None), (between, dst, epilogue))
            self._passes = [
                FilterPass("blur_axis", *step, tile, {**shared, "axis": axis}, RADIUS=bound)
                for axis, step in enumerate(steps)
            ]
        self.blocks, self.lane_type = self._passes[-1].blocks, self._passes[-1].lane_type

    def __call__(self, buffers: tuple[Batch, ...], lanes: Table, sigma: Any, radius: Any) -> None:
        radius = np.asarray(radius, np.int64)
        if radius.view(np.uint64).max() > self._most_radius:  # negative ones become huge
            wrong = radius[(radius < 0) | (radius > self._most_radius)][0]
            raise ArgumentError(
                f"the blur's radius is {wrong}; it was planned for 0 to {self._most_radius}"
            )
        if len(self._passes) == 1:
            self._passes[0](buffers, lanes, radius, sigma)
            return
        half = len(lanes) * self._plane_bytes
        temporary = scratch(self._dst, 2 * half)
        first = np.arange(len(lanes)) * self._plane_bytes
        # Buffers that a launch does not address by number follow, as lanes may lead into them.
        steps = (
            ((buffers[0], temporary, *buffers[1:]), lanes["src"], first),
            ((temporary, temporary), first, first + half),
            ((temporary, *buffers[1:], buffers[0]), first + half, lanes["dst"]),
        )
        moved = lanes.copy()
        for run, (used, src, dst) in zip(self._passes, steps, strict=True):
            moved["src"], moved["dst"] = src, dst
            run(used, moved, radius, sigma)
