"""Steps that run the user's own functions. They pickle if the function does."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.pointwise.stages import Stage, stage
from rpp3d.program.domains import FINITE
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.program.roles import ROLES
from rpp3d.program.sample_call_op import SampleCallOp
from rpp3d.transforms.distributions import Random, RandomReader, sample
from rpp3d.transforms.fields import a_function, optional, read_roles
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Intensity, Occasional
from rpp3d.transforms.tracing import trace

_RESERVED = ("on", "channels", "type")  # names that a Draw uses for itself
_MAX_PARAMETERS = 32


def _parameters(value: Any, argument: str) -> dict[str, Any]:
    if len(value) > _MAX_PARAMETERS:
        raise ArgumentError(f"there are {len(value)} parameters; the limit is {_MAX_PARAMETERS}")
    if taken := value.keys() & _RESERVED:
        raise ArgumentError(
            f"a draw has a value named {min(taken)!r}; give that parameter another name"
        )
    return {name: RandomReader(FINITE)(value[name], name) for name in sorted(value)}


class Pointwise(Intensity):
    """Makes an intensity step from your own NumPy function of one voxel.

    Each voxel x of the images becomes `function(x, **parameters)`. The function is called with a
    stand-in for x when the step is made. What it did is then compiled into the pipeline's kernels
    on every back end, so that it needs no pass over memory of its own. It may use:

    - arithmetic, comparisons and `abs`, and `&`, `|`, `^` and `~` on truth values;
    - NumPy's ufuncs for powers, roots, exponentials, logarithms, trigonometry, rounding and signs,
      and `minimum`, `maximum`, `isnan` and their like;
    - `np.where`, `np.clip`, `np.round`, `np.nan_to_num`, `np.zeros_like`, `np.ones_like` and
      `np.full_like`;
    - the methods `.clip`, `.round` and `.astype`.

    Anything else, such as `if`, `x.mean()` or a call of SciPy, is refused by name; use `Apply` for
    those. The function is called twice, and is also refused if the two calls differ.

    Values are float32, or float64 for such images. Numbers that the function takes from elsewhere
    are fixed when the step is made, and each new set of them compiles new kernels.

    Args:
        function: The function. It takes x, and the parameters by their names.
        parameters: Up to 32 random parameters, under any names but `on`, `channels` and `type`.
        p, p_channel, per_channel, keys: As for all steps; see `help(rpp3d.transforms)`.

    >>> step = T.Pointwise(lambda x, level: np.where(x > level, x, 0), level=(2, 3))
    >>> rpp3d.Pipeline([step])(np.array([[[1, 4, 2, 5]]], np.float32)).tolist()
    [[[0.0, 4.0, 0.0, 5.0]]]
    """

    function: Callable[..., object] = setting(a_function)
    parameters: Mapping[str, Random] = setting(_parameters, kw_only=True)
    _holds_code = True

    def __init__(
        self,
        function: Callable[..., object],
        *,
        p: float = 1,
        p_channel: float = 1,
        per_channel: bool = False,
        keys: Sequence[str] | None = None,
        **parameters: Random,
    ) -> None:
        if isinstance(kept := parameters.get("parameters"), Mapping):  # from `dataclasses.replace`
            del parameters["parameters"]
            parameters = {**kept, **parameters}
        vars(self).update(function=function, parameters=parameters, keys=keys)
        vars(self).update(p=p, p_channel=p_channel, per_channel=per_channel)
        self.__post_init__()

    def _check(self) -> None:
        _ = self._source  # so that what cannot be traced is refused now

    def _chosen(self) -> dict[str, Any]:
        chosen = super()._chosen()
        return {"function": self.function, **chosen.pop("parameters"), **chosen}

    @functools.cached_property
    def _source(self) -> str:
        return trace(self.function, list(self.parameters))

    def _parameters(self, rng: StepRng, columns: int, grid: GridInfo) -> StepParams:
        return {name: sample(value, rng, columns) for name, value in self.parameters.items()}

    def _stages(self, params: StepParams, shape: Ints) -> list[Stage]:
        return [stage(self._source, *(params[name] for name in self.parameters))]


class Apply(Occasional):
    """Calls your own `function(sample, rng)` for each sample.

    `sample` is a dict of all the sample's keys. Its volumes lie on the batch's device and have a
    channel axis, and its images are floats. `rng` is a NumPy Generator that follows from the
    sample's seed and the step, so the same id or the same Draw gives the same numbers.

    The function returns a dict of the keys that it changes or adds, within these rules:

    - Sizes stay, and so do the channels of images. Labels and maps may change their channels and
      dtype.
    - A step that adds keys, or changes channels or a dtype, must apply to every sample.
    - Later steps have drawn before the function runs. Those that draw for each channel expect a new
      image to have as many channels as the first image, and raise an error otherwise.

    Args:
        function: The function.
        adds: The role of each new key, such as `{"weight": "map"}`. The role None is for a value
            that is no volume, which comes out as a list with one item for each sample.
        p: The probability that the step applies to a sample.

    >>> step = T.Apply(lambda sample, rng: {"mask": sample["image"] > 0}, adds={"mask": "label"})
    >>> rpp3d.Pipeline([step])({"image": np.array([[[[-1, 2]]]], np.float32)})["mask"].tolist()
    [[[[False, True]]]]
    """

    function: Callable[[dict[str, Any], np.random.Generator], Mapping[str, object]] = setting(
        a_function
    )
    adds: Mapping[str, str | None] | None = setting(
        optional(read_roles), default=None, kw_only=True
    )
    _holds_code = True

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        return {"seed": rng.integers(2**53)}

    def _lower(self) -> SampleCallOp:
        adds = {key: ROLES[role] if role else None for key, role in (self.adds or {}).items()}
        return SampleCallOp(function=self.function, adds=adds)
