"""One volume of a case, from a file or an array, and what is measured from it."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.inspection import inspect
from rpp3d.arrays.volume import Volume
from rpp3d.data.store import Entry, Store, stamp
from rpp3d.errors import ArgumentError, ArgumentTypeError, Error
from rpp3d.geometry.dtypes import as_dtype
from rpp3d.geometry.parameters import Floats
from rpp3d.io.grid import check_same_grid
from rpp3d.io.source import WHOLE, Box, Source, open_source

_OPEN_FILES = 128  # of each of the two kinds; a mapping holds a descriptor
_SLAB_VOXELS = 1 << 21


class Files:
    """Keeps the files that were used last open."""

    def __init__(self, store: Store) -> None:
        self.voxels = functools.lru_cache(_OPEN_FILES)(functools.partial(_voxels, store))
        # Prepared volumes are read in place of the cases' own, so they add no third kind.
        self.prepared, self.table = _RecentEntries(store), _RecentEntries(store)


class _RecentEntries:
    """Gives the entries of a store, and keeps those that were used last mapped."""

    def __init__(self, store: Store) -> None:
        self._store, self._held = store, functools.lru_cache(_OPEN_FILES)(_nothing_yet)

    def __call__(self, entry: Entry, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        if not (held := self._held(entry)):
            held.append(self._store.get(entry, make))
        return held[0]


def _nothing_yet(entry: Entry) -> list[NDArray[Any]]:
    return []


def _voxels(store: Store, source: Source) -> Any:
    """A mapped array, or a source that can read a box.

    A source maps its file for each box, and faulting the pages in costs more than copying them.
    """
    if not source.is_seekable:
        what = "label" if source.label else "image"
        return store.get(Entry((source.path,), what), lambda: source.read_box(WHOLE))
    mapped = source.mapped()
    return source if mapped is None else mapped


class Scan:
    def __init__(self, value: Any, argument: str, label: bool, files: Files) -> None:
        self._files, self.name = files, argument
        self._source: Source | None = None
        self.placed: Source | Volume | None = None  # if it says where its voxels lie
        self.shape: tuple[int, ...]
        if isinstance(value, str | os.PathLike):
            source = self._source = open_source(value, label=label)
            self.name, source.path = str(source.path), source.path.absolute()
            self.shape, dtype = source.shape, source.dtype
            self.placed = source if source.has_affine else None
            self._stamp = stamp(source.path)
        else:
            if isinstance(value, Volume):
                value, self.placed = value.data, value
            self._array = _on_host(value, argument)
            self.shape, dtype = self._array.shape, self._array.dtype
        self.dtype: np.dtype[Any] = np.dtype(dtype).newbyteorder("=")
        if not all(self.shape):
            raise ArgumentError(f"{self.name} has shape {self.shape}, and so no voxels")

    @property
    def paths(self) -> tuple[Path, ...]:
        """The files that it comes from, unless any of it is an array."""
        return (self._source.path,) if self._source else ()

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
            return self._files.voxels(self._unchanged(self._source))

    def _unchanged(self, source: Source) -> Source:
        """Reading a mapping past the end of a file that has shrunk would end the process."""
        if stamp(source.path) != self._stamp:
            raise ArgumentError("it has changed since its header was read; make a new loader")
        return source

    def decoded(self) -> NDArray[Any]:
        """All voxels in a new array, without keeping the file or its decoded form."""
        if self._source is None:
            return self.slab(0, self.shape[1])
        with self._named():
            return self._unchanged(self._source).read_box(WHOLE)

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

    def _slabs(self) -> Iterator[NDArray[Any]]:
        channels, depth, height, width = self.shape
        step = max(_SLAB_VOXELS // (channels * height * width), 1)
        return (self.slab(start, min(start + step, depth)) for start in range(0, depth, step))

    def minima(self) -> Floats:
        """The lowest value of each channel, apart from NaN."""
        lowest = [np.fmin.reduce(slab, (1, 2, 3)) for slab in self._slabs()]
        minima: Floats = np.fmin.reduce(lowest).astype(np.float64)
        return minima

    def statistics(self, nonzero: bool) -> Floats:
        """(2, C): the means, and the deviations, with infinity for a constant channel."""
        count, mean, squares = np.zeros((3, self.shape[0]))
        for slab in self._slabs():
            for c, plane in enumerate(slab):
                values = (plane[plane != 0] if nonzero else plane).astype(np.float64).ravel()
                if not np.isfinite(values).all():
                    raise ArgumentError(
                        f"{self.name} holds NaN or infinity, so Normalize has no statistics; "
                        "begin the pipeline with Pointwise(np.nan_to_num)"
                    )
                if size := len(values):
                    own = values[0] + (values - values[0]).mean()  # exact if they are all alike
                    share, gap = size / (count[c] + size), own - mean[c]
                    squares[c] += np.square(values - own).sum() + gap**2 * count[c] * share
                    mean[c] += gap * share
                    count[c] += size
        return np.stack([mean, np.where(squares > 0, np.sqrt(squares / count.clip(1)), np.inf)])


class PreparedScan(Scan):
    """A volume that steps have made of a case. `voxels` maps it from the store."""

    def __init__(
        self, name: str, shape: tuple[int, ...], dtype: Any, voxels: Callable[[], Any]
    ) -> None:
        self.name, self.shape, self.dtype, self._voxels = name, shape, dtype, voxels

    def open(self) -> Any:
        return self._voxels()


class JoinedScan(Scan):
    """Several scans on one grid, whose channels follow each other."""

    def __init__(self, parts: list[Scan]) -> None:
        check_one_grid(parts)
        self._parts, self.name = parts, " + ".join(part.name for part in parts)
        self.placed = next((part.placed for part in parts if part.placed), None)
        self.shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
        self.dtype = np.result_type(*(part.dtype for part in parts))

    @property
    def paths(self) -> tuple[Path, ...]:
        each = [part.paths for part in self._parts]
        return sum(each, ()) if all(each) else ()

    def open(self) -> None:
        for part in self._parts:
            part.open()

    def decoded(self) -> NDArray[Any]:
        return np.concatenate([part.decoded() for part in self._parts], dtype=self.dtype)

    def read(self, box: Box, out: NDArray[Any]) -> None:
        for part in self._parts:
            own, out = np.split(out, part.shape[:1])
            part.read(
                box, read := own if part.dtype == own.dtype else np.empty_like(own, part.dtype)
            )
            if read is not own:
                own[...] = read


def open_scan(value: Any, argument: str, label: bool, files: Files) -> Scan:
    if not isinstance(value, list | tuple):
        return Scan(value, argument, label, files)
    if not value:
        raise ArgumentError(f"{argument} is an empty list; expected a file for each channel")
    return JoinedScan([Scan(one, f"{argument}[{n}]", label, files) for n, one in enumerate(value)])


def check_one_grid(scans: list[Scan]) -> None:
    first, *rest = scans
    for scan in rest:
        if scan.shape[1:] != first.shape[1:]:
            raise ArgumentError(
                f"{scan.name} measures {scan.shape[1:]}, and {first.name} {first.shape[1:]}; "
                "they must lie on the same grid"
            )
    placed = [scan.placed for scan in scans if scan.placed]
    for other in placed[1:]:
        check_same_grid(placed[0], other)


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
