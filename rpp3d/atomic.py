"""Writes a file whole or not at all, and clears away what a killed writer left."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

PARTIAL = ".partial-"
_ABANDONED_SECONDS = 3600


@contextlib.contextmanager
def own_folder(prefix: str, parent: Path | None) -> Iterator[Path]:
    """A new folder that goes at the end, but never with a child that was forked meanwhile."""
    folder, owner = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)), os.getpid()
    try:
        yield folder
    finally:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path of the same name to write to, which takes the place of `path` on success."""
    with own_folder(PARTIAL, path.parent) as folder:
        partial, old = folder / path.name, folder / f"{path.name}.old"
        yield partial
        if not (partial.is_dir() and path.is_dir()):
            partial.replace(path)
            return
        path.rename(old)  # no rename replaces a folder that has something in it
        try:
            partial.rename(path)
        except BaseException:
            old.rename(path)
            raise


def sweep(parent: Path, prefix: str) -> None:
    """Removes this user's folders with the prefix that have not changed for an hour."""
    with contextlib.suppress(OSError):
        for folder in parent.glob(f"{prefix}*"):
            status = folder.lstat()
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)
