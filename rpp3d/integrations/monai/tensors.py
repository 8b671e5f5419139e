"""MetaTensors as Volumes, and the way back."""

import copy
from collections.abc import Mapping
from typing import Any

from rpp3d.arrays.volume import Volume
from rpp3d.errors import ArgumentError, within
from rpp3d.optional import need

MetaTensor = need("monai.data").MetaTensor


def as_volumes(sample: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays of one sample. If any has an affine, those without one lie on its grid."""
    grid = next((v.affine for v in sample.values() if isinstance(v, MetaTensor)), None)
    return {key: _unwrapped(key, value, grid) for key, value in sample.items()}


def _unwrapped(key: str, value: Any, grid: Any) -> Any:
    if len(shape := tuple(getattr(value, "shape", ()))) != 4:
        advice = "put LoadImaged and EnsureChannelFirstd before this transform"
        raise ArgumentError(
            f"{key} has shape {shape}; expected one sample, as channels and three spatial axes: "
            + ("use decollate_batch first" if len(shape) > 4 else advice)
        )
    if isinstance(value, MetaTensor):
        if value.pending_operations:
            raise ArgumentError(f"{key} has lazy operations pending; put ApplyPendingd first")
        value, grid = value.as_tensor(), value.affine
    with within(key):
        return value if grid is None else Volume(value, grid.cpu().numpy())


def wrapped_like(value: Any, like: Any) -> Any:
    """A result in the form of an input: as a MetaTensor with its metadata, or as a bare array."""
    if type(value) is tuple:
        return tuple(wrapped_like(level, like) for level in value)
    if not isinstance(value, Volume):
        return value
    if not isinstance(like, MetaTensor):
        return value.data
    tensor = MetaTensor(
        value.data, meta=copy.copy(like.meta), applied_operations=list(like.applied_operations)
    )
    tensor.affine = like.affine.new_tensor(value.affine.tolist())
    return tensor


def as_meta_tensor(value: Any, paths: list[Any]) -> Any:
    """A Volume as a MetaTensor, which names its first file. Any other value stays as it is."""
    if not isinstance(value, Volume):
        return value
    meta = {"filename_or_obj": str(paths[0])} if paths else {}
    return MetaTensor(value.data, affine=value.affine.copy(), meta=meta)
