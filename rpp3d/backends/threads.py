"""The threads that run CPU kernels. They are Python's: GNU OpenMP hangs in a forked child."""

import os
import queue
import sys
import threading
from collections.abc import Callable

from rpp3d.errors import ArgumentError

MAX_THREADS = 1024


class _Task:
    """Work that any number of threads may join until the caller has finished it."""

    def __init__(self, work: Callable[[], None]) -> None:
        self.work = work
        self.helpers = 0
        self.is_open = True
        self.changed = threading.Condition()

    def help(self) -> None:
        with self.changed:
            if not self.is_open:
                return
            self.helpers += 1
        try:
            self.work()
        finally:
            with self.changed:
                self.helpers -= 1
                self.changed.notify()

    def close(self) -> None:
        """Holds back even an interrupt until the helpers have left the caller's arrays."""
        try:
            with self.changed:
                self.is_open = False
                while self.helpers:
                    self.changed.wait()
        except BaseException:
            self.close()
            raise


class _Pool:
    def __init__(self) -> None:
        self.tasks: queue.SimpleQueue[_Task] = queue.SimpleQueue()
        self.size = 0
        self.lock = threading.Lock()

    def grow(self, size: int) -> int:
        """Returns how many of the `size` threads there are: the system may refuse more."""
        with self.lock:
            while self.size < size:
                try:
                    threading.Thread(target=self._serve, name="rpp3d", daemon=True).start()
                except RuntimeError:
                    break
                self.size += 1
            return min(self.size, size)

    def _serve(self) -> None:
        while True:
            self.tasks.get().help()


_pool = _Pool()
os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]


def thread_count() -> int:
    if chosen := os.environ.get("RPP3D_NUM_THREADS", "").strip():
        if not (chosen.isdecimal() and 1 <= int(chosen) <= MAX_THREADS):
            raise ArgumentError(f"RPP3D_NUM_THREADS is {chosen!r}; expected 1 to {MAX_THREADS}")
        return int(chosen)
    loader = sys.modules.get("torch.utils.data")
    if loader is not None and loader.get_worker_info() is not None:
        return 1  # the other workers have the other cores
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run(work: Callable[[], None], most: int) -> None:
    """Calls `work` on this thread, and on others up to `most` in all. One call must suffice."""
    helpers = min(most, thread_count()) - 1 if most > 1 else 0
    if not helpers:
        work()
        return
    task = _Task(work)
    try:
        for _ in range(_pool.grow(helpers)):
            _pool.tasks.put(task)
        work()
    finally:
        task.close()
