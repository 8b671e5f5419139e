"""Runs a chain of stages over a batch, for functions and pipelines alike. See schedule.py."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.results import blueprint_like, empty_like
from rpp3d.arrays.spec import Spec, cached_on_spec, reordered
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.kernels.copy.aligned import run_aligned
from rpp3d.kernels.copy.gather import gather
from rpp3d.kernels.copy.transpose import is_worth_tiling, transposition
from rpp3d.kernels.elements import arithmetic_type
from rpp3d.kernels.memory_order import memory_order
from rpp3d.kernels.planes import Planes
from rpp3d.kernels.pointwise.stages import Stage
from rpp3d.kernels.reduce.statistics import MOMENTS_BYTES
from rpp3d.kernels.scratch import scratch
from rpp3d.kernels.warp.axis_order import c_order_pays
from rpp3d.kernels.warp.warp import WarpArgs
from rpp3d.program.chain_passes import pass_planner, stencil_order, suits_stencils
from rpp3d.program.schedule import (
    ACTIVE,
    FIELDS,
    FROM_SPARE,
    HEAD,
    MEASURE,
    MIRROR,
    ON,
    SLOT,
    TO_SPARE,
    ChainForm,
)


class ChainValues(NamedTuple):
    """What some calls of a chain launch with. Each array has an axis for the calls in front."""

    parameters: Floats  # broadcasts to (calls, N, C, PARAMETERS)
    stencils: dict[int, list[NDArray[Any]]]  # by stage; each broadcasts to (calls, N, C, 3)
    table: Ints | None  # (calls, planes, passes, FIELDS), unless the form is fixed
    needs: list[list[list[Any]]]  # by call, pass and field: whether any plane has a value there


class Chain:
    """The passes of a form, planned for a source and a result that do not overlap partly."""

    def __init__(self, dst: Spec, src: Spec, form: ChainForm) -> None:
        self.form, self._schedule = form, form.schedule
        real = arithmetic_type(src.dtype, dst.dtype)
        self.copies_first, self._into_result = _needs_copy(src, dst, form), None
        if self.copies_first:
            # The result itself can hold the copy, if that loses nothing.
            holds = dst.dtype in (src.dtype, real) and is_worth_tiling(src, dst)
            if holds and not (form.warp or self._schedule.head_is_stencil):
                self._into_result = transposition(dst, src)
            src = dst if self._into_result else blueprint_like(src).spec
        order = stencil_order(dst, form)
        self._axes = None if order == SPATIAL else list(map(SPATIAL.index, order))
        if self._axes:
            src, dst = reordered(src, order), reordered(dst, order)
        planner = self._planner = pass_planner(dst, form, real)
        self.passes = [*planner.up_to_head(src), *planner.after_head]
        self._first_columns = list(itertools.accumulate((0, *(k.parameters for k in form.kinds))))
        moments = (p.kernel.blocks.sum() * p.kernel.planes.lanes for p in self.passes if p.finish)
        self._scratch_bytes = planner.moments + int(max(moments, default=0)) * MOMENTS_BYTES
        self._is_loaded = False

    def _load(self) -> None:
        """Compiles every kernel, so that no rare draw has to wait for one."""
        for _, kernel, finish, _, quick in self.passes:
            for launch in filter(
                None, [*kernel.launches, finish, *(quick.launches if quick else ())]
            ):
                launch.load()
        self._is_loaded = True

    def bind(
        self,
        stages: Sequence[tuple[int, Stage]],
        calls: int = 1,
        drawn: Ints | None = None,
        mirror: Ints | None = None,
    ) -> ChainValues:
        """Lays out the numbered stages' values, for batches whose samples follow each other.

        Unless the form is fixed, `drawn` is (N, C) with a bit for each stage that a plane drew.
        `mirror` is (N,), as in a Lane.
        """
        if drawn is None:
            count = channels = 1
            for _, (kind, values) in stages:
                for shape in () if kind.stencil else (getattr(v, "shape", ()) for v in values):
                    count, channels = map(max, zip((count, channels), shape or (1, 1), strict=True))
        else:
            count, channels = drawn.shape
        parameters: Any = np.zeros((count, channels, max(self._first_columns[-1], 1)))
        stencils = {}
        for number, (kind, values) in stages:
            if kind.stencil:
                stencils[number] = [self._by_call(v, calls, drawn) for v in values]
                continue
            for column, value in enumerate(values, self._first_columns[number]):
                parameters[:, :, column] = value
        parameters = parameters.reshape(calls if count > 1 else 1, -1, *parameters.shape[1:])
        if drawn is None:
            return ChainValues(parameters, stencils, None, [self._schedule.if_all_drawn] * calls)
        table = self._schedule.table(drawn.ravel())
        if mirror is not None:
            table.reshape(count, -1, len(FIELDS))[:, :, MIRROR] = mirror[:, None]
        table = table.reshape(calls, -1, *table.shape[1:])
        return ChainValues(parameters, stencils, table, np.bitwise_or.reduce(table, 1).tolist())

    def _by_call(self, values: Any, calls: int, drawn: Ints | None) -> Any:
        if self._axes:
            values = values[..., self._axes]
        if drawn is not None and values.shape[1] < drawn.shape[1]:
            values = values.repeat(drawn.shape[1], 1)
        return values.reshape(calls, -1, *values.shape[1:])

    def __call__(
        self, src: Batch, dst: Batch, values: ChainValues, call: int = 0, *warp: WarpArgs
    ) -> None:
        if not self._is_loaded:
            self._load()
        if self.copies_first:
            copy = dst if self._into_result else empty_like(src)
            (self._into_result or gather)(src, copy)
            src = copy
        statistics = spare = dst  # until a pass needs one of its own
        for number, needs in enumerate(values.needs[call]):
            if not needs[ACTIVE]:
                continue
            if needs[MEASURE] and statistics is dst:
                statistics = scratch(dst.spec, self._scratch_bytes)
            if needs[TO_SPARE] and spare is dst:
                spare = empty_like(dst)
            source = src if number <= len(self._schedule.probes) else dst
            self._launch(number, (source, dst, statistics, spare), values, call, warp)

    def _launch(
        self,
        number: int,
        buffers: tuple[Batch, ...],
        values: ChainValues,
        call: int,
        warp: tuple[WarpArgs, ...],
    ) -> None:
        stage, kernel, finish, is_partial, quick = self.passes[number]
        needs = values.needs[call][number]
        if not needs[MEASURE]:
            kernel, finish = quick or kernel, None
        planes, rows = kernel.planes, None
        columns = planes.located(buffers[0], buffers[1])
        columns["lane.p"] = planes.by_lane(values.parameters[call % len(values.parameters)])
        own: Sequence[Any] = warp if stage == HEAD else ()
        if stage in values.stencils:
            own = [planes.by_lane(v[call])[:, 0] for v in values.stencils[stage]]
        lanes: Any = needs
        if values.table is not None:
            table = values.table[call, :, number].reshape(-1, planes.lanes, len(FIELDS))
            if is_partial:
                active: Any = (
                    table[:, 0, ACTIVE] if planes.lanes == 1 else table[:, :, ACTIVE].any(1)
                )
                rows = active.nonzero()[0]
                table, own = table.take(rows, 0), [v.take(rows, 0) for v in own]
                columns = {name: v.take(rows, 0) for name, v in columns.items()}
            lanes = table.transpose(2, 0, 1)
            columns["lane.on"], columns["lane.measure"] = lanes[ON], lanes[MEASURE]
            if needs[MIRROR]:
                columns["lane.mirror"] = lanes[MIRROR]
        if needs[FROM_SPARE] or needs[TO_SPARE]:
            offsets, to_spare = self._offsets(planes, rows, buffers[1], buffers[3])
            for name, field in (("lane.src", FROM_SPARE), ("lane.dst", TO_SPARE)):
                if needs[field]:
                    columns[name] = offsets + lanes[field] * to_spare
        kernel(buffers, columns, rows, *own)
        if finish and values.table is None:
            finish(buffers[2])
        elif finish:
            slots = self._planner.plane_slots.reshape(-1, planes.lanes)
            slots = slots if rows is None else slots.take(rows, 0)
            jobs = finish.table(slots.size)
            jobs["statistics"] = (slots + lanes[SLOT] * self._planner.slot_bytes).ravel()
            finish(buffers[2], jobs=jobs)

    def _offsets(self, planes: Planes, rows: Ints | None, dst: Batch, spare: Batch) -> Any:
        """Where some jobs' planes lie in the result, and how far from there in the spare."""
        chosen = slice(None) if rows is None else rows
        if dst.offsets is None:
            offsets = self._planner.plane_offsets.reshape(-1, planes.lanes)
            return offsets[chosen], spare.base - dst.base
        to_spare = (spare.starts() - dst.offsets)[planes.sample[chosen]]
        return planes.offsets(dst.spec, dst.offsets)[chosen], to_spare


plan_chain = cached_on_spec(Chain)


def _needs_copy(src: Spec, dst: Spec, form: ChainForm) -> bool:
    """Whether the head is quicker on a C-ordered copy of the source."""
    return not suits_stencils(src) if form.schedule.head_is_stencil else c_order_pays(src, dst)


def run_chain(src: Batch, dst: Batch, stages: Sequence[Stage]) -> None:
    """dst = stages(src), for batches of one shape, with any dtypes, strides and alignment.

    They do not overlap, unless they are one view and no stage is a stencil.
    """
    run_aligned(src, dst, functools.partial(_run, stages))


def _run(stages: Sequence[Stage], src: Batch, dst: Batch) -> None:
    kinds, target = tuple([stage.kind for stage in stages]), dst
    if any(kind.stencil for kind in kinds):
        target = dst if suits_stencils(dst.spec) else empty_like(dst)
    elif (order := memory_order(dst.spec)) != SPATIAL and not any(k.position for k in kinds):
        src, dst = src.reorder(order), (target := dst.reorder(order))
    by_channel = any(getattr(v, "shape", ())[1:2] > (1,) for stage in stages for v in stage.values)
    chain = plan_chain(target.spec, src.spec, ChainForm(kinds, by_channel=by_channel))
    chain(src, target, chain.bind(list(enumerate(stages))))
    if target is not dst:
        gather(target, dst)
