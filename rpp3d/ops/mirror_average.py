"""Test-time augmentation by mirroring."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, overload

from rpp3d.arrays.batch import Batch, as_batch, is_empty_list
from rpp3d.arrays.dynamo import graph_break
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import empty_result, result
from rpp3d.arrays.spec import Spec
from rpp3d.arrays.types import Array, Arrays
from rpp3d.arrays.volume import Volume
from rpp3d.errors import ArgumentError, ArgumentTypeError, BoundsError
from rpp3d.geometry.anatomy import (
    anatomical_letters,
    resolve_anatomy,
)
from rpp3d.geometry.layouts import SPATIAL, Layout
from rpp3d.geometry.parameters import ArrayLike, integers
from rpp3d.kernels.copy.gather import gather
from rpp3d.kernels.elements import FLOAT32
from rpp3d.kernels.pointwise.accumulate import Channels, accumulate
from rpp3d.ops.flip import flip, read_mirror

GivenT = TypeVar("GivenT", bound=Array | Sequence[Array])
AnswerT = TypeVar("AnswerT", bound=Array | Sequence[Array])
Swaps = dict[str, list[list[int]]]


@overload
def mirror_average(
    fn: Callable[[Any], Array],
    x: Volume,
    axes: str | ArrayLike = ...,
    *,
    swap_channels: Mapping[str, ArrayLike] | None = ...,
    layout: Layout = ...,
    out: Array | None = ...,
) -> Volume: ...
@overload
def mirror_average(
    fn: Callable[[GivenT], AnswerT],
    x: GivenT,
    axes: str | ArrayLike = ...,
    *,
    swap_channels: Mapping[str, ArrayLike] | None = ...,
    layout: Layout = ...,
    out: Array | Sequence[Array] | None = ...,
) -> AnswerT: ...
@graph_break
def mirror_average(
    fn: Callable[[Any], Array | Sequence[Array]],
    x: Array | Sequence[Array] | Volume,
    axes: str | ArrayLike = "DHW",
    *,
    swap_channels: Mapping[str, ArrayLike] | None = None,
    layout: Layout = "NCDHW",
    out: Array | Sequence[Array] | None = None,
) -> Arrays:
    """Averages a model's answers over the mirror images of `x`, as test-time augmentation.

    The result is the float32 mean of `flip(fn(flip(x, m)), m)` over every subset m of `axes`.

    Args:
        fn: The model. It returns a batch for a batch and a list for a list, in the same layout. It
            may change the channels, size, dtype and device, alike for every mirror. Run a PyTorch
            model under `torch.no_grad()`.
        x: An array, a list of arrays, or one Volume. Of a Volume, `fn` gets the data, and the
            result has the same affine.
        axes: The axes to mirror, in any form that `flip` takes, but one set for all samples.
        swap_channels: For an axis, the pairs of the answer's channels that trade places when it
            is mirrored. {"W": [(1, 2)]} would suit classes for the left and the right kidney.
        layout, out: As for all functions; see `help(rpp3d)`.

    >>> def model(batch):
    ...     return np.concatenate([batch, 2 * batch, 4 * batch], axis=1)
    >>> x = np.ones((1, 1, 1, 1, 1), np.float32)
    >>> rpp3d.mirror_average(model, x, "W", swap_channels={"W": [(1, 2)]}).ravel().tolist()
    [1.0, 3.0, 3.0]
    """
    if isinstance(x, Volume):
        axes, along = resolve_anatomy(axes, x.affine), anatomical_letters(x.affine)
        if isinstance(swap_channels, Mapping):
            swap_channels = {along.get(key, key): pairs for key, pairs in swap_channels.items()}
        mean: Any = mirror_average(
            fn, x.data, axes, swap_channels=swap_channels, layout=layout, out=out
        )
        return Volume(mean, x.affine)
    if not callable(fn):
        raise ArgumentTypeError(f"fn is a {type(fn).__name__}; expected a function of an array")
    swaps = _read_swaps(swap_channels)
    if is_empty_list(x):
        return empty_result(out, layout)
    given = as_batch(x, layout).spec
    letters = read_mirror(axes, given.letters, given.count)
    if not isinstance(letters, str):
        raise ArgumentError("axes has a row for each sample; expected one set, such as 'DHW'")
    mirrors = ["".join(m) for m in itertools.product(*(("", letter) for letter in letters))]

    total: Batch | None = None
    for mirror in mirrors:
        answer = read_answer(fn(flip(x, mirror, layout=layout)), given)
        if total is None:
            _check_swaps(swaps, answer.spec)
            # `out` is written last, since it may be x or fn's own buffer, and fn may fail.
            dst = result(answer, out, dtype=FLOAT32)
            total = dst if out is None else result(answer, None, dtype=FLOAT32)
        else:
            _check_alike(answer.spec, total.spec, mirror)
        channels = _channel_order(swaps, mirror, int(answer.spec.shape[0, 0]))
        share = 1 / len(mirrors)
        accumulate(answer, total, add=bool(mirror), share=share, mirror=mirror, channels=channels)
        del answer  # frees its memory for the next call of fn
    if total is not None and total is not dst:
        gather(total, dst)
    return dst.value


def _read_swaps(swap_channels: Any) -> Swaps:
    if swap_channels is None:
        return {}
    if not isinstance(swap_channels, Mapping):
        raise ArgumentTypeError(
            f"swap_channels is {swap_channels!r}; expected a mapping from an axis to pairs of "
            "channels, such as {'W': [(1, 2)]}"
        )
    swaps = {}
    for letter, value in swap_channels.items():
        if letter not in tuple(SPATIAL):
            raise ArgumentError(f"swap_channels has the key {letter!r}; expected 'D', 'H' or 'W'")
        argument = f"swap_channels[{letter!r}]"
        pairs = integers(value, argument, 0)
        if pairs.size and (pairs.shape[1:] != (2,) or len(set(pairs.flat)) != pairs.size):
            raise ArgumentError(
                f"{argument} is {pairs.tolist()}; expected pairs that name each channel at most "
                "once, such as [(1, 2), (3, 4)]"
            )
        if pairs.size:
            swaps[letter] = pairs.tolist()
    return swaps


def _check_swaps(swaps: Swaps, answer: Spec) -> None:
    channels = answer.shape[:, 0]
    for letter, pairs in swaps.items():
        if (channels != channels[0]).any():
            raise ArgumentError("swap_channels needs fn to give all samples as many channels")
        if (highest := max(map(max, pairs))) >= channels[0]:
            raise BoundsError(
                f"swap_channels[{letter!r}] names channel {highest}, and fn(x) has {channels[0]} "
                "channels, counted from 0"
            )


def _channel_order(swaps: Swaps, mirror: str, count: int) -> Channels:
    pairs = [pair for letter in mirror for pair in swaps.get(letter, ())]
    order = list(range(count)) if pairs else []
    for one, other in pairs:
        order[one], order[other] = order[other], order[one]
    return tuple(order)


def read_answer(value: Any, given: Spec) -> Batch:
    """Views what a model gave for a batch, which must have as many samples."""
    if getattr(value, "requires_grad", False):
        raise ArgumentError(
            "fn(x) requires grad, and rpp3d has no gradients; run the model under torch.no_grad()"
        )
    is_several = type(value) in (list, tuple)
    if is_several == given.is_list and not is_empty_list(value):
        answer = as_batch(value, given.layout, "fn(x)")
        if (answer.spec.rank == 5, answer.spec.count) == (given.rank == 5, given.count):
            return answer
    expected = "one sample or volume"
    if given.is_list or given.rank == 5:
        expected = f"a {'list' if given.is_list else '5-D batch'} of {given.count} samples"
    got = f"has shape {tuple(value.shape)}" if hasattr(value, "shape") else None
    if is_several and not given.is_list:
        expected += ". Of a model with several outputs, pass one: lambda x: model(x)[0]"
    raise ArgumentError(
        f"fn(x) {got or f'is a {type(value).__name__}'}; like x, it must be {expected}"
    )


def _check_alike(answer: Spec, first: Spec, mirror: str) -> None:
    wrong = (answer.shape != first.shape).any(axis=1)
    if answer.allocator is not first.allocator or wrong.any():
        now, before = (
            f"a {spec.allocator.framework} array of {spec.user_shape(int(wrong.argmax()))} "
            f"on {spec.allocator.device}"
            for spec in (answer, first)
        )
        raise ArgumentError(
            f"fn gave {now} for the mirror {mirror!r}, and {before} for x; they must agree"
        )


def sample_calls(allocator: MetaAllocator) -> None:
    for count in (2, 64):  # the jobs travel in two ways
        mirror_average(lambda x: x, allocator.array((count, 2, 8, 8, 32), "float32"), "W")
