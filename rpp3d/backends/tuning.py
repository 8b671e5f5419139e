"""The block sizes that `rpp3d tune` found best, and the file that keeps them."""

import contextlib
import functools
import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rpp3d.arrays.spec import Spec
from rpp3d.atomic import replacing
from rpp3d.backends import registry
from rpp3d.backends.cache import cache_root, make_folder
from rpp3d.errors import BackendError

VERSION = 1
BLOCK_SIZES = (256, 128, 64, 32)
# Bytes below which a batch is small or medium. Stored keys depend on these.
_MEDIUM, _LARGE = 16 << 20, 128 << 20


class Key(NamedTuple):
    device: str
    family: str
    dtype: str
    layout: str
    size: str


class _Trial(NamedTuple):
    family: str
    threads: int
    asked: set[Key]


_trials: list[_Trial] = []


def path() -> Path:
    return cache_root() / "tuning.json"


def key_of(spec: Spec, family: str) -> Key:
    backend = registry.backend(spec.allocator.device)
    size = spec.shape.prod(axis=1).mean() * spec.count * spec.dtype.size
    size_class = "small" if size < _MEDIUM else "medium" if size < _LARGE else "large"
    return Key(f"{backend.name} ({backend.arch})", family, spec.dtype.name, spec.layout, size_class)


def tuned_threads(spec: Spec, family: str) -> int | None:
    if _trials and _trials[-1].family == family:
        _trials[-1].asked.add(key_of(spec, family))
        return _trials[-1].threads
    winners = _usable(path())
    return winners.get(key_of(spec, family)) if winners else None


@contextlib.contextmanager
def trying(family: str, threads: int) -> Iterator[set[Key]]:
    """New plans of the family get this block size. Yields the keys that they ask for."""
    _trials.append(_Trial(family, threads, set()))
    try:
        yield _trials[-1].asked
    finally:
        _trials.pop()


def read(file: Path) -> dict[Key, int]:
    """Reads the stored block sizes. A missing file has none, and a damaged one is an error."""
    try:
        stored = json.loads(file.read_bytes())
        version = stored["version"]
        if type(version) is int and version > VERSION:
            raise BackendError(
                f"{file} has version {version}, and this rpp3d reads up to {VERSION}; "
                "upgrade rpp3d, or set RPP3D_CACHE_DIR to another folder"
            )
        winners = {Key(*[row[f] for f in Key._fields]): row["threads"] for row in stored["winners"]}
        if version != VERSION or any(
            type(threads) is not int or threads not in BLOCK_SIZES for threads in winners.values()
        ):
            raise ValueError("it holds a value that rpp3d never writes")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise BackendError(f"cannot read {file} ({error.strerror}); check its access") from None
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise BackendError(
            f"{file} is damaged ({error!r}); delete it and run `rpp3d tune` again"
        ) from None
    return winners


@functools.cache
def _usable(file: Path) -> dict[Key, int]:
    try:
        return read(file)
    except BackendError as error:
        warnings.warn(f"{error}. Launches follow the fixed rule", RuntimeWarning, stacklevel=1)
        return {}


def store(winners: dict[Key, int]) -> None:
    """Adds to the file, which keeps its other entries, such as those of other devices."""
    file = path()
    rows = [key._asdict() | {"threads": n} for key, n in sorted((read(file) | winners).items())]
    make_folder(file.parent)
    with replacing(file) as partial:
        partial.write_text(json.dumps({"version": VERSION, "winners": rows}, indent=1) + "\n")
    _usable.cache_clear()
