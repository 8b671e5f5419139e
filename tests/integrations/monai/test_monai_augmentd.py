"""The dictionary transform, inside MONAI's Compose."""

import pickle

import numpy as np
import pytest

import rpp3d
from rpp3d import transforms as T
from rpp3d.errors import ArgumentError

from support import needs

X = np.random.default_rng(0).random((1, 8, 9, 10), np.float32)
LABEL = (X * 3).astype("i2")
AFFINE = np.array([[0, -2, 0, 5], [1, 0, 0, -7], [0, 0, 3, 11], [0, 0, 0, 1.0]])
KEYS = ["image", "label"]


@pytest.fixture
def monai():
    yield (module := needs.module("monai"))
    module.utils.set_determinism(None)


def augmentd(steps, keys=KEYS, allow_missing_keys=False, **options):
    from rpp3d.integrations.monai import Augmentd

    return Augmentd(keys, rpp3d.Pipeline(steps, **options), allow_missing_keys)


def case(monai):
    def tensor(array):
        return monai.data.MetaTensor(array.copy(), affine=AFFINE, meta={"filename_or_obj": "a.nii"})

    return {"image": tensor(X), "label": tensor(LABEL), "name": "a"}


def test_it_agrees_with_monais_crop_and_keeps_metadata(monai):
    M, data = monai.transforms, case(monai)
    first, last = M.Flipd(KEYS, 0), M.ScaleIntensityd("image")
    ours = augmentd([T.CenterCrop((4, 5, 6))])
    expected = M.Compose([first, M.CenterSpatialCropd(KEYS, (4, 5, 6)), last])(data)
    for lazy in (False, True):
        got = M.Compose([first, ours, last], lazy=lazy)(data)
        for key in KEYS:
            assert type(got[key]) is monai.data.MetaTensor
            np.testing.assert_array_equal(got[key].numpy(), expected[key].numpy())
            np.testing.assert_allclose(got[key].affine, expected[key].affine)
            assert got[key].meta["filename_or_obj"] == "a.nii" and got[key].applied_operations
        assert got["name"] == "a"
    ours(data)
    np.testing.assert_array_equal(data["image"].affine, AFFINE)


def test_a_flip_moves_the_anatomy_and_scales_have_their_own_affines(monai):
    out = augmentd([T.RandomFlip("D", p=1), T.DeepSupervision([1, (0.5, 1, 0.5)])])(case(monai))
    np.testing.assert_array_equal(out["label"].numpy(), LABEL[:, ::-1], strict=True)
    np.testing.assert_array_equal(out["image"].affine, AFFINE)
    np.testing.assert_allclose(out["label_scales"][1].pixdim, (2, 2, 6))
    assert monai.data.list_data_collate([out, out])["image"].shape == (2, *X.shape)


def test_the_affine_gives_the_spacing(monai):
    steps = [T.RandomAffine(degrees={"D": 30})]
    got = augmentd(steps, "image")(case(monai))["image"].numpy()
    np.testing.assert_allclose(got, rpp3d.Pipeline(steps)(X, spacing=(1, 2, 3)), atol=1e-6)
    assert not np.allclose(got, rpp3d.Pipeline(steps)(X), atol=0.01)


def test_draws_follow_monais_random_state(monai):
    def make():
        return monai.transforms.Compose([augmentd([T.RandomCrop((2, 3, 4))])])

    def corners(compose):
        return [float(compose(case(monai))["image"][0, 0, 0, 0]) for _ in range(4)]

    compose = make()
    first = corners(compose.set_random_state(1))
    assert len(set(first)) > 1
    assert corners(compose.set_random_state(1)) == first != corners(compose.set_random_state(2))
    assert corners(pickle.loads(pickle.dumps(compose))) == corners(compose)
    runs = []
    for seed in (3, 3, 4):
        monai.utils.set_determinism(seed)
        runs.append(corners(make()))
    assert runs[0] == runs[1] != runs[2]
    cached = monai.data.CacheDataset([case(monai)], make(), progress=False)
    assert len({float(cached[0]["image"][0, 0, 0, 0]) for _ in range(4)}) > 1


def test_plain_arrays_stay_plain_and_keys_may_be_missing(monai):
    flip = augmentd([T.RandomFlip("W", p=1)], allow_missing_keys=True)
    for data in ({"label": LABEL}, {**case(monai), "label": LABEL}):
        label = flip(data)["label"]
        assert type(label) is np.ndarray
        np.testing.assert_array_equal(label, LABEL[..., ::-1])
    assert flip({"name": "a"}) == {"name": "a"}


def test_mistakes_are_named(monai):
    steps = [T.RandomFlip()]
    with pytest.raises(ArgumentError, match="'seg', which has no role"):
        augmentd(steps, ["image", "seg"])
    with pytest.raises(ArgumentError, match="layout NDHWC"):
        augmentd(steps, layout="NDHWC")
    with pytest.raises(ArgumentError, match="'label'; did you mean 'labels'"):
        augmentd(steps)({"image": X, "labels": LABEL})
    with pytest.raises(ArgumentError, match="EnsureChannelFirstd"):
        augmentd(steps)({"image": X[0], "label": LABEL})
    with pytest.raises(ArgumentError, match="lazy operations pending"):
        augmentd(steps)(monai.transforms.Flipd(KEYS, 0, lazy=True)(case(monai)))


@pytest.mark.parametrize("nearest", [True, False])
def test_invertd_undoes_it_among_monais_transforms(monai, nearest):
    M, data = monai.transforms, case(monai)
    steps = [T.RandomFlip(p=1), T.RandomRot90("DH", 1), T.Pad(2), T.GaussianNoise(0)]
    spacing = M.Spacingd(KEYS, (1, 1, 1), mode=("bilinear", "nearest"))
    results = []
    for compose in (M.Compose([spacing, augmentd(steps), M.Flipd(KEYS, 1)]), M.Compose([spacing])):
        sample = compose(data)
        sample["pred"] = monai.data.MetaTensor(sample["image"].as_tensor().repeat(3, 1, 1, 1))
        sample = monai.data.decollate_batch(monai.data.list_data_collate([sample]))[0]
        results.append(M.Invertd("pred", compose, "image", nearest_interp=nearest)(sample)["pred"])
    np.testing.assert_allclose(results[0], results[1], atol=1e-6)
    np.testing.assert_allclose(results[0][0], X[0], atol=1e-5)
    np.testing.assert_allclose(results[0].affine, AFFINE, atol=1e-9)
    assert not results[0].applied_operations


def test_invertd_by_nearest_invents_no_class(monai):
    M, ours = monai.transforms, augmentd([T.RandomAffine((10, 30)), T.RandomElastic(1, 4)])
    sample = (compose := M.Compose([ours]))(case(monai))
    sample["pred"] = monai.data.MetaTensor(5.0 * sample["label"].as_tensor())
    assert set(np.unique(M.Invertd("pred", compose, "image")(sample)["pred"])) == {0, 5, 10}
