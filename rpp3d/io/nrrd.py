"""NRRD, through pynrrd. Voxels are read here, as pynrrd maps none and inflates without limit."""

import bz2
import functools
import io
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from rpp3d.io.stored import (
    Array,
    Block,
    Index,
    Stored,
    check_holds,
    millimetres,
    read_stream,
    widened,
)
from rpp3d.optional import need

NAME, SUFFIXES, READ_ONLY = "NRRD", (".nrrd",), (".nhdr",)

_HEADER_LIMIT = 1 << 24
_DTYPES = (
    *(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("u", "")),
    "float32",
    "float64",
)
_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def describe(path: Path) -> Stored:
    nrrd = need("nrrd", "pynrrd")
    with path.open("rb") as file:
        start = io.BytesIO(file.read(1 << 14))
        if not re.search(rb"\n\r?\n", start.getvalue()):
            start = io.BytesIO(start.getvalue() + file.read(_HEADER_LIMIT))
    if not start.getvalue().startswith(b"NRRD"):
        raise ValueError("it does not begin with a NRRD header")
    given = nrrd.read_header(start)
    header = {field.replace(" ", ""): value for field, value in given.items()}
    if lacking := {"sizes", "type", "encoding"} - set(header):
        raise ValueError(f"its header lacks {', '.join(sorted(lacking))}")
    shape, dtype = tuple(map(int, header["sizes"]))[::-1], nrrd.reader._determine_datatype(given)
    axes, affine = _geometry(header)

    offset = start.tell()
    if "datafile" in header:
        name = Path(header["datafile"])
        if name.is_absolute() or ".." in name.parts:
            raise ValueError(f"its data file {name} is not within the header's folder")
        path, offset = path.parent / name, 0
    if lines := header.get("lineskip", 0):
        with path.open("rb") as file:
            file.seek(offset)
            while lines > 0 and file.readline():
                lines -= 1
            offset = file.tell()

    encoding, skip = header["encoding"].lower(), header.get("byteskip", 0)
    block = Block(path, skip, shape, dtype)
    if encoding == "raw":  # a skip of -1 says that the voxels end the file
        at = offset + skip if skip >= 0 else max(offset, path.stat().st_size - block.end + skip)
        return block._replace(offset=at).stored(axes, affine)
    if skip < 0:
        raise ValueError(f"a byte skip of {skip} needs the encoding raw, not {encoding}")
    if encoding in ("gzip", "gz"):
        return block._replace(gzip_at=offset).stored(axes, affine)
    if encoding in ("ascii", "text", "txt"):
        check_holds(math.prod(shape), path.stat().st_size)
    elif encoding not in ("bzip2", "bz2"):
        raise ValueError(f"its encoding is {encoding}; expected raw, gzip, bzip2 or ascii")
    fetch = functools.partial(_decode, block, offset, encoding)
    return Stored(shape, axes, dtype, affine, fetch, False)


def _decode(block: Block, start: int, encoding: str, index: Index) -> Array:
    with block.path.open("rb") as file:
        file.seek(start)
        if encoding.startswith("bz"):
            held = read_stream(bz2.BZ2File(file), block.end)
            return np.ndarray(block.shape, block.dtype, held, block.offset)[index]
        values = np.fromstring(file.read()[block.offset :], block.dtype.name, sep=" ")
    check_holds(block.end - block.offset, values.nbytes)
    return values.reshape(block.shape)[index]


def _geometry(header: dict[str, Any]) -> tuple[str, Array | None]:
    """The header lists axes fastest first. The first three that lie in space are W, H and D."""
    rank, rows = len(header["sizes"]), header.get("spacedirections")
    if rows is not None:
        spatial = [k for k in range(rank) if rows[k] is not None and not np.isnan(rows[k]).all()]
    else:
        kinds = header.get("kinds", ["domain"] * rank)
        spatial = [k for k in range(rank) if kinds[k].lower() in ("domain", "space", "none", "???")]
    spatial = spatial[:3]
    axes = "".join("WHD"[spatial.index(k)] if k in spatial else "C" for k in reversed(range(rank)))

    affine = np.eye(4)
    if rows is not None:
        for column, k in enumerate(spatial):
            affine[: len(rows[k][:3]), column] = rows[k][:3]
        if len(spatial) == 2:
            normal = np.cross(affine[:3, 0], affine[:3, 1])
            affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
        origin = np.nan_to_num(header.get("spaceorigin", np.zeros(3))[:3])
        affine[: len(origin), 3] = origin
        affine[:3] *= millimetres(header.get("spaceunits", ["mm"])[0])
        space = header.get("space", "").lower()
        if space.startswith(("left-anterior", "las")):
            affine[0] *= -1
        elif not space.startswith(("right-anterior", "ras")):  # ITK takes all others for LPS
            affine = _LPS @ affine
    elif "spacings" in header:
        for column, k in enumerate(spatial):
            unit = millimetres(header.get("units", [""] * rank)[k])
            affine[column, column] = np.nan_to_num(header["spacings"][k], nan=1) * unit
    else:
        return axes, None
    return axes, affine[:, [2, 1, 0, 3]]


def write(path: Path, data: Array, affine: Array) -> None:
    matrix, channels = (_LPS @ affine)[:3].T, int(len(data) > 1)
    header = {
        "space": "left-posterior-superior",
        "space directions": np.vstack([matrix[2::-1], np.full((channels, 3), np.nan)]),
        "space origin": matrix[3],
        "kinds": ["domain"] * 3 + ["list"] * channels,
        "encoding": "gzip",
    }
    data, whole = widened(data if channels else data[0], _DTYPES), io.BytesIO()
    need("nrrd", "pynrrd").write(whole, data, header, compression_level=1, index_order="C")
    # The comments give the time, and equal volumes should give equal files.
    path.write_bytes(re.sub(rb"\n(#.*\n)+", b"\n", whole.getvalue(), count=1))
