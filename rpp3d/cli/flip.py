"""`rpp3d flip` mirrors a file."""

from pathlib import Path

import numpy as np

import rpp3d
from rpp3d.errors import ArgumentError
from rpp3d.geometry.anatomy import anatomical_names, resolve_anatomy
from rpp3d.geometry.layouts import Layout
from rpp3d.io import nifti, npy, read, write
from rpp3d.io.formats import format_of, naming, writing
from rpp3d.io.source import open_source


def flip_file(source: Path, target: Path, axes: str, layout: Layout) -> None:
    """Mirrors the values of a file and keeps its affine, so that the anatomy is mirrored."""
    kind = format_of(source)
    if format_of(target, to_write=True) is not kind:
        raise ArgumentError(f"{source} is {kind.NAME}, so {target} must be too")
    if not target.parent.is_dir():
        raise ArgumentError(f"the folder of {target} does not exist")
    if target.exists() and source.exists() and target.samefile(source):
        raise ArgumentError(f"{target} is the input; choose another name for the output")
    letters = _letters(axes, source)
    if kind is nifti:
        _flip_nifti(source, target, letters)
    elif kind is npy:
        _flip_npy(source, target, letters, layout)
    else:
        write(target, rpp3d.flip(read(source), letters))


def _letters(axes: str, source: Path) -> str:
    if not anatomical_names(axes):
        return axes
    file = open_source(source)
    if not file.has_affine:
        raise ArgumentError(f"{source} does not say how the body lies; use the axes D, H, W")
    return str(resolve_anatomy(axes, file.affine))


def _flip_npy(source: Path, target: Path, axes: str, layout: Layout) -> None:
    with naming("read", source):
        array = np.lib.format.open_memmap(source, mode="r")
    flipped = rpp3d.flip(array, axes, layout=layout)
    with writing(target) as partial, partial.open("wb") as file:
        np.save(file, flipped)


def _flip_nifti(source: Path, target: Path, axes: str) -> None:
    """Moves the stored values, and keeps the header with its scaling and its extensions."""
    with naming("read", source):
        stored, header = nifti.unscaled(source)
    volumes = stored.reshape((*(*stored.shape, 1, 1)[:3], -1), order="F").T
    flipped = rpp3d.flip(volumes, axes).T.reshape(stored.shape, order="F")
    with writing(target) as partial:
        nifti.write_unscaled(partial, flipped, header)
