"""What a format says of a file, and the ways to its voxels that formats share."""

import enum
import gzip
import itertools
import math
import mmap
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.geometry.parameters import Ints
from rpp3d.io.changes import PieceFiles
from rpp3d.memory import check_memory

Array = NDArray[Any]
Index = tuple[slice, ...]

DEFLATE_RATIO = 1032  # no deflated stream holds more bytes for each of its own
_MAX_OFFSET = 1 << 30  # in a compressed stream, which must be decoded up to there
_PIECE = 1 << 22
_MOST_LISTED = 20


class Access(enum.Enum):
    """What has to be decoded for a box."""

    MAPPED = enum.auto()  # nothing: `fetch` gives a view of the file
    CHUNKS = enum.auto()
    PLANES = enum.auto()  # slices or strips, over their whole width
    WHOLE = enum.auto()


class Stored(NamedTuple):
    """An array as its file holds it. Formats raise built-in errors, which a Source words."""

    shape: tuple[int, ...]
    axes: str  # D, H, W and T (time) for those that there are, and C for each other axis
    dtype: np.dtype[Any]
    affine: Array | None  # None if the file says nothing of space
    fetch: Callable[[Index], Array]
    access: Access
    slope: float = 1.0
    intercept: float = 0.0
    chunks: tuple[int, ...] | None = None  # the shape of what is decoded as one
    # Gives (K, 2, axes) starts and ends, outside of which all values are alike, or else None.
    written: Callable[[], Ints | None] | None = None
    files: tuple[Path, ...] = ()  # that it needs, beside the one that was named
    pieces: PieceFiles | None = None
    variant: str = ""  # tells it from what else has been read of the same files


def check_holds(promised: int, held: int) -> None:
    if promised > held:
        raise ValueError(
            f"it is truncated or damaged: its header promises {promised} bytes, "
            f"and it holds at most {held}"
        )


def data_file(header: Path, name: str) -> Path:
    """The file of voxels that a detached header names."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ValueError(f"its data file {name} is not within the header's folder")
    if not (path := header.parent / name).is_file():  # a pipe or a device would never end
        raise ValueError(f"its data file {name} is missing, or is not a regular file")
    return path


def only_volume(names: Sequence[str], path: Path, kind: str = "volumes") -> str:
    """The name of the one volume in a container. Of several, the user has to name one."""
    if len(names) == 1:
        return names[0]
    if not names:
        raise ValueError("it holds no volume")
    listed = ", ".join(names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)
    raise ValueError(f"it holds {len(names)} {kind}: {listed}; name one, as in {path / names[0]}")


def pyramid_level(levels: Sequence[Any], level: int) -> Any:
    if level >= len(levels):
        raise ValueError(f"level is {level}; expected 0 to {len(levels) - 1}, which are all it has")
    return levels[level]


def touched_chunks(index: Index, chunk: Sequence[int]) -> Iterator[tuple[Any, Index, Index]]:
    """Each chunk's place in the grid, the part of it that the slices take, and where that goes."""
    pairs = list(zip(index, chunk, strict=True))
    for place in itertools.product(*(range(s.start // n, -(-s.stop // n)) for s, n in pairs)):
        source, target = [], []
        for at, (s, size) in zip(place, pairs, strict=True):
            low, high = max(at * size, s.start), min(at * size + size, s.stop)
            source.append(slice(low - at * size, high - at * size))
            target.append(slice(low - s.start, high - s.start))
        yield place, tuple(source), tuple(target)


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
        access = Access.MAPPED if is_raw else Access.WHOLE
        stored = Stored(self.shape, axes, self.dtype, affine, self.fetch, access, slope, intercept)
        return stored._replace(files=(self.path,))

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
        stream.read(_PIECE)  # at its end, a compressed stream tests its checksum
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
