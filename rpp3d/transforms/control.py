"""Steps that hold other steps, or the user's own code."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.program.call_ops import BatchCallOp
from rpp3d.program.domains import NOT_NEGATIVE, PROBABILITY
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.transforms.distributions import check_weights, choose
from rpp3d.transforms.fields import each, optional, text
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import MAX_STEPS, Step


def read_step(value: Any, argument: str) -> Step:
    if type(value).__module__ == "rpp3d.pipeline.pipeline":
        raise ArgumentTypeError(f"{argument} is a Pipeline; unpack it: *pipeline.steps")
    if not isinstance(value, Step):
        raise ArgumentTypeError(
            f"{argument} is {value!r}; expected a step made from rpp3d.transforms, such as "
            "RandomFlip(), or Lambda(function) for a function of your own"
        )
    return value


class OneOf(Step):
    """With probability `p`, each sample takes one of `steps`, which then applies with its own."""

    steps: Sequence[Step] = setting(each(read_step, 256))
    weights: Sequence[float] | None = setting(optional(each(NOT_NEGATIVE)), default=None)
    p: float = setting(PROBABILITY, default=1, kw_only=True)
    _chooses = _is_by_sample = True

    def _check(self) -> None:
        check_weights(self.weights, len(self.steps))
        for step in self.steps:
            if not step._is_by_sample:
                raise ArgumentError(
                    f"{type(step).__name__} acts on a whole batch, so samples cannot choose it; "
                    "use spatial and intensity steps"
                )
        if self._count > MAX_STEPS:
            raise ArgumentError(f"there are {self._count} steps; the limit is {MAX_STEPS}")

    @functools.cached_property
    def _count(self) -> int:
        """Of the steps, with itself. One that is used twice counts twice."""
        return 1 + sum(step._count if isinstance(step, OneOf) else 1 for step in self.steps)

    @property
    def _chance(self) -> float:
        return self.p

    @property
    def _children(self) -> Sequence[Step]:
        return self.steps

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        return {"choice": choose(rng.uniform(), self.weights, len(self.steps))}


def _function(value: Any, argument: str) -> Any:
    if not callable(value):
        raise ArgumentTypeError(f"{argument} is {value!r}; expected a function")
    return value


class Lambda(Step):
    """Replaces each image, or the value of each of `keys`, by `function` of it.

    The function gets a 5-D batch in the pipeline's layout, which it may change, and returns one of
    the same shape on the same device. Samples of different sizes come one at a time.
    """

    function: Callable[[Any], Any] = setting(_function)
    keys: Sequence[str] | None = setting(optional(each(text)), default=None, kw_only=True)

    def _lower(self) -> BatchCallOp:
        return BatchCallOp(function=self.function, keys=tuple(self.keys) if self.keys else None)
