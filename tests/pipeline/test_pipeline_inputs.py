"""The forms of a batch, the roles of its keys, bad arguments, and `explain`."""

import types

import numpy as np
import pytest

import rpp3d
from rpp3d import Pipeline
from rpp3d import transforms as T

X = np.arange(2 * 2 * 4 * 5 * 6, dtype=np.float32).reshape(2, 2, 4, 5, 6)
Y = (X[:, 0] % 7).astype(np.uint8)
FLIP = T.RandomFlip("W", 1)


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("image", "label"),
    [(X, Y[:, None]), (X, Y), (X[0], Y[:1]), (X[0], Y[0]), (X[0, 0], Y[0]), (X[:0], Y[:0])],
    ids=["batch", "batch, bare label", "sample", "sample, bare label", "volume", "empty"],
)
def test_each_form_comes_back_as_it_went_in(image, label):
    pipe = Pipeline([FLIP])
    out = pipe({"image": image, "label": label})
    same(out["image"], image[..., ::-1])
    same(out["label"], label[..., ::-1])
    same(pipe(image), image[..., ::-1])


def test_channels_last_with_a_bare_label():
    pipe, x = Pipeline([FLIP], layout="NDHWC"), np.moveaxis(X, 1, -1).copy()
    for image, label in ((x, Y), (x[0], Y[0])):
        out = pipe({"image": image, "label": label})
        same(out["image"], image[..., ::-1, :])
        same(out["label"], label[..., ::-1])


def test_a_list_stays_a_list_until_a_step_fixes_the_size():
    batch = {"image": [X[0], X[1, :, 1:]], "label": [Y[0], Y[1, 1:]]}
    out = Pipeline([FLIP])(batch)
    for key, samples in batch.items():
        assert type(out[key]) is list
        for actual, sample in zip(out[key], samples, strict=True):
            same(actual, sample[..., ::-1])
    crop = Pipeline([T.CenterCrop((2, 5, 6))])
    same(crop(batch)["image"], X[:, :, 1:3])
    same(crop(batch)["label"], Y[:, 1:3])
    same(crop([X[0, 0], X[1, 0, 1:]]), X[:, :1, 1:3])


def test_roles_decide_which_steps_apply_and_other_values_pass_through():
    roles = {"ct": "image", "mask": "label", "dose": "map", "raw": None}
    odd = types.SimpleNamespace(shape=None)
    others = {"raw": X, "affine": np.zeros((2, 4, 4)), "name": ["a", "b"], 3: None, "odd": odd}
    batch = {"ct": X.copy(), "mask": Y, "dose": X, **others}
    before = dict(batch)
    out = Pipeline([FLIP, T.Shift(1), T.RemapLabels({6: 0})], roles=roles)(batch)
    same(out["ct"], X[..., ::-1] + 1)
    same(out["mask"], Y[..., ::-1] % 6)
    same(out["dose"], X[..., ::-1])
    assert list(out) == list(batch)
    assert all(out[key] is value for key, value in others.items())
    assert all(batch[key] is value for key, value in before.items())
    same(batch["ct"], X)


def test_the_dtypes_of_an_empty_batch():
    batch = {"image": X[:0].astype(np.int16), "label": Y[:0]}
    for steps, dtype, expected in (
        ([T.RandomAffine(9, size=3)], None, "int16"),
        ([T.RandomCrop(3, 1), T.Gamma(2, p=0)], None, "float32"),
        ([T.Resize(3), T.Normalize()], "float16", "float16"),
    ):
        pipe = Pipeline(steps, dtype=dtype)
        out = pipe.apply(pipe.draw(batch, ids=[], epoch=0), batch)
        same(out["image"], np.zeros((0, 2, 3, 3, 3), expected))
        same(out["label"], np.zeros((0, 3, 3, 3), np.uint8))


@pytest.mark.parametrize(
    "label",
    [Y, Y > 3],
    ids=["uint8", "bool"],
)
def test_a_negative_fill_ends_as_zero_in_an_unsigned_label(label):
    out = Pipeline([T.Pad(1, fill={"label": -1})])({"label": label[:, None]})
    same(out["label"][:, 0], np.pad(label, [(0, 0)] + [(1, 1)] * 3))


@pytest.mark.parametrize(
    ("batch", "options", "words"),
    [
        ({"image": X, "mask": Y}, {}, "'mask' is a volume with no role"),
        ({"image": X[0], "mask": Y[0]}, {}, "'mask' is a volume with no role"),
        ({"image": list(X), "mask": list(Y)}, {}, "'mask' is a volume with no role"),
        ({"img": X}, {}, "'img'.*none has a role"),
        ({"image": X, "label": Y[:1]}, {}, "label has 1 samples, and image has 2"),
        ({"image": X, "label": Y[..., 1:]}, {}, "label measures .*same grid"),
        ({"image": X, "label": Y[0]}, {}, "label .*needs a batch axis"),
        ({"image": X, "label": None}, {}, "label is a NoneType"),
        ("case.nii", {}, "image is a str"),
        (X[0, 0, 0], {}, r"image has shape \(5, 6\)"),
        (X[..., :0], {}, "without voxels"),
        ([], {}, "empty list"),
        ([X[0], X[1, :1]], {}, "as many channels"),
        (X, {"ids": [1, 2]}, "ids need an epoch"),
        (X, {"ids": [1], "epoch": 0}, "ids .*each of 2 samples"),
        (X, {"ids": ["a", 1.5], "epoch": 0}, r"ids is \['a', 1.5\]; .*integer or a string"),
        (X, {"ids": [1, 2**64], "epoch": 0}, "ids must fit in 64 bits"),
        (X, {"epoch": -1}, "epoch is -1"),
        (X, {"spacing": (1, 0, 1)}, "spacing .*positive"),
        (X, {"spacing": (1, 1)}, "spacing has shape"),
        (X, {}, "RandomCrop: .*needs a label in the batch, or locations="),
        (X, {"locations": [{}]}, "locations .*each of 2 samples"),
        (X, {"locations": [{1: [[0.5, 1, 1]]}] * 2}, r"locations\[0\]: it has float64"),
        (
            X,
            {"locations": [{1: [[0] * 3], "2": [[0] * 3]}] * 2},
            r"locations\[0\]: it has the keys",
        ),
    ],
)
def test_a_bad_call_names_its_cause(batch, options, words):
    with pytest.raises(rpp3d.Error, match=words):
        Pipeline([T.RandomCrop(3, foreground=1)])(batch, **options)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Pipeline(FLIP), "steps .*expected a list"),
        (lambda: Pipeline([FLIP, T.RandomFlip]), r"steps\[1\].*RandomFlip\(\)"),
        (lambda: Pipeline([], seed=1.5), "seed must be an integer"),
        (lambda: Pipeline([], layout="NCHW"), "layout"),
        (lambda: Pipeline([], dtype="complex64"), "dtype is complex64"),
        (lambda: Pipeline([], roles=["ct"]), "roles .*mapping"),
        (lambda: Pipeline([T.DeepSupervision([1]), FLIP]), "must be the last"),
        (lambda: Pipeline([T.Resample(1)])(X), "Resample: .*spacing="),
        (lambda: Pipeline([T.Normalize((1, 2, 3))])(X), "Normalize: mean has 3 values, for 2"),
        (lambda: Pipeline.load(None), "path is None"),
        (lambda: T.RandomCrop((4, 4)), "RandomCrop: size .*three for D, H, W"),
        (lambda: T.RandomAffine(degrees=(1, 2, 3)), "RandomAffine: degrees .*mapping"),
        (lambda: T.RandomAffine(scale=(0, 1)), r"scale\[0\] is 0; it must be positive"),
        (lambda: T.Gamma(T.Normal(1, 1, low=-2, high=-1)), "exponent is -1.0; it must be positive"),
        (lambda: T.Pad(1, fill=np.zeros(2)), "Pad: fill .*expected a number"),
        (lambda: T.Choice((1, 2), (1,)), "Choice: weights"),
        (lambda: T.Split(2, 3), "Split: middle"),
        (lambda: T.OneOf([T.Regions([1])]), "OneOf: Regions acts on a whole batch"),
    ],
)
def test_a_bad_argument_names_its_cause(make, words):
    with pytest.raises(rpp3d.Error, match=words):
        make()


def explained(steps, batch=X, **options):
    return Pipeline(steps, **options).explain(batch).splitlines()


def test_explain_shows_what_is_fused():
    steps = [T.RandomCrop(3, 1), T.RandomAffine(9), T.Shift(1), T.Contrast(2, p=0.1), FLIP]
    assert explained(steps, {"image": X, "label": Y}) == [
        "image (image): at most 2 passes",
        "  1. resample (linear): RandomCrop + RandomAffine + RandomFlip; then Shift; "
        "takes statistics [3×3×3]",
        "  2. Contrast, only where drawn [3×3×3]",
        "label (label): at most 1 pass",
        "  1. resample (label): RandomCrop + RandomAffine + RandomFlip [3×3×3]",
    ]


def test_explain_warns_of_a_statistic_before_a_crop():
    assert "the whole volume" in explained([T.Normalize(), T.CenterCrop(3)])[1]
    assert "the whole volume" not in "".join(explained([T.CenterCrop(3), T.Normalize()]))


@pytest.mark.parametrize(
    ("steps", "options", "passes"),
    [
        ([], {}, 0),
        ([], {"dtype": "float16"}, 1),
        ([T.Shift(1), T.Brightness(2), T.CenterCrop(3)], {"dtype": "float16"}, 1),
        ([T.Shift(1), T.Brightness(2)], {"fuse": False}, 2),
        ([T.Pad(1), T.RandomAffine(9)], {}, 1),
        ([T.Pad(1), T.RandomAffine(9, border="edge")], {}, 2),
        ([T.Pad(1, fill=float("nan")), T.RandomAffine(9, fill=float("nan"))], {}, 1),
        ([FLIP, T.Normalize()], {}, 2),
        ([FLIP, T.Normalize()], {"dtype": "float16"}, 3),
        ([T.GaussianBlur(1)], {}, 1),
        ([T.GaussianBlur(5)], {}, 2),
        ([T.GaussianBlur(50)], {}, 3),
    ],
)
def test_explain_counts_the_passes(steps, options, passes):
    lines = explained(steps, **options)
    assert f"at most {passes} pass" in lines[0]
    assert len(lines) == passes + 1


def test_explain_counts_the_way_back_to_an_unsigned_label():
    assert explained([T.Pad(1, fill=-1)], {"label": Y})[-1] == "  2. convert to uint8"
