"""Converted crops that look at the data, against MONAI's own."""

import numpy as np
import pytest
import scipy.stats

from rpp3d.errors import ArgumentError

from support.monai_recipes import KEYS, MODES, M, assert_agree, convert, many_draws, scan, tensors

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def body():
    arrays = scan()
    arrays["image"] = np.pad(
        abs(arrays["image"][:, 1:9, 5:16, 3:7]), [(0, 0), (1, 6), (5, 2), (3, 4)]
    )
    return tensors(arrays)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"margin": 3},
        {"margin": (3, 0, 1), "allow_smaller": True},
        {"margin": 2, "k_divisible": (8, 5, 1), "mode": "edge"},
        {"k_divisible": 16, "allow_smaller": True, "value": 4},
        {"select_fn": lambda x: x > 200, "mode": "minimum"},
        {"source_key": "label"},
    ],
    ids=lambda options: ",".join(options),
)
def test_the_foreground_is_monais(options):
    steps = [
        M.Orientationd(KEYS, "RAS"),
        M.ScaleIntensityRanged("image", 57, 164, 0, 300, True),
        M.CropForegroundd(KEYS, **{"source_key": "image"} | options),
        M.Spacingd(KEYS, (1.1, 0.7, 1.5), mode=MODES),
    ]
    assert_agree(convert(*steps)(body()), M.Compose(steps)(body()), ties=2e-3)


SMALL = scan((6, 5, 4))
ONE_HOT = SMALL | {"label": np.concatenate([SMALL["label"] == n for n in range(4)]).astype("f4")}
REGIONS = SMALL | {"label": np.concatenate([SMALL["label"] > n for n in (1, 0, 2)]).astype("f4")}
MASK = {"image_key": "image", "image_threshold": 60}


@pytest.mark.parametrize(
    ("name", "options", "arrays"),
    [
        ("RandCropByPosNegLabeld", {"pos": 1, "neg": 2, **MASK}, SMALL),
        ("RandCropByPosNegLabeld", {"pos": 3}, REGIONS),
        ("RandCropByPosNegLabeld", {"neg": 0, **MASK}, SMALL | {"label": 0 * SMALL["label"]}),
        ("RandCropByLabelClassesd", {"num_classes": 5, "ratios": [1, 0, 3, 2, 9], **MASK}, SMALL),
        ("RandCropByLabelClassesd", {"num_classes": 3}, SMALL),
        ("RandCropByLabelClassesd", {"ratios": [1, 0, 3, 2]}, ONE_HOT),
        ("RandCropByLabelClassesd", MASK, REGIONS),
    ],
)
def test_crops_begin_where_monais_do_as_often(name, options, arrays):
    size, count = np.array([3, 2, 1]), 1500
    crop = getattr(M, name)(KEYS, "label", size.tolist(), num_samples=count, **options)
    pipe = convert(crop)
    crop.randomize(label=arrays["label"], image=arrays["image"] if "image_key" in options else None)
    starts = many_draws(pipe, arrays, count)["start"], np.array(crop.cropper.centers) - size // 2
    table = np.array([np.bincount(own @ (20, 4, 1), minlength=120) for own in starts])
    assert scipy.stats.chi2_contingency(table[:, table.any(axis=0)]).pvalue > 1e-3
    assert pipe.num_samples == count


def test_a_patch_is_monais_for_the_one_voxel_that_there_is():
    arrays = scan()
    arrays["label"][...], arrays["label"][0, 3, 16, 5] = 0, 1
    steps = [
        M.Orientationd(KEYS, "RAS"),
        M.FgBgToIndicesd("label", image_key="image"),
        M.RandCropByPosNegLabeld(
            KEYS,
            "label",
            (5, 6, 20),
            neg=0,
            fg_indices_key="label_fg_indices",
            bg_indices_key="label_bg_indices",
            allow_smaller=True,
        ),
    ]
    (expected,) = M.Compose(steps)(tensors(arrays))
    assert_agree(convert(*steps)(tensors(arrays)), expected)


def test_a_crop_sees_the_label_after_random_steps():
    steps = [
        M.RandAffined(KEYS, prob=1, rotate_range=1, translate_range=5, mode=MODES),
        M.RandCropByLabelClassesd(KEYS, "label", 1, [0, 0, 1, 0], 4),
    ]
    out = convert(*steps)({key: np.stack([own] * 30) for key, own in scan().items()})
    assert (out["label"] == 2).all()


def test_a_volume_that_is_too_small_is_refused_as_by_monai():
    with pytest.raises(ArgumentError, match=r"measures \(15, 18, 11\); put SpatialPadd"):
        convert(M.RandCropByPosNegLabeld(KEYS, "label", 12))(scan())
