"""NIfTI-1 and NIfTI-2, through nibabel. The axes i, j, k are W, H, D."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from rpp3d.io.stored import Array, Block, Stored, deflating, is_gzip, open_bytes
from rpp3d.optional import need

NAME, SUFFIXES = "NIfTI", (".nii", ".nii.gz")

_MILLIMETRES = {1: 1e3, 3: 1e-3}  # by the low bits of xyzt_units
_CIFTI = range(3000, 3100)  # intent codes
_WIDER = {"bool": "uint8", "float16": "float32"}


def _header(path: Path) -> Any:
    """Leaves out the extensions, whose stated sizes nibabel would allocate."""
    nibabel = need("nibabel")
    with open_bytes(path) as file:
        start = file.read(nibabel.Nifti2Header.sizeof_hdr)
    for kind in (nibabel.Nifti2Header, nibabel.Nifti1Header):
        if kind.may_contain_header(start):
            return kind(start[: kind.sizeof_hdr])
    raise ValueError("it does not begin with a whole NIfTI header")


def describe(path: Path) -> Stored:
    header = _header(path)
    if int(header["intent_code"]) in _CIFTI:
        raise ValueError("it holds CIFTI data, not a volume")
    if header["magic"] != header.single_magic:
        raise ValueError("it is a header whose voxels lie in another file")
    shape, dtype = header.get_data_shape()[::-1], header.get_data_dtype()
    axes = "CCCCDHW"[-len(shape) :]
    if dtype.names:  # RGB or RGBA
        shape, axes, dtype = (*shape, len(dtype.names)), axes + "C", dtype[0]
    affine = header.get_best_affine()[:, [2, 1, 0, 3]]
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1)
    slope, intercept = header.get_slope_inter()
    offset = header.get_data_offset() or header.single_vox_offset
    block = Block(path, offset, shape, dtype, 0 if is_gzip(path) else None)
    return block.stored(axes, affine, slope or 1.0, intercept or 0.0)


def write(path: Path, data: Array, affine: Array) -> None:
    nibabel = need("nibabel")
    data = data.astype(_WIDER.get(data.dtype.name, data.dtype), copy=False)
    kind = nibabel.Nifti1Image if max(data.shape) < 2**15 else nibabel.Nifti2Image
    matrix = affine[:, [2, 1, 0, 3]]
    image = kind((data[0] if len(data) == 1 else data).T, matrix, dtype=data.dtype)
    image.header.set_xyzt_units("mm")
    image.header.set_sform(matrix, "scanner")
    directions = matrix[:3, :3] / np.linalg.norm(matrix[:3, :3], axis=0)
    if np.allclose(directions.T @ directions, np.eye(3), atol=1e-5):  # a qform has no shear
        image.header.set_qform(matrix, "scanner")
    _save(path, image)


def unscaled(path: Path) -> tuple[Array, Any]:
    """The stored values in the file's shape (i, j, k, ...), and the whole header."""
    stored, kind = describe(path), type(_header(path))
    with open_bytes(path) as file:
        header = kind.from_fileobj(file)
    if header.get_data_dtype().names:
        raise ValueError("it holds RGB voxels; expected numbers")
    if min(stored.shape) < 1:
        raise ValueError(f"it has shape {stored.shape[::-1]}, and so no voxels")
    return stored.fetch(()).T, header


def write_unscaled(path: Path, stored: Array, header: Any) -> None:
    nibabel = need("nibabel")
    kind = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    image = kind(stored, None, header)
    slope, intercept = header.get_slope_inter()
    image.header.set_slope_inter(slope or 1, intercept or 0)
    _save(path, image)


def _save(path: Path, image: Any) -> None:
    is_packed = path.suffix.lower() == ".gz"
    with (
        path.open("wb") as file,
        deflating(file) if is_packed else contextlib.nullcontext(file) as stream,
    ):
        image.to_file_map(image.make_file_map({"image": stream}))
