"""Arrays that are worked out from files once, and then mapped from disk."""

import contextlib
import functools
import hashlib
import os
import secrets
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rpp3d.atomic import own_folder
from rpp3d.errors import ArgumentError, ArgumentTypeError, within
from rpp3d.io import npy
from rpp3d.io.formats import writing
from rpp3d.io.source import Source
from rpp3d.io.stored import Array

_VERSION = 1
_OPEN_FILES = 128  # of each kind; a mapping holds a descriptor


class Entry(NamedTuple):
    sources: tuple[Source, ...]  # that it is made from; without any, it goes with the store
    what: str
    variant: str = ""  # tells it from others of its kind that are made from the same

    @classmethod
    def of(cls, sources: tuple[Source, ...], what: str, variant: str) -> "Entry":
        """An entry that nothing else can be taken for, even if it has no sources."""
        return cls(sources, what, variant if sources else secrets.token_hex(16))


class Store:
    """Each entry is a .npy file, named by the paths, sizes and times of the files it is from.

    It takes no lock, so a forked child can go on with its parent's entries.
    """

    def __init__(self, folder: Any) -> None:
        if folder is not None and not isinstance(folder, str | os.PathLike):
            raise ArgumentTypeError(f"cache_dir is {folder!r}; expected the name of a folder")
        self.folder = None if folder is None else Path(folder).absolute()
        self._temporary: list[Path] = []
        try:
            if self.folder:
                self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ArgumentError(f"cache_dir cannot be made: {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.folder,)

    def lasts(self, entry: Entry) -> bool:
        """Whether an entry will serve later runs too."""
        return bool(self.folder and entry.sources)

    def get(self, entry: Entry, make: Callable[[], Array]) -> Array:
        """A damaged entry is made again."""
        path = self._path(entry)
        with contextlib.suppress(OSError, ValueError, TypeError):
            return _mapped(path)
        array = make()
        names = ", ".join(Path(source.name).name for source in entry.sources) or "a prepared case"
        with within(f"cache_dir, for {names}"), writing(path) as partial:
            np.save(partial, np.ascontiguousarray(array), allow_pickle=False)
        return _mapped(path)

    def _path(self, entry: Entry) -> Path:
        folder = self.folder if self.lasts(entry) else None
        text = "".join(own.lasting_identity if folder else own.identity for own in entry.sources)
        digest = hashlib.blake2b((text + entry.variant).encode(), digest_size=16).hexdigest()
        return (folder or self._temporary_folder()) / f"{digest}-{entry.what}-v{_VERSION}.npy"

    def _temporary_folder(self) -> Path:
        """The first that is still there, as a parent process may have taken its own away."""
        if not any(folder.is_dir() for folder in self._temporary):
            stack = contextlib.ExitStack()
            self._temporary.append(stack.enter_context(own_folder("rpp3d-", self.folder)))
            weakref.finalize(self, stack.close)
        return next(folder for folder in self._temporary if folder.is_dir())


def _mapped(path: Path) -> Array:
    return npy.voxels(path)[0].fetch(())


class Files:
    """Keeps the volumes and the tables that were used last mapped."""

    def __init__(self, store: Store) -> None:
        self.store, self.volume, self.table = store, _Recent(), _Recent()


class _Recent:
    def __init__(self) -> None:
        self._held = functools.lru_cache(_OPEN_FILES)(_nothing_yet)

    def __call__(self, key: Any, make: Callable[[], Any]) -> Any:
        if not (held := self._held(key)):
            held.append(make())
        return held[0]


def _nothing_yet(key: Any) -> list[Any]:
    return []
