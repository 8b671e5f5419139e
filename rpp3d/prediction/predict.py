"""A model's answer for a whole volume, blended from its answers for windows."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypedDict, TypeVar, Unpack, get_args, overload

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.dynamo import graph_break
from rpp3d.arrays.types import Array, ArrayT, Blend
from rpp3d.arrays.volume import Volume
from rpp3d.errors import ArgumentError, ArgumentTypeError, within
from rpp3d.geometry.anatomy import (
    resolve_anatomy,
)
from rpp3d.geometry.parameters import (
    ArrayLike,
    boolean,
    check_choice,
    host_array,
    integer,
)
from rpp3d.geometry.window import Triple, triple
from rpp3d.io.formats import PathLike
from rpp3d.io.source import Source
from rpp3d.kernels.elements import arithmetic_type
from rpp3d.memory import MEMORY_BYTES
from rpp3d.ops.flip import read_mirror
from rpp3d.ops.mirror_average import mirror_average, read_answer
from rpp3d.prediction.inputs import Input, Windows, open_input
from rpp3d.prediction.outputs import Output, Wanted, open_output
from rpp3d.prediction.slab import Slab
from rpp3d.prediction.sweep import Sweep, plan_sweep

# What a slab may take. Smaller tiles cost more windows, so a volume that is in memory gets more.
STREAMED_BYTES, RESIDENT_BYTES = min(1 << 30, MEMORY_BYTES // 8), min(8 << 30, MEMORY_BYTES // 4)

Answers = Iterator[tuple[Windows, Batch]]


class Sliceable(Protocol):
    """An array that need not be in memory, such as one of Zarr or HDF5."""

    @property
    def shape(self) -> Any: ...

    @property
    def dtype(self) -> Any: ...

    def __getitem__(self, index: Any, /) -> Any: ...


class _Options(TypedDict, total=False):
    overlap: ArrayLike
    blend: Blend
    mirror_axes: str | ArrayLike
    batch_size: int
    argmax: bool


OutT = TypeVar("OutT", bound=Array | Volume | Sliceable)


@overload
def predict(
    fn: Callable[[Any], Array],
    x: Volume | PathLike | Source,
    size: ArrayLike,
    *,
    out: None = ...,
    **options: Unpack[_Options],
) -> Volume: ...
@overload
def predict(
    fn: Callable[[Any], ArrayT],
    x: Array,
    size: ArrayLike,
    *,
    out: None = ...,
    **options: Unpack[_Options],
) -> ArrayT: ...
@overload
def predict(
    fn: Callable[[Any], ArrayT],
    x: Sliceable,
    size: ArrayLike,
    *,
    out: None = ...,
    **options: Unpack[_Options],
) -> ArrayT | Volume: ...
@overload
def predict(
    fn: Callable[[Any], Array],
    x: Array | Volume | PathLike | Sliceable,
    size: ArrayLike,
    *,
    out: PathLike,
    **options: Unpack[_Options],
) -> Source: ...
@overload
def predict(
    fn: Callable[[Any], Array],
    x: Array | Volume | PathLike | Sliceable,
    size: ArrayLike,
    *,
    out: OutT,
    **options: Unpack[_Options],
) -> OutT: ...
@graph_break
def predict(
    fn: Callable[[Any], Array],
    x: Array | Volume | PathLike | Sliceable,
    size: ArrayLike,
    *,
    overlap: ArrayLike = 0.5,
    blend: Blend = "gaussian",
    mirror_axes: str | ArrayLike = "",
    batch_size: int = 1,
    argmax: bool = False,
    out: Array | Volume | PathLike | Sliceable | None = None,
) -> Array | Volume | Source | Sliceable:
    """Slides a window over one sample, calls a model on batches of windows, and blends its answers.

    Windows lie ⌊size · (1 − overlap)⌋ apart, and the last on each axis is flush with its end. An
    axis that is shorter than the window gets zeros on both sides. These are the windows of MONAI's
    `sliding_window_inference`. Only a slab of windows is held at a time, so `x` and `out` may be
    larger than memory.

    The answers are blended on their own device, in float32, or in float64 if they are that and
    there are no mirrors. They are taken as scores, and so is an integer: beyond 2²⁴ it is rounded,
    and an `out` of integers saturates. Instance ids cannot be blended.

    Without `out`, the result is (K, D, H, W), of the framework and device of the answers. It is a
    Volume if `x` has an affine, and with `argmax` that Volume is a label.

    Args:
        fn: The model. It takes (N, C, *size) and gives (N, K, *size), in any framework and on any
            device. Run a PyTorch model under `torch.no_grad()`.
        x: One sample. From an array (C, D, H, W) or (D, H, W), or a Volume, `fn` gets arrays of the
            same framework, device and dtype. It gets NumPy arrays from a path, from what `io.open`
            gives, and from any object with `shape`, `dtype` and slicing, such as an open Zarr or
            HDF5 array. Those are read a slab at a time, except that a file which can only be
            decoded whole, such as a .nii.gz, is read once and held in memory.
        size: The size of the window, as one integer or three. (1, H, W) runs a model on slices.
        overlap: The part of a window that its neighbour shares, from 0 to below 1, as one number or
            three.
        blend: "gaussian" or "mean", as for a `Stitcher`.
        mirror_axes: The axes to average over, as for `mirror_average`. They may be "LR", "AP" and
            "SI" if `x` has an affine. To exchange the channels for left and right under a mirror,
            leave this empty, and let `fn` call `mirror_average` with `swap_channels`.
        batch_size: The number of windows in each call of `fn`. The last call may have fewer.
        argmax: Whether to give one channel with the highest class, as `resize` does.
        out: Where to write the result. An array, either like the answers or on the host, is
            returned, and so is an object with `shape` and `dtype` whose slices can be assigned
            NumPy arrays. Either is (K, D, H, W), or (D, H, W) for one channel, and has any dtype
            that holds the classes, or any float dtype for float answers. A path that ends in .zarr
            makes a new OME-Zarr image with the affine of `x`, which is returned as `io.open` gives
            it.

    >>> def model(batch):  # gives the scores of two classes
    ...     return np.concatenate([2 - batch, batch], axis=1)
    >>> x = np.float32([[[0, 1, 2, 3, 4]]])
    >>> rpp3d.predict(model, x, (1, 1, 2), argmax=True).tolist()
    [[[[0, 0, 1, 1, 1]]]]
    """
    if not callable(fn):
        raise ArgumentTypeError(f"fn is a {type(fn).__name__}; expected a function of a batch")
    window, batch_size = triple(size, "size", 1), integer(batch_size, "batch_size", 1)
    stride, argmax = _stride(window, overlap), boolean(argmax, "argmax")
    check_choice(blend, "blend", get_args(Blend))
    source = open_input(x)
    mirrors = _mirrors(mirror_axes, source)

    def answers(sweep: Sweep) -> Answers:
        windows = sweep.windows()
        while some := list(itertools.islice(windows, batch_size)):
            yield some, _answer(fn, source.patches(sweep, some), mirrors)

    with contextlib.ExitStack() as stack:
        output = open_output(out, x, source, stack)
        # Tiles depend on the channels of the answer, so the first batch comes before them.
        whole = plan_sweep(triple(source.shape, "x", 1), window, stride, source.lies_in_planes)
        stream = answers(guess := _tiled(whole, source, output, None))
        first = [next(stream)]
        output.begin(wanted := Wanted(first[0][1].spec, source.shape, argmax))
        sweep = _tiled(whole, source, output, wanted)
        stream = itertools.chain(iter(first), stream) if sweep == guess else answers(sweep)
        del first  # the chain lets go of it once it is used
        _blend(sweep, stream, wanted, blend, output)
    return output.value()


def _stride(size: Triple, overlap: Any) -> Triple:
    parts = host_array(overlap, "overlap")
    if parts.dtype.kind not in "iuf" or parts.shape not in ((), (3,)):
        raise ArgumentTypeError(f"overlap is {overlap!r}; expected a number, or one for D, H and W")
    if not ((parts >= 0) & (parts < 1)).all():
        raise ArgumentError(
            f"overlap is {overlap!r}; it is a part of the window, from 0 to below 1"
        )
    return triple(np.maximum(np.multiply(size, 1 - parts.astype(float)), 1).astype(int), "size", 1)


def _mirrors(axes: Any, source: Input) -> str:
    """Reads the axes to mirror as letters. With an affine, they may have anatomical names."""
    if source.affine is not None:
        axes = resolve_anatomy(axes, source.affine)
    with within("mirror_axes"):
        letters = read_mirror(axes, "CDHW", 1)
    if not isinstance(letters, str):
        raise ArgumentError(f"mirror_axes is {axes!r}; expected one set of axes, such as 'DHW'")
    return letters


def _answer(fn: Callable[[Any], Any], patches: Any, mirrors: str) -> Batch:
    given = as_batch(patches, "NCDHW").spec
    answer = read_answer(mirror_average(fn, patches, mirrors) if mirrors else fn(patches), given)
    if (answer.spec.shape[:, 1:] != given.shape[:, 1:]).any() or answer.spec.is_empty:
        raise ArgumentError(
            f"fn gave the shape {answer.spec.user_shape()} for windows of {given.user_shape()}; "
            "it must give one channel or more, and keep D, H and W"
        )
    return answer


def _tiled(sweep: Sweep, source: Input, output: Output, wanted: Wanted | None) -> Sweep:
    """Cuts the sweep into tiles that fit the budget. Without `wanted`, fn has one channel."""
    classes = int(wanted.answer.shape[0, 0]) if wanted else 1
    real = arithmetic_type(wanted.answer.dtype).size if wanted else 4
    written = 0 if not wanted else wanted.channels * wanted.dtype().size
    voxel = (classes + 1) * real + source.voxel_bytes + 2 * written * output.is_streamed
    budget = STREAMED_BYTES if source.is_streamed or output.is_streamed else RESIDENT_BYTES
    return sweep.within(budget // voxel, output.chunks)


def _blend(
    sweep: Sweep,
    answers: Answers,
    wanted: Wanted,
    blend: Blend,
    output: Output,
) -> None:
    """Blends the answers, and writes out each plane once no later window of its tile touches it."""
    slab: Slab | None = None
    length = sweep.shape[sweep.axis]
    for windows, answer in answers:
        wanted.check_alike(answer.spec)
        first = 0
        for layer, own in itertools.groupby(windows, lambda window: window[0]):
            if slab is None or layer.tile is not slab.tile:
                if slab:
                    output.write(sweep, slab.before(length), slab.begin)
                slab = Slab(sweep, layer.tile, blend)
            elif layer.start > slab.begin[sweep.axis]:
                output.write(sweep, slab.before(layer.start), slab.begin)
                slab.move_to(layer.start)
            starts = [start for _, start in own]
            slab.add_windows(answer.value[first : first + len(starts)], starts)
            first += len(starts)
        del answer  # frees its memory for the next call of fn
    if slab:
        output.write(sweep, slab.before(length), slab.begin)
