"""Published recipes. Further arguments, such as `seed` and `layout`, go to `Pipeline`."""

from collections.abc import Sequence
from typing import Any

from rpp3d import transforms as T
from rpp3d.errors import within
from rpp3d.pipeline.pipeline import Pipeline
from rpp3d.transforms.boxes import Size, read_size
from rpp3d.transforms.fields import is_sequence, one_of
from rpp3d.transforms.step import Step

__all__ = ["brats", "nnunet", "unet3d"]

_BRATS_REGIONS = {
    "decathlon": [(2, 3), (1, 2, 3), 2],
    **{str(year): [(1, 4), (1, 2, 4), 4] for year in range(2017, 2023)},
    "2023": [(1, 3), (1, 2, 3), 3],
}


def nnunet(
    patch_size: Size = (128, 128, 128),
    *,
    crop: str = "foreground",
    mirror_axes: str = "DHW",
    mask_channels: Sequence[int] | None = None,
    regions: Sequence[Any] | None = None,
    deep_supervision_scales: Sequence[Any] | None = None,
    **options: Any,
) -> Pipeline:
    """nnU-Net's training augmentation.

    `crop="center"` is for the larger patches that nnU-Net's loader has already cut.
    `mask_channels` are set to 0 where the label is −1 or outside the volume.
    """
    size = read_size(patch_size, "patch_size")
    with within("mirror_axes"):
        mirror = T.RandomFlip(mirror_axes)
    in_plane = max(size) / size[0] > 3
    axes = "HW" if in_plane else "DHW"
    outside = {"label": -1}
    gamma, quarter = T.Split(0.7, 1.5), T.Split(0.75, 1.25)
    steps: list[Step] = [
        T.RandomAffine(
            degrees={"D": (-180, 180)} if in_plane else (-30, 30),
            scale=(0.7, 1.4),
            p_rotate=0.2,
            p_scale=0.2,
            scale_axes=axes,
            size=size,
            use_spacing=False,
            fill=outside,
        ),
        T.GaussianNoise((0, 0.1), p=0.1),
        T.GaussianBlur(
            (0.5, 1), p=0.2, p_channel=0.5, per_channel=True, per_axis=True, rounding=0.25
        ),
        T.Brightness(quarter, p=0.15, per_channel=True),
        T.Contrast(quarter, p=0.15, per_channel=True),
        T.LowResolution((0.5, 1), p=0.25, p_channel=0.5, per_channel=True, axes=axes),
        T.Gamma(gamma, p=0.1, per_channel=True, keep_stats=True, invert=True),
        T.Gamma(gamma, p=0.3, per_channel=True, keep_stats=True),
        mirror,
    ]
    if one_of(("foreground", "center"))(crop, "crop") == "foreground":
        steps.insert(0, T.RandomCrop(size, foreground=0.33, fill=outside))
    if mask_channels is not None and (not is_sequence(mask_channels) or len(mask_channels)):
        with within("mask_channels"):
            steps.append(T.MaskImage(mask_channels))
    steps.append(T.RemapLabels({-1: 0}))
    if regions is not None:
        steps.append(T.Regions(regions))
    if deep_supervision_scales is not None:
        with within("deep_supervision_scales"):
            steps.append(T.DeepSupervision(deep_supervision_scales))
    return Pipeline(steps, **options)


def unet3d(patch_size: Size = (128, 128, 128), **options: Any) -> Pipeline:
    """MLPerf's UNet3D training augmentation."""
    steps = [
        T.RandomCrop(read_size(patch_size, "patch_size"), foreground=0.4, components=2),
        T.RandomFlip("DHW", p=1 / 3),
        T.Brightness((1.7, 2.3), p=0.1),
        T.GaussianNoise((0, 0.1), p=0.1),
    ]
    return Pipeline(steps, **options)


def brats(
    patch_size: Size = (144, 224, 224), *, edition: int | str = "decathlon", **options: Any
) -> Pipeline:
    """The augmentation of MONAI's BraTS tutorial.

    The label becomes tumour core, whole tumour and enhancing tumour. `edition` says how it numbers
    those: it is "decathlon" for that challenge's Task01, or a year from 2017 to 2023.
    """
    regions = _BRATS_REGIONS[one_of(_BRATS_REGIONS)(str(edition), "edition")]
    steps = [
        T.RandomCrop(read_size(patch_size, "patch_size")),
        T.RandomFlip("DHW"),
        T.Normalize(nonzero=True),
        T.Brightness((0.9, 1.1)),
        T.Shift((-0.1, 0.1)),
        T.Regions(regions),
    ]
    return Pipeline(steps, **options)
