"""Moves whole cases to the GPU while training goes on, as far as its memory safely allows."""

import itertools
import math
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rpp3d.data.workers import Workers
from rpp3d.errors import ArgumentError
from rpp3d.integrations.nnunet._batches import Batches, CaseFiles
from rpp3d.io.source import open_source
from rpp3d.optional import need

_VARIABLE = "RPP3D_NNUNET_GPU_BYTES"
_PLANNED_BYTES = 8 << 30  # that nnU-Net's default plans take for training
_LEAST_FREE = 3 << 30  # for the boxes that are read ahead, and for the largest augmentation


def most_bytes() -> float:
    """The user's limit on the cases that stay on the GPU."""
    text = os.environ.get(_VARIABLE) or "inf"
    try:
        limit = float(text)
    except ValueError:
        limit = math.nan
    if not limit >= 0:
        raise ArgumentError(f"{_VARIABLE} is {text!r}; expected a number of bytes, such as 20e9")
    return limit


def free_bytes(device: Any) -> int:
    """The bytes of a GPU's memory that no process holds. It is 0 for the CPU."""
    return need("torch").cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def _reserve(free: int) -> int:
    """How many of the bytes that training has left free must stay so."""
    return max(free // 2, _LEAST_FREE)


def overflows(cases: Sequence[CaseFiles], device: Any) -> bool:
    """Whether a GPU that has yet to train is unlikely to have room for all of these cases."""
    if not (free := free_bytes(device)):
        return False
    left = free - _PLANNED_BYTES
    room = min(most_bytes(), left - _reserve(left))
    sources = map(open_source, {path for case in cases for path in case.values()})
    sizes = (math.prod(source.shape) * source.dtype.itemsize for source in sources)
    return any(total > room for total in itertools.accumulate(sizes))


class Uploader:
    """Uploads the loaders' cases one by one, and leaves half of the memory that is free now."""

    def __init__(
        self, loaders: Sequence[Batches], device: Any, limit: float, log: Callable[[str], None]
    ) -> None:
        self._device, self._limit, self._log = device, limit, log
        self._reserve = _reserve(free_bytes(device))
        self._stopped, self._worker = threading.Event(), Workers(1)
        self.done = self._worker.submit(self._upload, loaders)
        self.done.add_done_callback(lambda _: self._worker.close())

    def _upload(self, loaders: Sequence[Batches]) -> None:
        held: dict[Path, dict[str, Any]] = {}  # as the fold "all" validates on its training cases
        used, cases = 0, [(own, *pair) for own in loaders for pair in enumerate(own.images)]
        for loader, number, path in cases:
            if self._stopped.is_set() or self._worker.is_closed:
                return
            case = (feed := loader.feed).cases[number]
            room = min(self._limit - used, free_bytes(self._device) - self._reserve)
            if path not in held and case.nbytes <= room:
                try:
                    held[path] = feed.upload(case)
                except Exception as error:  # if it is the file's, the first patch of it says so
                    self._log(f"rpp3d keeps no more cases on the GPU, after {error!r}")
                    break
                used += case.nbytes
            loader.hold(number, held.get(path, {}))
        total = len({path for *_, path in cases})
        self._log(f"rpp3d keeps {len(held)} of {total} cases on the GPU, in {used / 1e9:.1f} GB")

    def stop(self) -> None:
        """Waits for the case that is on its way."""
        self._stopped.set()
        self.done.result()
