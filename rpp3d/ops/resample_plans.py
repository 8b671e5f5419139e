"""The checks and the plans that the resampling functions share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rpp3d.arrays.allocator import kind_of
from rpp3d.arrays.batch import Batch
from rpp3d.arrays.results import Blueprint, adopt, allocate, blueprint
from rpp3d.arrays.spec import Spec, cached_on_spec, rows_key, stacked, with_channels
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.dtypes import DType, as_dtype
from rpp3d.geometry.layouts import MAX_EXTENT
from rpp3d.geometry.parameters import (
    Flags,
    Floats,
    check_choice,
    host_array,
    integers,
)
from rpp3d.kernels.copy.aligned import readable, write_out
from rpp3d.kernels.copy.gather import BORDERS
from rpp3d.kernels.elements import fill_pattern
from rpp3d.kernels.warp.antialias import RADII
from rpp3d.kernels.warp.argmax import class_dtype, count_classes
from rpp3d.kernels.warp.axis_order import to_c_order
from rpp3d.kernels.warp.warp import INTERPOLATIONS, Warp
from rpp3d.ops.crop import check_alike, check_extensible, read_rows


def wanted_result(
    src: Batch, shape: Any, dtype: Any, interpolation: str, argmax: bool = False
) -> Blueprint:
    """Checks the options that decide the result, and gives its blueprint."""
    check_choice(interpolation, "interpolation", INTERPOLATIONS)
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


def checked_fill(src: Spec, dst: Spec, border: str, fill: Any) -> int:
    """Checks the border, and gives the bits of the fill in the result's dtype."""
    check_choice(border, "border", BORDERS)
    if border != "constant" and not src.shape.all():
        check_extensible(src, dst.shape, border)
    return fill_pattern(fill, dst.dtype)


def read_matrices(matrix: Any, count: int) -> Floats:
    """Reads one matrix or a stack of them, as a (3, 4) matrix for each sample."""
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


def are_whole(matrices: Floats, dst: Spec) -> Flags:
    """Says which matrices hold whole numbers, small enough that no index leaves 32 bits."""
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
def check_field(field: Spec, src: Spec) -> None:
    if field.allocator is not src.allocator:
        raise ArgumentError(
            f"displacement is {kind_of(field.allocator)}; like x, it must be "
            f"{kind_of(src.allocator)}"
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
def plan_warp(
    dst: Spec,
    src: Spec,
    interpolation: str,
    border: str,
    fill: int,
    field: Spec | None = None,
    scaled: bool = False,
) -> Warp:
    return Warp(src, dst, interpolation, border, fill, None, field=field, scaled=scaled)


def deliver(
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
