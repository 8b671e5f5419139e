"""What a pipeline asks of a step: that it draws its values, and lowers to an op."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rpp3d.arrays.types import Border
from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.pointwise.stages import Stage
from rpp3d.program.domains import FINITE, PROBABILITY, Domain
from rpp3d.program.drawn import GridInfo, Move, StepParams
from rpp3d.program.measure import Query
from rpp3d.program.ops import Op, ResampleOp, StageOp
from rpp3d.transforms.distributions import RandomReader, sample
from rpp3d.transforms.fields import distinct_keys, fills, flag, optional, read_border
from rpp3d.transforms.rng import StepRng, example_rng
from rpp3d.transforms.settings import Settings, setting
from rpp3d.transforms.types import Fill

MAX_STEPS = 1024  # of a pipeline, with those within others
_ONE_VOXEL = GridInfo(np.ones((1, 3), np.int64))


class GivenStatistics(NamedTuple):
    """A step that is told a case's statistics, in place of one that would measure them."""

    step: "Step"
    names: list[str]  # of the parameters, "mean" or "std", that must be put into what it draws
    nonzero: bool
    keys: Sequence[str] | None


class Step(Settings, internal=True):
    """The base of all steps. A step draws its values and names its op, and touches no voxel."""

    _chooses: ClassVar[bool] = False  # whether each sample takes only one of its children
    _is_by_sample: ClassVar[bool] = False  # whether it can apply to some samples and not to others
    _is_last: ClassVar[bool] = False  # whether no step may follow it
    _holds_code: ClassVar[bool] = False  # which no file can hold
    _reads_affine: ClassVar[bool] = False  # if so, it draws what it learns, and nothing else

    @property
    def _chance(self) -> float:
        """Gives the probability that the step applies to a sample at all."""
        return 1.0

    @property
    def _children(self) -> Sequence["Step"]:
        return ()

    @property
    def _queries(self) -> Sequence[Query]:
        """Lists what the step may ask of the data before it can draw."""
        return ()

    @property
    def _is_random(self) -> bool:
        """Tells whether the step may treat one sample differently from call to call."""
        draws = type(self)._draw is not Step._draw and not self._reads_affine
        return draws or self._chance < 1

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        """Draws the step's values by name, each with a row for every sample."""
        return {}

    def _lower(self) -> Op | None:
        """Gives the op that does the step's work. A step that only holds others has none."""
        return None

    def _with_given_statistics(self) -> GivenStatistics | None:
        """Offers a step that can be told a case's statistics, so that a patch is enough."""
        return None

    def _domains(self) -> dict[str, Domain]:
        """Gives the range that a replayed value must lie in, by the argument of its name."""
        readers = {field.name: field.metadata["reader"] for field in dataclasses.fields(self)}
        return {name: r.domain for name, r in readers.items() if hasattr(r, "domain")}

    def _check_replayed(self, params: StepParams, grid: GridInfo) -> None:
        """Refuses recorded values that the step could never run with."""
        domains = self._domains()
        for name, values in params.items():
            if values.dtype.kind == "f" or name in domains:
                domain = domains.get(name, FINITE)
                if (wrong := values[(values < domain.low) | (values > domain.high)]).size:
                    raise ArgumentError(
                        f"the draw's {name} holds {wrong[0]}; it must be {domain.name}"
                    )


class Spatial(Step, internal=True):
    """A step that lowers to a ResampleOp."""

    _is_by_sample = True


class Bordered(Spatial, internal=True):
    """A spatial step that may read outside the volume."""

    border: Border = setting(read_border, default="constant", kw_only=True)
    fill: Fill = setting(fills, default=0, kw_only=True)

    def _bordered_op(
        self, move: Callable[[StepParams, GridInfo], Move], **traits: Any
    ) -> ResampleOp:
        traits.setdefault("reads_outside", True)
        return ResampleOp(move=move, border=self.border, fill=self.fill, **traits)


class Occasional(Step, internal=True):
    """A step that applies to a sample with probability `p`."""

    p: float = setting(PROBABILITY, default=1, kw_only=True)
    _is_by_sample = True

    @property
    def _chance(self) -> float:
        return self.p


class Intensity(Occasional, abc.ABC, internal=True):
    """Applies to a sample with probability `p`, and then to each channel with `p_channel`.

    Its parameters are drawn once for a sample, or with `per_channel` for each channel. All that
    it draws has the channels, or a single column, as its second axis. It acts on the images
    that `keys` names, whose channels then count in that order, or else on all.
    """

    p_channel: float = setting(PROBABILITY, default=1, kw_only=True)
    per_channel: bool = setting(flag, default=False, kw_only=True)
    keys: Sequence[str] | None = setting(optional(distinct_keys), default=None, kw_only=True)

    @property
    def _channel_chance(self) -> float:
        return self.p_channel

    @property
    def _is_random(self) -> bool:
        self._parameters(rng := example_rng(1), 1, _ONE_VOXEL)
        return min(self._chance, self._channel_chance) < 1 or rng.is_used

    def _check_grid(self, grid: GridInfo) -> None:
        """Refuses a batch whose sizes or channels do not suit the step."""

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        self._check_grid(grid)
        params = self._parameters(rng, grid.channels if self.per_channel else 1, grid)
        if (chance := self._channel_chance) < 1:
            params["channels"] = rng.uniform(grid.channels) < chance
        return params

    @functools.cached_property
    def _random(self) -> dict[str, Any]:
        """Gives the random parameters that have no axes, in the order of their fields."""
        fields = (f for f in dataclasses.fields(self) if type(f.metadata["reader"]) is RandomReader)
        return {field.name: getattr(self, field.name) for field in fields}

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        return {name: sample(value, rng, columns) for name, value in self._random.items()}

    @abc.abstractmethod
    def _stages(self, params: StepParams, shape: Ints) -> Sequence[Stage]:
        """Gives the stages for images of these sizes. Their kinds never depend on the draw."""

    def _lower(self) -> StageOp:
        example = self._stages(self._parameters(example_rng(1), 1, _ONE_VOXEL), _ONE_VOXEL.shape)
        kinds = tuple(stage.kind for stage in example)
        return StageOp(
            kinds=kinds,
            stages=self._stages,
            keys=tuple(self.keys) if self.keys else None,
            counts_channels=self.per_channel or self._channel_chance < 1,
            takes_all_channels=self._channel_chance == 1,
            commutes_with_flip=all(kind.commutes_with_flip for kind in kinds),
        )
