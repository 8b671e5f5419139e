"""Inputs that are easy to get silently wrong, and what they must give."""

import pickle

import numpy as np
import pytest
import scipy.ndimage

import rpp3d
from rpp3d import Pipeline, Volume, io
from rpp3d import transforms as T
from rpp3d.data import PatchLoader

from support import needs, targets
from support.data import assert_same_bits
from support.replay import replay

X = np.random.default_rng(0).normal(size=(2, 1, 10, 10, 10)).astype("f4")


@pytest.mark.parametrize("border", ["constant", "edge", "reflect"])
@pytest.mark.parametrize(
    "first", [T.CenterCrop(4), T.Resize(4), T.RandomAffine((-30, 30), size=4)], ids=repr
)
def test_a_crop_that_is_larger_than_its_input_pads(target, first, border):
    pipe = Pipeline([first, T.CenterCrop((8, 8, 3), border=border)], seed=0)
    x = [X[0], X[1, :, :3]]
    got = pipe.apply(draw := pipe.draw(x), target.put(x))
    np.testing.assert_allclose(target.get(got), replay(pipe, draw, x), atol=1e-5)


def test_resample_after_a_quarter_turn_gives_its_spacing():
    volume, turn = (
        Volume(np.zeros((8, 24, 24), "f4"), np.diag([3, 1, 1, 1])),
        T.RandomRot90("DH", 1),
    )
    got = Pipeline([turn, T.CenterCrop((20, 8, 24)), T.Resample((1, 1, 2))])(volume)
    assert (got.data.shape, got.spacing) == ((1, 20, 24, 12), pytest.approx((1, 1, 2)))
    assert Pipeline([turn])(volume).spacing == rpp3d.rot90(volume, 1, "DH").spacing == (3, 1, 1)


@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_at_a_tie_image_and_label_take_the_later_slice(target, dtype):
    x = np.indices((40, 2, 2))[None, :1].repeat(20, 0)
    pipe = Pipeline(
        [T.Resample((1.5, 1, 1), interpolation="nearest"), T.RandomCrop((8, 2, 2))], seed=0
    )
    batch = {"image": target.put(x.astype("i2")), "label": target.put(x.astype(dtype))}
    got = pipe.apply(draw := pipe.draw(batch, spacing=1), batch)
    expected = (2 * (draw.steps[1][1]["start"][:, :1] + np.arange(8)) + 1) * 40 // 54
    assert 20 in expected
    for key in batch:
        np.testing.assert_array_equal(target.get(got[key])[:, 0, :, 0, 0], expected)


@pytest.mark.parametrize("axis", range(3))
def test_nothing_moves_along_an_axis_of_one_voxel(target, axis):
    shape = [24, 24, 24]
    shape[axis] = 1
    inner = (..., *(slice(None) if n == 1 else slice(9, -9) for n in shape))
    ones = np.ones((3, 1, *shape), "f4")
    for step in (T.RandomElastic(4), T.RandomAffine((-30, 30), (0.8, 1.2), (-0.1, 0.1), (-2, 2))):
        got = Pipeline([step], seed=0)(
            {"image": target.put(ones), "label": target.put(ones.astype("u1"))}
        )
        assert all((target.get(value)[inner] == 1).all() for value in got.values())


def test_a_slice_still_turns_within_its_plane():
    got = Pipeline([T.RandomAffine(20)])(X[0, 0, :1])
    expected = scipy.ndimage.rotate(X[0, 0, 0], -20, reshape=False, order=1, mode="grid-constant")
    np.testing.assert_allclose(got[0], expected, atol=1e-5)


def ignored():
    label = np.full((1, 24, 24, 24), 2, np.uint8)  # not annotated
    label[0, 12:, 12:, 12:], label[0, 18, 19, 20] = 0, 1
    return label


@pytest.mark.parametrize(
    "steps",
    [
        [T.RemapLabels({2: 0})],
        [T.RandomFlip(), T.Regions([1]), T.Pad(1)],
        [T.RandomFlip("W", swap_labels={"W": [(1, 2)]}, p=1), T.RemapLabels({1: 0, 2: 1})],
        [T.RandomRot90(), T.Lambda(lambda y: y % 2, keys=["label"]), T.RandomFlip()],
        [T.Apply(lambda s, rng: {"label": np.roll(s["label"] == 1, -rng.integers(9), 1)})],
    ],
    ids=["remap", "regions", "swap", "lambda", "apply"],
)
def test_a_crop_aims_at_the_label_as_it_finds_it(steps, tmp_path):
    pipe = Pipeline([*steps, T.RandomCrop(3, foreground=1)], seed=0)
    np.save(path := tmp_path / "label.npy", ignored())
    options = {"patches_per_case": 6, "device": "cpu", "cache_dir": tmp_path / "cache"}
    list(PatchLoader([{"label": path}], Pipeline(pipe.steps[-1:]), 6, **options))  # for the cache
    (loaded,) = PatchLoader([{"label": path}], pipe, 6, **options)
    for got in (pipe({"label": [ignored()] * 6}), loaded):
        assert got["label"][:, 0, 1, 1, 1].all() and got["label"].sum() == 6


def test_every_channel_of_zeros_and_ones_is_a_class(tmp_path):
    label = np.concatenate([0 * ignored(), ignored() == 1])
    np.save(path := tmp_path / "label.npy", label)
    pipe = Pipeline([T.RandomCrop(3, foreground=1)], seed=0)
    (loaded,) = PatchLoader([{"label": path}], pipe, 4, patches_per_case=4, device="cpu")
    assert loaded["label"][:, 1, 1, 1, 1].all() and pipe({"label": label})["label"][1, 1, 1, 1]
    assert {k: v.tolist() for k, v in T.find_foreground(label).items()} == {2: [[18, 19, 20]]}
    assert T.find_foreground(2 * label) == {}


@pytest.mark.parametrize("millimetres", [1e-7, 2e-4, 1, 100])
def test_grids_are_compared_in_voxels(millimetres):
    affine = np.diag([millimetres] * 3 + [1.0])
    image, near, far = (
        Volume(X[0], affine + np.eye(4, k=3) * millimetres * d) for d in (0, 0.01, 0.03)
    )
    assert_same_bits(Pipeline([])({"image": image, "label": near})["label"].data, X[0])
    with pytest.raises(rpp3d.Error, match=r"0\.03 voxels apart"):
        Pipeline([])({"image": image, "label": far})


def test_a_volume_remembers_that_it_is_a_label(tmp_path):
    io.write(tmp_path / "label.npy", Volume(np.where(X[0] > 0, 60, 3).astype("u1")))
    label = pickle.loads(pickle.dumps(io.read(tmp_path / "label.npy", label=True, orient="RAS")))
    pipe = Pipeline([T.RandomAffine((-30, 30), border="edge"), T.Shift(0.5)], seed=0)
    got = pipe.apply(draw := pipe.draw(label), rpp3d.flip(label, "W"))
    for volume in (got, pipe.invert(draw, got, fill=3), rpp3d.resize(rpp3d.crop(label, 1, 7), 11)):
        assert volume.is_label and np.unique(volume.data).tolist() == [3, 60]
    for blended in (rpp3d.gaussian_blur(label, 1), rpp3d.resize(label, 13, interpolation="linear")):
        assert not blended.is_label and len(np.unique(blended.data)) > 2


@pytest.mark.parametrize(
    ("step", "is_random"),
    [
        (T.RandomFlip(), True),
        (T.Shift(1, p=0.999), True),
        (T.GaussianNoise(1), True),
        (T.RandomAffine(9, p_rotate=0.001), True),
        (T.RandomFlip("W", 1), False),
        (T.Shift(1), False),
    ],
    ids=repr,
)
def test_only_a_random_pipeline_is_refused_in_a_graph(step, is_random, monkeypatch):
    target, pipe = targets.open_target("hip-standin"), Pipeline([step], seed=0)
    given, draw = target.put(X), pipe.draw(X)
    monkeypatch.setattr(target.standin.runtime().state, "capturing", 1)
    with target.side_stream():
        if is_random:
            with pytest.raises(rpp3d.Error, match=r"cannot be captured.*apply\(draw"):
                pipe(given, ids=[0, 1], epoch=0)
        got = pipe.apply(draw, given) if is_random else pipe(given)
    np.testing.assert_allclose(target.get(got), replay(pipe, draw, X), atol=1e-4)


@pytest.mark.parametrize("name", ["torch-gpu"] * targets.is_worth_trying("torch-gpu"))
def test_a_real_graph(name):
    torch, x = needs.module("torch"), targets.open_target(name).put(X)
    random, fixed = (Pipeline([T.RandomFlip("W", p), T.Shift(1)]) for p in (0.5, 1))
    fixed(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        with pytest.raises(rpp3d.Error, match="cannot be captured"):
            random(x)
        got = fixed(x)
    x *= 2
    graph.replay()
    np.testing.assert_array_equal(got.cpu(), 2 * X[..., ::-1] + 1)


@pytest.mark.filterwarnings("error")
def test_a_list_by_channel_warns_of_the_order_of_the_keys():
    batch = {key: np.zeros((1, 2, 2, 2), "f4") for key in ("t1", "t1ce", "t2", "flair")}
    roles, means = dict.fromkeys(batch, "image"), (1, 2, 3, 4)
    with pytest.warns(UserWarning, match="flair, t1, t1ce, t2.*Join") as caught:
        got = Pipeline([T.Normalize(means, 1)], roles=roles)(batch)
    assert caught[0].filename == __file__ and [v.max() for v in got.values()] == [-2, -3, -4, -1]
    got = Pipeline([T.Normalize(means, 1, keys=list(batch))], roles=roles)(batch)
    assert [v.max() for v in got.values()] == [-1, -2, -3, -4]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("key", ["points", "boxes"])
def test_coordinates_without_a_role_pass_through_with_a_warning(key):
    batch = {"image": X, key: np.zeros((2, 3, 6))}
    with pytest.warns(UserWarning, match=f"roles={{'{key}': None}}"):
        assert Pipeline([T.RandomFlip()])(batch)[key] is batch[key]
    assert Pipeline([T.RandomFlip()], roles={key: None})(batch)[key] is batch[key]


@pytest.mark.parametrize("label", [1, [0, 1], np.array([0, 1])])
def test_a_class_under_the_key_label_is_told_of_roles(label):
    with pytest.raises(rpp3d.Error, match=r"roles=\{'label': None\}"):
        Pipeline([])({"image": X, "label": label})
    with pytest.raises(rpp3d.Error, match=r"roles=\{'label': None\}"):
        PatchLoader([{"image": X[0], "label": 1}], Pipeline([]), 1)
    assert Pipeline([], roles={"label": None})({"image": X, "label": label})["label"] is label
