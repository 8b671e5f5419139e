"""The kernels that ordinary calls need.

A module in ops or kernels may have a function `sample_calls`, which makes them on meta arrays.
"""

import importlib
import pkgutil

from rpp3d import kernels, ops
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.backends.kernel import Kernel


def common_kernels(gpu: bool) -> list[Kernel]:
    allocator = MetaAllocator(gpu)
    for package in (ops, kernels):
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if sample_calls := getattr(importlib.import_module(found.name), "sample_calls", None):
                sample_calls(allocator)
    return list(dict.fromkeys(launch.kernel for launch in allocator.launches))
