"""Which back ends work here, and how a command gets its data to them."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import rpp3d
from rpp3d.arrays.allocator import Device
from rpp3d.backends import cuda_advice, registry, rocm_advice
from rpp3d.backends.cache import cache_root
from rpp3d.backends.installed import BrokenFrameworkError, import_framework
from rpp3d.backends.threads import thread_count
from rpp3d.errors import BackendError

BACKENDS = ("hip", "cuda", "cpu")
_PLATFORMS = {"hip": "ROCm", "cuda": "CUDA", "cpu": "the CPU alone"}


class Transfer(NamedTuple):
    """The functions that move NumPy arrays to a back end's device and back."""

    description: str
    put: Callable[[Any], Any]
    get: Callable[[Any], Any]
    wait: Callable[[], None]
    side_stream: Callable[[], Any] = contextlib.nullcontext  # a context with a new stream current


def find_backend(kind: str) -> Transfer:
    """Finds a back end's device and a framework with arrays on it, or raises with every cause."""
    # The framework goes first: the runtime that it loads is the one to use.
    found, broken, unfit = _find_framework(kind)
    try:
        name = registry.backend(Device(kind)).name
    except rpp3d.Error as error:
        problems = [str(error), *broken]
        if kind == "hip":
            if (driver := rocm_advice.driver_problem()) and driver not in problems[0]:
                problems.insert(0, driver)
            if rocm_advice.has_driver() and not (found or broken):
                problems.append(f"there are no arrays for it{_no_arrays(kind, unfit)}")
        raise BackendError(". Also, ".join(problems)) from None
    if found is None:
        cause = f": {'. Also, '.join(broken)}" if broken else _no_arrays(kind, unfit)
        raise BackendError(f"found {name}, but no arrays for it{cause}")
    return found._replace(description=f"{name}, {found.description}")


def _no_arrays(kind: str, unfit: list[str]) -> str:
    cause = " and ".join(unfit) or "neither PyTorch nor CuPy is installed"
    if kind == "hip":
        builds = "a PyTorch for ROCm that supports the card (see pytorch.org), or cupy-rocm-7-0"
    else:
        builds = f"a PyTorch for CUDA {cuda_advice.fitting_cuda()}, or {cuda_advice.cupy_package()}"
    return f": {cause}. Fix: install {builds}{', in place of such a build' * bool(unfit)}"


def open_backend(kind: str) -> Transfer:
    """Finds a back end, and raises unless a flip on it gives the right answer."""
    found = find_backend(kind)
    probe = np.arange(2 * 3 * 37, dtype=np.float32).reshape(2, 3, 37)
    try:
        flipped = found.get(rpp3d.flip(found.put(probe), "DHW"))
    except RuntimeError as error:  # each framework has its own kinds
        if "Fix:" in str(error) or kind == "cpu":
            raise
        also = ", and that HSA_OVERRIDE_GFX_VERSION is right or unset" * (kind == "hip")
        raise BackendError(
            f"a test flip on {found.description} failed ({str(error).strip()}). Fix: check that "
            f"the card has free memory and that the framework's build supports it{also}"
        ) from None
    if not np.array_equal(flipped, np.flip(probe)):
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


def _find_framework(kind: str) -> tuple[Transfer | None, list[str], list[str]]:
    """Gives the first framework that serves, or else lists the broken and the unfit ones."""
    if kind == "cpu":
        return Transfer(f"{thread_count()} threads", np.asarray, np.asarray, lambda: None), [], []
    broken, unfit = [], []
    for name, find_transfer in (("torch", _torch_transfer), ("cupy", _cupy_transfer)):
        try:
            module = import_framework(name)
        except BrokenFrameworkError as error:
            if error.kind in (kind, None):
                broken.append(str(error))
            else:
                unfit.append(f"{name} is built for {_PLATFORMS[error.kind or kind]}")
            continue
        if module is not None:
            if isinstance(found := find_transfer(module, kind), Transfer):
                return found, [], []
            unfit.append(found)
    return None, broken, unfit


def _torch_transfer(torch: Any, kind: str) -> Transfer | str:
    built = "hip" if torch.version.hip else "cuda" if torch.version.cuda else "cpu"
    if built != kind:
        return f"PyTorch {torch.__version__} is built for {_PLATFORMS[built]}"
    if not torch.cuda.is_available():
        return f"PyTorch {torch.__version__} sees no GPU"
    return Transfer(
        "PyTorch tensors",
        lambda array: torch.tensor(array, device="cuda:0"),
        lambda tensor: tensor.cpu().numpy(),
        torch.cuda.synchronize,
        lambda: torch.cuda.stream(torch.cuda.Stream()),
    )


def _cupy_transfer(cupy: Any, kind: str) -> Transfer | str:
    if (built := "hip" if cupy.cuda.runtime.is_hip else "cuda") != kind:
        return f"CuPy is built for {_PLATFORMS[built]}"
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
