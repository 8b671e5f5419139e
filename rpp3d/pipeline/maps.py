"""The numbers of a map for one draw."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.errors import ArgumentError
from rpp3d.geometry.anatomy import ANATOMICAL
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.pipeline.plan import Map
from rpp3d.pipeline.sampler import DrawnBatch, Node, compose
from rpp3d.transforms.affine import RandomElastic, RandomFlip
from rpp3d.transforms.boxes import Pad
from rpp3d.transforms.step import axis_map

_IDENTITY = np.eye(4)[None]
_LARGEST_WHOLE = np.array([1, 1, 1, 2**29])
Swaps = dict[str, Any]  # from an axis's letter to pairs


class WarpArgs(NamedTuple):
    """The arguments of a warp."""

    matrices: Floats  # (N,3,4)
    exact: NDArray[np.bool_]
    box: Ints | None = None
    elastic: tuple[NDArray[np.bool_], Floats, NDArray[np.float32]] | None = None

    def of(self, rows: slice) -> "WarpArgs":
        if rows.stop is None:
            return self
        box = None if self.box is None else self.box[rows]
        elastic: Any = self.elastic and tuple(part[rows] for part in self.elastic)
        return WarpArgs(self.matrices[rows], self.exact[rows], box, elastic)


def composed(trace: DrawnBatch, steps: list[int], count: int) -> Floats:
    """(N,4,4), from after the last of these steps to before the first."""
    matrix = compose([trace.moves[index] for index in steps])
    matrix = _IDENTITY if matrix is None else matrix
    return matrix if len(matrix) == count else matrix.repeat(count, 0)


def snapped(matrices: Floats) -> WarpArgs:
    """Maps that are whole numbers but for rounding, as a quarter turn is, become exactly so."""
    whole = np.rint(matrices)
    # The second term rules out whole numbers so large that an index might leave 32 bits.
    exact = (abs(matrices - whole) + (abs(whole) > _LARGEST_WHOLE)).max(axis=(1, 2)) < 1e-9
    return WarpArgs(np.where(exact[:, None, None], whole, matrices), exact)


def warp_args(one: Map, nodes: tuple[Node, ...], trace: DrawnBatch, count: int) -> WarpArgs:
    matrices, exact, box, elastic = snapped(composed(trace, one.steps, count)[:, :3])
    for position, index in enumerate(one.steps):
        step, drawn = nodes[index].step, trace.drawn[index]
        if isinstance(step, Pad) and drawn and position:
            kept = _kept(composed(trace, one.steps[:position], count), trace.grids[index].shape)
            box = _overlap(box, kept, drawn["on"], trace.grids[one.steps[0]].shape)
        elif isinstance(step, RandomElastic) and drawn:
            before = composed(trace, one.steps[:position], count)[:, None, None, :3, :3]
            cells = (np.array(step.grid) - 3) / np.maximum(trace.grids[index].shape - 1, 1)
            to_grid = axis_map(cells, 0 * cells) @ composed(trace, one.steps[position:], count)
            points = drawn["points"] @ before.swapaxes(-1, -2)
            elastic = (drawn["on"], to_grid[:, :3], points.astype(np.float32))
            exact = exact & ~drawn["on"]
    return WarpArgs(matrices, exact, box, elastic)


def _kept(matrices: Floats, shape: Ints) -> tuple[Ints, Ints]:
    """The start and end of the box of the input that exact maps onto this shape read."""
    first = matrices[:, :3, 3]
    last = first + (matrices[:, :3, :3] @ (shape - 1)[:, :, None])[:, :, 0]
    return np.minimum(first, last).astype(np.int64), np.maximum(first, last).astype(np.int64) + 1


def _overlap(box: Ints | None, kept: tuple[Ints, Ints], on: NDArray[np.bool_], shape: Ints) -> Ints:
    begin, end = (0 * shape, shape) if box is None else (box[:, 0], box.sum(axis=1))
    new_begin = np.where(on[:, None], kept[0].clip(begin, end), begin)
    new_end = np.where(on[:, None], kept[1].clip(new_begin, end), end)
    return np.stack([new_begin, new_end - new_begin], axis=1)


def mirrored(trace: DrawnBatch, index: int, count: int) -> NDArray[np.bool_]:
    """(N,3): along which axes a RandomFlip mirrored each sample."""
    drawn = trace.drawn[index]
    return drawn["flags"] & drawn["on"][:, None] if drawn else np.zeros((count, 3), bool)


def exchanges(
    trace: DrawnBatch, swaps: dict[int, Swaps], count: int
) -> tuple[tuple[int, ...], Ints]:
    """The numbers that these flips exchange, and (N,K): what each has become in each sample."""
    keys = sorted(
        {n for one in swaps.values() for pairs in one.values() for pair in pairs for n in pair}
    )
    values = np.tile(np.array(keys, np.int64), (count, 1))
    for index, one in swaps.items():
        flags = mirrored(trace, index, count)
        for letter, pairs in one.items():
            other = dict(pairs) | {b: a for a, b in pairs}
            partners = np.array([other.get(key, key) for key in keys])
            if letter not in ANATOMICAL:
                rows = flags[:, "DHW".index(letter)]
            elif "sides" in (drawn := trace.drawn[index]):
                rows = drawn["sides"][:, ANATOMICAL.index(letter)] & drawn["on"]
            elif flags.any():
                raise ArgumentError(f"a swap names {letter}, and the flip was along D, H or W")
            else:
                continue
            values[rows] = partners[np.searchsorted(keys, values[rows])]
    return tuple(keys), values


def label_swaps(steps: list[int], nodes: tuple[Node, ...]) -> dict[int, Swaps]:
    found = {index: nodes[index].step for index in steps}
    return {
        n: dict(s.swap_labels)
        for n, s in found.items()
        if isinstance(s, RandomFlip) and s.swap_labels
    }
