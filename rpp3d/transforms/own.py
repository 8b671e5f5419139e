"""Steps that run the user's own functions. They pickle if the function does."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.pointwise.stages import Stage, stage
from rpp3d.program.domains import FINITE, PROBABILITY
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.program.roles import ROLES
from rpp3d.program.sample_call_op import SampleCallOp
from rpp3d.transforms.distributions import Random, RandomReader, sample
from rpp3d.transforms.fields import a_function, optional, read_roles
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Intensity, Step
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
    """Replaces each voxel x of the images by `function(x, **parameters)`, within the fused pass.

    The function is traced when the step is made, and compiled for the batch's device. It may use
    operators, NumPy's usual ufuncs, `np.where`, `np.clip`, `np.round` and `np.nan_to_num`. Each
    further keyword is a random parameter, which the function gets by that name. `p`, `p_channel`,
    `per_channel` and `keys` are those of every intensity step.

    >>> step = Pointwise(lambda x, level: np.where(x > level, x, 0), level=(0.2, 0.8))
    >>> rpp3d.Pipeline([step])(np.array([[[0.1, 1]]], np.float32)).tolist()
    [[[0.0, 1.0]]]
    """

    function: Callable[..., Any] = setting(a_function)
    parameters: Mapping[str, Random] = setting(_parameters, kw_only=True)
    _holds_code = True

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        p: float = 1,
        p_channel: float = 1,
        per_channel: bool = False,
        keys: Sequence[str] | None = None,
        **parameters: Any,
    ) -> None:
        if isinstance(parameters.get("parameters"), Mapping):  # from `dataclasses.replace`
            parameters = {**parameters.pop("parameters"), **parameters}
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


class Apply(Step):
    """Calls `function(sample, rng)` for each sample, with probability `p`.

    `sample` is a dict of all the sample's keys, on its device, and `rng` a NumPy Generator that
    follows from the sample's key and the step. The function returns a dict of the keys that it
    changes or adds, and `adds` gives the roles of the new ones. Sizes stay, as do the channels of
    images; labels and maps may change their channels and dtype.

    >>> step = Apply(lambda s, rng: {"mask": s["image"] > 0}, adds={"mask": "label"})
    >>> rpp3d.Pipeline([step])({"image": np.array([[[[-1.0, 2]]]])})["mask"].tolist()
    [[[[False, True]]]]
    """

    function: Callable[[dict[str, Any], "np.random.Generator"], Mapping[str, Any]] = setting(
        a_function
    )
    adds: Mapping[str, str | None] | None = setting(
        optional(read_roles), default=None, kw_only=True
    )
    p: float = setting(PROBABILITY, default=1, kw_only=True)
    _holds_code = _is_by_sample = True

    @property
    def _chance(self) -> float:
        return self.p

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        return {"seed": rng.integers(2**53)}

    def _lower(self) -> SampleCallOp:
        adds = {key: ROLES[role] if role else None for key, role in (self.adds or {}).items()}
        return SampleCallOp(function=self.function, adds=adds)
