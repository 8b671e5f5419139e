"""A Gaussian blur of any radius: two or three passes of blur_axis.hip, a few slabs at a time.

The first pass blurs along D. The others stay within a slice, so a slab needs no margin.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec
from rpp3d.backends.launch import is_gpu
from rpp3d.backends.tables import Columns
from rpp3d.geometry.layouts import MAX_EXTENT
from rpp3d.kernels.filter.boxes import Box, ColumnNeeds, bundle_size, column_box, is_ragged
from rpp3d.kernels.filter.filter_pass import FilterPass, real_type
from rpp3d.kernels.passes import Epilogue, no_stages
from rpp3d.kernels.scratch import scratch

MAX_RADIUS = 512
# Of the values between two passes, unless the thinnest slab of one bundle needs more.
GPU_TEMPORARY_BYTES, CPU_TEMPORARY_BYTES = 64 << 20, 8 << 20
GPU_DEPTHS, CPU_DEPTHS = (4, 8), (8,)
# Of a pass along one axis. In a taller box, more of the rows that a thread loads are in the cache.
THREADS_ACROSS = 64

_SLAB_STEP = 8
_WEIGHTS, _MAX_HEIGHT = 2 * MAX_RADIUS + 32, 256  # as in blur_axis_gpu.h
_CPU_ROW_BYTES = 512


class WideBlur:
    """A wide blur takes the same calls as a `FilterPass`, for radii up to `reach`.

    `taps` are the macros of gaussian.h.
    """

    def __init__(
        self,
        src: Spec,
        dst: Spec,
        epilogue: Epilogue,
        reach: int,
        shared: dict[str, Any],
        taps: dict[str, int],
    ) -> None:
        self._taps = taps
        self._gpu, self._real = is_gpu(dst.allocator), real_type(epilogue)
        self._dst, self._shared, self._rows = dst, shared, 32 // self._real.size
        members = bundle_size(src, dst)
        self._members = members if members * (2 * reach + 2) <= _WEIGHTS else 1
        between = self._cut_slabs()

        d_as_h = _d_as_h(src, between)
        plain = no_stages(between, between)._replace(partial=epilogue.partial)
        self._passes = [self._pass(*d_as_h, plain, (reach, 0), (MAX_EXTENT, self._slab))]
        # A pass that blurs two axes blurs one of them in the margin of the other too.
        box, part = self._box(dst, reach, epilogue.moments is not None), (self._slab, MAX_EXTENT)
        both = 2 * reach <= (box.width if self._gpu else box.height // 2)
        if not both:
            self._passes.append(self._pass(between, between, plain, (reach, 0), part))
        last = self._pass(between, dst, epilogue, (reach * both, reach), part)
        self._passes.append(last)
        self.sweeps = ("along D", "along H and W") if both else ("along D", "along H", "along W")
        self.planes = last.planes
        self.blocks = last.blocks * max(-(-self._depth // self._slab), 1)
        self.launches = [launch for run in self._passes for launch in run.launches]

    def _cut_slabs(self) -> Spec:
        """Chooses the slabs, and how many planes go together. Returns the spec between passes."""
        shape, members, size = self._dst.shape, self._members, self._real.size
        self._beside = members if self._gpu else 1  # planes whose values alternate
        strides = np.zeros_like(shape)
        strides[:, 3] = size * self._beside
        strides[:, 1:3] = strides[:, 3:] * np.cumprod(shape[:, :1:-1], axis=1)[:, ::-1]
        self._slice_strides = np.repeat(strides[:, 1], shape[:, 0] if len(shape) > 1 else 1)

        room = GPU_TEMPORARY_BYTES if self._gpu else CPU_TEMPORARY_BYTES
        self._depth = int(shape[:, 1].max())
        slice_bytes = max(int(strides[:, 1].max()) // self._beside, size)
        deepest = max(room // (_SLAB_STEP * slice_bytes * members), 1) * _SLAB_STEP
        slabs = max(-(-self._depth // deepest), 1)
        self._slab = max(-(-self._depth // (slabs * _SLAB_STEP)), 1) * _SLAB_STEP
        self._plane_bytes = max(min(self._slab, self._depth), 1) * slice_bytes
        self._together = max(room // (self._plane_bytes * members), 1) * members
        return replace(self._dst, dtype=self._real, strides=strides)

    def _box(self, dst: Spec, reach_w: int, measured: bool) -> Box:
        if not self._gpu:
            return Box(CPU_DEPTHS, _MAX_HEIGHT, _CPU_ROW_BYTES // self._real.size, self._members)
        wanted = ColumnNeeds(GPU_DEPTHS, self._rows, _MAX_HEIGHT)
        if reach_w:
            wanted = wanted._replace(overlap=reach_w, width_step=self._rows)
        else:
            wanted = wanted._replace(max_threads_across=THREADS_ACROSS)
        return column_box("blur_axis", dst, wanted, self._members, measured)

    def _pass(
        self,
        src: Spec,
        dst: Spec,
        epilogue: Epilogue,
        reach: tuple[int, int],
        part: tuple[int, int],
    ) -> FilterPass:
        made = replace(dst, shape=np.minimum(dst.shape, (MAX_EXTENT, *part, MAX_EXTENT)))
        box = self._box(made, reach[1], epilogue.moments is not None)
        macros = {"ROWS": self._rows} if self._gpu else {"TILE_H": box.height, "TILE_W": box.width}
        macros |= {"RADIUS": MAX_RADIUS, **self._taps}
        shared = {**self._shared, "reach": reach}
        return FilterPass("blur_axis", src, dst, epilogue, box, shared, part, **macros)

    def __call__(self, buffers: tuple[Batch, ...], columns: Columns) -> None:
        planes = len(self.blocks)
        count = planes + -planes % self._members
        together, later = min(self._together, count), self._passes[1:]
        half = together * self._plane_bytes
        temporary = scratch(self._dst, len(later) * half)
        numbers = np.arange(count)
        position = numbers % together
        offsets = position * self._plane_bytes
        if self._beside > 1:
            offsets -= position % self._beside * (self._plane_bytes - self._real.size)
        offsets[planes:] = offsets[planes - 1]  # idle members read what has been written
        on = {name: columns[name] for name in columns.keys() & {"lane.on"}}
        if on and self._beside > 1:  # planes that are left out are read too, so they are written
            wanted = np.logical_or.reduceat(on["lane.on"], numbers[: planes : self._beside])
            on["lane.on"] = wanted.repeat(self._beside, 0)[:planes]
        widths = {name: columns[name] for name in ("extent", "sigma")}
        along_d = {name: values[:, :1] for name, values in widths.items()} | on
        along_d |= {name: columns[name] for name in columns.keys() & {"lane.src"}}
        given = along_d, *[widths | on] * (len(later) - 1), columns
        steps = [run.jobs(own, together) for run, own in zip(self._passes, given, strict=True)]
        for launch, jobs in steps if together < count else ():
            jobs["first_block"] = launch.jobs["first_block"][position]
        # Buffers that a launch does not address by number follow, as lanes may lead into them.
        used = [(buffers[0], temporary, *buffers[1:]), *[(temporary, temporary)] * (len(later) - 1)]
        used.append((temporary, *buffers[1:], buffers[0]))

        # Where planes may be left out, whole launches may be.
        begins = [
            n for n in range(0, count, together) if not on or on["lane.on"][n : n + together].any()
        ]
        tables = [jobs for _, jobs in steps]
        for slab, d in enumerate(range(0, self._depth, self._slab)):
            part = (d, d + self._slab), (0, MAX_EXTENT)
            tables[0]["part"] = part[::-1]
            for number, (writer, reader) in enumerate(pairwise(tables)):
                reader["part"] = part
                start = offsets + (number * half - d * self._slice_strides)
                writer["lane"]["dst"] = reader["lane"]["src"] = start[:, None]
            tables[-1]["first_moments"] = numbers * self.blocks[0] + slab * later[-1].blocks[0]
            for begin in begins:
                for (launch, jobs), own in zip(steps, used, strict=True):
                    launch(*own, jobs=jobs[begin : begin + together])


def _d_as_h(src: Spec, dst: Spec) -> tuple[Spec, Spec]:
    """Swaps D and H. Short rows that follow each other in memory are joined."""
    joined, (_, _, height, width) = 1, dst.shape[0].tolist()
    if not is_ragged(src, dst) and src.strides[0, 2] == width * src.strides[0, 3]:
        while height % (2 * joined) == 0 and 0 < joined * width < 64:
            joined *= 2
    swap, shape = [0, 2, 1, 3], dst.shape // (1, 1, joined, 1) * (1, 1, 1, joined)
    src, dst = (
        replace(spec, shape=shape[:, swap], strides=(spec.strides * (1, 1, joined, 1))[:, swap])
        for spec in (src, dst)
    )
    return src, dst
