"""NIfTI-1 and NIfTI-2, through nibabel. The axes i, j, k are W, H, D."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from rpp3d.io.space import KJI
from rpp3d.io.stored import Array, Block, Stored, deflating, is_gzip, open_bytes
from rpp3d.optional import need

NAME, SUFFIXES = "NIfTI", (".nii", ".nii.gz")

_MILLIMETRES = {1: 1e3, 3: 1e-3}  # by the low bits of xyzt_units
_CIFTI = range(3000, 3100)  # intent codes
_WIDER = {"bool": "uint8", "float16": "float32"}


def _header(path: Path) -> Any:
    if (header := read_header(path)) is None:
        raise ValueError("it does not begin with a whole NIfTI header")
    return header


def read_header(path: Path) -> Any:
    """The NIfTI header with which a file begins, or None.

    It leaves out the extensions, whose stated sizes nibabel would allocate.
    """
    nibabel = need("nibabel")
    with open_bytes(path) as file:
        start = file.read(nibabel.Nifti2Header.sizeof_hdr)
    for kind in (nibabel.Nifti2Header, nibabel.Nifti1Header):
        if kind.may_contain_header(start):
            return kind(start[: kind.sizeof_hdr])
    return None


def describe(path: Path) -> Stored:
    header = _header(path)
    if header["magic"] != header.single_magic:
        raise ValueError("it is a header whose voxels lie in another file")
    offset = header.get_data_offset() or header.single_vox_offset
    return describe_voxels(header, path, offset, is_gzip(path))


def describe_voxels(header: Any, path: Path, offset: int, is_packed: bool) -> Stored:
    """The voxels that a NIfTI header describes, in a file that need not be its own."""
    if int(header["intent_code"]) in _CIFTI:
        raise ValueError("it holds CIFTI data, not a volume")
    affine = _best_affine(header)
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1)
    if not np.isfinite(header["scl_inter"]):  # which ITK takes for none
        header["scl_inter"] = 0
    return in_nibabel_order(header, path, offset, is_packed, affine)


def in_nibabel_order(
    header: Any, path: Path, offset: int, is_packed: bool, affine: Array
) -> Stored:
    """The voxels of any of nibabel's headers, whose axes are i, j, k, time and then others."""
    sizes, dtype = [*map(int, header.get_data_shape())], header.get_data_dtype()
    shape = (*sizes[:3], *(n or 1 for n in sizes[3:]))[::-1]  # some programs leave unused axes at 0
    axes = "CCCTDHW"[-len(shape) :]
    if dtype.names:  # RGB or RGBA
        shape, axes, dtype = (*shape, len(dtype.names)), axes + "C", dtype[0]
    slope, intercept = header.get_slope_inter()
    block = Block(path, offset, shape, dtype, 0 if is_packed else None)
    return block.stored(axes, affine[:, KJI], slope or 1.0, intercept or 0.0)


def _best_affine(header: Any) -> Array:
    """The first that is set and has an inverse of the sform, the qform and pixdim."""
    # As in ITK, a quaternion that rounding has made too long is a half turn.
    quaternion = np.array([header[f"quatern_{part}"] for part in "bcd"], float)
    if (length := np.linalg.norm(quaternion)) > 1:
        header["quatern_b"], header["quatern_c"], header["quatern_d"] = quaternion / length
    header["pixdim"] = np.where(np.isfinite(header["pixdim"]), header["pixdim"], 1)
    for code, form in (("sform_code", header.get_sform), ("qform_code", header.get_qform)):
        affine: Array | None = form() if header[code] else None
        if affine is not None and np.isfinite(affine).all() and np.linalg.det(affine):
            return affine
    return np.array(header.get_base_affine())


def write(path: Path, data: Array, affine: Array) -> None:
    nibabel = need("nibabel")
    data = data.astype(_WIDER.get(data.dtype.name, data.dtype), copy=False)
    kind = nibabel.Nifti1Image if max(data.shape) < 2**15 else nibabel.Nifti2Image
    matrix = affine[:, KJI]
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
