"""Finds ROCm's libraries, and keeps hip-python on the copies that the process already has."""

import ctypes
import functools
import importlib
import os
from pathlib import Path
from typing import Any

from rpp3d.backends import rocm_advice
from rpp3d.backends.libraries import loaded
from rpp3d.errors import BackendError


@functools.cache
def bindings(name: str) -> Any:
    """hip-python's `hip` or `hiprtc`."""
    try:
        _prefer_loaded_libraries()
        return importlib.import_module(f"rocm.bindings.{name}")
    except ImportError as error:
        raise BackendError(
            f"hip-python 10 or later is not installed ({error}). "
            "Fix: pip install 'hip-python>=10' (rpp3d's 'rocm' extra)"
        ) from None


@functools.cache
def _prefer_loaded_libraries() -> None:
    """Makes hip-python use the libraries that this process has already loaded.

    PyTorch brings its own runtime, and a second copy would know none of its streams. hip-python
    has no setting for this, but it asks one function for each path, on first use.
    """
    paths: Any = importlib.import_module("rocm.bindings.util.paths")
    default = paths.get_library_path

    def get_library_path(library: str, *arguments: Any, **options: Any) -> Any:
        if library in ("amdhip64", "hiprtc"):
            candidates = loaded(library) + [
                sibling
                for runtime in loaded("amdhip64")
                for sibling in sorted(runtime.parent.glob(f"lib{library}.so*"))
            ]
            if candidates:
                return os.fsencode(candidates[0])
        path = default(library, *arguments, **options)
        if not os.path.isabs(path):  # without ROCm's development files, every name has a version
            return os.fsencode(min(rocm_advice.root().glob(f"lib/lib{library}.so.*"), default=path))
        return path

    paths.get_library_path = get_library_path


def check_one_runtime() -> None:
    if len(runtimes := loaded("amdhip64")) > 1:
        raise BackendError(
            f"this process has loaded several HIP runtimes ({', '.join(map(str, runtimes))}), "
            "which do not share streams. Fix: import torch first, before CuPy, hip-python and any "
            "call of rpp3d on a GPU; if it is first, PyTorch and CuPy are for different releases "
            "of ROCm, so uninstall one"
        )


def load_comgr(hiprtc: Path) -> Path:
    """The code object manager that hiprtc compiles with.

    hiprtc asks for it by its versioned name, and so gets a copy that is already loaded, even one
    whose file has another name.
    """
    present = sorted(loaded("amd_comgr"), key=lambda path: path.parent != hiprtc.parent)
    candidates = present or sorted(hiprtc.parent.glob("libamd_comgr.so*"))
    try:
        ctypes.CDLL(str(candidates[0]) if candidates else "libamd_comgr.so")
    except OSError as error:
        fix = rocm_advice.install("amd_comgr", error)
        raise BackendError(f"libamd_comgr did not load ({error}). Fix: {fix}") from None
    return (present or loaded("amd_comgr"))[0]


def known_architectures(library: Path) -> list[str]:
    """The targets that comgr lists. hiprtc cannot be asked, as it aborts on an unknown name."""
    comgr = ctypes.CDLL(str(library))
    count, name, names = ctypes.c_size_t(), ctypes.c_char_p(), []
    status = comgr.amd_comgr_get_isa_count(ctypes.byref(count))
    for index in range(count.value):
        status = status or comgr.amd_comgr_get_isa_name(ctypes.c_size_t(index), ctypes.byref(name))
        names.append((name.value or b"").decode().partition("--")[2])
    if status:
        raise BackendError(f"libamd_comgr failed to list its architectures, with status {status}")
    return names
