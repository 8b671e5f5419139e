"""Apply, Lambda, Compose, Join and `keys=`, against NumPy."""

import copy
import pickle

import numpy as np
import pytest

import rpp3d
from rpp3d import Draw, Pipeline, Volume
from rpp3d import transforms as T
from rpp3d.data import PatchLoader
from rpp3d.transforms.step import Intensity, Step

from support.data import assert_same_bits, in_layout
from support.replay import replay

X = np.random.default_rng(0).normal(size=(5, 2, 4, 5, 6)).astype("f4")
Y = (abs(X[:, :1]) * 2).astype("u1")
IDS = {"ids": list(range(5)), "epoch": 0}
FLIP = T.RandomFlip("W", 1)


def on_host(target, function):
    """The function for any framework, whose arrays it need not know."""

    def wrapped(sample, rng):
        arrays = {k: target.get(v) if hasattr(v, "shape") else v for k, v in sample.items()}
        answer = function(arrays, rng)
        return {k: target.put(v.copy()) if hasattr(v, "shape") else v for k, v in answer.items()}

    return wrapped


def test_apply_changes_and_adds_keys(target, layout):
    axis = layout.index("C") - 1

    def function(sample, rng):
        image, label = sample["image"], sample["label"]
        one_hot = np.concatenate([label == n for n in range(3)], axis)
        return {"image": image * sample["gain"], "label": one_hot, "far": label / 2, "seen": True}

    step = T.Apply(on_host(target, function), adds={"far": "map", "seen": None})
    pipe = Pipeline([T.Shift(1), step, FLIP, T.Shift(2)], layout=layout)
    batch = {"image": target.put(in_layout(X, layout)), "label": target.put(in_layout(Y, layout))}
    got = pipe(batch | {"gain": [1, 2, 3, 4, 5]})
    gains = np.arange(1, 6, dtype="f4").reshape(5, 1, 1, 1, 1)
    expected = {
        "image": (X + 1) * gains + 2,
        "label": np.arange(3).reshape(3, 1, 1, 1) == Y,
        "far": Y / 2,
    }
    for key, value in expected.items():
        assert_same_bits(target.get(got[key]), in_layout(value[..., ::-1], layout))
    assert got["seen"] == [True] * 5 and got["gain"] == [1, 2, 3, 4, 5]
    assert_same_bits(target.get(batch["image"]), in_layout(X, layout))


def noisy(sample, rng):
    sample["image"] += rng.random()  # in place
    return sample


def test_the_rng_of_apply_follows_the_id_and_replays():
    pipe = Pipeline([T.OneOf([T.Apply(noisy), T.Shift(5)]), T.Apply(noisy, p=0.5)], seed=1)
    got, draw = pipe(X, **IDS), Draw.from_json(pipe.draw(X, **IDS).to_json())
    _, first, shift, second = (values for _, values in draw.steps)
    added = 5.0 * shift["on"]
    for values in (first, second):
        assert 0 < values["on"].sum() < 5
        added += values["on"] * [np.random.default_rng(seed).random() for seed in values["seed"]]
    np.testing.assert_allclose(got, X + added.reshape(5, 1, 1, 1, 1), atol=1e-6)
    assert_same_bits(Pipeline(pipe.steps).apply(draw, X), got)
    assert_same_bits(pipe(X[3], ids=3, epoch=0), got[3])


def test_calls_of_apply_that_were_drawn_ahead():
    ahead, alone = (Pipeline([T.Apply(noisy, p=0.7)], seed=0) for _ in range(2))
    for _ in range(8):
        drawn = alone.draw(X).steps[0][1]
        added = drawn["on"] * [np.random.default_rng(seed).random() for seed in drawn["seed"]]
        np.testing.assert_allclose(ahead(X), X + added.reshape(5, 1, 1, 1, 1), atol=1e-6)


def test_apply_may_return_views_and_one_buffer_again_and_again():
    buffer = np.zeros((4, 5, 6), "i8")

    def function(sample, rng):
        buffer[...] = sample["label"][0] * 2
        return {"image": sample["other"][..., ::-1], "other": sample["image"], "label": buffer}

    pipe = Pipeline([T.Apply(function)], roles={"other": "image"})
    got = pipe({"image": list(X), "other": list(-X), "label": list(Y[:, 0])})
    assert_same_bits(got["image"], list(-X[..., ::-1]))
    assert_same_bits(got["other"], list(X))
    assert_same_bits(got["label"], list(Y[:, 0].astype("i8") * 2))


def test_apply_that_skips_samples_keeps_the_dtype():
    pipe = Pipeline([T.Apply(lambda s, rng: {"label": s["label"] + 1.0, "n": -1}, p=0.5)], seed=0)
    batch = {"label": Y, "n": range(5)}
    got, on = pipe(batch, **IDS), pipe.draw(batch, **IDS).steps[0][1]["on"]
    assert 0 < on.sum() < 5 and got["n"] == np.where(on, -1, range(5)).tolist()
    assert_same_bits(got["label"], Y + on.reshape(5, 1, 1, 1, 1))


def test_added_keys_are_volumes_and_can_be_inverted():
    edges = T.Apply(lambda s, rng: {"edges": s["image"][:1] > 0}, adds={"edges": "label"})
    pipe, volume = Pipeline([edges, T.Join("image", "clean"), T.Pad(1)]), Volume(X[0])
    got = pipe({"image": volume})
    assert got["edges"].is_label and (got["edges"].affine == got["clean"].affine).all()
    back = pipe.invert(pipe.draw({"image": volume}), got, skip=True)
    assert_same_bits(back["edges"].data, X[0, :1] > 0)
    np.testing.assert_array_equal(back["clean"].affine, volume.affine)
    assert pipe({"image": X[:0]})["edges"].shape == (0, 1, 6, 7, 8)


def test_own_steps_in_the_loader():
    def named(sample, rng):
        return {"image": sample["image"] + sample["n"] + rng.random(), "n": -sample["n"]}

    steps = [
        T.Join("image", "clean"),
        T.Pointwise(lambda x, a: x * a, a=(1, 2), keys="image"),
        T.RandomCrop(3),
        T.Compose([T.Apply(named), T.Shift((0, 1), keys="clean", per_channel=True)], p=0.8),
    ]
    pipe, cases = Pipeline(steps, seed=0), [{"image": x, "n": n} for n, x in enumerate(X)]
    (got,) = PatchLoader(cases, pipe, 5, shuffle=False, device="cpu")
    drawn = [values for _, values in pipe.draw({"image": X}, **IDS).steps]
    for n in range(5):
        box, on = (
            X[n, :, *map(slice, drawn[2]["start"][n], drawn[2]["start"][n] + 3)],
            drawn[3]["on"][n],
        )
        added = n + np.random.default_rng(drawn[4]["seed"][n]).random()
        np.testing.assert_allclose(got["image"][n], box * drawn[1]["a"][n] + on * added, atol=1e-5)
        np.testing.assert_allclose(got["clean"][n].T, box.T + on * drawn[5]["offset"][n], atol=1e-6)
        assert got["n"][n] == (-n if on else n)


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (lambda s: s["image"], {}, "returned a ndarray; expected a dict"),
        (lambda s: {"new": s["image"]}, {}, r"new key 'new': pass adds="),
        (lambda s: {}, {"adds": {"new": "map"}}, "'new', which the function did not return"),
        (lambda s: {}, {"adds": {"new": "map"}, "p": 0.5}, "must apply to every sample"),
        (lambda s: {}, {"adds": {"label": "map"}}, "has the role 'label'"),
        (lambda s: {"image": s["image"][..., 1:]}, {}, r"still measures \(4, 5, 6\)"),
        (lambda s: {"image": s["image"][:1]}, {}, "image has 1 channels.*must have 2"),
        (lambda s: {"image": 3}, {}, "image is a int"),
        (lambda s: {"label": s["image"]}, {"p": 0.99}, "label has 2 channels"),
        (lambda s: {"label": s["label"] / 2}, {"p": 0.99}, r"\.5, which its dtype, uint8"),
    ],
)
def test_a_wrong_answer_of_apply_is_named(function, options, words):
    with pytest.raises(rpp3d.Error, match=f"Apply: .*{words}"):
        Pipeline([T.Apply(lambda s, rng: function(s), **options)], seed=0)({"image": X, "label": Y})


def test_a_new_image_may_have_any_channels_unless_they_were_drawn_for():
    first = T.Apply(lambda s, rng: {"new": s["image"][:1]}, adds={"new": "image"})
    assert_same_bits(Pipeline([first, T.Shift(1)])({"image": X})["new"], X[:, :1] + 1)
    with pytest.raises(rpp3d.Error, match=r"Shift drew a value for each of 4 .*finds 3.*keys="):
        Pipeline([first, T.Shift((0, 1), per_channel=True)])({"image": X})


@pytest.mark.parametrize(("dtype", "wrong"), [("u1", 0.5), ("u1", 256), ("i2", np.nan), ("?", 2)])
def test_a_lambda_may_not_lose_values_of_a_label(target, dtype, wrong):
    label = (Y > 0).astype(dtype)
    floats = label.astype("f4")
    pipe = Pipeline([T.Lambda(lambda _: target.put(floats), keys=["label"])])
    assert_same_bits(target.get(pipe({"label": target.put(label)})["label"]), label)
    floats[4, 0, 3, 4, 5] = wrong
    with pytest.raises(rpp3d.Error, match=f"gave label the value {wrong}, which its dtype"):
        pipe({"label": target.put(label)})


def test_a_lambda_may_leave_the_mark_of_the_outside():
    pipe = Pipeline([T.Pad(1, fill=-1), T.Lambda(lambda y: y * 1.0, keys="label")])
    assert_same_bits(pipe({"label": Y})["label"], np.pad(Y, [(0, 0)] * 2 + [(1, 1)] * 3))


def test_compose_is_taken_whole_or_not_at_all(target):
    both = T.Compose([FLIP, T.Brightness(2), T.Shift(1, p=0.5)], p=0.8)
    pipe = Pipeline([T.OneOf([both, T.Shift(7)], (3, 1))], seed=0)
    x = np.tile(X, (4, 1, 1, 1, 1))
    draw = pipe.draw(x)
    _, whole, flip, gain, shift, other = (values["on"] for _, values in draw.steps)
    assert (whole == flip).all() and (whole == gain).all() and not (whole & other).any()
    assert 0 < shift.sum() < whole.sum() < 20 - other.sum() and not (shift & ~whole).any()
    np.testing.assert_allclose(
        target.get(pipe.apply(draw, target.put(x))), replay(pipe, draw, x), 1e-6, 1e-6
    )


def test_a_compose_that_all_take_may_hold_any_step():
    steps = [T.Compose([T.RemapLabels({1: 9}), T.Compose([FLIP, T.DeepSupervision([1])])])]
    got = Pipeline(steps)({"label": Y})
    assert_same_bits(got["label_scales"][0], np.where(Y == 1, 9, Y)[..., ::-1])


@pytest.mark.parametrize("as_list", [False, True])
def test_join(target, layout, as_list):
    def form(x):
        return (
            [in_layout(s[:, n % 2 :], layout) for n, s in enumerate(x)]
            if as_list
            else in_layout(x, layout)
        )

    big = Y.astype("i8") + 2**60
    roles = {"t2": "image", "t1": "image", "big": "label"}
    steps = [
        T.Join(["t2", "t1", "label"], "t1"),
        T.Join(["label", "big"], "all"),
        T.Join("t2", "copy"),
    ]
    batch = {"t1": X[:, :1], "t2": X[:, 1:], "label": Y, "big": big}
    pipe = Pipeline([*steps, T.Shift(1, keys="t2")], roles=roles, layout=layout)
    got = pipe({key: target.put(form(value)) for key, value in batch.items()})
    for key, expected in {
        "t1": np.concatenate([X[:, ::-1], Y], 1),
        "all": np.concatenate([Y, big], 1),
        "copy": X[:, 1:],
        "t2": X[:, 1:] + 1,
    }.items():
        assert_same_bits(target.get(got[key]), form(expected))


def test_keys_choose_the_images_and_the_order_of_their_channels(target):
    steps = [FLIP, T.Normalize((1, 2, 3), 2, keys=["t2", "image"]), T.Contrast(0.5, keys="t2")]
    pipe = Pipeline(steps, roles={"t2": "image", "ct": "image"})
    batch = {"image": X, "t2": X[:, :1], "ct": Y.astype("i2")}
    got = pipe({key: target.put(value) for key, value in batch.items()})
    x = X[..., ::-1]
    np.testing.assert_allclose(target.get(got["image"]).T, (x.T - [[2], [3]]) / 2, atol=1e-6)
    t2 = (x[:, :1] - 1) / 2
    np.testing.assert_allclose(
        target.get(got["t2"]), (t2 + t2.mean((2, 3, 4), keepdims=True)) / 2, atol=1e-6
    )
    assert_same_bits(target.get(got["ct"]), batch["ct"][..., ::-1])


def test_two_views_get_draws_of_their_own():
    noise = [T.GaussianNoise(1, keys=key) for key in ("image", "view")]
    pipe = Pipeline([T.Join("image", "view"), T.Join("image", "clean"), *noise], seed=0)
    got = pipe.apply(Draw.from_json(pipe.draw({"image": X}).to_json()), {"image": X})
    assert_same_bits(got["clean"], X)
    noises = [(got[key] - X).ravel() for key in ("image", "view")]
    assert abs(np.cov(noises) - np.eye(2)).max() < 0.15


def nested(depth):
    step = T.Shift(1)
    for _ in range(depth):
        step = T.OneOf([step])
    return step


def test_the_deepest_nesting_still_works():
    pipe = copy.deepcopy(pickle.loads(pickle.dumps(Pipeline([nested(100)]))))
    assert repr(pipe).count("OneOf") == 100
    assert_same_bits(pipe(X), X + 1)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: nested(600), "nested 101 deep; the limit is 100"),
        (lambda: T.Compose([T.Join("a", "b")], p=0.5), "Join acts on a whole batch"),
        (lambda: T.OneOf([T.Compose([T.Regions([1])])]), "Regions acts on a whole batch"),
        (lambda: Pipeline([T.Compose([T.DeepSupervision([1])]), FLIP]), "must be the last"),
        (lambda: Pipeline([T.Join(["image", "t2"], "x")]), "Join: keys holds 't2'"),
        (lambda: Pipeline([T.Join(["image", "label"], "x")])(X), "Join: keys holds 'label'"),
        (lambda: Pipeline([T.Shift(1, keys="label")]), "Shift: keys holds 'label'.*images"),
        (lambda: T.Shift(1, keys=["a", "a"]), "name each key once"),
        (lambda: T.Apply(max, adds={"a": "mask"}), r"adds\['a'\]"),
        (
            lambda: type("Mine", (Intensity,), {"__module__": "mine"}),
            "internal.*Pointwise or Apply",
        ),
        (lambda: type("Mine", (Step,), {"__module__": "mine"}), "derives from Step"),
    ],
)
def test_refusals(make, words):
    with pytest.raises(rpp3d.Error, match=words):
        make()
