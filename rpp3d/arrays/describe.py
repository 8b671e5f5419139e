"""An array's descriptor."""

from typing import Any

from rpp3d.arrays.allocator import facts
from rpp3d.arrays.dynamo import graph_break
from rpp3d.arrays.inspection import inspect
from rpp3d.errors import ArgumentError
from rpp3d.geometry.descriptor import Descriptor
from rpp3d.geometry.layouts import span


@graph_break
def describe(x: Any, layout: str | None = "NCDHW") -> Descriptor:
    """The descriptor of an array. Its offset counts from the lowest byte that the array holds."""
    _, shape, strides, dtype = facts(inspect(x, "x")[1], "x")
    if any(stride % dtype.size for stride in strides):
        raise ArgumentError(
            f"x has strides of {strides} bytes, and a descriptor counts whole {dtype} elements; "
            "describe a contiguous copy"
        )
    begin, _ = span(shape, strides, dtype.size)
    return Descriptor(shape, dtype, layout, [s // dtype.size for s in strides], -begin)
