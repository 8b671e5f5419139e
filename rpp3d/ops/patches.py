"""Cutting a sample into patches, and blending patches into a sample."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar, get_args

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch, is_empty_list
from rpp3d.arrays.dynamo import graph_break
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import result
from rpp3d.arrays.spec import Spec, cached_on_spec, check_limits, with_channels
from rpp3d.arrays.types import Array, ArrayT, Blend, Border, Number
from rpp3d.errors import ArgumentError, ArgumentTypeError, BoundsError
from rpp3d.geometry.dtypes import DTypeLike, as_dtype
from rpp3d.geometry.layouts import Layout, check_layout
from rpp3d.geometry.parameters import ArrayLike, Ints, check_choice, integers
from rpp3d.geometry.window import triple
from rpp3d.kernels.copy.aligned import write_out
from rpp3d.kernels.copy.gather import BORDERS, Padding, copy_if_overlapping, gather
from rpp3d.kernels.elements import arithmetic_type, fill_pattern
from rpp3d.kernels.pointwise.accumulate import accumulate, blend

if (
    TYPE_CHECKING
):  # Type checkers bring this module. Python's own TypeVar has no default until 3.13.
    import typing_extensions

    PatchT = typing_extensions.TypeVar("PatchT", bound=Array, default=Any)
else:
    PatchT = TypeVar("PatchT")


@graph_break
def extract_patches(
    x: ArrayT | Sequence[ArrayT],
    starts: ArrayLike,
    size: ArrayLike,
    *,
    border: Border = "constant",
    fill: Number = 0,
    layout: Layout = "NCDHW",
    out: Array | None = None,
) -> ArrayT:
    """Cuts patches from one sample, bit for bit, and returns them as a batch.

    A patch may reach outside the volume on either side. A bare volume gives patches of one channel.

    Args:
        x: One sample or bare volume, or a batch or list that holds just one. Of a Volume, pass its
            `data`.
        starts: The first voxel of each patch, as (P, 3) integers such as `Window.starts` gives.
        size: The size of a patch, as one integer or three.
        border, fill, layout, out: As for all functions; see `help(rpp3d)`.

    >>> x = np.float32([[[1, 2, 3]]])
    >>> rpp3d.extract_patches(x, [(0, 0, 0), (0, 0, 2)], (1, 1, 2)).reshape(2, 2).tolist()
    [[1.0, 2.0], [3.0, 0.0]]
    """
    src = None if is_empty_list(x) else as_batch(x, layout)
    if src is None or src.spec.count != 1:
        raise ArgumentError(
            f"x has {src.spec.count if src else 0} samples; patches come from one, so pass x[n] "
            "for each in turn"
        )
    if src.spec.is_list:
        src = as_batch(src.value[0], layout)
    origins, box = _read_starts(starts), np.array([triple(size, "size", 1)])
    check_choice(border, "border", BORDERS)
    padding = Padding(border, fill_pattern(fill, src.spec.dtype))
    channels, extent = src.spec.shape[:, 0], src.spec.shape[:, 1:]
    if border != "constant" and not extent.all():
        raise ArgumentError(f"x has no voxels for border={border!r} to repeat; use 'constant'")
    dst = result(_repeat(src, len(origins)), out, with_channels(channels, box))
    if dst.spec.is_empty:
        return dst.value
    if out is not None:
        src = copy_if_overlapping(src, dst)
    inside = origins.min() >= 0 and (origins + box <= extent).all()
    gather(
        _repeat(src, len(origins)),
        dst,
        shift=with_channels(0, origins),
        shifted="DHW",
        padding=None if inside else padding,
    )
    return dst.value


class Stitcher(Generic[PatchT]):
    """Blends patches into one sample.

    Each voxel becomes the mean of the patches that cover it, or 0 if none does. Where they all
    agree, it has exactly their value. The first patches fix the framework, the device and the
    number of channels.

    A Stitcher holds one float for each element, and one more for each voxel. Use it from one
    thread and one stream at a time. To a type checker, `Stitcher[torch.Tensor]` gives tensors.

    Args:
        shape: The size of the volume, as one integer or three.
        size: The size of a patch, as one integer or three.
        blend: "mean" weighs all voxels of a patch alike. "gaussian" weighs them by a Gaussian
            about (size − 1) / 2, with σ = size / 8.
        layout: The layout of the patches and of the result.

    >>> stitcher = rpp3d.Stitcher((1, 1, 4), (1, 1, 2))
    >>> stitcher.add(np.float32([[[2, 2]]]), (0, 0, 0))
    >>> stitcher.add(np.float32([[[4, 4]]]), (0, 0, 1))
    >>> stitcher.result().tolist()
    [[[2.0, 3.0, 4.0, 0.0]]]
    """

    @graph_break
    def __init__(
        self,
        shape: ArrayLike,
        size: ArrayLike,
        *,
        blend: Blend = "mean",
        layout: Layout = "NCDHW",
    ) -> None:
        check_layout(layout)
        check_choice(blend, "blend", get_args(Blend))
        self._shape, self._size = triple(shape, "shape", 1), triple(size, "size", 1)
        self._gaussian, self._layout = blend == "gaussian", layout
        self._state: tuple[Batch, Batch] | None = None  # the mean, and the summed weights

    @graph_break
    def add(self, patches: PatchT | Sequence[PatchT], starts: ArrayLike) -> None:
        """Blends in some patches, which may overlap each other.

        Patches are folded in one after another, with a launch each and no atomics. So the same
        patches in the same order give the same bits, however they are grouped into calls.

        Args:
            patches: A batch or a list of patches, or a single one.
            starts: The first voxel of each patch in the volume: (P, 3), or (3,) for a single one.
                What sticks out of the volume is dropped, and a patch that misses it is an error.
        """
        origins = _read_starts(starts)
        batch = None if is_empty_list(patches) else as_batch(patches, self._layout, "patches")
        count = batch.spec.count if batch else 0
        if len(origins) != count:
            is_one = batch is not None and batch.spec.rank == 4 and not batch.spec.is_list
            why = ", since four axes are one patch with its channels" * is_one
            raise ArgumentError(
                f"starts has {len(origins)} rows, and patches holds {count}{why}; "
                f"pass a batch ({self._layout}) or a list, with a start for each patch"
            )
        if batch is None or not count:
            return
        self._check(batch.spec, origins)
        if self._state is None:
            self._state = self._begin(batch)
        if not batch.spec.is_empty:
            blend(batch, origins, *self._state, self._gaussian)

    @graph_break
    def result(self, *, dtype: DTypeLike | None = None, out: PatchT | None = None) -> PatchT:
        """Returns a copy of the blend so far. More patches may follow.

        The result is a sample, or a bare volume if the patches were bare volumes.

        Args:
            dtype: The dtype of the result. By default it is float32, or float64 if the first
                patches were.
            out: As for all functions; see `help(rpp3d)`.
        """
        if self._state is None:
            raise ArgumentError("the Stitcher has no patches yet; call add() before result()")
        mean = self._state[0]
        dst = result(mean, out, dtype=None if dtype is None else as_dtype(dtype))
        if dst.spec.dtype == mean.spec.dtype:
            gather(mean, dst)
        else:
            write_out(accumulate, mean, dst)
        return dst.value

    def _check(self, spec: Spec, origins: Ints) -> None:
        first = self._state[0].spec if self._state else spec
        if spec.allocator is not first.allocator:
            raise ArgumentTypeError(
                f"patches are {spec.allocator.framework} arrays on {spec.allocator.device}; like "
                f"the first, they must be {first.allocator.framework} arrays on "
                f"{first.allocator.device}"
            )
        expected = [int(first.shape[0, 0]), *self._size]
        for row, shape in enumerate(spec.shape.tolist()):
            if shape != expected:
                raise ArgumentError(
                    f"patches{f'[{row}]' * spec.is_list} has shape {spec.user_shape(row)}; "
                    f"expected {spec.letters} with C = {expected[0]} and the size {self._size}"
                )
        outside = (origins >= self._shape) | (origins + self._size <= 0)
        if outside.any():
            row = int(outside.any(axis=1).argmax())
            raise BoundsError(
                f"starts[{row}] is {tuple(origins[row].tolist())}, where a patch of {self._size} "
                f"misses the volume of {self._shape}; starts run D, H, W"
            )

    def _begin(self, patches: Batch) -> tuple[Batch, Batch]:
        like = Batch(one_sample(patches.spec), 0, None, None)
        dtype, volume = arithmetic_type(like.spec.dtype), np.array([self._shape])
        mean = result(like, None, with_channels(like.spec.shape[:, 0], volume), dtype)
        weights = result(like, None, with_channels(1, volume), dtype)
        for batch in (mean, weights):  # padding nothing gives zeros
            gather(batch.narrow(None, np.zeros((1, 4), np.int64)), batch, padding=Padding())
        return mean, weights


def _read_starts(starts: Any) -> Ints:
    origins = integers(starts, "starts")
    if origins.shape not in ((0,), (3,)) and origins.shape[1:] != (3,):
        raise ArgumentError(
            f"starts has shape {origins.shape}; expected (P, 3), with D, H and W for each patch"
        )
    return origins.reshape(-1, 3)


def _repeat(sample: Batch, count: int) -> Batch:
    """Makes a batch whose samples all lie at one address."""
    return Batch(_repeated(sample.spec, count), sample.base, None, sample.value)


@cached_on_spec
def _repeated(spec: Spec, count: int) -> Spec:
    check_limits(count, spec.shape, "starts")
    return replace(spec, count=count, step=0, rank=5)


@cached_on_spec
def one_sample(spec: Spec) -> Spec:
    """Gives the spec of a batch's first sample on its own."""
    rank = min(spec.rank, 4)
    return replace(spec, count=1, strides=spec.strides[:1], step=0, rank=rank, is_list=False)


def sample_calls(allocator: MetaAllocator) -> None:
    for dtype in ("float16", "float32", "float64"):
        stitcher = Stitcher((8, 8, 40), (8, 8, 32))
        stitcher.add(allocator.array((2, 2, 8, 8, 32), dtype), [(0, 0, 0), (0, 0, 8)])
    stitcher.result(dtype="uint8")
    for width in (30, 40):
        extract_patches(allocator.array((2, 8, 8, width), "float32"), [(0, 0, 0)] * 2, (8, 8, 32))
