"""Picks a format by a path's suffix, and words its errors."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from rpp3d.atomic import replacing
from rpp3d.errors import ArgumentError, ArgumentTypeError, Error
from rpp3d.io import b2nd, mrc, nifti, npy, nrrd, tiff, zarr

PathLike = str | os.PathLike[str]

# Each has a NAME and `describe(path) -> Stored`, and `write(path, data, affine)` for its SUFFIXES.
_MODULES = (nifti, nrrd, tiff, mrc, npy, zarr, b2nd)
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


@contextlib.contextmanager
def naming(verb: str, path: Path) -> Iterator[None]:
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
    """As `replacing`, with errors that name the file."""
    with naming("write", path), replacing(path) as partial:
        yield partial
