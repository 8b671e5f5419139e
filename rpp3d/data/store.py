"""Arrays that are worked out from a file once, and then mapped from disk."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.errors import ArgumentError, ArgumentTypeError, within
from rpp3d.io.formats import writing

_VERSION = 1
_DETACHED = ".nhdr"  # a header, whose voxels can change while it does not


class Store:
    """Each entry is a .npy file, named by the path, size and time of the file that it is from."""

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

    def get(self, file: Path, what: str, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """A damaged entry is made again."""
        entry = self._entry(file, what)
        try:
            return np.asarray(np.load(entry, mmap_mode="r", allow_pickle=False))
        except (OSError, ValueError, EOFError):
            array = make()
        with within(f"cache_dir, for {file.name}"), writing(entry) as partial:
            np.save(partial, np.ascontiguousarray(array), allow_pickle=False)
        return np.asarray(np.load(entry, mmap_mode="r", allow_pickle=False))

    def _entry(self, file: Path, what: str) -> Path:
        status = file.stat()
        stamp = repr((os.fspath(file.resolve()), status.st_size, status.st_mtime_ns))
        digest = hashlib.blake2b(stamp.encode(), digest_size=16).hexdigest()
        name = f"{digest}-{what}-v{_VERSION}.npy"
        if self._folder and file.is_file() and file.suffix.lower() != _DETACHED:
            return self._folder / name
        with self._lock:
            self._temporary = self._temporary or tempfile.TemporaryDirectory(
                prefix="rpp3d-", dir=self._folder, ignore_cleanup_errors=True
            )
        return Path(self._temporary.name, name)
