"""NRRD, through pynrrd. Voxels are read here, as pynrrd maps none and inflates without limit."""

import bz2
import functools
import gzip
import io
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from rpp3d.io.space import KJI, LPS, millimetres
from rpp3d.io.stored import (
    DEFLATE_RATIO,
    Access,
    Array,
    Block,
    Index,
    Stored,
    check_holds,
    data_file,
    widened,
)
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
_STREAMS: dict[str, Any] = {"gzip": gzip.open, "gz": gzip.open, "bzip2": bz2.open, "bz2": bz2.open}
_MOST_SKIPPED = 1 << 30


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
        path, offset = data_file(path, header["datafile"]), 0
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
    if encoding not in (*_STREAMS, *_TEXT):
        raise ValueError(f"its encoding is {encoding}; expected raw, gzip, bzip2 or ascii")
    if skip < -1 or (skip < 0 and encoding in _TEXT):
        raise ValueError(f"a byte skip of {skip} does not go with the encoding {encoding}")
    if encoding in _TEXT:
        check_holds(math.prod(shape), path.stat().st_size)
    elif encoding.startswith("gz"):
        check_holds(block.end, path.stat().st_size * DEFLATE_RATIO)
    fetch = functools.partial(_decode, block, offset, encoding)
    return Stored(shape, axes, dtype, affine, fetch, Access.WHOLE, files=(path,))


def _start(path: Path) -> io.BytesIO:
    """The header and some of what follows it. An empty line or the file's end closes it."""
    with path.open("rb") as file:
        start = file.read(1 << 14)
        if not start.startswith(b"NRRD"):
            raise ValueError(
                "it does not begin with a NRRD header, in ASCII with no byte order mark"
            )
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
        if encoding in _STREAMS:
            stream = _STREAMS[encoding](file)
            if block.offset < 0:  # the voxels end the stream, which is first decoded for its length
                size = block.end - block.offset
                block = block._replace(offset=max(stream.seek(size + _MOST_SKIPPED + 1) - size, 0))
                file.seek(start)
                stream = _STREAMS[encoding](file)
            return block.decoded(stream)[index]
        values = np.fromstring(file.read()[block.offset :], block.dtype.name, sep=" ")
    check_holds(block.end - block.offset, values.nbytes)
    return values.reshape(block.shape)[index]


def _geometry(header: dict[str, Any]) -> tuple[str, Array | None]:
    """The header lists axes fastest first. The first three that lie in space are W, H and D."""
    if "centers" in header:  # an older name, whose list pynrrd leaves as one text
        header = {"centerings": header["centers"].split(), **header}
    rank, rows = len(header["sizes"]), header.get("spacedirections")
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * rank)]
    if rows is not None:
        spatial = [k for k in range(rank) if rows[k] is not None and not np.isnan(rows[k]).all()]
    else:
        spatial = [k for k in range(rank) if kinds[k] in ("domain", "space", "none", "???")]
    spatial = spatial[:3]
    letters = {k: "T" for k, kind in enumerate(kinds) if kind == "time"}
    letters |= dict(zip(spatial, "WHD", strict=False))
    axes = "".join(letters.get(k, "C") for k in reversed(range(rank)))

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
            affine = LPS @ affine
    elif "spacings" in header or "axismins" in header:
        for column, k in enumerate(spatial):
            affine[column, [column, 3]] = _along_axis(header, k)
        affine = LPS @ affine
    else:
        return axes, None
    return axes, affine[:, KJI]


def _along_axis(header: dict[str, Any], axis: int) -> tuple[float, float]:
    """The step and the first voxel's centre, from the fields that a header has for each axis."""

    def field(name: str, default: Any = np.nan) -> Any:
        return header[name][axis] if name in header else default

    is_cell = field("centerings", "cell").lower() != "node"
    step, low = field("spacings"), field("axismins")
    if np.isnan(step):
        step = (field("axismaxs") - low) / max(header["sizes"][axis] - (not is_cell), 1)
    step = np.nan_to_num(step) or 1
    first = np.nan_to_num(low + is_cell * step / 2)
    unit = millimetres(field("units", ""))
    return step * unit, first * unit


def write(path: Path, data: Array, affine: Array) -> None:
    matrix, channels = (LPS @ affine)[:3].T, int(len(data) > 1)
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
