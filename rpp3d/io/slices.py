"""A folder of numbered TIFF, PNG, JPEG or BMP files, each of which is a slice."""

import functools
import itertools
import re
from pathlib import Path

import numpy as np

from rpp3d.io import tiff
from rpp3d.io.stack import naming_slice, stack
from rpp3d.io.stored import Access, Array, Index, Stored
from rpp3d.optional import need

NAME = "a folder of slices"

_PICTURES = (".png", ".jpg", ".jpeg", ".bmp")
_TIFFS = (".tif", ".tiff")


def slices_in(folder: Path) -> list[Path]:
    paths = (path for path in folder.iterdir() if not path.name.startswith("."))
    return [p for p in paths if p.suffix.lower() in (*_PICTURES, *_TIFFS) and p.is_file()]


def describe(path: Path) -> Stored:
    slices = {}
    for file in _in_order(slices_in(path)):
        with naming_slice(file):
            slices[file] = (tiff.describe if file.suffix.lower() in _TIFFS else _picture)(file)
    return stack(slices, next(iter(slices.values())).affine)


def _in_order(paths: list[Path]) -> list[Path]:
    """Sorts files by the one number in which their names differ, which must rise evenly."""
    first, *_ = paths = sorted(paths)
    parts = [re.split(r"([0-9]+)", path.name.lower()) for path in paths]
    for path, own in zip(paths, parts, strict=True):
        if own[::2] != parts[0][::2]:
            raise ValueError(
                f"{first.name} and {path.name} in it differ in more than a number, so they are no "
                "slices of one volume; give each volume a folder, or name one file"
            )
    numbers = zip(*(map(int, own[1::2]) for own in parts), strict=True)
    varying = [column for column in numbers if len(set(column)) > 1]
    if len(paths) == 1:
        return paths
    if len(varying) != 1:
        raise ValueError(
            f"the names of its files, from {first.name} to {paths[-1].name}, differ in "
            f"{len(varying)} numbers; expected one, so give each channel and time a folder"
        )
    ordered = sorted(zip(varying[0], paths, strict=True))
    pairs = list(itertools.pairwise(ordered))
    step = min(after - before for (before, _), (after, _) in pairs)
    for (before, one), (after, other) in pairs:
        if after == before:
            raise ValueError(f"{one.name} and {other.name} in it have the same number")
        if step and after - before != step:
            raise ValueError(f"a slice is missing between {one.name} and {other.name}")
    return [path for _, path in ordered]


def _picture(path: Path) -> Stored:
    """A picture with a palette gives its indices, which are the classes if it is a label."""
    with need("PIL.Image", "pillow").open(path) as image:
        mode = need("PIL.ImageMode", "pillow").getmode(image.mode)
        shape = (image.height, image.width, len(mode.bands))
    fetch = functools.partial(_decode, path, shape)
    return Stored(shape, "HWC", np.dtype(mode.typestr), None, fetch, Access.WHOLE)


def _decode(path: Path, shape: tuple[int, ...], index: Index) -> Array:
    with need("PIL.Image", "pillow").open(path) as image:
        voxels = np.asarray(image).reshape(shape)[index]
    return voxels.view(np.uint8) > 0 if voxels.dtype == bool else voxels  # Pillow's True is 255
