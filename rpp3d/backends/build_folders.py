"""Private folders in which the CPU's kernels are built and loaded."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from rpp3d.atomic import own_folder, sweep
from rpp3d.backends.cache import cache_root, is_trusted, make_folder
from rpp3d.errors import BackendError

_PREFIX = "rpp3d-kernel-"

T = TypeVar("T")


def in_build_folder(work: Callable[[Path], T]) -> T:
    """Calls `work` with a new folder, and after an OSError with one on another disk."""
    failures = []
    for parent in _parents():
        try:
            if parent == cache_root():
                make_folder(parent)
                if not is_trusted(parent.stat()):  # who could swap a kernel before it is loaded
                    raise OSError("other users can write to it")
            if os.statvfs(parent).f_flag & getattr(os, "ST_NOEXEC", 0):
                raise OSError("mounted noexec")
            with own_folder(_PREFIX, parent) as folder:
                return work(folder)
        except OSError as error:
            failures.append(f"{parent}: {error.strerror or error}")
    raise BackendError(
        f"found no folder to write and load a kernel in ({'; '.join(failures)}); "
        "free some space, or set TMPDIR to such a folder"
    )


def sweep_build_folders() -> None:
    for parent in _parents():
        sweep(parent, _PREFIX)


def _parents() -> Iterator[Path]:
    with contextlib.suppress(FileNotFoundError):  # tempfile could write nowhere
        yield Path(tempfile.gettempdir())
    yield cache_root()
    if os.path.isdir("/dev/shm"):
        yield Path("/dev/shm")
