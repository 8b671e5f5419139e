"""Zarr arrays and OME-Zarr images in a local folder, through zarr."""

import functools
import itertools
import json
import math
import os
import re
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from rpp3d.geometry.parameters import Ints
from rpp3d.io import ome_zarr
from rpp3d.io.changes import Piece, PieceFiles
from rpp3d.io.space import named_axes, plain_axes
from rpp3d.io.stored import Access, Array, Index, Stored, only_volume, pyramid_level
from rpp3d.optional import need

NAME, SUFFIXES = "Zarr", (".zarr", ".ome.zarr")

_METADATA = ("zarr.json", ".zarray", ".zgroup", ".zattrs")
_CHUNK_NAME = re.compile(r"(c[./])?[0-9]+([./][0-9]+)*")
_MAX_DEPTH = 8  # of groups within groups; links can make a circle
WRITTEN_CHUNK, _WRITERS = 64, 8
_MAX_CHUNKS = 1 << 22
# A file may name any codec that is installed, and one of those is pickle.
_CODECS = {
    *("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd", "pcodec", "zfpy"),
    *("astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize", "shuffle"),
    *("bytes", "transpose", "sharding_indexed", "adler32", "crc32", "crc32c", "fletcher32"),
}


def is_zarr(folder: Path) -> bool:
    return bool(_metadata_files(folder))


def _metadata_files(folder: Path) -> tuple[Path, ...]:
    return tuple(folder / name for name in _METADATA if (folder / name).is_file())


def describe(path: Path, level: int = 0) -> Stored:
    """An array, an image, or a group that holds just one of those."""
    if not is_zarr(path):
        raise ValueError("it is neither a Zarr array nor an OME-Zarr image")
    if not _is_volume(path):
        path /= only_volume(list(_volumes(path, 0)), path)
    if image := ome_zarr.image_of(attributes := _attributes(path)):
        dataset = pyramid_level(image["datasets"], level)
        within = Path(dataset["path"])
        if within.is_absolute() or ".." in within.parts:
            raise ValueError(f"its level {within} is not within its folder")
        array = _open(path / within)
        axes, affine = ome_zarr.geometry(attributes, image, dataset, array.ndim)
        stored, own = of_array(array, axes), _metadata_files(path)
        return stored._replace(affine=affine, files=(*stored.files, *own))
    for group in path.resolve().parents[:_MAX_DEPTH]:  # a level has its geometry from its image
        if is_zarr(group) and (image := ome_zarr.image_of(_attributes(group))):
            paths = [(group / dataset["path"]).resolve() for dataset in image["datasets"]]
            if path.resolve() in paths and not level:
                return describe(group, paths.index(path.resolve()))
    return of_array(pyramid_level([_open(path)], level))


def of_array(array: Any, axes: str = "") -> Stored:
    """An array that is open, in any store."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    axes = axes or named_axes([*map(str, names or ())])
    axes = axes if "W" in axes else plain_axes(array.shape)
    fetch = functools.partial(_fetch, array)
    stored = Stored(array.shape, axes, np.dtype(array.dtype), None, fetch, Access.CHUNKS)
    if not (folder := folder_of(array)):
        return stored._replace(chunks=array.chunks)
    pieces = _ChunkFiles(folder, array)
    return stored._replace(
        chunks=array.chunks, written=pieces.written, files=_metadata_files(folder), pieces=pieces
    )


def folder_of(value: Any) -> Path | None:
    """The folder of a value that is an open array in a local store."""
    zarr = sys.modules.get("zarr")
    if zarr and isinstance(value, zarr.Array) and isinstance(value.store, zarr.storage.LocalStore):
        return Path(value.store.root, value.path).absolute()
    return None


class _ChunkFiles(PieceFiles):
    """The files of an array's chunks, or of its shards."""

    def __init__(self, folder: Path, array: Any) -> None:
        super().__init__(array.shape, array.shards or array.chunks)
        self._folder, self._metadata = str(folder), array.metadata

    def path(self, piece: Piece) -> str:
        return f"{self._folder}/{self._metadata.encode_chunk_key(piece)}"

    def present(self) -> Iterator[Piece]:
        for folder, inner, names in os.walk(self._folder, onerror=_raise, followlinks=True):
            within = f"{folder}/"[len(self._folder) + 1 :]
            if within.count("/") >= len(self.grid):
                inner.clear()
            for key in (within + name for name in names):
                if _CHUNK_NAME.fullmatch(key):
                    piece = tuple(map(int, re.findall("[0-9]+", key)))
                    yield from [piece] * (len(piece) == len(self.grid))

    def written(self) -> Ints:
        places = np.fromiter(itertools.chain.from_iterable(self.present()), np.int64)
        starts = places.reshape(-1, len(self.grid)) * self.piece_shape
        return np.stack([starts, starts + self.piece_shape], axis=1)


def _raise(error: OSError) -> None:
    raise error


def _open(path: Path) -> Any:
    zarr = need("zarr", "zarr>=3")
    version, header = _header(path)
    if "shape" not in header:
        raise ValueError(f"its array {path.name} is missing")
    if refused := set(_codecs(header)) - _CODECS:
        raise ValueError(
            f"it needs the codec {min(refused)}, which is never run; store it with zstd or blosc"
        )
    store = zarr.storage.LocalStore(path, read_only=True)
    return zarr.open_array(store, mode="r", zarr_format=version)


def _header(path: Path) -> tuple[int, dict[str, Any]]:
    return (3, header) if (header := _json(path / "zarr.json")) else (2, _json(path / ".zarray"))


def _attributes(path: Path) -> dict[str, Any]:
    return _json(path / "zarr.json").get("attributes") or _json(path / ".zattrs")


def _is_volume(path: Path) -> bool:
    return "shape" in _header(path)[1] or bool(ome_zarr.image_of(_attributes(path)))


def _members(group: Path) -> list[Path]:
    return [path for path in sorted(group.iterdir()) if path.is_dir() and is_zarr(path)]


def _volumes(group: Path, depth: int) -> Iterator[str]:
    """The images, and the arrays of three axes or more, that lie anywhere in a group."""
    for path in _members(group) if depth < _MAX_DEPTH else ():
        if not _is_volume(path):
            yield from (f"{path.name}/{name}" for name in _volumes(path, depth + 1))
        elif len(_header(path)[1].get("shape", "DHW")) >= 3:
            yield path.name


def check_replaceable(path: Path) -> None:
    """Writing replaces one volume, and never a folder that holds more."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not _is_volume(path):
        raise ValueError("it exists, and is no Zarr array or OME-Zarr image; remove it first")
    if image := ome_zarr.image_of(_attributes(path)):
        levels = {Path(dataset["path"]).parts[0] for dataset in image["datasets"]}
        if others := {own.name for own in path.iterdir() if own.is_dir()} - levels:
            raise ValueError(f"it also holds {min(others)}, which would be lost; remove it first")


def create(path: Path, shape: tuple[int, ...], dtype: Any, affine: Array) -> Any:
    """The array, not yet written, of a new OME-Zarr image with the axes C, D, H, W."""
    zarr, attributes = need("zarr", "zarr>=3"), ome_zarr.attributes_for(affine, "0")
    group = zarr.create_group(zarr.storage.LocalStore(path), zarr_format=3, attributes=attributes)
    return group.create_array(
        "0",
        shape=shape,
        dtype=dtype,
        chunks=(1, *(min(size, WRITTEN_CHUNK) for size in shape[1:])),
        compressors=zarr.codecs.ZstdCodec(level=1, checksum=True),
        dimension_names=tuple("czyx"),
    )


def write(path: Path, data: Array, affine: Array) -> None:
    write_box(create(path, data.shape, data.dtype, affine), (0, 0, 0, 0), data)


def write_box(array: Any, start: tuple[int, ...], data: Array) -> None:
    """Goes chunk by chunk: when one chunk of a larger write fails, zarr still writes the others."""
    spans = (
        itertools.pairwise([0, *range(chunk - first % chunk, size, chunk), size])
        for first, size, chunk in zip(start, data.shape, array.chunks, strict=True)
    )

    def write_chunk(part: tuple[tuple[int, int], ...]) -> None:
        box = tuple(slice(at + low, at + high) for at, (low, high) in zip(start, part, strict=True))
        array.set_basic_selection(box, data[tuple(slice(*ends) for ends in part)])

    with ThreadPoolExecutor(_WRITERS) as pool:
        list(pool.map(write_chunk, itertools.product(*spans)))


def _fetch(array: Any, index: Index) -> Array:
    """Zarr starts a task for each chunk, even one that was never written."""
    count = math.prod(
        -(-part.indices(size)[1] // chunk) - part.indices(size)[0] // chunk
        for part, size, chunk in zip(index, array.shape, array.chunks, strict=True)
    )
    if count > _MAX_CHUNKS:
        raise ValueError(
            f"the read spans {count} chunks; the limit is {_MAX_CHUNKS}, so store larger ones"
        )
    return np.asarray(array[index])


def _json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.is_file() else {}


def _codecs(header: dict[str, Any]) -> Iterator[str]:
    for field in ("compressor", "filters", "codecs", "index_codecs"):
        found = header.get(field) or []
        for codec in found if isinstance(found, list) else [found]:
            if not isinstance(codec, dict):
                codec = {"name": codec}
            for part in (codec, codec.get("configuration", {})):
                yield from (
                    str(part[key]).removeprefix("numcodecs.")
                    for key in ("id", "name")
                    if key in part
                )
                yield from _codecs(part)
