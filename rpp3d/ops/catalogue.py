"""The kernels that ordinary calls need.

A module of ops has a function `rehearse(place)` that makes such calls on ghost arrays.
"""

import importlib
import pkgutil

import rpp3d.ops
from rpp3d.arrays.ghost import GhostPlace
from rpp3d.backends.kernel import Kernel


def common_kernels(gpu: bool) -> list[Kernel]:
    place = GhostPlace(gpu)
    for found in pkgutil.iter_modules(rpp3d.ops.__path__, "rpp3d.ops."):
        if rehearse := getattr(importlib.import_module(found.name), "rehearse", None):
            rehearse(place)
    return list(dict.fromkeys(launch.kernel for launch in place.launches))
