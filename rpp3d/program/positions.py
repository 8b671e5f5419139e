"""Points, boxes and vectors, which follow each map that resamples the volumes.

Points and boxes travel among the values that are no volumes, as an array for each sample.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.results import allocate
from rpp3d.errors import ArgumentError, within
from rpp3d.geometry.dtypes import DType, as_dtype
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.copy.aligned import readable
from rpp3d.kernels.warp.positions import PositionMap, move_rows, turn_vectors
from rpp3d.kernels.warp.warp import shifted_by
from rpp3d.program.buffers import result_like
from rpp3d.program.drawn import DrawBlock
from rpp3d.program.maps import SpatialMap
from rpp3d.program.planner import Others, Pass, Planner, State
from rpp3d.program.roles import BOXES, VECTORS, Role

_BOOL = as_dtype("bool")


def flags_key(key: str) -> str:
    """The key that says which rows of points or boxes are in view."""
    return f"{key}_inside"


def plan_positions(spatial_map: SpatialMap, planner: Planner) -> None:
    """Adds the passes that follow a map, once its volumes have been resampled."""
    sizes = planner.outline.sizes_from(planner.position)[0]

    def by_call(block: DrawBlock) -> list[PositionMap]:
        args = spatial_map.warp_args(block.drawn)  # onto whole volumes, even if boxes were read
        return [PositionMap(args.of(rows), spatial_map.grid) for rows in block.by_call()]

    def of_call(state: State) -> PositionMap:
        return state.block.once((PositionMap, spatial_map), by_call)[state.call]

    def turn(vectors: Batch, _: Batch, state: State) -> None:
        turn_vectors(vectors, of_call(state))

    def move(state: State) -> None:
        for key, role in planner.context.options.coordinates:
            move_in_place(state.others, key, role, of_call(state), sizes)

    for key, slot in planner.slots.items():
        if slot.role is VECTORS:
            planner.write(key, ["turn the vectors"], None, turn)
    if planner.context.options.coordinates:
        planner.passes.append(Pass(move, []))


def move_in_place(
    others: Others, key: str, role: Role, mapping: PositionMap | None, sizes: Ints
) -> None:
    """Replaces the samples' rows under a key, if they have any yet, and their flags."""
    if others and key in others[0]:
        for own, rows, flags in zip(others, *moved(others, key, role, mapping, sizes), strict=True):
            own[key], own[flags_key(key)] = rows, flags


def moved(
    others: Others,
    key: str,
    role: Role,
    mapping: PositionMap | None,
    sizes: Ints,
    stacks: bool = False,
) -> tuple[Any, Any]:
    """New rows on grids of `sizes`, and their flags: as lists, or if it `stacks` as one array each.

    Without a map they stay where they are, and only get their dtype and flags.
    """
    with within(key):
        src = readable(rows_batch([own[key] for own in others], role))
        spec, counts = src.spec, src.spec.shape[:, 2:3]
        stacks &= len(spec.shape) == 1
        dst = _allocate(src, spec.shape[:, 1:], _coordinate_dtype(spec.dtype), stacks)
        flags = _allocate(src, np.insert(counts, [0, 0], 1, axis=1), _BOOL, stacks)
        mapping = mapping or PositionMap(shifted_by(0, spec.count))
        move_rows(src, dst, flags, _old_flags(others, key, src), role is BOXES, mapping, sizes)
    if stacks:
        return dst.value[:, 0, 0], flags.value[:, 0, 0, 0]
    return [rows[0, 0] for rows in dst.value], [own[0, 0, 0] for own in flags.value]


def rows_batch(samples: Sequence[Any], role: Role) -> Batch:
    """The samples' arrays of rows, as a list of volumes whose H runs over the rows."""
    if all(isinstance(rows, np.ndarray | list | tuple) for rows in samples):
        samples = _alike_on_host(samples, role)
    for n, rows in enumerate(samples):
        if len(shape := tuple(getattr(rows, "shape", ()))) != 2 or shape[1] < role.width:
            raise ArgumentError(
                f"sample {n} has shape {shape}; {role.name} are (K, {role.width} or more) for each "
                "sample, so a batch has a list of those, or one array with N in front"
            )
    return as_batch([rows[None, None] for rows in samples], "NCDHW", role.name)


def _alike_on_host(samples: Sequence[Any], role: Role) -> list[Any]:
    """Arrays of one dtype. An empty one, as of a sample without objects, has no say in that."""
    try:
        arrays = [np.asarray(rows) for rows in samples]
        dtype = np.result_type(*([rows for rows in arrays if rows.size] or arrays))
    except (TypeError, ValueError):
        raise ArgumentError(f"expected rows of {role.width} or more numbers") from None
    empty = np.zeros((0, role.width), dtype)
    return [empty if rows.shape == (0,) else rows.astype(dtype, copy=False) for rows in arrays]


def _coordinate_dtype(given: DType) -> DType:
    """The float that NumPy would give this dtype together with float32."""
    return as_dtype("float64" if given.size >= 8 or given.name.endswith("int32") else "float32")


def _allocate(like: Batch, sizes: Ints, dtype: DType, stacks: bool) -> Batch:
    return allocate(result_like(like.spec, dtype, sizes, is_list=not stacks))


def _old_flags(others: Others, key: str, rows: Batch) -> Batch | None:
    """The flags from before, unless outside code has since given the key other rows."""
    given = [own.get(flags_key(key)) for own in others]
    counts = np.broadcast_to(rows.spec.shape[:, 2], len(given)).tolist()
    if any(
        tuple(getattr(flags, "shape", ())) != (k,) for flags, k in zip(given, counts, strict=True)
    ):
        return None
    flags = as_batch([own[None, None, None] for own in given if own is not None], "NCDHW")
    is_usable = flags.spec.allocator is rows.spec.allocator and flags.spec.dtype == _BOOL
    return flags if is_usable else None
