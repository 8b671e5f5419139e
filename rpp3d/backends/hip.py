"""The HIP back end: hiprtc and the HIP runtime, through hip-python."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from rpp3d.backends import rocm, rocm_advice
from rpp3d.backends.gpu import ArgumentBuffer, Gpu, checked, compile_program
from rpp3d.backends.libraries import loaded
from rpp3d.backends.protocol import Compiler
from rpp3d.errors import ArgumentError, BackendError

# hiprtc adds these to the options that it is given.
_APPENDED = ("HIPRTC_COMPILE_OPTIONS_APPEND", "HIPRTC_LINK_OPTIONS_APPEND")
_ALREADY_CURRENT = contextlib.nullcontext()


class Hiprtc:
    gpu = True

    def __init__(self, arch: str) -> None:
        self._hiprtc = rocm.bindings("hiprtc")
        try:
            checked(self._hiprtc.hiprtcVersion)  # loads it; the number is the same in many releases
        except RuntimeError as error:
            fix = rocm_advice.install("hiprtc", error)
            raise BackendError(f"hiprtc did not load ({error}). Fix: {fix}") from None
        library = (loaded("hiprtc") or loaded("amdhip64"))[0]
        comgr = rocm.load_comgr(library)
        # Code built without flags such as ":xnack-" runs under either setting.
        arch, known = arch.partition(":")[0], rocm.known_architectures(comgr)
        if arch not in known:
            raise ArgumentError(
                f"{library} does not know {arch!r}; it knows {', '.join(known)}. "
                f"Fix: {rocm_advice.unknown_target()}"
            )
        self._options = [f"--offload-arch={arch}", "-std=c++17", "-O3", "-fuse-cuid=none"]
        if arch.endswith("-generic"):  # ROCm 6.3 defaults to version 5, and aborts on these
            self._options.append("-mcode-object-version=6")
        # The compiler itself is in comgr, and PyTorch's copies have no version in their names.
        files = [f"{path.name} ({path.stat().st_size} bytes)" for path in (library, comgr)]
        appended = filter(None, map(os.environ.get, _APPENDED))
        self.identity = " ".join([*files, *self._options, *appended])

    def compile(self, source: str) -> bytes:
        return compile_program(self._hiprtc, "hiprtc", "Code", source, self._options)


class Hip(Gpu):
    _forked = False  # whether this process is the child of one that had opened a device

    def __init__(self, number: int) -> None:
        super().__init__()
        hip = self._hip = rocm.bindings("hip")
        self._number, self._modules = number, 0
        try:
            checked(hip.hipGetDeviceCount)
        except BackendError as error:
            rocm.check_one_runtime()  # of which the second may find the GPU taken
            raise BackendError(f"found no AMD GPU ({error}): {rocm_advice.no_gpu()}") from None
        except RuntimeError as error:
            fix = rocm_advice.install("amdhip64", error)
            raise BackendError(f"the HIP runtime did not load ({error}). Fix: {fix}") from None
        self._check_one_runtime()
        try:
            properties = self._call(hip.hipGetDeviceProperties, number)
        except BackendError:
            raise
        except RuntimeError as error:  # ROCm 5 lacks the function in this layout
            raise BackendError(
                f"the HIP runtime is too old ({error}). Fix: install ROCm 6.3 or later"
            ) from None
        self._target = _text(properties.gcnArchName)
        self.arch = self._target.partition(":")[0]
        self.compiler: Compiler = Hiprtc(self.arch)
        self.name = _text(properties.name)
        self.wavefront: int = properties.warpSize
        self._arguments = ArgumentBuffer(end_marker=3)
        self._images: list[bytes] = []
        os.register_at_fork(after_in_child=lambda: setattr(Hip, "_forked", True))

    def about(self) -> dict[str, object]:
        """What a bug report needs of the runtime."""
        version = self._call(self._hip.hipRuntimeGetVersion)
        libraries = [p for name in ("amdhip64", "hiprtc", "amd_comgr") for p in loaded(name)]
        return {
            "target": self._target,
            "runtime": f"HIP {version // 10**7}.{version // 10**5 % 100}.{version % 10**5}",
            "libraries": ", ".join(map(str, libraries)),
        }

    def _call(self, function: Any, *arguments: Any) -> Any:
        try:
            return checked(function, *arguments)
        except BackendError:
            # ROCm 7 keeps an error until it is read, and the framework would take it for its own.
            self._hip.hipGetLastError()
            raise

    def _check_one_runtime(self) -> None:
        """Refuses a second runtime. That is slow, so it runs only after imports and on loading."""
        modules, self._modules = len(sys.modules), 0
        rocm.check_one_runtime()
        self._modules = modules

    def current(self) -> contextlib.AbstractContextManager[None]:
        if self._forked:  # HIP does not notice, and would write to queues that the child lacks
            raise BackendError(
                "this process was forked from one that had used the GPU, so it cannot use it. "
                "Fix: start workers with 'spawn', or give them only CPU arrays"
            )
        if len(sys.modules) != self._modules:  # as after `import torch`
            self._check_one_runtime()
        previous = self._call(self._hip.hipGetDevice)
        return _ALREADY_CURRENT if previous == self._number else self._instead_of(previous)

    @contextlib.contextmanager
    def _instead_of(self, previous: int) -> Iterator[None]:
        self._call(self._hip.hipSetDevice, self._number)
        try:
            yield
        finally:
            self._call(self._hip.hipSetDevice, previous)

    def load(self, binary: bytes, entry: str) -> Any:
        self._check_one_runtime()
        self._images.append(binary)  # the runtime may read the image for as long as it is loaded
        with self.current():
            module = self._call(self._hip.hipModuleLoadData, binary)
            return self._call(self._hip.hipModuleGetFunction, module, entry.encode())

    def launch(
        self, function: Any, blocks: int, threads: int, arguments: bytes, stream: int
    ) -> None:
        extra = self._arguments.hold(arguments)
        launch = self._hip.hipModuleLaunchKernel
        with self.current():
            self._call(launch, function, blocks, 1, 1, threads, 1, 1, 0, stream, None, extra)

    def is_capturing(self, stream: int) -> bool:
        return bool(self._call(self._hip.hipStreamIsCapturing, stream))

    def pin(self, size: int) -> int:
        return int(self._call(self._hip.hipHostMalloc, size, 0))

    def unpin(self, address: int) -> None:
        self._call(self._hip.hipHostFree, address)

    def copy(self, device: int, host: int, size: int, stream: int) -> None:
        self._call(self._hip.hipMemcpyHtoDAsync, device, host, size, stream)

    def fetch(self, host: int, device: int, size: int, stream: int) -> None:
        self._call(self._hip.hipMemcpyDtoHAsync, host, device, size, stream)
        self._call(self._hip.hipStreamSynchronize, stream)

    def event(self) -> Any:
        return self._call(self._hip.hipEventCreateWithFlags, self._hip.hipEventDisableTiming)

    def record(self, event: Any, stream: int) -> None:
        self._call(self._hip.hipEventRecord, event, stream)

    def has_passed(self, event: Any, wait: bool) -> bool:
        if not wait and self._hip.hipEventQuery(event)[0] == self._hip.hipError_t.hipErrorNotReady:
            self._hip.hipGetLastError()  # or the framework's next check would report it as its own
            return False
        self._call(self._hip.hipEventSynchronize, event)
        return True


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else bytes(value).decode()).partition("\0")[0]
