"""Progress on standard error: one line that changes on a terminal, and a few lines in a log."""

import datetime
import math
import sys
import time

_LOG_SECONDS = 10


class Progress:
    def __init__(self, total: int, kept: int) -> None:
        self.total, self.kept, self.written, self.failed = total, kept, 0, 0
        self._start, self._shown = time.monotonic(), -math.inf
        self._is_terminal = sys.stderr.isatty()
        self._show()

    def advance(self, copies: int, failed: bool) -> None:
        if failed:
            self.failed += copies
        else:
            self.written += copies
        self._show()

    def close(self) -> None:
        if self._is_terminal:
            print(file=sys.stderr)

    def _show(self) -> None:
        now, tried = time.monotonic(), self.written + self.failed
        left = self.total - self.kept - tried
        if left and now - self._shown < (0.1 if self._is_terminal else _LOG_SECONDS):
            return
        self._shown = now
        text = f"{self.total - left}/{self.total} copies"
        if self.failed:
            text += f", {self.failed} failed"
        if left and self.written:
            seconds = round((now - self._start) * left / self.written)
            text += f", {datetime.timedelta(seconds=seconds)} left"
        line = f"\r{text}\x1b[K" if self._is_terminal else f"{text}\n"
        print(line, end="", file=sys.stderr, flush=True)
