"""Datasets in HDF5 files, through h5py."""

import functools
import json
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from rpp3d.geometry.parameters import Ints
from rpp3d.io.space import millimetres, named_axes, plain_axes, upright
from rpp3d.io.stored import Access, Array, Block, Index, Stored, only_volume, touched_chunks
from rpp3d.optional import need

NAME, SUFFIXES, READ_ONLY = "HDF5", (), (".h5", ".hdf5", ".hdf", ".he5")


def describe(path: Path, member: str = "") -> Stored:
    h5py = need("h5py")
    with h5py.File(path, "r") as file:
        if (node := file.get(member or "/")) is None:
            raise ValueError(f"it has no {member}; its volumes are {_volumes(file)[:20]}")
        if not isinstance(node, h5py.Dataset):
            node = node[only_volume(_volumes(node), path / member)]
        stored, name = of_dataset(node), node.name
        holder = Path(node.file.filename)  # which is another file behind an external link
        offset = node.id.get_offset()
        if offset is not None and node.id.get_storage_size() and _has_numpys_type(node):
            return Block(holder, offset, node.shape, node.dtype).stored(stored.axes, stored.affine)
    fetch = functools.partial(_fetch, holder, name)
    written = functools.partial(_written_in, holder, name)
    return stored._replace(fetch=fetch, written=written, files=(holder,))


def of_dataset(dataset: Any) -> Stored:
    """A dataset in a file that is open, and stays so."""
    _load_filters(dataset)
    fetch, written = functools.partial(_read, dataset), functools.partial(_written, dataset)
    stored = Stored(dataset.shape, _axes(dataset), dataset.dtype, None, fetch, Access.CHUNKS)
    if len(sizes := np.ravel(dataset.attrs.get("element_size_um", ()))) == 3:  # Fiji's, as z, y, x
        stored = stored._replace(affine=upright([n * millimetres("um") for n in sizes[::-1]]))
    return stored._replace(chunks=dataset.chunks, written=written)


def _has_numpys_type(dataset: Any) -> bool:
    """Whether the file has each value as NumPy lays it out."""
    return bool(dataset.id.get_type() == need("h5py").h5t.py_create(dataset.dtype, logical=True))


def _volumes(group: Any) -> list[str]:
    names: list[str] = []
    group.visititems(lambda name, own: names.append(name) if _is_volume(own) else None)
    return names


def _is_volume(node: Any) -> bool:
    return len(getattr(node, "shape", None) or ()) >= 3


def _axes(dataset: Any) -> str:
    names = [dimension.label for dimension in dataset.dims]
    if "axistags" in dataset.attrs:  # of ilastik
        names = [axis["key"] for axis in json.loads(dataset.attrs["axistags"])["axes"]]
    axes = named_axes(names)
    return axes if "W" in axes else plain_axes(dataset.shape)


def _filters(dataset: Any) -> list[int]:
    listed = dataset.id.get_create_plist()
    return [listed.get_filter(n)[0] for n in range(listed.get_nfilters())]


def _load_filters(dataset: Any) -> None:
    if not all(map(need("h5py").h5z.filter_avail, _filters(dataset))):
        need("hdf5plugin")


def _fetch(path: Path, name: str, index: Index) -> Array:
    with need("h5py").File(path, "r") as file:
        _load_filters(dataset := file[name])
        return _read(dataset, index)


def _read(dataset: Any, index: Index) -> Array:
    """Chunks under gzip are inflated here, as h5py lets only one thread work at a time."""
    codes, filters = need("h5py").h5z, _filters(dataset)
    known = [codes.FILTER_DEFLATE], [codes.FILTER_SHUFFLE, codes.FILTER_DEFLATE]
    if filters not in known or not _has_numpys_type(dataset):
        return np.asarray(dataset[index])
    chunks, dtype = dataset.chunks, dataset.dtype
    voxels = np.empty([part.stop - part.start for part in index], dtype)
    for place, source, target in touched_chunks(index, chunks):
        try:
            skipped, packed = dataset.id.read_direct_chunk(tuple(np.multiply(place, chunks)))
        except (OSError, RuntimeError):  # it was never written, or h5py will say what is wrong
            skipped = True
        if skipped:
            parts = zip(index, target, strict=True)
            voxels[target] = dataset[
                *(slice(s.start + t.start, s.start + t.stop) for s, t in parts)
            ]
            continue
        size = math.prod(chunks) * dtype.itemsize
        data = np.frombuffer(zlib.decompress(packed, bufsize=size), np.uint8)
        if len(filters) > 1:  # shuffled: the first bytes of all values, then the second, and so on
            data = np.stack(np.split(data, dtype.itemsize), axis=1)
        voxels[target] = data.view(dtype).reshape(chunks)[source]
    return voxels


def _written_in(path: Path, name: str) -> Ints | None:
    with need("h5py").File(path, "r") as file:
        return _written(file[name])


def _written(dataset: Any) -> Ints | None:
    if not (chunks := dataset.chunks):
        return None
    count = math.prod(-(-n // chunk) for n, chunk in zip(dataset.shape, chunks, strict=True))
    if dataset.id.get_num_chunks() == count:
        return None
    offsets: list[tuple[int, ...]] = []
    dataset.id.chunk_iter(lambda chunk: offsets.append(chunk.chunk_offset))
    starts = np.array(offsets, np.int64).reshape(-1, len(chunks))
    return np.stack([starts, starts + chunks], axis=1)
