"""Which builds of PyTorch and CuPy are installed, and what to do about one that cannot serve."""

import importlib
import importlib.metadata
import re
import sys
from typing import Any

from rpp3d.backends import rocm_advice
from rpp3d.errors import BackendError

_CUPY_BUILDS = ("cupy-rocm-7-0", "amd-cupy", "cupy-cuda13x", "cupy-cuda12x", "cupy-cuda11x")
_NAMES = {"torch": "PyTorch", "cupy": "CuPy"}
_MISSING_LIBRARY = re.compile(r"(lib[\w+-]+\.so[.\d]*): cannot open shared object file")


class BrokenFrameworkError(BackendError, ImportError):
    """A framework is installed and cannot be imported."""

    kind: str | None = None  # the back end that it was built for, if that is known


def is_installed(distribution: str) -> bool:
    try:
        return bool(importlib.metadata.distribution(distribution))
    except importlib.metadata.PackageNotFoundError:
        return False


def cupy_builds() -> list[str]:
    return list(filter(is_installed, _CUPY_BUILDS))


def frameworks_cuda() -> int | None:
    """The major version of CUDA that the installed PyTorch or CuPy was built for."""
    if version := getattr(getattr(sys.modules.get("torch"), "version", None), "cuda", None):
        return int(version.partition(".")[0])
    needed = importlib.metadata.requires("torch") if is_installed("torch") else None
    found = re.search(r"(?:-cu|cupy-cuda)(1\d)", " ".join([*(needed or ()), *cupy_builds()]))
    return int(found[1]) if found else None


def import_framework(module: str) -> Any:
    """The module `torch` or `cupy`, or None if it is not installed."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError, ValueError) as error:  # PyTorch raises each for a lost library
        if isinstance(error, ModuleNotFoundError) and error.name == module:
            return None
        raise _broken(module, error) from error


def _broken(module: str, error: BaseException) -> BrokenFrameworkError:
    while error.__cause__:  # CuPy puts a page of general advice around the cause
        error = error.__cause__
    cause, builds = " ".join(str(error).split()), cupy_builds() if module == "cupy" else []
    evidence = " ".join([cause, *builds])
    is_amd = re.search(r"lib(amd|hip|hsa|roc|rccl)|cupy-rocm|amd-cupy", evidence)
    is_nvidia = re.search(r"lib(cu|nv|nccl)|cupy-cuda", evidence)
    library = _MISSING_LIBRARY.search(cause)
    if len(builds) > 1:
        fix = f"pip uninstall {' '.join(builds)}, which overwrite each other, and install one"
    elif library and is_amd:
        fix = rocm_advice.reach_library(library[1])
    elif library:
        fix = f"install {library[1]}, and put its folder in LD_LIBRARY_PATH"
    else:
        fix = f"reinstall it, and check that python -c 'import {module}' works"
    broken = BrokenFrameworkError(
        f"{_NAMES[module]} is installed and cannot be imported "
        f"({type(error).__name__}: {cause}). Fix: {fix}"
    )
    broken.kind = "hip" if is_amd else "cuda" if is_nvidia else None
    return broken
