"""Where batches go: into the arrays of NumPy, PyTorch or CuPy, on the host or on a GPU."""

import importlib.util
import math
import re
import sys
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.backends import cuda_advice
from rpp3d.backends.installed import import_framework
from rpp3d.errors import ArgumentError, BackendError, within
from rpp3d.optional import need

Shape = tuple[int, ...]
Fill = Callable[[NDArray[Any]], Any]
_MANY_BOXES = 32


class Host:
    is_gpu = False
    # From so many boxes on, one kernel for all is quicker than the framework's copy of each.
    many_boxes = sys.maxsize

    def fetch(self, shape: Shape, dtype: np.dtype[Any], fill: Fill) -> Any:
        """An array on the device, ready on every stream, of what `fill` writes on the host."""
        fill(array := np.empty(shape, dtype))
        return array

    def keep(self, array: NDArray[Any]) -> Any:
        """As `fetch`, for a whole volume, which is too large to leave pinned memory behind."""
        return array

    def upload(self, array: NDArray[Any]) -> Any:
        """Uploads on the current stream, so that it is safe to drop the array after a launch."""
        return self.keep(array)

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        return np.empty(shape, dtype)

    def copy(self, source: Any, target: Any) -> None:
        """Copies on the current stream."""
        target[...] = source

    def mark_read(self, sources: Sequence[Any]) -> None:
        """Keeps the memory of fetched or kept arrays until the current stream's work has ended."""

    def channels_last(self, array: Any) -> Any:
        return np.moveaxis(array, -4, -1)


class TorchHost(Host):
    def __init__(self, torch: Any) -> None:
        self._torch = torch

    def fetch(self, shape: Shape, dtype: np.dtype[Any], fill: Fill) -> Any:
        return self.keep(super().fetch(shape, dtype, fill))

    def keep(self, array: NDArray[Any]) -> Any:
        return self._torch.from_numpy(array)

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        return self.keep(np.empty(shape, dtype))

    def copy(self, source: Any, target: Any) -> None:
        target.numpy()[...] = source.numpy()

    def channels_last(self, array: Any) -> Any:
        return array.movedim(-4, -1)


class TorchGpu(TorchHost):
    is_gpu, many_boxes = True, _MANY_BOXES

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
            tensor = self.upload(array)
        self._side.synchronize()
        return tensor

    def upload(self, array: NDArray[Any]) -> Any:
        self._torch.cuda.set_device(self._device)
        return self._torch.from_numpy(array).to(self._device)

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        return self._torch.empty(shape, dtype=self._dtype(dtype), device=self._device)

    def copy(self, source: Any, target: Any) -> None:
        target.copy_(source)

    def mark_read(self, sources: Sequence[Any]) -> None:
        # The memory belongs to the side stream, which could otherwise refill it before a copy.
        stream = self._torch.cuda.current_stream(self._device)
        for source in sources:
            source.record_stream(stream)


class CupyGpu(Host):
    is_gpu, many_boxes = True, _MANY_BOXES

    def __init__(self, cupy: Any, number: int) -> None:
        self._cupy, self._number = cupy, number
        with cupy.cuda.Device(number):
            self._side = cupy.cuda.Stream(non_blocking=True)
        # Memory that is freed goes back to the side stream, which could refill it before a copy.
        self._copying: deque[tuple[Any, Any]] = deque()
        weakref.finalize(self, _wait_for, self._copying).atexit = False

    def fetch(self, shape: Shape, dtype: np.dtype[Any], fill: Fill) -> Any:
        with self._cupy.cuda.Device(self._number):
            pinned = self._cupy.cuda.alloc_pinned_memory(math.prod(shape) * dtype.itemsize)
        fill(array := np.frombuffer(pinned, dtype, math.prod(shape)).reshape(shape))
        return self.keep(array)

    def keep(self, array: NDArray[Any]) -> Any:
        cupy = self._cupy
        with cupy.cuda.Device(self._number), self._side:
            uploaded = self.upload(array)
            done = cupy.cuda.Event(block=True, disable_timing=True)
            done.record(self._side)
        done.synchronize()
        return uploaded

    def upload(self, array: NDArray[Any]) -> Any:
        with self._cupy.cuda.Device(self._number):
            uploaded = self._cupy.empty(array.shape, array.dtype)
            stream = self._cupy.cuda.get_current_stream(self._number)
            uploaded.set(np.ascontiguousarray(array), stream)
        return uploaded

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        with self._cupy.cuda.Device(self._number):
            return self._cupy.empty(shape, dtype)

    def copy(self, source: Any, target: Any) -> None:
        with self._cupy.cuda.Device(self._number):
            target[...] = source

    def mark_read(self, sources: Sequence[Any]) -> None:
        while self._copying and self._copying[0][0].done:
            self._copying.popleft()
        with self._cupy.cuda.Device(self._number):
            copied = self._cupy.cuda.Event(disable_timing=True)
            copied.record()
        self._copying.append((copied, sources))

    def channels_last(self, array: Any) -> Any:
        axes = list(range(len(array.shape)))
        return array.transpose([*axes[:-4], *axes[-3:], axes[-4]])


def _wait_for(copying: deque[tuple[Any, Any]]) -> None:
    for event, _ in copying:
        event.synchronize()


def open_device(device: Any, framework: str | None) -> Host:
    name = str(device)
    if name == "auto":
        torch = need("torch") if framework == "torch" else sys.modules.get("torch")
        has_gpu = framework != "numpy" and torch and torch.cuda.is_available()
        name = "cuda" if framework == "cupy" or has_gpu else "cpu"
    if not (match := re.fullmatch(r"cpu|(?:cuda|hip|gpu)(?::([0-9]+))?", name)):
        raise ArgumentError(f"device is {device!r}; expected 'auto', 'cpu', 'cuda' or 'cuda:N'")
    if framework == ("cupy" if name == "cpu" else "numpy"):
        raise ArgumentError(f"framework is {framework!r}, which has no arrays on device={name!r}")
    if name == "cpu":
        return TorchHost(need("torch")) if framework == "torch" else Host()
    number = None if match[1] is None else int(match[1])
    if framework == "cupy" or not (framework or _has("torch") or not _has("cupy")):
        return _cupy_gpu(name, number)
    with within(f"device is {name!r}, which the loader reaches through PyTorch or CuPy"):
        torch = import_framework("torch") or need("torch")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (number or 0) >= count:
        raise BackendError(
            f"device is {name!r}, and PyTorch sees {count} GPUs; pass device='cpu', or "
            "framework='cupy' if that sees more"
        )
    return TorchGpu(torch, torch.cuda.current_device() if number is None else number)


def _has(package: str) -> bool:
    return bool(
        sys.modules[package] if package in sys.modules else importlib.util.find_spec(package)
    )


def _cupy_gpu(name: str, number: int | None) -> CupyGpu:
    if (cupy := import_framework("cupy")) is None:
        raise BackendError(
            f"framework is 'cupy'; install cupy-rocm-7-0 for AMD, or {cuda_advice.cupy_package()}"
        )
    runtime = cupy.cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError:
        count = 0
    if (number or 0) >= count:
        raise BackendError(f"device is {name!r}, and CuPy sees {count} GPUs")
    return CupyGpu(cupy, runtime.getDevice() if number is None else number)
