"""Converted transforms that ring, filter, spoil boxes and transpose, against MONAI's own."""

import pickle

import numpy as np
import pytest

from rpp3d.errors import ArgumentError

from support.monai_recipes import (
    KEYS,
    MODES,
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

FIXED = {
    "GibbsNoised": [{"alpha": 0}, {"alpha": 0.6}, {"alpha": 0.95}, {"alpha": 0.99}],
    "MedianSmoothd": [{"radius": 1}, {"radius": (2, 0, 1)}],
    "GaussianSharpend": [{}, {"sigma1": (0.6, 1, 0.3), "sigma2": (1.4, 0.5, 1), "alpha": 4}],
}


def image(shape=(15, 18, 11)):
    """The second channel has the wider range."""
    return {"image": scan(shape)["image"] * np.float32([1, 3]).reshape(2, 1, 1, 1)}


@pytest.mark.parametrize(
    ("name", "options"), [(name, own) for name, all_ in FIXED.items() for own in all_], ids=str
)
def test_a_fixed_transform_gives_monais_voxels(target, name, options):
    transform, given = getattr(M, name)("image", **options), tensors(image())
    assert_agree(convert(transform)(on_target(target, given)), transform(given), target.get)


@pytest.mark.parametrize("shape", [(8, 10, 6), (7, 9, 5), (8, 1, 5)])
@pytest.mark.parametrize("alpha", [0.5, 0.87, 0.9, 1])
def test_gibbs_loses_the_mean_where_monai_does(shape, alpha):
    transform, given = M.GibbsNoised("image", alpha), tensors(image(shape))
    assert_agree(convert(transform)(given), transform(given))


@pytest.mark.parametrize("name", FIXED)
@pytest.mark.parametrize("dtype", [np.int16, np.float64])
def test_a_filter_has_monais_dtype_after_a_cast(name, dtype):
    steps = M.CastToTyped("image", dtype), getattr(M, name)("image", **FIXED[name][1])
    assert_agree(convert(*steps)(tensors(image())), M.Compose(steps)(tensors(image())))


def sharpening(transform):
    own = transform.rand_sharpen
    return {"sigma": [own.x1, own.y1, own.z1], "sigma2": [own.x2, own.y2, own.z2], "alpha": own.a}


def boxes(transform):
    """Those beyond the count that was drawn are empty."""
    own = transform.dropper if hasattr(transform, "dropper") else transform.shuffle
    found = np.zeros((own.max_holes or own.holes, 3, 2), int)
    for row, hole in zip(found, own.hole_coords, strict=False):
        row[:] = [(side.start, side.stop - side.start) for side in hole[1:]]
    return {"start": found[..., 0], "size": found[..., 1]}


GROWING = {"holes": 2, "max_holes": 4, "spatial_size": (2, 3, 1), "max_spatial_size": (9, -1, 14)}
# The arguments of each transform, and how to read the values that it drew last.
RANDOM = {
    "RandGibbsNoised": ({"alpha": 0.8}, lambda t: {"alpha": t.rand_gibbs_noise.sampled_alpha}),
    "RandGaussianSharpend": ({}, sharpening),
    "RandGaussianSharpend, second wider": ({"sigma2_x": 1.6, "sigma2_z": (0.2, 0.9)}, sharpening),
    "RandCoarseDropoutd": ({"holes": 3, "spatial_size": (4, -1, 30), "fill_value": 7}, boxes),
    "RandCoarseDropoutd, growing": (GROWING | {"fill_value": -2.5}, boxes),
    "RandCoarseDropoutd, kept": (GROWING | {"fill_value": 0, "dropout_holes": False}, boxes),
}


def make(name):
    return getattr(M, name.split(",")[0])("image", prob=1, **RANDOM[name][0])


@pytest.mark.parametrize("name", RANDOM)
def test_a_random_transform_gives_monais_result_for_its_values(target, name):
    pipe = pickle.loads(pickle.dumps(convert(transform := make(name))))
    for _ in range(3):
        expected, own = transform(tensors(image())), on_target(target, tensors(image()))
        draw = with_values(pipe.draw(own), **RANDOM[name][1](transform))
        assert_agree(pipe.apply(draw, own), expected, target.get)


@pytest.mark.parametrize("name", list(RANDOM)[:-1])
def test_a_random_transform_has_monais_distributions(name):
    transform, arrays, theirs = make(name), image((10, 8, 11)), []
    ours = many_draws(convert(transform), arrays)
    for _ in range(300):
        transform({"image": arrays["image"].copy()})
        theirs.append(RANDOM[name][1](transform))
    theirs = {key: np.array([own[key] for own in theirs]) for key in theirs[0]}
    if "start" in ours:  # an empty box may start anywhere
        ours["start"] = ours["start"] * (ours["size"] > 0)
    for key in theirs:
        assert_same_distribution(ours[key], theirs[key])
    if "sigma2" in ours:
        assert_same_distribution(*(own["sigma"] - own["sigma2"] for own in (ours, theirs)))


def two_images():
    return {"image": (values := image()["image"]), "other": values / 50 + 90}


def both_for_the_same_boxes(transform, target):
    pipe, theirs = convert(transform), transform(two_images())
    own = {key: target.put(value) for key, value in two_images().items()}
    ours = pipe.apply(with_values(pipe.draw(own), **boxes(transform)), own)
    return {key: (target.get(ours[key]), theirs[key].numpy()) for key in own}


@pytest.mark.parametrize("dropout_holes", [True, False])
@pytest.mark.parametrize("fill_value", [None, (2000, 3000), [-5, -9]], ids=str)
def test_noise_fills_monais_voxels_from_monais_range(target, dropout_holes, fill_value):
    transform = M.RandCoarseDropoutd(["image", "other"], 3, 7, dropout_holes, fill_value, prob=1)
    noises = []
    for key, (ours, theirs) in both_for_the_same_boxes(transform, target).items():
        is_filled = theirs != two_images()[key]
        np.testing.assert_array_equal(ours != two_images()[key], is_filled)
        for channel, filled in enumerate(is_filled):
            noises.append(ours[channel][filled])
            assert_same_distribution(noises[-1], theirs[channel][filled])
    assert abs(np.corrcoef(noises) - np.eye(4)).max() < 0.2


def test_a_fill_is_cut_to_the_dtype_of_an_earlier_cast():
    steps = (
        M.CastToTyped("image", np.int16),
        M.RandCoarseDropoutd("image", 1, -1, True, 2.7, prob=1),
    )
    assert_agree(convert(*steps)(tensors(image())), M.Compose(steps)(tensors(image())))


def test_each_channel_of_each_image_shuffles_monais_box_in_its_own_way(target):
    transform, orders = M.RandCoarseShuffled(["image", "other"], 1, (6, 9, 7), prob=1), []
    results, box = both_for_the_same_boxes(transform, target), transform.shuffle.hole_coords[0]
    for key, (ours, theirs) in results.items():
        inside = [own[box].reshape(2, -1) for own in (ours, theirs, two_images()[key])]
        np.testing.assert_array_equal(np.sort(inside[0]), np.sort(inside[1]))
        orders += [*inside[0].argsort(), inside[2][0].argsort()]
        theirs[box] = ours[box]
        np.testing.assert_array_equal(ours, theirs)
    assert abs(np.corrcoef(orders[:5]) - np.eye(5)).max() < 0.25


def test_shuffled_boxes_have_monais_distributions():
    transform, theirs = M.RandCoarseShuffled("image", **GROWING | {"max_holes": 20}, prob=1), []
    ours = many_draws(convert(transform), image((10, 8, 11)))
    for _ in range(200):
        transform.shuffle.randomize((10, 8, 11))
        theirs.append(boxes(transform)["size"])
    assert_same_distribution(ours["size"], theirs)


def test_boxes_suit_each_sample_of_a_list():
    pipe = convert(M.RandCoarseDropoutd("image", 1, (2, -1, 5), fill_value=1, prob=1))
    out = pipe({"image": [np.zeros((1, *shape), "f4") for shape in ((4, 6, 8), (3, 9, 4))]})
    assert [own.sum() for own in out["image"]] == [2 * 6 * 5, 2 * 9 * 4]


@pytest.mark.parametrize("indices", [(0, 2, 3, 1), (0, -1, 2, 1)])
@pytest.mark.parametrize(
    "after",
    [
        lambda: M.Identityd(KEYS),
        lambda: M.Orientationd(KEYS, "RAS", labels=None),
        lambda: M.Spacingd(KEYS, (1.3, 1.1, 1.7), mode=MODES),
    ],
)
def test_a_transpose_leaves_the_affine_as_monai_does(indices, after):
    steps = M.SpatialPadd(KEYS, 16), M.Transposed(KEYS, indices), after()
    assert_agree(convert(*steps)(tensors()), M.Compose(steps)(tensors()), ties=2e-3)


@pytest.mark.parametrize(
    ("transform", "words"),
    [
        (lambda: M.MedianSmoothd("image", 8), "MedianSmoothd: radius is 8"),
        (lambda: M.GaussianSharpend("image", approx="sampled"), "approx='sampled'"),
        (lambda: M.GaussianSharpend("image", sigma2=(1, 2)), "sigma2 is"),
        (lambda: M.RandCoarseDropoutd("image", 17, 2), "holes=17"),
        (lambda: M.RandCoarseDropoutd("image", 2, 2, max_holes=17), "max_holes=17"),
        (lambda: M.RandCoarseShuffled("image", 2, 20, None, -1, 1), "larger than max_spatial_size"),
        (lambda: M.Transposed(KEYS, None), "indices=None"),
        (lambda: M.Transposed(KEYS, (1, 0, 2, 3)), "0 for the channels"),
        (lambda: M.SpatialPadd(KEYS, 20, mode="minimum"), "mode='minimum'"),
        (lambda: M.MixUpd(KEYS, 2), "MixUpd: .* whole batch.* MixUp"),
        (lambda: M.CutMixd("image", 2), "CutMixd: .* whole batch.* CutMix"),
        (lambda: M.CutOutd("image", 2), "CutOutd: .* whole batch.* Cutout"),
        (lambda: M.KSpaceSpikeNoised("image", (1, 2, 3)), "own spectrum.* Spike"),
        (lambda: M.RandKSpaceSpikeNoised("image"), "own spectrum.* Spike"),
    ],
)
def test_what_would_differ_is_refused(transform, words):
    with pytest.raises(ArgumentError, match=words):
        convert(transform())(tensors())
