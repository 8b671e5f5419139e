"""The steps on labels that are not random."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rpp3d.errors import ArgumentError
from rpp3d.program.domains import FINITE, FRACTION
from rpp3d.program.label_ops import MaskOp, RegionsOp, RemapOp, ScalesOp
from rpp3d.transforms.fields import (
    distinct_keys,
    each,
    is_sequence,
    label_value,
    optional,
    pair,
    region,
    text,
    triple,
    whole,
)
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Step


def _mapping(value: Any, argument: str) -> tuple[tuple[int, int], ...]:
    if isinstance(value, Mapping):  # whose keys are strings if it comes from a file
        value = [
            (int(k) if re.fullmatch(r"-?[0-9]{1,19}", str(k)) else k, v) for k, v in value.items()
        ]
    pairs = tuple(each(pair)(value, argument))
    if len(dict(pairs)) != len(pairs):
        raise ArgumentError(f"{argument} gives a label two new values")
    return pairs


class _OnLabels(Step, internal=True):
    """Acts on the labels that `keys` names, or else on all."""

    keys: Sequence[str] | None = setting(optional(distinct_keys), default=None, kw_only=True)

    @property
    def _keys(self) -> tuple[str, ...] | None:
        return tuple(self.keys) if self.keys else None


class RemapLabels(_OnLabels):
    """Replaces labels by `mapping`, or by (old, new) pairs, all at once. Others stay."""

    mapping: Mapping[int, int] | Sequence[Sequence[int]] = setting(_mapping)

    def _lower(self) -> RemapOp:
        pairs: Any = self.mapping
        return RemapOp(mapping=dict(pairs), keys=self._keys)


class Regions(_OnLabels):
    """Turns labels into bool channels, one for each region. A region is a label or several."""

    regions: Sequence[Any] = setting(each(region, 1024))

    def _lower(self) -> RegionsOp:
        return RegionsOp(regions=tuple(self.regions), keys=self._keys)


def _classes(value: Any, argument: str) -> Any:
    return (each(label_value, 1024) if is_sequence(value) else whole(1, 1024))(value, argument)


class OneHot(_OnLabels):
    """Turns labels into a bool channel for each of `classes`: a list, or how many there are from 0.

    A voxel with another label is in no channel.

    >>> rpp3d.Pipeline([OneHot([1, 2])])({"label": np.array([[[0, 1, 2]]])})["label"][:, 0, 0]
    array([[False,  True, False],
           [False, False,  True]])
    """

    classes: int | Sequence[int] = setting(_classes)

    def _lower(self) -> RegionsOp:
        labels = range(self.classes) if isinstance(self.classes, int) else self.classes
        return RegionsOp(regions=tuple((label,) for label in labels), keys=self._keys)


class MaskImage(Step):
    """Sets the images' `channels`, by default all, to `fill` where the label `key` is below 0."""

    channels: Sequence[int] | None = setting(optional(each(whole(0))), default=None)
    fill: float = setting(FINITE, default=0, kw_only=True)
    key: str = setting(text, default="label", kw_only=True)

    def _lower(self) -> MaskOp:
        return MaskOp(label=self.key, channels=tuple(self.channels or ()), fill=self.fill)


class DeepSupervision(_OnLabels):
    """Adds `label_scales`: the label resized by nearest to each of `scales`, finest first.

    A scale is a number, or three for D, H and W. This must be the last step.
    """

    scales: Sequence[float | Sequence[float]] = setting(each(triple(FRACTION), 32))
    _is_last = True

    def _lower(self) -> ScalesOp:
        scales: Any = self.scales
        return ScalesOp(scales=scales, keys=self._keys)
