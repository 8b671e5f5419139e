"""Shows how far the preparation of the cases is."""

import contextlib
import threading
import time
from collections.abc import Iterator

from rpp3d.data import order
from rpp3d.progress import StatusLine, time_left

_QUIET_SECONDS = 2  # of work, which is not worth a line unless one was asked for


class Progress:
    """Counts the prepared cases on standard error. Any thread may report to it.

    If `is_wanted` is None, only rank 0 shows the count, once the work has taken a while.
    """

    def __init__(self, total: int, is_wanted: bool | None) -> None:
        self._total, self._is_wanted, self._line = total, is_wanted, StatusLine()
        self._done, self._seconds, self._start = 0, 0.0, 0.0
        self._lock, self._own = threading.Lock(), threading.local()

    @contextlib.contextmanager
    def case(self) -> Iterator[None]:
        """Surrounds the preparation of one case."""
        self._own.since = time.monotonic()
        self._start = self._start or self._own.since
        yield
        self._report(1, "")
        del self._own.since

    def block(self, name: str, number: int, count: int) -> None:
        """Notes that a block is being read, which in a large case shows that the work goes on."""
        if hasattr(self._own, "since"):
            self._report(0, f"; block {number + 1}/{count} of {name}" * (count > 1))

    def _report(self, cases: int, detail: str) -> None:
        with self._lock:
            now = time.monotonic()
            self._seconds += now - self._own.since
            self._done, self._own.since = self._done + cases, now
            is_slow = self._is_wanted is None and self._seconds > _QUIET_SECONDS
            if self._is_wanted or (is_slow and not order.shard()[0]):
                left = self._total - self._done
                text = f"rpp3d: {self._done}/{self._total} cases prepared"
                self._line.show(text + time_left(self._start, self._done, left) + detail, not left)
                if not left:
                    self._line.close()

    def close(self) -> None:
        self._line.close()
