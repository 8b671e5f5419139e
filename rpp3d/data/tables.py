"""What a step's query finds in one case, which is found once and then kept."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rpp3d.data.scans import Files
from rpp3d.data.store import Entry
from rpp3d.geometry.parameters import Ints

Search = Callable[[], Mapping[int, Any]]
_SMALL_BYTES = 1024  # a table such as the box of the content is not worth opening again


class CaseTable:
    """Rows for each of some classes. With an `entry` they stay on disk, and otherwise in memory."""

    def __init__(self, search: Search, entry: Entry | None, files: Files) -> None:
        self._search, self._entry, self._files = search, entry, files
        self._found = {} if entry else search()
        if entry:
            table = files.table(entry, self._packed)
            columns = np.unique(table[:, 0], return_index=True, return_counts=True)
            self._spans = np.stack(columns, axis=1).tolist()
            if table.nbytes <= _SMALL_BYTES:
                self._found, self._entry = self._by_class(table.copy()), None

    def rows(self) -> Mapping[int, Any]:
        if not self._entry:
            return self._found
        return self._by_class(self._files.table(self._entry, self._packed))

    def _by_class(self, table: Ints) -> Mapping[int, Any]:
        return {value: table[n : n + count, 1:] for value, n, count in self._spans}

    def _packed(self) -> Ints:
        """Rows of a class and one of its voxels or boxes, in the order of the classes."""
        found = self._search()
        rows = [np.insert(found[value], 0, value, axis=1) for value in sorted(found)]
        return np.concatenate(rows or [np.zeros((0, 4), np.int64)])
