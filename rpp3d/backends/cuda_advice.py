"""Which CUDA suits this machine's card, driver and frameworks, and so which extra to install."""

import ctypes

from rpp3d.backends.installed import frameworks_cuda
from rpp3d.errors import BackendError

OLDEST_CARD = 70  # kernels read their arguments in place, with __grid_constant__
_OLDEST_CARD_OF_13 = 75
_EXTRAS = {
    12: "pip install 'cuda-bindings>=12.9.4,<13' 'nvidia-cuda-nvrtc-cu12>=12.1,<13' "
    "(rpp3d's 'cuda12' extra)",
    13: "pip install 'cuda-bindings>=13,<14' 'nvidia-cuda-nvrtc>=13,<14' (rpp3d's 'cuda' extra)",
}
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # in cuda.h


def _ask_driver() -> tuple[int | None, int | None]:
    """The driver's major version of CUDA and the first card's capability, without any bindings."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None, None
    version, device, major, minor = (ctypes.c_int() for _ in range(4))
    cuda.cuDriverGetVersion(ctypes.byref(version))
    if not (cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(device), 0)):
        cuda.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        cuda.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    return version.value // 1000 or None, 10 * major.value + minor.value or None


def fitting_cuda() -> int:
    """The newest major version of CUDA that nothing on this machine rules out."""
    driver, card = _ask_driver()
    is_old_card = card is not None and card < _OLDEST_CARD_OF_13
    return 12 if is_old_card or min(driver or 13, frameworks_cuda() or 13) < 13 else 13


def install_extra() -> str:
    return _EXTRAS[fitting_cuda()]


def cupy_package() -> str:
    return f"cupy-cuda{fitting_cuda()}x"


def use_cuda_12() -> str:
    """The advice to use CUDA 12. A framework for 13 must go too, as it loads its own NVRTC."""
    also = ", with a PyTorch or CuPy for CUDA 12" if frameworks_cuda() == 13 else ""
    return _EXTRAS[12] + also


def unknown_card(capability: int, known: list[int]) -> str | None:
    """The fix for a card that NVRTC does not know, if another NVRTC would."""
    if capability > max(known):
        return "upgrade NVRTC, or the PyTorch that pins it, to a CUDA that is as new as the card"
    return use_cuda_12() if OLDEST_CARD <= capability < min(known) else None


def check_driver(driver: int, nvrtc: tuple[int, int]) -> None:
    """Refuses a driver, numbered as 12040 for 12.4, whose major version is below NVRTC's."""
    has = f"the NVIDIA driver is for CUDA {driver // 1000}.{driver % 1000 // 10}"
    if driver < 12000:
        raise BackendError(f"{has}, and rpp3d needs 12. Fix: upgrade the driver to 525 or later")
    if nvrtc[0] > driver // 1000:
        raise BackendError(
            f"{has}, so it cannot load the code of NVRTC {nvrtc[0]}.{nvrtc[1]}. "
            f"Fix: {use_cuda_12()}; or upgrade the driver to 580 or later"
        )
