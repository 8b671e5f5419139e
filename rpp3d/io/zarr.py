"""Zarr arrays, and the finest level of an OME-Zarr image, in a local folder."""

import functools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rpp3d.io.space import millimetres, named_axes, plain_axes, upright
from rpp3d.io.stored import Array, Index, Stored
from rpp3d.optional import need

NAME, SUFFIXES, READ_ONLY = "Zarr", (), (".zarr", ".ome.zarr")

_MAX_CHUNKS = 1 << 22
# A file may name any codec that is installed, and one of those is pickle.
_CODECS = {
    *("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd", "pcodec", "zfpy"),
    *("astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize", "shuffle"),
    *("bytes", "transpose", "sharding_indexed", "adler32", "crc32", "crc32c", "fletcher32"),
}


def describe(path: Path) -> Stored:
    zarr = need("zarr", "zarr>=3")
    said = _json(path / "zarr.json").get("attributes") or _json(path / ".zattrs")
    image = (said.get("ome", said).get("multiscales") or [None])[0]
    if image:
        level = Path(image["datasets"][0]["path"])
        if level.is_absolute() or ".." in level.parts:
            raise ValueError(f"its level {level} is not within its folder")
        path /= level
    version, header = 3, _json(path / "zarr.json")
    if not header:
        version, header = 2, _json(path / ".zarray")
    if "shape" not in header:
        raise ValueError("it is neither a Zarr array nor an OME-Zarr image")
    if refused := set(_codecs(header)) - _CODECS:
        raise ValueError(
            f"it needs the codec {min(refused)}, which is never run; store it with zstd or blosc"
        )
    store = zarr.storage.LocalStore(path, read_only=True)
    array = zarr.open_array(store, mode="r", zarr_format=version)
    axes, affine = _geometry(image) if image else (named_axes(_names(header, said)), None)
    if "W" not in axes:
        axes = plain_axes(array.shape)
    return Stored(
        array.shape, axes, np.dtype(array.dtype), affine, functools.partial(_fetch, array), True
    )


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


def _names(header: dict[str, Any], said: dict[str, Any]) -> list[str]:
    return [*map(str, header.get("dimension_names") or said.get("_ARRAY_DIMENSIONS") or ())]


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


def _geometry(image: dict[str, Any]) -> tuple[str, Array | None]:
    listed = [
        axis if isinstance(axis, dict) else {"name": axis} for axis in image.get("axes", "tczyx")
    ]
    axes = named_axes([axis["name"] for axis in listed])
    steps = [
        step
        for owner in (image["datasets"][0], image)
        for step in owner.get("coordinateTransformations", ())
    ]
    if not steps:
        return axes, None
    scale, shift = np.ones(len(axes)), np.zeros(len(axes))
    for step in steps:
        scale *= step.get("scale", 1)
        shift = shift * step.get("scale", 1) + step.get("translation", 0)
    units = [millimetres(axis.get("unit")) for axis in listed]
    spacing, origin = (dict(zip(axes, part * units, strict=True)) for part in (scale, shift))
    return axes, upright([spacing.get(a, 1) for a in "WHD"], [origin.get(a, 0) for a in "WHD"])
