"""Entries for the transforms that load, cast and copy, and for those that hold others."""

from typing import Any

from rpp3d.integrations.monai.table import Recipe, entry
from rpp3d.transforms.control import Join
from rpp3d.transforms.step import Step


@entry("Compose")
def _compose(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.require(not transform.overrides, "overrides", transform.overrides)
    return [step for inner in transform.transforms for step in recipe.steps(inner)]


@entry("CastToTyped", "EnsureTyped")
def _cast(transform: Any, recipe: Recipe) -> list[Step]:
    for key, dtype in recipe.by_key(transform, transform.dtype).items():
        recipe.cast([key], dtype)
    return []


@entry("ConcatItemsd")
def _concatenate(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.require(transform.dim == 0, "dim", transform.dim, "only channels can be joined")
    if not (keys := recipe.keys(transform)):
        return []
    recipe.add(transform.name, like=keys[0])
    return [Join(keys, transform.name)]
