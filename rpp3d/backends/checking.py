"""Checked mode: the host's half of the test that memory.h makes before each access."""

import os
import struct
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from rpp3d.arrays.allocator import facts
from rpp3d.arrays.batch import Batch
from rpp3d.arrays.inspection import inspect
from rpp3d.backends.kernel import Kernel
from rpp3d.errors import ArgumentError, BoundsError
from rpp3d.geometry.layouts import span

REPORT_BYTES = 8  # a guard ends with the word in which a kernel reports


def is_on() -> bool:
    value = os.environ.get("RPP3D_CHECK_BOUNDS", "").strip()
    if value not in ("", "0", "1"):
        raise ArgumentError(f"RPP3D_CHECK_BOUNDS is {value!r}; expected 0 or 1")
    return value == "1"


class _Extent(NamedTuple):
    begin: int
    end: int
    name: str


class Guard:
    """The bytes that a launch may touch. They come from the arrays, and not from any plan."""

    def __init__(self, buffers: Iterable[Batch]) -> None:
        self._extents = sorted(
            extent
            for index, buffer in enumerate(buffers)
            for extent in _extents(buffer.value, f"buffer {index}")
        )

    def table(self) -> bytes:
        """Ranges that ascend and do not meet, their number, and an empty report."""
        edges: list[int] = []
        for begin, end, _ in self._extents:
            if edges and begin <= edges[-1]:
                edges[-1] = max(edges[-1], end)
            else:
                edges += (begin, end)
        return struct.pack(f"={len(edges) + 2}Q", *edges, len(edges) // 2, 0)

    def check(self, kernel: Kernel, report: bytes) -> None:
        (word,) = struct.unpack("=q", report)
        if not word:
            return
        address = word >> 2
        where = f"address {address:#x}"
        if self._extents:
            near = min(self._extents, key=lambda e: max(e.begin - address, address - e.end + 1))
            size = near.end - near.begin
            where = f"byte offset {address - near.begin} of {near.name}, which spans {size} bytes"
        access = "store" if word & 2 else "load"
        raise BoundsError(
            f"kernel {kernel} tried to {access} out of bounds, at {where}. "
            "The access was not made, and the result is not valid; please report this"
        )


def _extents(value: Any, name: str) -> Iterator[_Extent]:
    if type(value) in (list, tuple):
        for index, item in enumerate(value):
            yield from _extents(item, f"{name}[{index}]")
    elif value is not None:
        address, key = inspect(value, name)
        _, shape, strides, dtype = facts(key, name)
        begin, end = span(shape, strides, dtype.size)
        yield _Extent(address + begin, address + end, name)
