"""The step that changes random boxes of an image."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.filter.edit_boxes import Edit, EditedBoxes, check_box_sizes
from rpp3d.kernels.pointwise import stages
from rpp3d.kernels.pointwise.stages import Stage, stencil
from rpp3d.program.domains import FINITE, NOT_NEGATIVE
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.transforms.distributions import (
    Random,
    RandomByAxis,
    RandomByAxisReader,
    RandomReader,
    RandomWholeReader,
    highest,
    sample,
    sample_axes,
    sample_whole,
)
from rpp3d.transforms.fields import ascending_pair, flag, one_of, optional
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Intensity

_EDITS = {"mean": Edit.FLATTEN, "shuffle": Edit.SHUFFLE}
MOST_FILLED, _MOST_EDITED = 16, 16384  # boxes; those that a stage fills travel in its parameters


def _fill(value: Any, argument: str) -> Any:
    reader = one_of((*_EDITS, "noise")) if type(value) is str else RandomReader(FINITE)
    return reader(value, argument)


class Cutout(Intensity):
    """Overwrites random boxes of an image. Each box lies inside the volume.

    | `fill` | each box gets | most boxes |
    |---|---|---|
    | a random parameter | that value | 16 |
    | "noise" | uniform noise | 16 |
    | "mean" | its own mean, after the boxes before it were filled | 16,384 |
    | "shuffle" | its own voxels in a random order, likewise | 16,384 |

    Args:
        size: The sides of a box, random by axis. Each side of each box is drawn and then rounded.
            An axis that a mapping leaves out is covered whole.
        count: The random number of boxes.
        fill: What goes into the boxes, as in the table.
        invert: Whether a value or noise fills everything but the boxes.
        noise_range: The lowest and the highest value of "noise". By default they are the channel's.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> x = np.array([[[1, 2, 3, 4, 5, 6]]], np.float32)
    >>> rpp3d.Pipeline([T.Cutout({"W": 2})], seed=0)(x).tolist()
    [[[1.0, 2.0, 0.0, 0.0, 5.0, 6.0]]]
    """

    size: RandomByAxis = setting(RandomByAxisReader(NOT_NEGATIVE))
    count: Random = setting(RandomWholeReader(0, _MOST_EDITED), default=1)
    fill: Random | Literal["mean", "noise", "shuffle"] = setting(_fill, default=0, kw_only=True)
    invert: bool = setting(flag, default=False, kw_only=True)
    noise_range: Sequence[float] | None = setting(
        optional(ascending_pair), default=None, kw_only=True
    )

    @functools.cached_property
    def _most(self) -> int:
        return round(highest(self.count))

    def _check(self) -> None:
        limit = _MOST_EDITED if self.fill in _EDITS else MOST_FILLED
        if not 1 <= self._most <= limit:
            bound = f"at most {limit}" if self._most else "at least 1"
            raise ArgumentError(f"count is {self._most}; it must be {bound}")
        if self.invert and self.fill in _EDITS:
            raise ArgumentError(f"invert needs a value or 'noise' as its fill, not {self.fill!r}")
        if self.noise_range and self.fill != "noise":
            raise ArgumentError(f"noise_range is for fill='noise', and fill is {self.fill!r}")

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        shape = grid.shape[:, None, None]
        size = sample_axes(self.size, rng, np.inf, True, columns, self._most)
        sides = np.minimum(np.rint(size), shape).astype(np.int64)
        start = rng.integers(shape - sides + 1, columns, self._most, 3)
        params: StepParams = {"start": start, "size": sides}
        if type(self.fill) is str:
            params["seed"] = rng.integers(2**53, 1)
        else:
            params["fill"] = sample(self.fill, rng, columns)
        if type(self.count) is not int:  # the other boxes are empty
            sides *= np.arange(self._most)[:, None] < sample_whole(self.count, rng, columns, 1, 1)
        if type(self.fill) is str and self.fill in _EDITS and sides.size:
            check_box_sizes(sides)  # before the pipeline allocates anything
        return params

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        start, size = params["start"], params["size"]
        if "fill" in params:
            return [stages.cutout(start, size, params["fill"], self.invert)]
        if self.fill == "noise":
            seeds = params["seed"][:, 0].view(np.uint64)
            return [stages.cutout_noise(start, size, seeds, self.invert, self.noise_range)]
        boxes = (values.reshape(*values.shape[:2], -1) for values in (start, size))
        return [stencil(EditedBoxes, (_EDITS[str(self.fill)],), params["seed"][..., None], *boxes)]
