"""The CPU back end: the host's C++ compiler, and a pool of threads that share each launch."""

import contextlib
import ctypes
import errno
import hashlib
import importlib.util
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from rpp3d.backends import threads as pool
from rpp3d.backends.build_folders import in_build_folder, sweep_build_folders
from rpp3d.backends.protocol import Compiler
from rpp3d.errors import BackendError

_NATIVE = "-march=native" if platform.machine().lower() in ("x86_64", "amd64") else "-mcpu=native"
_FLAGS = ["-std=c++17", "-O3", _NATIVE, "-shared", "-fPIC", "-fvisibility=hidden"]
_FLAGS += ["-fno-exceptions", "-fno-rtti", "-fno-math-errno", "-fno-trapping-math"]
_FLAGS += ["-fno-strict-aliasing", "-w"]
_COMPILE_SECONDS = 600
_NO_SPACE = re.compile(r"no ?space ?left|disk ?quota", re.IGNORECASE)  # zig joins the words


class HostCompiler:
    gpu = False

    def __init__(self) -> None:
        self.command, program = _find_compiler()
        status = program.stat()  # tells versions apart without starting the compiler
        self.identity = (
            f"{shlex.join(self.command + _FLAGS)} ({program}, {status.st_size} bytes, "
            f"{int(status.st_mtime)}; {_processor()[1]})"
        )

    def compile(self, source: str) -> bytes:
        def build(folder: Path) -> bytes:
            text, library = folder / "kernel.cpp", folder / "kernel.so"
            text.write_text(source, encoding="utf-8")
            status, log = _run([*self.command, *_FLAGS, str(text), "-o", str(library)], folder)
            if status and _NO_SPACE.search(log):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            if status:
                raise BackendError(f"exit status {status}\n{log}")
            return library.read_bytes()

        sweep_build_folders()
        return in_build_folder(build)


def _run(command: list[str], folder: Path) -> tuple[int, str]:
    """The compiler's exit status and messages. None of its processes outlives a failed wait."""
    # zig keeps a cache of its own, by default in a home that may be read-only.
    private = dict.fromkeys(("TMPDIR", "ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(folder))
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | private | {"LC_ALL": "C"},
            process_group=0,
        )
    except OSError as error:
        raise BackendError(str(error)) from None
    with process:
        try:
            log = process.communicate(timeout=_COMPILE_SECONDS)[0]
        except subprocess.TimeoutExpired:
            raise BackendError(
                f"the compiler did not finish in {_COMPILE_SECONDS} s; set CXX to another"
            ) from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, log.decode(errors="replace")


def _find_compiler() -> tuple[list[str], Path]:
    if chosen := shlex.split(os.environ.get("CXX", "")):
        if path := shutil.which(chosen[0]):
            return [path, *chosen[1:]], Path(path).resolve()
        raise BackendError(f"CXX names {chosen[0]!r}, which was not found; correct or unset CXX")
    for name in ("c++", "g++", "clang++"):
        if path := shutil.which(name):
            return [path], Path(path).resolve()
    if (zig := importlib.util.find_spec("ziglang")) and zig.origin:
        program = Path(zig.origin).with_name("zig")
        return [str(program), "c++", "-nostdlib", "-g0"], program  # else it builds its libc++
    raise BackendError(
        "CPU kernels need a C++ compiler, and none was found. "
        f"Fix: {shlex.quote(sys.executable)} -m pip install ziglang"
    )


def _processor() -> tuple[str, str]:
    """The CPU's name, and its features: a home folder may be shared by unlike machines."""
    fields = {}
    try:
        with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as lines:
            for line in lines:
                if not line.strip():
                    break
                key, _, value = line.partition(":")
                fields[key.strip()] = value.strip()
    except OSError:
        pass
    features = fields.get("flags") or fields.get("Features")
    if features is None:
        return platform.machine(), f"{platform.machine()} {platform.node()}"
    digest = hashlib.sha256(features.encode()).hexdigest()[:16]
    return fields.get("model name", platform.machine()), f"{platform.machine()} {digest}"


class Cpu:
    arch, wavefront = "cpu", 1

    def __init__(self) -> None:
        self.compiler: Compiler = HostCompiler()
        self.name = _processor()[0]

    def load(self, binary: bytes, entry: str) -> Any:
        # From a private copy: a mapped cache entry that was later damaged would crash the process.
        def from_copy(folder: Path) -> Any:
            path = folder / f"{entry}.so"
            path.write_bytes(binary)
            return ctypes.CDLL(str(path))[entry]

        function = in_build_folder(from_copy)
        function.argtypes = (ctypes.c_char_p, ctypes.c_void_p, ctypes.c_uint64)
        function.restype = None
        return function

    def launch(
        self, function: Any, blocks: int, threads: int, arguments: bytes, stream: int
    ) -> None:
        taken = ctypes.byref(ctypes.c_uint64(0))
        pool.run(lambda: function(arguments, taken, blocks), min(blocks, threads))

    def upload(self, data: bytes, address: int, stream: int) -> None:
        ctypes.memmove(address, data, len(data))

    def wait(self, stream: int) -> None:
        """Nothing is ever queued."""

    def download(self, address: int, size: int, stream: int) -> bytes:
        return ctypes.string_at(address, size)
