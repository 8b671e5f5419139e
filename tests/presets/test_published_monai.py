"""The training recipes of MONAI's tutorials and model zoo, each as one pipeline.

Patches of 96 voxels are 16 here, and other lengths shrink alike.
"""

import numpy as np
import pytest
import scipy.ndimage

import rpp3d
from rpp3d import transforms as T
from rpp3d.data import PatchLoader

from support.monai_recipes import KEYS, MODES, M, convert, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SIDE, SHAPE, COUNT = 16, (44, 40, 36), 24
PATCH, SIZES, AREA = (SIDE,) * 3, ("trilinear", "nearest"), ("area", "nearest")
AFFINE = np.diag([-1.0, -1, 1.25, 1])


def phantom(classes=(0, 1, 2), shape=SHAPE):
    """A label of smooth blobs, and an image that is the brighter the later a voxel's class is."""
    rng = np.random.default_rng(0)
    field = scipy.ndimage.gaussian_filter(rng.normal(size=shape), 2.5)[None]
    rank = np.digitize(field, np.quantile(field, np.linspace(0, 1, len(classes) + 1)[1:-1]))
    image = 20 + 120 * rank / rank.max() + rng.uniform(-3, 3, rank.shape)
    return {"image": image.astype("f4"), "label": np.take(classes, rank).astype("u1")}


def load(keys=KEYS, **options):
    return [M.LoadImaged(keys, **options), M.EnsureChannelFirstd(keys)]


def batch_of(pipe, case):
    """So many patches of one case that rare steps are drawn too."""
    (batch,) = PatchLoader([case], pipe, COUNT, patches_per_case=COUNT, device="cpu")
    return {key: np.asarray(value) for key, value in batch.items()}


def joined(*parts, roles=None):
    """One pipeline of converted Composes and of steps."""
    steps = [step for part in parts for step in getattr(part, "steps", [part])]
    options = {"roles": roles, "label_interpolation": "nearest", "seed": 0}
    return rpp3d.Pipeline(steps, **options)


def assert_aligned(image, label, least=0.7):
    """They correlate, and better than after a shift by one voxel along any axis."""

    def agreement(moved):
        pairs = zip(image.reshape(len(image), -1), moved.reshape(len(image), -1), strict=True)
        return np.mean([np.corrcoef(a, b)[0, 1] for a, b in pairs if a.std() and b.std()])

    shifted = [np.roll(label, by, axis) for by in (-1, 1) for axis in (-3, -2, -1)]
    assert agreement(label) > max(least, *map(agreement, shifted))


def assert_patches(batch, low, high, classes=(0, 1, 2), size=PATCH, keys=KEYS):
    image, label = (batch[key] for key in keys)
    assert image.shape[2:] == label.shape[2:] == size and len(image) == COUNT
    assert image.dtype == "f4" and low - 1e-5 <= image.min() < image.max() <= high + 1e-5
    assert set(np.unique(label)) == set(classes)
    assert_aligned(image[:, 0], label[:, 0])


def window(low, high, keys="image"):
    return M.ScaleIntensityRanged(keys, low, high, 0, 1, clip=True)


def on_grid(*pixdim, **options):
    return [
        M.Orientationd(KEYS, "RAS", labels=None),
        M.Spacingd(KEYS, pixdim, mode=MODES, **options),
    ]


def content(**options):
    return M.CropForegroundd(KEYS, "image", **options)


def pos_neg(count):
    return M.RandCropByPosNegLabeld(KEYS, "label", PATCH, num_samples=count, image_key="image")


def flips(prob):
    return [M.RandFlipd(KEYS, prob, axis) for axis in range(3)]


def turns():
    return [*flips(0.1), M.RandRotate90d(KEYS, 0.1)]


def btcv():
    return [*turns(), M.RandShiftIntensityd("image", 0.1, prob=0.5)]


def scale_and_shift(factor, p_scale, p_shift):
    scale = M.RandScaleIntensityd("image", factor, prob=p_scale)
    return [scale, M.RandShiftIntensityd("image", 0.1, prob=p_shift)]


def z_score():
    return M.NormalizeIntensityd("image", nonzero=True, channel_wise=True)


ABDOMEN = 1.5, 1.5, 2
# The transforms after loading, and the range of the resulting image.
SEGMENTATION = {
    "spleen": (lambda: [*on_grid(*ABDOMEN), window(-57, 164), content(), pos_neg(4)], 0, 1),
    "spleen_ct": (lambda: [*on_grid(*ABDOMEN), window(-57, 164), pos_neg(4)], 0, 1),
    "unetr_btcv": (
        lambda: [*on_grid(*ABDOMEN)[::-1], window(-175, 250), content(), pos_neg(4), *btcv()],
        *(-0.1, 1.1),
    ),
    "swin_unetr_btcv tutorial": (
        lambda: [window(-175, 250), content(), *on_grid(*ABDOMEN), pos_neg(4), *btcv()],
        *(-0.1, 1.1),
    ),
    "swin_unetr_btcv bundle": (
        lambda: [*on_grid(*ABDOMEN), window(-175, 250), pos_neg(2), *btcv()],
        *(-0.1, 1.1),
    ),
    "renal_unest": (lambda: [*on_grid(1), window(-175, 250), pos_neg(4), *btcv()], -0.1, 1.1),
    "whole_brain": (lambda: [M.RandSpatialCropd(KEYS, PATCH), *turns(), z_score()], -5, 5),
    "whole_body": (
        lambda: [
            *on_grid(1.5),
            M.NormalizeIntensityd("image", nonzero=True),
            content(margin=2, k_divisible=SIDE),
            M.GaussianSmoothd("image", 0.4),
            M.ScaleIntensityd("image", -1, 1),
            M.RandSpatialCropd(KEYS, PATCH),
        ],
        *(-1, 1),
    ),
    "vista3d": (
        lambda: [
            content(margin=10, allow_smaller=True),
            window(-963.8247715525971, 1053.678477684517),
            *on_grid(1.5),
            M.SpatialPadd(KEYS, PATCH),
            M.RandCropByLabelClassesd(KEYS, "label", PATCH, num_classes=2),
            M.ResizeWithPadOrCropd(KEYS, PATCH),
            *scale_and_shift(0.1, 0.1, 0.1),
        ],
        *(-0.1, 1.2),
    ),
}


@pytest.mark.parametrize("name", SEGMENTATION)
def test_a_segmentation_recipe(tmp_path, name):
    steps, low, high = SEGMENTATION[name]
    batch = batch_of(convert(*load(), *steps()), write(tmp_path, phantom(), AFFINE))
    assert_patches(batch, low, high)


@pytest.mark.parametrize("name", ["tutorial", "swin_unetr", "bundle"])
def test_brats(tmp_path, name):
    regions = M.ConvertToMultiChannelBasedOnBratsClassesd("label")
    crop = [M.RandSpatialCropd(KEYS, PATCH), *flips(0.5)]
    renumbered = M.MapLabelValued("label", [1, 2, 3], [2, 4, 1])  # from the Decathlon's numbers
    steps = {
        "tutorial": [renumbered, regions, *on_grid(1), *crop, z_score()],
        "swin_unetr": [regions, content(k_divisible=SIDE), *crop, z_score()],
        "bundle": [regions, z_score(), *crop],
    }[name]
    arrays = phantom((0, 1, 3, 2) if name == "tutorial" else (0, 2, 1, 4))
    if name == "swin_unetr":  # which has a file for each channel
        case = write(tmp_path, arrays, AFFINE)
        case["image"] = [case["image"]] * 4
    else:
        case = write(tmp_path, arrays | {"image": arrays["image"].repeat(4, 0)}, AFFINE)
    batch = batch_of(convert(*load(), *steps, *scale_and_shift(0.1, 1, 1)), case)
    assert batch["image"].shape == (COUNT, 4, *PATCH) and abs(batch["image"].std() - 1) < 0.15
    core, whole, enhancing = batch["label"].swapaxes(0, 1)
    assert (enhancing <= core).all() and (core <= whole).all()
    assert_aligned(batch["image"][:, 3], batch["label"].sum(1))


def test_the_plain_unet_and_densenet(tmp_path):
    keys = ["img", "seg"]
    case = write(tmp_path, dict(zip(keys, phantom().values(), strict=True)), AFFINE)
    crop = M.RandCropByPosNegLabeld(keys, "seg", PATCH, num_samples=4)
    unet = convert(
        *load(keys), M.ScaleIntensityd("img"), crop, M.RandRotate90d(keys, 0.5, 3, (0, 2))
    )
    assert_patches(batch_of(unet, case), 0, 1, keys=keys)

    fixed = [*load("img"), M.ScaleIntensityd("img"), M.Resized("img", PATCH)]
    densenet = convert(*fixed, M.RandRotate90d("img", 0.8, 3, (0, 2)))
    batch = batch_of(densenet, sample := {"img": case["img"], "label": 1})
    turned = [np.rot90(M.Compose(fixed)(sample)["img"].numpy(), k, (1, 3)) for k in range(4)]
    errors = np.array([[abs(own - one).max() for one in turned] for own in batch["img"]])
    assert errors.min(1).max() < 1e-4 and len(set(errors.argmin(1))) == 4
    assert batch["label"].tolist() == [1] * COUNT


def test_the_vits_two_spoiled_views(tmp_path):
    def spoil(key):
        holes = M.RandCoarseDropoutd(key, 6, 1, True, max_spatial_size=5, prob=1)
        all_else = M.RandCoarseDropoutd(key, 6, 3, False, max_spatial_size=11, prob=1)
        return [M.OneOf([holes, all_else]), M.RandCoarseShuffled(key, 10, 2, prob=0.8)]

    pipe = convert(
        *load("image"),
        M.Spacingd("image", 2),
        window(-57, 164),
        M.CropForegroundd("image", "image"),
        M.SpatialPadd("image", PATCH),
        M.RandSpatialCropSamplesd("image", PATCH, 2),
        M.CopyItemsd("image", 2, ["gt_image", "image_2"]),
        *spoil("image"),
        *spoil("image_2"),
    )
    batch = batch_of(pipe, write(tmp_path, {"image": phantom()["image"]}, AFFINE))
    truth, views = batch["gt_image"], np.stack([batch["image"], batch["image_2"]])
    kept = (views == truth).reshape(2, COUNT, -1).mean(2)
    assert 0.05 < kept.min() < 0.6 < 0.8 < kept.max() < 1 and (kept[0] != kept[1]).mean() > 0.9
    assert truth.min() <= views.min() and views.max() <= truth.max() + 1e-6


def test_paired_lung_registration(tmp_path):
    keys = ["fixed_image", "moving_image", "fixed_label", "moving_label"]
    arrays = {key: phantom()[key.split("_")[1]] for key in keys}
    linear, nearest = ["trilinear"] * 2, ["nearest"] * 2
    turn = {"rotate_range": (0, 0, np.pi / 15), "scale_range": (0.1,) * 3}
    pipe = convert(
        *load(keys),
        window(-285, 3770, keys[:2]),
        M.RandAffined(keys, (32, 32, 34), 1, mode=["bilinear"] * 2 + nearest, **turn),
        M.Resized(
            keys, (16, 16, 17), mode=linear + nearest, align_corners=(True, True, None, None)
        ),
    )
    batch = batch_of(pipe, write(tmp_path, arrays, AFFINE))
    assert_patches(batch, 0, 1, size=(16, 16, 17), keys=keys[::2])
    assert all((batch[f"fixed_{key}"] == batch[f"moving_{key}"]).all() for key in KEYS)


def test_prostate_whose_label_is_interpolated(tmp_path):
    moves = {"rotate_range": 5, "shear_range": 0.5, "translate_range": 4, "prob": 0.15}
    pipe = convert(
        *load(),
        *on_grid(1.5),
        M.ScaleIntensityd("image"),
        M.NormalizeIntensityd("image"),
        M.RandAdjustContrastd("image", 0.15, (0.5, 2)),
        M.RandGaussianNoised("image", 0.15, 0.1, 0.25),
        M.RandAffined(KEYS, **moves),
        M.RandBiasFieldd("image", 10, (0, 0.01), prob=0.15),
        M.Rand3DElasticd(KEYS, (0.5, 1.5), (0.5, 1.5), mode=MODES, **moves),
        M.RandZoomd(KEYS, 0.15, mode=SIZES),
        pos_neg(4),
        M.RandShiftIntensityd("image", 0.2, prob=0.15),
    )
    image, label = map(batch_of(pipe, write(tmp_path, phantom(), AFFINE)).get, KEYS)
    assert image.shape == (COUNT, 1, *PATCH) and 0 <= label.min() < label.max() < 2.001
    assert_aligned(image, label)


def test_renal_structures_with_a_label_that_zooms_by_nearest(tmp_path):
    phases, arrays = ["artery", "vein", "excret"], phantom(range(7))
    keys = [*phases, "label"]
    pipe = convert(
        *load(keys, as_closest_canonical=True),
        M.MapLabelValued("label", [5, 6], [4, 5]),
        M.Spacingd(keys, 0.8, mode=["bilinear"] * 3 + ["nearest"]),
        window(-1000, 1000, phases),
        M.ConcatItemsd(phases, "image"),
        M.DeleteItemsd(phases),
        M.RandZoomd(KEYS, 0.3, mode=("area", "nearest-exact")),
        M.RandAxisFlipd(KEYS, 0.3),
        M.RandRotate90d(KEYS, 0.3),
        M.RandAdjustContrastd("image", 0.5),
        M.RandHistogramShiftd("image", 10, 0.3),
        M.DivisiblePadd(KEYS, 5),
        M.RandCropByLabelClassesd(KEYS, "label", PATCH, [1, 2, 2, 3, 3, 1], 6, 4),
    )
    files = dict.fromkeys(phases, 8 * arrays["image"] - 900) | {"label": arrays["label"]}
    batch = batch_of(pipe, write(tmp_path, files, AFFINE))
    assert batch["image"].shape[1] == 3
    assert_patches(batch, 0, 1, range(6))


def test_pediatric_with_the_channels_minimum_as_padding(tmp_path):
    crop = M.RandCropByLabelClassesd(KEYS, "label", PATCH, None, 4, 8, allow_smaller=True)
    steps = *on_grid(1.5, 1.5, 3.5), window(-250, 400), content(mode="minimum"), crop
    pad, turn = T.Pad(size=PATCH, fill="minimum"), convert(M.RandRotate90d(KEYS, 0.5))
    pipe = joined(convert(*load(), *steps), pad, turn)
    batch = batch_of(pipe, write(tmp_path, phantom(range(4)), AFFINE))
    assert_patches(batch, 0.4, 1, range(4))
    assert not batch["label"][..., -1].any()


@pytest.mark.parametrize(("low", "high", "classes"), [(-500, 500, 8), (-87, 199, 3)])
def test_multi_organ_and_pancreas(tmp_path, low, high, classes):
    def surroundings(sample, rng):
        masks = (sample["label"][0] == n for n in range(classes))
        return {"near": np.stack([scipy.ndimage.binary_dilation(m, iterations=8) for m in masks])}

    keys, cast = [*KEYS, "near"], M.CastToTyped(KEYS, (np.float16, np.uint8))
    before = convert(*load(), *on_grid(1, align_corners=True), window(low, high), cast)
    after = convert(
        M.SpatialPadd(keys, PATCH, mode=("reflect", "constant", "constant")),
        M.RandCropByLabelClassesd(keys, "near", PATCH, [1] * classes),
        M.DeleteItemsd("near"),
        M.RandRotated(KEYS, 0.3, 0.3, 0.3, 0.2, mode=MODES),
        M.RandZoomd(KEYS, 0.16, 0.8, 1.2, SIZES, align_corners=(True, None)),
        M.RandGaussianSmoothd("image", *[(0.5, 1.15)] * 3, prob=0.15),
        *scale_and_shift(0.3, 0.5, 0.5),
        M.RandGaussianNoised("image", 0.15, std=0.01),
        *flips(0.5),
    )
    pipe = joined(before, T.Apply(surroundings, adds={"near": "label"}), after)
    batch = batch_of(pipe, write(tmp_path, phantom(range(classes)), AFFINE))
    assert_patches(batch, -0.15, 1.45, range(classes))


@pytest.mark.parametrize("crop", ["RandSpatialCropd", "CenterSpatialCropd"])
def test_the_autoencoder_and_the_diffusion_model(tmp_path, crop):
    first = T.Apply(lambda sample, rng: {"first": sample["image"][:1]}, adds={"first": "image"})
    rest = convert(
        M.Orientationd("image", "RAS", labels=None),
        M.Spacingd("image", 1.1),
        getattr(M, crop)("image", PATCH),
        M.ScaleIntensityRangePercentilesd("image", 0, 99.5, 0, 1),
    )
    pipe = joined(convert(*load("image")), first, T.Join("first", "image"), rest)
    channels = phantom()["image"] * np.float32([1, 0, 0, 0]).reshape(4, 1, 1, 1)
    image = batch_of(pipe, write(tmp_path, {"image": channels}, AFFINE))["image"]
    assert image.shape == (COUNT, 1, *PATCH)
    ends = np.percentile(image.reshape(COUNT, -1), [0, 99.5], axis=1)
    assert abs(ends.T - (0, 1)).max() < 1e-4


def clicks(sample, rng):
    """DeepEdit's first guidance: for each class, a deep voxel in each part of one slice."""
    signals = np.zeros((2, *sample["label"].shape[1:]), "f4")
    for signal, mask in zip(signals, sample["label"] == [[[[1]]], [[[0]]]], strict=True):
        k = rng.choice(np.flatnonzero(mask.any((0, 1))))
        parts, count = scipy.ndimage.label(mask[..., k], np.ones((3, 3)))
        for part in range(1, min(count, 5) + 1):
            weights = np.expm1(scipy.ndimage.distance_transform_cdt(parts == part).ravel())
            signal[..., k].flat[rng.choice(weights.size, p=weights / weights.sum())] = 1
    return {"clicks": signals}


def test_deepedit(tmp_path):
    only_spleen, size = M.MapLabelValued("label", [1, 2], [0, 1]), M.Resized(KEYS, PATCH, mode=AREA)
    before = convert(*load(), only_spleen, on_grid(1)[0], window(-175, 250), *btcv(), size)
    after = convert(
        M.GaussianSmoothd("clicks", 0.5), M.ScaleIntensityd("clicks", channel_wise=True)
    )
    guide, join = T.Apply(clicks, adds={"clicks": "image"}), T.Join(["image", "clicks"], "image")
    batch = batch_of(joined(before, guide, after, join), write(tmp_path, phantom(shape=(18,) * 3)))
    assert batch["image"].shape == (COUNT, 3, *PATCH) and set(np.unique(batch["label"])) == {0, 1}
    peaks, label = batch["image"][:, 1:] > 0.999, batch["label"][:, 0]
    assert peaks.any((2, 3, 4)).all() and label[peaks[:, 0]].all() and not label[peaks[:, 1]].any()


def test_nodule_detection_with_boxes_around_turned_corners():
    def in_view(sample, rng):
        boxes = sample["boxes"]
        return {"boxes": boxes[(boxes[:, 3:6] > boxes[:, :3]).all(1)]}

    boxes, ct = (
        np.float32([[8, 9, 10, 13, 14, 14, 0], [30, 28, 20, 34, 33, 25, 1]]),
        -np.ones(SHAPE),
    )
    for box in boxes.astype(int):
        ct[tuple(map(slice, box[:3], box[3:6]))] = 0.3
    intensities = convert(
        M.RandGaussianNoised("image", 0.1),
        M.RandGaussianSmoothd("image", *[(0.5, 1)] * 3),
        *scale_and_shift(0.25, 0.15, 0.15),
        M.RandAdjustContrastd("image", 0.3, (0.7, 1.5)),
    )
    pipe = joined(
        convert(M.Orientationd("image", "RAS", labels=None), window(-1024, 300)),
        T.RandomCrop(PATCH, foreground=0.5, key="boxes"),
        T.RandomAffine(scale=(1 / 1.4, 1 / 0.7), p=0.2),
        T.RandomFlip(),
        T.RandomRot90("DH", (1, 2, 3), p=0.75),
        T.RandomAffine((-30, 30), p=0.2, interpolation="nearest", use_spacing=False),
        T.Apply(in_view),
        intensities,
        roles={"boxes": "boxes"},
    )
    scan = rpp3d.Volume(1000 * ct[None].astype("f4"), AFFINE)
    out = pipe({"image": [scan] * COUNT, "boxes": [boxes] * COUNT})
    assert COUNT / 3 < sum(map(len, out["boxes"])) < COUNT
    for image, found in zip(out["image"], out["boxes"], strict=True):
        nodules = np.argwhere(np.asarray(image.data)[0] > 0.6)[:, None] + 0.5
        is_boxed = ((found[:, :3] - 1 < nodules) & (nodules < found[:, 3:6] + 1)).all(2)
        assert is_boxed.any(1).all() and set(found[:, 6]) <= {0, 1}
