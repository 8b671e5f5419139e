"""Converted transforms of intensities and labels, against MONAI's own."""

import numpy as np
import pytest

from support.monai_recipes import (
    M,
    assert_agree,
    assert_same_distribution,
    convert,
    many_draws,
    on_target,
    scan,
    tensors,
    with_values,
)

RANGE = {"a_min": -57, "a_max": 164, "b_min": 0, "b_max": 1}
PERCENTILES = {"lower": 2, "upper": 95, "b_min": -1, "b_max": 3}
FIXED = {
    "NormalizeIntensityd": [
        {},
        {"nonzero": True, "channel_wise": True},
        {"nonzero": True, "subtrahend": 4},
        {"subtrahend": [1, 2], "divisor": [3, 0], "channel_wise": True},
    ],
    "ScaleIntensityd": [
        {},
        {"minv": -1, "channel_wise": True},
        {"minv": None, "maxv": None, "factor": 0.3},
    ],
    "ScaleIntensityRanged": [RANGE, RANGE | {"clip": True}, RANGE | {"b_max": None, "clip": True}],
    "ScaleIntensityRangePercentilesd": [
        PERCENTILES,
        PERCENTILES | {"clip": True, "relative": True, "channel_wise": True},
    ],
    "ClipIntensityPercentilesd": [{"lower": 5, "upper": None}],
    "ThresholdIntensityd": [{"threshold": 20}, {"threshold": 20, "above": False, "cval": 20}],
    "ShiftIntensityd": [{"offset": 3}],
    "StdShiftIntensityd": [{"factor": 0.5}, {"factor": 0.5, "nonzero": True, "channel_wise": True}],
    "AdjustContrastd": [{"gamma": 2}, {"gamma": 0.7, "invert_image": True, "retain_stats": True}],
    "GaussianSmoothd": [{"sigma": 0.4}, {"sigma": (1, 0.1, 2.6)}],
    "AsDiscreted": [{"threshold": 10}],
    "CastToTyped": [{"dtype": np.int16}, {"dtype": np.float16}],
}
ON_LABELS = {
    "MapLabelValued": {"orig_labels": [1, 2.0, 3], "target_labels": [2, 1, 3], "dtype": np.uint8},
    "ConvertToMultiChannelBasedOnBratsClassesd": {"et_label": 3},
    "LabelToMaskd": {"select_labels": [1, 3]},
    "AsDiscreted": {"to_onehot": 5},
}


def sample():
    arrays = scan()
    arrays["image"][:, :4] = 0
    arrays["image"][1] *= 3
    return tensors(arrays)


@pytest.mark.parametrize(
    ("name", "options"), [(name, own) for name, all_ in FIXED.items() for own in all_], ids=str
)
def test_a_fixed_transform_gives_monais_voxels(target, name, options):
    transform, given = getattr(M, name)("image", **options), {"image": sample()["image"]}
    assert_agree(convert(transform)(on_target(target, given)), transform(given), target.get)


@pytest.mark.parametrize("name", ["ScaleIntensityd", "NormalizeIntensityd", "AdjustContrastd"])
def test_a_constant_image(name):
    transform = getattr(M, name)("image", *[2, 3][: (name != "NormalizeIntensityd") * 1])
    given = tensors({"image": np.full((2, 3, 4, 5), 7, "f4")})
    assert_agree(convert(transform)(given), transform(given))


@pytest.mark.parametrize("name", ON_LABELS)
def test_a_label_transform_takes_only_its_own_key(name):
    steps = M.CopyItemsd("label", names="before"), getattr(M, name)("label", **ON_LABELS[name])
    given = {"label": sample()["label"]}
    assert_agree(convert(*steps)(given), M.Compose(steps)(given))


def test_copies_and_joins_of_several_images():
    steps = [
        M.CopyItemsd("image", 2, ["a", "b"]),
        M.NormalizeIntensityd(["a", "image"]),
        M.ShiftIntensityd("b", 4),
        M.ConcatItemsd(["b", "label", "a"], "all"),
        M.DeleteItemsd(["a", "b"]),
        M.Flipd(["image", "label", "all"], 1),
    ]
    assert_agree(convert(*steps)(sample()), M.Compose(steps)(sample()))


def corners(own):
    heights = own.floating_control_points
    return {"pieces": len(heights) - 1, "heights": np.append(heights, [1] * (8 - len(heights)))}


# The arguments of each transform, and how to read the values that it drew last.
RANDOM = {
    "RandShiftIntensityd": (
        {"offsets": 9, "channel_wise": True},
        lambda t: {"offset": t.shifter._offset},
    ),
    "RandScaleIntensityd": ({"factors": (0.1, 0.4)}, lambda t: {"factor": 1 + t.scaler.factor}),
    "RandStdShiftIntensityd": ({"factors": 0.4}, lambda t: {"factor": t.shifter.factor}),
    "RandScaleIntensityFixedMeand": (
        {"factors": 0.4, "preserve_range": True},
        lambda t: {"factor": 1 + t.scaler.factor},
    ),
    "RandAdjustContrastd": ({"gamma": 2.0}, lambda t: {"gamma": t.adjuster.gamma_value}),
    "RandGaussianSmoothd": (
        {"sigma_y": (0.5, 0.8)},
        lambda t: {"sigma": [t.rand_smooth.x, t.rand_smooth.y, t.rand_smooth.z]},
    ),
    "RandHistogramShiftd": ({"num_control_points": (4, 8)}, lambda t: corners(t.shifter)),
    "RandBiasFieldd": ({}, lambda t: {"coefficients": t.rand_bias_field._coeff}),
    "RandBiasFieldd, of degree 10": (
        {"degree": 10, "coeff_range": (-0.01, 0.02)},
        lambda t: {"coefficients": t.rand_bias_field._coeff},
    ),
}


def make(name):
    return getattr(M, name.split(",")[0])("image", prob=1, **RANDOM[name][0])


@pytest.mark.parametrize("name", RANDOM)
def test_a_random_transform_gives_monais_result_for_its_values(target, name):
    pipe, given = convert(transform := make(name)), {"image": sample()["image"]}
    for _ in range(2):
        expected, own = transform({"image": given["image"].clone()}), on_target(target, given)
        draw = with_values(pipe.draw(own), **RANDOM[name][1](transform))
        assert_agree(pipe.apply(draw, own), expected, target.get)


@pytest.mark.parametrize("name", list(RANDOM)[:-1])
def test_a_random_transform_has_monais_distributions(name):
    transform, arrays, theirs = make(name), {"image": scan((4, 4, 4))["image"]}, []
    ours = many_draws(convert(transform), arrays)
    for _ in range(200):
        transform(arrays)
        theirs.append(RANDOM[name][1](transform))
    for key in theirs[0]:
        assert_same_distribution(ours[key], [own[key] for own in theirs])


@pytest.mark.parametrize(
    ("name", "options"),
    [("RandGaussianNoised", {"mean": 0.5, "std": 2}), ("RandRicianNoised", {"std": 2})],
)
def test_noise_has_monais_distribution(name, options):
    transform, ones = getattr(M, name)("image", 0.7, **options), np.ones((1, 6, 6, 6), "f4")
    ours = convert(transform)({"image": np.stack([ones] * 400)})["image"]
    theirs = np.stack([transform({"image": ones.copy()})["image"] for _ in range(400)])
    ours, theirs = (own.reshape(400, -1) for own in (ours, theirs))
    assert_same_distribution(
        *(np.column_stack([x.mean(1), x.std(1), x[:, 0]]) for x in (ours, theirs))
    )


def test_images_share_their_noise_and_channels_do_not(target):
    pipe, zeros = convert(M.RandGaussianNoised(["b", "a"], 1)), np.zeros((2, 6, 6, 6), "f4")
    out = pipe({"a": target.put(zeros), "b": target.put(zeros)})
    np.testing.assert_array_equal(noise := target.get(out["a"]), target.get(out["b"]))
    assert abs(np.corrcoef(noise.reshape(2, -1))[0, 1]) < 0.3
