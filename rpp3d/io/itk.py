"""Headers and voxels through SimpleITK, for the formats that it reads."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rpp3d.io.space import KJI, LPS
from rpp3d.io.stored import Array, Index
from rpp3d.optional import need


class Header(NamedTuple):
    """An image as SimpleITK would give it. `tags` has the text of the fields asked for."""

    shape: tuple[int, ...]
    axes: str
    dtype: np.dtype[Any]
    affine: Array
    tags: dict[str, str]


def _reader(path: Path, image_io: str) -> Any:
    reader = need("SimpleITK").ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    return reader


def _reason(error: RuntimeError) -> ValueError:
    """The last line says what is wrong, and those before it where in ITK's source."""
    said = str(error).strip().splitlines()[-1].rpartition("): ")[2]
    return ValueError(f"it is truncated or damaged, or is no image (SimpleITK says: {said})")


def read_header(path: Path, image_io: str, tags: tuple[str, ...] = ()) -> Header:
    sitk, reader = need("SimpleITK"), _reader(path, image_io)
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        raise _reason(error) from None
    rank, components = reader.GetDimension(), reader.GetNumberOfComponents()
    shape, axes = reader.GetSize()[::-1], "CCTDHW"[-rank:]
    if components > 1:
        shape, axes = (*shape, components), axes + "C"
    affine, spatial = np.eye(4), min(rank, 3)
    steps = np.reshape(reader.GetDirection(), (rank, rank)) * reader.GetSpacing()
    affine[:spatial, :spatial] = steps[:spatial, :spatial]
    affine[:spatial, 3] = reader.GetOrigin()[:spatial]
    dtype = sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype
    said = {tag: reader.GetMetaData(tag).strip(" \0") for tag in tags if reader.HasMetaDataKey(tag)}
    return Header(shape, axes, dtype, (LPS @ affine)[:, KJI], said)


def read_voxels(path: Path, image_io: str, shape: tuple[int, ...], index: Index) -> Array:
    try:
        image = _reader(path, image_io).Execute()
    except RuntimeError as error:
        raise _reason(error) from None
    return np.array(need("SimpleITK").GetArrayViewFromImage(image).reshape(shape)[index])
