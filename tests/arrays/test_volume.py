"""A Volume whose voxels hold their own place in the world shows whether an affine is right."""

import pickle

import numpy as np
import pytest

import rpp3d
from rpp3d import Pipeline, Volume
from rpp3d import transforms as T

# D runs to the left, H to the head and W to the back, all a little oblique.
AFFINE = np.array([[-3, 0.1, 0, 40], [0.2, 0, -1, 7], [0, 2, 0.1, -9], [0, 0, 0, 1]])


def places(shape, affine):
    return np.tensordot(affine[:3, :3], np.indices(shape), 1) + affine[:3, 3, None, None, None]


def atlas(shape=(8, 10, 12), affine=AFFINE):
    return Volume(places(shape, affine).astype("f4"), affine)


def assert_in_place(volume):
    expected = places(volume.data.shape[1:], volume.affine)
    known = ~np.isnan(volume.data)
    assert known.any()
    np.testing.assert_allclose(volume.data[known], expected[known], atol=1e-4)


@pytest.mark.parametrize(
    "op",
    [
        lambda v: rpp3d.crop(v, (1, -2, 3), (4, 6, 20), fill=np.nan),
        lambda v: rpp3d.pad(v, (1, 2, 3), 1, fill=np.nan),
        lambda v: rpp3d.pad_to(v, (11, 10, 17), fill=np.nan),
        lambda v: rpp3d.pad_to(v, multiple=7, align="start", fill=np.nan),
        lambda v: rpp3d.resize(v, (4, 5, 3)),
        lambda v: rpp3d.permute(v, "WDH"),
        lambda v: rpp3d.avg_pool(v, rpp3d.Window((2, 3, 4), 2)),
        lambda v: rpp3d.flip(v, "", roi=rpp3d.ROI((1, 2, 3), 4)),
        lambda v: rpp3d.scale_shift(x=v, scale=1),
        Pipeline(
            [T.RandomCrop(6), T.Pad(2, fill=np.nan), T.RandomAffine(size=7, p=0, fill=np.nan)],
            seed=0,
        ),
        Pipeline([T.Resample((6, 4, 2)), T.CenterCrop(3)]),
    ],
)
def test_anatomy_stays_where_it_was(op):
    assert_in_place(op(atlas()))
    for volume in op([atlas(), atlas((8, 10, 12), AFFINE @ np.diag([1, 0.5, 2, 1]))]):
        assert_in_place(volume)


def test_flips_and_turns_keep_the_affine(target):
    volume = atlas()
    given = Volume(target.put(volume.data), AFFINE)
    for got, expected in [
        (rpp3d.flip(given, "LR"), volume.data[:, ::-1]),
        (rpp3d.flip(given, ("ap", "SI")), volume.data[:, :, ::-1, ::-1]),
        (Pipeline([T.RandomFlip("LR,AP", 1)])(given), volume.data[:, ::-1, :, ::-1]),
        (rpp3d.rot90(given, 2), np.rot90(volume.data, 2, (2, 3))),
    ]:
        np.testing.assert_array_equal(target.get(got.data), expected)
        np.testing.assert_array_equal(got.affine, AFFINE)


def test_each_sample_is_flipped_along_its_own_left_and_right():
    label = np.random.default_rng(0).integers(0, 4, (4, 5, 6), np.uint8)
    batch = {"label": [Volume(label, AFFINE), Volume(label)]}
    pipe = Pipeline([T.RandomFlip("LR", 1, swap_labels={"LR": [(1, 2)]})])
    draw = rpp3d.Draw.from_json(pipe.draw(batch).to_json())
    got, swapped = pipe.apply(draw, batch), np.array([0, 2, 1, 3])[label]
    np.testing.assert_array_equal(got["label"][0].data[0], swapped[::-1])
    np.testing.assert_array_equal(got["label"][1].data[0], swapped[..., ::-1])
    for volume in pipe.invert(draw, got)["label"]:
        np.testing.assert_array_equal(volume.data[0], label)


def test_invert_and_deep_supervision_get_their_affines():
    batch = {"image": atlas(), "label": Volume(np.ones((8, 10, 12), "u1"), AFFINE)}
    pipe = Pipeline([T.RandomCrop(4), T.DeepSupervision([1, 0.5])], seed=0)
    got = pipe.apply(draw := pipe.draw(batch), batch)
    np.testing.assert_allclose(got["label_scales"][1].affine, rpp3d.resize(got["image"], 2).affine)
    back = pipe.invert(draw, got["image"], fill=np.nan)
    np.testing.assert_allclose(back.affine, AFFINE, atol=1e-12)
    assert_in_place(back)


def test_concat_and_mirror_average():
    volume = atlas()
    halves = [rpp3d.crop(volume, (start, 0, 0), (4, 10, 12)) for start in (0, 4)]
    assert_in_place(rpp3d.concat(halves, "D"))
    mean = rpp3d.mirror_average(lambda data: data.cumsum(1), volume, "LR")
    np.testing.assert_allclose(
        mean.data, (volume.data.sum(1, keepdims=True) + volume.data) / 2, atol=1e-4
    )


def test_spacing_and_pickling():
    volume = pickle.loads(pickle.dumps(Volume(np.ones((2, 3, 4)), np.diag([3, -1, 2, 1]))))
    assert (volume.spacing, volume.data.shape) == ((3, 1, 2), (1, 2, 3, 4))
    assert pickle.loads(pickle.dumps(rpp3d.flip)) is rpp3d.flip


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Volume(np.ones((2, 3))), "C, D, H, W"),
        (lambda: Volume(np.ones((2, 3, 4)), np.diag([1, 0, 1, 1])), "an inverse"),
        (lambda: rpp3d.flip(atlas().data, "LR"), "only a Volume"),
        (lambda: rpp3d.flip(atlas(), "W", layout="NDHWC"), "no other layout"),
        (lambda: rpp3d.flip([atlas(), atlas().data], "W"), "mixes"),
        (lambda: Pipeline([T.RandomFlip("LR")])(atlas().data), "only Volumes"),
        (lambda: Pipeline([])({"image": atlas(), "label": Volume(atlas().data)}), "same grid"),
        (lambda: Pipeline([])({"image": atlas(), "dose": atlas()}), "no role"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(rpp3d.Error, match=message):
        call()


def test_a_volume_is_not_resized_to_nothing():
    with pytest.raises(rpp3d.Error, match="would have no spacing"):
        rpp3d.resize(Volume(np.zeros((2, 2, 2), "f4")), (2, 0, 2))
