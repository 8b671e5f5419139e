"""The kernels that ordinary calls need.

A module in ops or kernels may have a function `sample_calls`, which makes them on meta arrays.
"""

import importlib
import pkgutil

from rpp3d import kernels, ops
from rpp3d.arrays.meta import GhostPlace
from rpp3d.backends.kernel import Kernel


def common_kernels(gpu: bool) -> list[Kernel]:
    place = GhostPlace(gpu)
    for package in (ops, kernels):
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if rehearse := getattr(importlib.import_module(found.name), "rehearse", None):
                rehearse(place)
    return list(dict.fromkeys(launch.kernel for launch in place.launches))
