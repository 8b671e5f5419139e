"""Arrays that are not in memory, and that give their voxels when they are sliced."""

import functools
import sys
import threading
from typing import Any

import numpy as np

from rpp3d.io import hdf5, zarr
from rpp3d.io.space import plain_axes
from rpp3d.io.stored import Access, Array, Index, Stored


def is_sliceable(value: Any) -> bool:
    return all(hasattr(value, name) for name in ("shape", "dtype", "__getitem__"))


def describe(value: Any) -> Stored:
    """Describes an object, with its `affine` and the shape of its `chunks` if it has them."""
    for package, kind, of_kind in (
        ("zarr", "Array", zarr.of_array),
        ("h5py", "Dataset", hdf5.of_dataset),
    ):
        if isinstance(value, getattr(sys.modules.get(package), kind, ())):
            return of_kind(value)
    shape, chunks = tuple(map(int, value.shape)), getattr(value, "chunks", None)
    is_regular = isinstance(chunks, tuple) and [*map(type, chunks)] == [int] * len(shape)
    return Stored(
        shape,
        plain_axes(shape),
        np.dtype(getattr(value.dtype, "numpy_dtype", value.dtype)),  # the first is TensorStore's
        getattr(value, "affine", None),
        functools.partial(_fetch, value, threading.Lock()),
        Access.CHUNKS,
        chunks=chunks if is_regular else None,
    )


def _fetch(value: Any, lock: Any, index: Index) -> Array:
    """Slices an object on one thread at a time, as nothing says that it can serve several."""
    with lock:
        voxels = np.array(value[index])
    if voxels.shape != (expected := tuple(part.stop - part.start for part in index)):
        raise ValueError(f"slicing it gave the shape {voxels.shape}; expected {expected}")
    return voxels
