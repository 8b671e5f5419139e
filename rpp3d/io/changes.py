"""Tells whether files have changed, by their sizes and times."""

import abc
import hashlib
import itertools
import math
import os
from collections.abc import Iterable, Sequence

import numpy as np

Stamp = tuple[int, int]
Piece = tuple[int, ...]

_ALL_AT_ONCE = 512  # the pieces of a volume with no more are all looked at with the first
_MOST_REMEMBERED = 1 << 20


def stamp(file: str | os.PathLike[str]) -> Stamp | None:
    """What changes when a file is written anew, or None if there is no such file."""
    try:
        status = os.stat(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_size, status.st_mtime_ns


class PieceFiles(abc.ABC):
    """The files of a volume that has one for each piece of a regular grid: a chunk or a slice."""

    def __init__(self, shape: Sequence[int], piece_shape: Sequence[int]) -> None:
        self.piece_shape = tuple(piece_shape)
        self.grid = tuple(-(-n // piece) for n, piece in zip(shape, piece_shape, strict=True))
        self._seen: np.ndarray | None = None

    @abc.abstractmethod
    def path(self, piece: Piece) -> str: ...

    @abc.abstractmethod
    def present(self) -> Iterable[Piece]:
        """The pieces that have a file, in any order."""

    def digest(self) -> str:
        """A text that differs once any piece has been written, or removed."""
        records = (repr((piece, stamp(self.path(piece)))).encode() for piece in self.present())
        total = sum(int.from_bytes(hashlib.blake2b(r, digest_size=16).digest()) for r in records)
        return f"{total:x}"

    def have_changed(self, index: Sequence[slice]) -> bool:
        """Whether a piece within these slices differs from when this was last asked of it."""
        pairs = zip(index, self.piece_shape, strict=True)
        spans = [range(part.start // size, -(-part.stop // size)) for part, size in pairs]
        if (seen := self._seen) is None:
            count = math.prod(self.grid)
            seen = self._seen = np.zeros((min(count, _MOST_REMEMBERED), 2), np.int64)
            spans = list(map(range, self.grid)) if count <= _ALL_AT_ONCE else spans
        for piece in itertools.product(*spans):
            number = 0
            for place, count in zip(piece, self.grid, strict=True):
                number = number * count + place
            tag, now = hash(number) + 1, hash(stamp(self.path(piece)) or -1)
            known_tag, known = seen[number % len(seen)].tolist()
            if known_tag == tag and known != now:
                return True
            seen[number % len(seen)] = tag, now
        return False
