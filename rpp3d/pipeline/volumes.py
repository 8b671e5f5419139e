"""Volumes in a batch: their data goes through the pipeline, and their affines follow it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.volume import Volume, holds_volumes, unwrap
from rpp3d.errors import ArgumentError
from rpp3d.geometry.anatomy import orientation
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.pipeline.sampler import DrawnBatch, Node
from rpp3d.transforms.affine import RandomAffine, RandomFlip, RandomRot90
from rpp3d.transforms.step import axis_map

_SAME_GRID = 1e-3  # millimetres, which allows for headers in float32


class Frames(NamedTuple):
    keys: dict[str, bool]  # of the Volumes, and whether each is a list
    affines: Floats  # (N,4,4)

    @property
    def spacing(self) -> Floats:
        return np.asarray(np.linalg.norm(self.affines[:, :3, :3], axis=1))

    @property
    def orientation(self) -> Ints:
        return np.array([orientation(affine) for affine in self.affines])


def without_volumes(
    given: Any, roles: Mapping[str, str | None], layout: str
) -> tuple[Any, Frames | None]:
    values = given if isinstance(given, Mapping) else {"image": given}
    # A Volume without a role is unwrapped too, and then refused as any such array is.
    found = {k: unwrap(v, k) for k, v in values.items() if holds_volumes(v) and roles.get(k, True)}
    if not found:
        return given, None
    if layout != "NCDHW":
        raise ArgumentError(
            "a Volume has the axes C, D, H, W, so its pipeline takes no other layout"
        )
    (first, affines), *others = (
        (k, np.array([v.affine for v in vs])) for k, (_, vs) in found.items()
    )
    for key, own in others:
        if own.shape != affines.shape or not np.allclose(own, affines, 1e-5, _SAME_GRID):
            raise ArgumentError(
                f"{key} and {first} have different affines; they must lie on the same grid"
            )
    data = {key: pair[0] for key, pair in found.items()}
    frames = Frames({key: type(value) is list for key, value in data.items()}, affines)
    return {**given, **data} if given is values else data["image"], frames


def reframing(nodes: tuple[Node, ...], trace: DrawnBatch) -> Floats:
    """From a new index to an old one, by the steps that leave the anatomy where it was.

    Flips, turns and deformations are meant to move it, so of those only a cut to size counts.
    """
    matrix = np.eye(4)[None]
    for node, move, grid in zip(nodes, trace.moves, trace.grids, strict=False):
        if move and isinstance(node.step, RandomAffine):
            matrix = matrix @ axis_map(None, grid.shape // 2 - move.shape // 2)
        elif move and not isinstance(node.step, RandomFlip | RandomRot90):
            matrix = matrix @ move.matrix
    return matrix


def with_volumes(results: Any, frames: Frames, matrix: Floats) -> Any:
    affines = frames.affines @ matrix

    def wrapped(data: Any, is_list: bool, full: Any = None) -> Any:
        volumes = []
        for n, affine in enumerate(affines):
            sample = data[n] if is_list else data
            if full is not None:  # a coarser level of deep supervision
                scale = np.divide((full[n] if is_list else full).shape[1:], sample.shape[1:])
                affine = affine @ axis_map(scale, (scale[None] - 1) / 2)[0]
            volumes.append(Volume(sample, affine))
        return volumes if is_list else volumes[0]

    if not isinstance(results, Mapping):
        return wrapped(results, frames.keys["image"])
    output = dict(results)
    for key, is_list in frames.keys.items():
        output[key] = wrapped(results[key], is_list)
        if type(levels := results.get(f"{key}_scales")) is tuple:
            output[f"{key}_scales"] = tuple(wrapped(v, is_list, results[key]) for v in levels)
    return output
