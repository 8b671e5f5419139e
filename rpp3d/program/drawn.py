"""What was drawn for a batch, in the form that a Program runs with."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rpp3d.geometry.parameters import Floats, Ints

T = TypeVar("T")
# What a step drew, by name. Each array has a row for each sample, and "on" marks those it is for.
StepParams = dict[str, NDArray[Any]]
IDENTITY = np.eye(4)[None]
_ONE = np.array(1)


class GridInfo(NamedTuple):
    """The batch as a step finds it. The arrays have one row, or one for each sample."""

    shape: Ints
    spacing: Floats | None = None
    orientation: Ints | None = None  # the axis along which each of LR, AP and SI runs
    channels: int = 1  # of all the images that the step works on
    # For a Query, some samples and two uniform numbers for each: each one's voxel as (1,3), or the
    # first and last voxel of its box as (2,3), or None if it has none.
    measure: Callable[[Any, list[int], Floats], list[Floats | None]] | None = None
    affine: Floats | None = None  # (N,4,4); only the first grid has it, and a step that reads it


class Move(NamedTuple):
    """A map from the indices after a step to those before it."""

    matrix: Floats  # (1,4,4) or (N,4,4)
    shape: Ints
    spacing: Floats | None
    is_whole: bool = True  # whether the matrix is sure to hold only whole numbers


def axis_map(scale: Any, offset: Any) -> Floats:
    """The maps index · scale + offset. The offset has a row for each."""
    matrix = IDENTITY.repeat(len(offset), 0)
    if scale is not None:
        matrix.reshape(-1, 16)[:, :15:5] = scale
    matrix[:, :3, 3] = offset
    return matrix


def turning_move(linear: Ints, grid: GridInfo) -> Move:
    """The move that swaps and reverses axes by (N,3,3) matrices of 0, 1 and −1."""
    matrix = axis_map(None, (linear < 0).any(axis=2) * (grid.shape - 1))
    matrix[:, :3, :3] = linear
    spacing = None if grid.spacing is None else (grid.spacing[:, None] @ abs(linear))[:, 0]
    return Move(matrix, (grid.shape[:, None] @ abs(linear))[:, 0], spacing)


def centre_cut(shape: Ints, size: Ints) -> Ints:
    """Where a box starts that is cut from the middle: n // 2 − size // 2."""
    start: Ints = (shape >> _ONE) - (size >> _ONE)
    return start


def compose(moves: Iterable[Move | None]) -> Floats:
    """The (1,4,4) or (N,4,4) maps from after the last of these moves to before the first."""
    matrices = [move.matrix for move in moves if move]
    return functools.reduce(np.matmul, matrices) if matrices else IDENTITY


def folded(shapes: Ints) -> Ints:
    """The sizes of the samples, as one row if they are all alike."""
    if len(shapes) == 1 or np.count_nonzero(shapes != shapes[:1]):
        return shapes
    return shapes[:1] if len(shapes) else np.ones((1, 3), np.int64)


class DrawnBatch(NamedTuple):
    """Holds for each step what it drew, the batch before it, and where it moved the voxels."""

    samples: int
    params: list[StepParams]  # empty for a step that applies to no sample
    grids: list[GridInfo]  # and one more, after the last
    moves: list[Move | None]

    def of(self, rows: slice) -> "DrawnBatch":
        """The part that is for some of the samples."""

        def part(values: Any) -> Any:
            return values[rows] if isinstance(values, np.ndarray) and len(values) > 1 else values

        return DrawnBatch(
            len(range(self.samples)[rows]),
            [{name: v[rows] for name, v in params.items()} for params in self.params],
            [GridInfo(folded(part(g.shape)), *map(part, g[1:])) for g in self.grids],
            [move and Move._make(map(part, move)) for move in self.moves],
        )


class Outline(NamedTuple):
    """All that decides a Program, but for the specs of its inputs."""

    fused: tuple[Any, ...]  # the groups, and the ops that run alone between them
    sizes: tuple[bytes | None, ...]  # for each of those that resamples: its result's, one row or N
    is_windowed: bool = False  # whether the inputs hold only the boxes that the first map reads

    def sizes_from(self, position: int) -> list[Ints]:
        return [np.frombuffer(key, np.int64).reshape(-1, 3) for key in self.sizes[position:] if key]


class DrawBlock:
    """The draw for `calls` calls, whose samples follow each other, and the tables made from it.

    For a small batch, drawing and making tables cost more than launching, and hardly more for a
    hundred samples than for two. So calls are drawn together wherever their keys are known ahead.
    """

    def __init__(self, drawn: DrawnBatch, calls: int, outline: Outline) -> None:
        self.drawn, self.calls = drawn, calls
        self.outline = outline
        self.tables: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[["DrawBlock"], T]) -> T:
        """What `make` gives for this block, which is worked out by the first call that asks."""
        if key not in self.tables:
            self.tables[key] = make(self)
        table: T = self.tables[key]
        return table

    def by_call(self) -> list[slice]:
        """The samples of each call."""
        count = self.drawn.samples // self.calls
        return [slice(n * count, (n + 1) * count) for n in range(self.calls)]
