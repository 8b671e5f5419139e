"""Steps that hold other steps or rearrange keys, and Lambda, which pickles name here."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.program.batch_call_op import BatchCallOp
from rpp3d.program.domains import NOT_NEGATIVE, PROBABILITY
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.program.join_op import JoinOp
from rpp3d.transforms.distributions import check_weights, choose
from rpp3d.transforms.fields import a_function, each, key_names, optional, text
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import MAX_STEPS, Step

MAX_DEPTH = 100  # Python's pickle, copy and repr recurse several times for each level


def read_step(value: Any, argument: str) -> Step:
    if type(value).__module__ == "rpp3d.pipeline.pipeline":
        raise ArgumentTypeError(f"{argument} is a Pipeline; unpack it: *pipeline.steps")
    if not isinstance(value, Step):
        raise ArgumentTypeError(
            f"{argument} is {value!r}; expected a step made from rpp3d.transforms, such as "
            "RandomFlip(), or Pointwise, Apply or Lambda for a function of your own"
        )
    return value


class _Container(Step, internal=True):
    steps: Sequence[Step] = setting(each(read_step, MAX_STEPS))

    def _check(self) -> None:
        if self._count > MAX_STEPS:
            raise ArgumentError(f"there are {self._count} steps; the limit is {MAX_STEPS}")
        if self._depth > MAX_DEPTH:
            raise ArgumentError(f"steps are nested {self._depth} deep; the limit is {MAX_DEPTH}")

    def _check_by_sample(self) -> None:
        for step in self.steps:
            if isinstance(step, _Container):
                step._check_by_sample()
            elif not step._is_by_sample:
                raise ArgumentError(
                    f"{type(step).__name__} acts on a whole batch, so samples cannot choose it; "
                    "use spatial and intensity steps, or Apply"
                )

    @functools.cached_property
    def _count(self) -> int:
        """The number of steps, with itself. One that is used twice counts twice."""
        return 1 + sum(step._count if isinstance(step, _Container) else 1 for step in self.steps)

    @functools.cached_property
    def _depth(self) -> int:
        return 1 + max(step._depth if isinstance(step, _Container) else 0 for step in self.steps)

    @property
    def _children(self) -> Sequence[Step]:
        return self.steps


class OneOf(_Container):
    """With probability `p`, each sample takes one of `steps`, which then applies with its own."""

    steps: Sequence[Step] = setting(each(read_step, 256))
    weights: Sequence[float] | None = setting(optional(each(NOT_NEGATIVE)), default=None)
    p: float = setting(PROBABILITY, default=1, kw_only=True)
    _chooses = True

    def _check(self) -> None:
        super()._check()
        check_weights(self.weights, len(self.steps))
        self._check_by_sample()

    @property
    def _chance(self) -> float:
        return self.p

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        return {"choice": choose(rng.uniform(), self.weights, len(self.steps))}


class Compose(_Container):
    """With probability `p`, a sample takes all of `steps`, each of which then applies with its own.

    It is also one choice of a OneOf. Where a sample may skip it, its steps must be ones that a
    OneOf takes.

    >>> both = Compose([RandomFlip("W", p=1), Shift(10)], p=1)
    >>> rpp3d.Pipeline([both])(np.array([[[1.0, 2]]])).tolist()
    [[[12.0, 11.0]]]
    """

    p: float = setting(PROBABILITY, default=1, kw_only=True)

    def _check(self) -> None:
        super()._check()
        if self.p < 1:
            self._check_by_sample()

    @property
    def _chance(self) -> float:
        return self.p


class Join(Step):
    """Makes the key `into` from the channels of `keys`, in that order, with the first one's role.

    One key gives a copy. The others stay in the batch, and `into` may be one of them.

    >>> pipe = rpp3d.Pipeline([Join(["t2", "t1"], "image")], roles={"t1": "image", "t2": "image"})
    >>> pipe({"t1": np.full((1, 1, 1), 1), "t2": np.full((1, 1, 1), 2)})["image"].ravel().tolist()
    [2, 1]
    """

    keys: Sequence[str] = setting(key_names)
    into: str = setting(text)

    def _lower(self) -> JoinOp:
        return JoinOp(keys=tuple(self.keys), into=self.into)


class Lambda(Step):
    """Replaces each image, or the value of each of `keys`, by `function` of it.

    The function gets a 5-D batch in the pipeline's layout, which it may change, and returns one of
    the same shape on the same device. Samples of different sizes come one at a time.
    """

    function: Callable[[Any], Any] = setting(a_function)
    keys: Sequence[str] | None = setting(optional(each(text)), default=None, kw_only=True)
    _holds_code = True

    @property
    def _is_random(self) -> bool:
        return True  # for all that is known of the function

    def _lower(self) -> BatchCallOp:
        return BatchCallOp(function=self.function, keys=tuple(self.keys) if self.keys else None)
