"""Joining arrays along one axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import SupportsIndex, cast

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch, is_empty_list
from rpp3d.arrays.dynamo import graph_break
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.arrays.results import Blueprint, adopt, allocate, blueprint, empty_result
from rpp3d.arrays.spec import AXES, Spec, alignment_of, cached_on_spec, rows_key
from rpp3d.arrays.types import Arrays, ArraysT
from rpp3d.arrays.volume import Volume, check_volume_layout, unwrap
from rpp3d.errors import ArgumentError, ArgumentTypeError
from rpp3d.geometry.axes import read_axis
from rpp3d.geometry.layouts import Layout
from rpp3d.kernels.copy.gather import copy_if_overlapping, gather
from rpp3d.kernels.copy.interleave import interleaving


@graph_break
def concat(
    arrays: Sequence[ArraysT],
    axis: str | SupportsIndex,
    *,
    layout: Layout = "NCDHW",
    out: Arrays | None = None,
) -> ArraysT:
    """Joins arrays along one axis, as `numpy.concatenate` does, with at most one launch for each.

    Args:
        arrays: A list of arrays that have one framework, device, dtype and number of axes. If
            each item is itself a list of samples, the lists are joined sample by sample. Volumes
            give a Volume with the affine of the first.
        axis: The letter or the number of an axis.
        layout, out: As for all functions; see `help(rpp3d)`.

    >>> image, mask = np.ones((2, 3, 4, 4, 4), np.float32), np.ones((2, 1, 4, 4, 4), np.float32)
    >>> rpp3d.concat([image, mask], "C").shape
    (2, 4, 4, 4, 4)
    """
    if type(arrays) not in (list, tuple):
        raise ArgumentTypeError(f"arrays is a {type(arrays).__name__}; pass a list of arrays")
    if not arrays:
        raise ArgumentError("arrays is empty; concat needs at least one array")
    if isinstance(arrays[0], Volume):  # the others follow on from the first
        check_volume_layout(layout)
        data, volumes = unwrap(arrays, "arrays")
        joined = concat(data, axis, out=out.data if isinstance(out, Volume) else out)
        is_label = all(volume.is_label for volume in volumes)
        return cast(ArraysT, Volume(joined, volumes[0].affine, is_label=is_label))
    if any(empty := [is_empty_list(item) for item in arrays]):
        if all(empty):
            return empty_result(out, layout)
        raise ArgumentError(f"arrays[{empty.index(True)}] is an empty list, unlike the others")
    parts = [as_batch(item, layout, f"arrays[{index}]") for index, item in enumerate(arrays)]
    first = parts[0].spec
    letter = read_axis(axis, first.letters, first.user_shape())
    plan = _joined(first, letter, *[part.spec for part in parts[1:]])
    dst = allocate(plan) if out is None else adopt(out, plan.spec)
    if out is not None:
        parts = [copy_if_overlapping(part, dst) for part in parts]
    if first.is_list:
        start, along = np.zeros((1, 4), np.int64), np.arange(4) == AXES.index(letter)
        for part in parts:
            gather(part, dst.narrow(start, part.spec.shape))
            start = start + part.spec.shape * along
    elif letter == "C" and (launch := interleaving(dst.spec, *[part.spec for part in parts])):
        launch(dst, *parts)
    else:
        slots = _slots(dst.spec, letter, *[part.spec for part in parts])
        for part, (spec, offset) in zip(parts, slots, strict=True):
            gather(part, Batch(spec, dst.base + offset, None, dst.value))
    return dst.value


@cached_on_spec
def _joined(first: Spec, letter: str, *others: Spec) -> Blueprint:
    along = np.array([axis == letter for axis in AXES])
    shape, count = first.shape, first.count
    for index, other in enumerate(others, 1):
        if _kind(other) != _kind(first):
            alike = (other.dtype, other.allocator.framework) == (
                first.dtype,
                first.allocator.framework,
            )
            raise (ArgumentError if alike else ArgumentTypeError)(
                f"arrays[{index}] is {_kind(other)}, and arrays[0] is {_kind(first)}; "
                "convert them to one kind first"
            )
        wrong = ((other.shape != first.shape) & ~along).any(axis=1)
        if wrong.any() or (letter != "N" and other.count != first.count):
            row = int(wrong.argmax())
            sample = f"[{row}]" * first.is_list
            raise ArgumentError(
                f"arrays[{index}]{sample} has shape {other.user_shape(row)}, and "
                f"arrays[0]{sample} has {first.user_shape(row)}; only {letter} may differ"
            )
        shape, count = shape + other.shape * along, count + other.count * (letter == "N")
    return blueprint(replace(first, count=count), rows_key(shape), None)


def _kind(spec: Spec) -> str:
    array = f"{spec.rank}-D {spec.dtype} {spec.allocator.framework} array"
    many = f"a list of {spec.count} {array}s" if spec.is_list else f"a {array}"
    return f"{many} on {spec.allocator.device}"


@cached_on_spec
def _slots(dst: Spec, letter: str, *parts: Spec) -> list[tuple[Spec, int]]:
    """The share of dst that each part fills, and its offset in bytes."""
    stride = (dst.step or 0) if letter == "N" else int(dst.strides[0, AXES.index(letter)])
    slots, offset = [], 0
    for part in parts:
        alignment = alignment_of(dst.alignment, offset)
        slots.append(
            (replace(dst, count=part.count, shape=part.shape, alignment=alignment), offset)
        )
        offset += stride * part.user_shape()[part.letters.index(letter)]
    return slots


def sample_calls(allocator: MetaAllocator) -> None:
    concat([allocator.array((2, 8, 8, 8, c), "float32") for c in (3, 1)], "C", layout="NDHWC")
