"""The errors that rpp3d raises. Each is also the built-in error that fits its cause."""

import sys
import warnings
from collections.abc import Iterable
from typing import Any


class Error(Exception):
    """The base of every error that rpp3d raises.

    Each error is also the ValueError, TypeError, IndexError, RuntimeError or MemoryError that fits
    its cause. Arguments are checked before anything is written.

    >>> try:
    ...     rpp3d.flip(np.zeros((2, 2, 2)), "X")
    ... except rpp3d.Error as error:
    ...     print(isinstance(error, ValueError), error)
    True axes is 'X'; expected each of the letters D, H, W at most once
    """


class ArgumentError(Error, ValueError):
    """An argument has a value that cannot be used."""


class ArgumentTypeError(Error, TypeError):
    """An argument has a type or dtype that cannot be used."""


class BoundsError(Error, IndexError, ValueError):
    """An index, axis or region lies outside its array."""


class BackendError(Error, RuntimeError):
    """A compiler or a device runtime is missing or has failed."""


class OutOfMemoryError(BackendError, MemoryError):
    """The host has no room for an array."""


def warn(message: str) -> None:
    """Gives a UserWarning that points at the first line outside rpp3d."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "rpp3d":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Words the message for a name that is not among those known, with the nearest that is."""
    import difflib

    folded = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).lower(), folded, 1, 0.5)
    hint = (
        f"did you mean {folded[nearest[0]]!r}?"
        if nearest
        else f"expected one of {', '.join(folded.values())}"
    )
    return f"unknown {what} {name!r}; {hint}"


class within:
    """A context that says where an error arose. It is on hot paths, where a generator is slow."""

    __slots__ = ("_where",)

    def __init__(self, where: str) -> None:
        self._where = where

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Error):
            raise type(error)(f"{self._where}: {error}") from None
