"""Compiled kernels on disk.

An entry is a digest followed by the binary. It is written under a temporary name and renamed, and
one whose digest is wrong counts as missing. So the lock on an entry only saves work, and a process
that cannot get it goes on without.

An entry is code that will run, and anyone can compute a digest. So unless sharing is asked for, one
is read only if nobody but this user or root can have written it.
"""

import contextlib
import fcntl
import hashlib
import os
import stat
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

from rpp3d.atomic import PARTIAL, replacing, sweep
from rpp3d.backends.kernel import Kernel
from rpp3d.backends.protocol import Compiler
from rpp3d.errors import ArgumentError, BackendError

_FORMAT = "kernels-1"
_PATIENCE_SECONDS = 10  # with another process that compiles the same kernel
_PLAIN = os.O_NOFOLLOW | os.O_NONBLOCK  # a link or a pipe in an entry's place is not an entry
_SHARING = "to share kernels with users whom you trust, set RPP3D_SHARED_CACHE=1"


def cache_root() -> Path:
    if chosen := os.environ.get("RPP3D_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "rpp3d"


def is_shared() -> bool:
    if (value := os.environ.get("RPP3D_SHARED_CACHE") or "0") not in ("0", "1"):
        raise ArgumentError(f"RPP3D_SHARED_CACHE is {value!r}; expected 0 or 1")
    return value == "1"


def is_trusted(status: os.stat_result) -> bool:
    """Whether only this user or root can change a file or folder, or else sharing was asked for."""
    is_closed = not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return (is_closed and status.st_uid in (os.geteuid(), 0)) or is_shared()


def make_folder(folder: Path) -> None:
    """Makes the cache's root or a folder in it, by default for this user alone."""
    for each in (cache_root(), folder):
        each.mkdir(0o777 if is_shared() else 0o700, parents=True, exist_ok=True)


def _secure(folder: Path) -> bool:
    """Closes the folder to others if it is this user's, and says whether it can be used."""
    try:
        make_folder(folder)
        status = folder.stat()
    except OSError:
        return True  # nothing can be read there, and storing will say why
    if is_trusted(status):
        return True
    with contextlib.suppress(OSError):
        if status.st_uid == os.geteuid() and not folder.is_symlink():
            folder.chmod(0o700)
        if is_trusted(folder.stat()):  # some file systems have no modes
            message = f"other users could write to {folder}, so it was made private; {_SHARING}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return True
    return False


def binary(compiler: Compiler, kernel: Kernel, must_store: bool = False) -> bytes:
    """The kernel from the cache, or newly compiled and stored there if that can be done."""
    source = kernel.source(compiler.gpu)
    key = hashlib.sha256(f"{compiler.identity}\0{source}".encode()).digest()
    path = cache_root() / _FORMAT / f"{kernel.family}-{key[:16].hex()}"
    if not _secure(path.parent):
        _complain(
            f"other users can write to {path.parent}, so its kernels are not used; set "
            f"RPP3D_CACHE_DIR to a folder of your own, or, {_SHARING}",
            must_store,
        )
        return _compile(compiler, kernel, source)
    if (code := _read(path, key)) is not None:
        return code
    with _locked(path):
        if (code := _read(path, key)) is not None:
            return code
        code = _compile(compiler, kernel, source)
        _store(path, _digest(key, code) + code, must_store)
    return code


def _compile(compiler: Compiler, kernel: Kernel, source: str) -> bytes:
    try:
        return compiler.compile(source)
    except BackendError as error:
        raise BackendError(f"{kernel} did not compile with {compiler.identity}: {error}") from None


def _read(path: Path, key: bytes) -> bytes | None:
    """Reads a valid entry. It is judged once it is open, so no other file can take its place."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _PLAIN)) as file:
            status = os.fstat(file.fileno())
            entry = file.read() if stat.S_ISREG(status.st_mode) and is_trusted(status) else b""
    except OSError:
        return None
    return entry[32:] if entry[:32] == _digest(key, entry[32:]) else None


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Waits for whoever is making the entry. The system frees the lock of a process that dies."""
    lock, deadline = path.with_suffix(".lock"), time.monotonic() + _PATIENCE_SECONDS
    with contextlib.ExitStack() as cleanup:
        with contextlib.suppress(OSError):  # a folder that cannot be written, or has no locks
            file = os.open(lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            cleanup.callback(_unlock, file, lock)
            while not _try_lock(file) and time.monotonic() < deadline:
                time.sleep(0.02)
        yield


def _try_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _unlock(file: int, lock: Path) -> None:
    with contextlib.suppress(OSError):
        lock.unlink()
    with contextlib.suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_UN)  # closing would leave it to a child forked meanwhile
    os.close(file)


def _store(path: Path, entry: bytes, must_store: bool) -> None:
    sweep(path.parent, PARTIAL)
    try:
        make_folder(path.parent)
        with replacing(path) as partial:
            partial.touch(0o666 if is_shared() else 0o600)
            partial.write_bytes(entry)
    except OSError as error:
        _complain(
            f"cannot store kernels in {path.parent} ({error.strerror}), so each process compiles "
            "them again; set RPP3D_CACHE_DIR to a folder that can be written",
            must_store,
        )


def _complain(message: str, is_fatal: bool) -> None:
    if is_fatal:
        raise BackendError(message) from None
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _digest(key: bytes, code: bytes) -> bytes:
    return hashlib.sha256(key + code).digest()
