"""Resampling through a matrix, through a field of displacements, or to another size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch, is_empty_list
from rpp3d.arrays.dynamo import graph_break
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import empty_result
from rpp3d.arrays.signatures import keeps_form, may_stack
from rpp3d.arrays.takes_volumes import Matrix, index_map, takes_volumes
from rpp3d.arrays.types import Array, Arrays, ArraysT, Border, Interpolation, Number
from rpp3d.arrays.volume import Volume
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.dtypes import DTypeLike
from rpp3d.geometry.grids import GRID_TOLERANCE, grid_distance
from rpp3d.geometry.layouts import Layout
from rpp3d.geometry.parameters import ArrayLike, Ints, boolean
from rpp3d.kernels.copy.aligned import readable
from rpp3d.kernels.copy.gather import copy_if_overlapping
from rpp3d.kernels.passes import Epilogue
from rpp3d.kernels.pointwise import stages
from rpp3d.kernels.warp.antialias import RADII, resize_filtered
from rpp3d.kernels.warp.argmax import argmax_warp
from rpp3d.kernels.warp.warp import Warp, WarpArgs, resized
from rpp3d.ops.resample_plans import (
    are_whole,
    check_field,
    checked_fill,
    deliver,
    plan_warp,
    read_matrices,
    wanted_result,
)


def _stretched(arguments: dict[str, Any], sample: int, before: Ints, after: Ints) -> Matrix:
    if not (before.all() and after.all()):
        raise ArgumentError(
            f"a Volume cannot be resized from {before.tolist()} to {after.tolist()}, since its "
            "voxels would have no spacing; resize its data"
        )
    return index_map(before / after, (before / after - 1) / 2)


@may_stack
@takes_volumes()
def warp_affine(
    x: ArraysT,
    matrix: ArrayLike,
    shape: ArrayLike | None = None,
    *,
    interpolation: Interpolation = "linear",
    border: Border = "constant",
    fill: Number = 0,
    dtype: DTypeLike | None = None,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT | Array:
    """Resamples each volume through a matrix, as `scipy.ndimage.affine_transform` does.

        result[d, h, w] = x[matrix @ (d, h, w, 1)]

    Positions are worked out in float64 as they are needed, so no grid of coordinates is stored.
    They are clamped to ±2³⁰, and NaN counts as −2³⁰. A matrix of whole numbers, such as a flip, a
    quarter turn or a crop, copies voxels bit for bit with any interpolation. A neighbour that has
    no weight is left out, so a NaN there does not spread.

    There are four kinds of interpolation:

    - "nearest" copies the voxel at ⌊position + 0.5⌋. A position within 2⁻²⁶ of half-way counts as
      half-way.
    - "linear" is trilinear, as SciPy's `order=1`.
    - "cubic" is Catmull-Rom, which needs no prefilter and so differs from SciPy's `order=3`.
    - "label" is a vote: it gives the label with the largest summed trilinear weight among the
      eight neighbours. A tie goes to the nearest voxel's label if that is among the tied, and
      otherwise to the smallest. Integer labels never pass through a float. Voxels whose neighbours
      agree skip the vote, and its cost does not depend on the number of labels.

    Args:
        matrix: The map from an index of the result to one of `x`. It is (3, 4) or (4, 4), or a
            stack with one for each sample.
        shape: The size of the result, a per-axis parameter; by default that of `x`. A list of
            arrays with one `shape` gives one batch.
        interpolation: One of the four above. A Volume that `is_label` defaults to "label".
        fill: The value of a constant border. It is blended in, or votes, like any other voxel, and
            the result's dtype must be able to hold it.
        x, border, dtype, layout, out: As for all functions; see `help(rpp3d)`.

    >>> half_a_voxel_along_w = [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0.5]]
    >>> rpp3d.warp_affine(np.float32([[[2, 4, 8]]]), half_a_voxel_along_w).tolist()
    [[[3.0, 6.0, 4.0]]]
    """
    if is_empty_list(x):
        return empty_result(out, layout)
    batch = as_batch(x, layout)
    wanted = wanted_result(batch, shape, dtype, interpolation)
    fill = checked_fill(batch.spec, wanted.spec, border, fill)
    matrices = read_matrices(matrix, batch.spec.count)

    def run(src: Batch, dst: Batch) -> None:
        plan = plan_warp(dst.spec, src.spec, interpolation, border, fill)
        plan.run(src, dst, WarpArgs(matrices, are_whole(matrices, dst.spec)))

    return deliver(run, batch, wanted, out)


@keeps_form
@takes_volumes()
def warp(
    x: ArraysT,
    displacement: Array | Sequence[Array],
    *,
    interpolation: Interpolation = "linear",
    border: Border = "constant",
    fill: Number = 0,
    dtype: DTypeLike | None = None,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT:
    """Resamples each volume through a field of displacements.

        result[d, h, w] = x[(d, h, w) + displacement[:, d, h, w]]

    Args:
        displacement: The shifts along D, H and W, in voxels, as an array of the framework and
            device of `x`. In either layout it is (N, 3, D, H, W), or (3, D, H, W) for all samples
            alike, or a list with a (3, D, H, W) for each.
        interpolation, fill: As for `warp_affine`.
        x, border, dtype, layout, out: As for all functions; see `help(rpp3d)`.

    >>> displacement = np.zeros((3, 1, 1, 3), np.float32)
    >>> displacement[2] = [1, 0.5, -2]
    >>> rpp3d.warp(np.float32([[[2, 4, 8]]]), displacement).tolist()
    [[[4.0, 6.0, 2.0]]]
    """
    if is_empty_list(x):
        return empty_result(out, layout)
    batch = as_batch(x, layout)
    wanted = wanted_result(batch, None, dtype, interpolation)
    fill = checked_fill(batch.spec, wanted.spec, border, fill)
    if is_empty_list(displacement):
        raise ArgumentError("displacement is an empty list; pass a (3,D,H,W) for each sample")
    given, count = as_batch(displacement, "NCDHW", "displacement"), batch.spec.count
    check_field(given.spec, batch.spec)

    def run(src: Batch, dst: Batch) -> None:
        field = readable(given if out is None else copy_if_overlapping(given, dst))
        plan = plan_warp(dst.spec, src.spec, interpolation, border, fill, field.spec)
        offsets = field.starts() if field.spec.count == count else field.starts().repeat(count)
        args = WarpArgs(np.eye(3, 4)[None].repeat(count, 0), np.zeros(count, bool), field=offsets)
        plan((src, dst, dst, field), plan.planes.located(src, dst), args)

    return deliver(run, batch, wanted, out)


@may_stack
@takes_volumes(_stretched)
def resize(
    x: ArraysT,
    shape: ArrayLike,
    *,
    interpolation: Interpolation = "linear",
    antialias: bool = False,
    argmax: bool = False,
    dtype: DTypeLike | None = None,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT | Array:
    """Resamples each volume to another size, as PyTorch's `interpolate` does.

    Voxel i of the result is read at (i + 0.5) · old size / new size − 0.5, and the edge is
    repeated. That is PyTorch's `align_corners=False`.

    With `argmax`, the channels are the scores of classes, and the result has one channel with the
    class that is highest after resizing. The resized scores are never stored, so the call
    allocates only its result.

    - Classes are uint8 for up to 256 channels, int16 for up to 32,768, and then int32. `dtype`
      may be any that holds them. A Volume comes back as one that `is_label`.
    - Scores are compared in float32, or in float64 if they are that, so float16 ones are not
      rounded again. Rounding may decide between two classes that are nearly equal.
    - As in NumPy, the first of equal scores wins, and so does the first NaN. One channel gives
      zeros, so for a sigmoid, put a channel of zeros before it.

    Args:
        shape: The size of the result, a per-axis parameter. A list of arrays with one `shape`
            gives one batch.
        interpolation: As for `warp_affine`. "nearest" is PyTorch's "nearest-exact".
        antialias: Whether to widen the linear or cubic filter on each axis that shrinks, as PIL
            does. This makes a pass for each axis that changes, with floats in between.
        argmax: Whether to give classes, as above. It cannot be combined with `antialias` or with
            the interpolation "label".
        x, dtype, layout, out: As for all functions; see `help(rpp3d)`.

    >>> rpp3d.resize(np.float32([[[0, 4]]]), (1, 1, 4)).tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    >>> logits = np.float32([[[[3, 0]]], [[[1, 1]]]])
    >>> rpp3d.resize(logits, (1, 1, 4), argmax=True).tolist()
    [[[[0, 0, 1, 1]]]]
    """
    if is_empty_list(x):
        return empty_result(out, layout)
    if shape is None:
        raise ArgumentTypeError("shape is None; pass the size of the result, such as (64, 96, 96)")
    batch = as_batch(x, layout)
    antialias, argmax = boolean(antialias, "antialias"), boolean(argmax, "argmax")
    wanted = wanted_result(batch, shape, dtype, interpolation, argmax)
    if argmax and (antialias or interpolation == "label"):
        raise ArgumentError(
            "antialias filters one axis after another, and so stores the scores that argmax "
            "avoids; pass one of the two"
            if antialias
            else "interpolation 'label' is for classes, and argmax takes their scores; use 'linear'"
        )
    if antialias and interpolation not in RADII:
        raise ArgumentError(
            f"antialias mixes voxels, which interpolation {interpolation!r} must not; "
            "use 'linear' or 'cubic', or antialias=False"
        )
    args = resized(wanted.spec, batch.spec, interpolation == "nearest")

    def run(src: Batch, dst: Batch) -> None:
        if argmax:
            own = "nearest" if args.exact.all() else interpolation
            argmax_warp(dst.spec, src.spec, own, interpolation == "nearest").run(src, dst, args)
        elif antialias and not args.exact.all():
            resize_filtered(src, dst, interpolation)
        else:
            plan = plan_warp(
                dst.spec, src.spec, interpolation, "edge", 0, None, interpolation == "nearest"
            )
            plan.run(src, dst, args)

    return deliver(run, batch, wanted, out, may_reorder=not argmax)


@graph_break
def resample_like(
    volume: Volume, reference: Volume, *, interpolation: Interpolation = "linear"
) -> Volume:
    """Puts a Volume on the grid of another, by their affines.

    Voxel i of the result is read at inverse(volume.affine) · reference.affine · i. The outer
    voxels of `volume` hold up to their faces, as in `resize`, and all beyond is zero. If the
    voxels of the two grids meet to within 0.02 of a voxel, in whatever orientation, they are
    copied bit for bit.

    Args:
        volume: The Volume to resample. The result has its channels, dtype and device.
        reference: The Volume whose size and affine the result gets. Its voxels are not read, so it
            may lie on any device.
        interpolation: As for `warp_affine`. For a Volume that `is_label`, "linear" means "label".

    >>> coarse = rpp3d.Volume(np.float32([[[0, 4]]]))
    >>> fine = rpp3d.Volume(np.zeros((1, 1, 3)), coarse.affine @ np.diag([1, 1, 0.5, 1]))
    >>> rpp3d.resample_like(coarse, fine).data.tolist()
    [[[[0.0, 2.0, 4.0]]]]
    """
    for argument, given in (("volume", volume), ("reference", reference)):
        if not isinstance(given, Volume):
            raise ArgumentTypeError(
                f"{argument} is a {type(given).__name__}; expected rpp3d.Volume(data, affine)"
            )
    if volume.is_label and isinstance(interpolation, str) and interpolation == "linear":
        interpolation = "label"
    shape = tuple(reference.data.shape[1:])
    matrix = np.linalg.solve(volume.affine, reference.affine)
    whole = np.rint(matrix)
    if grid_distance(np.eye(4), np.eye(4) + matrix - whole, shape) <= GRID_TOLERANCE:
        matrix = whole
    batch = as_batch(volume.data, "NCDHW", "volume")
    wanted = wanted_result(batch, shape, None, interpolation)
    args = WarpArgs(matrix[None, :3], are_whole(matrix[None, :3], wanted.spec))

    def run(src: Batch, dst: Batch) -> None:
        plan_warp(dst.spec, src.spec, interpolation, "hard", 0).run(src, dst, args)

    return Volume(deliver(run, batch, wanted, None), reference.affine, is_label=volume.is_label)


def sample_calls(allocator: MetaAllocator) -> None:
    image, labels = (allocator.array((2, 4, 16, 16, 16), dtype) for dtype in ("float32", "uint8"))
    warp_affine(image, np.eye(4))
    warp_affine(labels, np.eye(4), interpolation="label", dtype="int16")
    resize(allocator.array((1300, 1300, 1312), "uint8"), 8, interpolation="nearest")
    many, fields = (allocator.array((40, channels, 8, 8, 8), "float16") for channels in (1, 3))
    warp(many, fields, interpolation="cubic")
    resize(image, (8, 16, 16), antialias=True)
    for interpolation in ("linear", "nearest", "cubic"):
        resize(
            many if interpolation == "cubic" else image,
            24,
            interpolation=interpolation,
            argmax=True,
        )
    logits, classes, field = (
        as_batch(allocator.array((2, channels, 8, 8, 8), dtype), "NCDHW").spec
        for channels, dtype in ((3, "float16"), (1, "uint8"), (3, "float32"))
    )
    unbending = Warp(logits, classes, "linear", "hard", 0, field=field, shuffled=True, argmax=True)
    unbending.launches[0].load()
    argmax_warp(classes, logits, "linear", False, True).launches[0].load()
    src, dst = (
        as_batch(allocator.array((2, 2, 16, 16, 16), dtype), "NCDHW").spec
        for dtype in ("int16", "float32")
    )
    epilogue = Epilogue(stages.chain_macros([stages.scale_shift(1, 0).kind], "f32"), 0)
    Warp(src, dst, "linear", "hard", 0, epilogue, (4, 4, 4)).launches[0].load()
