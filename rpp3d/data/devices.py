"""Where batches go: NumPy arrays on the host, or PyTorch tensors on a GPU."""

import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.errors import ArgumentError, BackendError, within
from rpp3d.optional import need

Shape = tuple[int, ...]
Fill = Callable[[NDArray[Any]], Any]


class Host:
    is_gpu = False

    def fetch(self, shape: Shape, dtype: np.dtype[Any], fill: Fill) -> Any:
        """An array on the device, ready on every stream, of what `fill` writes on the host."""
        fill(array := np.empty(shape, dtype))
        return array

    def keep(self, array: NDArray[Any]) -> Any:
        """As `fetch`, for a whole volume, which is too large to leave pinned memory behind."""
        return array

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        return np.empty(shape, dtype)

    def copy(self, source: Any, target: Any) -> None:
        """From a fetched or kept array, on the current stream."""
        target[...] = source

    def channels_last(self, array: Any) -> Any:
        return np.moveaxis(array, -4, -1)


class TorchGpu(Host):
    is_gpu = True

    def __init__(self, torch: Any, number: int) -> None:
        self._torch, self._device = torch, torch.device("cuda", number)
        self._side = torch.cuda.Stream(self._device)
        self._dtypes: dict[np.dtype[Any], Any] = {}

    def _dtype(self, dtype: np.dtype[Any]) -> Any:
        if dtype not in self._dtypes:
            self._dtypes[dtype] = getattr(self._torch, dtype.name)
        return self._dtypes[dtype]

    def fetch(self, shape: Shape, dtype: np.dtype[Any], fill: Fill) -> Any:
        torch = self._torch
        torch.cuda.set_device(self._device)  # of this reader's thread, which begins on device 0
        # PyTorch keeps pinned blocks for reuse, and hands one out only when its copy has ended.
        pinned = torch.empty(shape, dtype=self._dtype(dtype), device="cpu", pin_memory=True)
        fill(pinned.numpy())
        with torch.cuda.stream(self._side):
            tensor = pinned.to(self._device, non_blocking=True)
        done = torch.cuda.Event(blocking=True)
        done.record(self._side)
        done.synchronize()
        return tensor

    def keep(self, array: NDArray[Any]) -> Any:
        self._torch.cuda.set_device(self._device)
        with self._torch.cuda.stream(self._side):
            tensor = self._torch.from_numpy(array).to(self._device)
        self._side.synchronize()
        return tensor

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        return self._torch.empty(shape, dtype=self._dtype(dtype), device=self._device)

    def copy(self, source: Any, target: Any) -> None:
        target.copy_(source)
        # The memory belongs to the side stream, which could otherwise refill it before this copy.
        source.record_stream(self._torch.cuda.current_stream(self._device))

    def channels_last(self, array: Any) -> Any:
        return array.movedim(-4, -1)


def open_device(device: Any) -> Host:
    name = str(device)
    if name == "auto":
        imported = sys.modules.get("torch")
        name = "cuda" if imported and imported.cuda.is_available() else "cpu"
    if name == "cpu":
        return Host()
    if not (match := re.fullmatch(r"(?:cuda|hip|gpu)(?::([0-9]+))?", name)):
        raise ArgumentError(f"device is {device!r}; expected 'auto', 'cpu', 'cuda' or 'cuda:N'")
    with within(f"device is {name!r}, which the loader reaches through PyTorch"):
        torch = need("torch")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if int(match[1] or 0) >= count:
        raise BackendError(f"device is {name!r}, and PyTorch sees {count} GPUs; pass device='cpu'")
    return TorchGpu(torch, int(match[1] or torch.cuda.current_device()))
