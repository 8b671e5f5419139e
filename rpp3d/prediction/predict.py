"""A model's answer for a whole volume, blended from its answers for windows."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.dynamo import graph_break
from rpp3d.errors import ArgumentError, ArgumentTypeError, within
from rpp3d.geometry.anatomy import ANATOMICAL, anatomical_names, orientation
from rpp3d.geometry.layouts import SPATIAL
from rpp3d.geometry.parameters import host_array, integer
from rpp3d.geometry.window import Triple, triple
from rpp3d.kernels.elements import arithmetic_type
from rpp3d.memory import MEMORY_BYTES
from rpp3d.ops.flip import read_mirror
from rpp3d.ops.mirror_average import mirror_average, read_answer
from rpp3d.prediction.inputs import Input, Windows, open_input
from rpp3d.prediction.outputs import Output, Wanted, open_output
from rpp3d.prediction.slab import Slab
from rpp3d.prediction.sweep import Sweep, plan_sweep
from rpp3d.transforms import fields

# What a slab may take. Smaller tiles cost more windows, so a volume that is in memory gets more.
STREAMED_BYTES, RESIDENT_BYTES = min(1 << 30, MEMORY_BYTES // 8), min(8 << 30, MEMORY_BYTES // 4)

Answers = Iterator[tuple[Windows, Batch]]


@graph_break
def predict(
    fn: Callable[[Any], Any],
    x: Any,
    size: Any,
    *,
    overlap: Any = 0.5,
    blend: Literal["mean", "gaussian"] = "gaussian",
    mirror_axes: Any = "",
    batch_size: int = 1,
    argmax: bool = False,
    out: Any = None,
) -> Any:
    """Slides a window of `size` over one sample, and blends what `fn` gives for each position.

    `x` is an array (C, D, H, W), a Volume, a path, or an object with shape, dtype and slicing.
    `fn` gets batches (N, C, *size) of up to `batch_size` windows, as arrays like x or else as
    NumPy's, and gives (N, K, *size) on any device. Neighbours share the part `overlap` of a window,
    and are blended as by a `Stitcher`. `mirror_axes` averages over mirrors, as `mirror_average`.

    The result is float32 (K, D, H, W), or with `argmax` one channel of classes. It lies where fn's
    answers do, and is a Volume for a Volume or a path. `out` is an array, an object whose slices
    can be assigned, or the path of a new OME-Zarr. Only a slab of windows is held at a time, so
    `x` and `out` may be larger than memory.

    >>> def model(batch):
    ...     return np.concatenate([2 - batch, batch], axis=1)
    >>> x = np.arange(5.0).reshape(1, 1, 1, 5)
    >>> rpp3d.predict(model, x, (1, 1, 2), argmax=True).tolist()
    [[[[0, 0, 1, 1, 1]]]]
    """
    if not callable(fn):
        raise ArgumentTypeError(f"fn is a {type(fn).__name__}; expected a function of a batch")
    window, batch_size = triple(size, "size", 1), integer(batch_size, "batch_size", 1)
    stride, argmax = _stride(window, overlap), fields.flag(argmax, "argmax")
    fields.one_of(("mean", "gaussian"))(blend, "blend")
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
    """The letters of the axes to mirror, which may be named by their anatomy if x has an affine."""
    if source.affine is not None and (names := anatomical_names(axes)):
        order = orientation(source.affine)
        axes = "".join(SPATIAL[order[ANATOMICAL.index(name)]] for name in names)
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
    """The sweep in tiles that fit the budget. Without `wanted`, fn is taken to give one channel."""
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
    blend: Literal["mean", "gaussian"],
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
