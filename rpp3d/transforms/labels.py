"""The steps on labels that are not random."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rpp3d.errors import ArgumentError
from rpp3d.program.domains import FINITE, FRACTION
from rpp3d.program.label_ops import FillByLabelOp, RegionsOp, RemapOp, ScalesOp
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
from rpp3d.transforms.types import Integers, LabelPairs, Numbers, Region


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
    """Replaces some labels by others, all at once. Labels that are not listed stay.

    Args:
        mapping: A mapping from old labels to new ones, or a list of (old, new) pairs.
        keys: The key of the label to act on, or a list of keys. By default it acts on all labels.

    >>> label = np.array([[[0, 1, 2, 3]]], np.uint8)
    >>> rpp3d.Pipeline([T.RemapLabels({1: 2, 2: 1})])({"label": label})["label"].tolist()
    [[[0, 2, 1, 3]]]
    """

    mapping: Mapping[int, int] | LabelPairs = setting(_mapping)

    def _lower(self) -> RemapOp:
        pairs: Any = self.mapping
        return RemapOp(mapping=dict(pairs), keys=self._keys)


class Regions(_OnLabels):
    """Turns a label into one bool channel for each region. Regions may overlap.

    Args:
        regions: The regions, each of which is a label or a list of labels.
        keys: The key of the label to act on, or a list of keys. By default it acts on all labels.

    >>> label = np.array([[[0, 1, 2]]], np.uint8)
    >>> rpp3d.Pipeline([T.Regions([(1, 2), 2])])({"label": label})["label"].tolist()
    [[[[False, True, True]]], [[[False, False, True]]]]
    """

    regions: Sequence[Region] = setting(each(region, 1024))

    def _lower(self) -> RegionsOp:
        regions: Any = self.regions
        return RegionsOp(regions=regions, keys=self._keys)


def _classes(value: Any, argument: str) -> Any:
    return (each(label_value, 1024) if is_sequence(value) else whole(1, 1024))(value, argument)


class OneHot(_OnLabels):
    """Turns a label into one bool channel for each class.

    A voxel whose label is not among the classes is in no channel.

    Args:
        classes: A list of labels, or a number n for the labels from 0 to n − 1.
        keys: The key of the label to act on, or a list of keys. By default it acts on all labels.

    >>> label = np.array([[[0, 1, 2]]], np.uint8)
    >>> rpp3d.Pipeline([T.OneHot([1, 2])])({"label": label})["label"].tolist()
    [[[[False, True, False]]], [[[False, False, True]]]]
    """

    classes: int | Integers = setting(_classes)

    def _lower(self) -> RegionsOp:
        labels = range(self.classes) if isinstance(self.classes, int) else self.classes
        return RegionsOp(regions=tuple((label,) for label in labels), keys=self._keys)


class MaskImage(Step):
    """Sets the images to `fill` wherever a label is below 0.

    nnU-Net marks what lies outside the body with the label −1, and clears the image there.

    Args:
        channels: The indices of the channels to change, by default all.
        fill: The value that they get.
        key: The key of the label.

    >>> image, label = np.array([[[5, 6, 7]]], np.float32), np.array([[[-1, 0, 1]]], np.int16)
    >>> rpp3d.Pipeline([T.MaskImage()])({"image": image, "label": label})["image"].tolist()
    [[[0.0, 6.0, 7.0]]]
    """

    channels: Integers | None = setting(optional(each(whole(0))), default=None)
    fill: float = setting(FINITE, default=0, kw_only=True)
    key: str = setting(text, default="label", kw_only=True)

    def _lower(self) -> FillByLabelOp:
        return FillByLabelOp(label=self.key, channels=tuple(self.channels or ()), fill=self.fill)


class DeepSupervision(_OnLabels):
    """Adds smaller copies of a label, for a network that has outputs at several scales.

    A label named `label` gets the key `label_scales`. It holds a tuple of the label at each scale,
    finest first, resized by taking the nearest voxels. This must be the last step.

    Args:
        scales: The scales, above 0 and at most 1. Each is one number, or three for D, H and W.
        keys: The key of the label to act on, or a list of keys. By default it acts on all labels.

    >>> pipe = rpp3d.Pipeline([T.DeepSupervision([1, 0.5, (0.5, 0.25, 0.25)])])
    >>> [level.shape for level in pipe({"label": np.ones((8, 8, 8), np.uint8)})["label_scales"]]
    [(8, 8, 8), (4, 4, 4), (4, 2, 2)]
    """

    scales: Sequence[Numbers] = setting(each(triple(FRACTION), 32))
    _is_last = True

    def _lower(self) -> ScalesOp:
        scales: Any = self.scales
        return ScalesOp(scales=scales, keys=self._keys)
