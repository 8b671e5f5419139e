"""DICOM, through SimpleITK: one file, or the series in a folder."""

import functools
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from rpp3d.io import itk
from rpp3d.io.dicom_positions import by_position
from rpp3d.io.space import LPS
from rpp3d.io.stack import stack
from rpp3d.io.stored import Access, Array, Index, Stored
from rpp3d.optional import need

NAME, SUFFIXES, READ_ONLY = "DICOM", (), (".dcm", ".ima", ".dicom")

_IMAGE_IO = "GDCMImageIO"
_SERIES, _DESCRIPTION, _CLASS, _TYPE = "0020|000e", "0008|103e", "0008|0016", "0008|0008"
_SLOPE, _INTERCEPT, _POSITION, _NUMBER = "0028|1053", "0028|1052", "0020|0032", "0020|0013"
_DOSE_UNIT = "3004|000e"
_TAGS = (_SERIES, _DESCRIPTION, _CLASS, _TYPE, _SLOPE, _INTERCEPT, _POSITION, _NUMBER, _DOSE_UNIT)
_STORAGE = "1.2.840.10008.5.1.4.1.1."
_SEGMENTATION = _STORAGE + "66.4"
_ENHANCED = [_STORAGE + end for end in ("2.1", "2.2", "4.1", "4.4", "128.1", "130")]  # CT, MR, PET
_META_BYTES = 256  # which hold the class of a file's content
_MOST_LISTED = 20

Series = dict[Path, itk.Header]


def is_dicom(path: Path) -> bool:
    """Scanners name their files in any way, but mark them after 128 bytes."""
    if path.name.startswith(".") or path.name.upper() == "DICOMDIR" or not path.is_file():
        return False
    return path.suffix.lower() in READ_ONLY or _start(path)[128:132] == b"DICM"


def holds_dicom(folder: Path) -> bool:
    return any(map(is_dicom, folder.iterdir()))


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_META_BYTES)


def describe(path: Path, member: str = "") -> Stored:
    """Describes a file, or a series in a folder. `member` is the UID of that series."""
    if path.is_dir():
        series = _choose(_series_in(path), member, path)
    elif member:
        raise ValueError("no such file")
    else:
        series = {path: itk.read_header(path, _IMAGE_IO, _TAGS)}
    slices = {file: _of_file(file, header) for file, header in series.items()}
    if len(slices) == 1:
        return next(iter(slices.values()))
    files, headers = list(series), list(series.values())
    if any(header.tags.get(_POSITION) for header in headers):
        affines = np.array([header.affine for header in headers])
        order, affine = by_position([file.name for file in files], affines)
    else:
        order, affine = _by_number(headers), headers[0].affine
    dtype = np.float32 if any(stored.dtype.kind == "f" for stored in slices.values()) else None
    return stack({files[n]: slices[files[n]] for n in order}, affine, dtype)


def _of_file(path: Path, header: itk.Header) -> Stored:
    """ITK has applied each file's slope and intercept."""
    if "MOSAIC" in header.tags.get(_TYPE, ""):
        raise ValueError(f"{path.name} is a mosaic of slices; convert it with dcm2niix")
    if header.tags.get(_CLASS) == _SEGMENTATION:
        raise ValueError(f"{path.name} is a segmentation object; convert it with dcmqi")
    if "C" in header.axes and header.dtype.itemsize > 1:  # whose channels ITK can mix up
        raise ValueError(f"{path.name} has colours of more than 8 bits, which are not read")
    scaling = float(header.tags.get(_SLOPE) or 1), float(header.tags.get(_INTERCEPT) or 0)
    is_scaled = scaling != (1, 0) or header.dtype.kind == "f"
    dtype = np.dtype(np.float32) if is_scaled else header.dtype
    fetch = functools.partial(itk.read_voxels, path, _IMAGE_IO, header.shape)
    stored = Stored(header.shape, header.axes, dtype, header.affine, fetch, Access.WHOLE)
    if not is_scaled:  # ITK may leave a dose grid in its stored units
        stored = stored._replace(slope=float(header.tags.get(_DOSE_UNIT) or 1))
    if header.tags.get(_CLASS) in _ENHANCED and header.shape[0] > 1:
        stored = _with_frames_placed(path, stored)
    return stored._replace(files=(path,))


def _with_frames_placed(path: Path, stored: Stored) -> Stored:
    """ITK keeps the frames of an enhanced file in their order, and takes all to be as the first."""
    dataset = need("pydicom").dcmread(path, stop_before_pixels=True)
    shared, frames = (
        dataset.SharedFunctionalGroupsSequence,
        dataset.PerFrameFunctionalGroupsSequence,
    )
    if len(frames) != stored.shape[0]:
        raise ValueError(f"{path.name} has {stored.shape[0]} frames, and places {len(frames)}")

    def each(group: str, field: str, default: Any = None) -> Array:
        items = (own.get(group) or (shared and shared[0].get(group)) or [{}] for own in frames)
        if None in (values := [item[0].get(field, default) for item in items]):
            raise ValueError(f"a frame of {path.name} has no {field}")
        return np.array(values, float)

    for field, neutral in (("RescaleSlope", 1), ("RescaleIntercept", 0)):
        values = each("PixelValueTransformationSequence", field, neutral)
        if np.ptp(values):
            raise ValueError(
                f"the frames of {path.name} differ in scaling; convert it with dcm2niix"
            )
        if values[0] != neutral:
            stored = stored._replace(dtype=np.dtype(np.float32))
    directions = each("PlaneOrientationSequence", "ImageOrientationPatient").reshape(-1, 2, 3)
    steps = directions[:, ::-1] * each("PixelMeasuresSequence", "PixelSpacing")[..., None]
    affines = np.tile(np.eye(4), (len(frames), 1, 1))
    affines[:, :3, 1:3] = steps.swapaxes(1, 2)
    affines[:, :3, 3] = each("PlanePositionSequence", "ImagePositionPatient")
    order, affine = by_position([f"frame {n + 1}" for n in range(len(frames))], LPS @ affines)
    return stored._replace(affine=affine, fetch=functools.partial(_frames, stored, order))


def _frames(stored: Stored, order: list[int], index: Index) -> Array:
    return stored.fetch((slice(None), *index[1:]))[order[index[0]]]


def _by_number(headers: list[itk.Header]) -> list[int]:
    """The order of slices that have no positions, such as screen captures."""
    numbers = [int(header.tags.get(_NUMBER) or 0) for header in headers]
    if sorted(numbers) != list(range(min(numbers), min(numbers) + len(numbers))):
        raise ValueError(
            "its slices have no positions, and their instance numbers repeat or leave gaps, so "
            "their order is not known"
        )
    return sorted(range(len(numbers)), key=numbers.__getitem__)


def _series_in(folder: Path) -> dict[str, Series]:
    """The images by their series. Reports, plans and contours lie beside them, and are left out."""
    found: dict[str, Series] = defaultdict(dict)
    failures = {}
    for path in filter(is_dicom, sorted(folder.iterdir())):
        try:
            header = itk.read_header(path, _IMAGE_IO, _TAGS)
            found[header.tags.get(_SERIES, "")][path] = header
        except ValueError as error:
            failures[path] = str(error)
    classes = {header.tags.get(_CLASS, "") for own in found.values() for header in own.values()}
    for path, reason in failures.items():
        uids = re.findall(rb"(1\.2\.840\.10008\.5[.0-9]+)[^.0-9]", _start(path))
        if not found or not uids or {uid.decode() for uid in uids} & classes:
            raise ValueError(f"its file {path.name}: {reason}")
    return found


def _choose(found: dict[str, Series], member: str, folder: Path) -> Series:
    if member and member in found:
        return found[member]
    if len(found) == 1 and not member:
        return next(iter(found.values()))
    listed = ", ".join(
        f"{uid} ({next(iter(own.values())).tags.get(_DESCRIPTION, 'unnamed')}, {len(own)} files)"
        for uid, own in list(found.items())[:_MOST_LISTED]
    )
    fault = f"no series {member}, but" if member else f"{len(found)} series:"
    raise ValueError(f"it holds {fault} {listed}; name one, as in {folder / next(iter(found))}")
