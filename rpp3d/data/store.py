"""Arrays that are worked out from files once, and then mapped from disk."""

import hashlib
import os
import re
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.errors import ArgumentError, ArgumentTypeError, within
from rpp3d.io.formats import writing

_VERSION = 1
_DETACHED = ".nhdr"  # a header, whose voxels can change while it does not
# As np.save writes it for an array of numbers in C order.
_HEADER = re.compile(
    rb"(?s)\x93NUMPY\x01\x00..\{'descr': '([<>|][biuf]\d)', 'fortran_order': False, "
    rb"'shape': \(([\d, ]*)\), \} *\n"
)
_LONGEST_HEADER = 256


class Entry(NamedTuple):
    files: tuple[Path, ...]  # that it is made from; without any, it goes with the store
    what: str


class Store:
    """Each entry is a .npy file, named by the paths, sizes and times of the files it is from."""

    def __init__(self, folder: Any) -> None:
        if folder is not None and not isinstance(folder, str | os.PathLike):
            raise ArgumentTypeError(f"cache_dir is {folder!r}; expected the name of a folder")
        self._folder = None if folder is None else Path(folder).absolute()
        self._temporary: tempfile.TemporaryDirectory[str] | None = None
        self._lock = threading.Lock()
        try:
            if self._folder:
                self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ArgumentError(f"cache_dir cannot be made: {error}") from None

    def get(self, entry: Entry, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """A damaged entry is made again."""
        path = self._path(entry)
        try:
            return _mapped(path)
        except (OSError, ValueError, TypeError):
            array = make()
        names = ", ".join(file.name for file in entry.files) or "a prepared case"
        with within(f"cache_dir, for {names}"), writing(path) as partial:
            np.save(partial, np.ascontiguousarray(array), allow_pickle=False)
        return _mapped(path)

    def _path(self, entry: Entry) -> Path:
        stamps = (repr((os.fspath(file.resolve()), *stamp(file))) for file in entry.files)
        digest = hashlib.blake2b("".join(stamps).encode(), digest_size=16).hexdigest()
        name = f"{digest}-{entry.what}-v{_VERSION}.npy"
        lasts = all(file.is_file() and file.suffix.lower() != _DETACHED for file in entry.files)
        if self._folder and entry.files and lasts:
            return self._folder / name
        with self._lock:
            self._temporary = self._temporary or tempfile.TemporaryDirectory(
                prefix="rpp3d-", dir=self._folder, ignore_cleanup_errors=True
            )
        return Path(self._temporary.name, name)


def _mapped(path: Path) -> NDArray[Any]:
    """np.load parses its header with `ast`, which threads cannot share in CPython 3.11."""
    with path.open("rb") as file:
        if not (header := _HEADER.match(file.read(_LONGEST_HEADER))):
            raise ValueError(f"{path} is not an entry")
        shape = tuple(map(int, re.findall(rb"\d+", header[2])))
        return np.asarray(np.memmap(file, header[1].decode(), "r", header.end(), shape))


def stamp(file: Path) -> tuple[int, int]:
    """What changes when a file is written anew."""
    status = file.stat()
    return status.st_size, status.st_mtime_ns
