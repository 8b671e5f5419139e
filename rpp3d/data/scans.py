"""One volume of a case, from a file or an array, and what is measured from it."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.places import inspect
from rpp3d.arrays.volume import Volume
from rpp3d.data.store import Store
from rpp3d.errors import ArgumentError, ArgumentTypeError, BackendError, Error
from rpp3d.geometry.dtypes import as_dtype
from rpp3d.geometry.parameters import Ints
from rpp3d.io.source import open_source
from rpp3d.ops.foreground import find_foreground
from rpp3d.transforms.dice import Floats
from rpp3d.transforms.step import Locations

Box = tuple[slice, slice, slice]
_OPEN_FILES = 128  # of each of the two kinds; a mapping holds a descriptor
_SLAB_VOXELS = 1 << 21


class Files:
    """Keeps the files that were used last open."""

    def __init__(self, store: Store) -> None:
        self.voxels = functools.lru_cache(_OPEN_FILES)(functools.partial(_voxels, store))
        self.places = functools.lru_cache(_OPEN_FILES)(functools.partial(_places, store))


def _voxels(store: Store, path: Path, label: bool) -> Any:
    """A source that can read a box, or else the decoded array."""
    source = open_source(path, label=label)
    if source.is_seekable:
        return source
    return store.get(path, "label" if label else "image", lambda: _whole(source))


def _whole(source: Any) -> Any:
    if isinstance(source, np.ndarray):
        return source
    return source.read_box(tuple(slice(0, n) for n in source.shape[1:]))


def _places(store: Store, path: Path, components: int | None) -> Ints:
    """Rows of a class and one of its voxels or boxes, in the order of the classes."""

    def search() -> Ints:
        found = find_foreground(_whole(_voxels(store, path, True)), components=components)
        rows = [np.insert(found[value], 0, value, axis=1) for value in sorted(found)]
        return np.concatenate([np.zeros((0, 7 if components else 4), np.int64), *rows])

    return store.get(path, f"components{components}" if components else "foreground", search)


class Scan:
    def __init__(self, value: Any, argument: str, label: bool, files: Files) -> None:
        self._label, self._files, self.name = label, files, argument
        self._path: Path | None = None
        self._found: dict[int | None, Any] = {}
        self.affine: Floats | None = None
        self.shape: tuple[int, ...]
        if isinstance(value, str | os.PathLike):
            self._path, self.name = Path(value).absolute(), os.fspath(value)
            with self._named():
                source = open_source(self._path, label=label)
            self.shape, dtype, self.affine = tuple(source.shape), source.dtype, source.affine
        else:
            if isinstance(value, Volume):
                value, self.affine = value.data, value.affine
            self._array = _on_host(value, argument)
            self.shape, dtype = self._array.shape, self._array.dtype
        self.dtype: np.dtype[Any] = np.dtype(dtype).newbyteorder("=")
        if not all(self.shape):
            raise ArgumentError(f"{self.name} has shape {self.shape}, and so no voxels")

    @property
    def path(self) -> str:
        """What an error calls it."""
        return self.name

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
            raise BackendError(f"{self.name} could not be loaded: {error!r}") from error

    def open(self) -> Any:
        """Decodes the file, if it needs that."""
        if self._path is None:
            return self._array
        with self._named():
            voxels = self._files.voxels(self._path, self._label)
            if tuple(voxels.shape) != self.shape:
                raise ArgumentError(
                    f"its shape has changed from {self.shape} to {voxels.shape}; make a new loader"
                )
        return voxels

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

    def foreground(self, components: int | None) -> Locations:
        """A file's locations stay on disk, and only each class's rows in that table are kept."""
        with self._named():
            if self._path is None:
                if components not in self._found:
                    self._found[components] = find_foreground(self._array, components=components)
                found: Locations = self._found[components]
                return found
            table = self._files.places(self._path, components)
        if components not in self._found:
            columns = np.unique(table[:, 0], return_index=True, return_counts=True)
            self._found[components] = np.stack(columns, axis=1).tolist()
        return {value: table[n : n + count, 1:] for value, n, count in self._found[components]}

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


def _on_host(value: Any, argument: str) -> NDArray[Any]:
    place, shape, _, dtype = inspect(value, argument)[1]
    if place.device.kind != "cpu":
        raise ArgumentTypeError(
            f"{argument} is on {place.device}; pass it on the host, and let gpu_bytes keep it there"
        )
    if as_dtype(dtype, f"the dtype of {argument}").name == "bfloat16":
        raise ArgumentTypeError(f"{argument} is bfloat16; convert it to float16 or float32")
    if len(shape) not in (3, 4):
        raise ArgumentError(f"{argument} has shape {tuple(shape)}; expected C, D, H, W or D, H, W")
    return np.asarray(value if len(shape) == 4 else value[None])
