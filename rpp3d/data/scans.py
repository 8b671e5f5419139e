"""One volume of a case, of which boxes can be read, whatever holds it."""

import abc
import contextlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rpp3d.arrays.inspection import inspect
from rpp3d.arrays.volume import Volume
from rpp3d.data.store import Entry, Files
from rpp3d.errors import ArgumentError, ArgumentTypeError, Error
from rpp3d.geometry.blocks import Box, box_of
from rpp3d.geometry.dtypes import as_dtype
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.io import objects
from rpp3d.io.formats import local_path, naming
from rpp3d.io.source import WHOLE, Source, open_source
from rpp3d.io.stored import Access, Array
from rpp3d.memory import check_memory

MOST_STORED_BYTES = 1 << 30  # of a volume that could also be read in boxes, only more slowly


class Scan(abc.ABC):
    """A (C, D, H, W) volume on the host or on disk."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    affine: Floats | None = None  # if it says where its voxels lie
    sources: tuple[Source, ...] = ()  # the files that it comes from, unless any of it has none
    variant = ""  # tells it from other volumes that come from those
    chunks: tuple[int, ...] | None = None  # the D, H and W of what is decoded as one

    @abc.abstractmethod
    def read(self, box: Box, out: Array) -> None: ...

    def open(self) -> Array | None:
        """Does what has to be done only once, and gives all voxels if they need no reading."""
        return None

    def check_unchanged(self) -> None:  # noqa: B027
        """Raises if its files are no longer those whose headers were read."""

    def written(self) -> Ints | None:
        """Gives (K, 2, 3) starts and ends, outside of which all voxels are alike, if known."""
        return None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def whole_box(self) -> Box:
        return box_of((0, 0, 0), self.shape[1:])

    def copy(self, box: Box) -> Array:
        """The voxels of a box, in a new array."""
        shape = (self.shape[0], *(part.stop - part.start for part in box))
        check_memory(math.prod(shape) * self.dtype.itemsize, f"{shape} voxels of {self.name}")
        self.read(box, out := np.empty(shape, self.dtype))
        return out

    def view(self, box: Box) -> Array:
        """The voxels of a box, which are copied only if they must be."""
        voxels = self.open()
        return self.copy(box) if voxels is None or not voxels.dtype.isnative else voxels[:, *box]

    def decoded(self) -> Array:
        """All voxels in a new array, without storing them on the way."""
        return self.copy(self.whole_box)


class ArrayScan(Scan):
    """The user's array, or one that steps have made of a case. `voxels` gives or maps it."""

    def __init__(
        self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any], voxels: Callable[[], Array]
    ) -> None:
        self.name, self.shape, self.dtype, self._voxels = name, shape, dtype, voxels

    def open(self) -> Array:
        return self._voxels()

    def read(self, box: Box, out: Array) -> None:
        out[...] = self._voxels()[:, *box]


class SourceScan(Scan):
    """A file, or an object that reads its voxels when it is sliced."""

    def __init__(self, source: Source, files: Files) -> None:
        self._source, self._files = source, files
        self.name, self.shape, self.dtype = source.name, source.shape, source.dtype
        self.affine = source.affine if source.has_affine else None
        self.sources = (source,) if source.stored.files else ()
        access = source.stored.access
        is_small = self.nbytes <= MOST_STORED_BYTES
        self._is_stored = access is Access.WHOLE or (access is Access.PLANES and is_small)
        self.chunks = None if self._is_stored else source.chunks

    @contextlib.contextmanager
    def _unchanged(self, box: Box | None = None) -> Iterator[None]:
        """Reading a mapping past the end of a file that has shrunk would end the process."""
        try:
            self._source.check_unchanged(box)
            yield
        except Error as error:
            if Path(self.name).name in str(error):
                raise
            raise type(error)(f"{self.name}: {error}") from None
        except Exception as error:
            raise ArgumentError(f"cannot load {self.name}: {error!r}") from error

    def check_unchanged(self) -> None:
        self._source.check_unchanged()

    def open(self) -> Array | None:
        with self._unchanged():
            voxels: Array | None = self._files.volume(self._source, self._map)
        return voxels

    def _map(self) -> Array | None:
        """A source maps its file for each box, and faulting pages in costs more than the copy."""
        if not self._is_stored:
            return self._source.mapped()
        entry = Entry(self.sources, "label" if self._source.label else "image")
        return self._files.store.get(entry, self.decoded)

    def read(self, box: Box, out: Array) -> None:
        if (voxels := self.open()) is not None:
            out[...] = voxels[:, *box]
            return
        with self._unchanged(box):
            self._source.read_box(box, out)

    def decoded(self) -> Array:
        with self._unchanged():
            voxels = self._source.read_box(WHOLE)
            self._source.check_unchanged()  # or the store would keep a mixture under the old name
        return voxels

    def written(self) -> Ints | None:
        return self._source.written()


class JoinedScan(Scan):
    """Several scans on one grid, whose channels follow each other."""

    def __init__(self, parts: Sequence[Scan]) -> None:
        self._parts, self.name = parts, " + ".join(part.name for part in parts)
        self.shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
        self.dtype = np.result_type(*(part.dtype for part in parts))
        self.affine = next((part.affine for part in parts if part.affine is not None), None)
        self.sources, self.chunks = sources_of(parts), chunks_of(parts)
        self.variant = "".join(f"{n}{own.variant}" for n, own in enumerate(parts) if own.variant)

    def open(self) -> None:
        for part in self._parts:
            part.open()

    def decoded(self) -> Array:
        return np.concatenate([part.decoded() for part in self._parts], dtype=self.dtype)

    def read(self, box: Box, out: Array) -> None:
        for part in self._parts:
            own, out = np.split(out, part.shape[:1])
            if part.dtype == own.dtype:
                part.read(box, own)
            else:
                own[...] = part.view(box)

    def written(self) -> Ints | None:
        return written_of(self._parts)


def sources_of(scans: Sequence[Scan]) -> tuple[Source, ...]:
    each = [scan.sources for scan in scans]
    return sum(each, ()) if all(each) else ()


def chunks_of(scans: Sequence[Scan]) -> tuple[int, ...] | None:
    known = [scan.chunks for scan in scans if scan.chunks]
    return tuple(np.max(known, axis=0).tolist()) if known else None


def written_of(scans: Sequence[Scan]) -> Ints | None:
    each = []
    for scan in scans:
        if (boxes := scan.written()) is None:
            return None
        each.append(boxes)
    return np.concatenate(each)


def open_scan(value: Any, argument: str, label: bool, files: Files, folder: str) -> Scan:
    """The scan for a path from `folder`, a Source, a Volume, or anything that can be sliced."""
    if isinstance(value, str | os.PathLike):
        path = local_path(value) if folder == os.getcwd() else folder / local_path(value)
        return SourceScan(open_source(path, label=label), files)
    if isinstance(value, Source):
        return SourceScan(value.as_label() if label else value, files)
    data = value.data if isinstance(value, Volume) else value
    is_array = isinstance(data, np.ndarray) or hasattr(data, "__dlpack__")
    if objects.is_sliceable(data) and not is_array:
        with naming("read", argument):
            return SourceScan(Source(argument, objects.describe(data), label), files)
    array = _on_host(data, argument)
    scan = ArrayScan(argument, array.shape, array.dtype.newbyteorder("="), lambda: array)
    scan.affine = value.affine if isinstance(value, Volume) else None
    return scan


def _on_host(value: Any, argument: str) -> Array:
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
    if not all(shape):
        raise ArgumentError(f"{argument} has shape {tuple(shape)}, and so no voxels")
    return np.asarray(value if len(shape) == 4 else value[None])
