"""Steps that imitate the faults of a stack of sections, as in serial electron microscopy."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from rpp3d.arrays.types import Border
from rpp3d.errors import ArgumentError
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.filter.edit_boxes import Edit, EditedSections, check_box_sizes
from rpp3d.kernels.pointwise.stages import Stage, stencil
from rpp3d.program.alone_ops import SectionShiftOp
from rpp3d.program.domains import FINITE, PROBABILITY, Domain
from rpp3d.program.drawn import IDENTITY, GridInfo, Move, StepParams
from rpp3d.program.ops import Frame
from rpp3d.transforms.distributions import (
    Normal,
    Random,
    RandomReader,
    RandomWholeReader,
    sample,
    sample_whole,
)
from rpp3d.transforms.fields import letter_count, numeric_fills, read_border, whole
from rpp3d.transforms.rng import SpacedRng, StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Intensity, Occasional

_EDITS = np.array([Edit.FILL, Edit.FLATTEN, Edit.TEAR, -1])  # by the number of a defect


def _check_chances(**chances: float) -> None:
    if (total := sum(chances.values())) > 1 + 1e-9:
        raise ArgumentError(f"{' + '.join(chances)} is {total:g}; a section takes at most one")


def _sections(grid: GridInfo, axis: str) -> int:
    return int(grid.shape[:, SPATIAL.index(axis)].max())


class SliceShift(Occasional):
    """Misaligns the sections of a stack, in all volumes of a sample alike.

    A section either slips, or shifts, or stays. Points, boxes and vectors cannot follow this step.
    To keep the border out of view, cut a larger patch before it and the final one after it, as
    `rpp3d.presets.em` does.

    Args:
        shift: The random distance in whole voxels, which a section draws for each of its two axes.
            A positive one moves the content towards lower indices.
        p_slip: The probability that a section moves on its own.
        p_shift: The probability that a section moves together with all later ones.
        axis: The letter of the axis along which the sections are stacked.
        border, fill: What lies outside the volume; see `help(rpp3d.transforms)`. The fill cannot be
            "minimum".
        p: The probability that the step applies to a sample.

    >>> x = np.array([[[1, 2, 3]], [[4, 5, 6]]], np.float32)
    >>> rpp3d.Pipeline([T.SliceShift(1, p_slip=0, p_shift=1)])(x).tolist()
    [[[2.0, 3.0, 0.0]], [[6.0, 0.0, 0.0]]]
    """

    shift: Random = setting(RandomWholeReader(-(10**6), 10**6), default=Normal(0, 4))
    p_slip: float = setting(PROBABILITY, default=0.05, kw_only=True)
    p_shift: float = setting(PROBABILITY, default=0.05, kw_only=True)
    axis: str = setting(letter_count(1, 1), default="D", kw_only=True)
    border: Border = setting(read_border, default="constant", kw_only=True)
    fill: float | Mapping[str, float] = setting(numeric_fills, default=0, kw_only=True)

    def _check(self) -> None:
        _check_chances(p_slip=self.p_slip, p_shift=self.p_shift)

    def _domains(self) -> dict[str, Domain]:
        return {}  # shifts add up beyond their own range

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        rng, count = SpacedRng(rng), _sections(grid, self.axis)
        luck, steps = rng.uniform(count, 1), sample_whole(self.shift, rng, count, 2)
        slips, stays = luck < self.p_slip, luck >= 1 - self.p_shift
        is_free = np.delete(grid.shape, SPATIAL.index(self.axis), 1)[:, None] > 1
        return {"shift": (np.cumsum(steps * stays, 1) + steps * (slips & ~stays)) * is_free}

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        return Move(IDENTITY, grid.shape, grid.spacing)

    def _lower(self) -> SectionShiftOp:
        return SectionShiftOp(
            move=self._move,
            axis=SPATIAL.index(self.axis),
            reads_outside=True,
            tells_places=False,
            border=self.border,
            fill=self.fill,
            frame=Frame.STAYS,
        )


class SliceDefects(Intensity):
    """Makes some sections of an image missing, faint or torn. Labels stay as they are.

    A section gets at most one defect, so the three probabilities may add up to at most 1.

    Args:
        p_missing: The probability that a section is set to `fill`.
        p_contrast: The probability that a section becomes (x − mean) · contrast + mean + offset,
            where the mean is its own.
        p_torn: The probability that a section is torn along a random line from edge to edge.
        contrast, offset: The random values in that formula, which each section draws for itself.
        tear: The number of voxels by which each side of a tear moves away.
        fill: The value of a missing section, and of the gap in a torn one.
        axis: The letter of the axis along which the sections are stacked.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> step = T.SliceDefects(p_missing=0, p_contrast=1, contrast=0.5)
    >>> rpp3d.Pipeline([step])(np.array([[[0, 4]], [[10, 30]]], np.float32)).tolist()
    [[[1.0, 3.0]], [[15.0, 25.0]]]
    """

    p_missing: float = setting(PROBABILITY, default=0.05)
    p_contrast: float = setting(PROBABILITY, default=0.05)
    p_torn: float = setting(PROBABILITY, default=0)
    contrast: Random = setting(RandomReader(FINITE), default=0.1, kw_only=True)
    offset: Random = setting(RandomReader(FINITE), default=0, kw_only=True)
    tear: int = setting(whole(1, 10**6), default=20, kw_only=True)
    fill: float = setting(FINITE, default=0, kw_only=True)
    axis: str = setting(letter_count(1, 1), default="D", kw_only=True)

    def _check(self) -> None:
        _check_chances(p_missing=self.p_missing, p_contrast=self.p_contrast, p_torn=self.p_torn)

    def _domains(self) -> dict[str, Domain]:
        return {"defect": Domain("from 0 to 3", 0, 3), "line": PROBABILITY}

    def _check_grid(self, grid: GridInfo) -> None:
        check_box_sizes(np.delete(grid.shape, SPATIAL.index(self.axis), 1))

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        spaced, shape = SpacedRng(rng), (_sections(grid, self.axis), columns)
        edges = np.cumsum([self.p_missing, self.p_contrast, self.p_torn])
        params: StepParams = {"defect": np.searchsorted(edges, spaced.uniform(*shape), "right")}
        params |= {name: sample(value, spaced, *shape) for name, value in self._random.items()}
        if self.p_torn:  # from one edge to the opposite one
            numbers = spaced.uniform(*shape, 3)
            line = np.insert(numbers[..., :2], [0, 1], [0, 1], -1)
            params["line"] = np.where(numbers[..., 2:] < 0.5, line, line[..., [1, 0, 3, 2]])
        spaced.uniform(0)  # so that what is drawn next does not depend on the sections either
        return {name: values.swapaxes(1, 2) for name, values in params.items()}

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        edits = _EDITS[params["defect"]]
        table = np.zeros((*edits.shape, EditedSections.FIELDS))
        table[..., 0], table[..., 2], table[..., 3:] = (
            edits,
            params["offset"],
            params.get("line", 0),
        )
        table[..., 1] = np.where(edits == Edit.FLATTEN, params["contrast"], self.fill)
        settings = SPATIAL.index(self.axis), self.tear
        return [stencil(EditedSections, settings, table.reshape(*edits.shape[:2], -1))]
