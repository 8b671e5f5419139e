"""Runs the steps on labels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.results import result
from rpp3d.arrays.spec import with_channels
from rpp3d.errors import ArgumentError, BoundsError
from rpp3d.geometry.dtypes import DType, as_dtype
from rpp3d.kernels.labels import lookup
from rpp3d.ops.resample import resize

_BOOL = as_dtype("bool")


def holding(dtype: DType, value: float) -> DType:
    """The label's dtype, or a signed one if it is to hold a negative value until the end."""
    if not value < 0 or not dtype.name.startswith(("u", "bool")):
        return dtype
    size = max(2 * dtype.size, 2 if value >= -(2**15) else 8)
    return as_dtype(f"int{8 * min(size, 8)}")


def remapped(src: Batch, pairs: Any, final: DType, is_own: bool) -> Batch:
    keys, values = zip(*pairs, strict=True)
    dtype = holding(src.spec.dtype, min(values))
    if dtype != final and final.name.startswith("u") and max(values) > np.iinfo(final.name).max:
        raise ArgumentError(f"mapping gives the label {max(values)}, which {final} cannot hold")
    dst = src if is_own and dtype == src.spec.dtype else result(src, None, dtype=dtype)
    lookup.relabel(src, dst, keys, np.array([values]))
    return dst


def as_regions(src: Batch, regions: Any) -> Batch:
    if (channels := src.spec.shape[0, 0]) != 1:
        raise ArgumentError(f"the label has {channels} channels; expected one")
    dst = result(src, None, with_channels(len(regions), src.spec.shape[:, 1:]), _BOOL)
    lookup.regions(src, dst, regions)
    return dst


def mask(label: Batch, image: Batch, channels: Sequence[int] | None, fill: float) -> None:
    count = int(image.spec.shape[0, 0])
    if channels and max(channels) >= count:
        raise BoundsError(
            f"channels holds {max(channels)}, and the image has {count}, counted from 0"
        )
    lookup.mask(label, image, tuple(channels or range(count)), fill)


def scaled(label: Batch, scales: Any) -> list[Any]:
    """The label at each scale, finest first. At full scale it is the label itself."""
    spec, results = label.spec, []
    for scale in sorted(scales, key=math.prod, reverse=True):
        shapes = np.rint(spec.shape[:, 1:] * scale).clip(1).astype(np.int64)
        options: dict[str, Any] = {"interpolation": "nearest", "layout": spec.layout}
        if min(scale) == 1:
            results.append(label.value)
        elif spec.is_list:
            results.append(
                [resize(x, shapes[n % len(shapes)], **options) for n, x in enumerate(label.value)]
            )
        else:
            results.append(resize(label.value, tuple(shapes[0].tolist()), **options))
    return results
