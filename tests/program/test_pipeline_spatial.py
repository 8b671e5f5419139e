"""Maps, labels and the way back."""

import itertools

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline

import rpp3d
from rpp3d import Pipeline
from rpp3d import transforms as T

from support.data import assert_same_bits, in_layout, noise
from support.replay import affine_matrix, replay, spatial, stretched, values_of

BORDERS = st.sampled_from(["constant", "constant", "edge", "reflect", "symmetric", "wrap"])
FILLS = st.sampled_from([0, 0, 7, {"image": 3}])
MOVES = st.one_of(
    st.just(T.RandomFlip()),
    st.builds(T.RandomRot90, st.sampled_from(["HW", "WD", ("DH", "HW")]), p=st.just(0.8)),
    st.builds(
        T.Pad, st.tuples(*[st.integers(0, 4)] * 3), st.integers(0, 2), border=BORDERS, fill=FILLS
    ),
    st.builds(T.RandomCrop, st.tuples(*[st.integers(1, 3)] * 3)),
)


def smooth(*shape):
    x = np.random.default_rng(0).normal(0, 30, shape)
    return scipy.ndimage.gaussian_filter(x, 2, axes=(-3, -2, -1)).astype("f4")


def fits(steps):
    """Whether no crop leaves its input, which after another crop would read the real volume."""
    sizes = [step.size for step in steps if isinstance(step, T.RandomCrop)]
    return all(min(a) >= max(b) for a, b in itertools.pairwise(sizes))


@given(st.lists(MOVES, min_size=1, max_size=5).filter(fits), st.booleans())
def test_whole_voxel_moves_are_exact_copies(target, steps, begins_outside):
    first = [T.CenterCrop((9, 3, 8), fill=7)] * begins_outside
    batch = {"image": [noise((2, 4, 5 + n, 6), "f4") for n in range(3)]}
    batch["label"] = [noise((1, *sample.shape[1:]), "i4") for sample in batch["image"]]
    pipe, given = Pipeline(first + steps, seed=0), {k: target.put(v) for k, v in batch.items()}
    got = pipe.apply(draw := pipe.draw(given), given)
    assert_same_bits(list(target.get(got["label"])), replay(pipe, draw, batch["label"], "label"))
    bits = replay(pipe, draw, [sample.view("i4") for sample in batch["image"]], "bits")
    for sample, expected in zip(target.get(got["image"]), bits, strict=True):
        moved = np.abs(expected.astype(int)) > 7  # the others are fills, or mirrors of them
        assert_same_bits(sample.view("i4")[moved], expected[moved])


@pytest.mark.parametrize("border", ["constant", "reflect"])
def test_pad_writes_its_border_after_a_crop(target, border):
    pipe = Pipeline([T.RandomCrop(3), T.Pad(2, border=border, fill={"image": 9})], seed=0)
    x = smooth(3, 1, 9, 9, 9)
    got = pipe.apply(draw := pipe.draw(x), target.put(x))
    np.testing.assert_array_equal(target.get(got), replay(pipe, draw, x))
    assert "at most 1 pass" in pipe.explain(x)


def test_a_small_sample_does_not_change_its_neighbours(target):
    pipe, x = (
        Pipeline([T.RandomCrop(6), T.Resize(12)], seed=0),
        [smooth(1, n, 9, 9) for n in (9, 4)],
    )
    together = target.get(pipe(target.put(x), ids=[0, 1], epoch=0))
    for n, sample in enumerate(x):
        assert_same_bits(together[n], target.get(pipe(target.put(sample), ids=[n], epoch=0)))
    np.testing.assert_allclose(
        together[1], replay(pipe, pipe.draw(x, ids=[0, 1], epoch=0), x)[1], atol=1e-4
    )


def test_pad_to_a_size_and_a_multiple():
    x = smooth(1, 1, 3, 9, 8)
    expected = np.pad(x, [(0, 0), (0, 0), (2, 3), (1, 2), (0, 0)])
    np.testing.assert_array_equal(Pipeline([T.Pad(size=6, multiple=4)])(x), expected)


@pytest.mark.parametrize(
    "steps",
    [
        [T.Pad(2, border="reflect"), T.RandomAffine((-40, 40), fill=5)],
        [T.RandomAffine((-40, 40), fill=5), T.Pad(2, fill=5)],
        [T.RandomAffine((-40, 40), fill=5), T.RandomAffine((-40, 40), border="edge")],
        [T.Pad(2, fill=5), T.Resize((9, 20, 7))],
        [T.Resize((9, 20, 7)), T.CenterCrop(14, fill=5)],
        [T.RandomCrop(6), T.Pad(1, fill=5), T.RandomAffine((-40, 40), fill=5), T.RandomFlip()],
        [T.RandomAffine((-9, 9), {"H": (0.7, 1.4)}, (-0.2, 0.2), (-2, 2), size=(5, 6, 7), p=0.7)],
    ],
)
def test_borders_mean_what_they_would_in_order(target, steps):
    pipe, x = Pipeline(steps, seed=0), smooth(4, 2, 8, 9, 10)
    got = pipe.apply(draw := pipe.draw(x), target.put(x))
    np.testing.assert_allclose(target.get(got), replay(pipe, draw, x), atol=1e-4)


def test_a_rotation_after_a_crop_reads_real_voxels_for_every_role(target, layout):
    steps = [T.RandomCrop((8, 9, 10)), T.RandomAffine((-40, 40), (0.7, 1.4)), T.Brightness(2)]
    pipe = Pipeline(steps, seed=0, roles={"dose": "map"}, layout=layout)
    x, spacing = smooth(3, 2, 16, 17, 18), np.array([(3, 1, 1), (1, 1, 1), (1, 2, 0.5)])
    label = np.where(x[:, :1] > 0, 614454277, x[:, 1:] > 0).astype("i4")
    batch = {"image": x, "dose": x, "label": label}
    given = {key: target.put(in_layout(value, layout)) for key, value in batch.items()}
    got = pipe.apply(draw := pipe.draw(given, spacing=spacing), given)
    got = {k: np.moveaxis(target.get(v), layout.index("C"), 1) for k, v in got.items()}
    for n in range(3):
        crop, affine, _ = values_of(draw, n)
        matrix = affine_matrix(affine, (8, 9, 10), (8, 9, 10), spacing[n])
        matrix[:, 3] += crop["start"]

        def warped(plane, fill=0, matrix=matrix):
            options = {"output_shape": (8, 9, 10), "order": 1, "mode": "grid-constant"}
            return scipy.ndimage.affine_transform(plane.astype(float), matrix, cval=fill, **options)

        np.testing.assert_allclose(got["dose"][n], [warped(plane) for plane in x[n]], atol=1e-4)
        np.testing.assert_allclose(got["image"][n], 2 * got["dose"][n], atol=1e-5)
        values = np.unique(label)
        votes = [warped(label[n, 0] == value, value == 0) for value in values]
        assert (got["label"][n, 0] == values[np.argmax(votes, 0)]).mean() > 0.998


def test_elastic_is_evaluated_inside_the_same_resample(target):
    steps = [
        T.RandomCrop((9, 10, 11)),
        T.RandomFlip(),
        T.RandomElastic(2, (4, 5, 6), p=0.7),
        T.CenterCrop(7),
    ]
    pipe, x = Pipeline(steps, seed=2), smooth(4, 1, 16, 16, 16)
    got = target.get(pipe.apply(draw := pipe.draw(x), target.put(x)))
    assert "at most 1 pass" in pipe.explain(x) and 0 < draw.steps[2][1]["on"].sum() < 4
    for n, (crop, flip, elastic, _) in enumerate(values_of(draw, n) for n in range(4)):
        axes = [np.arange(7) + size // 2 - 3 for size in (9, 10, 11)]
        at = np.array(np.meshgrid(*axes, indexing="ij"), float)
        if elastic:
            bases = [
                BSpline.design_matrix(a * (g - 3) / (size - 1), np.arange(-3.0, g + 1), 3).toarray()
                for a, g, size in zip(axes, (4, 5, 6), (9, 10, 11), strict=True)
            ]
            at += np.einsum("di,hj,wk,ijka->adhw", *bases, elastic["points"])
        at = np.where(flip["flags"], np.array([8, 9, 10]) - at.T, at.T) + crop["start"]
        expected = scipy.ndimage.map_coordinates(x[n, 0], at.T, order=1, mode="grid-constant")
        np.testing.assert_allclose(got[n, 0], expected, atol=1e-4)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "later",
    [T.RandomFlip(p=1), T.RandomRot90("DW", 1), T.RandomAffine(scale=1.3), T.RandomAffine(20)],
    ids=["backwards", "across", "beyond-the-grid", "oblique"],
)
def test_lines_of_results_may_cross_the_elastic_grid_in_any_way(target, later, order):
    shape, grid = np.array([70, 9, 40]), (9, 4, 12)
    pipe, x = Pipeline([T.RandomElastic(3, grid), later], seed=0), smooth(1, 1, *shape)
    given = target.put(x.copy(order))
    got = target.get(pipe.apply(draw := pipe.draw(x), given))
    assert "at most 1 pass" in pipe.explain(x)
    elastic, values = values_of(draw, 0)
    if isinstance(later, T.RandomAffine):
        matrix = affine_matrix(values, shape, shape)
        at = np.tensordot(matrix[:, :3], np.indices(shape), 1) + matrix[:, 3, None, None, None]
    else:
        at = spatial(later, values, np.indices(shape))
    cells = [
        np.clip(a / (n - 1), 0, 1) * (g - 3) + 1 for a, n, g in zip(at, shape, grid, strict=True)
    ]
    points = np.moveaxis(elastic["points"], -1, 0)
    at = at + [scipy.ndimage.map_coordinates(p, cells, prefilter=False) for p in points]
    expected = scipy.ndimage.map_coordinates(x[0, 0], at, order=1, mode="grid-constant")
    np.testing.assert_allclose(got[0, 0], expected, atol=1e-4)


@pytest.mark.parametrize(("axis", "plane"), [("D", (4, 3)), ("H", (2, 4)), ("W", (3, 2))])
def test_a_quarter_turn_is_numpys_bit_for_bit(axis, plane):
    x = noise((1, 1, 5, 5, 5), "f4")
    assert_same_bits(Pipeline([T.RandomAffine({axis: 90})])(x), np.rot90(x, 1, plane))


def test_a_ball_stays_a_ball_in_millimetres():
    at = (np.indices((9, 33, 33)).T - (4, 16, 16)) * (4, 1, 1)
    ball = (np.linalg.norm(at, axis=-1).T <= 8).astype("u1")
    got = Pipeline([T.RandomAffine({"H": 90})])({"label": ball}, spacing=(4, 1, 1))["label"]
    assert np.abs(np.ptp(np.argwhere(got), axis=0) + 1 - (5, 17, 17)).max() <= 3  # a slice is 4 mm


def test_resample_to_a_spacing(target):
    x, spacing = smooth(2, 1, 6, 8, 10), [(3, 1, 1), (1.5, 2, 0.5)]
    got = Pipeline([T.Resample(1)])(target.put(list(x)), spacing=spacing)
    for sample, before, shape in zip(target.get(got), x, [(18, 8, 10), (9, 16, 5)], strict=True):
        np.testing.assert_allclose(sample[0], stretched(before[0], shape), atol=1e-4)
    with pytest.raises(rpp3d.Error, match="spacing="):
        Pipeline([T.Resample(1)])(x)
    with pytest.raises(rpp3d.Error, match="pass the samples as a list"):
        Pipeline([T.Resample(1)])(x, spacing=spacing)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_resized_labels_get_no_new_values_in_a_fused_chain(target, dtype):
    label = np.array([0, 0, 10, 10], dtype).reshape(1, 1, 1, 1, 4)
    pipe = Pipeline([T.Resize((1, 1, 6)), T.RandomFlip("W", 1), T.Shift(1)])
    got = pipe({"image": target.put(label.astype("f4")), "label": target.put(label)})["label"]
    assert_same_bits(target.get(got).ravel(), np.array([10, 10, 10, 0, 0, 0], dtype))


def test_paired_labels_are_swapped_when_mirrored_and_back(target):
    swaps = {"W": [(1, 2)], "H": [(2, 3)]}
    pipe = Pipeline([T.RandomFlip(swap_labels=swaps)], seed=0)
    label = noise((16, 1, 3, 4, 5), "u1") % 5
    got = pipe.apply(draw := pipe.draw({"label": label}), {"label": target.put(label)})
    expected = np.stack(replay(pipe, draw, label, "label"))
    for sample, (_, h, w) in zip(expected, draw.steps[0][1]["flags"], strict=True):
        sample[...] = np.array([0, 1, 3, 2, 4])[sample] if h else sample
        sample[...] = np.array([0, 2, 1, 3, 4])[sample] if w else sample
    assert_same_bits(target.get(got["label"]), expected)
    assert_same_bits(target.get(pipe.invert(draw, got)["label"]), label)

    def one_hot(values):
        return (values == np.arange(5).reshape(5, 1, 1, 1)).astype("f4")

    back = pipe.invert(draw, target.put(one_hot(expected)), swap_channels=swaps)
    assert_same_bits(target.get(back), one_hot(label))


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4"])
def test_masking_regions_and_scales_know_the_outside(target, layout, dtype):
    steps = [
        T.CenterCrop((4, 8, 8), fill={"image": 5, "label": -1}),
        T.MaskImage([1], fill=-9),
        T.RemapLabels({-1: 0, 3: 1}),
        T.Regions([1, (0, 2)]),
        T.DeepSupervision([(1, 0.5, 0.5), 1]),
    ]
    x, label = smooth(2, 2, 4, 4, 6), (noise((2, 4, 4, 6), "u1") % 4).astype(dtype)
    batch = {"image": target.put(in_layout(x, layout)), "label": target.put(label)}
    got = Pipeline(steps, layout=layout)(batch)
    margins = [(0, 0), (0, 0), (2, 2), (1, 1)]
    image = np.stack(
        [np.pad(x[:, c], margins, constant_values=v) for c, v in enumerate((5, -9))], 1
    )
    assert_same_bits(target.get(got["image"]), in_layout(image, layout))
    padded = np.pad(label, margins)
    regions = np.stack([np.isin(padded, (1, 3)), np.isin(padded, (0, 2))], 1)
    for level, expected in zip(
        got["label_scales"], [regions, regions[..., 1::2, 1::2]], strict=True
    ):
        assert_same_bits(target.get(level), in_layout(expected, layout))
    only_cut = Pipeline(steps[:1], layout=layout)(batch)["label"]
    outside = -1 if dtype == "i2" else 0
    assert_same_bits(target.get(only_cut), np.pad(label, margins, constant_values=outside))


def test_invert_fills_what_was_cut(target):
    steps = [T.RandomCrop((3, 4, 4)), T.RandomRot90(), T.Pad(2), T.Shift(1), T.RandomFlip()]
    x = [smooth(2, 6, 7, 8 + n) for n in range(3)]
    pipe, given = Pipeline(steps, seed=0), target.put(x)
    back = pipe.invert(draw := pipe.draw(given), pipe.apply(draw, given), fill=-50)
    for n, sample in enumerate(target.get(back)):
        start = values_of(draw, n)[0]["start"]
        box, expected = (
            (..., *map(slice, start, start + np.array([3, 4, 4]))),
            np.full_like(x[n], -50),
        )
        expected[box] = x[n][box] + 1
        np.testing.assert_array_equal(sample, expected)


def test_invert_undoes_a_resample(target):
    ramps = np.indices((12, 14, 16), "f4")[None]
    pipe = Pipeline(
        [T.Resize((18, 20, 22)), T.RandomAffine((-15, 15), (0.9, 1.1), shift=(-1, 1))], seed=0
    )
    given = target.put(ramps)
    back = target.get(pipe.invert(draw := pipe.draw(given), pipe.apply(draw, given)))
    assert back.shape == ramps.shape
    np.testing.assert_allclose(back[..., 4:-4, 4:-4, 4:-4], ramps[..., 4:-4, 4:-4, 4:-4], atol=1e-4)


@pytest.mark.parametrize("step", [T.Apply(lambda s, rng: {}), T.Lambda(lambda x: x)])
def test_invert_refuses_what_it_cannot_undo_unless_told_to_skip(step):
    pipe, x = Pipeline([step, T.RandomFlip("W", 1)]), smooth(1, 1, 4, 5, 6)
    with pytest.raises(rpp3d.Error, match="skip=True"):
        pipe.invert(pipe.draw(x), x)
    np.testing.assert_array_equal(pipe.invert(pipe.draw(x), x, skip=True), x[..., ::-1])
