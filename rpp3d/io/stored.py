"""What a format says of a file, and the ways to its voxels that formats share."""

import functools
import gzip
import math
import mmap
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Index = tuple[slice, ...]

# Millimetres in each unit of length, under the names that headers use.
_UNITS = {
    1e3: ("m", "meter", "metre"),
    25.4: ("in", "inch", "inche"),
    10.0: ("cm", "centimeter"),
    1e-3: ("um", "\u00b5m", "\u03bcm", "\\u00b5m", "micron", "micrometer", "micrometre"),
    1e-6: ("nm", "nanometer", "nanometre"),
    1e-7: ("\u00e5", "\\u00c5", "angstrom"),
    1e-9: ("pm", "picometer"),
}
DEFLATE_RATIO = 1032  # no deflated stream holds more bytes for each of its own
_PIECE = 1 << 22


class Stored(NamedTuple):
    """An array as its file holds it. Formats raise built-in errors, which a Source words."""

    shape: tuple[int, ...]
    axes: str  # D, H or W for the spatial axes that there are, and C for each other one
    dtype: np.dtype[Any]
    affine: Array | None  # None if the file says nothing of space
    fetch: Callable[[Index], Array]
    is_seekable: bool
    slope: float = 1.0
    intercept: float = 0.0


def millimetres(unit: object) -> float:
    """The length of a unit. One that is not known counts as a millimetre."""
    name = str(unit).strip().lower().removesuffix("s")
    return next((length for length, names in _UNITS.items() if name in names), 1.0)


def upright(spacing: Sequence[float], origin: Sequence[float] = (0, 0, 0)) -> Array:
    """The affine of a grid whose W, H and D are x, y and z. Both triples are for x, y, z."""
    affine = np.diag([*spacing, 1.0])[:, [2, 1, 0, 3]]
    affine[:3, 3] = origin
    return affine


def plain_axes(shape: tuple[int, ...]) -> str:
    """The axes of an array that does not name them."""
    if len(shape) in (3, 4) or (len(shape) == 5 and shape[0] == 1):
        return "CCDHW"[-len(shape) :]
    if len(shape) == 5 and shape[-1] == 1:
        return "CDHWC"
    raise ValueError(f"it has shape {shape}; expected D, H, W or C, D, H, W")


def named_axes(names: Sequence[str]) -> str:
    return "".join({"z": "D", "y": "H", "x": "W"}.get(name.lower(), "C") for name in names)


def check_holds(promised: int, held: int) -> None:
    if promised > held:
        raise ValueError(
            f"it is truncated or damaged: its header promises {promised} bytes, "
            f"and it holds at most {held}"
        )


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_bytes(path: Path) -> Any:
    return gzip.open(path) if is_gzip(path) else path.open("rb")


def deflating(file: Any) -> gzip.GzipFile:
    """Leaves out the name and the time, so that equal volumes give equal files."""
    return gzip.GzipFile("", "wb", 1, file, mtime=0)


def read_stream(stream: Any, size: int) -> bytearray:
    """Grows with what arrives, so a header's promise allocates nothing."""
    held = bytearray()
    while len(held) < size and (piece := stream.read(min(_PIECE, size - len(held)))):
        held += piece
    check_holds(size, len(held))
    stream.read(1)  # at its end, a compressed stream tests its checksum
    return held


class Block(NamedTuple):
    """C-ordered voxels in one run of a file, or of a gzip stream that begins at `gzip_at`."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    gzip_at: int | None = None

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def stored(self, axes: str, affine: Array | None, *scaling: float) -> Stored:
        is_mapped = self.gzip_at is None
        check_holds(self.end, self.path.stat().st_size * (1 if is_mapped else DEFLATE_RATIO))
        return Stored(self.shape, axes, self.dtype, affine, self.fetch, is_mapped, *scaling)

    def fetch(self, index: Index) -> Array:
        """A view, whose mapping and file descriptor last only as long as it does."""
        buffer: Any
        with self.path.open("rb") as file:
            if self.gzip_at is None:
                check_holds(self.end, os.fstat(file.fileno()).st_size)
                buffer = mmap.mmap(file.fileno(), self.end, access=mmap.ACCESS_READ)
            else:
                file.seek(self.gzip_at)
                buffer = read_stream(gzip.GzipFile(fileobj=file), self.end)
        return np.ndarray(self.shape, self.dtype, buffer, self.offset)[index]


@functools.cache
def memory_size() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def widened(data: Array, dtypes: Sequence[str]) -> Array:
    """The data in its own dtype if that is listed, or else in the first that keeps its values."""
    if data.dtype.name in dtypes:
        return data
    for dtype in sorted(dtypes, key=lambda name: ("float" in name) != (data.dtype.kind == "f")):
        with np.errstate(all="ignore"):
            converted = data.astype(dtype)
            # Each comparison alone misses a case: rounded large integers, or a wrapped sign.
            if all(
                np.array_equal(same, data, equal_nan=data.dtype.kind == "f")
                for same in (converted, converted.astype(data.dtype))
            ):
                return converted
    raise ValueError(
        f"the format has no {data.dtype}, and none of {', '.join(dtypes)} keeps the values; "
        "convert the data to one of them"
    )
