"""Shapes the box that a block of the tiled copy moves. Integers only."""

import math
from typing import NamedTuple

BOX_AXES = 4  # of a Walk in transpose.hip
_SECTOR_BYTES = 32
_SHORT = 32  # an access may run on from an axis of up to this size into the next


class Side(NamedTuple):
    """One of the two arrays. Each list has a value for each axis of the copy."""

    order: list[int]  # the axes, innermost first
    sizes: list[int]
    strides: list[int]
    itemsize: int
    alignment: int  # of the first element
    shifted: list[bool]  # whether a box may start at any index
    lanes: int | None  # an axis that each box takes whole from both arrays, unlike in size


def box_axes(box: list[int], side: Side) -> list[int]:
    """The axes that a box reaches along, in the order of this side."""
    return [k for k in side.order if box[k] > 1 or k == side.lanes]


def widest_access(side: Side, size: list[int], quanta: list[int], room: int) -> int:
    """The elements in an aligned access. It grows `quanta`, which divide the sizes of the box."""
    first, second = side.order[:2]
    length = side.sizes[first]
    if side.strides[first] != side.itemsize or side.shifted[first]:
        return 1
    for width in (16, 4):
        count = width // side.itemsize
        if count <= 1 or side.alignment % width:
            continue
        rows = count // math.gcd(count, length)
        if rows == 1 and size[first] % count == 0:
            needs = {first: count}
        elif (
            length <= _SHORT
            and (length == size[first] or first == side.lanes)
            and side.strides[second] == length * side.itemsize
            and not (side.shifted[second] or side.sizes[second] % rows or size[second] % rows)
        ):
            needs = {first: size[first], second: rows}
        else:
            continue
        others = [k for k in side.order if k not in needs and side.sizes[k] > 1]
        wanted = [math.lcm(quantum, needs.get(k, 1)) for k, quantum in enumerate(quanta)]
        fits = math.prod(wanted) <= room and len(box_axes(wanted, side)) <= BOX_AXES
        if fits and not any(side.strides[k] % width for k in others):
            quanta[:] = wanted
            return count
    return 1


def shape_box(sides: tuple[Side, Side], size: list[int], quanta: list[int], room: int) -> list[int]:
    """Grows a box to `room` elements, always on the side whose runs are shorter."""
    box = list(quanta)
    while True:
        runs = [_run(side, size, box) for side in sides]
        growing = [(run, axis) for run, axis in runs if axis is not None]
        if not growing:
            break
        _, axis = min(growing)
        step = quanta[axis] if box[axis] < 32 else math.lcm(quanta[axis], 32)
        most = room // (math.prod(box) // box[axis])
        grown = min(2 * box[axis], most)
        grown = size[axis] if size[axis] <= grown else grown // step * step
        if grown <= box[axis] or len({axis, *box_axes(box, sides[0])}) > BOX_AXES:
            break
        box[axis] = grown
    # Even shares keep the overlap of the last box small; whole sectors keep the runs aligned.
    for axis, length in enumerate(box):
        share = -(-size[axis] // -(-size[axis] // length))
        sectors = (_SECTOR_BYTES // math.gcd(_SECTOR_BYTES, side.strides[axis]) for side in sides)
        step = math.lcm(quanta[axis], *sectors)
        if length % step:
            step = quanta[axis]
        box[axis] = min(length, -(-share // step) * step)
    return box


def _run(side: Side, size: list[int], box: list[int]) -> tuple[int, int | None]:
    """The bytes of the box that follow each other on this side, and the axis that ends them."""
    run = side.itemsize
    for axis in side.order:
        run *= box[axis]
        if box[axis] < size[axis]:
            return run, axis
    return run, None
