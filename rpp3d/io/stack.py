"""A volume that has a file for each slice."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rpp3d.errors import BackendError
from rpp3d.io.changes import Piece, PieceFiles
from rpp3d.io.stored import Access, Array, Index, Stored


class _SliceFiles(PieceFiles):
    def __init__(self, shape: tuple[int, ...], paths: Sequence[Path]) -> None:
        super().__init__(shape, (1, *shape[1:]))
        self._paths = paths

    def path(self, piece: Piece) -> str:
        return str(self._paths[piece[0]])

    def present(self) -> Iterable[Piece]:
        return ((number,) for number in range(len(self._paths)))


@contextlib.contextmanager
def naming_slice(path: Path) -> Iterator[None]:
    try:
        yield
    except (MemoryError, BackendError):
        raise
    except Exception as error:  # the libraries raise errors of many kinds
        raise ValueError(f"its slice {path.name}: {error}") from error


def stack(slices: dict[Path, Stored], affine: Array | None, dtype: Any = None) -> Stored:
    """The slices along D, in this order."""
    (first_path, first), *others = slices.items()
    if any(n > 1 and axis == "D" for n, axis in zip(first.shape, first.axes, strict=True)):
        raise ValueError(f"{first_path.name} in it is a whole volume, not a slice; name one file")
    for path, own in others:
        if (own.shape, own.slope, own.intercept) != (first.shape, first.slope, first.intercept):
            raise ValueError(
                f"its slices differ in shape or scaling: {path.name} has {own.shape}, and "
                f"{first_path.name} {first.shape}"
            )
    shape = (len(slices), *first.shape)
    dtype = np.dtype(dtype or np.result_type(*{own.dtype for own in slices.values()}))
    return first._replace(
        shape=shape,
        axes="D" + first.axes.replace("D", "C"),
        dtype=dtype,
        affine=affine,
        fetch=functools.partial(_fetch, list(slices.items()), dtype),
        access=Access.PLANES,
        chunks=(1, *(first.chunks or first.shape)),
        files=(first_path,),
        variant=f"{first.variant}{len(slices)} slices",
        pieces=_SliceFiles(shape, list(slices)),
    )


def _fetch(slices: list[tuple[Path, Stored]], dtype: Any, index: Index) -> Array:
    voxels = np.empty([part.stop - part.start for part in index], dtype)
    for plane, (path, stored) in zip(voxels, slices[index[0]], strict=True):
        with naming_slice(path):
            plane[...] = stored.fetch(index[1:])
    return voxels
