"""Finds the format of what a path names, and words its errors."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from rpp3d.atomic import replacing
from rpp3d.errors import ArgumentError, ArgumentTypeError, Error
from rpp3d.io import (
    analyze,
    b2nd,
    dicom,
    hdf5,
    metaimage,
    mgh,
    mrc,
    nifti,
    npy,
    nrrd,
    slices,
    tiff,
    zarr,
)
from rpp3d.io.stored import Stored

PathLike = str | os.PathLike[str]

# Each has a NAME and `describe(path) -> Stored`, and `write(path, data, affine)` for its SUFFIXES.
_MODULES = (nifti, nrrd, tiff, mrc, npy, zarr, b2nd, metaimage, analyze, mgh, hdf5, dicom)
_WITH_MEMBERS, _WITH_LEVELS = (hdf5, tiff, dicom), (zarr, tiff)  # which `describe` then takes
_WRITABLE = [suffix for module in _MODULES for suffix in module.SUFFIXES]
_FORMATS = {
    suffix: module
    for module in _MODULES
    for suffix in (*module.SUFFIXES, *getattr(module, "READ_ONLY", ()))
}
_SHORT_WRITE = r"\d+ requested and \d+ written"  # NumPy's words, which come without an errno


def local_path(path: PathLike) -> Path:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str):
        raise ArgumentTypeError(f"path is a {type(path).__name__}; expected a str or a Path")
    if re.match(r"[\w+:]+://", text):
        raise ArgumentError(f"{text} is a URL; copy the file to this machine and give its path")
    return Path(text)


def split_suffix(path: PathLike) -> tuple[str, str]:
    """A file's name as (stem, suffix), spelt as it is there. `.nii.gz` is one suffix."""
    name = Path(path).name
    for suffix in sorted(_FORMATS, key=len, reverse=True):
        if name.lower().endswith(suffix):
            return name[: -len(suffix)], name[-len(suffix) :]
    return Path(name).stem, Path(name).suffix


def is_supported(path: PathLike) -> bool:
    return split_suffix(path)[1].lower() in _FORMATS


def can_write(path: PathLike) -> bool:
    return split_suffix(path)[1].lower() in _WRITABLE


def format_of(path: Path, *, to_write: bool = False) -> ModuleType:
    suffix, known = split_suffix(path)[1].lower(), _WRITABLE if to_write else _FORMATS
    if suffix not in known:
        purpose = "written" if to_write else "read"
        raise ArgumentError(f"to be {purpose}, {path} must end in one of {', '.join(known)}")
    return _FORMATS[suffix]


def holder_of(path: Path) -> Path | None:
    """The file or folder that an absolute path names or may lead into, if there is one."""
    holder = next(own for own in (path, *path.parents) if own.exists())
    is_series = re.fullmatch(r"[0-9]+(\.[0-9]+)+", path.relative_to(holder).as_posix())  # a UID
    return holder if holder == path or is_series or not holder.is_dir() else None


def describe(path: Path, level: int) -> tuple[Path, Stored]:
    """The file or folder that a path names or leads into, and what is stored there."""
    if (holder := holder_of(path)) is None:
        raise ValueError("no such file")
    member = "" if holder == path else path.relative_to(holder).as_posix()
    if not (holder.is_file() or holder.is_dir()):
        raise ValueError("it is not a regular file")
    module = _format_of_folder(holder) if holder.is_dir() else _format_of_file(holder)
    if member and module not in _WITH_MEMBERS:
        raise ValueError("no such file")
    if level and module not in _WITH_LEVELS:
        raise ValueError(f"level is {level}, and {module.NAME} has no pyramid of levels")
    options = {name: value for name, value in (("member", member), ("level", level)) if value}
    stored: Stored = module.describe(holder, **options)
    return holder, stored._replace(variant=stored.variant + repr(options) * bool(options))


def _format_of_file(path: Path) -> ModuleType:
    if is_supported(path):
        return format_of(path)
    if dicom.is_dicom(path):
        return dicom
    raise ValueError(f"it is no DICOM file, so it must end in one of {', '.join(_FORMATS)}")


def _format_of_folder(path: Path) -> ModuleType:
    if zarr.is_zarr(path) or path.name.lower().endswith(zarr.SUFFIXES):
        return zarr
    if dicom.holds_dicom(path):
        return dicom
    if slices.slices_in(path):
        return slices
    raise ValueError(
        "it is a folder, but no Zarr, and neither DICOM files nor slices in TIFF, PNG, JPEG or BMP "
        "lie directly in it"
    )


@contextlib.contextmanager
def naming(verb: str, path: Path | str) -> Iterator[None]:
    """The libraries raise errors of many kinds on a damaged file, and seldom name it."""
    try:
        yield
    except Error as error:
        raise type(error)(f"cannot {verb} {path}: {error}") from None
    except Exception as error:
        reason = str(error)
        if isinstance(error, MemoryError):
            reason = "it does not fit in memory"
        elif isinstance(error, OSError) and re.fullmatch(_SHORT_WRITE, reason):
            reason = "only part of it was written; is the disk full?"
        elif isinstance(error, OSError) and error.strerror and verb == "write":
            reason = error.strerror  # without the name of the partial file
        elif not reason or not isinstance(error, ValueError | OSError):
            reason = f"{type(error).__name__}: {reason}"
        raise ArgumentError(f"cannot {verb} {path}: {reason}") from error


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Replaces a file as `replacing` does, with errors that name it."""
    with naming("write", path), replacing(path) as partial:
        yield partial
