"""What the stress tests share: when they run, and the state of a device's memory."""

import gc
import os
import sys

import pytest


def alone():
    if "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("a stress test needs the device to itself; run it without -n")


def size(target, variable, on_a_gpu):
    """How large a run is. Without a real GPU there is none, unless the variable gives a size."""
    alone()
    if variable in os.environ:
        return int(os.environ[variable])
    if target.name not in ("torch-gpu", "cupy"):
        pytest.skip(f"{variable} is not set")
    return on_a_gpu


def release(target):
    """Hands back to the driver what the framework keeps for reuse."""
    if target.name == "torch-gpu":
        target.torch.cuda.empty_cache()
    elif target.name == "cupy":
        target.cupy.get_default_memory_pool().free_all_blocks()


def free_bytes(target):
    release(target)
    if target.name == "torch-gpu":
        return target.torch.cuda.mem_get_info()[0]
    if target.name == "cupy":
        return target.cupy.cuda.runtime.memGetInfo()[0]
    return _kilobytes("/proc/meminfo", "MemAvailable") // 2 << 10  # the rest is for other programs


def require(target, needed):
    if free_bytes(target) < needed:
        gc.collect()  # a failed test's arrays hang on its traceback
        if (free := free_bytes(target)) < needed:
            pytest.skip(f"needs {needed / 2**30:.0f} GiB, and {free / 2**30:.0f} are free")


def resident_bytes():
    return _kilobytes("/proc/self/status", "VmRSS") << 10


def _kilobytes(path, field):
    with open(path) as lines:
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def threads_take_turns():
    """Says whether only one thread may use the GPU at a time, as under `-p support.turns`."""
    return "support.turns" in sys.modules
