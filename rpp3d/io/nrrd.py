"""NRRD, through pynrrd. Voxels are read here, as pynrrd maps none and inflates without limit."""

import bz2
import functools
import io
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from rpp3d.io.space import millimetres
from rpp3d.io.stored import Array, Block, Index, Stored, check_holds, widened
from rpp3d.optional import need

NAME, SUFFIXES, READ_ONLY = "NRRD", (".nrrd",), (".nhdr",)

_HEADER_LIMIT = 1 << 24
_MAX_AXES = 64  # NumPy's
_DTYPES = (
    *(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("u", "")),
    "float32",
    "float64",
)
_EMPTY_LINE = re.compile(rb"\n\r?\n")
_TEXT = ("ascii", "text", "txt")
_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def describe(path: Path) -> Stored:
    nrrd = need("nrrd", "pynrrd")
    start = _start(path)
    header = {field.replace(" ", ""): value for field, value in nrrd.read_header(start).items()}
    if lacking := {"sizes", "type", "encoding"} - set(header):
        raise ValueError(f"its header lacks {', '.join(sorted(lacking))}")
    if len(header["sizes"]) > _MAX_AXES:
        raise ValueError(f"it has {len(header['sizes'])} axes; the limit is {_MAX_AXES}")
    shape, dtype = tuple(map(int, header["sizes"]))[::-1], _dtype(nrrd, header)
    axes, affine = _geometry(header)

    offset = start.tell()
    if "datafile" in header:
        name = Path(header["datafile"])
        if name.is_absolute() or ".." in name.parts:
            raise ValueError(f"its data file {name} is not within the header's folder")
        path, offset = path.parent / name, 0
        if not path.is_file():  # a pipe or a device would never end
            raise ValueError(f"its data file {name} is missing, or is not a regular file")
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
    if encoding in _TEXT:
        check_holds(math.prod(shape), path.stat().st_size)
    elif encoding not in ("bzip2", "bz2"):
        raise ValueError(f"its encoding is {encoding}; expected raw, gzip, bzip2 or ascii")
    fetch = functools.partial(_decode, block, offset, encoding)
    return Stored(shape, axes, dtype, affine, fetch, False)


def _start(path: Path) -> io.BytesIO:
    """The header and some of what follows it. An empty line or the file's end closes it."""
    with path.open("rb") as file:
        start = file.read(1 << 14)
        if not start.startswith(b"NRRD"):
            raise ValueError("it does not begin with a NRRD header")
        if not _EMPTY_LINE.search(start):
            start += file.read(_HEADER_LIMIT)
            if file.read(1) and not _EMPTY_LINE.search(start):
                raise ValueError(f"its header is too long; the limit is {_HEADER_LIMIT} bytes")
    return io.BytesIO(start)


def _dtype(nrrd: Any, header: dict[str, Any]) -> np.dtype[Any]:
    """pynrrd knows the many names of types, and tells the dtype only by reading no voxels."""
    empty: dict[str, Any] = {key: header[key] for key in ("type", "endian") if key in header}
    if header["encoding"].lower() in _TEXT:
        empty["endian"] = "little"
    empty |= {"dimension": 1, "sizes": np.zeros(1, int), "encoding": "gzip"}
    dtype: np.dtype[Any] = nrrd.read_data(empty, io.BytesIO()).dtype
    return dtype


def _decode(block: Block, start: int, encoding: str, index: Index) -> Array:
    with block.path.open("rb") as file:
        file.seek(start)
        if encoding.startswith("bz"):
            return block.decoded(bz2.BZ2File(file))[index]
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
