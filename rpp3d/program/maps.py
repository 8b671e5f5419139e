"""Spatial ops that are one map onto their input, and that map's numbers for a draw."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.anatomy import ANATOMICAL
from rpp3d.geometry.parameters import Flags, Floats, Ints
from rpp3d.kernels.warp.warp import Elastic, WarpArgs
from rpp3d.program.drawn import DrawnBatch, axis_map, compose
from rpp3d.program.ops import ResampleOp, Swaps
from rpp3d.program.roles import MINIMUM, ROLES, Role

_INTERPOLATIONS = ("nearest", "linear", "cubic")
_LARGEST_WHOLE = np.array([[[1.0, 1, 1, 2**29]] * 3])


@dataclass(eq=False)
class SpatialMap:
    """Consecutive spatial ops, as one function from an index of the result to the input's."""

    ops: list[ResampleOp] = field(default_factory=list)
    border: str | None = None  # of the ops that may read outside
    fills: dict[Role, float | str] = field(default_factory=lambda: dict.fromkeys(ROLES.values(), 0))
    interpolation: str | None = None  # the highest that an op asks for
    padded: bool = False  # whether an op has made a border that later ones must see
    boxed: list[int] = field(default_factory=list)  # the ops that see only what a crop has left

    @property
    def is_exact(self) -> bool:
        return self.interpolation is None

    @property
    def is_stretched(self) -> bool:
        return any(op.stretches for op in self.ops)

    @property
    def fixes_size(self) -> bool:
        return any(op.fixes_size for op in self.ops)

    @property
    def grid(self) -> tuple[int, int, int] | None:
        return next((op.grid for op in self.ops if op.grid), None)

    @property
    def kernel_border(self) -> str:
        """The border that the warp gets. A stretch always clamps within the outermost voxels."""
        return "hard" if self.is_stretched and self.border == "constant" else self.border or "edge"

    @property
    def _is_cut(self) -> bool:
        return any(op.cuts for op in self.ops)

    @property
    def _has_cut_a_resample(self) -> bool:
        """Whether a crop has left a box whose faces lie between the input's voxels."""
        return any(op.cuts for op in itertools.dropwhile(lambda op: op.is_exact, self.ops))

    @property
    def is_closed(self) -> bool:
        """Whether its op has a kernel of its own, which no other op or stage can join."""
        return any(op.antialias or op.runs_alone for op in self.ops)

    @property
    def antialias(self) -> bool:
        return any(op.antialias for op in self.ops)

    @property
    def has_ties(self) -> bool:
        return any(op.ties for op in self.ops)

    @property
    def fills_with_minimum(self) -> bool:
        return MINIMUM in self.fills.values()

    def interpolation_of(self, key: str, role: Role, of_labels: str) -> str:
        """The interpolation of one volume, or "exact" if only whole voxels move."""
        if not self.interpolation:
            return "exact"
        if not any(key in op.by_key for op in self.ops):
            return role.interpolation(self.interpolation, of_labels)
        asked = (op.by_key.get(key) or op.interpolation or "nearest" for op in self.ops)
        return max(asked, key=_INTERPOLATIONS.index)

    def accepts(self, op: ResampleOp, reads_outside: bool) -> bool:
        """Whether the op can join, with each border still meaning what it would in order."""
        if self.ops and (op.antialias or op.runs_alone or self.is_closed):
            return False
        if op.by_key and any(own.by_key not in ({}, op.by_key) for own in self.ops):
            return False
        if (op.is_bounded and self._has_cut_a_resample) or not (op.joins_resample or self.is_exact):
            return False
        if op.stretches:
            return not self.padded and self.border in (None, "constant", "edge")
        if op.grid and self.grid:
            return False
        if not reads_outside:
            return True
        if op.is_exact and not self.is_exact:
            # Only where the result so far ends at the input's faces can the warp pad it.
            only_stretched = all(own.is_exact or own.stretches for own in self.ops)
            if not only_stretched or self._is_cut or self.interpolation == "cubic":
                return False
            if op.border != "constant":
                return False
        if self.border is None:
            return not self.is_stretched or op.border in ("constant", "edge")
        if op.border == "constant":
            return self.border == "constant" and _fills(op) == self.fills
        return op.border == self.border and not self.padded and not op.is_exact

    def add(self, op: ResampleOp, reads_outside: bool) -> None:
        if reads_outside:
            self.border, self.fills = op.border, _fills(op)
            self.padded |= op.is_exact
            if (op.is_exact or (op.is_bounded and self.is_exact)) and self._is_cut:
                self.boxed.append(len(self.ops))
        if op.interpolation:
            both = self.interpolation or "nearest", op.interpolation
            self.interpolation = max(both, key=_INTERPOLATIONS.index)
        self.ops.append(op)

    def matrices(self, drawn: DrawnBatch, begin: int = 0, end: int | None = None) -> Floats:
        """The (N,4,4) maps from after the last of some ops to before the first."""
        matrices = compose([drawn.moves[op.index] for op in self.ops[begin:end]])
        return matrices if len(matrices) == drawn.samples else matrices.repeat(drawn.samples, 0)

    def warp_args(self, drawn: DrawnBatch) -> WarpArgs:
        matrices, elastic, ties = self.matrices(drawn)[:, :3], None, None
        if all(move.is_whole for op in self.ops if (move := drawn.moves[op.index])):
            exact = np.ones(len(matrices), bool)
        else:
            matrices, exact = snapped(matrices)[:2]
        for position, op in enumerate(self.ops):
            if op.grid and drawn.params[op.index]:
                elastic = self._elastic(position, drawn)
                exact = exact & ~elastic.bends
            if op.ties:
                ties = tie_tables(op, drawn, self.matrices(drawn, 0, position), self.ops[0].index)
        return WarpArgs(matrices, exact, self.box(drawn), elastic, ties=ties)

    def box(self, drawn: DrawnBatch) -> Ints | None:
        """The start and size of the part of the input that is not hidden by padding."""
        if not self.boxed:
            return None
        end = np.broadcast_to(drawn.grids[self.ops[0].index].shape, (drawn.samples, 3))
        begin = 0 * end
        for position in self.boxed:
            op = self.ops[position]
            if params := drawn.params[op.index]:
                shape, before = drawn.grids[op.index].shape, self.matrices(drawn, 0, position)
                first = before[:, :3, 3].astype(np.int64)
                reach = before[:, :3, :3] @ (shape - 1)[:, :, None]
                last = first + reach[:, :, 0].astype(np.int64)
                pads = (params["on"] & op.outside(shape))[:, None]
                begin = np.where(pads, np.minimum(first, last).clip(begin, end), begin)
                end = np.where(pads, (np.maximum(first, last) + 1).clip(begin, end), end)
        return np.stack([begin, end - begin], axis=1)

    def _elastic(self, position: int, drawn: DrawnBatch) -> Elastic:
        op = self.ops[position]
        params, shape = drawn.params[op.index], drawn.grids[op.index].shape
        cells = (np.array(op.grid) - 3) / np.maximum(shape - 1, 1)
        to_grid = axis_map(cells, 0 * cells) @ self.matrices(drawn, position)
        # The points move the op's own input, in which nothing moves along an axis of one voxel.
        to_source = self.matrices(drawn, 0, position)[:, :3, :3] * (shape > 1)[:, None]
        padded = np.zeros((drawn.samples, 3, 4), np.float32)
        padded[:, :, :3] = to_source.swapaxes(1, 2)
        points = params["points"].reshape(drawn.samples, -1, 3).astype(np.float32) @ padded
        return Elastic(params["on"], to_grid[:, :3], points)


def tie_tables(op: ResampleOp, drawn: DrawnBatch, before: Floats, first: int) -> Flags:
    """The `ties` of WarpArgs, on the grid before the op with index `first`.

    The op gives them on its own input, which the whole numbers of `before` lead back from.
    """
    tables = np.zeros((drawn.samples, 3, drawn.grids[first].shape.max() + 1), bool)
    if op.ties and (params := drawn.params[op.index]):
        own = op.ties(params, drawn.grids[op.index].shape)
        for n, axis, source_axis in np.argwhere(before[:, :3, :3].swapaxes(1, 2)).tolist():
            sign, offset = before[n, source_axis, [axis, 3]].astype(int)
            later = sign * np.arange(own.shape[2]) + offset + (sign < 0)
            inside = (later >= 0) & (later < tables.shape[2])
            tables[n, source_axis, later[inside]] = own[n, axis, inside] ^ (sign < 0)
    return tables


def _fills(op: ResampleOp) -> dict[Role, float | str]:
    return {role: role.fill(op.fill if op.border == "constant" else 0) for role in ROLES.values()}


def snapped(matrices: Floats) -> WarpArgs:
    """Maps that are whole numbers but for rounding, as a quarter turn is, become exactly so."""
    whole = np.rint(matrices)
    # The second term rules out whole numbers so large that an index might leave 32 bits.
    is_near = (abs(matrices - whole) < 1e-9) & (abs(whole) <= _LARGEST_WHOLE)
    exact = np.logical_and.reduce(is_near.reshape(-1, 12), 1)
    return WarpArgs(np.where(exact[:, None, None], whole, matrices), exact)


def mirrored(drawn: DrawnBatch, op: ResampleOp) -> Flags:
    """The (N,3) flags that say along which axes a flip mirrored each sample."""
    params = drawn.params[op.index]
    if not params:
        return np.zeros((drawn.samples, 3), bool)
    return params["flags"] if op.is_certain else params["flags"] & params["on"][:, None]


def exchanges(drawn: DrawnBatch, flips: Mapping[ResampleOp, Swaps]) -> tuple[tuple[int, ...], Ints]:
    """The numbers that these flips exchange, and (N,K): what each has become in each sample."""
    all_pairs = (pair for swaps in flips.values() for pairs in swaps.values() for pair in pairs)
    keys = sorted({number for pair in all_pairs for number in pair})
    values = np.tile(np.array(keys, np.int64), (drawn.samples, 1))
    for op, swaps in flips.items():
        flags, params = mirrored(drawn, op), drawn.params[op.index]
        for letter, pairs in swaps.items():
            other = dict(pairs) | {b: a for a, b in pairs}
            partners = np.array([other.get(key, key) for key in keys])
            if letter not in ANATOMICAL:
                rows = flags[:, "DHW".index(letter)]
            elif "sides" in params:
                rows = params["sides"][:, ANATOMICAL.index(letter)] & params["on"]
            elif flags.any():
                raise ArgumentError(f"a swap names {letter}, and the flip was along D, H or W")
            else:
                continue
            values[rows] = partners[np.searchsorted(keys, values[rows])]
    return tuple(keys), values


def label_swaps(spatial_map: SpatialMap) -> dict[ResampleOp, Swaps]:
    return {op: op.swap_labels for op in spatial_map.ops if op.swap_labels}
