"""Points, boxes and vectors follow the content, which the resampled volumes show."""

import itertools

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from hypothesis import strategies as st

import rpp3d
from rpp3d import Pipeline, Volume
from rpp3d import transforms as T

from support.data import in_layout
from support.replay import affine_matrix, replay, values_of

SHAPE = (18, 20, 22)
ROLES = {"points": "points", "boxes": "boxes", "flow": "vectors", "ramps": "map"}
EXACT = st.sampled_from(
    [
        T.RandomFlip(),
        T.RandomRot90(("HW", "DH")),
        T.RandomCrop(9),
        T.CenterCrop((12, 25, 10)),
        T.Pad(2),
        T.Pad(1, fill={"image": 1}),
        T.Reorient("PIR"),
        T.Normalize(),
        T.OneOf([T.RandomFlip(), T.CenterCrop(11)]),
    ]
)
TURN = T.RandomAffine((-25, 25), (0.8, 1.2), (0, 0.1), (-1, 1))
BEND = T.RandomElastic(2, 5)
SMOOTH = {
    "affine": [T.RandomFlip(), TURN, T.RandomCrop(16)],
    "elastic": [TURN, BEND, T.RandomFlip()],
    "turned after": [T.RandomCrop(17), BEND, TURN],
    "two maps": [T.Resize(24), BEND, T.Shift(0), T.RandomElastic(1, 4, p=0.6), T.RandomRot90()],
    "antialiased": [T.Resize((20, 30, 22), antialias=True), TURN],
}


def ramps(count):
    """A volume that holds its own indices, so a result says where each voxel came from."""
    return np.indices(SHAPE, "f4")[None].repeat(count, 0)


def at(volume, positions):
    return np.stack([scipy.ndimage.map_coordinates(c, positions.T, order=1) for c in volume], 1)


def inner_points(count, rows=40):
    return np.random.default_rng(0).uniform(6, 12, (count, rows, 3)).astype("f4")


@given(st.lists(EXACT, min_size=1, max_size=4), st.integers(0, 9))
def test_a_point_lands_on_its_voxel_or_is_flagged(steps, seed):
    numbers = np.random.default_rng(seed).permutation(np.prod(SHAPE))[:60]
    points = np.column_stack([*np.unravel_index(numbers, SHAPE), numbers + 1])
    label = Volume(np.arange(1, 1 + np.prod(SHAPE)).reshape(SHAPE))
    out = Pipeline(steps, seed=seed, roles=ROLES)({"label": label, "points": points})
    moved, inside, label = out["points"], out["points_inside"], out["label"].data[0]
    np.testing.assert_array_equal(inside, np.isin(points[:, 3], label))
    np.testing.assert_array_equal(moved[:, 3], points[:, 3])
    assert (moved == moved.round()).all()
    np.testing.assert_array_equal(label[tuple(moved[inside, :3].astype(int).T)], points[inside, 3])


@given(st.lists(EXACT, min_size=1, max_size=3), st.integers(0, 9))
@settings(max_examples=25)
def test_a_box_stays_around_its_voxels(steps, seed):
    start = np.random.default_rng(seed).integers(0, 14, 3)
    label = np.zeros(SHAPE, "u1")
    label[tuple(map(slice, start, start + np.array([4, 3, 2])))] = 1
    batch = {"label": Volume(label), "boxes": [[*start, *start + np.array([4, 3, 2])]]}
    out = Pipeline(steps, seed=seed, roles=ROLES)(batch)
    found = scipy.ndimage.find_objects(out["label"].data[0])
    assert out["boxes_inside"].tolist() == [bool(found)]
    for box in found:
        assert out["boxes"].tolist() == [[s.start for s in box] + [s.stop for s in box]]


@pytest.mark.parametrize("name", SMOOTH)
def test_points_follow_the_content_and_come_back(target, name):
    pipe, points = Pipeline(SMOOTH[name], seed=1, roles=ROLES), inner_points(3)
    batch = {"ramps": target.put(ramps(3)), "points": target.put(points)}
    out = pipe.apply(draw := pipe.draw(batch), batch)
    moved, inside = target.get(out["points"]), target.get(out["points_inside"])
    assert moved.dtype == "f4" and inside.shape == (3, 40)
    for volume, before, after in zip(target.get(out["ramps"]), points, moved, strict=True):
        inner = ((after > 1) & (after < np.array(volume.shape[1:]) - 2)).all(axis=1)
        assert inner.sum() > 10
        np.testing.assert_allclose(at(volume, after[inner]), before[inner], atol=0.06)
    back = pipe.invert(draw, {"points": out["points"]})
    np.testing.assert_allclose(target.get(back["points"]), points, atol=1e-3)
    assert target.get(back["points_inside"]).all()


def test_points_are_found_where_the_field_folds():
    pipe = Pipeline([T.RandomElastic(8, 8)], seed=0, roles=ROLES)
    batch = {"ramps": ramps(4), "points": inner_points(4, 500)}
    out = pipe.apply(draw := pipe.draw(batch), batch)
    slopes = np.stack(np.gradient(out["ramps"][0, :, 5:-5, 5:-5, 5:-5], axis=(1, 2, 3)), -1)
    assert (np.linalg.det(np.moveaxis(slopes, 0, -2)) < 0).any()
    np.testing.assert_allclose(pipe.invert(draw, out)["points"], batch["points"], atol=1e-2)


def test_a_turned_box_is_the_clipped_one_around_its_corners(target):
    boxes = [np.array([[3, 4, 5, 9, 8, 12.5, 7], [0, 0, 0, *SHAPE, 8], [50] * 3 + [60] * 4], "f4")]
    boxes += [np.zeros((0, 7), "f4")]
    pipe = Pipeline([TURN], seed=0, roles=ROLES)
    batch = {"ramps": target.put(ramps(2)), "boxes": target.put(boxes)}
    out = pipe.apply(draw := pipe.draw(batch), batch)
    matrix = affine_matrix(values_of(draw, 0)[0], SHAPE, SHAPE)
    got, empty = target.get(out["boxes"])
    for box, moved in zip(boxes[0], got, strict=True):
        corners = np.array(list(itertools.product(*box[:6].reshape(2, 3).T))) - 0.5
        edges = np.linalg.solve(matrix[:, :3], (corners - matrix[:, 3]).T).T + 0.5
        ends = [edges.min(axis=0).clip(0, SHAPE), edges.max(axis=0).clip(0, SHAPE)]
        np.testing.assert_allclose(moved, [*ends[0], *ends[1], box[6]], atol=1e-4)
    assert empty.shape == (0, 7)
    assert [flags.tolist() for flags in target.get(out["boxes_inside"])] == [[1, 1, 0], []]


@pytest.mark.parametrize("name", ["affine", "elastic"])
def test_a_vector_still_leads_to_the_same_content(target, layout, name):
    vector = np.array([0.3, -0.2, 0.1], "f4")[:, None, None, None]
    pipe = Pipeline(SMOOTH[name], seed=2, roles=ROLES, layout=layout)
    volumes = {"ramps": ramps(2), "flow": np.ones_like(ramps(2)) * vector}
    batch = {key: target.put(in_layout(x, layout)) for key, x in volumes.items()}
    out = pipe.apply(draw := pipe.draw(batch), batch)
    back = pipe.invert(draw, {"flow": out["flow"]})["flow"]
    inner = (slice(None), *[slice(6, 10)] * 3)
    for source, flow, undone in zip(
        *map(target.get, (out["ramps"], out["flow"], back)), strict=True
    ):
        source, flow, undone = (
            np.moveaxis(x, -1, 0) if layout == "NDHWC" else x for x in (source, flow, undone)
        )
        slopes = np.stack(np.gradient(source, axis=(1, 2, 3)), 1)
        carried = np.einsum("ij...,j...->i...", slopes, flow)
        np.testing.assert_allclose(carried[inner] - vector, 0, atol=0.01)
        np.testing.assert_allclose(undone[:, 8:10, 9:11, 10:12] - vector, 0, atol=0.01)


def test_whole_vectors_turn_exactly_and_become_floats():
    flow = np.random.default_rng(0).integers(-9, 9, (3, 2, 3, 4), "i2")
    out = Pipeline([T.RandomRot90("HW", 1), T.Pad(0, fill=5)], roles=ROLES)({"flow": flow})["flow"]
    d, h, w = np.rot90(flow, 1, (2, 3))
    assert out.dtype == "f4"
    np.testing.assert_array_equal(out, [d, -w, h])


@pytest.mark.parametrize("name", ["elastic", "two maps"])
def test_invert_undoes_elastic_steps(target, name):
    pipe, x = Pipeline(SMOOTH[name], seed=3, roles=ROLES), ramps(2)
    batch = {"ramps": target.put(x)}
    out = pipe.apply(draw := pipe.draw(batch), batch)
    errors = [
        abs(target.get(pipe.invert(draw, out, skip=skip)["ramps"]) - x)[..., 6:-6, 6:-6, 6:-6].max()
        for skip in (False, "functions", True)
    ]
    assert max(errors[:2]) < 0.06 and errors[2] > 0.5


def test_invert_brings_a_bent_label_back_into_its_place():
    label = (np.linalg.norm(np.indices((40,) * 3) - 20, axis=0) < 9).astype("u1")
    pipe = Pipeline([T.CenterCrop(30), T.RandomElastic(5, 5)], seed=0)
    out = pipe.apply(draw := pipe.draw({"label": label}), {"label": label})
    back = pipe.invert(draw, out, fill=9)["label"]
    assert ((back == 1) != label).sum() < 0.05 * label.sum() < (back == 9).sum()


def test_a_function_sees_the_moved_rows_and_may_add_some():
    def mark(sample, rng):
        label = np.zeros_like(sample["label"])
        label[0, *sample["points"].astype(int).T] = 1
        sample["points"] += 0
        return {"label": label, "corner": np.zeros((1, 3))}

    steps = [T.RandomFlip(), T.Apply(mark, adds={"corner": "points"}), T.Pad(1)]
    pipe, points = Pipeline(steps, seed=0, roles=ROLES), np.array([[[1, 2, 3]], [[0, 1, 1]]])
    label = np.zeros((2, 1, 4, 5, 6), "u1")
    batch = {"label": label, "points": points}
    out = pipe.apply(draw := pipe.draw(batch), batch)
    label[[0, 1], 0, *points[:, 0].T] = 1
    plain = Pipeline([steps[0], T.Shift(0), steps[2]])
    np.testing.assert_array_equal(out["label"], replay(plain, draw, label, "label"))
    assert [rows.tolist() for rows in out["corner"]] == [[[1, 1, 1]]] * 2


def test_vectors_from_a_function_have_three_channels():
    image = np.arange(3 * 4 * 5 * 6, dtype="f4").reshape(1, 3, 4, 5, 6)

    def with_field(channels):
        add = T.Apply(lambda s, _: {"field": s["image"][:channels]}, adds={"field": "vectors"})
        return Pipeline([add, T.RandomFlip("W", p=1)])({"image": image})["field"]

    assert np.array_equal(with_field(3), image[..., ::-1] * np.reshape([1, 1, -1], (3, 1, 1, 1)))
    with pytest.raises(rpp3d.Error, match="gave field 1 channels; vectors have 3"):
        with_field(1)


def test_calls_that_are_drawn_ahead_move_their_own_rows():
    pipe = Pipeline([T.RandomFlip(), T.RandomCrop(16)], seed=0, roles=ROLES)
    points = inner_points(2).round()
    for _ in range(7):
        out = pipe({"ramps": ramps(2), "points": points})
        for volume, before, after in zip(out["ramps"], points, out["points"], strict=True):
            np.testing.assert_array_equal(at(volume, after), before)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"points": np.zeros((2, 3))}, r"points has shape \(2, 3\); for 2 samples"),
        ({"points": [np.zeros((1, 3))]}, "expected a list of 2"),
        ({"points": np.zeros((2, 5, 2))}, r"points: sample 0 has shape \(5, 2\)"),
        ({"boxes": np.zeros((2, 5, 4))}, "6 or more"),
        ({"points": [[[1, 2, 3], [1]], []]}, "points: expected rows"),
        ({"flow": np.zeros((2, 2, *SHAPE))}, "flow has 2 channels"),
    ],
)
def test_wrong_forms_are_refused(batch, message):
    with pytest.raises(rpp3d.Error, match=message):
        Pipeline([T.RandomFlip()], roles=ROLES)({"ramps": ramps(2), **batch})
