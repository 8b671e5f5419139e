"""Compiled kernels on disk.

An entry is a digest followed by the binary. It is written under a temporary name and renamed, and
one whose digest is wrong counts as missing. So the lock on an entry only saves work, and a process
that cannot get it goes on without.
"""

import contextlib
import fcntl
import hashlib
import os
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

from rpp3d.atomic import PARTIAL, replacing, sweep
from rpp3d.backends.kernel import Kernel
from rpp3d.backends.protocol import Compiler
from rpp3d.errors import BackendError

_FORMAT = "kernels-1"
_PATIENCE_SECONDS = 10  # with another process that compiles the same kernel


def cache_root() -> Path:
    if chosen := os.environ.get("RPP3D_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "rpp3d"


def binary(compiler: Compiler, kernel: Kernel, must_store: bool = False) -> bytes:
    """The kernel from the cache, or newly compiled and stored there if that can be done."""
    source = kernel.source(compiler.gpu)
    key = hashlib.sha256(f"{compiler.identity}\0{source}".encode()).digest()
    path = cache_root() / _FORMAT / f"{kernel.family}-{key[:16].hex()}"
    if (code := _read(path, key)) is not None:
        return code
    with _turn(path):
        if (code := _read(path, key)) is not None:
            return code
        try:
            code = compiler.compile(source)
        except BackendError as error:
            raise BackendError(
                f"{kernel} did not compile with {compiler.identity}: {error}"
            ) from None
        _store(path, _digest(key, code) + code, must_store)
    return code


def _read(path: Path, key: bytes) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    return entry[32:] if entry[:32] == _digest(key, entry[32:]) else None


@contextlib.contextmanager
def _turn(path: Path) -> Iterator[None]:
    """Waits for whoever is making the entry. The system frees the lock of a process that dies."""
    lock, deadline = path.with_suffix(".lock"), time.monotonic() + _PATIENCE_SECONDS
    with contextlib.ExitStack() as cleanup:
        with contextlib.suppress(OSError):  # a folder that cannot be written, or has no locks
            path.parent.mkdir(parents=True, exist_ok=True)
            file = os.open(lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            cleanup.callback(_leave, file, lock)
            while not _take(file) and time.monotonic() < deadline:
                time.sleep(0.02)
        yield


def _take(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _leave(file: int, lock: Path) -> None:
    with contextlib.suppress(OSError):
        lock.unlink()
    with contextlib.suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_UN)  # closing would leave it to a child forked meanwhile
    os.close(file)


def _store(path: Path, entry: bytes, must_store: bool) -> None:
    sweep(path.parent, PARTIAL)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_bytes(entry)
    except OSError as error:
        message = (
            f"cannot store kernels in {path.parent} ({error.strerror}), so each process compiles "
            "them again; set RPP3D_CACHE_DIR to a folder that can be written"
        )
        if must_store:
            raise BackendError(message) from None
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def _digest(key: bytes, code: bytes) -> bytes:
    return hashlib.sha256(key + code).digest()
