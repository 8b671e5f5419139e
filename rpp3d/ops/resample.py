"""Resampling through a matrix, through a field of displacements, or to another size."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch, is_empty_list
from rpp3d.arrays.dynamo import graph_break
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import Blueprint, adopt, allocate, blueprint, empty_result
from rpp3d.arrays.spec import Spec, cached_on_spec, rows_key, stacked, with_channels
from rpp3d.arrays.takes_volumes import Matrix, index_map, takes_volumes
from rpp3d.arrays.volume import Volume
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.dtypes import DType, as_dtype
from rpp3d.geometry.layouts import MAX_EXTENT
from rpp3d.geometry.parameters import Flags, Floats, Ints, host_array, integers
from rpp3d.kernels.copy.aligned import readable, write_out
from rpp3d.kernels.copy.gather import BORDERS, copy_if_overlapping
from rpp3d.kernels.elements import fill_pattern
from rpp3d.kernels.passes import Epilogue
from rpp3d.kernels.pointwise import stages
from rpp3d.kernels.warp.antialias import RADII, resize_filtered
from rpp3d.kernels.warp.argmax import argmax_warp, class_dtype, count_classes
from rpp3d.kernels.warp.axis_order import to_c_order
from rpp3d.kernels.warp.warp import INTERPOLATIONS, Warp, WarpArgs, resized
from rpp3d.ops.crop import check_alike, check_extensible, read_rows

# Grids that meet within so many voxels are the same, but for the float32 of their files' headers.
_SAME_GRID = 1e-3


def _stretched(arguments: dict[str, Any], sample: int, before: Ints, after: Ints) -> Matrix:
    return index_map(before / after, (before / after - 1) / 2)


@takes_volumes()
def warp_affine(
    x: Any,
    matrix: Any,
    shape: Any = None,
    *,
    interpolation: str = "linear",
    border: str = "constant",
    fill: Any = 0,
    dtype: Any = None,
    layout: str = "NCDHW",
    out: Any = None,
) -> Any:
    """out[i] = x[matrix @ (*i, 1)] for each index i = (d, h, w), as SciPy's affine_transform.

    `matrix` is (3,4), (4,4) or a stack with one for each sample. `shape` is the result's size, a
    scalar, (3,) or (N,3), and that of x if None; a list with one `shape` gives one batch.
    `interpolation` is "nearest", "linear", "cubic" or "label".
    """
    if is_empty_list(x):
        return empty_result(out, layout)
    batch = as_batch(x, layout)
    wanted = _wanted(batch, shape, dtype, interpolation)
    fill = _checked_fill(batch.spec, wanted.spec, border, fill)
    matrices = _matrices(matrix, batch.spec.count)

    def run(src: Batch, dst: Batch) -> None:
        plan = _plan(dst.spec, src.spec, interpolation, border, fill)
        plan.run(src, dst, WarpArgs(matrices, _are_whole(matrices, dst.spec)))

    return _deliver(run, batch, wanted, out)


@takes_volumes()
def warp(
    x: Any,
    displacement: Any,
    *,
    interpolation: str = "linear",
    border: str = "constant",
    fill: Any = 0,
    dtype: Any = None,
    layout: str = "NCDHW",
    out: Any = None,
) -> Any:
    """out[i] = x[i + displacement[i]], with displacements in voxels along D, H and W.

    `displacement` lies on x's device and is (N,3,D,H,W) in either layout, (3,D,H,W) for all
    samples alike, or a list with a (3,D,H,W) for each.
    """
    if is_empty_list(x):
        return empty_result(out, layout)
    batch = as_batch(x, layout)
    wanted = _wanted(batch, None, dtype, interpolation)
    fill = _checked_fill(batch.spec, wanted.spec, border, fill)
    if is_empty_list(displacement):
        raise ArgumentError("displacement is an empty list; pass a (3,D,H,W) for each sample")
    given, count = as_batch(displacement, "NCDHW", "displacement"), batch.spec.count
    _check_field(given.spec, batch.spec)

    def run(src: Batch, dst: Batch) -> None:
        field = readable(given if out is None else copy_if_overlapping(given, dst))
        plan = _plan(dst.spec, src.spec, interpolation, border, fill, field.spec)
        offsets = field.starts() if field.spec.count == count else field.starts().repeat(count)
        args = WarpArgs(np.eye(3, 4)[None].repeat(count, 0), np.zeros(count, bool), field=offsets)
        plan((src, dst, dst, field), plan.planes.located(src, dst), args)

    return _deliver(run, batch, wanted, out)


@takes_volumes(_stretched)
def resize(
    x: Any,
    shape: Any,
    *,
    interpolation: str = "linear",
    antialias: bool = False,
    argmax: bool = False,
    dtype: Any = None,
    layout: str = "NCDHW",
    out: Any = None,
) -> Any:
    """Each volume at another `shape`, as torch's interpolate with align_corners=False.

    `shape` is a scalar, (3,) or (N,3); a list with one `shape` gives one batch. "nearest" is
    torch's nearest-exact. `antialias` widens the linear or cubic filter on axes that shrink.

    With `argmax`, the channels are the scores of classes, and the result has one channel with the
    class that is highest after resizing. The resized scores are never stored. Classes are uint8,
    or a wider integer if there are over 256, unless `dtype` is given.

    >>> logits = np.array([[[[3.0, 0]]], [[[1, 1]]]])
    >>> rpp3d.resize(logits, (1, 1, 4), argmax=True).tolist()
    [[[[0, 0, 1, 1]]]]
    """
    if is_empty_list(x):
        return empty_result(out, layout)
    if shape is None:
        raise ArgumentTypeError("shape is None; pass the size of the result, such as (64, 96, 96)")
    batch = as_batch(x, layout)
    for name, flag in (("antialias", antialias), ("argmax", argmax)):
        if not isinstance(flag, bool | np.bool_):
            raise ArgumentTypeError(f"{name} must be True or False, not {flag!r}")
    wanted = _wanted(batch, shape, dtype, interpolation, argmax)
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
            plan = _plan(
                dst.spec, src.spec, interpolation, "edge", 0, None, interpolation == "nearest"
            )
            plan.run(src, dst, args)

    return _deliver(run, batch, wanted, out, may_reorder=not argmax)


@graph_break
def resample_like(volume: Volume, reference: Volume, *, interpolation: str = "linear") -> Volume:
    """The volume on the grid of `reference`, by their affines, and zero beyond its outer faces.

    Only the size and the affine of `reference` count, so it may lie on any device. For a Volume
    that `is_label`, "linear" is the vote by linear weights. Voxel i of the result is read at
    inverse(volume.affine) · reference.affine · i.

    >>> coarse, fine = rpp3d.Volume(np.array([[[0.0, 4]]])), np.zeros((1, 1, 3))
    >>> half = rpp3d.Volume(fine, coarse.affine @ np.diag([1, 1, 0.5, 1]))
    >>> rpp3d.resample_like(coarse, half).data.tolist()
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
    if (abs(matrix - whole) @ (*shape, 1)).max() < _SAME_GRID:
        matrix = whole
    batch = as_batch(volume.data, "NCDHW", "volume")
    wanted = _wanted(batch, shape, None, interpolation)
    args = WarpArgs(matrix[None, :3], _are_whole(matrix[None, :3], wanted.spec))

    def run(src: Batch, dst: Batch) -> None:
        _plan(dst.spec, src.spec, interpolation, "hard", 0).run(src, dst, args)

    return Volume(_deliver(run, batch, wanted, None), reference.affine, is_label=volume.is_label)


def _wanted(
    src: Batch, shape: Any, dtype: Any, interpolation: str, argmax: bool = False
) -> Blueprint:
    if not isinstance(interpolation, str) or interpolation not in INTERPOLATIONS:
        raise ArgumentError(
            f"interpolation is {interpolation!r}; expected one of {', '.join(INTERPOLATIONS)}"
        )
    like, key = src.spec, None
    element: DType = like.dtype if dtype is None else as_dtype(dtype)
    if argmax:
        element = class_dtype(count_classes(like), None if dtype is None else element)
    elif element.name == "bool" and interpolation in RADII:
        raise ArgumentTypeError(
            f"bool cannot hold the result of {interpolation} interpolation; "
            "pass interpolation='label' or dtype='float32'"
        )
    if shape is not None:
        sizes = integers(shape, "shape", 0)
        rows = with_channels(1 if argmax else like.shape[:, 0], read_rows(sizes, "shape", src))
        like = stacked(like) if like.is_list and sizes.ndim < 2 else like
        if len(rows) > 1 and not like.is_list:
            check_alike(rows)
        key = rows_key(rows)
    return blueprint(like, key, element)


def _checked_fill(src: Spec, dst: Spec, border: str, fill: Any) -> int:
    if not isinstance(border, str) or border not in BORDERS:
        raise ArgumentError(f"border is {border!r}; expected one of {', '.join(BORDERS)}")
    if border != "constant" and not src.shape.all():
        check_extensible(src, dst.shape, border)
    return fill_pattern(fill, dst.dtype)


def _matrices(matrix: Any, count: int) -> Floats:
    array = host_array(matrix, "matrix")
    if array.dtype.kind not in "iuf":
        raise ArgumentTypeError(f"matrix must hold real numbers, not {array.dtype}")
    if array.shape[-2:] not in ((3, 4), (4, 4)) or array.shape[:-2] not in ((), (1,), (count,)):
        raise ArgumentError(
            f"matrix has shape {array.shape}; expected (3, 4) or (4, 4) with the shift in the "
            f"last column, or a stack of {count} such, one for each sample"
        )
    array = array.reshape(-1, *array.shape[-2:]).astype(np.float64, copy=False)
    if array.shape[1] == 4:
        affine = (abs(array[:, 3] - (0, 0, 0, 1)) <= 1e-6).all(axis=1)  # allows for an inversion
        if not affine.all():
            sample = int(affine.argmin())
            raise ArgumentError(
                f"the matrix of sample {sample} has the last row {array[sample, 3].tolist()}; "
                "an affine map has [0, 0, 0, 1], so perhaps it needs transposing"
            )
    matrices: Floats = array[:, :3] if len(array) == count else array[:, :3].repeat(count, axis=0)
    return matrices


def _are_whole(matrices: Floats, dst: Spec) -> Flags:
    """Whole numbers, and small enough that no index leaves 32 bits."""
    whole: Flags = np.rint(matrices[:, 0, 0]) == matrices[:, 0, 0]
    if whole.any():
        whole = ((np.rint(matrices) == matrices) & (abs(matrices) <= _entry_limits(dst))).all(
            (1, 2)
        )
    return whole


@cached_on_spec
def _entry_limits(dst: Spec) -> Floats:
    limits: Floats = MAX_EXTENT / 4 // np.append(dst.shape[:, 1:].max(axis=0), 1)
    return limits


@cached_on_spec
def _check_field(field: Spec, src: Spec) -> None:
    if field.allocator is not src.allocator:
        raise ArgumentError(
            f"displacement is a {field.allocator.framework} array on {field.allocator.device}; "
            "like x, it "
            f"must be a {src.allocator.framework} array on {src.allocator.device}"
        )
    if field.dtype.name == "bool":
        raise ArgumentTypeError("displacement is bool; it must hold numbers of voxels")
    if field.count not in (1, src.count):
        raise ArgumentError(
            f"displacement has {field.count} samples; expected {src.count} like x, or one for all"
        )
    expected = with_channels(3, src.shape[:, 1:])
    wrong = (field.shape != expected).any(axis=1)
    if wrong.any():
        row = int(wrong.argmax())
        raise ArgumentError(
            f"displacement has shape {field.user_shape(row)}; sample {row} needs "
            f"{tuple(expected[row % len(expected)].tolist())}, with the shifts along D, H and W "
            "first in either layout"
        )


@cached_on_spec
def _plan(
    dst: Spec,
    src: Spec,
    interpolation: str,
    border: str,
    fill: int,
    field: Spec | None = None,
    scaled: bool = False,
) -> Warp:
    return Warp(src, dst, interpolation, border, fill, None, field=field, scaled=scaled)


def _deliver(
    run: Callable[[Batch, Batch], None],
    src: Batch,
    wanted: Blueprint,
    out: Any,
    may_reorder: bool = True,
) -> Any:
    """Runs into `out` or a new result. If it `may_reorder`, it copies src where that is quicker."""
    if out is not None:
        dst = adopt(out, wanted.spec)
        write_out(run, to_c_order(src, dst) if may_reorder else src, dst)
        return out
    dst = allocate(wanted)
    if not dst.spec.is_empty:
        run(to_c_order(readable(src), dst) if may_reorder else readable(src), dst)
    return dst.value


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
