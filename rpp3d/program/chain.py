"""Runs a chain of stages over a batch, for functions and pipelines alike. See schedule.py."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.results import blueprint_like, empty_like
from rpp3d.arrays.spec import Spec, cached_on_spec, reordered
from rpp3d.errors import ArgumentError
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.kernels.copy.aligned import run_aligned
from rpp3d.kernels.copy.gather import gather
from rpp3d.kernels.copy.transpose import is_worth_tiling, transposition
from rpp3d.kernels.elements import arithmetic_type, exact_type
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
    ON,
    SLOT,
    TO_SPARE,
    ChainForm,
)


class ChainValues(NamedTuple):
    """What one call of a chain launches with."""

    parameters: Floats  # broadcasts to (N, C, PARAMETERS)
    stencils: dict[int, Any]  # by stage: its values, each of which broadcasts to (N, C, 3)
    mirror: Ints | None  # (N, 1), as in a Lane
    table: Ints | None  # (passes, FIELDS, planes), unless all planes go the same way
    needs: list[list[int]]  # by pass and field: not zero if any plane has a value there


class Chain:
    """The passes of a form, planned for a source and a result that do not overlap partly."""

    def __init__(self, dst: Spec, src: Spec, form: ChainForm) -> None:
        self.form, self._schedule = form, form.schedule
        real = (exact_type if form.is_exact else arithmetic_type)(src.dtype, dst.dtype)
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
        planner = pass_planner(dst, form, real)
        self._plane_offsets, self._head = planner.plane_offsets, len(self._schedule.probes)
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
    ) -> list[ChainValues]:
        """Lays out the numbered stages' values, for batches whose samples follow each other.

        If the form has optional stages, `drawn` is (N, C) with a bit for each that a plane drew.
        """
        count, channels = (1, 1) if drawn is None else drawn.shape
        for _, (kind, values) in stages if drawn is None else ():
            for value in () if kind.stencil else values:
                if type(value) is np.ndarray and value.ndim:
                    count, channels = max(count, len(value)), max(channels, value.shape[1])
        parameters, stencils = np.zeros((count, channels, self._first_columns[-1] or 1)), {}
        by_column = parameters.transpose(2, 0, 1)
        for number, (kind, values) in stages:
            if kind.stencil:
                stencils[number] = (
                    [np.take(v, self._axes, 2) for v in values] if self._axes else values
                )
                continue
            for column, value in enumerate(values, self._first_columns[number]):
                by_column[column] = value
        tables: Any = [None] * calls
        needs = [self._schedule.if_all_drawn] * calls
        if drawn is not None:
            if (alike := self._schedule.before_pooling) and ((drawn ^ drawn[:, :1]) & alike).any():
                raise ArgumentError(
                    "a step takes statistics over all channels, after a filter or a step with "
                    "statistics that only some channels drew; use p_channel=1 there, or fuse=False"
                )
            tables = self._schedule.table(drawn.ravel()).reshape(
                calls, -1, len(self.passes), len(FIELDS)
            )
            tables, needs = tables.transpose(0, 2, 3, 1), np.bitwise_or.reduce(tables, 1).tolist()
        if calls == 1:
            return [ChainValues(parameters, stencils, mirror, tables[0], needs[0])]

        def parts(values: Any) -> Any:
            if values is None or len(values) < calls:
                return [values] * calls
            return values.reshape(calls, -1, *values.shape[1:])

        by_stage = [zip(*map(parts, values), strict=True) for values in stencils.values()]
        own = [dict(zip(stencils, row, strict=True)) for row in zip(*by_stage, strict=True)]
        by_call = parts(parameters), own or [{}] * calls, parts(mirror), tables, needs
        return list(map(ChainValues, *by_call))

    def __call__(
        self,
        src: Batch,
        dst: Batch,
        values: ChainValues,
        *warp: WarpArgs,
        mask: Batch | None = None,
        channels: Ints | None = None,
    ) -> None:
        """For samples of one plane, `channels` are the numbers that stages know those by."""
        if not self._is_loaded:
            self._load()
        if self.copies_first:
            copy = dst if self._into_result else empty_like(src)
            (self._into_result or gather)(src, copy)
            src = copy
        parameters, stencils, mirror, table, all_needs = values
        statistics = spare = dst  # until a pass needs one of its own
        for number, needs in enumerate(all_needs):
            if not needs[ACTIVE]:
                continue
            stage, kernel, finish, _, quick = self.passes[number]
            if not needs[MEASURE]:
                kernel, finish = quick or kernel, None
            elif statistics is dst:
                statistics = scratch(dst.spec, self._scratch_bytes)
            planes, source = kernel.planes, src if number <= self._head else dst
            columns = planes.located(source, dst)
            lanes: Any = needs
            columns["lane.p"] = planes.by_lane(parameters)
            if mirror is not None:
                columns["lane.mirror"] = mirror
            if channels is not None:
                columns["lane.channel"] = channels
            if table is not None:
                lanes = table[number].reshape(len(FIELDS), -1, planes.lanes)
                columns["lane.on"], columns["lane.measure"] = lanes[ON], lanes[MEASURE]
            if needs[FROM_SPARE] or needs[TO_SPARE]:
                spare = empty_like(dst) if spare is dst else spare
                offsets, to_spare = self._offsets(planes, dst, spare)
                if needs[FROM_SPARE]:
                    columns["lane.src"] = offsets + lanes[FROM_SPARE] * to_spare
                if needs[TO_SPARE]:
                    columns["lane.dst"] = offsets + lanes[TO_SPARE] * to_spare
            own: Sequence[Any] = warp if stage == HEAD else ()
            if mask and number == 0:
                own = [mask]
            elif stage in stencils:
                own = [planes.by_lane(v)[:, 0] for v in stencils[stage]]
            kernel((source, dst, statistics, spare), columns, *own)
            if finish and table is None:
                finish(statistics)
            elif finish:
                finish.launch_with({"slot": lanes[SLOT].ravel()}, statistics)

    def _offsets(self, planes: Planes, dst: Batch, spare: Batch) -> Any:
        """Where the planes lie in the result, and how far from there in the spare."""
        if dst.offsets is None:
            return self._plane_offsets.reshape(-1, planes.lanes), spare.base - dst.base
        apart = spare.starts() - dst.offsets + (spare.base - dst.base)
        return planes.offsets(dst.spec, dst.offsets), apart[planes.sample]


plan_chain = cached_on_spec(Chain)


def _needs_copy(src: Spec, dst: Spec, form: ChainForm) -> bool:
    """Whether the head is quicker on a C-ordered copy of the source."""
    return not suits_stencils(src) if form.schedule.head_is_stencil else c_order_pays(src, dst)


def run_chain(src: Batch, dst: Batch, stages: Sequence[Stage], is_exact: bool = False) -> None:
    """dst = stages(src), for batches of one shape, with any dtypes, strides and alignment.

    They do not overlap, unless they are one view and no stage is a stencil.
    """
    run_aligned(src, dst, functools.partial(_run, stages, is_exact))


def _run(stages: Sequence[Stage], is_exact: bool, src: Batch, dst: Batch) -> None:
    kinds, target = tuple([stage.kind for stage in stages]), dst
    if any(kind.stencil for kind in kinds):
        target = dst if suits_stencils(dst.spec) else empty_like(dst)
    elif (order := memory_order(dst.spec)) != SPATIAL and not any(k.position for k in kinds):
        src, dst = src.reorder(order), (target := dst.reorder(order))
    by_channel = any(getattr(v, "shape", ())[1:2] > (1,) for stage in stages for v in stage.values)
    chain = plan_chain(
        target.spec, src.spec, ChainForm(kinds, by_channel=by_channel, is_exact=is_exact)
    )
    chain(src, target, chain.bind(list(enumerate(stages)))[0])
    if target is not dst:
        gather(target, dst)
