"""Steps that hold other steps or join keys. Lambda is here because released pickles say so."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from rpp3d.arrays.types import Array
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.program.batch_call_op import BatchCallOp
from rpp3d.program.domains import NOT_NEGATIVE
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.program.join_op import JoinOp
from rpp3d.transforms.distributions import check_weights, choose
from rpp3d.transforms.fields import a_function, each, key_names, optional, text
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import MAX_STEPS, Occasional, Step
from rpp3d.transforms.types import NumberList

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


class _Container(Occasional, internal=True):
    """A step that holds other steps."""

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
        """Counts the steps, including this one. A step that is used twice counts twice."""
        return 1 + sum(step._count if isinstance(step, _Container) else 1 for step in self.steps)

    @functools.cached_property
    def _depth(self) -> int:
        return 1 + max(step._depth if isinstance(step, _Container) else 0 for step in self.steps)

    @property
    def _children(self) -> Sequence[Step]:
        return self.steps


class OneOf(_Container):
    """Applies one of several steps, which each sample chooses for itself.

    Args:
        steps: The steps to choose from. The chosen one then applies with its own `p`. These act on
            a whole batch, and so cannot be among them: `RemapLabels`, `Regions`, `OneHot`,
            `MaskImage`, `DeepSupervision`, `Join` and `Lambda`.
        weights: How likely each step is, in any scale. By default all are equally likely.
        p: The probability that a sample takes any of them.

    >>> pipe = rpp3d.Pipeline([T.OneOf([T.Shift(1), T.Shift(-1)])], seed=0)
    >>> pipe(np.zeros((6, 1, 1, 1, 1), np.float32)).ravel().tolist()
    [-1.0, 1.0, 1.0, -1.0, 1.0, -1.0]
    """

    steps: Sequence[Step] = setting(each(read_step, 256))
    weights: NumberList | None = setting(optional(each(NOT_NEGATIVE)), default=None)
    _chooses = True

    def _check(self) -> None:
        super()._check()
        check_weights(self.weights, len(self.steps))
        self._check_by_sample()

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        return {"choice": choose(rng.uniform(), self.weights, len(self.steps))}


class Compose(_Container):
    """Groups several steps, so that they share a probability or are one choice of a `OneOf`.

    Args:
        steps: The steps in order. Each still applies with its own `p`. If a sample can skip the
            group, they must be steps that `OneOf` accepts.
        p: The probability that a sample takes the group.

    >>> both = T.Compose([T.RandomFlip("W", p=1), T.Shift(10)], p=0.5)
    >>> x = np.tile(np.array([1, 2], np.float32), (4, 1, 1, 1, 1))
    >>> rpp3d.Pipeline([both], seed=0)(x).reshape(4, 2).tolist()
    [[1.0, 2.0], [1.0, 2.0], [12.0, 11.0], [12.0, 11.0]]
    """

    def _check(self) -> None:
        super()._check()
        if self.p < 1:
            self._check_by_sample()


class Join(Step):
    """Joins the channels of several volumes into one, or copies a volume under a new key.

    The result has the role of the first key, and a dtype that can hold all the parts. The parts
    stay in the batch.

    Args:
        keys: The keys whose channels are joined, in this order. One key gives a copy.
        into: The key of the result. It may be one of `keys`.

    >>> roles = {"t1": "image", "t2": "image"}
    >>> batch = {"t1": np.full((1, 1, 1), 1, np.float32), "t2": np.full((1, 1, 1), 2, np.float32)}
    >>> rpp3d.Pipeline([T.Join(["t2", "t1"], "image")], roles=roles)(batch)["image"].tolist()
    [[[[2.0]]], [[[1.0]]]]
    """

    keys: Sequence[str] = setting(key_names)
    into: str = setting(text)

    def _lower(self) -> JoinOp:
        return JoinOp(keys=tuple(self.keys), into=self.into)


class Lambda(Step):
    """Replaces each image by `function` of it, with one call for the whole batch.

    The pipeline's seed does not reach the function. For random changes, use `Apply`.

    Args:
        function: It gets a 5-D batch in the pipeline's layout, which it may change. It returns one
            of the same shape, framework and device. Samples of different sizes come one at a time.
        keys: The key of the volume to replace, or a list of keys. By default they are all the
            images.

    >>> step = T.Lambda(lambda batch: np.cumsum(batch, axis=-1))
    >>> rpp3d.Pipeline([step])(np.array([[[1, 2, 3]]], np.float32)).tolist()
    [[[1.0, 3.0, 6.0]]]
    """

    function: Callable[[Any], Array] = setting(a_function)
    keys: Sequence[str] | None = setting(optional(key_names), default=None, kw_only=True)
    _holds_code = True

    @property
    def _is_random(self) -> bool:
        return True  # for all that is known of the function

    def _lower(self) -> BatchCallOp:
        return BatchCallOp(function=self.function, keys=tuple(self.keys) if self.keys else None)
