"""Refuses at once what this machine's memory could never hold."""

import os

from rpp3d.errors import ArgumentError

MEMORY_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class TooLargeError(ArgumentError, MemoryError):
    """The arguments ask for more memory than there is."""


def check_memory(size: int, what: str) -> None:
    """Refuses a size beyond all memory. Linux may grant it, and then kill the process."""
    if size > MEMORY_BYTES:
        raise TooLargeError(
            f"{what} would take {size} bytes; the limit is this machine's memory, {MEMORY_BYTES}"
        )
