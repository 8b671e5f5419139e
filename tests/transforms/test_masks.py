"""OneHot, RandomMorphology and DropComponent against SciPy."""

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import rpp3d
from rpp3d import Draw, Pipeline
from rpp3d import transforms as T
from rpp3d.data import PatchLoader
from rpp3d.kernels.labels import masks

from support import loading
from support.data import arranged, assert_same_bits, in_layout

ALL_NEIGHBOURS = np.ones((3, 3, 3))


def blobs(shape, labels=(0, 0, 0, 2, 5, 7), seed=0, dtype="i2"):
    coarse = np.random.default_rng(seed).choice(labels, [-(-n // 3) for n in shape])
    fine = coarse.repeat(3, 0).repeat(3, 1).repeat(3, 2)
    return fine[tuple(map(slice, shape))].astype(dtype)


def dilated(mask, radius):
    side = int(2 * radius + 1) if radius >= 1 else 1
    ball = ((2 * np.indices([side] * 3) - (side - 1)) ** 2).sum(0) <= (side - 1) ** 2
    padded = np.pad(mask, ((side - 1) // 2, side // 2))
    return scipy.signal.correlate(padded.astype(float), ball, "valid") > 0.5


def morphed(mask, operation, radius):
    for erodes in [(False,), (True,), (False, True), (True, False)][operation]:
        mask = ~dilated(~mask, radius) if erodes else dilated(mask, radius)
    return mask


def turns(v, n):
    """The column, operation and radius of each mask that sample n drew, in order."""
    chosen = [k for k in v["order"][n].argsort() if v["on"][n] and v["masks"][n, k]]
    return [(k, v["operation"][n, k], v["radius"][n, k]) for k in chosen]


def run(target, step, label, **options):
    pipe, batch = Pipeline([step], **{"seed": 0} | options), {"label": target.put(label)}
    draw = Draw.from_json(pipe.draw(batch).to_json())
    got = target.get(pipe.apply(draw, batch)["label"])
    assert_same_bits(target.get(batch["label"]), label)
    return draw.steps[0][1], got


@settings(max_examples=12)
@given(
    st.tuples(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 31, 33, 70])),
    st.integers(0, 99),
)
def test_classes_are_morphed_in_turn(target, shape, seed):
    labels = [blobs(np.add(shape, (n, 0, n)), seed=seed)[None] for n in range(3)]
    step = T.RandomMorphology((0, 4), classes=[5, 2], p_mask=0.8)
    v, got = run(target, step, labels, seed=seed)
    for n, label in enumerate(labels):
        for column, operation, radius in turns(v, n):
            old = label[0] == (value := step.classes[column])
            new = morphed(old, operation, radius)
            label = np.where(new, value, np.where(old, 0, label)).astype("i2")
        assert_same_bits(got[n], label)


@pytest.mark.parametrize("exclusive", [True, False])
@pytest.mark.parametrize("dtype", ["bool", "f4"])
def test_channels_are_morphed_in_turn(target, layout, exclusive, dtype):
    x = np.stack(
        [blobs((8, 9, 35), seed=n) == np.reshape([2, 5, 7], (3, 1, 1, 1)) for n in range(3)]
    )
    step = T.RandomMorphology((1, 2.5), exclusive=exclusive, p=0.8)
    v, got = run(target, step, in_layout(x.astype(dtype), layout), layout=layout)
    for n, sample in enumerate(x):
        for channel, operation, radius in turns(v, n):
            new = morphed(sample[channel], operation, radius)
            sample &= ~(new & ~sample[channel] & exclusive)
            sample[channel] = new
    assert_same_bits(got, in_layout(x.astype(dtype), layout))


@pytest.mark.parametrize("operation", ["dilate", "erode", "close", "open"])
@pytest.mark.parametrize("radius", [1.5, 3, 15])
def test_a_gained_voxel_takes_a_nearest_label(target, operation, radius):
    label = blobs((7, 12, 40), (0,) * 6 + (2**40, 2**40 + 1), dtype="i8")
    v, got = run(target, T.RandomMorphology(radius, operation), arranged(label[None], "fortran")[0])
    np.testing.assert_array_equal(got > 0, morphed(label > 0, v["operation"][0, 0], radius))
    nearest = scipy.ndimage.distance_transform_edt(label == 0)
    assert set(np.unique(got)) <= set(np.unique(label))
    for value in np.unique(got[got > 0]):
        own = scipy.ndimage.distance_transform_edt(label != value)
        np.testing.assert_array_equal(own[got == value], nearest[got == value])


def dropped_component(before, after):
    """Its number of voxels, once it is known to be one whole component."""
    lost = before != after
    if lost.any():
        parts = scipy.ndimage.label(before == before[lost][0], ALL_NEIGHBOURS)[0]
        np.testing.assert_array_equal(lost, parts == parts[lost][0])
        assert not after[lost].any()
    return lost.sum()


@settings(max_examples=12)
@given(st.tuples(*[st.integers(1, 20)] * 3), st.sampled_from([0.05, 0.15, 0.5]), st.integers(0, 99))
def test_one_whole_small_component_goes(target, shape, density, seed):
    rng = np.random.default_rng(seed)
    label = (rng.integers(1, 3, (2, 2, *shape)) * (rng.random((2, 2, *shape)) < density)).astype(
        "u1"
    )
    _, got = run(target, T.DropComponent(0.15), label, seed=seed)
    for before, after in zip(label.reshape(-1, *shape), got.reshape(-1, *shape), strict=True):
        parts = (scipy.ndimage.label(before == value, ALL_NEIGHBOURS)[0] for value in (1, 2))
        sizes = [size for own in parts for size in np.bincount(own.ravel())[1:]]
        assert dropped_component(before, after) in (
            [s for s in sizes if s < 0.15 * before.size] or [0]
        )


def test_each_class_loses_a_component_also_in_several_rounds(target, monkeypatch):
    monkeypatch.setattr(masks, "_MOST_BYTES", 3 * 8 * 9 * 12 * 15 + 100)
    labels = [blobs((9 - n, 12, 15), seed=n)[None] for n in range(2)]
    _, got = run(target, T.DropComponent(1, classes=[2, 7]), labels)
    for before, after in zip(labels, got, strict=True):
        assert ((before == 5) == (after == 5)).all()
        assert all(dropped_component(before[0] == k, after[0] == k) for k in (2, 7))


def test_small_components_are_equally_likely():
    row = np.array([1, 0, 1, 1, 1, 0, 2, 3, 3, 0, 1, 1, 1, 1, 1, 1], "u1")
    got = Pipeline([T.DropComponent(0.25)], seed=0)({"label": np.tile(row, (2000, 1, 1, 1, 1))})
    counts = (got["label"] == 0).sum(0).ravel()
    assert scipy.stats.chisquare(counts[[0, 2, 6, 7]]).pvalue > 0.01
    assert counts[[0, 2, 6, 7]].sum() == 2000 and not counts[10:].any()


def test_one_hot_takes_a_count_or_a_list_and_some_keys(target):
    label = blobs((4, 5, 6), (0, 1, 2, 9))[None]
    steps = [T.OneHot(3, keys="label"), T.OneHot([9, 1], keys="earlier")]
    batch = dict.fromkeys(["label", "earlier"], target.put(label))
    got = Pipeline(steps, roles={"earlier": "label"})(batch)
    assert_same_bits(target.get(got["label"]), np.concatenate([label == k for k in range(3)]))
    assert_same_bits(target.get(got["earlier"]), np.concatenate([label == 9, label == 1]))


def test_a_cascade_runs_from_a_file_and_in_the_loader(where, tmp_path):
    imitation = [T.RandomMorphology((1, 2), key="earlier"), T.DropComponent(1, key="earlier")]
    steps = [
        T.RandomCrop(loading.SIZE, 1),
        T.Join("label", "earlier"),
        T.OneHot([1, 2], keys="earlier"),
    ]
    steps += [
        T.OneOf(imitation),
        T.Join(["image", "earlier"], "image"),
        T.DeepSupervision([0.5], keys="label"),
    ]
    Pipeline(steps, seed=0).save(tmp_path / "pipe.toml")
    pipe, cases = Pipeline.load(tmp_path / "pipe.toml"), loading.make_cases()
    loading.assert_as_whole(PatchLoader(cases, pipe, 2, **where), pipe, cases)
    out = pipe(cases[0], ids=0, epoch=0)
    assert out["image"].shape[0] == 4 and "earlier_scales" not in out and pipe.steps == tuple(steps)
    assert (out["image"][2:] != np.concatenate([out["label"] == 1, out["label"] == 2])).any()


@pytest.mark.parametrize(
    ("steps", "shape", "message"),
    [
        ([T.DropComponent(classes=[1])], (2, 3, 3, 3), "classes needs a label of one channel"),
        ([T.RandomMorphology(classes=[300])], (1, 3, 3, 3), "300, which uint8 cannot hold"),
        (
            [T.Apply(lambda s, _: {"label": s["label"].repeat(2, 0)}), T.DropComponent()],
            (1, 3, 3, 3),
            "drew for 1 channels",
        ),
    ],
)
def test_a_label_that_does_not_suit_is_refused(steps, shape, message):
    with pytest.raises(rpp3d.Error, match=message):
        Pipeline(steps)({"label": np.ones(shape, "u1")})


@pytest.mark.parametrize("operation", ["dilate", "erode"])
def test_a_radius_below_one_does_nothing(operation):
    label = np.pad(np.full((4, 4, 4), 3, "u1"), 2)
    out = Pipeline([T.RandomMorphology(0.7, operation, classes=[3])])({"label": label})
    np.testing.assert_array_equal(out["label"], label)
