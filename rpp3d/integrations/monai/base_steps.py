"""What the steps that stand for MONAI's spatial transforms have in common.

They are named as MONAI's array transforms are. Their axes D, H and W are MONAI's 0, 1 and 2.
"""

from typing import Any

import numpy as np

from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.program.domains import PROBABILITY
from rpp3d.program.drawn import GridInfo, Move
from rpp3d.transforms.fields import Reader, is_sequence, triple, whole
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Spatial


def as_given(value: Any, argument: str) -> Any:
    """The reader of a value that an entry has already checked."""
    return value


def by_axis(reader: Reader) -> Reader:
    """Reads one value or three, where a list of one also stands for all axes."""
    return lambda value, argument: triple(reader)(
        value[0] if is_sequence(value) and len(value) == 1 else value, argument
    )


def _size_or_own(value: Any, argument: str) -> int:
    return 0 if value is None else max(whole(-(2**31))(value, argument), 0)


read_sizes = by_axis(_size_or_own)  # in which 0 stands for the volume's own size


def or_own(sizes: Any, shape: Ints) -> Ints:
    """The sizes, with the volume's own where they are 0."""
    return np.where(np.greater(sizes, 0), sizes, shape)


def linear_move(matrix: Floats, shape: Ints, grid: GridInfo) -> Move:
    """The move of (N,4,4) matrices that need not be whole numbers."""
    spacing = grid.spacing
    if spacing is not None:
        spacing = np.linalg.norm(spacing[:, :, None] * matrix[:, :3, :3], axis=1)
    return Move(matrix, shape, spacing, False)


class Occasional(Spatial, internal=True):
    """A spatial step that applies to a sample with probability `prob`."""

    prob: float = setting(PROBABILITY, default=1, kw_only=True)

    @property
    def _chance(self) -> float:
        return self.prob
