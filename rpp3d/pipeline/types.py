"""The types in the signatures of Pipeline."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from rpp3d.arrays.types import Array, Arrays
from rpp3d.arrays.volume import Volume
from rpp3d.geometry.dtypes import DTypeLike
from rpp3d.geometry.layouts import Layout

# Volumes by their keys, beside values of any other kind.
Keyed = Mapping[str, object]
AnyBatch = Arrays | Keyed
# What keeps its form in every pipeline. A list of arrays does not, as a crop stacks it.
SameT = TypeVar("SameT", bound=Array | Volume | Sequence[Volume])

Ids = int | str | np.integer[Any] | Sequence[int | str | np.integer[Any]] | Array
# One sample's voxels (K,3) or boxes (K,6), which may be given by class.
SampleLocations = ArrayLike | Mapping[int, ArrayLike]
Locations = Sequence[SampleLocations] | Mapping[int, ArrayLike]


class PipelineOptions(TypedDict, total=False):
    """The keyword arguments of `Pipeline`."""

    seed: int | None
    roles: Mapping[str, str | None] | None
    layout: Layout
    dtype: DTypeLike | Mapping[str, DTypeLike] | None
    fuse: bool
    label_interpolation: Literal["label", "nearest"]


class CallOptions(TypedDict, total=False):
    """The keyword arguments of `Pipeline.__call__` and `Pipeline.draw`."""

    ids: Ids | None
    epoch: int | None
    spacing: ArrayLike | None
    locations: Locations | None


class InvertOptions(TypedDict, total=False):
    """The keyword arguments of `Pipeline.invert`."""

    fill: float | Mapping[str, float]
    swap_channels: Mapping[str, ArrayLike] | None
    skip: bool | Literal["functions"]
    interpolation: Literal["nearest"] | None
    argmax: bool
