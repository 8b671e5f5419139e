"""Draws the values of all steps for a batch, and follows its shape through them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.errors import ArgumentError, Error
from rpp3d.geometry.parameters import Flags, Ints
from rpp3d.pipeline.answers import AnswerSource, locate, nowhere
from rpp3d.pipeline.draw import Draw
from rpp3d.pipeline.volumes import reframing
from rpp3d.program.drawn import IDENTITY, DrawnBatch, GridInfo, Move, StepParams, folded
from rpp3d.program.ops import Frame, Op, ResampleOp
from rpp3d.seeds import Keys
from rpp3d.transforms.rng import ConstantRng, StepRng, counters, example_rng, uniforms
from rpp3d.transforms.step import Step

_FIRST_NUMBERS = 24  # of each step, made for all steps at once
_FEW_SAMPLES = 512  # for more, numbers that go unused cost more than calls of NumPy do


class Node(NamedTuple):
    """A step, in the list where those within another follow it."""

    step: Step
    name: str
    op: Op | None
    is_certain: bool  # whether it applies to every sample
    parent: int | None
    branch: int  # its place among the steps of its parent


def flatten(steps: Sequence[Step]) -> tuple[Node, ...]:
    nodes: list[Node] = []

    def add(steps: Sequence[Step], parent: int | None, all_reach: bool) -> None:
        for branch, step in enumerate(steps):
            name, index = type(step).__name__, len(nodes)
            is_certain = all_reach and step._chance == 1
            if op := step._lower():
                op = replace(op, name=name, index=index, is_certain=is_certain)
            nodes.append(Node(step, name, op, is_certain, parent, branch))
            add(step._children, index, is_certain and not step._chooses)

    add(steps, None, True)
    return tuple(nodes)


class Sampler:
    def __init__(self, nodes: tuple[Node, ...]) -> None:
        self._nodes = nodes
        self._counters = counters(np.arange(len(nodes)), 0, _FIRST_NUMBERS)
        self._chances = np.array([node.step._chance for node in nodes]).reshape(-1, 1)
        self._moves = [node.op.move if isinstance(node.op, ResampleOp) else None for node in nodes]
        self._reorienting = {
            index
            for index, node in enumerate(nodes)
            if isinstance(op := node.op, ResampleOp) and op.swaps_axes and op.frame is Frame.FOLLOWS
        }
        self.measuring = [index for index, node in enumerate(nodes) if node.step._queries]

    def draw(
        self,
        keys: Keys,
        grid: GridInfo,
        channels: Mapping[int, int],
        source: AnswerSource = nowhere,
    ) -> DrawnBatch:
        """The values for samples with these keys.

        `channels` has those of the images that each step works on, by its index, and `source`
        answers the steps that measure.
        """
        first = uniforms(keys, self._counters[:, : None if len(keys) <= _FEW_SAMPLES else 1])
        chosen = first[:, :, 0] < self._chances
        wanted = np.logical_or.reduce(chosen, 1).tolist()

        def params(index: int, node: Node, grid: GridInfo, drawn: DrawnBatch) -> StepParams:
            if not (wanted[index] or node.is_certain):
                return {}
            on = chosen[index]
            if node.parent is not None and not node.is_certain:
                if not (parent := drawn.params[node.parent]):
                    return {}
                on = on & parent["on"] & (parent.get("choice", node.branch) == node.branch)
                if not np.count_nonzero(on):
                    return {}
            if (own := channels.get(index)) and own != grid.channels:
                grid = grid._replace(channels=own)
            elif index in self.measuring:
                grid = grid._replace(measure=functools.partial(locate, source, drawn))
            if node.step._reads_affine:
                grid = self._with_affine(grid, drawn)
            return {"on": on, **node.step._draw(StepRng(keys, index, first[index], 1), grid)}

        return self._walk(len(keys), grid, params)

    def _with_affine(self, grid: GridInfo, drawn: DrawnBatch) -> GridInfo:
        """Gives a grid the affine that the steps so far have left."""
        if (first := drawn.grids[0].affine) is None:
            return grid
        earlier = [node.op for node in self._nodes[: len(drawn.params)] if node.op]
        return grid._replace(affine=first @ reframing(earlier, drawn))

    def is_random(self, grid: GridInfo, channels: Mapping[int, int]) -> bool:
        """Whether two calls could draw differently, which the lowest and highest numbers show."""

        def drawn_with(number: float) -> Draw:
            def params(index: int, node: Node, grid: GridInfo, drawn: DrawnBatch) -> StepParams:
                own = self._with_affine(grid._replace(channels=channels.get(index) or 1), drawn)
                if number >= node.step._chance:
                    return {}
                return {"on": np.ones(1, bool), **node.step._draw(ConstantRng(number), own)}

            return self.record(self._walk(1, one, params))

        samples = max(len(rows) for rows in grid[:3] if rows is not None)
        for n in range(samples):
            one = DrawnBatch(samples, [], [grid], []).of(slice(n, n + 1)).grids[0]
            if drawn_with(0.0) != drawn_with(1 - 2**-53):
                return True
        return False

    def replay(self, draw: Draw, channels: Mapping[int, int]) -> DrawnBatch:
        """Checks a draw that may come from anywhere against what these steps would draw.

        A value may lie outside the step's own range, so that a draw can be edited. Steps on images
        are left out where `channels` has none for them.
        """
        names, ours = [name for name, _ in draw.steps], [node.name for node in self._nodes]
        if names != ours:
            raise ArgumentError(f"the draw is of the steps {names}, and the pipeline has {ours}")
        count = len(draw.shapes)

        def params(index: int, node: Node, grid: GridInfo, drawn: DrawnBatch) -> StepParams:
            given = draw.steps[index][1]
            if not (given or node.is_certain) or (
                node.op and node.op.draws_by_channel and not channels.get(index)
            ):
                return {}
            any_grid = grid._replace(
                orientation=np.arange(3)[None], affine=IDENTITY, channels=channels.get(index, 1)
            )
            like = {"on": np.ones(count, bool), **node.step._draw(example_rng(count), any_grid)}
            if given.keys() != like.keys():
                raise ArgumentError(f"the draw has the values {list(given)}; expected {list(like)}")
            if not count:
                return like
            checked = {name: _checked(name, given[name], like[name]) for name in like}
            if node.is_certain and not checked["on"].all():
                raise ArgumentError(
                    "the draw's on leaves out a sample, and this step applies to all"
                )
            node.step._check_replayed(checked, grid)
            return checked

        return self._walk(
            count, GridInfo(folded(draw.shapes), draw.spacing, None, draw.channels), params
        )

    def _walk(
        self,
        count: int,
        grid: GridInfo,
        params: Callable[[int, Node, GridInfo, DrawnBatch], StepParams],
    ) -> DrawnBatch:
        drawn = DrawnBatch(count, [], [grid], [])
        for index, (node, mover) in enumerate(zip(self._nodes, self._moves, strict=True)):
            move = None
            try:
                if (own := params(index, node, grid, drawn)) and mover:
                    move = mover(own, grid)
                    if not node.is_certain:
                        move = _only_where(own["on"], move, grid)
                    grid = GridInfo(folded(move.shape), move.spacing, *grid[2:4])
                    if index in self._reorienting and grid.orientation is not None:
                        grid = grid._replace(orientation=_reoriented(grid.orientation, move))
            except Error as error:
                raise type(error)(f"{node.name}: {error}") from None
            drawn.params.append(own)
            drawn.moves.append(move)
            drawn.grids.append(grid)
        return drawn

    def record(self, drawn: DrawnBatch) -> Draw:
        start, rows = drawn.grids[0], (drawn.samples, 3)
        spacing = None if start.spacing is None else np.broadcast_to(start.spacing, rows)
        steps = tuple(zip((node.name for node in self._nodes), drawn.params, strict=True))
        return Draw(np.broadcast_to(start.shape, rows), start.channels, spacing, steps)


def _checked(name: str, given: NDArray[Any], like: NDArray[Any]) -> NDArray[Any]:
    given = np.asarray(given)
    if given.shape != like.shape or not np.can_cast(given.dtype, like.dtype, "same_kind"):
        raise ArgumentError(
            f"the draw's {name} is {given.dtype} of shape {given.shape}; "
            f"expected {like.dtype} of shape {like.shape}"
        )
    if not np.isfinite(given).all():
        raise ArgumentError(f"the draw's {name} is not finite")
    return given.astype(like.dtype)


def _reoriented(orientation: Ints, move: Move) -> Ints:
    """The axes along which the anatomy runs after a move that the affine follows."""
    return np.take_along_axis(abs(move.matrix[:, :3, :3]).argmax(axis=2), orientation, 1)


def _only_where(on: Flags, move: Move, grid: GridInfo) -> Move:
    rows, spacing = on[:, None], move.spacing
    if spacing is not grid.spacing and spacing is not None and grid.spacing is not None:
        spacing = np.where(rows, spacing, grid.spacing)
    shape = move.shape if move.shape is grid.shape else np.where(rows, move.shape, grid.shape)
    return Move(np.where(rows[:, None], move.matrix, IDENTITY), shape, spacing, move.is_whole)
