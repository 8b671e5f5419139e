"""Published recipes. Further arguments, such as `seed` and `layout`, go to `Pipeline`."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from rpp3d import transforms as T
from rpp3d.errors import within
from rpp3d.pipeline.pipeline import Pipeline
from rpp3d.program.domains import POSITIVE
from rpp3d.transforms.boxes import Size, read_size
from rpp3d.transforms.fields import is_sequence, one_of
from rpp3d.transforms.step import Step

__all__ = ["brats", "em", "mri", "nnunet", "nnunet_da5", "synthseg", "unet3d"]

_OUTSIDE = {"label": -1}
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
    axes = "HW" if (in_plane := _is_flat(size)) else "DHW"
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
            fill=_OUTSIDE,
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
    ending = _nnunet_ending(mask_channels, regions, deep_supervision_scales)
    return Pipeline([*_nnunet_crop(crop, size), *steps, *ending], **options)


def nnunet_da5(
    patch_size: Size = (128, 128, 128),
    *,
    crop: str = "foreground",
    mirror_axes: str = "DHW",
    mask_channels: Sequence[int] | None = None,
    regions: Sequence[Any] | None = None,
    deep_supervision_scales: Sequence[Any] | None = None,
    **options: Any,
) -> Pipeline:
    """The strong augmentation of nnUNetTrainerDA5. The arguments are those of `nnunet`.

    >>> x = np.ones((2, 4, 40, 40, 40), np.float32)
    >>> nnunet_da5(32, seed=0)({"image": x, "label": x[:, :1] > 0})["image"].shape
    (2, 4, 32, 32, 32)
    """
    size = read_size(patch_size, "patch_size")
    with within("mirror_axes"):
        mirror = T.RandomFlip(mirror_axes)
    axes = "HW" if (in_plane := _is_flat(size)) else "DHW"
    sides = dict(zip("DHW", size, strict=True))
    alike = "".join(axis for axis, n in sides.items() if size.count(n) > 1)
    planes = list(map("".join, itertools.combinations(alike, 2)))
    turn = T.Choice([0, (-180, 180) if in_plane else (-30, 30)])
    # Ends half a voxel out make each whole side equally likely.
    boxes = {a: (max(n // 10, 1) - 0.5, max(n // 3, 2) - 0.5) for a, n in sides.items()}
    sigma = {axis: T.Uniform(max(n // 6, 1) / n, 1, log=True) for axis, n in sides.items()}
    half: Any = {"p_channel": 0.5, "per_channel": True}
    gamma = T.Gamma(T.Split(0.7, 1.5), p=0.1, per_channel=True, keep_stats=True, invert=True)
    gradient = T.Shift(T.Choice([(-5, -1), (1, 5)]), per_channel=True)
    local_gamma = T.Gamma(T.Choice([(0.01, 0.8), (1.5, 4)]), per_channel=True)
    steps: list[Step] = [
        T.RandomAffine(
            degrees={"D": turn} if in_plane else turn,
            scale=dict.fromkeys(axes, (0.7, 1.43)),
            p_rotate=0.4,
            p_scale=0.2,
            size=size,
            use_spacing=False,
            fill=_OUTSIDE,
        ),
        *([T.RandomRot90(planes, p=0.5), T.RandomTranspose(alike, p=0.5)] if alike else []),
        T.OneOf(
            [
                T.Median((2, 7), p=0.2, **half),
                T.GaussianBlur((0.3, 1.5), p=0.2, rounding=0.25, **half),
            ]
        ),
        T.GaussianNoise((0, 0.1), p=0.1),
        T.Shift(T.Normal(0, 0.5), p=0.1, **half),
        T.OneOf([T.Contrast(T.Split(0.5, 2), p=0.2, clip=c, **half) for c in (True, False)]),
        T.LowResolution((0.25, 1), p=0.15, axes=axes, **half),
        gamma,
        gamma,
        mirror,
        T.Cutout(boxes, (1, 4), fill="mean", p=0.4, **half),
        T.Local(gradient, sigma, (-0.5, 1.5), p=0.3, **half),
        T.Local(local_gamma, sigma, (-0.5, 1.5), p=0.3, **half),
        T.Sharpen((0.1, 1), p=0.2, **half),
    ]
    ending = _nnunet_ending(mask_channels, regions, deep_supervision_scales)
    return Pipeline([*_nnunet_crop(crop, size), *steps, *ending], **options)


def _is_flat(size: Sequence[int]) -> bool:
    """Whether nnU-Net turns and scales a patch only within its slices."""
    return max(size) / size[0] > 3


def _nnunet_crop(crop: str, size: Size) -> list[Step]:
    aims = one_of(("foreground", "center"))(crop, "crop") == "foreground"
    return [T.RandomCrop(size, foreground=0.33, fill=_OUTSIDE)] if aims else []


def _nnunet_ending(
    mask_channels: Sequence[int] | None,
    regions: Sequence[Any] | None,
    deep_supervision_scales: Sequence[Any] | None,
) -> list[Step]:
    steps: list[Step] = []
    if mask_channels is not None and (not is_sequence(mask_channels) or len(mask_channels)):
        with within("mask_channels"):
            steps.append(T.MaskImage(mask_channels))
    steps.append(T.RemapLabels({-1: 0}))
    if regions is not None:
        steps.append(T.Regions(regions))
    if deep_supervision_scales is not None:
        with within("deep_supervision_scales"):
            steps.append(T.DeepSupervision(deep_supervision_scales))
    return steps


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


def mri(*, voxel_size: float = 1, **options: Any) -> Pipeline:
    """The augmentation of TorchIO's tutorial, for scans whose W runs from left to right.

    `voxel_size`, in millimetres, turns its lengths into voxels.

    >>> mri(seed=0)(np.random.default_rng(0).random((2, 1, 20, 24, 20))).shape
    (2, 1, 20, 24, 20)
    """
    mm = 1 / POSITIVE(voxel_size, "voxel_size")
    affine = T.RandomAffine((-10, 10), dict.fromkeys("DHW", (0.9, 1.1)), fill="minimum")
    steps = [
        T.Motion((-10, 10), (-10 * mm, 10 * mm), p=0.2),
        T.BiasField(0.5, p=0.3),
        T.Normalize(),
        T.GaussianNoise((0, 0.25), p=0.5),
        T.RandomFlip("W"),
        T.OneOf([affine, T.RandomElastic(7.5 * mm, fill="minimum")], [0.8, 0.2]),
    ]
    return Pipeline(steps, **options)


def synthseg(
    patch_size: Size = (160, 160, 160),
    *,
    swap_labels: Sequence[Sequence[int]] | None = None,
    tissues: Sequence[Mapping[str, Any]] | None = None,
    **options: Any,
) -> Pipeline:
    """Makes an image of random contrast and resolution from a label map, after SynthSeg.

    The batch needs only a label. W runs from left to right, and `swap_labels` has the pairs of
    labels that a flip along it exchanges. `tissues` are those of LabelsToImage, beside label 0's.

    >>> out = synthseg(16, seed=0)({"label": np.indices((20, 20, 20)).sum(0) // 9})
    >>> out["image"].shape, bool(0 <= out["image"].min() < out["image"].max() <= 1)
    ((16, 16, 16), True)
    """
    size, dark = read_size(patch_size, "patch_size"), (0.05, 0.25, 0.7)
    background = {
        "labels": 0,
        "mean": T.Choice([0, (0, 15), (0, 250)], dark),
        "std": T.Choice([0, (0, 5), (0, 30)], dark),
    }
    coarse = [dict.fromkeys("DHW", T.Uniform(1 / 4, 1, log=True))]
    coarse += [{axis: T.Uniform(1 / 8, 1, log=True)} for axis in "DHW"]
    steps = [
        T.RandomCrop(size),
        T.RandomAffine((-15, 15), dict.fromkeys("DHW", (0.8, 1.2)), (-0.012, 0.012), size=size),
        T.RandomElastic((0, 7)),
        T.RandomFlip("W", swap_labels=None if swap_labels is None else {"W": swap_labels}),
        T.LabelsToImage((0, 250), (0, 30), tissues=[background, *(tissues or ())]),
        T.BiasField((0, 0.35), p=0.95),
        T.Clip(0, 300),
        T.Rescale(),
        T.Gamma(T.Uniform(0.42, 2.38, log=True)),
        T.OneOf([T.LowResolution(s, thickness=(0, 1)) for s in coarse], [1, 3, 3, 3], p=0.95),
    ]
    return Pipeline(steps, **{"label_interpolation": "nearest", **options})


def em(patch_size: Size = (32, 256, 256), **options: Any) -> Pipeline:
    """The augmentation of gunpowder's CREMI example, with its defects, for sections along D.

    Each patch is scaled to run from 0 to 1.

    >>> em((8, 32, 32), seed=0)(np.random.default_rng(0).random((2, 1, 12, 99, 99))).shape
    (2, 1, 8, 32, 32)
    """
    depth, height, width = size = read_size(patch_size, "patch_size")
    slip = min(25, height // 4, width // 4)
    wider = depth, height + 2 * slip, width + 2 * slip
    grid = [min(max(round(n / gap) + 3, 4), 32) for n, gap in zip(wider, (4, 40, 40), strict=True)]
    steps = [
        T.RandomCrop(size, border="reflect"),
        T.RandomAffine({"D": (0, 90)}, size=wider, use_spacing=False, border="reflect"),
        T.RandomElastic({"H": 3.5, "W": 3.5}, grid, border="reflect"),
        T.SliceShift((-slip, slip), border="reflect"),
        T.CenterCrop(size),
        T.RandomFlip(),
        *[T.RandomTranspose("HW")] * (height == width),
        T.Rescale(),
        T.SliceDefects(p_missing=0, p_contrast=1, contrast=(0.9, 1.1), offset=(-0.1, 0.1)),
        T.Clip(0, 1),
        T.SliceDefects(),
    ]
    return Pipeline(steps, **options)
