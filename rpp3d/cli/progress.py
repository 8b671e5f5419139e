"""Counts the copies of a job, and shows how far it is."""

import time

from rpp3d.progress import StatusLine, time_left


class Progress:
    def __init__(self, total: int, kept: int) -> None:
        self.total, self.kept, self.written, self.failed = total, kept, 0, 0
        self._start, self._line = time.monotonic(), StatusLine()
        self._show()

    def advance(self, copies: int, failed: bool) -> None:
        if failed:
            self.failed += copies
        else:
            self.written += copies
        self._show()

    def close(self) -> None:
        self._line.close()

    def _show(self) -> None:
        left = self.total - self.kept - self.written - self.failed
        text = f"{self.total - left}/{self.total} copies"
        if self.failed:
            text += f", {self.failed} failed"
        self._line.show(text + time_left(self._start, self.written, left), is_last=not left)
