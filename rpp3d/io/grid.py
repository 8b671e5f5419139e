"""Checks that two volumes have each voxel in the same place."""

from __future__ import annotations

from rpp3d.arrays.volume import Volume
from rpp3d.errors import ArgumentError
from rpp3d.geometry.grids import GRID_TOLERANCE, grid_distance
from rpp3d.io.formats import PathLike
from rpp3d.io.source import Source, open_source
from rpp3d.io.stored import Array


def check_same_grid(a: PathLike | Volume | Source, b: PathLike | Volume | Source) -> None:
    """Raises an error unless two volumes have one size, with each voxel in the same place.

    Voxels must agree in place to 0.02 of a voxel, and the numbers of channels may differ. Only
    headers are read. Of a file without geometry, such as a .npy, only the size is compared.

    Args:
        a, b: Each is a path, what `open` gives, or a Volume.

    >>> image, label = rpp3d.Volume(np.zeros((2, 3, 4))), rpp3d.Volume(np.zeros((2, 3, 5)))
    >>> try:
    ...     rpp3d.io.check_same_grid(image, label)
    ... except rpp3d.Error as error:
    ...     print(str(error).partition(": ")[2])
    its shape (D, H, W) is (2, 3, 5), not (2, 3, 4); resample it to that grid
    """
    (first, size, affine), (second, other_size, other) = _grid(a, "a"), _grid(b, "b")
    fault = f"{second} is on a different grid from {first}"
    if size != other_size:
        raise ArgumentError(
            f"{fault}: its shape (D, H, W) is {other_size}, not {size}; resample it to that grid"
        )
    if affine is None or other is None:
        return
    if (distance := grid_distance(affine, other, size)) > GRID_TOLERANCE:
        raise ArgumentError(
            f"{fault}: its affine is {other[:3].tolist()}, not {affine[:3].tolist()}, which is "
            f"up to {distance:.3g} voxels off; resample it to that grid, or correct its header"
        )


def _grid(x: PathLike | Volume | Source, name: str) -> tuple[str, tuple[int, ...], Array | None]:
    if isinstance(x, Volume):
        return f"the Volume {name}", tuple(x.data.shape[1:]), x.affine
    source = x if isinstance(x, Source) else open_source(x)
    return source.name, source.shape[1:], source.affine if source.has_affine else None
