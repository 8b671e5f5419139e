"""Steps on labels. None is random."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rpp3d.errors import ArgumentError
from rpp3d.program.domains import FINITE, FRACTION
from rpp3d.program.label_ops import MaskOp, RegionsOp, RemapOp, ScalesOp
from rpp3d.transforms.fields import (
    each,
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


class RemapLabels(Step):
    """Replaces labels by `mapping`, or by (old, new) pairs, all at once. Others stay."""

    mapping: Mapping[int, int] | Sequence[Sequence[int]] = setting(_mapping)

    def _lower(self) -> RemapOp:
        pairs: Any = self.mapping
        return RemapOp(mapping=dict(pairs))


class Regions(Step):
    """Turns labels into bool channels, one for each region. A region is a label or several."""

    regions: Sequence[Any] = setting(each(region, 1024))

    def _lower(self) -> RegionsOp:
        return RegionsOp(regions=tuple(self.regions))


class MaskImage(Step):
    """Sets the images' `channels`, by default all, to `fill` where the label `key` is below 0."""

    channels: Sequence[int] | None = setting(optional(each(whole(0))), default=None)
    fill: float = setting(FINITE, default=0, kw_only=True)
    key: str = setting(text, default="label", kw_only=True)

    def _lower(self) -> MaskOp:
        return MaskOp(label=self.key, channels=tuple(self.channels or ()), fill=self.fill)


class DeepSupervision(Step):
    """Adds `label_scales`: the label resized by nearest to each of `scales`, finest first.

    A scale is a number, or three for D, H and W. This must be the last step.
    """

    scales: Sequence[float | Sequence[float]] = setting(each(triple(FRACTION), 32))
    _is_last = True

    def _lower(self) -> ScalesOp:
        scales: Any = self.scales
        return ScalesOp(scales=scales)
