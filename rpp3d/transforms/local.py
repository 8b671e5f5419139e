"""The step that applies other intensity steps to only a part of the volume."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.pointwise import stages
from rpp3d.kernels.pointwise.stages import Stage
from rpp3d.program.blended import blended
from rpp3d.program.domains import FINITE, Domain
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.program.fusion import MAX_PARAMETERS, MAX_STAGES
from rpp3d.program.ops import StageOp
from rpp3d.transforms.control import Compose, read_step
from rpp3d.transforms.distributions import (
    Random,
    RandomByAxis,
    RandomByAxisReader,
    RandomReader,
    Uniform,
    sample,
    sample_axes,
)
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Intensity, Step

_FLAT = 1e6  # a sigma under which nothing changes along an axis
_SIGMA, _CENTRE = Domain("from 0 to 1e6", 0, _FLAT), Domain("from −1000 to 1000", -1000, 1000)


class Local(Intensity):
    """Applies another intensity step to only a part of the volume.

    x becomes x + strength · w · (step(x) − x). The window w is a Gaussian that is averaged over
    each voxel, and then scaled to run from 0 to 1 within the volume.

    The inner step sees the whole volume. So a local `Contrast` scales about the mean of all voxels,
    whereas batchgeneratorsv2 weighs that mean by the window.

    Args:
        step: An intensity step, which keeps its own `p`, `p_channel`, `per_channel` and `keys`. It
            may also be a `Compose` of intensity steps that have no probabilities or keys.
        sigma, centre: The window's width and position as shares of each axis's length, random by
            axis. Given one range, each axis draws its own value. The centre may lie outside the
            volume. The window is flat along an axis that a mapping of `sigma` leaves out.
        strength: The random weight of the step at the window's peak.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`. With
            `per_channel`, each channel has its own window.

    >>> step = T.Local(T.Shift(8), sigma=0.3, centre=0)
    >>> rpp3d.Pipeline([step])(np.zeros((1, 1, 5), np.float32)).round().tolist()
    [[[8.0, 6.0, 3.0, 1.0, 0.0]]]
    """

    step: Step = setting(read_step)
    sigma: RandomByAxis = setting(RandomByAxisReader(_SIGMA), default=Uniform(1 / 6, 1, log=True))
    centre: RandomByAxis = setting(RandomByAxisReader(_CENTRE), default=(0, 1))
    strength: Random = setting(RandomReader(FINITE), default=1, kw_only=True)

    @functools.cached_property
    def _parts(self) -> Sequence[Any]:
        return self.step.steps if isinstance(self.step, Compose) else [self.step]

    def _check(self) -> None:
        for part in self._parts:
            name = type(part).__name__
            if not isinstance(part, Intensity) or isinstance(part, Local):
                raise ArgumentTypeError(f"step holds a {name}; expected another intensity step")
            if part is not self.step and (part.keys or min(part.p, part.p_channel) < 1):
                raise ArgumentError(f"step holds a {name} with chances or keys; give Local those")
            if part._lower().runs_alone:
                raise ArgumentError(f"step holds a {name} with a mask, which cannot be blended")
        if self.keys and self._parts[0].keys:
            raise ArgumentError("it has keys, and so has its step; give them once")
        kinds = [kind for part in self._parts for kind in part._lower().kinds]
        if any(kind.begins_chain for kind in kinds[1:]):
            raise ArgumentError("step takes percentiles after its first step; take them first")
        if len(kinds) > MAX_STAGES or sum(kind.parameters for kind in kinds) > MAX_PARAMETERS:
            raise ArgumentError("step holds too much for one pass; use several Local steps")

    @property
    def _chance(self) -> float:
        return self.p * self.step._chance

    @property
    def _channel_chance(self) -> float:
        return float(self.p_channel * self._parts[0].p_channel)

    def _check_grid(self, grid: GridInfo) -> None:
        for part in self._parts:
            part._check_grid(grid)

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        params = {
            "sigma": sample_axes(self.sigma, rng, _FLAT, True, columns),
            "centre": sample_axes(self.centre, rng, 0.5, True, columns),
            "strength": sample(self.strength, rng, columns),
        }
        for number, part in enumerate(self._parts):
            own = part._parameters(rng, grid.channels if part.per_channel else 1, grid)
            params |= {f"{number}_{name}": values for name, values in own.items()}
        return params

    def _own(self, params: StepParams, number: int) -> StepParams:
        """Picks out the values that one of the inner steps drew."""
        start = f"{number}_"
        return {k.removeprefix(start): v for k, v in params.items() if k.startswith(start)}

    def _check_replayed(self, params: StepParams, grid: GridInfo) -> None:
        super()._check_replayed(params, grid)
        for number, part in enumerate(self._parts):
            part._check_replayed(self._own(params, number), grid)

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        centre, sigma = (params[name] * shape[:, None] for name in ("centre", "sigma"))
        window = stages.window(shape, centre, sigma, params["strength"])
        parts = enumerate(self._parts)
        inner = [own for n, part in parts for own in part._stages(self._own(params, n), shape)]
        # A stencil has no function to wrap, and a traced one has no name.
        if len(inner) == 1 and inner[0].kind.function[:1].isalpha():
            return [stages.under_window(window, inner[0])]
        return [blended(inner, window)]

    def _lower(self) -> StageOp:
        op, parts = super()._lower(), [part._lower() for part in self._parts]
        return replace(
            op,
            keys=op.keys or parts[0].keys,
            counts_channels=any(own.counts_channels for own in (op, *parts)),
            lists_channels=any(own.lists_channels for own in parts),
        )
