"""Merges the axes of arrays that a kernel walks together. See strided_walk.h."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.spec import Spec
from rpp3d.backends.tables import reciprocal
from rpp3d.geometry.layouts import MAX_EXTENT
from rpp3d.geometry.parameters import Ints

MAX_AXES = 4  # in a kernel's Walk


class StridedWalk(NamedTuple):
    """Each table has its innermost column first, and one row or a row for each sample."""

    size: Ints
    strides: list[Ints]
    axes: int

    @property
    def total(self) -> Ints:
        total: Ints = self.size.prod(axis=1)
        return total

    def put(self, field: NDArray[np.void]) -> None:
        field["count"], field["size"] = self.total, self.size[:, :MAX_AXES]
        field["axes"], field["by_size"] = self.axes, reciprocal(self.size[:, : MAX_AXES - 1])


def merge_axes(shape: Ints, order: list[int], *strides: Ints) -> StridedWalk:
    """The columns in `order`, merged where all the strides allow."""
    rows, columns = max(map(len, (shape, *strides))), shape.shape[1]
    size = np.ones((rows, columns), np.int64)
    steps = np.zeros((len(strides), rows, columns), np.int64)
    axes = 0
    for column in order:
        length = shape[:, column]
        if (length == 1).all():
            continue
        step = np.stack([np.broadcast_to(table[:, column], rows) for table in strides])
        inner = size[:, axes - 1]
        nested = axes and (step == steps[:, :, axes - 1] * inner).all()
        if nested and (inner * length).max() <= MAX_EXTENT:
            inner *= length
        else:
            size[:, axes], steps[:, :, axes] = length, step
            axes += 1
    return StridedWalk(size, list(steps), axes)


def columns_by_stride(spec: Spec) -> list[int]:
    """The columns of a spec, from the one whose neighbours lie closest in memory."""
    order: list[int] = np.abs(spec.strides).mean(axis=0).argsort(kind="stable").tolist()
    return order
