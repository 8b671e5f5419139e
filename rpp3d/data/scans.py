"""One volume of a case, from a file or an array, and what is measured from it."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.inspection import inspect
from rpp3d.arrays.volume import Volume
from rpp3d.data.store import Store
from rpp3d.errors import ArgumentError, ArgumentTypeError, Error
from rpp3d.geometry.dtypes import as_dtype
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.io.source import WHOLE, Box, Source, open_source
from rpp3d.ops.foreground import Locations

_OPEN_FILES = 128  # of each of the two kinds; a mapping holds a descriptor
_SLAB_VOXELS = 1 << 21


class Files:
    """Keeps the files that were used last open."""

    def __init__(self, store: Store) -> None:
        self.voxels = functools.lru_cache(_OPEN_FILES)(functools.partial(_voxels, store))
        self._store = store
        self._tables = functools.lru_cache(_OPEN_FILES)(_no_table_yet)

    def locations(self, source: Source, entry: str, search: Callable[[], Locations]) -> Ints:
        """Rows of a class and one of its voxels or boxes, in the order of the classes."""

        def table() -> Ints:
            found = search()
            rows = [np.insert(found[value], 0, value, axis=1) for value in sorted(found)]
            return np.concatenate(rows or [np.zeros((0, 4), np.int64)])

        if not (held := self._tables(source, entry)):
            held.append(self._store.get(source.path, entry, table))
        return held[0]


def _no_table_yet(source: Source, entry: str) -> list[Ints]:
    return []


def _voxels(store: Store, source: Source) -> Any:
    """A mapped array, or a source that can read a box.

    A source maps its file for each box, and faulting the pages in costs more than copying them.
    """
    if not source.is_seekable:
        what = "label" if source.label else "image"
        return store.get(source.path, what, lambda: source.read_box(WHOLE))
    mapped = source.mapped()
    return source if mapped is None else mapped


class Scan:
    def __init__(self, value: Any, argument: str, label: bool, files: Files) -> None:
        self._files, self.name = files, argument
        self._source: Source | None = None
        self._found: dict[Hashable, Any] = {}
        self.placed: Source | Volume | None = None  # if it says where its voxels lie
        self.shape: tuple[int, ...]
        if isinstance(value, str | os.PathLike):
            source = self._source = open_source(value, label=label)
            self.name, source.path = str(source.path), source.path.absolute()
            self.shape, dtype = source.shape, source.dtype
            self.placed = source if source.has_affine else None
            self._stamp = _stamp(source.path)
        else:
            if isinstance(value, Volume):
                value, self.placed = value.data, value
            self._array = _on_host(value, argument)
            self.shape, dtype = self._array.shape, self._array.dtype
        self.dtype: np.dtype[Any] = np.dtype(dtype).newbyteorder("=")
        if not all(self.shape):
            raise ArgumentError(f"{self.name} has shape {self.shape}, and so no voxels")

    @property
    def is_file(self) -> bool:
        return self._source is not None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @contextlib.contextmanager
    def _named(self) -> Iterator[None]:
        """Whatever goes wrong is said of this file."""
        try:
            yield
        except Error as error:
            if Path(self.name).name in str(error):
                raise
            raise type(error)(f"{self.name}: {error}") from None
        except Exception as error:
            raise ArgumentError(f"cannot load {self.name}: {error!r}") from error

    def open(self) -> Any:
        """Decodes the file, if it needs that."""
        if self._source is None:
            return self._array
        with self._named():
            # Reading a mapping past the end of a file that has shrunk would end the process.
            if _stamp(self._source.path) != self._stamp:
                raise ArgumentError("it has changed since its header was read; make a new loader")
            return self._files.voxels(self._source)

    def read(self, box: Box, out: NDArray[Any]) -> None:
        voxels = self.open()
        with self._named():
            if isinstance(voxels, np.ndarray):
                out[...] = voxels[:, *box]
            else:
                voxels.read_box(box, out)

    def slab(self, start: int, stop: int) -> NDArray[Any]:
        channels, _, height, width = self.shape
        out = np.empty((channels, stop - start, height, width), self.dtype)
        self.read((slice(start, stop), slice(0, height), slice(0, width)), out)
        return out

    def whole(self) -> NDArray[Any]:
        """All voxels, which are mapped and not read where the file allows."""
        voxels = self.open()
        return voxels if isinstance(voxels, np.ndarray) else self.slab(0, self.shape[1])

    def foreground(
        self, key: Hashable, search: Callable[[], Locations], entry: str | None
    ) -> Locations:
        """What the search finds, which runs only once for a key.

        A file's locations stay on disk under the name `entry`, if there is one, and only each
        class's rows in that table are kept.
        """
        with self._named():
            if self._source is None or entry is None:
                if key not in self._found:
                    self._found[key] = search()
                found: Locations = self._found[key]
                return found
            table = self._files.locations(self._source, entry, search)
        if key not in self._found:
            columns = np.unique(table[:, 0], return_index=True, return_counts=True)
            self._found[key] = np.stack(columns, axis=1).tolist()
        return {value: table[n : n + count, 1:] for value, n, count in self._found[key]}

    def statistics(self, nonzero: bool) -> Floats:
        """(2, C): the means, and the deviations, with infinity for a constant channel."""
        channels, depth, height, width = self.shape
        count, mean, squares = np.zeros((3, channels))
        step = max(_SLAB_VOXELS // (channels * height * width), 1)
        for start in range(0, depth, step):
            for c, plane in enumerate(self.slab(start, min(start + step, depth))):
                values = (plane[plane != 0] if nonzero else plane).astype(np.float64).ravel()
                if not np.isfinite(values).all():
                    raise ArgumentError(
                        f"{self.name} holds NaN or infinity, so Normalize has no statistics"
                    )
                if size := len(values):
                    own = values[0] + (values - values[0]).mean()  # exact if they are all alike
                    share, gap = size / (count[c] + size), own - mean[c]
                    squares[c] += np.square(values - own).sum() + gap**2 * count[c] * share
                    mean[c] += gap * share
                    count[c] += size
        return np.stack([mean, np.where(squares > 0, np.sqrt(squares / count.clip(1)), np.inf)])


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _on_host(value: Any, argument: str) -> NDArray[Any]:
    allocator, shape, _, dtype = inspect(value, argument)[1]
    if allocator.device.kind != "cpu":
        raise ArgumentTypeError(
            f"{argument} is on {allocator.device}; pass it on the host, and let gpu_bytes keep it "
            "there"
        )
    if as_dtype(dtype, f"the dtype of {argument}").name == "bfloat16":
        raise ArgumentTypeError(f"{argument} is bfloat16; convert it to float16 or float32")
    if len(shape) not in (3, 4):
        raise ArgumentError(f"{argument} has shape {tuple(shape)}; expected C, D, H, W or D, H, W")
    return np.asarray(value if len(shape) == 4 else value[None])
