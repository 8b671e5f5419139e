"""An array's descriptor."""

from __future__ import annotations

from typing import cast

from rpp3d.arrays.allocator import facts
from rpp3d.arrays.dynamo import graph_break
from rpp3d.arrays.inspection import inspect
from rpp3d.arrays.types import Array
from rpp3d.errors import ArgumentError
from rpp3d.geometry.descriptor import Descriptor
from rpp3d.geometry.dtypes import DTypeLike
from rpp3d.geometry.layouts import Layout, span


@graph_break
def describe(x: Array, layout: Layout | None = "NCDHW") -> Descriptor:
    """Gives the `Descriptor` of an array. Its offset counts from the lowest byte that `x` holds.

    Args:
        x: An array with 2 to 5 axes. Of a Volume, pass its `data`.
        layout: The layout to record. An array with two axes needs None.

    >>> rpp3d.describe(np.zeros((2, 1, 6, 7, 8), np.int16)[..., :5]).strides
    (336, 336, 56, 8, 1)
    """
    _, shape, strides, dtype = facts(inspect(x, "x")[1], "x")
    if any(stride % dtype.size for stride in strides):
        raise ArgumentError(
            f"x has strides of {strides} bytes, and a descriptor counts whole {dtype} elements; "
            "describe a contiguous copy"
        )
    begin, _ = span(shape, strides, dtype.size)
    element = cast("DTypeLike", dtype)  # which `as_dtype` passes on as it is
    return Descriptor(shape, element, layout, [s // dtype.size for s in strides], -begin)
