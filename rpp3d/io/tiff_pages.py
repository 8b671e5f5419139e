"""Reads a box of a TIFF's pages, and decodes only the tiles or strips that it touches."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np

from rpp3d.io.stored import Access, Array, Block, Index, Stored, check_holds, touched_chunks
from rpp3d.optional import need


def open_tiff(path: Path) -> Any:
    """Files that an OME description names are never opened."""
    return need("tifffile").TiffFile(path, _multifile=False)


def describe_pages(
    path: Path, file: Any, pages: list[Any], shape: tuple[int, ...], axes: str
) -> Stored:
    """The array of this shape that the pages fill, one after the other."""
    for page in pages:
        if page is None or len(page.dataoffsets) < math.prod(page.keyframe.chunked):
            raise ValueError("it is truncated or damaged, or part of the stack is in another file")
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        check_holds(max(ends), file.filehandle.size)
    first = pages[0].keyframe
    # Each axis of a page that is longer than 1, with the array's axis that it is.
    own, longer = ([k for k, n in enumerate(sizes) if n > 1] for sizes in (first.shaped, shape))
    pairs = dict(zip(reversed(own), reversed(longer), strict=False))
    is_regular = [shape[pairs.get(k, 0)] for k in own] == [first.shaped[k] for k in own]
    if not is_regular or len({page.keyframe.hash for page in pages}) > 1:
        whole = functools.partial(_decode_all, path, [page.offset for page in pages], shape)
        return Stored(shape, axes, first.dtype, None, whole, Access.WHOLE)
    reader = _Segments(path, pages, shape, pairs, first.dtype.newbyteorder(file.byteorder))
    by_axis = {axis: reader.segment[k] for k, axis in pairs.items()}
    chunks = tuple(by_axis.get(axis, 1) for axis in range(len(shape)))
    access = Access.CHUNKS if first.is_tiled or reader.is_plain else Access.PLANES
    return Stored(shape, axes, first.dtype, None, reader.fetch, access, chunks=chunks)


def _page_at(file: Any, offset: int) -> Any:
    """The pages of a pyramid's coarser levels have no number by which to find them."""
    file.filehandle.seek(offset)
    return need("tifffile").TiffPage(file, 0)


def _decode_all(path: Path, offsets: list[int], shape: tuple[int, ...], index: Index) -> Array:
    with open_tiff(path) as file:
        return np.stack([_page_at(file, at).asarray() for at in offsets]).reshape(shape)[index]


class _Segments:
    """Pages with one layout, whose axes are planes of samples, depth, rows, columns, samples."""

    def __init__(
        self,
        path: Path,
        pages: list[Any],
        shape: tuple[int, ...],
        pairs: dict[int, int],
        dtype: np.dtype[Any],
    ) -> None:
        first = pages[0].keyframe
        self._path, self._pairs, self._dtype, self._page = path, pairs, dtype, first.shaped
        self._offsets = np.array([page.dataoffsets for page in pages], np.int64)
        self._counts = np.array([page.databytecounts for page in pages], np.int64)
        self._tables = [page.jpegtables for page in pages]
        self._first_at, self._blank = first.offset, first.nodata
        outer = [1 if axis in pairs.values() else n for axis, n in enumerate(shape)]
        self._numbers = np.arange(len(pages)).reshape(outer)
        rows = (1, min(first.rowsperstrip, first.imagelength), first.imagewidth)
        tile = (first.tiledepth, first.tilelength, first.tilewidth)
        self.segment = (1, *(tile if first.is_tiled else rows), self._page[4])
        follow = np.diff(self._offsets) == self._counts[:, :-1]
        self.is_plain = bool(first.is_final and follow.all())

    @functools.cached_property
    def _decode(self) -> Any:
        """tifffile's decoder for this layout, which needs no open file."""
        with open_tiff(self._path) as file:
            return _page_at(file, self._first_at).decode

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_decode"}

    def fetch(self, index: Index) -> Array:
        inner = self._pairs.values()
        numbers = self._numbers[*(slice(None) if k in inner else s for k, s in enumerate(index))]
        box = tuple(index[self._pairs[k]] if k in self._pairs else slice(0, 1) for k in range(5))
        voxels = np.empty((numbers.size, *(s.stop - s.start for s in box)), self._dtype.name)
        with self._path.open("rb", buffering=0) as file:
            for number, out in zip(numbers.flat, voxels, strict=True):
                if self.is_plain:
                    start = int(self._offsets[number, 0])
                    out[...] = Block(self._path, start, self._page, self._dtype).fetch(box)
                else:
                    self._read_page(file, int(number), box, out)
        return voxels.reshape([s.stop - s.start for s in index])

    def _read_page(self, file: Any, page: int, box: Index, out: Array) -> None:
        grid = [-(-n // size) for n, size in zip(self._page, self.segment, strict=True)]
        for place, source, target in touched_chunks(box, self.segment):
            number = int(np.ravel_multi_index(place, grid))
            if not (count := self._counts[page, number]):  # a tile that was never written
                out[*target] = self._blank
                continue
            file.seek(self._offsets[page, number])
            values = self._decode(file.read(count), number, jpegtables=self._tables[page])[0]
            out[*target] = values[None][*source]
