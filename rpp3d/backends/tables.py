"""Tables of jobs, and the values that a call puts into them. See also tables.hip."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.backends.kernel import kernel
from rpp3d.geometry.parameters import Ints

Table = NDArray[np.void]
# By the name of a field, such as "mirror" or "lane.p". Each row is for an even share of the jobs,
# in order, and has as many axes as the field, to which it broadcasts.
Columns = dict[str, NDArray[Any]]

EXPANSION = kernel("tables")
_LEAST_BYTES, _MOST_BYTES = 128 << 10, 1 << 30
_LONGEST_PERIOD = 64


def reciprocal(divisor: Ints | int) -> NDArray[np.uint64]:
    """What `divide` in integers.h multiplies by."""
    quotient: NDArray[np.uint64] = np.uint64(2**64 - 1) // np.maximum(divisor, 1).astype(np.uint64)
    return quotient


def _field(jobs: Table, name: str) -> Any:
    for part in name.split("."):
        jobs = jobs[part]
    return jobs


def _destination(jobs: Table, name: str, rows: int) -> Any:
    """A view of a field, to which a column of so many rows can be assigned."""
    if rows in (1, len(jobs)):
        return _field(jobs, name)
    return _field(jobs.reshape(rows, -1), name).swapaxes(0, 1)


def fill_in(jobs: Table, columns: Columns) -> None:
    for name, rows in columns.items():
        _destination(jobs, name, len(rows))[...] = rows


class ReusedTable:
    """A table that is filled in anew for each call. It keeps its views, which are slow to make."""

    __slots__ = ("_blank", "_jobs", "_memory", "_views")

    def __init__(self, blank: bytes, job: np.dtype[Any]) -> None:
        self._blank, self._memory = blank, bytearray(blank)
        self._jobs = np.frombuffer(self._memory, job)
        self._views: dict[tuple[str, int], Any] = {}

    def filled(self, columns: Columns) -> Table:
        """The table, which holds these values until the next call."""
        self._memory[:], views = self._blank, self._views
        for name, rows in columns.items():
            try:
                view = views[name, len(rows)]
            except KeyError:
                view = views[name, len(rows)] = _destination(self._jobs, name, len(rows))
            view[...] = rows
        return self._jobs


class Series:
    """A table in which each job differs by a constant from the one `period` before it."""

    def __init__(self, jobs: Table, period: int, first: Any, step: Any) -> None:
        self._job, self._count = jobs[:1].copy(), len(jobs)
        self._series = np.stack([first, step], axis=-1).tobytes()
        self._sources = functools.lru_cache(maxsize=16)(self._find_sources)
        words = jobs.itemsize // 8
        self.shared = {"words": words, "period": period, "total": len(jobs) * words}
        self.shared |= {"by_words": int(reciprocal(words)), "by_period": int(reciprocal(period))}

    def recipe(self, columns: Columns) -> bytes:
        sources = self._sources(tuple((name, rows.shape) for name, rows in columns.items()))
        values = (
            np.ascontiguousarray(rows, _field(self._job, name).dtype).data
            for name, rows in columns.items()
        )
        return b"".join((self._series, sources, *values))

    def _find_sources(self, shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> bytes:
        sources = np.zeros(self._job.itemsize // 4, EXPANSION.struct("Source"))
        offset = len(self._series) + sources.nbytes
        for name, (rows, *shape) in shapes:
            field = _field(self._job, name)[0, ...]
            starts = np.tensordot(np.array(field.strides, int), np.indices(field.shape), 1)
            starts = starts + field.ctypes.data - self._job.ctypes.data
            row = np.arange(np.prod(shape, dtype=int)).reshape(shape) * field.itemsize
            for half in range(0, field.itemsize, 4):
                at = (starts + half) // 4
                sources["offset"][at] = offset + row + half
                sources["row_bytes"][at] = row.size * field.itemsize
                sources["by_share"][at] = reciprocal(self._count // rows)
            offset += rows * row.size * field.itemsize
        return sources.tobytes()


def find_series(jobs: Table) -> Series | None:
    """The table as a Series, unless it is none, or so small that sending it whole is quicker."""
    if not _LEAST_BYTES <= jobs.nbytes <= _MOST_BYTES:
        return None
    for period in range(1, min(_LONGEST_PERIOD, len(jobs) // 3) + 1):
        if len(jobs) % period:
            continue
        periods = jobs.view(np.uint64).reshape(len(jobs) // period, -1)
        step = periods[1] - periods[0]
        parts = periods[:_LONGEST_PERIOD], periods  # the first few rule most periods out quickly
        if all((np.diff(part, axis=0) == step).all() for part in parts):
            return Series(jobs, period, periods[0], step)
    return None
