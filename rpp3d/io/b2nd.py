"""Blosc2 arrays, as nnU-Net preprocesses them. Their geometry is in a pickle, and is not read."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from rpp3d.io.space import plain_axes
from rpp3d.io.stored import Access, Array, Index, Stored, check_holds
from rpp3d.optional import need

NAME, SUFFIXES, READ_ONLY = ".b2nd", (), (".b2nd",)


def _open(path: Path) -> Any:
    """`blosc2.open` would also evaluate a stored expression, or follow a proxy to a server."""
    blosc2 = need("blosc2")
    with path.open("rb") as file:
        start = file.read(24)
    if len(start) < 24 or start[2:9] != b"b2frame":
        raise ValueError("it does not begin with a Blosc2 header")
    check_holds(int.from_bytes(start[16:], "big"), path.stat().st_size)
    array = blosc2.blosc2_ext.open(str(path), "r", 0, dparams=blosc2.DParams(nthreads=1))
    if not isinstance(array, blosc2.NDArray) or _is_stand_in(array.schunk.meta):
        raise ValueError("it holds no plain array; store one with blosc2.asarray")
    return array


def _is_stand_in(meta: Any) -> bool:
    return any(name in meta for name in ("LazyArray", "proxy-source", "b2o"))


def describe(path: Path) -> Stored:
    array = _open(path)
    shape, dtype = tuple(array.shape), np.dtype(array.dtype)
    check_holds(array.size * dtype.itemsize, array.schunk.nbytes)
    fetch, chunks = functools.partial(_fetch, path), tuple(array.chunks)
    return Stored(shape, plain_axes(shape), dtype, None, fetch, Access.CHUNKS, chunks=chunks)


def _fetch(path: Path, index: Index) -> Array:
    """Opens the file anew, as threads cannot share a decompression context."""
    return np.asarray(_open(path)[index])
