"""The arrays that a pipeline's passes write."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from rpp3d.arrays.allocator import Allocator, Facts, Shape
from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.results import Blueprint, allocate, has_channels_last
from rpp3d.arrays.spec import Spec, cached_on_spec, check_limits, spec_of
from rpp3d.errors import ArgumentError
from rpp3d.geometry.dtypes import DType
from rpp3d.geometry.layouts import dense_strides
from rpp3d.geometry.parameters import Ints


def new_batch(like: Spec, shape: Shape, dtype: DType) -> Batch:
    """A 5-D array with the samples and channels of `like`, which may be a list."""
    return allocate(_like(like, shape, dtype))


@cached_on_spec
def _like(like: Spec, shape: Shape, dtype: DType) -> Blueprint:
    last = like.layout == "NDHWC" or has_channels_last(like)
    allocator: Any = like.allocator
    return _blueprint(allocator, like.count, int(like.shape[0, 0]), shape, dtype, like.layout, last)


@functools.lru_cache(maxsize=256)
def _blueprint(
    allocator: Allocator,
    count: int,
    channels: int,
    shape: Shape,
    dtype: DType,
    layout: str,
    last: bool,
) -> Blueprint:
    """One spec for inputs of any size, so that the passes after the first are planned once."""
    check_limits(count, np.array([(channels, *shape)]), "the result")
    memory = (count, *shape, channels) if last else (count, channels, *shape)
    order = (0, 4, 1, 2, 3) if last and layout == "NCDHW" else None
    dims, strides = (
        tuple(row[a] for a in order or range(5))
        for row in (memory, dense_strides(memory, dtype.size))
    )
    spec = spec_of([Facts(allocator, dims, strides, dtype)], False, layout, 0, "the result")
    return Blueprint(spec, [memory], order)


def parts(src: Batch, shapes: Ints, stacks: bool) -> Iterator[tuple[slice, Batch, Shape]]:
    """The rows, samples and new shape of each part that becomes one array: all, or one by one."""
    if len(shapes) == 1 and (stacks or not src.spec.is_list):
        yield slice(None), src, tuple(shapes[0].tolist())
        return
    if not src.spec.is_list:
        sizes = " and ".join(str(tuple(row)) for row in np.unique(shapes, axis=0)[:2].tolist())
        raise ArgumentError(
            f"the steps give samples of sizes {sizes}, which one array cannot hold; follow them "
            "with a crop or a resize, or pass the samples as a list"
        )
    for n, sample in enumerate(src.value):
        yield (
            slice(n, n + 1),
            as_batch(sample[None], src.spec.layout),
            tuple(shapes[n % len(shapes)].tolist()),
        )


def joined(results: list[Batch], src: Batch, shapes: Ints, stacks: bool) -> Batch:
    """The results of `parts` as one batch."""
    if len(shapes) == 1 and (stacks or not src.spec.is_list):
        return results[0]
    return as_batch([part.value[0] for part in results], src.spec.layout)
