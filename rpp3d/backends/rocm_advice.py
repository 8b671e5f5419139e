"""Looks at the machine to say why ROCm does not work on it, and what would mend that."""

import grp
import os
import re
from pathlib import Path

_MACHINE = Path("/")
_HIDING = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_IN_A_CONTAINER = "start the container with --device /dev/kfd --device /dev/dri"


def root() -> Path:
    """Where hip-python looks for ROCm, unless AMD's wheels are installed."""
    return Path(os.environ.get("ROCM_PATH") or os.environ.get("ROCM_HOME") or _MACHINE / "opt/rocm")


def has_driver() -> bool:
    return (_MACHINE / "dev/kfd").exists()


def driver_problem() -> str | None:
    """What keeps every ROCm from reaching a GPU, if anything does."""
    if not has_driver():
        if (_MACHINE / "dev/dxg").exists():
            return (
                "this is WSL, which has no /dev/kfd. "
                "Fix: install AMD's Windows driver and its ROCm for WSL"
            )
        if (_MACHINE / "sys/module/amdgpu").exists():
            return f"the amdgpu driver is loaded, and /dev/kfd is missing. Fix: {_IN_A_CONTAINER}"
        return (
            "there is no /dev/kfd, so no AMD GPU has a driver. "
            "Fix: install the amdgpu driver, and reboot or run `sudo modprobe amdgpu`"
        )
    if not (nodes := sorted(_MACHINE.glob("dev/dri/renderD*"))):
        return f"there is no /dev/dri/renderD*. Fix: {_IN_A_CONTAINER}"
    for files in ([_MACHINE / "dev/kfd"], nodes):
        if not any(os.access(file, os.R_OK | os.W_OK) for file in files):
            return f"this user may not read and write {files[0]}. Fix: {_gain_access(files[0])}"
    return None


def _gain_access(file: Path) -> str:
    if not (number := file.stat().st_gid):
        return "give it to the group render with a udev rule, and join that group"
    try:
        group = grp.getgrgid(number).gr_name
    except KeyError:  # the host's group, seen from a container
        return f"start the container with --group-add {number}"
    return f"run `sudo usermod -aG {group} $USER`, and log in again"


def no_gpu() -> str:
    """Why a runtime that did load finds no GPU."""
    if problem := driver_problem():
        return problem
    if chosen := [f"{n}={os.environ[n]!r}" for n in (*_HIDING, _OVERRIDE) if n in os.environ]:
        return f"{' and '.join(chosen)} may hide it. Fix: unset or correct that"
    if targets := ", ".join(_driver_targets()):
        return f"the driver has {targets}. Fix: install a ROCm that supports {targets}"
    return "the driver lists none. Fix: upgrade the amdgpu driver, and read `dmesg | grep amdgpu`"


def _driver_targets() -> list[str]:
    """The architectures of the driver's GPUs. It writes gfx90a as 90010, and a CPU as 0."""
    targets = set()
    for file in _MACHINE.glob("sys/class/kfd/kfd/topology/nodes/*/properties"):
        try:
            found = re.search(r"gfx_target_version ([1-9]\d*)", file.read_text())
        except OSError:  # a GPU that this container was not given
            continue
        if found and (number := int(found[1])):
            targets.add(f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}")
    return sorted(targets)


def unknown_target() -> str:
    """The fix for a device whose architecture the compiler does not know."""
    if _OVERRIDE in os.environ:
        return f"unset {_OVERRIDE}, which is {os.environ[_OVERRIDE]!r} and renames the card"
    fix = "install a ROCm, or a PyTorch for ROCm, that is new enough for this card"
    if len(targets := _driver_targets()) > 1:
        fix += f", or choose among {', '.join(targets)} with HIP_VISIBLE_DEVICES"
    return fix


def _find(pattern: str) -> list[Path]:
    """The libraries that match, first in the chosen ROCm and then in those of /opt."""
    roots = [root(), *sorted(_MACHINE.glob("opt/rocm*"), reverse=True)]
    return [file for folder in roots for file in sorted(folder.glob(f"lib/{pattern}"))]


def install(library: str, error: Exception) -> str:
    """The fix for a library, such as amdhip64, that hip-python could not load."""
    if not (found := _find(f"lib{library}.so*")):
        return (
            f"{root()} has no lib/lib{library}.so; install ROCm 6.3 or later and set ROCM_PATH to "
            "it, or install PyTorch for ROCm, which brings its own"
        )
    if (other := found[0].parent.parent) != root():
        return f"{root()} has no lib/lib{library}.so; export ROCM_PATH={other}"
    if "libstdc++" in str(error) and (newer := _find("libstdc++.so.6")):  # as in conda's ROCm
        return f"export LD_PRELOAD={newer[0]}, as the system's libstdc++ is too old for this ROCm"
    return f"install what `ldd {found[0]}` cannot find, or ROCm 6.3 or later if this one is older"


def reach_library(name: str) -> str:
    """The fix for a file, such as libamdhip64.so.7, that the system's loader did not find."""
    if found := _find(name):
        return (
            f"export LD_LIBRARY_PATH={found[0].parent}:$LD_LIBRARY_PATH, as the loader does not "
            "read ROCM_PATH"
        )
    if others := _find(f"{name.partition('.so')[0]}.so.*"):
        return (
            f"{others[0]} is from another release of ROCm; install the one that has {name}, or a "
            "PyTorch for the one that is there"
        )
    return f"install the part of ROCm that has {name}, and put its folder in LD_LIBRARY_PATH"
