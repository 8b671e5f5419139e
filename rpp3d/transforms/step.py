"""What a pipeline asks of each kind of step."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.spec import Spec
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.kernels.passes import Epilogue, Pass
from rpp3d.kernels.pointwise.stages import Stage
from rpp3d.transforms.fields import PROBABILITY, flag
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import Settings, setting

MAX_STEPS = 1024  # of a pipeline, with those within a OneOf

# What a step drew, by name. Each array has a row for each sample.
StepParams = dict[str, NDArray[Any]]
# Where a class lies in a sample: (K,3) voxels, or (K,6) boxes as start and end.
Locations = Mapping[Any, Ints]


class GridInfo(NamedTuple):
    """The batch as a step finds it. `shape` and `spacing` have one row, or one for each sample."""

    channels: int  # of all images together
    shape: Ints
    spacing: Floats | None
    # (sample, components): its foreground, and the map from here to the indices that that is in
    foreground: Callable[[int, int | None], tuple[Locations, Floats | None]]
    orientation: Ints | None = None  # the axis along which each of LR, AP and SI runs


class Step(Settings):
    @property
    def _chance(self) -> float:
        """How likely the step is to apply to a sample at all."""
        return 1.0

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        return {}


class Move(NamedTuple):
    """A map from the indices after a step to those before it."""

    matrix: Floats  # (1,4,4) or (N,4,4)
    shape: Ints
    spacing: Floats | None


class Spatial(Step, abc.ABC):
    _exact: ClassVar[bool] = True  # whether it only ever moves whole voxels
    _fixes_size: ClassVar[bool] = False

    @abc.abstractmethod
    def _move(self, drawn: StepParams, grid: GridInfo) -> Move: ...

    def _reads_outside(self, shape: Ints) -> bool:
        """Whether it may read beyond a volume of this shape. It then has `border` and `fill`."""
        return False


_IDENTITY = np.eye(4)[None]


def axis_map(scale: Any, offset: Any) -> Floats:
    """The maps index · scale + offset. The offset has a row for each."""
    matrix = _IDENTITY.repeat(len(offset), 0)
    if scale is not None:
        matrix.reshape(-1, 16)[:, :15:5] = scale
    matrix[:, :3, 3] = offset
    return matrix


class Filter(NamedTuple):
    """An action that reads neighbours, and so needs a pass of its own."""

    plan: Callable[[Spec, Spec, Epilogue], Pass]
    parameters: tuple[NDArray[Any], ...]  # each (N, 1 or C, 3)


class Intensity(Step, abc.ABC):
    """Applies to a sample with probability `p`, and then to each channel with `p_channel`.

    Its parameters are drawn once for a sample, or with `per_channel` for each channel. All that
    it draws has the channels, or a single column, as its second axis.
    """

    p: float = setting(PROBABILITY, default=1, kw_only=True)
    p_channel: float = setting(PROBABILITY, default=1, kw_only=True)
    per_channel: bool = setting(flag, default=False, kw_only=True)

    @property
    def _chance(self) -> float:
        return self.p

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        drawn = self._parameters(rng, grid.channels if self.per_channel else 1, grid)
        if self.p_channel < 1:
            drawn["channels"] = rng.uniform(grid.channels) < self.p_channel
        return drawn

    @abc.abstractmethod
    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams: ...

    @abc.abstractmethod
    def _actions(self, drawn: StepParams, shape: Sequence[int]) -> Sequence[Stage | Filter]:
        """Always of the same kinds, whatever was drawn."""
