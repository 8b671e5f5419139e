"""Compiled kernels on disk.

An entry is a digest followed by the binary. It is written under a temporary name and renamed, so
processes need no lock, and one whose digest is wrong counts as missing.
"""

import contextlib
import hashlib
import os
import warnings
from pathlib import Path

from rpp3d.atomic import replacing
from rpp3d.backends.kernel import Kernel
from rpp3d.backends.protocol import Compiler
from rpp3d.errors import BackendError

_FORMAT = "kernels-1"


def cache_root() -> Path:
    if chosen := os.environ.get("RPP3D_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "rpp3d"


def binary(compiler: Compiler, kernel: Kernel, must_store: bool = False) -> bytes:
    """The kernel from the cache, or newly compiled and stored there if that can be done."""
    source = kernel.source(compiler.gpu)
    key = hashlib.sha256(f"{compiler.identity}\0{source}".encode()).digest()
    path = cache_root() / _FORMAT / f"{kernel.family}-{key[:16].hex()}"
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:32] == _digest(key, entry[32:]):
            return entry[32:]
    try:
        code = compiler.compile(source)
    except BackendError as error:
        raise BackendError(f"{kernel} did not compile with {compiler.identity}: {error}") from None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_bytes(_digest(key, code) + code)
    except OSError as error:
        message = (
            f"cannot store kernels in {path.parent} ({error.strerror}), so each process compiles "
            "them again; set RPP3D_CACHE_DIR to a folder that can be written"
        )
        if must_store:
            raise BackendError(message) from None
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return code


def _digest(key: bytes, code: bytes) -> bytes:
    return hashlib.sha256(key + code).digest()
