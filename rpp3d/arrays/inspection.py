"""Finds the library that an array is from, and asks it for the array's address and facts."""

import sys
from typing import Any

import numpy as np

from rpp3d.arrays import dlpack
from rpp3d.arrays.allocator import Inspector
from rpp3d.arrays.frameworks import inspect_cupy, inspect_numpy, inspect_torch
from rpp3d.errors import ArgumentTypeError

INSPECTORS: dict[type, Inspector] = {np.ndarray: inspect_numpy}
_FRAMEWORKS = (
    ("numpy", "ndarray", inspect_numpy),
    ("torch", "Tensor", inspect_torch),
    ("cupy", "ndarray", inspect_cupy),
)


def inspect(array: Any, argument: str) -> tuple[int, tuple[Any, ...]]:
    kind = type(array)
    inspector = INSPECTORS.get(kind)
    if inspector is None:
        inspector = INSPECTORS[kind] = _find_inspector(kind, argument)
    return inspector(array, argument)


def _find_inspector(kind: type, argument: str) -> Inspector:
    if issubclass(kind, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise ArgumentTypeError(f"{argument} would lose its mask; pass {argument}.filled(value)")
    for module, name, inspector in _FRAMEWORKS:
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return inspector
    if found := dlpack.find_inspector(kind, argument):
        return found
    if kind.__module__ == "rpp3d.arrays.volume":
        raise ArgumentTypeError(f"{argument} is a Volume; expected an array: pass {argument}.data")
    raise ArgumentTypeError(
        f"{argument} is a {kind.__name__}; expected a NumPy, CuPy or PyTorch array, "
        "or one with DLPack, such as JAX's"
    )
