"""TIFF stacks, through tifffile: plain, ImageJ and OME."""

import math
import struct
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from rpp3d.errors import warn
from rpp3d.io.space import millimetres, named_axes, plain_axes, upright
from rpp3d.io.stored import (
    DEFLATE_RATIO,
    Array,
    Block,
    Stored,
    check_holds,
    pyramid_level,
    widened,
)
from rpp3d.io.tiff_pages import describe_pages, open_tiff
from rpp3d.optional import need

NAME, SUFFIXES = "TIFF", (".tif", ".tiff", ".ome.tif", ".ome.tiff")
READ_ONLY = tuple(ome + suffix for suffix in (".btf", ".tf8", ".tf2") for ome in ("", ".ome"))

_IMAGEJ = ("uint8", "uint16", "int16", "float32")
_OME = ("uint8", "int16", "int32", "uint16", "uint32", "int8", "float32", "float64")
_MAX_PLANES = 1 << 22  # or one for each byte of the file
# The most bytes that one stored byte can stand for: raw, LZW, deflate (twice) and PackBits.
_RATIOS = {1: 1, 5: 4096, 8: DEFLATE_RATIO, 32946: DEFLATE_RATIO, 32773: 64}


def describe(path: Path, member: str = "", level: int = 0) -> Stored:
    """Describes the series numbered `member`, or else the first with any that continue it."""
    with open_tiff(path) as file:
        _check_chain(file)
        _check_description(file)
        if file.is_ome:
            _check_planes(file)
        if (member or "0") not in map(str, range(len(file.series))):
            raise ValueError(f"it has no series {member}; expected 0 to {len(file.series) - 1}")
        finest = file.series[number := int(member or 0)]
        _check_series(file, finest, number)
        series, parts = pyramid_level(finest.levels, level), [] if member else _parts(file)
        shape, axes, affine = tuple(series.shape), _axes(file, series), _affine(file, number)
        if level and affine is not None:
            affine = affine @ _coarser(finest, series)
        if len(parts) > 1:
            stored = _stacked(path, file, [pyramid_level(own.levels, level) for own in parts])
        elif series.dataoffset is not None:
            dtype = series.dtype.newbyteorder(file.byteorder)
            stored = Block(path, series.dataoffset, shape, dtype).stored(axes, affine)
        else:
            stored = describe_pages(path, file, list(series), shape, axes)
        return _calibrated(file, stored._replace(affine=affine))


def _parts(file: Any) -> list[Any]:
    """The series of a stack that was written a plane or a few at a time, which has one for each."""
    first = file.series[0]
    longer = [axis for axis, n in zip(first.axes, first.shape, strict=True) if n > 1]
    is_volume = 1 < _channels(file, first) < math.prod(first.shape[:-2])
    if is_volume or {"Z", "T"} & set(longer) or len(longer) > first.keyframe.ndim + 1:
        return [first]
    form = first.keyframe.shaped, first.dtype
    same_size = [own for own in file.series if own.keyframe.shaped[2:4] == form[0][2:4]]
    parts = [own for own in same_size if (own.keyframe.shaped, own.dtype) == form]
    if len(parts) < len(same_size):
        warn(
            f"{file.filename} has further planes of another dtype or number of colours, which are "
            f"left out; name a series to read it, as in {file.filename}/{len(file.series) - 1}"
        )
    return parts


def _channels(file: Any, series: Any) -> int:
    """The number of channels that a series has before its rows and columns."""
    outer = zip(_axes(file, series)[:-2], series.shape, strict=False)
    return math.prod(n for axis, n in outer if axis == "C")


def _stacked(path: Path, file: Any, parts: list[Any]) -> Stored:
    first, pages = parts[0], [page for own in parts for page in own]
    if None in pages:
        raise ValueError("it is truncated or damaged, or part of the stack is in another file")
    pages.sort(key=lambda page: page.treeindex)
    shape, axes = first.keyframe.shape, named_axes(first.keyframe.axes).replace("D", "C")
    if len(first) > 1 and _channels(file, first) > 1 and all(p.shape == first.shape for p in parts):
        shape, axes = (len(first), *shape), "C" + axes
    depth = len(pages) * first.keyframe.size // math.prod(shape)
    stored = describe_pages(path, file, pages, (depth, *shape), "D" + axes)
    return stored._replace(variant="stacked")


def _coarser(finest: Any, level: Any) -> Array:
    """From a level's indices to those of the finest, whose outer faces it shares."""
    fine, coarse = (dict(zip(own.axes, own.shape, strict=True)) for own in (finest, level))
    scale = np.array([fine.get(axis, 1) / coarse.get(axis, 1) for axis in "ZYX"])
    matrix = np.diag([*scale, 1.0])
    matrix[:3, 3] = (scale - 1) / 2
    return matrix


def _calibrated(file: Any, stored: Stored) -> Stored:
    """ImageJ stores signed values unsigned, with a line that gives them back."""
    said = file.imagej_metadata or {}
    if said.get("cf") == 0 and stored.dtype.kind != "f":
        slope, intercept = float(said.get("c1", 1)), float(said.get("c0", 0))
        return stored._replace(slope=slope, intercept=intercept, variant="calibrated")
    if said.get("cf"):
        warn(f"{file.filename} has a calibration that is not linear; its stored values are read")
    return stored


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


def _check_series(file: Any, series: Any, number: int) -> None:
    """tifffile falls back on the pages that it finds if they do not match the description."""
    page, promised = series.keyframe, series.size
    if file.is_shaped and file.shaped_metadata:
        promised = math.prod(file.shaped_metadata[number]["shape"])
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


def _affine(file: Any, series: int) -> Array | None:
    """The resolution tags of a plain TIFF are for printing, and are ignored."""
    if file.is_ome:
        pixels = _ome_pixels(file)[series].attrib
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
