"""Entries for the transforms that give labels other values or channels, and their steps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rpp3d.integrations.monai.table import Recipe, entry
from rpp3d.program.label_ops import RegionsOp, RemapOp
from rpp3d.transforms.fields import key_names
from rpp3d.transforms.labels import Regions, RemapLabels
from rpp3d.transforms.own import Pointwise
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Step


class MapLabelValue(RemapLabels):
    """Replaces the labels of `keys` alone."""

    keys: Sequence[str] = setting(key_names)

    def _lower(self) -> RemapOp:
        return replace(super()._lower(), keys=tuple(self.keys))


class LabelToMask(Regions):
    """Turns the labels of `keys` alone into a channel for each region."""

    keys: Sequence[str] = setting(key_names)

    def _lower(self) -> RegionsOp:
        return replace(super()._lower(), keys=tuple(self.keys))


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


@entry("MapLabelValued")
def _map_values(transform: Any, recipe: Recipe) -> list[Step]:
    own = transform.mapper
    keys, mapping = recipe.labels(transform, own.dtype), {_whole(a): _whole(b) for a, b in own.pair}
    return [MapLabelValue(list(mapping.items()), keys)] if keys and mapping else []


@entry("ConvertToMultiChannelBasedOnBratsClassesd")
def _brats_regions(transform: Any, recipe: Recipe) -> list[Step]:
    enhancing, keys = getattr(transform.converter, "et_label", 4), recipe.labels(transform, "bool")
    return [LabelToMask([(1, enhancing), (1, 2, enhancing), enhancing], keys)] if keys else []


@entry("LabelToMaskd")
def _mask(transform: Any, recipe: Recipe) -> list[Step]:
    keys = recipe.labels(transform, "bool")
    return (
        [LabelToMask([list(map(_whole, transform.converter.select_labels))], keys)] if keys else []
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
            steps.append(LabelToMask(range(classes), [key]))
        if thresholds[key] is not None:
            recipe.use([key], "image")
            steps.append(Pointwise(_at_least, threshold=thresholds[key], keys=[key]))
    return steps
