"""The back end of each device, and the kernels loaded on it."""

import os
import threading
from typing import Any

from rpp3d.arrays.allocator import Device
from rpp3d.backends import cache
from rpp3d.backends.kernel import Kernel
from rpp3d.backends.protocol import Backend, Compiler
from rpp3d.errors import ArgumentError

_backends: dict[Device, Backend] = {}
_functions: dict[tuple[Device, Kernel], Any] = {}
_locks: dict[object, threading.Lock] = {}
os.register_at_fork(after_in_child=_locks.clear)  # a thread that held one is gone in the child


def backend(device: Device) -> Backend:
    if device not in _backends:
        with _locks.setdefault(device, threading.Lock()):
            if device not in _backends:
                _backends[device] = _open(device)
    return _backends[device]


def function(device: Device, kernel: Kernel) -> Any:
    """Loads a kernel once. Only the threads that want this very kernel wait for its compile."""
    key = (device, kernel)
    if key not in _functions:
        with _locks.setdefault(key, threading.Lock()):
            if key not in _functions:
                target = backend(device)
                _functions[key] = target.load(cache.binary(target.compiler, kernel), kernel.entry)
    return _functions[key]


def _open(device: Device) -> Backend:
    if device.kind == "hip":
        from rpp3d.backends.hip import Hip

        return Hip(device.number)
    if device.kind == "cuda":
        from rpp3d.backends.cuda import Cuda

        return Cuda(device.number)
    from rpp3d.backends.cpu import Cpu

    return Cpu()


def compiler(arch: str) -> Compiler:
    """The compiler for an architecture such as gfx942, sm_90 or cpu."""
    if arch.startswith("gfx"):
        from rpp3d.backends.hip import Hiprtc

        return Hiprtc(arch)
    if arch.startswith("sm_"):
        from rpp3d.backends.cuda import Nvrtc

        return Nvrtc(arch)
    if arch == "cpu":
        return backend(Device("cpu")).compiler
    raise ArgumentError(f"arch is {arch!r}; expected a name such as gfx942, sm_90 or cpu")
