"""Chooses and plans the kernel of each pass of a chain. See schedule.py."""

import functools
from typing import NamedTuple

import numpy as np

from rpp3d.arrays.spec import Spec, cached_on_spec, reordered
from rpp3d.backends.launch import Launch, is_gpu
from rpp3d.geometry.dtypes import DType
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.kernels.copy.transpose import is_worth_tiling
from rpp3d.kernels.elements import ctype
from rpp3d.kernels.filter.blur import FUSED_RADII, Blur
from rpp3d.kernels.filter.low_resolution import LowResolution
from rpp3d.kernels.filter.neighbours import Median
from rpp3d.kernels.memory_order import memory_order
from rpp3d.kernels.passes import Epilogue, PlaneKernel
from rpp3d.kernels.planes import Planes
from rpp3d.kernels.pointwise.pointwise import MAX_LANES, Pointwise, Walk, choose_walk
from rpp3d.kernels.pointwise.stages import Kind, Position, chain_macros
from rpp3d.kernels.reduce.masked_moments import MaskedMoments
from rpp3d.kernels.reduce.percentile import PercentileProbe
from rpp3d.kernels.reduce.statistics import finisher, slot_bytes
from rpp3d.kernels.warp.axis_order import TransposingPointwise, axis_order_differs
from rpp3d.kernels.warp.warp import Warp
from rpp3d.program.schedule import HEAD, MEASURE, ON, SLOT, ChainForm

_ROW_VOXELS = 4096  # a smaller sample stays in the cache, in whatever order a stencil reads it


class PlanePass(NamedTuple):
    """One pass of a chain over its planes."""

    stage: int  # the stage that it is there for, or HEAD for a head that is no stencil
    kernel: PlaneKernel
    finish: Launch | None  # merges the statistics, if the pass can measure
    is_partial: bool  # whether it takes only the planes that drew its stage
    without_measuring: PlaneKernel | None = None  # a quicker kernel, for when no plane measures


class PassPlanner:
    """Plans the passes that write one result. Those after the head serve inputs of any size."""

    def __init__(self, dst: Spec, form: ChainForm, real: DType) -> None:
        self._dst, self._form, self._real = dst, form, real
        assert not any(kind.begins_chain for kind in form.kinds[not form.warp :])
        self._schedule = schedule = form.schedule
        self.plane_offsets = Planes(dst).offsets(dst, dst.offsets)
        self.moments = self.plane_offsets.size * len(form.kinds) * slot_bytes(real)  # their start
        self._measured = [n for n in schedule.barriers if not form.kinds[n].stencil]
        # A stage that needs statistics never rides on a pass that was not there for it.
        self._riders = (1 << len(form.kinds)) - 1 - sum(1 << n for n in self._measured)
        rows = schedule.if_all_drawn[len(schedule.probes) + 1 :]
        self.after_head = list(map(self._barrier, schedule.barriers, rows))

    def up_to_head(self, src: Spec) -> list[PlanePass]:
        """The probes and the head, which are the passes that read the input."""
        form, schedule, dst = self._form, self._schedule, self._dst
        passes = list(
            map(functools.partial(self._probe, src), schedule.probes, schedule.if_all_drawn)
        )
        row, quick = schedule.if_all_drawn[len(passes)], None
        measures = bool(self._measured if form.optional else row[MEASURE])
        epilogue = self._epilogue(HEAD, row, self._riders, measures)
        head: PlaneKernel
        if form.warp:
            interpolation, border, fill, grid, ties = form.warp
            warp = functools.partial(
                Warp, src, dst, interpolation, border, fill, grid=grid, ties=ties
            )
            head = warp(epilogue)
            if measures and form.optional:
                quick = warp(epilogue._replace(moments=None))
        elif schedule.head_is_stencil:
            head = _stencil(form.kinds[0], src, dst, epilogue)
        elif is_gpu(src.allocator) and axis_order_differs(src, dst):
            head = TransposingPointwise(src, dst, epilogue)
        else:
            head = Pointwise(src, dst, epilogue, self._walk(src, dst, self._riders))
        planned = self._pass(0 if schedule.head_is_stencil else HEAD, row, head, epilogue)
        return [*passes, planned._replace(without_measuring=quick)]

    def _probe(self, src: Spec, stage: int, row: list[int]) -> PlanePass:
        form, kind = self._form, self._form.kinds[stage]
        epilogue = self._epilogue(stage, row, earlier := (1 << stage) - 1, not kind.percentiles)
        kernel: PlaneKernel
        if kind.percentiles:
            kernel = PercentileProbe(src, self._real, kind, len(form.kinds))
        elif form.mask and stage == 0:
            kernel = MaskedMoments(src, form.mask, self._real, self.moments, row[MEASURE])
        else:
            # Statistics do not depend on the order of the voxels, so they follow the memory.
            read = src if self._position(earlier) else reordered(src, memory_order(src))
            kernel = Pointwise(read, read, epilogue, self._walk(read, read, earlier), write=False)
        return self._pass(stage, row, kernel, epilogue)

    def _barrier(self, stage: int, row: list[int]) -> PlanePass:
        kind, dst = self._form.kinds[stage], self._dst
        # All passes that begin with statistics share their stages, and so their compiled kernels.
        stages = self._riders & -1 << stage if kind.stencil else -1 << self._measured[0]
        epilogue = self._epilogue(stage, row, stages, any(n > stage for n in self._measured))
        if kind.stencil:
            return self._pass(stage, row, _stencil(kind, dst, dst, epilogue), epilogue)
        kernel = Pointwise(dst, dst, epilogue, self._walk(dst, dst, stages))
        return self._pass(stage, row, kernel, epilogue)

    def _epilogue(self, stage: int, row: list[int], stages: int, measures: bool) -> Epilogue:
        return Epilogue(
            chain_macros(self._form.kinds, ctype(self._real), stages),
            self.moments if measures else None,
            (("on", row[ON]), ("measure", row[MEASURE])),
            self._form.first_channel,
            stage != HEAD and bool(self._form.optional >> stage & 1),
            self._position(stages) is Position.COORDINATES,
        )

    def _position(self, stages: int) -> Position:
        kinds = (kind for n, kind in enumerate(self._form.kinds) if stages >> n & 1)
        return max((kind.position for kind in kinds), default=Position.NONE)

    def _walk(self, src: Spec, dst: Spec, stages: int) -> Walk:
        form = self._form
        coordinates = self._position(stages) > (Position.NONE if form.mirrored else Position.NUMBER)
        by_channel = form.by_channel or any(k.is_barrier or k.position for k in form.kinds)
        # The lanes of a job are moved together, so a stencil must not part them between buffers.
        most_lanes = 1 if any(kind.stencil for kind in form.kinds) else MAX_LANES
        return choose_walk(src, dst, by_channel, coordinates, most_lanes)

    def _pass(self, stage: int, row: list[int], kernel: PlaneKernel, how: Epilogue) -> PlanePass:
        finish = None
        if how.moments is not None:
            kinds = self._form.kinds
            finish = finisher(self._dst, self._real, kernel, how.moments, kinds, row[SLOT])
        return PlanePass(stage, kernel, finish, how.partial)


pass_planner = cached_on_spec(PassPlanner)


def _stencil(kind: Kind, src: Spec, dst: Spec, epilogue: Epilogue) -> PlaneKernel:
    planner, *settings = kind.stencil
    kernel: PlaneKernel = planner(src, dst, epilogue, *settings)
    return kernel


@cached_on_spec
def suits_stencils(spec: Spec) -> bool:
    """Stencils walk along rows, so a batch whose voxels lie otherwise goes through a copy."""
    steps = np.where(spec.shape > 1, abs(spec.strides), np.inf)
    by_rows = (steps[:, 3] <= steps[:, 1:3].min(axis=1)) | (spec.shape[:, 3] == 1)
    is_small = spec.shape.prod(axis=1).max() < _ROW_VOXELS
    return bool(by_rows.all() or is_small or not is_worth_tiling(spec, spec))


def stencil_order(dst: Spec, form: ChainForm) -> str:
    """The axes as a lone stencil sees them, with no short one where it needs a long one."""
    if len(form.kinds) != 1 or not form.schedule.head_is_stencil:
        return SPATIAL
    planner, *settings = form.kinds[0].stencil
    if planner not in (Blur, LowResolution, Median):  # whose values are all by axis
        return SPATIAL
    depth, height, width = dst.shape[:, 1:].max(axis=0)
    if not is_gpu(dst.allocator):  # whose loops run along W
        return "DWH" if 0 < width < 16 and height >= 8 * width else SPATIAL
    # A GPU's blur in one pass steps along D, and pays for a margin at both ends.
    is_thin = 1 < depth <= 8 and height >= 64
    return "HDW" if is_thin and planner is Blur and settings[0] <= max(FUSED_RADII) else SPATIAL
