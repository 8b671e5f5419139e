"""Entries for the transforms that crop and pad."""

from typing import Any

from rpp3d.errors import ArgumentError
from rpp3d.integrations.monai.crop_steps import CenterSpatialCrop, Pad, RandSpatialCrop, SpatialCrop
from rpp3d.integrations.monai.spatial import padding
from rpp3d.integrations.monai.table import Recipe, entry
from rpp3d.transforms.fields import is_sequence
from rpp3d.transforms.step import Step


@entry("SpatialCropd")
def _crop(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.moves(transform)
    if getattr(transform, "_has_str_roi", False):
        raise ArgumentError("its box must be given as numbers, and not by the names of keys")
    slices = [*transform.cropper.slices, slice(None), slice(None)][:3]
    return [SpatialCrop(tuple((along.start, along.stop) for along in slices))]


@entry("CenterSpatialCropd")
def _centre_crop(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.moves(transform)
    return [CenterSpatialCrop(transform.cropper.roi_size)]


@entry("CenterScaleCropd")
def _centre_share(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.moves(transform)
    return [CenterSpatialCrop(roi_scale=transform.cropper.roi_scale)]


def _random_box(cropper: Any, **sizes: Any) -> list[Step]:
    flags: Any = {name: bool(getattr(cropper, name)) for name in ("random_center", "random_size")}
    return [RandSpatialCrop(**sizes | flags)]


@entry("RandSpatialCropd", "RandSpatialCropSamplesd")
def _random_crop(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.moves(transform)
    recipe.num_samples *= getattr(transform.cropper, "num_samples", 1)
    inner = getattr(transform.cropper, "cropper", transform.cropper)
    return _random_box(inner, roi_size=inner.roi_size, max_roi_size=inner.max_roi_size)


@entry("RandScaleCropd")
def _random_share(transform: Any, recipe: Recipe) -> list[Step]:
    recipe.moves(transform)
    inner = transform.cropper
    largest = 0 if inner.max_roi_scale is None else inner.max_roi_scale
    return _random_box(inner, roi_scale=inner.roi_scale, max_roi_scale=largest)


def _pad(transform: Any, padder: Any, recipe: Recipe, **sizes: Any) -> Pad:
    recipe.moves(transform)
    at_end = getattr(padder, "method", None) == "end"
    return Pad(at_end=at_end, **sizes, **padding(transform, recipe, "mode", padder.kwargs))


@entry("SpatialPadd")
def _pad_to_size(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.padder
    return [_pad(transform, inner, recipe, spatial_size=inner.spatial_size)]


@entry("DivisiblePadd")
def _pad_to_multiple(transform: Any, recipe: Recipe) -> list[Step]:
    return [_pad(transform, transform.padder, recipe, k=transform.padder.k)]


@entry("BorderPadd")
def _pad_border(transform: Any, recipe: Recipe) -> list[Step]:
    given = transform.padder.spatial_border
    widths = [max(width, 0) for width in (given if is_sequence(given) else [given])]
    before, after = (widths[::2], widths[1::2]) if len(widths) == 6 else (widths, widths)
    return [_pad(transform, transform.padder, recipe, before=before, after=after)]


@entry("ResizeWithPadOrCropd")
def _crop_or_pad(transform: Any, recipe: Recipe) -> list[Step]:
    inner = transform.padder.padder
    pad = _pad(transform, inner, recipe, spatial_size=inner.spatial_size)
    return [CenterSpatialCrop(inner.spatial_size), pad]
