"""A sample together with its place in the world."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.allocator import Array
from rpp3d.arrays.dynamo import graph_break
from rpp3d.arrays.inspection import inspect
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.parameters import ArrayLike, host_array


@dataclass(frozen=True, eq=False, init=False)
class Volume:
    """A sample with an affine, which places its voxels in the world.

    Pipelines and most functions take a Volume, or a list of them, and return the same with the
    right affine. The arguments are also attributes.

    Args:
        data: An array (C, D, H, W) on any device. An array with three axes gains a channel.
        affine: The (4, 4) matrix from an index (d, h, w) to millimetres towards the right, the
            front and the head (RAS). By default W runs to the right, H to the front and D to the
            head, 1 mm a voxel.
        is_label: Whether the values are classes, as they are after `io.read(label=True)`. A
            pipeline that gets such a Volume without a key treats it as a label. `resize`,
            `warp_affine` and `warp` default to `interpolation="label"` for it, and for a list
            that begins with it. Functions that only move or pick voxels keep the mark.

    >>> scan = rpp3d.Volume(np.zeros((8, 8, 8), np.float32), np.diag([3.0, 1, 1, 1]))
    >>> scan
    Volume(shape=(1, 8, 8, 8), dtype=float32, spacing=(3.0, 1.0, 1.0))
    >>> rpp3d.resize(scan, (24, 8, 8)).spacing
    (1.0, 1.0, 1.0)
    """

    data: Any
    affine: NDArray[np.float64]
    is_label: bool = False

    @graph_break
    def __init__(
        self, data: Array, affine: ArrayLike | None = None, *, is_label: bool = False
    ) -> None:
        inspect(data, "data")
        if len(data.shape) not in (3, 4):
            raise ArgumentError(f"data has shape {tuple(data.shape)}; expected C, D, H, W")
        given = np.eye(4)[:, [2, 1, 0, 3]] if affine is None else host_array(affine, "affine")
        if given.shape != (4, 4) or given.dtype.kind not in "iuf" or not np.isfinite(given).all():
            raise ArgumentError(f"affine is {affine!r}; expected (4, 4) finite numbers")
        matrix = given.astype(np.float64)
        if matrix[3].tolist() != [0, 0, 0, 1] or not np.linalg.det(matrix):
            raise ArgumentError(
                f"affine is {matrix.tolist()}; it must have an inverse, and end in [0, 0, 0, 1]"
            )
        matrix.flags.writeable = False
        sample = data if len(data.shape) == 4 else data[None]  # type: ignore[index]
        vars(self).update(data=sample, affine=matrix, is_label=bool(is_label))

    def __repr__(self) -> str:
        data = self.data
        return f"Volume(shape={tuple(data.shape)}, dtype={data.dtype}, spacing={self.spacing})"

    @property
    def spacing(self) -> tuple[float, ...]:
        """The size of a voxel along D, H and W, in millimetres."""
        return tuple(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())


def trusted_volume(data: Any, affine: NDArray[Any], is_label: bool) -> Volume:
    """Wraps a result and a float64 affine that rpp3d has made, which need no checks."""
    volume = object.__new__(Volume)
    affine.setflags(write=False)
    vars(volume).update(data=data, affine=affine, is_label=is_label)
    return volume


def check_volume_layout(layout: str) -> None:
    if layout != "NCDHW":
        raise ArgumentError("a Volume has the axes C, D, H, W, so it takes no other layout")


def holds_volumes(x: Any) -> bool:
    return isinstance(x[0] if type(x) in (list, tuple) and x else x, Volume)


def unwrap(x: Any, argument: str) -> tuple[Any, list[Volume]]:
    """Gives the data of a Volume or of a list of them, and the Volumes."""
    if isinstance(x, Volume):
        return x.data, [x]
    if not all(isinstance(item, Volume) for item in x):
        raise ArgumentTypeError(f"{argument} mixes Volumes and other values; pass one kind")
    return [item.data for item in x], list(x)
