"""Draws the values of all steps for a batch, and follows its shape through them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.errors import ArgumentError, Error
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.pipeline.draw import Draw
from rpp3d.seeds import Keys
from rpp3d.transforms.control import OneOf
from rpp3d.transforms.rng import StepRng, counters, uniforms
from rpp3d.transforms.step import GridInfo, Locations, Move, Spatial, Step, StepParams

Foreground = Callable[[int, int | None], Locations]

_FIRST_NUMBERS = 24  # of each step, made for all steps at once
_FEW_SAMPLES = 512  # for more, numbers that go unused cost more than calls of NumPy do
_IDENTITY = np.eye(4)[None]


class Node(NamedTuple):
    """A step, in the list where those within a OneOf follow it."""

    step: Step
    name: str
    parent: int | None = None
    branch: int = 0

    @property
    def is_certain(self) -> bool:
        return self.parent is None and self.step._chance == 1


class DrawnBatch(NamedTuple):
    """For each step: what it drew, the batch before it, and where it moved the voxels."""

    drawn: list[StepParams]
    grids: list[GridInfo]  # and one more, after the last
    moves: list[Move | None]
    reads_outside: tuple[bool, ...]  # whether the step may read outside its input


def flatten(steps: Sequence[Step]) -> tuple[Node, ...]:
    nodes: list[Node] = []

    def add(steps: Sequence[Step], parent: int | None) -> None:
        for branch, step in enumerate(steps):
            nodes.append(Node(step, type(step).__name__, parent, branch))
            if isinstance(step, OneOf):
                add(step.steps, len(nodes) - 1)

    add(steps, None)
    return tuple(nodes)


class Sampler:
    def __init__(self, nodes: tuple[Node, ...]) -> None:
        self._nodes = nodes
        self._counters = counters(np.arange(len(nodes)), 0, _FIRST_NUMBERS)
        self._chances = np.array([node.step._chance for node in nodes]).reshape(-1, 1)
        self._spatial = [isinstance(node.step, Spatial) for node in nodes]
        self._certain = [node.is_certain for node in nodes]

    def draw(
        self,
        keys: Keys,
        channels: int,
        shape: Ints,
        spacing: Floats | None,
        foreground: Foreground,
        orientation: Ints | None = None,
    ) -> DrawnBatch:
        first = uniforms(
            keys, self._counters if len(keys) <= _FEW_SAMPLES else self._counters[:, :1]
        )
        chosen = first[:, :, 0] < self._chances
        wanted: Any = chosen.any(axis=1).tolist()

        def values(index: int, grid: GridInfo, earlier: list[StepParams]) -> StepParams:
            if not (wanted[index] or self._certain[index]):
                return {}
            node, on = self._nodes[index], chosen[index]
            if node.parent is not None:
                parent = earlier[node.parent]
                if (
                    not parent
                    or not (on := on & parent["on"] & (parent["choice"] == node.branch)).any()
                ):
                    return {}
            if orientation is not None:
                grid = grid._replace(orientation=orientation)
            return {"on": on, **node.step._draw(StepRng(keys, index, first[index], 1), grid)}

        return self._walk(channels, shape, spacing, foreground, values)

    def replay(self, draw: Draw) -> DrawnBatch:
        """Checks a draw that may come from anywhere against what these steps would draw."""
        names, ours = [name for name, _ in draw.steps], [node.name for node in self._nodes]
        if names != ours:
            raise ArgumentError(f"the draw is of the steps {names}, and the pipeline has {ours}")
        count = len(draw.shapes)

        def values(index: int, grid: GridInfo, earlier: list[StepParams]) -> StepParams:
            given = draw.steps[index][1]
            if not given and not self._certain[index]:
                return {}
            like = example(self._nodes[index].step, grid._replace(foreground=_nowhere), count)
            if given.keys() != like.keys():
                raise ArgumentError(f"the draw has the values {list(given)}; expected {list(like)}")
            return (
                {name: _checked(name, given[name], like[name]) for name in like} if count else like
            )

        return self._walk(draw.channels, _folded(draw.shapes), draw.spacing, lambda *_: {}, values)

    def _walk(
        self,
        channels: int,
        shape: Ints,
        spacing: Floats | None,
        foreground: Foreground,
        values: Callable[[int, GridInfo, list[StepParams]], StepParams],
    ) -> DrawnBatch:
        drawn: list[StepParams] = []
        moves: list[Move | None] = []

        def locate(sample: int, components: int | None) -> tuple[Locations, Floats | None]:
            matrix = compose(moves)
            return foreground(sample, components), None if matrix is None else matrix[
                sample % len(matrix)
            ]

        grids, reads_outside = [GridInfo(channels, shape, spacing, locate)], []
        for index, node in enumerate(self._nodes):
            grid, move = grids[-1], None
            try:
                drawn.append(own := values(index, grid, drawn))
                step: Spatial = node.step  # type: ignore[assignment]
                if self._spatial[index] and own:
                    move = step._move(own, grid)
                    if not self._certain[index]:
                        move = _only_where(own["on"], move, grid)
            except Error as error:
                raise type(error)(f"{node.name}: {error}") from None
            reads_outside.append(self._spatial[index] and step._reads_outside(grid.shape))
            moves.append(move)
            grids.append(
                GridInfo(channels, _folded(move.shape), move.spacing, locate) if move else grid
            )
        return DrawnBatch(drawn, grids, moves, tuple(reads_outside))

    def record(self, trace: DrawnBatch, count: int) -> Draw:
        start = trace.grids[0]
        spacing = None if start.spacing is None else np.broadcast_to(start.spacing, (count, 3))
        steps = tuple(zip((node.name for node in self._nodes), trace.drawn, strict=True))
        return Draw(np.broadcast_to(start.shape, (count, 3)), start.channels, spacing, steps)


def example(step: Step, grid: GridInfo, count: int = 1) -> StepParams:
    """Values of the forms that the step draws."""
    rng = StepRng(np.zeros(count, np.uint64), 0, np.zeros((count, 0)))
    return {
        "on": np.ones(count, bool),
        **step._draw(rng, grid._replace(orientation=np.arange(3)[None])),
    }


def example_grid(channels: int) -> GridInfo:
    return GridInfo(channels, np.ones((1, 3), np.int64), None, _nowhere)


def _nowhere(sample: int, components: int | None) -> tuple[Locations, None]:
    return {}, None


def _checked(
    name: str, given: NDArray[np.generic], like: NDArray[np.generic]
) -> NDArray[np.generic]:
    given = np.asarray(given)
    if given.shape != like.shape or not np.can_cast(given.dtype, like.dtype, "same_kind"):
        raise ArgumentError(
            f"the draw's {name} is {given.dtype} of shape {given.shape}; "
            f"expected {like.dtype} of shape {like.shape}"
        )
    if not np.isfinite(given).all():
        raise ArgumentError(f"the draw's {name} is not finite")
    return given.astype(like.dtype)


def _folded(rows: Ints) -> Ints:
    if len(rows) == 1 or (rows != rows[:1]).any():
        return rows
    return rows[:1] if len(rows) else np.ones((1, 3), np.int64)


def _only_where(on: NDArray[np.bool_], move: Move, grid: GridInfo) -> Move:
    rows = on[:, None]
    spacing = move.spacing
    if spacing is not None and grid.spacing is not None:
        spacing = np.where(rows, spacing, grid.spacing)
    matrix = np.where(rows[:, None], move.matrix, _IDENTITY)
    return Move(matrix, np.where(rows, move.shape, grid.shape), spacing)


def compose(moves: Sequence[Move | None] | Iterator[Move | None]) -> Floats | None:
    """The map from after the last move to before the first."""
    matrices = [move.matrix for move in moves if move]
    return functools.reduce(np.matmul, matrices) if matrices else None
