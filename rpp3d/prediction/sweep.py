"""The order in which windows visit a volume, such that little of it is unfinished at any time.

Windows advance layer by layer along one axis, and only a slab as thick as a window is kept. Where
that slab is too large, the two other axes are cut into tiles, and each tile is swept on its own. A
window that lies across tiles is predicted once for each, so no tile needs anything of another.
"""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rpp3d.geometry.window import Triple

Index = tuple[int, ...]  # along D, H and W

_FEWEST_WINDOWS = 2  # side by side in a tile, or most of them would be predicted several times


class Tile(NamedTuple):
    """A box of the result that spans the axis of the sweep, and the windows that touch it."""

    begin: Index
    end: Index
    starts: tuple[Sequence[int], ...]  # along each axis


class Layer(NamedTuple):
    """The windows of a tile that have one start along the axis of the sweep."""

    tile: Tile
    start: int


class Sweep(NamedTuple):
    """The windows of a volume, the axis along which they advance, and the size of a tile."""

    shape: Triple
    size: Triple
    stride: Triple
    axis: int
    sides: Index  # of a tile

    def windows(self) -> Iterator[tuple[Layer, Index]]:
        """Yields each window's layer and start, in the order in which they are predicted."""
        for tile in self._tiles():
            for start in tile.starts[self.axis]:
                layer = Layer(tile, start)
                own = [[start] if a == self.axis else tile.starts[a] for a in range(3)]
                yield from ((layer, origin) for origin in itertools.product(*own))

    def _tiles(self) -> Iterator[Tile]:
        spans = []
        for n, size, stride, side in zip(
            self.shape, self.size, self.stride, self.sides, strict=True
        ):
            starts = _starts(n, size, stride)
            ends = [(begin, min(begin + side, n)) for begin in range(0, n, side)]
            spans.append([(*pair, _touching(starts, size, *pair)) for pair in ends])
        return (Tile(*zip(*parts, strict=True)) for parts in itertools.product(*spans))

    def within(self, voxels: int, chunks: Index) -> "Sweep":
        """Cuts the volume into tiles of whole chunks, whose slab has about so many voxels."""
        area = voxels // min(self.size[self.axis], self.shape[self.axis])
        one, other = (a for a in range(3) if a != self.axis)
        if area >= self.shape[one] * self.shape[other]:
            return self._replace(sides=self.shape)
        sides = list(self.shape)
        sides[other] = min(math.isqrt(area * self.size[other] // self.size[one]), sides[other])
        for a, b in ((one, other), (other, one)):
            side = max(area // max(sides[b], 1), _FEWEST_WINDOWS * self.size[a])
            units = (math.lcm(self.stride[a], chunks[a]), chunks[a], self.stride[a])
            unit = next(unit for unit in units if unit <= side)
            sides[a] = self.shape[a] if side >= self.shape[a] else side // unit * unit
        return self._replace(sides=tuple(sides))


def plan_sweep(shape: Triple, size: Triple, stride: Triple, along_depth: bool) -> Sweep:
    """Plans one tile, swept along the axis that makes its slab smallest unless it must be D."""
    axis = 0 if along_depth else max(range(3), key=lambda a: shape[a] / size[a])
    return Sweep(shape, size, stride, axis, shape)


def _starts(n: int, size: int, stride: int) -> list[int]:
    """The last window is flush with the end, and one that is too long is centred."""
    return [*range(0, n - size, stride), n - size] if n >= size else [-((size - n) // 2)]


def _touching(starts: list[int], size: int, begin: int, end: int) -> list[int]:
    return starts[bisect.bisect_right(starts, begin - size) : bisect.bisect_left(starts, end)]


def replaced(index: Sequence[int], axis: int, value: int) -> Index:
    """Gives the index with another value along one axis."""
    return tuple(value if a == axis else own for a, own in enumerate(index))
