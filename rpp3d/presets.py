"""`rpp3d.presets` holds published training recipes. Each function returns a `rpp3d.Pipeline`.

A preset is an ordinary pipeline. `print(pipe)` shows its steps with all their settings, and
`pipe.steps` lets you build a variation. The random numbers are rpp3d's own, so a seed does not give
the samples that the original gives.

>>> pipe = rpp3d.presets.unet3d(seed=0)
>>> [type(step).__name__ for step in pipe.steps]
['RandomCrop', 'RandomFlip', 'Brightness', 'GaussianNoise']
>>> mine = rpp3d.Pipeline([*pipe.steps, T.Gamma((0.7, 1.5), p=0.3)], **pipe.options)
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Literal, Unpack

from rpp3d import transforms as T
from rpp3d.errors import within
from rpp3d.pipeline.pipeline import Pipeline
from rpp3d.pipeline.types import PipelineOptions
from rpp3d.program.domains import POSITIVE
from rpp3d.transforms.fields import is_sequence, one_of, read_size
from rpp3d.transforms.step import Step
from rpp3d.transforms.synthesis import Tissue
from rpp3d.transforms.types import Integers, LabelPairs, Numbers, Region, Size

__all__ = ["brats", "em", "mri", "nnunet", "nnunet_da5", "synthseg", "unet3d"]

_OUTSIDE = {"label": -1}
_BRATS_REGIONS: dict[str, list[Region]] = {
    "decathlon": [(2, 3), (1, 2, 3), 2],
    **{str(year): [(1, 4), (1, 2, 4), 4] for year in range(2017, 2023)},
    "2023": [(1, 3), (1, 2, 3), 3],
}


def nnunet(
    patch_size: Size = (128, 128, 128),
    *,
    crop: Literal["foreground", "center"] = "foreground",
    mirror_axes: str = "DHW",
    mask_channels: Integers | None = None,
    regions: Sequence[Region] | None = None,
    deep_supervision_scales: Sequence[Numbers] | None = None,
    **options: Unpack[PipelineOptions],
) -> Pipeline:
    """Makes the training augmentation of nnU-Net 2.8.1, for images that are already normalized.

    The steps are a crop, rotation and scaling, noise, blur, brightness, contrast, low resolution,
    inverted gamma, gamma and mirrors. Then the label −1 becomes 0. If the patch's longest side is
    more than three times its depth, it is rotated by up to 180° and scaled only within the HW
    plane, and low resolution spares D. Like nnU-Net, the preset ignores the spacing.

    Args:
        patch_size: The size of the patches that come out.
        crop: "foreground" cuts patches from whole volumes, and aims 33% of them at a voxel of a
            random class. "center" is for the larger patches that nnU-Net's loader has already cut.
        mirror_axes: The letters of the axes to mirror, or "" for none.
        mask_channels: The indices of the image channels that are set to 0 where the label is
            negative or outside the volume.
        regions: If given, the label becomes a bool channel for each region, as by `Regions`. An
            example is `[(1, 2, 3), (2, 3), 3]`.
        deep_supervision_scales: If given, `label_scales` holds the label at each of these scales,
            as by `DeepSupervision`.
        options: Further arguments of `Pipeline`, such as `seed` and `layout`.

    >>> batch = {"image": np.ones((2, 1, 40, 40, 40), np.float32)}
    >>> batch["label"] = np.ones((2, 1, 40, 40, 40), np.int16)
    >>> out = rpp3d.presets.nnunet(24, deep_supervision_scales=[1, 0.5], seed=0)(batch)
    >>> out["image"].shape, [level.shape for level in out["label_scales"]]
    ((2, 1, 24, 24, 24), [(2, 1, 24, 24, 24), (2, 1, 12, 12, 12)])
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
    crop: Literal["foreground", "center"] = "foreground",
    mirror_axes: str = "DHW",
    mask_channels: Integers | None = None,
    regions: Sequence[Region] | None = None,
    deep_supervision_scales: Sequence[Numbers] | None = None,
    **options: Unpack[PipelineOptions],
) -> Pipeline:
    """Makes the strong augmentation of nnU-Net's `nnUNetTrainerDA5`.

    Beside steps like those of `nnunet`, it swaps and turns axes of equal length. It also adds
    medians, shifts of intensity, boxes that are filled with their own mean, local gradients, local
    gamma and sharpening.

    Args:
        patch_size, crop, mirror_axes, mask_channels, regions, deep_supervision_scales: As for
            `nnunet`.
        options: Further arguments of `Pipeline`, such as `seed` and `layout`.

    >>> pipe = rpp3d.presets.nnunet_da5((32, 64, 64), seed=0)
    >>> pipe.steps[2:4]  # only H and W are equally long
    (RandomRot90(p=0.5), RandomTranspose(axes='HW', p=0.5))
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
    mask_channels: Integers | None,
    regions: Sequence[Region] | None,
    deep_supervision_scales: Sequence[Numbers] | None,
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


def unet3d(patch_size: Size = (128, 128, 128), **options: Unpack[PipelineOptions]) -> Pipeline:
    """Makes the training augmentation of MLPerf's UNet3D.

    It cuts a random patch, 40% of the time around one of the two largest components of a random
    class. It mirrors each axis with probability 1/3. Then, each with probability 0.1, it multiplies
    by a factor from 1.7 to 2.3 and adds noise with a σ of up to 0.1. In the patch loader, finding
    the components needs SciPy.

    Args:
        patch_size: The size of the patches that come out.
        options: Further arguments of `Pipeline`, such as `seed` and `layout`.

    >>> batch = {"image": np.ones((2, 1, 40, 40, 40), np.float32)}
    >>> batch["label"] = np.ones((2, 1, 40, 40, 40), np.uint8)
    >>> rpp3d.presets.unet3d(24, seed=0)(batch)["image"].shape
    (2, 1, 24, 24, 24)
    """
    steps = [
        T.RandomCrop(read_size(patch_size, "patch_size"), foreground=0.4, components=2),
        T.RandomFlip("DHW", p=1 / 3),
        T.Brightness((1.7, 2.3), p=0.1),
        T.GaussianNoise((0, 0.1), p=0.1),
    ]
    return Pipeline(steps, **options)


def brats(
    patch_size: Size = (144, 224, 224),
    *,
    edition: int | str = "decathlon",
    **options: Unpack[PipelineOptions],
) -> Pipeline:
    """Makes the training augmentation of MONAI's BraTS tutorial.

    It cuts a random patch, mirrors it, and takes the z-score of each channel over its nonzero
    voxels. Then all channels get one factor from 0.9 to 1.1, and one offset within ±0.1. The label
    becomes three bool channels, from these labels:

    | `edition` | tumour core | whole tumour | enhancing tumour |
    |---|---|---|---|
    | "decathlon" | 2, 3 | 1, 2, 3 | 2 |
    | 2017 to 2022 | 1, 4 | 1, 2, 4 | 4 |
    | 2023 | 1, 3 | 1, 2, 3 | 3 |

    Args:
        patch_size: The size of the patches that come out.
        edition: The year of the data set, or "decathlon" for Task01 of the Medical Segmentation
            Decathlon.
        options: Further arguments of `Pipeline`, such as `seed` and `layout`.

    >>> batch = {"image": np.ones((4, 20, 20, 20), np.float32)}
    >>> batch["label"] = np.full((1, 20, 20, 20), 1, np.uint8)
    >>> label = rpp3d.presets.brats(16, edition=2021, seed=0)(batch)["label"]
    >>> label.shape, label[:, 0, 0, 0].tolist()
    ((3, 16, 16, 16), [True, True, False])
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


def mri(*, voxel_size: float = 1, **options: Unpack[PipelineOptions]) -> Pipeline:
    """Makes the augmentation of TorchIO's tutorial, for scans whose W runs from left to right.

    The steps are motion, a bias field, a z-score, noise, a left-right flip, and either a small
    affine or an elastic deformation. The tutorial differs in two ways. It takes its z-score over
    the voxels above the mean, and it first prepares its scans, with a histogram standardization
    that is trained on them. `Rescale(landmarks=...)` does the latter.

    Args:
        voxel_size: The size of a voxel in millimetres, which turns the tutorial's lengths into
            voxels.
        options: Further arguments of `Pipeline`, such as `seed` and `layout`.

    >>> rpp3d.presets.mri(voxel_size=2).steps[0]  # 10 mm are 5 voxels
    Motion(shift=Uniform(low=-5.0, high=5.0), p=0.2)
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
    swap_labels: LabelPairs | None = None,
    tissues: Sequence[Tissue] | None = None,
    **options: Unpack[PipelineOptions],
) -> Pipeline:
    """Makes a pipeline that paints images of random contrast and resolution, after SynthSeg.

    The batch needs only a label map, whose W runs from left to right. The steps are a crop, an
    affine and an elastic deformation, a left-right flip, `LabelsToImage`, a bias field, a scaling
    to the range from 0 to 1, gamma, and thick slices.

    SynthSeg's own random fields are of other families. Its slice spacings are uniform, whereas
    these are uniform in the logarithm.

    Args:
        patch_size: The size of the patches that come out.
        swap_labels: The pairs of left and right labels, which trade places in a flip.
        tissues: As for `LabelsToImage`. The preset lists the label 0 itself, as a background that
            is sometimes dark.
        options: Further arguments of `Pipeline`. Here `label_interpolation` is "nearest" by
            default.

    >>> label = (np.indices((20, 20, 20)).sum(0) // 9).astype(np.int16)
    >>> out = rpp3d.presets.synthseg(16, seed=0)({"label": label})
    >>> out["image"].shape, bool(0 <= out["image"].min() < out["image"].max() <= 1)
    ((16, 16, 16), True)
    """
    size, dark = read_size(patch_size, "patch_size"), (0.05, 0.25, 0.7)
    background: Tissue = {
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
    options.setdefault("label_interpolation", "nearest")
    return Pipeline(steps, **options)


def em(patch_size: Size = (32, 256, 256), **options: Unpack[PipelineOptions]) -> Pipeline:
    """Makes the augmentation of gunpowder's CREMI example, for electron microscopy.

    The sections are stacked along D. The steps are a crop, a rotation and an elastic deformation
    within the sections, slips and shifts of up to 25 voxels, mirrors, a swap of H and W if they are
    equally long, and a contrast and an offset for each section. Beyond the original, it scales each
    patch to the range from 0 to 1, and makes some sections missing or faint.

    Args:
        patch_size: The size of the patches that come out.
        options: Further arguments of `Pipeline`, such as `seed` and `layout`.

    >>> stack = np.random.default_rng(0).random((2, 1, 12, 99, 99), np.float32)
    >>> rpp3d.presets.em((8, 32, 32), seed=0)(stack).shape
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
