"""Whether two volumes have each voxel in the same place."""

from rpp3d.arrays.volume import Volume
from rpp3d.errors import ArgumentError
from rpp3d.geometry.grids import GRID_TOLERANCE, grid_distance
from rpp3d.io.formats import PathLike
from rpp3d.io.source import Source, open_source
from rpp3d.io.stored import Array


def check_same_grid(a: PathLike | Volume | Source, b: PathLike | Volume | Source) -> None:
    """Raises unless two files or Volumes have one size, with each voxel in the same place.

    Only headers are read. Channels may differ. Of a file that says nothing of space, such as
    a .npy, only the size is compared.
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
