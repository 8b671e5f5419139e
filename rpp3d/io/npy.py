"""NumPy's .npy."""

from pathlib import Path

import numpy as np

from rpp3d.io.space import plain_axes
from rpp3d.io.stored import Array, Block, Stored

NAME, SUFFIXES = ".npy", (".npy",)


def describe(path: Path) -> Stored:
    npy = np.lib.format
    with path.open("rb") as file:
        is_first = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, is_fortran, dtype = header(file)
        offset = file.tell()
    if dtype.hasobject:
        raise ValueError(
            "it holds pickled objects, which are never loaded; save an array of numbers"
        )
    step = -1 if is_fortran else 1
    return Block(path, offset, shape[::step], dtype).stored(plain_axes(shape)[::step], None)


def write(path: Path, data: Array, affine: Array) -> None:
    with path.open("wb") as file:
        np.save(file, data, allow_pickle=False)
