"""Runs a chain of stages over a batch, after a pass for each statistic that it needs."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch, is_same_view
from rpp3d.arrays.spec import Spec, cached_on_spec, reordered
from rpp3d.backends.launch import Launch, is_gpu
from rpp3d.backends.tables import copied, fill_in
from rpp3d.kernels.copy.aligned import run_aligned
from rpp3d.kernels.copy.gather import copy_if_overlapping
from rpp3d.kernels.copy.transpose import Transposition, is_worth_tiling, transposition
from rpp3d.kernels.elements import arithmetic_type, ctype
from rpp3d.kernels.memory_order import fastest_axis
from rpp3d.kernels.passes import Epilogue
from rpp3d.kernels.planes import Planes
from rpp3d.kernels.pointwise.pointwise import choose_walk, pointwise_pass
from rpp3d.kernels.pointwise.stages import Kind, Stage, chain_macros, parameter_table
from rpp3d.kernels.reduce.statistics import MOMENTS_BYTES, finisher, slot_bytes
from rpp3d.kernels.scratch import scratch
from rpp3d.kernels.warp.axis_order import (
    TransposingPointwise,
    axis_order_differs,
    c_order_pays,
    to_c_order,
)

_ALL_ON = 2**64 - 1


class _Plan(NamedTuple):
    # For each pass: its planes, its launch, and the one that finishes its statistics.
    passes: list[tuple[Planes, Launch, Launch | None]]
    turned: TransposingPointwise | None  # the last pass, if it is not among those
    scratch_bytes: int


def run_chain(src: Batch, dst: Batch, stages: Sequence[Stage]) -> None:
    """dst = stages(src), for batches of one shape and any dtypes. They may overlap."""
    if not is_same_view(src, dst):
        src = copy_if_overlapping(src, dst)
    run_aligned(src, dst, functools.partial(_run, stages))


def _run(stages: Sequence[Stage], src: Batch, dst: Batch) -> None:
    kinds = tuple(stage.kind for stage in stages)
    if (order := _memory_order(dst.spec)) != "DHW" and not any(k.position for k in kinds):
        src, dst = src.reorder(order), dst.reorder(order)
    if copy := _straightening(dst.spec, src.spec):
        copy(src, dst)
        src = dst
    src = to_c_order(src, dst)
    by_channel = any(getattr(v, "shape", ())[-1:] > (1,) for stage in stages for v in stage.values)
    plan = _plan(dst.spec, src.spec, kinds, by_channel)
    buffers = (
        (src, dst, scratch(dst.spec, plan.scratch_bytes)) if plan.scratch_bytes else (src, dst)
    )
    table = parameter_table(stages)
    for planes, launch, finish in plan.passes:
        columns = planes.located(src, dst) | {"lane.p": planes.by_lane(table)}
        launch.launch_with(columns, *buffers)
        if finish is not None:
            finish(buffers[-1])
    if warp := plan.turned:
        lanes = copied(warp.located(src, dst))
        lanes["on"] = _ALL_ON
        fill_in(lanes.reshape(-1, warp.lanes), {"p": warp.planes.by_lane(table)})
        warp(buffers, lanes)


@cached_on_spec
def _memory_order(spec: Spec) -> str:
    """The spatial axes from the outermost, unless W is the innermost already."""
    if fastest_axis(spec) == "W":
        return "DHW"
    return "".join("DHW"[axis] for axis in np.argsort(-abs(spec.strides[0, 1:]), kind="stable"))


@cached_on_spec
def _straightening(dst: Spec, src: Spec) -> Transposition | None:
    """The result itself can hold the straightened source, if that loses nothing."""
    holds = dst.dtype in (src.dtype, arithmetic_type(src.dtype, dst.dtype))
    wanted = holds and c_order_pays(src, dst) and is_worth_tiling(src, dst)
    return transposition(dst, src) if wanted else None


@cached_on_spec
def _plan(dst: Spec, src: Spec, kinds: tuple[Kind, ...], by_channel: bool) -> _Plan:
    real, position = (
        arithmetic_type(src.dtype, dst.dtype),
        max((k.position for k in kinds), default=0),
    )
    by_channel = by_channel or any(kind.statistics or kind.position for kind in kinds)
    passes: list[tuple[Planes, Launch, Launch | None]] = []
    size = 0
    # Statistics do not depend on the order of the voxels, so they are taken in that of the memory.
    read = src if position else reordered(src, _memory_order(src))
    for number, kind in enumerate(kinds):
        if kind.statistics:  # of what the stages before make, which is not stored
            walk = choose_walk(read, read, True, position > 1)
            planes, lanes = np.arange(walk.planes.sample.size), walk.planes.lanes
            moments = len(planes) * len(kinds) * slot_bytes(real)
            macros = chain_macros(kinds, ctype(real), (1 << number) - 1)
            lane = {"on": _ALL_ON, "measure": 1 + kind.nonzero}
            launch, blocks = pointwise_pass(read, read, walk, macros, lane, False, moments)
            finish = finisher(dst, real, blocks, lanes, moments, planes * len(kinds) + number)
            passes.append((walk.planes, launch, finish))
            size = max(size, moments + int(blocks.sum()) * lanes * MOMENTS_BYTES)
    macros = chain_macros(kinds, ctype(real))
    if is_gpu(dst.allocator) and axis_order_differs(src, dst):
        return _Plan(passes, TransposingPointwise(src, dst, Epilogue(macros)), size)
    walk = choose_walk(src, dst, by_channel, position > 1)
    writing, _ = pointwise_pass(src, dst, walk, macros, {"on": _ALL_ON}, True, None)
    return _Plan([*passes, (walk.planes, writing, None)], None, size)
