"""Threads that never keep an interrupted program alive, as a ThreadPoolExecutor's would."""

import atexit
import contextlib
import importlib
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

T = TypeVar("T")
_EXIT_SECONDS = _FORK_SECONDS = 2


class _Gate:
    """Holds the workers between two tasks while the process forks, as far as they are quick.

    A child inherits each lock as it is, also those that a library takes within a task.
    """

    def __init__(self) -> None:
        self._changed, self._busy, self._forks = threading.Condition(), 0, 0

    def __enter__(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._forks)
            self._busy += 1

    def __exit__(self, *error: object) -> None:
        with self._changed:
            self._busy -= 1
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._forks += 1
            self._changed.wait_for(lambda: self._busy <= 0, _FORK_SECONDS)

    def open(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()


_GATE = _Gate()
os.register_at_fork(
    before=_GATE.close,
    after_in_parent=_GATE.open,
    after_in_child=_GATE.__init__,  # type: ignore[misc]
)


class Workers:
    """Up to `count` threads, started as work arrives. One thread submits."""

    def __init__(self, count: int) -> None:
        self._count, self.is_closed = count, False
        self._tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.threads: list[threading.Thread] = []
        self.submitter = threading.current_thread()
        _LIVE.add(self)

    def submit(
        self, function: Callable[..., T], *arguments: Any, after: Iterable[Future[Any]] = ()
    ) -> Future[T]:
        """The function runs once all of `after` have succeeded, and else fails as they do."""
        future: Future[T] = Future()
        self.submitter = threading.current_thread()
        self._tasks.put((future, function, arguments, after))
        if len(self.threads) < self._count:
            thread = threading.Thread(target=self._work, name="rpp3d-loader", daemon=True)
            thread.start()
            self.threads.append(thread)
        return future

    def close(self) -> None:
        """Drops the work that has not begun, and does not wait for the rest."""
        self.is_closed = True
        for _ in range(self._count):
            self._tasks.put(None)

    def _work(self) -> None:
        while task := self._tasks.get():
            try:
                if self.is_closed:  # said to its future, for which another thread may be waiting
                    raise CancelledError
                for earlier in task[3]:
                    earlier.result()
                with _GATE:
                    task[0].set_result(task[1](*task[2]))
            except BaseException as error:
                task[0].set_exception(error)
            del task  # or its result would stay in memory until the next one comes


_LIVE: weakref.WeakSet[Workers] = weakref.WeakSet()
os.register_at_fork(after_in_child=_LIVE.clear)  # a child has none of their threads


def _finish(pools: Iterable[Workers]) -> None:
    """A thread that is within a framework's code when Python ends can abort the process."""
    pools, deadline = list(pools), time.monotonic() + _EXIT_SECONDS
    for pool in pools:
        pool.close()
    for thread in [thread for pool in pools for thread in pool.threads]:
        thread.join(max(deadline - time.monotonic(), 0))


def _finish_for_main_thread() -> None:
    """Spares the workers of other threads, which Python has yet to wait for."""
    _finish(pool for pool in _LIVE if pool.submitter is threading.main_thread())


atexit.register(_finish, _LIVE)
# Zarr's executor and h5py shut down before that, under any read that is still running. Only this
# private hook comes earlier, and it calls first what was registered last.
with contextlib.suppress(RuntimeError):  # Python is ending already
    importlib.import_module("concurrent.futures.thread")
    threading._register_atexit(_finish_for_main_thread)  # type: ignore[attr-defined]
