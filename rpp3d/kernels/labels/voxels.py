"""Describes planes to the kernels that walk them with voxels.h."""

from typing import Any

import numpy as np

from rpp3d.arrays.spec import Spec
from rpp3d.backends.kernel import kernel
from rpp3d.backends.tables import Table, reciprocal
from rpp3d.kernels.elements import ctype
from rpp3d.kernels.memory_order import voxel_step


def plane_rows(spec: Spec, strided: bool = False) -> tuple[Table, dict[str, Any]]:
    """The Plane of voxels.h for the first channel, in one row or N, and the macros for it.

    With `strided`, it is for a kernel that allows for gaps whether or not it has any.
    """
    step = None if strided else voxel_step(spec)
    macros: dict[str, Any] = {"SRC": ctype(spec.dtype), "STRIDED": step is None}
    count = max(len(spec.shape), len(spec.strides))
    planes = np.zeros(count, kernel("foreground", **macros).struct("Plane"))
    planes["voxels"] = spec.shape[:, 1:].prod(axis=1)
    planes["stride"] = spec.strides[:, 1:] if step is None else step
    for name, sizes in (("height", spec.shape[:, 2]), ("width", spec.shape[:, 3])):
        planes[name], planes[f"by_{name}"] = sizes, reciprocal(sizes)
    return planes, macros
