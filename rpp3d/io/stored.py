"""What a format says of a file, and the ways to its voxels that formats share."""

import gzip
import math
import mmap
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.memory import check_memory

Array = NDArray[Any]
Index = tuple[slice, ...]

DEFLATE_RATIO = 1032  # no deflated stream holds more bytes for each of its own
_MAX_OFFSET = 1 << 30  # in a compressed stream, which must be decoded up to there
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
    is_mapped: bool = False  # whether `fetch` gives a view of the file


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

    def stored(
        self, axes: str, affine: Array | None, slope: float = 1.0, intercept: float = 0.0
    ) -> Stored:
        is_raw = self.gzip_at is None
        check_holds(self.end, self.path.stat().st_size * (1 if is_raw else DEFLATE_RATIO))
        return Stored(
            self.shape, axes, self.dtype, affine, self.fetch, is_raw, slope, intercept, is_raw
        )

    def fetch(self, index: Index) -> Array:
        """A view, whose mapping and file descriptor last only as long as it does."""
        with self.path.open("rb") as file:
            if self.gzip_at is not None:
                file.seek(self.gzip_at)
                return self.decoded(gzip.GzipFile(fileobj=file))[index]
            check_holds(self.end, os.fstat(file.fileno()).st_size)
            buffer = mmap.mmap(file.fileno(), self.end, access=mmap.ACCESS_READ)
        return np.ndarray(self.shape, self.dtype, buffer, self.offset)[index]

    def decoded(self, stream: Any) -> Array:
        """Grows with what arrives, so a header's promise allocates nothing."""
        size, held = self.end - self.offset, bytearray()
        check_memory(size, "the voxels that its header promises")
        if self.offset > _MAX_OFFSET:
            raise ValueError(
                f"its voxels begin {self.offset} bytes into its stream; the limit is {_MAX_OFFSET}"
            )
        stream.seek(self.offset)
        while len(held) < size and (piece := stream.read(min(_PIECE, size - len(held)))):
            held += piece
        check_holds(self.end, stream.tell())
        stream.read(1)  # at its end, a compressed stream tests its checksum
        return np.ndarray(self.shape, self.dtype, held)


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
