"""RandomCrop with classes, weights, masks, points and jitter.

A crop of one voxel starts where it was aimed, so its draw shows the centre.
"""

import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from rpp3d import Pipeline
from rpp3d import transforms as T
from rpp3d.errors import ArgumentError

from support.data import arranged, in_layout
from support.targets import open_target

RNG = np.random.default_rng(0)
LABEL = RNG.choice(np.array([-1, 0, 1, 2, 7], "i2"), (1, 5, 6, 7), p=[0.1, 0.5, 0.3, 0.07, 0.03])
IMAGE = RNG.normal(size=(2, 5, 6, 7)).astype("f4")


def centres(target, steps, count=40, layout="NCDHW", roles=None, **sample):
    """The starts of the last step, as an index."""
    batch = {k: target.put(in_layout(np.stack([v] * count), layout)) for k, v in sample.items()}
    draw = Pipeline(steps, seed=0, layout=layout, roles=roles).draw(batch)
    return tuple(draw.steps[-1][1]["start"].T)


def assert_shares(flags, share):
    assert scipy.stats.binomtest(int(flags.sum()), len(flags), share).pvalue > 1e-3


def test_groups_are_taken_by_their_weights_and_their_voxels_evenly():
    crop = T.RandomCrop(1, 1, classes=[0, [1, 2], 7, 9, "foreground"], weights=[1, 3, 4, 50, 2])
    found = LABEL[0][centres(open_target("numpy"), [crop], 3000, label=LABEL)]
    counts = {value: np.count_nonzero(value == LABEL) for value in (1, 2, 7)}
    for value, own in ((1, 3 * counts[1] / (counts[1] + counts[2])), (7, 4)):
        assert_shares(found == value, (own + 2 * counts[value] / sum(counts.values())) / 10)
    assert_shares(found == 0, 0.1)
    assert not (found < 0).any()


@pytest.mark.parametrize("dtype", ["i2", "f4", "i8"])
def test_every_centre_is_in_its_class_and_in_the_mask(target, layout, dtype):
    crop = T.RandomCrop(1, 1, classes=[[0, 7], -1], mask="image", mask_above=0.5)
    at = centres(target, [crop], layout=layout, image=IMAGE, label=LABEL.astype(dtype))
    assert {0, -1} <= set(LABEL[0][at]) <= {0, -1, 7}
    assert (IMAGE.max(axis=0)[at] > 0.5).all()


def test_a_mask_confines_the_default_classes_and_the_crops_that_are_not_aimed(target):
    sample = {"image": arranged(IMAGE, "padded"), "label": LABEL}
    for share, values in ((1, {1, 2, 7}), (0, {-1, 0, 1, 2, 7})):
        at = centres(target, [T.RandomCrop(1, share, mask="image")], 150, **sample)
        assert set(LABEL[0][at]) == values
        assert (IMAGE.max(axis=0)[at] > 0).all()


def test_channels_are_classes_and_the_background_is_in_none(target, layout):
    label = np.concatenate([LABEL > 0, LABEL > 1, LABEL == 7])
    for classes, values in (([0], {-1, 0}), ([2], {2, 7}), ([[0, 3]], {-1, 0, 7})):
        crop = T.RandomCrop(1, 1, classes=classes)
        assert set(LABEL[0][centres(target, [crop], 120, layout, label=label)]) == values
    with pytest.raises(ArgumentError, match="values other than 0 and 1"):
        centres(target, [crop], label=np.concatenate([LABEL] * 2))


@settings(max_examples=15)
@given(st.lists(st.lists(st.integers(-2, 2**40), min_size=1, max_size=3), min_size=1, max_size=4))
def test_any_groups_on_a_large_volume(target, classes):
    values = np.array([*classes[0], 5, 2**41])
    label = values[np.arange(40 * 30 * 31).reshape(1, 40, 30, 31) ** 2 % 1009 % len(values)]
    at = centres(target, [T.RandomCrop(1, 1, classes=classes)], 3, label=label)
    assert set(label[0][at]) <= {value for group in classes for value in group}


def test_classes_are_those_after_the_preparation(target):
    label = np.zeros((1, 30, 30, 30), "u1")
    label[0, 4:7, 10:13, 20:23], label[0, 5, 11, 21] = 1, 0
    steps = [T.CropToContent("label"), T.RemapLabels({1: 4}), T.RandomFlip("W", p=1)]
    at = centres(target, [*steps, T.RandomCrop(1, 1, classes=[0, 1])], 5, label=label)
    assert np.array(at).tolist() == [[1] * 5] * 3


def test_a_crop_lies_around_the_largest_component_of_a_group(target):
    label = np.zeros((1, 20, 20, 20), "u1")
    label[0, 2:4, 2:4, 2:4], label[0, 10:13, 10:16, 9:14], label[0, 13:16, 10:16, 9:14] = 1, 1, 2
    crop = T.RandomCrop((6, 6, 5), 1, components=1, classes=[[1, 2]])
    box = scipy.ndimage.find_objects(scipy.ndimage.label(label[0])[0])[1]
    assert {*zip(*centres(target, [crop], 3, label=label), strict=True)} == {
        tuple(s.start for s in box)
    }


def test_jitter_moves_a_centre_evenly(target):
    label = np.zeros((1, 9, 9, 9), "u1")
    label[0, 4, 4, 1] = 1
    d, h, w = centres(target, [T.RandomCrop(1, 1, jitter=(2, 0, 3))], 100, label=label)
    assert (set(d), set(h), set(w)) == ({2, 3, 4, 5, 6}, {4}, {0, 1, 2, 3, 4})
    assert_shares(w == 0, 3 / 7)


def test_aiming_at_points_and_boxes(target):
    image, roles = np.zeros((1, 30, 30, 30), "f4"), {"points": "points", "boxes": "boxes"}
    rows = {"points": [[4, 9.2, 20, 7], [25, 3, 8, 8]], "boxes": [[3, 4, 5, 6, 8, 7]]}
    batch = {k: target.put(np.array([v] * 12, "f4")) for k, v in rows.items()}
    batch["image"] = target.put(np.stack([image] * 12))
    out = Pipeline([T.RandomFlip(), T.RandomCrop(5, 1, key="points")], seed=0, roles=roles)(batch)
    inside = target.get(out["points_inside"])
    np.testing.assert_allclose(target.get(out["points"])[inside][:, :3], 2, atol=0.21)
    assert inside.sum() == 12 and inside.any(axis=0).all()
    out = Pipeline([T.RandomFlip(), T.RandomCrop(5, 1, key="boxes")], seed=0, roles=roles)(batch)
    boxes = target.get(out["boxes"])[:, 0]
    assert (boxes[:, 3:] - boxes[:, :3] == (3, 4, 2)).all()


def test_given_locations_serve_groups():
    locations = [{1: [[1, 1, 1]], 2: [[2, 2, 2]], 3: [[3, 3, 3]]}] * 30
    batch = np.stack([IMAGE] * 30)
    draw = Pipeline([T.RandomCrop(1, 1, classes=[[1, 3], 8])]).draw(batch, locations=locations)
    assert set(draw.steps[0][1]["start"].ravel()) == {1, 3}
    with pytest.raises(ArgumentError, match="no class 0"):
        Pipeline([T.RandomCrop(1, 1, classes=[0])])(batch, locations=locations)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"foreground": 0, "classes": [1]}, "pass foreground=1"),
        ({"weights": [1]}, "classes, which is not given"),
        ({"classes": [1, 2], "weights": [1]}, "expected 2 of them"),
        ({"classes": ["forground"]}, "did you mean 'foreground'"),
        ({"key": "seg"}, "key is 'seg'"),
        ({"mask": "brain"}, "mask is 'brain'"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(ArgumentError, match=words):
        Pipeline([T.RandomCrop(2, **{"foreground": 1} | options)])({"label": LABEL})


def test_given_locations_leave_a_crop_at_points_alone_and_may_be_empty():
    pipe = Pipeline([T.RandomCrop(1, 1, key="tips")], roles={"tips": "points"})
    draw = pipe.draw({"label": LABEL, "tips": [[4, 5, 6]]}, locations={1: [[0, 0, 0]]})
    assert draw.steps[0][1]["start"].tolist() == [[4, 5, 6]]
    assert Pipeline([T.RandomCrop(1, 1, classes=[0])])(IMAGE, locations={}).shape == (2, 1, 1, 1)
