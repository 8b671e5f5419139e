"""Steps that imitate a poor segmentation, as the later stage of a cascade gets one."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.labels.masks import MAX_RADIUS, OPERATIONS
from rpp3d.program.domains import PROBABILITY, Domain
from rpp3d.program.drawn import GridInfo, StepParams
from rpp3d.program.mask_ops import DropComponentOp, MorphologyOp
from rpp3d.transforms.distributions import Random, RandomReader, sample
from rpp3d.transforms.fields import each, flag, one_of, optional, region, text
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Occasional
from rpp3d.transforms.types import Morphology, Region

_RADIUS = Domain(f"from 0 to {MAX_RADIUS}", 0, MAX_RADIUS)


def _classes(value: Any, argument: str) -> tuple[int, ...]:
    if min(labels := region(value, argument)) < 1 or len(set(labels)) < len(labels):
        raise ArgumentError(f"{argument} is {value!r}; expected labels above 0, each once")
    return labels


def _operations(value: Any, argument: str) -> Any:
    return each(one_of(OPERATIONS))([value] if isinstance(value, str) else value, argument)


class _OnMasks(Occasional, internal=True):
    """A step that changes some of the masks in one label."""

    classes: Region | None = setting(optional(_classes), default=None, kw_only=True)
    key: str = setting(text, default="label", kw_only=True)
    p_mask: float = setting(PROBABILITY, default=1, kw_only=True)

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        count = len(self.classes) if isinstance(self.classes, tuple) else grid.channels
        return {"masks": rng.uniform(count) < self.p_mask}

    @property
    def _masks(self) -> dict[str, Any]:
        return {"key": self.key, "classes": self.classes}


class RandomMorphology(_OnMasks):
    """Dilates, erodes, closes or opens the masks of a label, in a random order.

    Each mask takes one operation, by a ball that is ⌊2 · radius + 1⌋ voxels across. A voxel that a
    mask loses becomes 0. One that it gains takes the value of the mask's nearest voxel, so no label
    is invented. Nothing erodes from the faces of the volume.

    A ball that is an even number of voxels across lies half a voxel off its centre. Closing or
    opening by it therefore moves a mask by one voxel, as in nnU-Net.

    Args:
        radius: The random radius, up to 15. One below 1 does nothing.
        operations: "dilate", "erode", "close" or "open", or a list of those to choose from.
        exclusive: Whether a voxel that a mask gains is cleared in the other channels.
        classes: The labels that are each a mask. By default, the voxels above 0 in each channel are
            a mask.
        key: The key of the label.
        p_mask: The probability that each mask is changed, in a sample that the step applies to.
        p: The probability that the step applies to a sample.

    >>> pipe = rpp3d.Pipeline([T.RandomMorphology(1, "dilate")])
    >>> pipe({"label": np.array([[[0, 0, 7, 0, 0, 0, 3]]], np.uint8)})["label"].tolist()
    [[[0, 7, 7, 7, 0, 3, 3]]]
    """

    radius: Random = setting(RandomReader(_RADIUS), default=(1, 8))
    operations: Morphology | Sequence[Morphology] = setting(_operations, default=tuple(OPERATIONS))
    exclusive: bool = setting(flag, default=True, kw_only=True)

    @functools.cached_property
    def _numbers(self) -> Ints:
        return np.array([list(OPERATIONS).index(name) for name in self.operations])

    def _domains(self) -> dict[str, Domain]:
        return {"radius": _RADIUS, "operation": Domain("from 0 to 3", 0, len(OPERATIONS) - 1)}

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        count = (params := super()._draw(rng, grid))["masks"].shape[1]
        return params | {
            "order": rng.uniform(count),
            "operation": self._numbers[rng.integers(len(self._numbers), count)],
            "radius": sample(self.radius, rng, count),
        }

    def _lower(self) -> MorphologyOp:
        return MorphologyOp(**self._masks, is_exclusive=self.exclusive)


class DropComponent(_OnMasks):
    """Sets one random connected component in each mask of a label to 0.

    A component is voxels of one value that connect through faces, edges or corners.

    Args:
        max_share: Only components that cover less than this share of the volume can go. All of
            those are equally likely.
        classes, key, p_mask: Which masks are changed, as for `RandomMorphology`.
        p: The probability that the step applies to a sample.

    >>> pipe = rpp3d.Pipeline([T.DropComponent(0.3)])
    >>> pipe({"label": np.array([[[2, 2, 2, 0, 2, 0]]], np.uint8)})["label"].tolist()
    [[[2, 2, 2, 0, 0, 0]]]
    """

    max_share: float = setting(PROBABILITY, default=0.15)

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        params = super()._draw(rng, grid)
        return params | {"seed": rng.integers(2**53, params["masks"].shape[1])}

    def _lower(self) -> DropComponentOp:
        return DropComponentOp(**self._masks, max_share=self.max_share)
