"""More than 2**32 elements through the kernels whose results do not repeat.

These measure, search, or go by a voxel's place. What decides their result lies at the far end.
RPP3D_TEST_ELEMENTS sets another size, and lets the tests run without a GPU.
"""

import math

import numpy as np
import pytest
from scipy import ndimage, stats

import rpp3d
from rpp3d import Descriptor, Pipeline, rpp
from rpp3d import transforms as T
from rpp3d.arrays.batch import as_batch
from rpp3d.geometry.layouts import dense_strides
from rpp3d.kernels.labels.masks import MAX_VOXELS
from rpp3d.kernels.warp.uniform_field import uniform_field

from support import stress
from support.fuzz import plain
from support.periodic import (
    ELEMENTS,
    FORMS,
    HEIGHT,
    PERIOD,
    WIDTH,
    assert_repeats,
    fetched,
    repeated,
    unit_of,
)
from support.replay import values_of

pytestmark = pytest.mark.large


@pytest.fixture(scope="module")
def elements(target):
    yield stress.size(target, "RPP3D_TEST_ELEMENTS", ELEMENTS)
    stress.release(target)


def filled(target, shape, value, dtype="u1"):
    dtype = np.dtype(dtype)
    buffer = target.allocate(math.prod(shape) * dtype.itemsize)
    x = target.view(buffer, 0, shape, dense_strides(shape, dtype.itemsize), dtype)
    plain(x)[...] = value
    return x


def zeros(target, elements):
    return filled(target, (1, 1, -(-elements // (HEIGHT * WIDTH)), HEIGHT, WIDTH), 0)


def cube(elements):
    return (math.ceil(elements ** (1 / 3)),) * 3


def rows_of(x, *where):
    """Some rows along W, from the first to the last slice, with the indices of their voxels."""
    depth, height, width = x.shape[2:]
    for d, h in zip(
        np.linspace(0, depth - 1, 9, dtype=int),
        np.linspace(0, height - 1, 9, dtype=int),
        strict=True,
    ):
        yield (
            np.array(plain(x)[*where, d, h].tolist()),
            np.stack(np.broadcast_arrays(d, h, range(width)), 1),
        )


def is_all_zero(x):
    flat = plain(x).reshape(-1)
    return not any(flat[first : first + 2**30].max() for first in range(0, len(flat), 2**30))


def by_rpp(x, mask):
    shape = tuple(x.shape[1:])
    desc, y = Descriptor(x.shape, "uint8"), rpp3d.scale_shift(x, 0)
    return rpp.normalize(x, desc, y, desc, mask, None, None, 3, 16, 64, (0, 0, 0, 0, *shape))


@pytest.mark.parametrize("op", ["normalize", "rpp"])
def test_statistics_take_in_the_far_end(target, elements, op):
    """The last 2%, all of it beyond 2**32, is what makes the variance."""
    stress.require(target, 2.3 * elements)
    unit = unit_of("one-plane") % 4
    x = repeated(target, unit, elements)
    units = x.shape[2] // PERIOD
    bright = max(units // 50, 2)
    plain(x)[0, 0, -bright * PERIOD :] += 200
    share, ends = bright / units, np.stack([unit[0], unit[0] + 200]).astype("f8")
    scores = (ends - unit.mean() - 200 * share) / math.sqrt(unit.var() + 4e4 * share * (1 - share))
    pipe = Pipeline([T.Normalize(), T.Brightness(16), T.Shift(64)], dtype="uint8")
    got, expected = by_rpp(x, 0b1111) if op == "rpp" else pipe(x), 16 * scores + 64
    got = plain(got).reshape(units, *unit.shape[1:])
    assert_repeats(target, got[: units - bright + 1], expected[[0, 0, 1]], 0.51)
    assert_repeats(target, got[units - bright - 1 :], expected[[0, 1, 1]], 0.51)


@pytest.mark.parametrize("form", FORMS)
def test_each_row_as_a_group(target, elements, form):
    stress.require(target, 2.6 * elements)
    unit = unit_of(form)
    scores = (unit - unit.mean(axis=3, keepdims=True)) / unit.std(axis=3, keepdims=True)
    got = plain(by_rpp(repeated(target, unit, elements), 0b1000)).reshape(-1, *unit.shape)
    assert_repeats(target, got, [16 * scores + 64] * 3, 0.51)


def test_the_search_for_foreground_reaches_the_far_end(target, elements):
    stress.require(target, 1.3 * elements)
    label = zeros(target, elements)
    plain(label)[0, 0, -2, 5, 7] = 9
    draw = Pipeline([T.RandomCrop(1, foreground=1)]).draw({"label": label})
    assert draw.steps[0][1]["start"].tolist() == [[label.shape[2] - 2, 5, 7]]


def test_a_lost_value_is_found_at_the_far_end(target, elements):
    def negative_at_the_end(label):
        plain(signed := rpp3d.scale_shift(label, dtype="int8"))[0, 0, -1, -1, -1] = -3
        return signed

    stress.require(target, 4.5 * elements)
    label = zeros(target, elements)
    with pytest.raises(rpp3d.Error, match="the value -3"):
        Pipeline([T.Lambda(negative_at_the_end, keys=["label"])])({"label": label})


def with_a_bright_end(target, elements):
    """Zeros, more than 2**32 of them, and then 2% of other values. Also gives those slices."""
    x = zeros(target, elements)
    unit = unit_of("one-plane") // 2 + 100
    end = plain(repeated(target, unit, elements // 50))[0, 0]
    plain(x)[0, 0, -len(end) :] = end
    return x, unit[0], len(end)


def test_percentiles_count_all_voxels(target, elements):
    stress.require(target, 1.3 * elements)
    x, unit, slices = with_a_bright_end(target, elements)
    within = np.array([0.25, 0.5, 1])
    shares = [0.5, *1 - slices / x.shape[2] * (1 - within)]
    got = target.get(rpp3d.percentile(x, [100 * share for share in shares]))
    np.testing.assert_allclose(got[0, 0], [0, *np.quantile(unit, within)], atol=0.01)


def test_a_mask_may_lie_at_the_far_end(target, elements):
    stress.require(target, 3.3 * elements)
    x, unit, slices = with_a_bright_end(target, elements)
    steps = [T.Normalize(mask="label"), T.Brightness(16), T.Shift(128)]
    got = plain(Pipeline(steps, dtype="uint8")({"image": x, "label": x})["image"])[0, 0]
    dark, bright = ((values - unit.mean()) / unit.std() * 16 + 128 for values in (0, unit))
    assert_repeats(target, got[-slices:].reshape(-1, *unit.shape), [bright] * 3, 0.51)
    assert_repeats(target, got[:-slices], [np.full(unit.shape[1:], dark)] * 3, 0.51)


@pytest.mark.parametrize(
    "options", [{"classes": [(8, 9)]}, {"mask": "body"}], ids=["classes", "mask"]
)
def test_the_search_for_a_group_reaches_the_far_end(target, elements, options):
    stress.require(target, 6.3 * elements)
    label, body = zeros(target, elements), zeros(target, elements)
    plain(label)[0, 0, :9], plain(label)[0, 0, -2, 5, 7], plain(body)[0, 0, -3:] = 1, 9, 1
    pipe = Pipeline([T.RandomCrop(1, foreground=1, **options)], roles={"body": "label"})
    draw = pipe.draw({"label": label, "body": body})
    assert draw.steps[0][1]["start"].tolist() == [[label.shape[2] - 2, 5, 7]]


def test_a_class_may_fill_the_volume(target, elements):
    """A count that had wrapped would keep the centres within the first few slices."""
    stress.require(target, 1.3 * elements)
    label, pipe = filled(target, (1, 1, *cube(elements)), 1), Pipeline([T.RandomCrop(1, 1)], seed=0)
    depths = [pipe.draw({"label": label}).steps[0][1]["start"][0, 0] for _ in range(20)]
    assert stats.kstest(np.divide(depths, label.shape[2]), "uniform").pvalue > 0.001


def test_the_bounds_take_in_the_far_end(target, elements):
    stress.require(target, 1.3 * elements)
    x = filled(target, (1, 1, *cube(elements)), 5)
    plain(x)[0, 0, -3, 4, 9], plain(x)[0, 0, -2, 5, 7], plain(x)[0, 0, -1, -1, -1] = 8, 9, 2
    got = target.get(Pipeline([T.CropToContent(above=5)])(x))
    assert got[0, 0].tolist() == [[[5, 5, 8], [5, 5, 5]], [[5, 5, 5], [9, 5, 5]]]
    steps = [T.Pad((x.shape[2] + 9, 0, 0), 0, fill="minimum"), T.CenterCrop(1)]
    assert target.get(Pipeline(steps)(x)).item() == 2


@pytest.fixture
def two_boxes(target, elements):
    """Three labels of almost the most voxels that a mask may have, and the far corner of each."""
    stress.require(target, 8.5 * elements)
    side = cube(min(elements // 2, MAX_VOXELS))[0] - 1
    label, corner = filled(target, (3, 1, side, side, side), 0), np.zeros((3, 1, 9, 9, 9), "u1")
    corner[..., 2:4, 2:4, 2:4] = corner[..., 6:, 6:, 6:] = 1
    plain(label)[..., -9:, -9:, -9:] = plain(target.put(corner))
    return label, corner


def assert_only_the_corner(target, label, expected):
    np.testing.assert_array_equal(fetched(target, plain(label)[..., -9:, -9:, -9:]), expected)
    plain(label)[..., -9:, -9:, -9:] = 0
    assert is_all_zero(label)


def test_the_largest_component_is_found(two_boxes):
    label, _ = two_boxes
    draw = Pipeline([T.RandomCrop(3, foreground=1, components=1)]).draw({"label": label})
    assert draw.steps[0][1]["start"].tolist() == [[label.shape[2] - 3] * 3] * 3


def test_the_small_component_is_dropped(target, two_boxes):
    label, corner = two_boxes
    got = Pipeline([T.DropComponent(20 / label.shape[2] ** 3)])({"label": label})["label"]
    corner[..., 2:4, 2:4, 2:4] = 0
    assert_only_the_corner(target, got, corner)


def test_the_largest_masks_are_dilated(target, two_boxes):
    label, corner = two_boxes
    got = Pipeline([T.RandomMorphology(1, "dilate")])({"label": label})["label"]
    assert_only_the_corner(target, got, [[ndimage.binary_dilation(corner[0, 0])]] * 3)


def spiked(v, at, shape):
    """Of a volume that is 100 everywhere."""
    frequency = (v["position"][0, 0] * shape).astype(int) - shape // 2
    return 100 + 100 * v["intensity"] * np.cos(2 * np.pi * (at * frequency / shape).sum(1))


def under_a_window(v, at, shape):
    centre, sigma = v["centre"][0] * shape, np.hypot(v["sigma"][0] * shape, 12**-0.5)
    along = stats.norm.pdf(np.arange(shape[0])[:, None], centre, sigma)
    low, high, bell = along.min(0).prod(), along.max(0).prod(), along[at, range(3)].prod(1)
    return 100 + 100 * (bell - low) / (high - low)


@pytest.mark.parametrize(
    ("step", "reference"),
    [(T.Spike(0.9), spiked), (T.Local(T.Shift(100), 0.5, (0.7, 0.9)), under_a_window)],
    ids=["spike", "window"],
)
def test_a_stage_knows_its_place(target, elements, step, reference):
    stress.require(target, 2.3 * elements)
    x, pipe = filled(target, (1, 1, *cube(elements)), 100), Pipeline([step], dtype="uint8", seed=0)
    (values,) = values_of(draw := pipe.draw(x), 0)
    for got, at in rows_of(pipe.apply(draw, x), 0, 0):
        np.testing.assert_allclose(got, reference(values, at, np.array(x.shape[2:])), atol=0.52)


@pytest.mark.parametrize("step", [T.MixUp(9), T.CutMix(9)], ids=["mixup", "cutmix"])
def test_two_samples_of_that_size_are_mixed(target, elements, step):
    stress.require(target, 12.5 * elements)
    x = filled(target, (2, 1, *cube(elements)), 0)
    ramp = np.arange(x.shape[2]) % 199
    plain(x)[1, 0] = plain(target.put(ramp.astype("u1")))[:, None, None]
    pipe = Pipeline([step], dtype="uint8", seed=0)
    draw = next(d for d in iter(lambda: pipe.draw(x), None) if d.steps[0][1]["order"].argmin())
    if "start" in (drawn := draw.steps[0][1]):  # the box is moved to the far corner
        drawn["start"][:] = x.shape[2:] - drawn["size"]
    mixed = pipe.apply(draw, x)
    for n in range(2):
        for got, at in rows_of(mixed, n, 0):
            own = (at < drawn["start"][n]).any(1) if "start" in drawn else drawn["share"][n]
            np.testing.assert_allclose(got, ramp[at[:, 0]] * (own if n else 1 - own), atol=0.51)


def painted(x):
    step = T.LabelsToImage((128, 128), (20, 20))
    return Pipeline([step], seed=1)({"label": x})["image"]


def on_image(*steps):
    return Pipeline(steps, dtype="uint8", seed=1)


# Each makes of zeros a noise with the mean 128 and the deviation 20.
NOISES = {
    "gaussian": lambda x: rpp3d.gaussian_noise(x, 20, mean=128, seed=1),
    "poisson": on_image(T.Shift(128), T.PoissonNoise(128 / 20**2)),
    "cutout": on_image(T.Cutout({"W": WIDTH}, fill="noise", noise_range=(93.36, 162.64))),
    "labels-to-image": painted,
}


def assert_does_not_begin_again(noise, elements, mean, std):
    flat, power, count = plain(noise).reshape(-1), 1 << elements.bit_length() - 1, 20_000
    starts = (0, power // 2, min(power, elements - 2 * count), elements - count)
    parts = np.array([flat[start : start + count].tolist() for start in starts])
    np.testing.assert_allclose(parts.mean(axis=1), mean, atol=std / 20)
    np.testing.assert_allclose(parts.std(axis=1), std, atol=std / 20)
    np.testing.assert_allclose(np.corrcoef(parts), np.eye(4), atol=0.05)


@pytest.mark.parametrize("name", NOISES)
def test_noise_does_not_begin_again(target, elements, name):
    stress.require(target, 6.3 * elements)
    assert_does_not_begin_again(NOISES[name](zeros(target, elements)), elements, 128, 20)


def test_nor_does_a_field_of_noise(target, elements):
    stress.require(target, 12.3 * elements)
    field = filled(target, (1, 3, *cube(elements)), 9, "f4")
    uniform_field(as_batch(field, "NCDHW"), np.ones(1, np.uint64), np.eye(3)[None])
    assert_does_not_begin_again(plain(field)[0, 2], elements, 0, 3**-0.5)
