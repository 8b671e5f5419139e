"""`rpp3d flip`."""

import contextlib
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import rpp3d
from rpp3d.atomic import replacing
from rpp3d.cli.devices import optional
from rpp3d.errors import ArgumentError


def flip_file(source: Path, target: Path, axes: str, layout: str) -> None:
    if _format(source) != _format(target):
        raise ArgumentError(f"{source} is {_format(source)}, so {target} must be too")
    if not target.parent.is_dir():
        raise ArgumentError(f"the folder of {target} does not exist")
    if target.exists() and target.samefile(source):
        raise ArgumentError(f"{target} is the input; choose another name for the output")
    if _format(source) == "NIfTI":
        _flip_nifti(source, target, axes)
        return
    with _reading(source):
        array = np.lib.format.open_memmap(source, mode="r")
    flipped = rpp3d.flip(array, axes, layout=layout)
    with replacing(target) as partial, partial.open("wb") as file:
        np.save(file, flipped)


def _flip_nifti(source: Path, target: Path, axes: str) -> None:
    """Moves the stored values. The affine and the scaling stay, so the anatomy is mirrored."""
    nibabel = optional("nibabel")
    errors = (nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError)
    with _reading(source, *errors):
        image = nibabel.load(source)
        if not isinstance(image, nibabel.Nifti1Image):
            raise ValueError(f"it holds a {type(image).__name__}, not a volume")
        stored = image.dataobj.get_unscaled()
    volumes = stored.reshape((*(*stored.shape, 1, 1)[:3], -1), order="F").T
    flipped = rpp3d.flip(volumes, axes).T.reshape(stored.shape, order="F")
    result = type(image)(flipped, None, image.header)
    result.header.set_slope_inter(image.dataobj.slope, image.dataobj.inter)
    with replacing(target) as partial:
        result.to_file_map(result.make_file_map({"image": str(partial)}))


def _format(path: Path) -> str:
    name = path.name.lower()
    if name.endswith((".nii", ".nii.gz")):
        return "NIfTI"
    if name.endswith(".npy"):
        return ".npy"
    raise ArgumentError(f"{path} must end in .nii, .nii.gz or .npy")


@contextlib.contextmanager
def _reading(path: Path, *errors: type[Exception]) -> Iterator[None]:
    errors += (OSError, ValueError, EOFError, MemoryError, zlib.error)
    try:
        yield
    except errors as error:
        raise ArgumentError(
            f"cannot read {path}: {str(error) or 'it does not fit in memory'}"
        ) from None
