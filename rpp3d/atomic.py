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
def replacing(path: Path) -> Iterator[Path]:
    """A path of the same name to write to, which takes the place of `path` on success."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=PARTIAL) as folder:
        partial = Path(folder, path.name)
        yield partial
        partial.replace(path)


def sweep(parent: Path, prefix: str) -> None:
    """Removes this user's folders with the prefix that have not changed for an hour."""
    with contextlib.suppress(OSError):
        for folder in parent.glob(f"{prefix}*"):
            status = folder.lstat()
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)
