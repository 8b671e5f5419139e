"""Builds pipelines from nnU-Net's settings, and passes batches between its forms and ours."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rpp3d import transforms as T
from rpp3d.errors import ArgumentError
from rpp3d.optional import need
from rpp3d.pipeline.pipeline import Pipeline
from rpp3d.transforms.step import Step

PREVIOUS = "previous"  # the key of the earlier stage's segmentation in a cascade


def refusal(what: str) -> ArgumentError:
    return ArgumentError(
        f"nnUNetTrainer_rpp3d does not cover {what}; train it with one of nnU-Net's own trainers, "
        "such as -tr nnUNetTrainer"
    )


def in_3d(sizes: Sequence[Any]) -> tuple[Any, ...]:
    """The sizes or scales of a 2D patch become those of a volume with one slice."""
    return (1,) * (3 - len(sizes)) + tuple(np.asarray(sizes).tolist())


class Targets(NamedTuple):
    """What nnU-Net makes of the labels. `previous_labels` are None outside a cascade."""

    deep_supervision_scales: Sequence[Any] | None
    previous_labels: Sequence[int] | None
    regions: Sequence[Any] | None
    ignore_label: int | None

    def pipeline(self, steps: Sequence[Step], corruptions: Sequence[Step] = ()) -> Pipeline:
        """Appends the steps that make the targets. `corruptions` edit a cascade's masks."""
        steps, keys, roles = list(steps), None, {}
        if self.previous_labels is not None:
            masks = T.OneHot(list(self.previous_labels), keys=PREVIOUS)
            steps += [masks, *corruptions, T.Join(["image", PREVIOUS], "image")]
            keys, roles = ["label"], {PREVIOUS: "label"}
        if self.regions is not None:
            ignored = [] if self.ignore_label is None else [self.ignore_label]
            steps.append(T.Regions([*self.regions, *ignored], keys=keys))
        if (scales := self.deep_supervision_scales) is not None:
            steps.append(T.DeepSupervision(list(map(in_3d, scales)), keys=keys))
        return Pipeline(steps, roles=roles)


class Recipe(NamedTuple):
    """A preset, and how likely a cascade's corruptions are to take each label."""

    preset: Callable[..., Pipeline]
    p_mask: float

    def pipeline(
        self,
        patch_size: Sequence[int],
        rotation: Any,
        is_in_plane: bool,
        mirror_axes: Sequence[int] | None,
        use_mask_for_norm: Sequence[bool] | None,
        targets: Targets,
    ) -> Pipeline:
        """The augmentation of the larger patches that nnU-Net cuts."""
        size, is_2d = in_3d(patch_size), len(patch_size) == 2
        is_flat, is_long = max(size) / size[0] > 3, is_2d and max(size) / min(size[1:]) > 1.5
        degrees = 15 if is_long else 180 if is_flat else 30
        if (
            (is_2d or bool(is_in_plane)) != is_flat
            or not isinstance(rotation, tuple | list)
            or not np.allclose(rotation, (-math.radians(degrees), math.radians(degrees)))
        ):
            raise refusal(f"rotations other than nnU-Net's default for a patch of {size[is_2d:]}")
        affine, *steps = self.preset(
            size,
            crop="center",
            mirror_axes="".join("DHW"[is_2d + axis] for axis in mirror_axes or ()),
            mask_channels=[c for c, masked in enumerate(use_mask_for_norm or ()) if masked],
        ).steps
        corruptions = [
            T.RandomMorphology(key=PREVIOUS, p_mask=self.p_mask, p=0.4),
            T.DropComponent(key=PREVIOUS, p_mask=self.p_mask, p=0.2),
        ]
        return targets.pipeline(
            [_with_degrees(affine, degrees) if is_long else affine, *steps], corruptions
        )


def _with_degrees(affine: Any, degrees: float) -> Any:
    """A preset's affine step with a narrower rotation. DA5 rotates in only half of its draws."""
    angle: Any = -degrees, degrees
    is_choice = isinstance(affine.degrees["D"], T.Choice)
    return dataclasses.replace(affine, degrees={"D": T.Choice([0, angle]) if is_choice else angle})


def from_nnunet(data: Any, target: Any) -> dict[str, Any]:
    """The volumes in a batch from nnU-Net's loader."""
    if data.ndim == 4:
        data, target = data[:, :, None], target[:, :, None]
    previous = {PREVIOUS: target[:, 1:]} if target.shape[1] > 1 else {}
    return {"image": data, "label": target[:, :1], **previous}


def to_nnunet(batch: Mapping[str, Any], is_2d: bool) -> dict[str, Any]:
    """The data and target that nnU-Net's transforms would give, in their dtypes."""

    def plain(tensor: Any) -> Any:
        return tensor[:, :, 0] if is_2d else tensor

    def target(label: Any) -> Any:
        is_mask = label.dtype == need("torch").bool or label.is_floating_point()
        return plain(label if is_mask else label.short())

    scales = batch.get("label_scales")
    targets = target(batch["label"]) if scales is None else list(map(target, scales))
    return {"data": plain(batch["image"]), "target": targets}
