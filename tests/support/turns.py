"""The pytest plugin under which threads take turns, for initcheck and racecheck.

While several threads use the device, compute-sanitizer's initcheck reports written memory as
unwritten, in plain CuPy programs too, and its racecheck loses track of launches. The turns hide
nothing from racecheck, which looks only within a block. memcheck sees the threads run together.
"""

from concurrent import futures

import numpy as np
import pytest

from rpp3d.data import devices, feed, workers


class WaitedWorkers(workers.Workers):
    """Workers whose every task has ended when `submit` returns."""

    def submit(self, *arguments, **options):
        futures.wait([future := super().submit(*arguments, **options)])
        return future


def poisoned(empty):
    """The loader leaves margins around its boxes, which a gather's whole words take in and drop.

    They are written here, which hides them from initcheck. But a result that depends on them then
    differs from its reference.
    """

    def poisoned_empty(self, shape, dtype):
        array = empty(self, shape, dtype)
        array[...] = 113 if dtype.kind in "iub" else np.nan
        return array

    return poisoned_empty


@pytest.fixture(autouse=True)
def one_thread_at_a_time(monkeypatch):
    monkeypatch.setattr(feed, "Workers", WaitedWorkers)
    for device in (devices.TorchGpu, devices.CupyGpu):
        monkeypatch.setattr(device, "empty", poisoned(device.empty))
