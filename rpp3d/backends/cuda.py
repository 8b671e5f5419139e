"""The CUDA back end: NVRTC and the driver, through cuda-bindings."""

import contextlib
import ctypes
import functools
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rpp3d.backends import cuda_advice
from rpp3d.backends.gpu import ArgumentBuffer, Gpu, checked, compile_program
from rpp3d.backends.libraries import loaded
from rpp3d.backends.protocol import Compiler
from rpp3d.errors import ArgumentError, BackendError


def _bindings(name: str) -> Any:
    try:
        return importlib.import_module(f"cuda.bindings.{name}")
    except ImportError as error:
        raise BackendError(
            f"cuda-bindings is not installed ({error}). Fix: {cuda_advice.install_extra()}"
        ) from None


def _load_nvrtc_12() -> None:
    """Loads NVRTC 12 for bindings of CUDA 12, which would otherwise prefer an installed NVRTC 13.

    pip leaves NVRTC 13 in place when the `cuda12` extra follows the `cuda` extra.
    """
    version = getattr(sys.modules.get("cuda.bindings"), "__version__", "")
    if version.startswith("12.") and not loaded("nvrtc"):
        folders = (Path(entry, "nvidia/cuda_nvrtc/lib") for entry in sys.path)
        if folder := next((f for f in folders if (f / "libnvrtc.so.12").exists()), None):
            # Early releases look for their built-ins only on the loader's path.
            for file in (*folder.glob("libnvrtc-builtins.so.12*"), folder / "libnvrtc.so.12"):
                ctypes.CDLL(str(file.absolute()))


class Nvrtc:
    gpu = True

    def __init__(self, arch: str) -> None:
        self._nvrtc = _bindings("nvrtc")
        try:
            _load_nvrtc_12()
            major, minor = checked(self._nvrtc.nvrtcVersion)
        except (RuntimeError, OSError):
            raise BackendError(
                f"the NVRTC library was not found. Fix: {cuda_advice.install_extra()}"
            ) from None
        self.version: tuple[int, int] = (major, minor)
        numbers = checked(self._nvrtc.nvrtcGetSupportedArchs)
        known = [number for number in numbers if number >= cuda_advice.OLDEST_CARD]
        if arch not in (names := [f"sm_{number}" for number in known]):
            problem = f"NVRTC {major}.{minor} does not know {arch!r}; it knows {', '.join(names)}"
            capability = int(arch[3:]) if arch[3:].isdecimal() else 0
            if capability in range(20, cuda_advice.OLDEST_CARD):
                problem = f"{arch} is too old. Fix: use a V100 (sm_70) or a later card, or the CPU"
            elif fix := cuda_advice.unknown_card(capability, known):
                problem += f". Fix: {fix}"
            raise ArgumentError(problem)
        self._options = [f"--gpu-architecture={arch}", "--std=c++17"]
        self.identity = f"NVRTC {major}.{minor} {' '.join(self._options)}"

    def compile(self, source: str) -> bytes:
        return compile_program(self._nvrtc, "nvrtc", "CUBIN", source, self._options)


class Cuda(Gpu):
    """An NVIDIA GPU. It works in the device's primary context, as PyTorch and CuPy do."""

    wavefront = 32

    def __init__(self, number: int) -> None:
        super().__init__()
        cu = self._cu = _bindings("driver")
        try:
            checked(cu.cuInit, 0)
        except (RuntimeError, OSError) as error:
            reason = str(error).partition("\n")[0]
            raise BackendError(
                f"found no NVIDIA GPU with a working driver ({reason}). "
                "Fix: install the NVIDIA driver, and check that nvidia-smi lists the card"
            ) from None
        device = checked(cu.cuDeviceGet, number)
        attribute = cu.CUdevice_attribute
        major, minor = (
            checked(cu.cuDeviceGetAttribute, which, device)
            for which in (
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self.arch = f"sm_{major}{minor}"
        nvrtc = Nvrtc(self.arch)
        cuda_advice.check_driver(checked(cu.cuDriverGetVersion), nvrtc.version)
        self.compiler: Compiler = nvrtc
        self.name: str = checked(cu.cuDeviceGetName, 256, device).split(b"\0")[0].decode()
        self._context = checked(cu.cuDevicePrimaryCtxRetain, device)
        self._handle = int(self._context)
        self._arguments = ArgumentBuffer(end_marker=0)
        self._stream = functools.lru_cache(maxsize=64)(cu.CUstream)  # or each launch makes one
        self._already_current = contextlib.nullcontext()

    def about(self) -> dict[str, object]:
        """What a bug report needs of the runtime."""
        version = checked(self._cu.cuDriverGetVersion)
        return {
            "runtime": f"a driver for CUDA {version // 1000}.{version % 1000 // 10}",
            "libraries": ", ".join(map(str, loaded("cuda") + loaded("nvrtc"))),
        }

    def current(self) -> contextlib.AbstractContextManager[None]:
        status, context = self._cu.cuCtxGetCurrent()
        if not status and int(context) == self._handle:
            return self._already_current
        return self._pushed()

    @contextlib.contextmanager
    def _pushed(self) -> Iterator[None]:
        checked(self._cu.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            checked(self._cu.cuCtxPopCurrent)

    def load(self, binary: bytes, entry: str) -> Any:
        with self.current():
            module = checked(self._cu.cuModuleLoadData, binary)
            return checked(self._cu.cuModuleGetFunction, module, entry.encode())

    def launch(
        self, function: Any, blocks: int, threads: int, arguments: bytes, stream: int
    ) -> None:
        extra, launch = self._arguments.hold(arguments), self._cu.cuLaunchKernel
        with self.current():
            (status,) = launch(
                function, blocks, 1, 1, threads, 1, 1, 0, self._stream(stream), 0, extra
            )
        if status:
            raise BackendError(f"cuLaunchKernel failed with {status.name}")

    def is_capturing(self, stream: int) -> bool:
        return bool(checked(self._cu.cuStreamIsCapturing, stream))

    def pin(self, size: int) -> int:
        return int(checked(self._cu.cuMemHostAlloc, size, 0))

    def unpin(self, address: int) -> None:
        checked(self._cu.cuMemFreeHost, address)

    def copy(self, device: int, host: int, size: int, stream: int) -> None:
        checked(self._cu.cuMemcpyHtoDAsync, device, host, size, stream)

    def fetch(self, host: int, device: int, size: int, stream: int) -> None:
        checked(self._cu.cuMemcpyDtoHAsync, host, device, size, stream)
        checked(self._cu.cuStreamSynchronize, stream)

    def event(self) -> Any:
        return checked(self._cu.cuEventCreate, int(self._cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    def record(self, event: Any, stream: int) -> None:
        checked(self._cu.cuEventRecord, event, stream)

    def has_passed(self, event: Any, wait: bool) -> bool:
        if not wait and self._cu.cuEventQuery(event)[0] == self._cu.CUresult.CUDA_ERROR_NOT_READY:
            return False
        checked(self._cu.cuEventSynchronize, event)
        return True
