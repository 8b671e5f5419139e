"""Entries for the transforms that give labels other values or channels, and their steps."""

from typing import Any

from rpp3d.integrations.monai.table import Recipe, entry
from rpp3d.transforms.labels import OneHot, Regions, RemapLabels
from rpp3d.transforms.own import Pointwise
from rpp3d.transforms.step import Step


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


@entry("MapLabelValued")
def _map_values(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.mapper
    keys = recipe.labels(transform, inner.dtype)
    mapping = {_whole(a): _whole(b) for a, b in inner.pair}
    return [RemapLabels(list(mapping.items()), keys=keys)] if keys and mapping else []


@entry("ConvertToMultiChannelBasedOnBratsClassesd")
def _brats_regions(transform: Any, recipe: Recipe) -> list[Step]:
    enhancing, keys = getattr(transform.converter, "et_label", 4), recipe.labels(transform, "bool")
    return [Regions([(1, enhancing), (1, 2, enhancing), enhancing], keys=keys)] if keys else []


@entry("LabelToMaskd")
def _mask(transform: Any, recipe: Recipe) -> list[Step]:
    keys = recipe.labels(transform, "bool")
    return (
        [Regions([list(map(_whole, transform.converter.select_labels))], keys=keys)] if keys else []
    )


def _at_least(x: Any, threshold: float) -> Any:
    return x >= threshold


@entry("AsDiscreted")
def _discrete(transform: Any, recipe: Recipe) -> list[Step]:
    options = dict(transform.converter.kwargs)
    recipe.cast(recipe.keys(transform), options.pop("dtype", "float32"))
    recipe.require(not any(transform.argmax), "argmax", True)
    recipe.require(not any(transform.rounding), "rounding", transform.rounding)
    recipe.require(not options.get("dim"), "dim", options.get("dim"))
    steps: list[Step] = []
    thresholds = recipe.by_key(transform, transform.threshold)
    for key, classes in recipe.by_key(transform, transform.to_onehot).items():
        if classes is not None:
            recipe.use([key], "label")
            steps.append(OneHot(classes, keys=key))
        if thresholds[key] is not None:
            recipe.use([key], "image")
            steps.append(Pointwise(_at_least, threshold=thresholds[key], keys=[key]))
    return steps
