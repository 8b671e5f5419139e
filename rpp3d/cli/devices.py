"""Which back ends work here, and how a command gets its data to them."""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import rpp3d
from rpp3d.arrays.allocator import Device
from rpp3d.backends import registry
from rpp3d.backends.cache import cache_root
from rpp3d.backends.threads import thread_count
from rpp3d.errors import BackendError

BACKENDS = ("hip", "cuda", "cpu")
_FRAMEWORKS = {"hip": "cupy-rocm-7-0, or PyTorch for ROCm", "cuda": "cupy-cuda13x, or torch"}


class Transfer(NamedTuple):
    description: str
    put: Callable[[Any], Any]
    get: Callable[[Any], Any]
    wait: Callable[[], None]
    side_stream: Callable[[], Any] = contextlib.nullcontext  # a context with a new stream current


def find_backend(kind: str) -> Transfer:
    """Raises unless there is such a device, and a framework with arrays on it."""
    # The framework goes first: the runtime that it loads is the one to use.
    found = _find_framework(kind)
    name = registry.backend(Device(kind)).name
    if found is None:
        raise BackendError(f"found {name}, but no arrays for it. Fix: install {_FRAMEWORKS[kind]}")
    return found._replace(description=f"{name}, {found.description}")


def open_backend(kind: str) -> Transfer:
    """Raises unless a flip on that back end gives the right answer."""
    found = find_backend(kind)
    probe = np.arange(2 * 3 * 37, dtype=np.float32).reshape(2, 3, 37)
    if not np.array_equal(found.get(rpp3d.flip(found.put(probe), "DHW")), np.flip(probe)):
        raise BackendError(
            f"a test flip on {found.description} gave a wrong result. "
            f"Fix: please report what `rpp3d selftest --backend {kind}` prints"
        )
    return found


def working_backends() -> dict[str, Transfer | rpp3d.Error]:
    found: dict[str, Transfer | rpp3d.Error] = {}
    for kind in BACKENDS:
        try:
            found[kind] = open_backend(kind)
        except rpp3d.Error as error:
            found[kind] = error
    return found


def first_backend() -> tuple[str, Transfer]:
    found = working_backends()
    for kind, outcome in found.items():
        if isinstance(outcome, Transfer):
            return kind, outcome
    raise BackendError(f"no back end works. For the CPU: {found['cpu']}")


def _find_framework(kind: str) -> Transfer | None:
    if kind == "cpu":
        return Transfer(f"{thread_count()} threads", np.asarray, np.asarray, lambda: None)
    try:
        torch = importlib.import_module("torch")
        if torch.cuda.is_available() and bool(torch.version.hip) == (kind == "hip"):
            return Transfer(
                "PyTorch tensors",
                lambda array: torch.tensor(array, device="cuda:0"),
                lambda tensor: tensor.cpu().numpy(),
                torch.cuda.synchronize,
                lambda: torch.cuda.stream(torch.cuda.Stream()),
            )
    except (ImportError, OSError):
        pass
    try:
        cupy = importlib.import_module("cupy")
    except (ImportError, OSError):
        return None
    if bool(cupy.cuda.runtime.is_hip) != (kind == "hip"):
        return None
    return Transfer(
        "CuPy arrays",
        cupy.asarray,
        cupy.asnumpy,
        cupy.cuda.runtime.deviceSynchronize,
        lambda: cupy.cuda.Stream(non_blocking=True),
    )


def info() -> None:
    print(f"rpp3d {rpp3d.__version__}, kernel cache in {cache_root()}")
    for kind, outcome in working_backends().items():
        works = isinstance(outcome, Transfer)
        detail = outcome.description if isinstance(outcome, Transfer) else outcome
        print(f"{kind:<5} {'works' if works else 'unavailable'}: {detail}")
