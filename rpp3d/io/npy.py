"""NumPy's .npy."""

import re
from pathlib import Path

import numpy as np

from rpp3d.io.space import plain_axes
from rpp3d.io.stored import Array, Block, Stored

NAME, SUFFIXES = ".npy", (".npy",)

_LONGEST_HEADER = 10_000  # as in NumPy
_FIELDS = (rb"'descr': *'(.*?)'", rb"'fortran_order': *(True|False)", rb"'shape': *\((.*?)\)")


def describe(path: Path) -> Stored:
    block, is_fortran = voxels(path)
    step = -1 if is_fortran else 1
    return block.stored(plain_axes(block.shape[::step])[::step], None)


def voxels(path: Path) -> tuple[Block, bool]:
    """Where the array lies, and whether it is the transpose of that block.

    NumPy reads the header with `ast`, which fails at random when threads share it in CPython 3.11.
    """
    with path.open("rb") as file:
        is_first = np.lib.format.read_magic(file) == (1, 0)
        length = int.from_bytes(file.read(2 if is_first else 4), "little")
        header, offset = file.read(min(length, _LONGEST_HEADER)), file.tell()
    fields = [match[1] for field in _FIELDS if (match := re.search(field, header))]
    if len(header) != length or len(fields) != len(_FIELDS):
        raise ValueError("it does not begin with the whole header of an array of numbers")
    dtype, is_fortran = np.dtype(fields[0].decode()), fields[1] == b"True"
    if dtype.hasobject:
        raise ValueError(
            "it holds pickled objects, which are never loaded; save an array of numbers"
        )
    shape = tuple(map(int, re.findall(rb"-?\d+", fields[2])))
    return Block(path, offset, shape[::-1] if is_fortran else shape, dtype), is_fortran


def write(path: Path, data: Array, affine: Array) -> None:
    with path.open("wb") as file:
        np.save(file, data, allow_pickle=False)
