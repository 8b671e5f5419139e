"""Fusion: which ops share a resample, and which ride on its pass. No drawn value changes that."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

from rpp3d.program.alone_ops import AloneGroup
from rpp3d.program.group import Group
from rpp3d.program.maps import SpatialMap
from rpp3d.program.ops import Op, ResampleOp, StageOp

MAX_STAGES = 62  # each has a bit in a signed word
MAX_PARAMETERS = 128  # so that a job with several lanes fits in a GPU's shared memory

Fusion = tuple[Group | Op, ...]


def fuse(ops: Sequence[Op], outside: Collection[int], shares_passes: bool) -> Fusion:
    """Groups, and the ops that run alone between them.

    `outside` has the indices of the ops that read beyond their input. Unless it `shares_passes`,
    each op on intensities is a group of its own.
    """
    fused: list[Group | Op] = []
    for is_spatial, some in itertools.groupby(ops, lambda op: isinstance(op, ResampleOp)):
        run: list[Any] = list(some)
        if is_spatial:
            group = fused[-1] if fused and shares_passes else None
            if not (isinstance(group, Group) and _move_earlier(group, run, outside)):
                maps = _maps(run, outside)
                fused += [(AloneGroup if m.ops[0].runs_alone else Group)(m) for m in maps]
            continue
        for op in run:
            group = fused[-1] if fused and shares_passes else None
            if not isinstance(op, StageOp) or op.runs_alone:
                fused.append(op)
            elif isinstance(group, Group) and _has_room(group, op):
                group.stage_ops.append(op)
            else:
                fused.append(Group(None, [op]))
    return tuple(fused)


def _maps(run: list[ResampleOp], outside: Collection[int]) -> list[SpatialMap]:
    maps = [SpatialMap()]
    for op in run:
        if not maps[-1].accepts(op, op.index in outside):
            maps.append(SpatialMap())
        maps[-1].add(op, op.index in outside)
    return maps


def _move_earlier(group: Group, run: list[ResampleOp], outside: Collection[int]) -> bool:
    """Moves spatial ops before the group's stages, where that changes no value.

    Flips can pass stages that know a voxel's position, since those can count from the far end.
    Other moves of whole voxels within the volume can pass stages that know nothing but its value.
    """
    if group.spatial_map and group.spatial_map.is_closed:
        return False
    if all(op.is_local for op in group.stage_ops):
        if any(op.index in outside or not op.is_exact for op in run):
            return False
    elif all(op.is_flip for op in run) and all(op.commutes_with_flip for op in group.stage_ops):
        group.late_flips += run
    else:
        return False
    group.spatial_map = group.spatial_map or SpatialMap()
    for op in run:
        group.spatial_map.add(op, False)
    return True


def _has_room(group: Group, op: StageOp) -> bool:
    if group.spatial_map and group.spatial_map.is_closed:
        return False
    if any(kind.begins_chain for kind in op.kinds):
        return False
    kinds = [kind for own in (*group.stage_ops, op) for kind in own.kinds]
    if len(kinds) > MAX_STAGES or sum(kind.parameters for kind in kinds) > MAX_PARAMETERS:
        return False
    return not (group.late_flips and any(kind.position or kind.stencil for kind in op.kinds))


def maps_of(fusion: Fusion) -> list[SpatialMap]:
    return [item.spatial_map for item in fusion if isinstance(item, Group) and item.spatial_map]


def interpolated_runs(fusion: Fusion) -> list[list[int]]:
    """The ops of each map, up to its last that interpolates.

    Copies give the same however they are grouped, so fusions that agree in this give the same.
    Only a fill with the minimum tells what a copy began from, so its map counts whole.
    """
    runs = (
        spatial_map.ops
        if spatial_map.fills_with_minimum
        else list(itertools.dropwhile(lambda op: op.is_exact, reversed(spatial_map.ops)))
        for spatial_map in maps_of(fusion)
    )
    return [[op.index for op in run] for run in runs if run]
