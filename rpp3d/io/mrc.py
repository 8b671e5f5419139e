"""MRC and CCP4 maps, through mrcfile. Columns, rows and sections are W, H and D."""

from pathlib import Path
from typing import Any

import numpy as np

from rpp3d.geometry.anatomy import orientation
from rpp3d.io.space import millimetres
from rpp3d.io.stored import Array, Block, Stored, is_gzip, open_bytes, widened
from rpp3d.optional import need

NAME, SUFFIXES, READ_ONLY = "MRC", (".mrc", ".mrcs", ".map", ".rec"), (".mrc.gz", ".map.gz")

_ANGSTROM = millimetres("angstrom")
_IMOD_STAMP, _IMOD_STAMP_AT = int.from_bytes(b"IMOD", "little"), 152
_DTYPES = ("int16", "uint16", "int8", "float32", "float16")


def describe(path: Path) -> Stored:
    """Leaves out the extended header, whose stated size mrcfile would allocate."""
    utils, layout = need("mrcfile").utils, need("mrcfile").dtypes.HEADER_DTYPE
    with open_bytes(path) as file:
        start = file.read(layout.itemsize)
    if len(start) < layout.itemsize or start[208:211] != b"MAP":
        raise ValueError("it does not begin with a whole MRC header")
    # Machine stamps are often blank or wrong. Of the two byte orders, one gives small numbers.
    header = min(
        (
            np.frombuffer(start, layout.newbyteorder(order)).reshape(()).view(np.recarray)
            for order in "<>"
        ),
        key=lambda header: abs(int(header.mode)) + abs(int(header.mapc)),
    )
    shape, dtype = utils.data_shape_from_header(header), utils.data_dtype_from_header(header)
    if header.nsymbt < 0:
        raise ValueError(f"its extended header has {header.nsymbt} bytes")
    is_unsigned = header.mode == 0 and not _has_signed_bytes(header, start)
    dtype = np.dtype(np.uint8) if is_unsigned else dtype
    block = Block(path, len(start) + int(header.nsymbt), shape, dtype, 0 if is_gzip(path) else None)
    stored = block.stored("CDHW"[-len(shape) :], _affine(header))
    return stored._replace(variant="unsigned" * bool(is_unsigned))


def _has_signed_bytes(header: Any, start: bytes) -> bool:
    """MRC2014 made bytes signed. Most programs had written them unsigned, and ITK still does."""
    imod_stamp, imod_flags = np.frombuffer(start, header.dtype["mode"], 2, _IMOD_STAMP_AT)
    if imod_stamp == _IMOD_STAMP:
        return bool(imod_flags & 1)
    if header.dmin <= header.dmax and (header.dmin < 0) != (header.dmax > 127):
        return bool(header.dmin < 0)
    return int(header.nversion) // 10 == 2014


def _affine(header: Any) -> Array | None:
    along = [int(header[field]) - 1 for field in ("maps", "mapr", "mapc")]
    if along == [-1, -1, -1]:
        along = [2, 1, 0]
    if sorted(along) != [0, 1, 2]:
        raise ValueError(f"its axis order is {[k + 1 for k in along[::-1]]}; expected 1, 2 and 3")
    cell = np.array(header.cella.item())
    counts = np.array([header.mx, header.my, header.mz])
    is_known = (cell > 0) & (counts > 0)
    if not is_known.any() and along == [2, 1, 0]:
        return None
    steps = np.where(is_known, cell / np.maximum(counts, 1), 1)
    # The edges of the cell, with the first along x and the second in the plane of x and y.
    a, b, c = np.cos(np.radians([angle or 90 for angle in header.cellb.item()])).round(12)
    edges = np.linalg.cholesky([[1, c, b], [c, 1, a], [b, a, 1]]).T
    affine = np.eye(4)
    affine[:3, :3] = (edges * steps)[:, along]
    origin = np.array(header.origin.item())
    first = [int(header[field]) for field in ("nzstart", "nystart", "nxstart")]
    affine[:3, 3] = origin if origin.any() else affine[:3, :3] @ first
    affine[:3] *= _ANGSTROM
    return affine


def write(path: Path, data: Array, affine: Array) -> None:
    axes = orientation(affine)  # the one nearest to each of x, y and z
    edges = affine[:3, list(axes)] / _ANGSTROM
    steps = np.linalg.norm(edges, axis=0)
    cosines = (edges / steps).T @ (edges / steps)
    with need("mrcfile").new(path) as file, np.errstate(all="ignore"):
        file.set_data(widened(data[0] if len(data) == 1 else data, _DTYPES))
        header = file.header
        header.maps, header.mapr, header.mapc = (axes.index(axis) + 1 for axis in range(3))
        if len(data) == 1:  # in a stack, mz counts the sections of one volume
            header.mx, header.my, header.mz = (data.shape[1 + axis] for axis in axes)
        header.cella = tuple(steps * [header.mx, header.my, header.mz])
        header.cellb = tuple(np.degrees(np.arccos(cosines[[1, 0, 0], [2, 2, 1]])))
        header.origin = tuple(affine[:3, 3] / _ANGSTROM)
        header.label[0] = "rpp3d"  # in place of the time, so that equal volumes give equal files
