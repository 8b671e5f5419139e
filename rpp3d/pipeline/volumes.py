"""Volumes in a batch: their data goes through the pipeline, and their affines follow it."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.volume import holds_volumes, trusted_volume, unwrap
from rpp3d.errors import ArgumentError
from rpp3d.geometry.anatomy import orientation
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.program.drawn import IDENTITY, DrawnBatch, axis_map
from rpp3d.program.ops import Frame, Op, ResampleOp
from rpp3d.program.roles import Role

_SAME_GRID = 1e-3  # millimetres, which allows for headers in float32


class Frames(NamedTuple):
    keys: dict[str, bool]  # of the Volumes, and whether each is a list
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
    affines = np.array([volume.affine for volume in volumes])
    for key, (_, own) in others:
        if len(own) != len(volumes) or not np.allclose(
            [v.affine for v in own], affines, 1e-5, _SAME_GRID
        ):
            raise ArgumentError(
                f"{key} and {first} have different affines; they must lie on the same grid"
            )
    data = {key: pair[0] for key, pair in found.items()}
    spacing, order = zip(*(_axes(volume.affine.tobytes()) for volume in volumes), strict=True)
    keys = {key: type(value) is list for key, value in data.items()}
    return {**values, **data}, Frames(keys, affines, np.array(spacing), np.array(order))


@functools.lru_cache(maxsize=4096)
def _axes(affine: bytes) -> tuple[list[float], tuple[int, ...]]:
    """The spacing and orientation of an affine. A training set has few, and they come again."""
    matrix = np.frombuffer(affine).reshape(4, 4)
    return np.linalg.norm(matrix[:3, :3], axis=0).tolist(), orientation(matrix)


def reframing(ops: Sequence[Op], drawn: DrawnBatch) -> Floats:
    """From a new index to an old one, by the steps that leave the anatomy where it was."""
    matrix: Floats = IDENTITY
    for op in ops:
        if not isinstance(op, ResampleOp) or op.frame is Frame.STAYS:
            continue
        if move := drawn.moves[op.index]:
            grid, own = drawn.grids[op.index], move.matrix
            if op.frame is Frame.CENTRED:
                own = axis_map(None, grid.shape // 2 - move.shape // 2)
            matrix = own if matrix is IDENTITY else matrix @ own
    return matrix


def with_volumes(results: dict[str, Any], frames: Frames, matrix: Floats) -> dict[str, Any]:
    affines = frames.affines @ matrix

    def wrapped(data: Any, is_list: bool, full: Any = None) -> Any:
        volumes = []
        for n, affine in enumerate(affines):
            sample = data[n] if is_list else data
            if full is not None:  # a coarser level of deep supervision
                scale = np.divide((full[n] if is_list else full).shape[1:], sample.shape[1:])
                affine = affine @ axis_map(scale, (scale[None] - 1) / 2)[0]
            volumes.append(trusted_volume(sample, affine))
        return volumes if is_list else volumes[0]

    output = dict(results)
    for key, is_list in frames.keys.items():
        output[key] = wrapped(results[key], is_list)
        if levels := results.get(f"{key}_scales"):
            output[f"{key}_scales"] = tuple(wrapped(v, is_list, results[key]) for v in levels)
    return output
