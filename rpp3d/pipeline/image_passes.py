"""The kernels of a group's passes over an image. See schedule.py."""

import functools
from typing import NamedTuple

import numpy as np

from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import Launch, is_gpu
from rpp3d.backends.tables import Table
from rpp3d.kernels.elements import arithmetic_type, ctype, fill_pattern
from rpp3d.kernels.passes import Epilogue, Pass
from rpp3d.kernels.planes import Planes
from rpp3d.kernels.pointwise.pointwise import Pointwise, choose_walk
from rpp3d.kernels.pointwise.stages import chain_macros
from rpp3d.kernels.reduce.statistics import MOMENTS_BYTES, finisher, slot_bytes
from rpp3d.kernels.warp.axis_order import TransposingPointwise, axis_order_differs
from rpp3d.kernels.warp.warp import Warp
from rpp3d.pipeline.plan import FILTER, Group, Map, kinds
from rpp3d.pipeline.schedule import scheduler
from rpp3d.transforms.step import Filter


class _Step(NamedTuple):
    kernel: Pass
    finish: Launch | None  # of statistics, if the pass can measure


class _Chain:
    """What a group's passes have in common, for one result."""

    def __init__(self, dst: Spec, group: Group) -> None:
        self.dst, self.group, self.kinds = dst, group, kinds(group.actions)
        self.real = arithmetic_type(dst.dtype)
        self.planes = dst.count * int(dst.shape[0, 0])
        self.moments = self.planes * len(self.kinds) * slot_bytes(self.real)
        self.filters = [n for n in group.barriers if self.kinds[n] is FILTER]
        self.measured = [n for n in group.barriers if n not in self.filters]
        self.in_place = functools.cache(
            lambda measures: self.pointwise(dst, self.measured[0], measures)
        )
        self.skips = int(group.reads_input_twice)  # passes after the first that read the input
        self.later = [self.barrier(dst, number) for number in group.barriers[self.skips :]]

    def epilogue(self, first: int, measures: bool, reads_statistics: bool) -> Epilogue:
        numbers = [n for n in range(first, len(self.kinds)) if n not in self.filters]
        included = sum(1 << n for n in numbers if reads_statistics or n not in self.measured)
        macros = chain_macros(self.kinds, ctype(self.real), included)
        return Epilogue(macros, self.moments if measures else None)

    def step(self, kernel: Pass, measures: bool) -> _Step:
        if not measures:
            return _Step(kernel, None)
        blocks = np.full(self.planes // kernel.lanes, kernel.blocks)
        finish = finisher(
            self.dst, self.real, blocks, kernel.lanes, self.moments, np.arange(self.planes)
        )
        finish.load()
        return _Step(kernel, finish)

    def pointwise(self, src: Spec, first: int, measures: bool, write: bool = True) -> _Step:
        position = max((k.position for k in self.kinds[first:] if k is not FILTER), default=0)
        coordinates = write and position > (0 if self.group.late_flips else 1)
        # Lanes of one job are moved together, so they must lie in the same buffer.
        walk = choose_walk(src, self.dst, True, coordinates, 1 if self.filters else 8)
        epilogue = self.epilogue(first if write else len(self.kinds), measures, True)
        if write and is_gpu(src.allocator) and axis_order_differs(src, self.dst):
            return self.step(TransposingPointwise(src, self.dst, epilogue), measures)
        return self.step(Pointwise(src, self.dst, epilogue, walk, write), measures)

    def warp(self, src: Spec, one: Map, measures: bool) -> _Step:
        fill = fill_pattern(one.fills["image"], self.dst.dtype)
        how = ("exact" if one.exact else one.interpolation, one.kernel_border, fill)
        return self.step(
            Warp(src, self.dst, *how, self.epilogue(0, measures, False), one.grid), measures
        )

    def barrier(self, src: Spec, number: int) -> _Step:
        action, measures = self.group.actions[number], any(n > number for n in self.measured)
        if isinstance(action, Filter):
            return self.step(
                action.plan(src, self.dst, self.epilogue(number, measures, False)), measures
            )
        return self.in_place(measures) if src is self.dst else self.pointwise(src, 0, measures)


class ImagePasses:
    """The passes for one input: that is, the first, and the second if it too reads the input."""

    def __init__(self, src: Spec, dst: Spec, group: Group) -> None:
        chain = self.chain = _chain(dst, group)
        measures, one = bool(chain.measured), group.map
        self.steps: list[_Step | None] = [*chain.later]
        self.quick: _Step | None = None  # for a first pass that need not measure
        first: _Step | None
        if one:
            first = chain.warp(src, one, measures)
            self.quick = chain.warp(src, one, False) if measures else None
        elif group.reads_input_twice:
            first = chain.pointwise(src, 0, True, write=False) if 0 in chain.measured else None
            self.steps.insert(0, chain.barrier(src, 0))
        else:
            first = chain.pointwise(src, 0, measures)
        self.steps.insert(0, first)
        lanes = [step.kernel.lanes if step else 1 for step in self.steps]
        self.scheduler = scheduler(group, tuple(lanes))
        self.last_filter = group.barriers.index(chain.filters[-1]) + 1 if chain.filters else 0
        self.planes = Planes(dst)
        self.template = _lanes(src, self.planes, chain)
        blocks = max((step.kernel.blocks for step in self.steps if step and step.finish), default=0)
        self.spare = -(-(chain.moments + blocks * chain.planes * MOMENTS_BYTES) // 256) * 256
        self.result_bytes = dst.count * int(dst.shape.prod()) * dst.dtype.size


def _lanes(src: Spec, planes: Planes, chain: _Chain) -> Table:
    program = kernel("pointwise", LANES=1, **chain.epilogue(0, False, True).macros)
    return planes.table(program, src, chain.dst, {})["lane"].ravel()


_chain, image_passes = cached_on_spec(_Chain), cached_on_spec(ImagePasses)
