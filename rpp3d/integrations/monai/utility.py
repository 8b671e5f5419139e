"""Entries for the transforms that load, cast and copy, and for those that hold others."""

import functools
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.dtypes import as_dtype
from rpp3d.integrations.monai.spatial import CANONICAL
from rpp3d.integrations.monai.table import Recipe, dtype_name, entry
from rpp3d.integrations.monai.turn_steps import Orientation, ReverseAxes
from rpp3d.optional import need
from rpp3d.transforms.control import Compose, Join, OneOf
from rpp3d.transforms.own import Pointwise
from rpp3d.transforms.step import Step

# For the readers of formats that `io.read` knows: the arguments that must keep their defaults.
_READERS: dict[str, dict[str, Any]] = {
    "NibabelReader": {"squeeze_non_spatial_dims": False},
    "ITKReader": {"reverse_indexing": False, "affine_lps_to_ras": True},
    "NrrdReader": {"index_order": "F", "affine_lps_to_ras": True},
}


class Identity(Step):
    """Does nothing, as a choice of a OneOf."""

    _is_by_sample = True


@entry("Compose")
def _compose(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.require(not transform.overrides, "overrides", transform.overrides)
    return [step for child in transform.transforms for step in recipe.steps(child)]


@entry("OneOf")
def _one_of(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.require(not transform.overrides, "overrides", transform.overrides)
    choices: list[Step] = []
    before, counts, dtypes = recipe.num_samples, set(), dict(recipe.dtypes)
    for child in transform.transforms:
        recipe.num_samples = before
        steps = recipe.steps(child) or [Identity()]
        choices.append(Compose(steps) if len(steps) > 1 else steps[0])
        counts.add(recipe.num_samples)
    for key, name in recipe.dtypes.items():
        if name not in ("float32", dtypes.get(key)):
            recipe.refuse(
                f"a choice makes {key!r} {name}; a result has one dtype, so cast after it"
            )
    recipe.require(len(counts) < 2, "num_samples", sorted(counts), "all choices need the same")
    return [OneOf(choices, transform.weights)] if choices else []


@entry("Identityd", "Identity", "ApplyPendingd")
def _nothing(transform: Any, recipe: Recipe) -> list[Step]:
    return []


@entry("LoadImaged")
def _load(transform: Any, recipe: Recipe) -> list[Step]:
    loader, is_first = transform._loader, not recipe.loads
    if recipe.has_steps or (is_first and recipe.volumes):
        raise ArgumentError("it must come before the transforms that work on volumes")
    readers = loader.readers if loader.auto_select else loader.readers[-1:]
    if not loader.auto_select:
        name = type(readers[0]).__name__
        recipe.require(name in _READERS, "reader", name, f"expected one of {', '.join(_READERS)}")
    for reader in readers:
        for argument, default in _READERS.get(type(reader).__name__, {}).items():
            value = getattr(reader, argument)
            recipe.require(value == default, argument, value)
        _check_file_channels(getattr(reader, "channel_dim", None), recipe)
    is_canonical = any(getattr(reader, "as_closest_canonical", False) for reader in readers)
    first_steps: list[Step] = [ReverseAxes(), *[Orientation(CANONICAL)] * is_canonical]
    if not (is_first or first_steps == recipe.loads):
        recipe.refuse("as_closest_canonical must be the same for all keys")
    recipe.loads = first_steps
    recipe.volumes += [key for key in transform.keys if key not in recipe.volumes]
    return casts(dict.fromkeys(transform.keys, loader.dtype), recipe)


def _check_file_channels(channel_dim: Any, recipe: Recipe) -> None:
    holds = channel_dim in (None, "no_channel", -1, 3) or np.isnan(channel_dim)
    recipe.require(holds, "channel_dim", channel_dim, "a file's channels are its last axis")


@entry("EnsureChannelFirstd")
def _channel_first(transform: Any, recipe: Recipe) -> list[Step]:
    channel_dim = transform.adjuster.input_channel_dim
    if recipe.has_moved:
        raise ArgumentError("it must come before the spatial transforms")
    if recipe.loads:
        _check_file_channels(channel_dim, recipe)
    else:
        recipe.channel_dims.update(dict.fromkeys(recipe.keys(transform), channel_dim))
    return []


def casts(dtypes: dict[str, Any], recipe: Recipe) -> list[Step]:
    """A cast takes effect on the result. Only one that cuts fractions off is a step."""
    truncated = []
    for key, dtype in dtypes.items():
        if dtype is not None:
            recipe.cast([key], dtype)
            is_image = recipe.roles.get(key) == "image"
            if not as_dtype(name := dtype_name(dtype)).is_float and is_image:
                recipe.require(name != "bool", "dtype", name, f"{key!r} is no label")
                truncated.append(key)
    return [Pointwise(np.trunc, keys=truncated)] if truncated else []


def _converting(transform: Any, recipe: Recipe, dtypes: Any) -> list[Step]:
    """A key that is only wrapped as a tensor need not hold a volume."""
    recipe.device = getattr(transform.converter, "device", None) or recipe.device
    wanted = {k: v for k, v in zip(transform.keys, dtypes, strict=True) if v is not None}
    may_be_missing = transform.allow_missing_keys
    return casts({k: v for k, v in wanted.items() if recipe.has(k, may_be_missing)}, recipe)


@entry("CastToTyped", "EnsureTyped")
def _cast(transform: Any, recipe: Recipe) -> list[Step]:
    return _converting(transform, recipe, transform.dtype)


@entry("ToTensord", "ToNumpyd", "ToDeviced")
def _convert(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.converter
    dtype = getattr(inner, "kwargs", vars(inner)).get("dtype")
    return _converting(transform, recipe, [dtype] * len(transform.keys))


@entry("CopyItemsd")
def _copy(transform: Any, recipe: Recipe) -> list[Step]:
    steps: list[Step] = []
    for key, name in zip(transform.keys * transform.times, transform.names, strict=True):
        if recipe.has(key, transform.allow_missing_keys):
            recipe.add(name, like=key)
            steps.append(Join([key], name))
    return steps


@entry("ConcatItemsd")
def _concatenate(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.require(transform.dim == 0, "dim", transform.dim, "only channels can be joined")
    if not (keys := recipe.keys(transform)):
        return []
    dtypes = {recipe.dtypes.get(key) for key in keys}
    recipe.add(transform.name, like=keys[0])
    if len(dtypes) > 1:  # which Join promotes
        recipe.dtypes.pop(transform.name, None)
        if None not in dtypes:
            recipe.cast([transform.name], _promoted(dtypes))
    return [Join(keys, transform.name)]


def _promoted(names: Any) -> Any:
    torch = need("torch")
    return functools.reduce(torch.promote_types, [getattr(torch, name) for name in names])


@entry("DeleteItemsd")
def _delete(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.dropped.update(transform.keys)
    return []


@entry("SelectItemsd")
def _select(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.dropped.update(key for key in recipe.volumes if key not in transform.keys)
    return []
