"""A Gaussian blur of any radius: two or three passes of blur_axis.hip, a few slabs at a time.

The first pass blurs along D. The others stay within a slice, so a slab needs no margin.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec
from rpp3d.backends.launch import is_gpu
from rpp3d.backends.tables import Table
from rpp3d.geometry.layouts import MAX_EXTENT
from rpp3d.ops.filter_boxes import Box, Columns, bundle_size, column_box, is_ragged
from rpp3d.ops.filter_pass import FilterPass, measures, real_type
from rpp3d.ops.passes import Epilogue
from rpp3d.ops.statistics import scratch

MAX_RADIUS = 512
# Of the values between two passes, unless the thinnest slab of one bundle needs more.
GPU_TEMPORARY_BYTES, CPU_TEMPORARY_BYTES = 64 << 20, 8 << 20
GPU_DEPTHS, CPU_DEPTHS = (4, 8), (8,)

_SLAB_STEP = 8
_WEIGHTS, _MAX_HEIGHT = 2 * MAX_RADIUS + 32, 256  # as in blur_axis_gpu.h
_CPU_ROW_BYTES = 512


class WideBlur:
    def __init__(
        self, src: Spec, dst: Spec, epilogue: Epilogue | None, reach: int, shared: dict[str, Any]
    ) -> None:
        gpu, real = is_gpu(dst.place), real_type(src, dst, epilogue)
        self._dst, self._real, self._shared = dst, real, shared
        members = bundle_size(src, dst, epilogue is None)
        self._members = members = members if members * (2 * reach + 2) <= _WEIGHTS else 1

        # Between passes a bundle's members lie side by side on a GPU, and apart on the CPU.
        beside = members if gpu else 1
        strides = np.zeros_like(dst.shape)
        strides[:, 3] = real.size * beside
        strides[:, 1:3] = strides[:, 3:] * np.cumprod(dst.shape[:, :1:-1], axis=1)[:, ::-1]
        between = replace(dst, dtype=real, strides=strides)
        self._depth, slice_bytes = int(dst.shape[:, 1].max()), int(strides[:, 1].max()) // beside
        room = GPU_TEMPORARY_BYTES if gpu else CPU_TEMPORARY_BYTES
        steps = max(room // max(_SLAB_STEP * slice_bytes * members, 1), 1)
        slabs = max(-(-self._depth // (steps * _SLAB_STEP)), 1)
        self._slab = max(-(-self._depth // (slabs * _SLAB_STEP)), 1) * _SLAB_STEP
        self._plane_bytes = max(min(self._slab, self._depth) * slice_bytes, real.size)
        self._together = max(room // (self._plane_bytes * members), 1) * members
        self._beside, self._slice_strides = beside, strides[:, 1]
        if len(strides) > 1:
            self._slice_strides = np.repeat(strides[:, 1], dst.shape[:, 0])

        # A pass makes its first axis anew for the margin of its second, which must be narrow.
        box = self._box(dst, reach, measures(epilogue))
        if 2 * reach <= (box.width if gpu else box.height // 2):
            later = [(dst, epilogue, (0, 1, 1))]
        else:
            later = [(between, None, (0, 1, 0)), (dst, epilogue, (0, 0, 1))]
        first = self._pass(*_d_as_h(src, between), None, (reach, 0), (MAX_EXTENT, self._slab))
        self._passes = [(first, [1, 0, 2], np.array([0, 1, 0]))]
        for target, end, (_, h, w) in later:
            run = self._pass(between, target, end, (h * reach, w * reach), (self._slab, MAX_EXTENT))
            self._passes.append((run, [0, 1, 2], np.array([0, h, w])))
        self._slab_blocks, self.lane_type = run.blocks, run.lane_type
        self.blocks = run.blocks * max(-(-self._depth // self._slab), 1)

    @property
    def _rows(self) -> int:
        return 32 // self._real.size

    def _box(self, dst: Spec, reach_w: int, measured: bool) -> Box:
        if not is_gpu(dst.place):
            return Box(CPU_DEPTHS, _MAX_HEIGHT, _CPU_ROW_BYTES // self._real.size, self._members)
        rows = self._rows
        wanted = Columns(GPU_DEPTHS, rows, _MAX_HEIGHT, overlap=reach_w, width_step=rows)
        if not reach_w:  # in a taller box, more of the rows that a thread loads are in the cache
            wanted = wanted._replace(max_threads_across=64, width_step=1)
        return column_box("blur_axis", dst, wanted, self._members, measured)

    def _pass(
        self,
        src: Spec,
        dst: Spec,
        epilogue: Epilogue | None,
        reach: tuple[int, int],
        part: tuple[int, int],
    ) -> FilterPass:
        made = replace(dst, shape=np.minimum(dst.shape, (MAX_EXTENT, *part, MAX_EXTENT)))
        box = self._box(made, reach[1], measures(epilogue))
        macros = (
            {"ROWS": self._rows} if box.threads else {"TILE_H": box.height, "TILE_W": box.width}
        )
        shared = {**self._shared, "reach": reach}
        return FilterPass(
            "blur_axis", src, dst, epilogue, box, shared, part, RADIUS=MAX_RADIUS, **macros
        )

    def __call__(self, buffers: tuple[Batch, ...], lanes: Table, radius: Any, sigma: Any) -> None:
        count, last = len(lanes) + -len(lanes) % self._members, len(self._passes) - 1
        together = min(self._together, count)
        temporary = scratch(self._dst, last * together * self._plane_bytes)
        bundle, member = np.divmod(np.arange(count) % together, self._beside)
        places = bundle * self._beside * self._plane_bytes + member * self._real.size
        strides = self._slice_strides
        if len(strides) > 1:
            strides = strides[lanes["plane"]]

        steps = []
        for number, (run, order, blurred) in enumerate(self._passes):
            extent, width = radius[..., order] * blurred, np.asarray(sigma)[..., order]
            # Buffers that a launch does not address by number follow, as lanes may lead into them.
            src = temporary if number else buffers[0]
            used = (src, *buffers[1:], buffers[0]) if number == last else (src, temporary, *buffers)
            steps.append((*run.jobs(lanes, extent, width, together), used, order[0]))

        for slab, d in enumerate(range(0, self._depth, self._slab)):
            for number, (launch, jobs, _, axis) in enumerate(steps):
                jobs["end"] = MAX_EXTENT
                jobs["begin"][:, axis], jobs["end"][:, axis] = d, d + self._slab
                start = places - d * strides + number * together * self._plane_bytes
                if number:
                    jobs["lane"]["src"] = start - together * self._plane_bytes
                if number < last:
                    jobs["lane"]["dst"] = start
                else:
                    moments = np.arange(count) * self.blocks + slab * self._slab_blocks
                    jobs["first_moments"] = moments
                if not slab:
                    jobs["first_block"] = launch.jobs["first_block"][np.arange(count) % together]
            for first in range(0, count, together):
                for launch, jobs, used, _ in steps:
                    launch(*used, jobs=jobs[first : first + together])


def _d_as_h(src: Spec, dst: Spec) -> tuple[Spec, Spec]:
    """Swaps D and H. Short rows that follow each other in memory are joined."""
    joined, (_, _, height, width) = 1, dst.shape[0].tolist()
    if not is_ragged(src, dst) and src.strides[0, 2] == width * src.strides[0, 3]:
        while height % (2 * joined) == 0 and 0 < joined * width < 64:
            joined *= 2
    swap, shape = [0, 2, 1, 3], dst.shape // (1, 1, joined, 1) * (1, 1, 1, joined)
    one, other = (
        replace(spec, shape=shape[:, swap], strides=(spec.strides * (1, 1, joined, 1))[:, swap])
        for spec in (src, dst)
    )
    return one, other
