"""What a step's query finds in one case, which is found once and then kept."""

from collections.abc import Callable
from typing import Any

from rpp3d.data.store import Entry, Files
from rpp3d.io.stored import Array
from rpp3d.kernels.labels.host_search import ClassTable, Found
from rpp3d.kernels.labels.runs import Read, firsts_of

_SMALL_BYTES = 1024  # a table such as the box of the content is not worth opening again


class CaseTable:
    """Rows for each of some classes. With an `entry` they stay on disk, and otherwise in memory.

    `read` gives boxes of what was searched, which has this `shape`.
    """

    def __init__(
        self, search: Callable[[], Found], entry: Entry | None, files: Files, read: Read, shape: Any
    ) -> None:
        def packed() -> Array:
            return search().packed()

        def mapped() -> Array:
            assert entry
            table: Array = files.table(entry, lambda: files.store.get(entry, packed))
            return table

        table = mapped() if entry else packed()
        self._table: Callable[[], Array] = mapped
        if not entry or table.nbytes <= _SMALL_BYTES:
            self._table = (table.copy() if entry else table).view
        self._firsts, self._label = firsts_of(table[:, 0]), (read, shape)

    def rows(self) -> ClassTable:
        return ClassTable(self._table(), self._firsts, *self._label)
