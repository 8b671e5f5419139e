"""The distributions of what steps draw on the host, and of the noise that they make in kernels."""

import itertools

import numpy as np
import pytest
import scipy.spatial.transform
import scipy.stats

import rpp3d
from rpp3d import Pipeline
from rpp3d import transforms as T
from rpp3d.data import PatchLoader

from support import loading, needs
from support.data import assert_same_bits, in_layout

MANY = 4000


def drawn(step, shape=(4, 4, 4), count=MANY):
    x = np.broadcast_to(np.float32(0), (count, 1, *shape))
    return Pipeline([step], seed=0).draw({"image": x, "label": x}).steps[0][1]


def assert_follows(values, reference):
    """`reference` is a distribution's cdf, or a sample of it."""
    assert scipy.stats.kstest(np.ravel(values), reference).pvalue > 0.001


def assert_even(values, expected):
    found, counts = np.unique(values, axis=0, return_counts=True)
    assert found.tolist() == list(expected) and scipy.stats.chisquare(counts).pvalue > 0.001


def test_logarithmic_ranges_and_choices_of_ranges():
    assert_follows(
        drawn(T.Shift(T.Uniform(2, 50, log=True)))["offset"], scipy.stats.loguniform(2, 50).cdf
    )
    offsets = drawn(T.Shift(T.Choice([(-5, -1), 0, T.Normal(9, 1)], [1, 1, 2])))["offset"]
    assert_follows(offsets[offsets < 0], scipy.stats.uniform(-5, 4).cdf)
    assert_follows(offsets[offsets > 0], scipy.stats.norm(9).cdf)
    np.testing.assert_allclose([(offsets < 0).mean(), (offsets == 0).mean()], 0.25, atol=0.025)


def test_whole_numbers_are_even_with_both_ends():
    assert_even(drawn(T.Median((2, 7)))["size"][:, 0, 0], range(2, 8))
    assert_even(drawn(T.Cutout(1, (1, 4)))["size"].any(-1).sum(-1).ravel(), range(1, 5))
    assert_even(drawn(T.Ghosting(axes="DW"))["axis"].ravel(), [0, 2])
    assert_even(drawn(T.RandomMorphology())["operation"].ravel(), range(4))
    assert_even(drawn(T.RandomTranspose())["order"], map(list, itertools.permutations(range(3))))


def test_uniform_degrees_turn_as_scipys_random_rotations():
    turns = scipy.spatial.transform.Rotation
    ours = turns.from_euler("xyz", drawn(T.RandomAffine("uniform"))["degrees"], degrees=True)
    assert_follows(ours.magnitude(), turns.random(MANY, 0).magnitude())
    for entries in ours.as_matrix().reshape(-1, 9).T:
        assert_follows(entries, scipy.stats.uniform(-1, 2).cdf)


def test_histogram_shift_draws_monais_curves():
    peer, theirs = needs.module("monai.transforms").RandHistogramShift(5, 1).set_random_state(0), []
    for _ in range(MANY):
        peer.randomize()
        theirs.append(peer.floating_control_points)
    for ours, expected in zip(
        drawn(T.HistogramShift(5))["heights"][:, 0].T, np.transpose(theirs), strict=True
    ):
        assert_follows(ours, expected)


def test_bezier_curves_have_even_control_points():
    controls, t = np.random.default_rng(0).random((MANY, 2, 2)), np.linspace(0, 1, 400)
    curves = controls @ [3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t)] + t**3
    theirs = np.array([np.interp(np.linspace(0, 1, 5), x, y) for x, y in curves])
    heights = drawn(T.HistogramShift(5, bezier=True))["heights"][:, 0]
    assert (np.diff(heights) > 0).all() and (heights[:, [0, 4]] == [0, 1]).all()
    for corner in (1, 2, 3):
        assert_follows(heights[:, corner], theirs[:, corner])


def test_sections_slip_shift_and_fail_as_often_as_asked():
    shape = (100, 9, 9)
    slips = drawn(T.SliceShift((5, 9), p_slip=0.2, p_shift=0), shape, 200)["shift"]
    steps = np.diff(drawn(T.SliceShift((5, 9), p_slip=0, p_shift=0.1), shape, 200)["shift"], axis=1)
    for moves, chance in ((slips, 0.2), (steps, 0.1)):
        assert abs(moves.any(2).mean() - chance) < 0.01 and set(moves.ravel()) == {0, 5, 6, 7, 8, 9}
    defects = drawn(T.SliceDefects(0.1, 0.2, 0.3), shape, 200)["defect"]
    np.testing.assert_allclose(
        np.bincount(defects.ravel()) / defects.size, [0.1, 0.2, 0.3, 0.4], atol=0.01
    )


@pytest.mark.parametrize("mean", [0.01, 0.7, 5, 15.9, 16, 40, 3000])
def test_poisson_counts(target, mean):
    x = target.put(np.full((2, 1, 20, 40, 50), mean / 4, "f4"))
    counts = 4 * target.get(Pipeline([T.PoissonNoise(4)], seed=0)(x))
    values, found = np.unique(counts, return_counts=True)
    assert (values % 1 == 0).all() and abs(np.corrcoef(*counts.reshape(2, -1))[0, 1]) < 0.02
    np.testing.assert_allclose(
        found.cumsum() / counts.size, scipy.stats.poisson.cdf(values, mean), atol=0.006
    )
    assert abs(counts.var() / mean - 1) < 0.03 + 0.001 / mean


def test_poisson_noise_is_added_or_leaves_what_has_no_count(target):
    x = np.random.default_rng(0).integers(-9, 9, (20, 30, 40)).astype("f4")
    added = target.get(Pipeline([T.PoissonNoise(0.6, additive=True)], seed=0)(target.put(x))) - x
    found = np.bincount(added.ravel().astype(int))[:4] / x.size
    np.testing.assert_allclose(found, scipy.stats.poisson.pmf(range(4), 0.6), atol=0.01)
    x = np.array([[[-2, 0, np.inf, np.nan, 3e38]]], "f4")
    np.testing.assert_array_equal(target.get(Pipeline([T.PoissonNoise(9)])(target.put(x))), x)


def within_boxes(v, n, shape):
    inside = np.zeros(shape, bool)
    for start, size in zip(v["start"][n, 0], v["size"][n, 0], strict=True):
        inside[tuple(map(slice, start, start + size))] = True
    return inside


@pytest.mark.parametrize(("invert", "ends"), [(False, None), (True, (20, 30))])
def test_cutout_fills_with_even_noise(target, invert, ends):
    x = np.random.default_rng(0).normal(size=(2, 2, 16, 18, 20)).astype("f4")
    pipe = Pipeline([T.Cutout((8, 12), 2, fill="noise", invert=invert, noise_range=ends)], seed=0)
    got = target.get(pipe.apply(draw := pipe.draw(x), target.put(x)))
    for n, c in np.ndindex(2, 2):
        filled = within_boxes(draw.steps[0][1], n, x.shape[2:]) ^ invert
        low, high = ends or (x[n, c].min(), x[n, c].max())
        assert_same_bits(got[n, c][~filled], x[n, c][~filled])
        assert_follows(got[n, c][filled], scipy.stats.uniform(low, high - low).cdf)


def test_cutout_shuffles_within_its_boxes(target):
    x = np.arange(8 * 9 * 30, dtype="f4").reshape(8, 9, 30) + np.zeros((2, 2, 1, 1, 1), "f4")
    pipe = Pipeline([T.Cutout((2, 7), 40, fill="shuffle")], seed=0)
    got = target.get(pipe.apply(draw := pipe.draw(x), target.put(x)))
    for n, c in np.ndindex(2, 2):
        inside = within_boxes(draw.steps[0][1], n, x.shape[2:])
        assert_same_bits(got[n, c][~inside], x[n, c][~inside])
        assert_same_bits(np.sort(got[n, c][inside]), x[n, c][inside])
        assert (got[n, c] != got[n, 1 - c])[inside].mean() > 0.9


def test_all_shuffles_are_equally_likely():
    x = np.tile(np.arange(4.0), (MANY, 1, 1, 1, 1))
    got = Pipeline([T.Cutout(4, fill="shuffle")], seed=0)(x).reshape(-1, 4)
    assert_even(got, map(list, itertools.permutations(range(4))))


@pytest.mark.parametrize(("dtype", "first"), [("u1", 0), ("f4", -7), ("i8", 2**45)])
def test_each_label_gets_its_own_normal_noise(target, layout, dtype, first):
    label = (first + np.arange(250).repeat(400).reshape(1, 1, 250, 20, 20)).astype(dtype)
    pipe = Pipeline([T.LabelsToImage((10, 90), (0.5, 1.5))], seed=0, layout=layout)
    got = target.get(pipe({"label": target.put(in_layout(label, layout))})["image"])
    assert (got.shape, got.dtype) == (in_layout(label, layout).shape, "f4")
    means, stds = (rows := got.reshape(250, -1)).mean(1), rows.std(1)
    assert_follows(means, scipy.stats.uniform(10, 80).cdf)
    assert_follows(stds, scipy.stats.uniform(0.5, 1).cdf)
    assert_follows(((rows.T - means) / stds)[:20], "norm")
    assert abs(np.corrcoef([means[1:], means[:-1], stds[1:]])[0, 1:]).max() < 0.2


def test_an_image_does_not_depend_on_the_labels_dtype_or_the_batch(target):
    label, pipe = (
        np.random.default_rng(0).integers(0, 9, (3, 1, 4, 5, 6)),
        Pipeline([T.LabelsToImage()], seed=0),
    )
    together = target.get(pipe({"label": target.put(label)}, ids=[0, 1, 2], epoch=0)["image"])
    alone = target.get(
        pipe({"label": target.put(label[2:].astype("u1"))}, ids=[2], epoch=0)["image"]
    )
    np.testing.assert_allclose(alone[0], together[2], atol=1e-6)
    assert abs(together[0] - together[1]).mean() > 0.1


def test_samples_that_skip_the_painting_keep_their_image(target):
    label, image = np.ones((8, 1, 3, 4, 5), "u1"), np.full((8, 1, 3, 4, 5), 7, "i2")
    pipe = Pipeline([T.OneOf([T.LabelsToImage(2, 0), T.Shift(1)])], seed=0)
    batch = {"image": target.put(image), "label": target.put(label)}
    got = target.get(pipe.apply(draw := pipe.draw(batch), batch)["image"])
    np.testing.assert_array_equal(got.T, np.where(draw.steps[0][1]["choice"], 8, 2) + 0 * image.T)
    with pytest.raises(rpp3d.Error, match="samples that skip it keep their 'image'"):
        pipe({"label": label})


def test_the_loader_paints_cases_that_have_only_a_label(where, tmp_path):
    tissues = [{"labels": [1, 2], "mean": T.Normal(5, 1), "std": T.Choice([0, (1, 2)])}]
    steps = [
        T.RandomCrop(loading.SIZE, 1),
        T.LabelsToImage(tissues=tissues),
        T.Gamma(2, per_channel=True),
    ]
    Pipeline(steps, seed=0).save(tmp_path / "pipe.toml")
    pipe = Pipeline.load(tmp_path / "pipe.toml")
    cases = [{"label": case["label"], "n": case["n"]} for case in loading.make_cases()]
    assert pipe.steps == tuple(steps)
    loading.assert_as_whole(PatchLoader(cases, pipe, 2, **where), pipe, cases)


def test_a_slice_across_h_turns_evenly_all_round():
    draw = Pipeline([T.RandomAffine("uniform")], seed=0).draw(np.zeros((500, 1, 3, 1, 3), "f4"))
    degrees = draw.steps[0][1]["degrees"][:, 1]
    assert scipy.stats.kstest(degrees, "uniform", (-180, 360)).pvalue > 0.01
