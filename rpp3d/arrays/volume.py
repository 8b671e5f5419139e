"""A sample together with its place in the world."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.dynamo import graph_break
from rpp3d.arrays.inspection import inspect
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.parameters import host_array


@dataclass(frozen=True, eq=False, init=False)
class Volume:
    """`data` is an array with the axes C, D, H, W; one of three axes gets a channel.

    `affine` is (4,4), from an index (d, h, w) to millimetres towards the right, the front and the
    head (RAS). By default W runs to the right, H to the front and D to the head, 1 mm a voxel.

    A Volume that `is_label` is resampled by a vote, where it comes without a key to say so.
    """

    data: Any
    affine: NDArray[np.float64]
    is_label: bool = False

    @graph_break
    def __init__(self, data: Any, affine: Any = None, *, is_label: bool = False) -> None:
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
        vars(self).update(data=data if len(data.shape) == 4 else data[None], affine=matrix)
        vars(self).update(is_label=bool(is_label))

    def __repr__(self) -> str:
        data = self.data
        return f"Volume(shape={tuple(data.shape)}, dtype={data.dtype}, spacing={self.spacing})"

    @property
    def spacing(self) -> tuple[float, ...]:
        """The size of a voxel along D, H and W, in millimetres."""
        return tuple(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())


def trusted_volume(data: Any, affine: NDArray[Any], is_label: bool) -> Volume:
    """A Volume of a result and a float64 affine that rpp3d has made, which need no checks."""
    volume = object.__new__(Volume)
    affine.setflags(write=False)
    vars(volume).update(data=data, affine=affine, is_label=is_label)
    return volume


def holds_volumes(x: Any) -> bool:
    return isinstance(x[0] if type(x) in (list, tuple) and x else x, Volume)


def unwrap(x: Any, argument: str) -> tuple[Any, list[Volume]]:
    """The data of a Volume or of a list of them, and the Volumes."""
    if isinstance(x, Volume):
        return x.data, [x]
    if not all(isinstance(item, Volume) for item in x):
        raise ArgumentTypeError(f"{argument} mixes Volumes and other values; pass one kind")
    return [item.data for item in x], list(x)
