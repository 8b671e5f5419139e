"""`rpp3d compile` fills the kernel cache ahead of time."""

import contextlib
import functools
import importlib
import importlib.metadata
import time
from concurrent.futures import ThreadPoolExecutor

from rpp3d.arrays.allocator import Device
from rpp3d.backends import cache, registry
from rpp3d.backends.threads import thread_count
from rpp3d.catalogue import common_kernels
from rpp3d.cli.devices import Transfer, working_backends


def compile_kernels(arch: str | None) -> None:
    if arch is None:
        working = [k for k, found in working_backends().items() if isinstance(found, Transfer)]
        compilers = {kind: registry.backend(Device(kind)).compiler for kind in working or ["cpu"]}
    else:
        if "gfx" in arch:
            _load_pytorchs_rocm()
        compilers = {name.strip(): registry.compiler(name.strip()) for name in arch.split(",")}
    for name, compiler in compilers.items():
        start, kernels = time.perf_counter(), common_kernels(compiler.gpu)
        with ThreadPoolExecutor(thread_count()) as pool:
            list(pool.map(functools.partial(cache.binary, compiler, must_store=True), kernels))
        seconds = time.perf_counter() - start
        print(f"{name}: {len(kernels)} kernels in {cache.cache_root()} ({seconds:.1f} s)")


def _load_pytorchs_rocm() -> None:
    """Imports a PyTorch for ROCm, as calls on its tensors find only its own compiler's kernels."""
    with contextlib.suppress(ImportError, OSError):
        if "rocm" in importlib.metadata.version("torch"):
            importlib.import_module("torch")
