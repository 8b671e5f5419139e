"""Progress on standard error: one line that changes on a terminal, and a few lines in a log."""

import datetime
import math
import sys
import time

_TERMINAL_SECONDS, _LOG_SECONDS = 0.1, 10


class StatusLine:
    def __init__(self) -> None:
        self._shown, self._is_open = -math.inf, False
        self._is_terminal = bool(sys.stderr) and sys.stderr.isatty()

    def show(self, text: str, is_last: bool) -> None:
        """Leaves out a text that comes soon after another, unless it is the last."""
        now, pause = time.monotonic(), _TERMINAL_SECONDS if self._is_terminal else _LOG_SECONDS
        if is_last or now - self._shown >= pause:
            self._shown, self._is_open = now, self._is_terminal
            line = f"\r{text}\x1b[K" if self._is_terminal else f"{text}\n"
            print(line, end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            print(file=sys.stderr)


def time_left(start: float, done: int, left: int) -> str:
    """The end of a line, for work that began at this time of `time.monotonic`."""
    if not (done and left):
        return ""
    return f", {datetime.timedelta(seconds=round((time.monotonic() - start) * left / done))} left"
