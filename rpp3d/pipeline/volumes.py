"""Volumes in a batch: their data goes through the pipeline, and their affines follow it."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.volume import holds_volumes, trusted_volume, unwrap
from rpp3d.errors import ArgumentError
from rpp3d.geometry.anatomy import orientation
from rpp3d.geometry.grids import GRID_TOLERANCE, grid_distance
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.program.drawn import IDENTITY, DrawnBatch, GridInfo, axis_map, centre_cut
from rpp3d.program.ops import Frame, Op, ResampleOp, Value
from rpp3d.program.roles import LABEL, Role


class Frames(NamedTuple):
    keys: Collection[str]  # of the Volumes
    is_list: bool
    affines: Floats  # (N,4,4)
    spacing: Floats
    orientation: Ints


def without_volumes(
    values: Mapping[str, Any], roles: Mapping[str, Role | None], layout: str
) -> tuple[Mapping[str, Any], Frames | None]:
    # A Volume without a role is unwrapped too, and then refused as any such array is.
    found = {k: unwrap(v, k) for k, v in values.items() if holds_volumes(v) and roles.get(k, True)}
    if not found:
        return values, None
    if layout != "NCDHW":
        raise ArgumentError(
            "a Volume has the axes C, D, H, W, so its pipeline takes no other layout"
        )
    (first, (_, volumes)), *others = found.items()
    affines = [volume.affine.tobytes() for volume in volumes]
    for key, (_, own) in others:
        if [volume.affine.tobytes() for volume in own] == affines:
            continue
        # Lists of different lengths are refused later, as any such are.
        for one, other in zip(volumes, own, strict=False):
            distance = grid_distance(one.affine, other.affine, one.data.shape[1:])
            if distance > GRID_TOLERANCE:
                raise ArgumentError(
                    f"{key} and {first} have different affines, up to {distance:.3g} voxels apart; "
                    "they must lie on the same grid"
                )
    data = {key: pair[0] for key, pair in found.items()}
    numbers = np.frombuffer(b"".join(map(_with_axes, affines))).reshape(-1, 22)
    spacing, order = numbers[:, 16:19], numbers[:, 19:].view(np.int64)
    is_list = type(data[first]) is list
    frames = Frames(data.keys(), is_list, numbers[:, :16].reshape(-1, 4, 4), spacing, order)
    return {**values, **data}, frames


@functools.lru_cache(maxsize=4096)
def _with_axes(affine: bytes) -> bytes:
    """An affine, its spacing and its orientation. A training set has few, and they come again."""
    matrix = np.frombuffer(affine).reshape(4, 4)
    spacing = np.linalg.norm(matrix[:3, :3], axis=0)
    return b"".join((affine, spacing.data, np.array(orientation(matrix), np.int64).data))


def reframing(ops: Sequence[Op], drawn: DrawnBatch) -> Floats:
    """From a new index to an old one, by the steps that leave the anatomy where it was."""
    matrix: Floats = IDENTITY
    for op in ops:
        move = drawn.moves[op.index]
        if move and isinstance(op, ResampleOp) and op.frame is not Frame.STAYS:
            grid, own = drawn.grids[op.index], move.matrix
            if op.frame is Frame.CENTRED:
                own = axis_map(None, centre_cut(grid.shape, move.shape))
            elif op.frame is Frame.RESPACED:
                own = _respacing(matrix, drawn.grids[0], grid) @ own
            matrix = own if matrix is IDENTITY else matrix @ own
    return matrix


def _respacing(so_far: Floats, first: GridInfo, now: GridInfo) -> Floats:
    """Gives the affine the voxel sizes that quarter turns have moved to other axes, if any."""
    spacings: Any = first.spacing, now.spacing
    scale = spacings[1] / np.linalg.norm(spacings[0][:, :, None] * so_far[:, :3, :3], axis=1)
    return IDENTITY if np.allclose(scale, 1, 1e-9, 0) else axis_map(scale, (scale - 1) / 2)


def with_volumes(
    results: dict[str, Any],
    frames: Frames,
    matrix: Floats,
    values: Mapping[str, Value],
    given: Collection[str],
) -> dict[str, Any]:
    """Wraps the results that came as Volumes, and those that the steps have added to them."""
    affines, is_list = list(frames.affines @ matrix), frames.is_list

    def wrapped(data: Any, is_label: bool, full: Any = None) -> Any:
        volumes = []
        for n, affine in enumerate(affines):
            sample = data[n] if is_list else data
            if full is not None:  # a coarser level of deep supervision
                scale = np.divide((full[n] if is_list else full).shape[1:], sample.shape[1:])
                affine = affine @ axis_map(scale, (scale[None] - 1) / 2)[0]
            volumes.append(trusted_volume(sample, affine, is_label))
        return volumes if is_list else volumes[0]

    output = dict(results)
    for key, value in values.items():
        if key in frames.keys or key not in given:
            output[key] = wrapped(results[key], is_label := value.role is LABEL)
            if levels := results.get(f"{key}_scales"):
                output[f"{key}_scales"] = tuple(wrapped(v, is_label, results[key]) for v in levels)
    return output
