"""Runs a group on an image.

The first pass applies the map. Each barrier begins another, over only the planes that drew it.
Every pass carries on through the stages that a plane drew, up to that plane's next barrier, and
measures its results if that barrier needs statistics. A filter cannot work in place, so a plane
moves between the result and one spare buffer, starting in whichever makes it end in the result.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec, remembered
from rpp3d.backends.kernel import kernel
from rpp3d.backends.launch import Launch, Table
from rpp3d.geometry.parameters import Ints
from rpp3d.ops.elements import arithmetic_type, ctype
from rpp3d.ops.passes import Epilogue, Pass
from rpp3d.ops.planes import Planes
from rpp3d.ops.pointwise import Pointwise, choose_walk
from rpp3d.ops.stages import chain_macros
from rpp3d.ops.statistics import MOMENTS_BYTES, finisher, scratch, slot_bytes
from rpp3d.ops.warp_pass import Warp
from rpp3d.pipeline.maps import Placement
from rpp3d.pipeline.plan import FILTER, Group, Map, kinds
from rpp3d.pipeline.resample import located
from rpp3d.transforms.step import Drawn, Filter

# The columns of a plane's schedule, which has a row for each pass.
ACTIVE, ON, MEASURE, SLOT, FROM_SPARE, TO_SPARE = range(6)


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
        self.schedule = functools.lru_cache(maxsize=4096)(self._schedule)
        self.in_place = functools.cache(
            lambda measures: self.pointwise(dst, self.measured[0], measures)
        )
        self.skips = int(group.reads_input_twice)  # passes after the first that read the input
        self.later = [self.barrier(dst, number) for number in group.barriers[self.skips :]]

    def _schedule(self, drawn: int) -> Ints:
        """For a plane that drew the actions with a bit in `drawn`."""
        starts = [-1, *self.group.barriers]
        active = [n for n in starts if n < 0 or drawn >> n & 1]
        rows = np.zeros((len(starts), 6), np.int64)
        for start, end in zip(active, [*active[1:], len(self.kinds)], strict=True):
            on = drawn & (1 << end) - (1 << max(start, 0))
            measure = 1 + self.kinds[end].nonzero if end in self.measured else 0
            to_spare = sum(start < n in self.filters for n in active) % 2
            rows[starts.index(start)] = (
                1,
                on,
                measure,
                end,
                to_spare ^ (start in self.filters),
                to_spare,
            )
        return rows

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
        walk = choose_walk(src, self.dst, True, coordinates, 1 if self.filters else 4)
        epilogue = self.epilogue(first if write else len(self.kinds), measures, True)
        return self.step(Pointwise(src, self.dst, epilogue, walk, write), measures)

    def warp(self, src: Spec, one: Map, measures: bool) -> _Step:
        how = (one.interpolation, one.kernel_border, one.fills["image"])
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


class _Passes:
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
        self.template = _lanes(src, dst, chain)
        blocks = max((step.kernel.blocks for step in self.steps if step and step.finish), default=0)
        self.spare = -(-(chain.moments + blocks * chain.planes * MOMENTS_BYTES) // 256) * 256
        self.result_bytes = dst.count * int(dst.shape.prod()) * dst.dtype.size


def _lanes(src: Spec, dst: Spec, chain: _Chain) -> Table:
    planes = Planes(dst)
    program = kernel("pointwise", LANES=1, **chain.epilogue(0, False, True).macros)
    return planes.table(program, src, dst, {})["lane"].ravel()


_chain, _passes = remembered(_Chain), remembered(_Passes)


def run_image(
    group: Group,
    src: Batch,
    dst: Batch,
    drawn: dict[int, Drawn],
    placement: Placement | None,
    mirror: Ints | None,
    first_channel: int,
) -> None:
    """`drawn` has this image's part of what each step drew. `mirror` is (N,), as in a Lane."""
    passes = _passes(src.spec, dst.spec, group)
    chain, lanes = passes.chain, located(passes.template, src)
    grid = lanes.reshape(dst.spec.count, -1)
    if mirror is not None:
        grid["mirror"] = mirror[:, None]
    if first_channel:
        lanes["channel"] += first_channel
    bits, parameters = _fill_in(group, grid, drawn, dst.spec.shape[0, 1:].tolist())
    schedule = np.array([chain.schedule(plane) for plane in bits.ravel().tolist()]).swapaxes(0, 1)
    needs = schedule.max(axis=1).tolist()

    buffers: tuple[Batch, ...] = (src, dst)
    to_spare = 0
    if any(row[MEASURE] or row[TO_SPARE] for row in needs):
        size = passes.spare + passes.result_bytes * any(
            row[TO_SPARE] for row in needs[chain.skips :]
        )
        buffers += (scratch(dst.spec, size),)
        to_spare = buffers[2].base + passes.spare - dst.base
    for number, (step, need) in enumerate(zip(passes.steps, needs, strict=True)):
        if step is None or not need[ACTIVE]:
            continue
        if number == 0 and passes.quick and not need[MEASURE]:
            step = passes.quick
        rows = schedule[number]
        active = rows[:, ACTIVE]
        if step.kernel.lanes > 1:
            active = active.reshape(-1, step.kernel.lanes).any(axis=1).repeat(step.kernel.lanes)
        chosen = active.nonzero()[0]
        own, rows = lanes.take(chosen), rows.take(chosen, axis=0)
        own["on"], own["measure"] = rows[:, ON], rows[:, MEASURE]
        if number > chain.skips:
            buffers = (dst, *buffers[1:])
            own["src"] = own["dst"] + rows[:, FROM_SPARE] * to_spare
        if need[TO_SPARE]:
            own["dst"] += rows[:, TO_SPARE] * to_spare
        if number == 0:
            step.kernel(buffers, own, *(placement or ()))
        else:
            values = parameters.get(group.barriers[number - 1], ())
            samples, channels = np.divmod(chosen, grid.shape[1]) if values else (0, 0)
            step.kernel(buffers, own, *(v[samples, channels % v.shape[1]] for v in values))
        if step.finish and need[MEASURE]:
            _finish(step.finish, buffers[2], chain, chosen, rows)


def _fill_in(
    group: Group, lanes: Table, drawn: dict[int, Drawn], shape: list[int]
) -> tuple[Ints, dict[int, tuple[Any, ...]]]:
    """Writes the stages' parameters. Returns each plane's actions as bits, and the filters'."""
    bits, table, filters = np.zeros(lanes.shape, np.int64), lanes["p"], {}
    for index, values in drawn.items():
        number, column = group.positions[index]
        step: Any = group.nodes[index].step
        actions = step._actions(values, shape)
        on = values["on"][:, None]
        bits |= (on & values["channels"] if "channels" in values else on) * (
            (1 << len(actions)) - 1 << number
        )
        for action in actions:
            if isinstance(action, Filter):
                filters[number] = action.parameters
            else:
                for value in action.values:
                    table[:, :, column] = value
                    column += 1
    return bits, filters


def _finish(finish: Launch, memory: Batch, chain: _Chain, planes: Ints, rows: Ints) -> None:
    measured = rows[:, MEASURE].nonzero()[0]
    jobs = finish.table(len(measured))
    jobs["moments"] = finish.jobs["moments"][measured]
    slots = planes * len(chain.kinds) + rows[:, SLOT]
    jobs["statistics"] = slots[measured] * slot_bytes(chain.real)
    finish(memory, jobs=jobs)
