"""TIFF stacks, through tifffile: plain, ImageJ and OME. The first series is the volume."""

import functools
import math
import struct
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from rpp3d.io.space import millimetres, named_axes, plain_axes, upright
from rpp3d.io.stored import DEFLATE_RATIO, Array, Block, Index, Stored, check_holds, widened
from rpp3d.optional import need

NAME, SUFFIXES = "TIFF", (".tif", ".tiff", ".ome.tif", ".ome.tiff")

_IMAGEJ = ("uint8", "uint16", "int16", "float32")
_OME = ("uint8", "int16", "int32", "uint16", "uint32", "int8", "float32", "float64")
_MAX_PLANES = 1 << 22  # or one for each byte of the file
# The most bytes that one stored byte can stand for: raw, LZW, deflate (twice) and PackBits.
_RATIOS = {1: 1, 5: 4096, 8: DEFLATE_RATIO, 32946: DEFLATE_RATIO, 32773: 64}


def _open(path: Path, flags: dict[str, bool]) -> Any:
    return need("tifffile").TiffFile(path, _multifile=False, **flags)


def describe(path: Path) -> Stored:
    with _open(path, {}) as file:
        _check_chain(file)
        _check_description(file)
        if file.is_ome:
            _check_planes(file)
        # A stack that was written plane by plane has a series for each.
        is_split = file.is_shaped and len(file.series) > 1 and file.series[0].ndim == 2
        if not is_split:
            return _describe(path, file, {})
    with _open(path, flags := {"is_shaped": False}) as file:
        return _describe(path, file, flags)


def _describe(path: Path, file: Any, flags: dict[str, bool]) -> Stored:
    series = file.series[0]
    _check_series(file, series)
    shape, axes, affine = tuple(series.shape), _axes(file, series), _affine(file)
    if series.dataoffset is not None:
        dtype = series.dtype.newbyteorder(file.byteorder)
        return Block(path, series.dataoffset, shape, dtype).stored(axes, affine)
    for page in series:
        if page is None or len(page.dataoffsets) < math.prod(series.keyframe.chunked):
            raise ValueError("it is truncated or damaged, or part of the stack is in another file")
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        check_holds(max(ends), file.filehandle.size)
    return Stored(shape, axes, series.dtype, affine, functools.partial(_decode, path, flags), False)


def _decode(path: Path, flags: dict[str, bool], index: Index) -> Array:
    with _open(path, flags) as file:
        return np.asarray(file.series[0].asarray())[index]


def _check_chain(file: Any) -> None:
    """tifffile stops at a broken link between pages, and gives those before it."""
    if len(file.pages):
        file.filehandle.seek(file.pages.next_page_offset)
        link = file.filehandle.read(file.tiff.offsetsize)
        if link == struct.pack(file.tiff.offsetformat, 0):
            return
    raise ValueError("it is truncated or damaged: its list of pages breaks off")


def _check_description(file: Any) -> None:
    """OME's description ends the file, and tifffile drops a tag whose value is cut off."""
    page, tiff = file.pages.first, file.tiff
    file.filehandle.seek(page.offset)
    (count,) = struct.unpack(tiff.tagnoformat, file.filehandle.read(tiff.tagnosize))
    if len(page.tags) < count and not page.description:
        raise ValueError("it is truncated or damaged: its description cannot be read")


def _check_planes(file: Any) -> None:
    """tifffile lists every plane that an OME description names, in this file or in others."""
    count = 0
    for pixels in _ome_pixels(file):
        planes = math.prod(max(int(pixels.get(f"Size{axis}", 1)), 1) for axis in "ZCT")
        runs = pixels.iterfind("{*}TiffData")
        count += max([planes, *(int(r.get("PlaneCount", r.get("NumPlanes", 0))) for r in runs)])
    if count > (most := max(_MAX_PLANES, file.filehandle.size)):
        raise ValueError(f"its description promises {count} planes; the limit is {most}")


def _ome_pixels(file: Any) -> list[ElementTree.Element]:
    return ElementTree.fromstring(file.ome_metadata).findall(".//{*}Pixels")


def _check_series(file: Any, series: Any) -> None:
    """tifffile falls back on the pages that it finds if they do not match the description."""
    page, promised = series.keyframe, series.size
    if file.is_shaped and file.shaped_metadata:
        promised = math.prod(file.shaped_metadata[0]["shape"])
    elif file.is_imagej:
        said = file.imagej_metadata
        planes = math.prod(said.get(name, 1) for name in ("slices", "frames"))
        promised = max(planes, said.get("images", 1)) * page.imagelength * page.imagewidth
    check_holds(promised * series.dtype.itemsize, series.nbytes)
    if ratio := _RATIOS.get(page.compression):
        check_holds(
            series.size * int(np.min(page.bitspersample)) // 8, ratio * file.filehandle.size
        )


def _axes(file: Any, series: Any) -> str:
    names, shape = series.axes, series.shape
    is_bare = file.is_shaped and not any("axes" in said for said in file.shaped_metadata or ())
    if is_bare and (len(shape) == 3 or (len(shape) == 4 and names[-1] != "S")):
        return plain_axes(shape)  # a saved array, in which tifffile takes an axis of 3 for colours
    for name in "QIT":  # unnamed, pages, time
        if "Z" not in names and name in names:
            names = "Z".join(names.rsplit(name, 1))
    return named_axes(names)


def _affine(file: Any) -> Array | None:
    """The resolution tags of a plain TIFF are for printing, and are ignored."""
    if file.is_ome:
        pixels = _ome_pixels(file)[0].attrib
        sizes = [
            float(pixels.get(f"PhysicalSize{axis}", 0))
            * millimetres(pixels.get(f"PhysicalSize{axis}Unit", "um"))
            for axis in "XYZ"
        ]
        known = [size for size in sizes if size > 0]
        return upright([size if size > 0 else known[0] for size in sizes]) if known else None
    if file.is_imagej:
        said, tags = file.imagej_metadata, file.pages.first.tags
        ratios = [tags.valueof(f"{axis}Resolution", (1, 1)) for axis in "XY"]
        sizes = [length / count if count and length else 1 for count, length in ratios]
        sizes.append(abs(float(said.get("spacing", 1))) or 1)
        if "unit" in said or sizes != [1, 1, 1]:
            units = [said.get(f"{axis}unit", said.get("unit")) for axis in "xyz"]
            return upright([s * millimetres(unit) for s, unit in zip(sizes, units, strict=True)])
    return None


def write(path: Path, data: Array, affine: Array) -> None:
    data = widened(data, _OME)
    z, y, x = np.linalg.norm(affine[:3, :3], axis=0).tolist()
    options: dict[str, Any]
    # In an ImageJ stack, tifffile takes a width of 1 for a count of colours.
    if data.dtype.name in _IMAGEJ and data.shape[3] > 1 and not path.stem.lower().endswith(".ome"):
        # The resolution is a ratio of 32-bit integers, so the unit has to suit it.
        unit = "mm" if min(x, y) > 1e-2 else "um" if min(x, y) > 1e-5 else "nm"
        scale = millimetres(unit)
        metadata = {"spacing": z / scale, "unit": unit}
        options = {"imagej": True, "resolution": (scale / x, scale / y)}
    else:
        metadata = {"UUID": "urn:uuid:00000000-0000-0000-0000-000000000000"}  # else it is random
        for axis, size in zip("XYZ", (x, y, z), strict=True):
            metadata |= {f"PhysicalSize{axis}": size, f"PhysicalSize{axis}Unit": "mm"}
        options = {"ome": True}
    need("tifffile").imwrite(
        path,
        data.swapaxes(0, 1),
        photometric="minisblack",
        metadata={"axes": "ZCYX", **metadata},
        **options,
    )
