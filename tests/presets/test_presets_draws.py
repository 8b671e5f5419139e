"""What the presets draw, against the distributions in the recipes."""

import itertools

import numpy as np
import pytest
from scipy import stats

from rpp3d import presets

COUNT, CHANNELS, LEVEL = 6000, 3, 1e-4


def drawn(pipe, shape, locations=None):
    image = np.broadcast_to(np.float32(0), (COUNT, CHANNELS, *shape))
    draw = pipe.draw(image, locations=locations and [locations] * COUNT)
    return [values for _, values in draw.steps]


def columns(values):
    return values.reshape(len(values), -1).T


def assert_chance(flags, p):
    for column in columns(flags):
        assert stats.binomtest(int(column.sum()), len(column), p).pvalue > LEVEL


def assert_spread(values, count, *knots):
    """`count` columns, each with equal shares spread evenly between each knot and the next."""
    assert len(columns(values)) == count
    assert knots[0] <= values.min() and values.max() <= knots[-1]
    for column in columns(values):
        quantiles = np.interp(column, knots, np.linspace(0, 1, len(knots)))
        assert stats.kstest(quantiles, "uniform").pvalue > LEVEL


def assert_anywhere(starts, room):
    for column, most in zip(columns(starts), room, strict=True):
        counts = np.bincount(column)
        assert len(counts) == most + 1 and stats.chisquare(counts).pvalue > LEVEL


def assert_independent(*arrays):
    rows = np.concatenate([columns(array) for array in arrays])
    assert abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 5 / np.sqrt(rows.shape[1])


@pytest.mark.parametrize("in_plane", [False, True])
def test_nnunet(in_plane):
    pipe = presets.nnunet((10, 31 if in_plane else 30, 20), crop="center", seed=0)
    affine, *intensity, mirror, _ = drawn(pipe, (40, 40, 40))
    noise, blur, brightness, contrast, low, inverted, gamma = intensity
    turns, scales = affine["degrees"].any(axis=1), (affine["scale"] != 1).any(axis=1)
    assert_chance(np.stack([turns, scales], 1), 0.2)
    degrees = affine["degrees"][turns]
    if in_plane:
        assert_spread(degrees[:, 0], 1, -180, 180)
        assert not degrees[:, 1:].any()
    else:
        assert_spread(degrees, 3, -30, 30)
        assert_independent(degrees)
    for scale in (affine["scale"], low["scale"]):
        assert (scale[..., 1] == scale[..., 2]).all()
        assert (scale[..., 0] == (1 if in_plane else scale[..., 2])).all()
    assert_spread(affine["scale"][scales, 2], 1, 0.7, 1.4)

    for step, p in zip(intensity, (0.1, 0.2, 0.15, 0.15, 0.25, 0.1, 0.3), strict=True):
        assert_chance(step["on"], p)
        assert ("channels" in step) == (step is blur or step is low)
    halves = blur["channels"], low["channels"], mirror["flags"]
    assert_chance(np.hstack(halves), 0.5)
    spreads = [
        (noise, noise["std"], 1, (0, 0.1)),
        (blur, blur["sigma"], 3 * CHANNELS, (0.5, 1)),
        (brightness, brightness["factor"], CHANNELS, (0.75, 1, 1.25)),
        (contrast, contrast["factor"], CHANNELS, (0.75, 1, 1.25)),
        (low, low["scale"][..., 2], CHANNELS, (0.5, 1)),
        (inverted, inverted["exponent"], CHANNELS, (0.7, 1, 1.5)),
        (gamma, gamma["exponent"], CHANNELS, (0.7, 1, 1.5)),
    ]
    for step, values, count, knots in spreads:
        assert_spread(values[step["on"]], count, *knots)
    assert not noise["mean"].any() and len(np.unique(noise["seed"])) == COUNT
    gates = [turns, scales, *(step["on"] for step in intensity), *halves]
    assert_independent(*gates, *(values for _, values, *_ in spreads))


def test_nnunet_centres_a_third_of_its_crops_on_a_voxel_of_any_class():
    voxels = {1: np.array([[100, 200, 300]]), 5: np.array([[50, 60, 70], [300, 90, 80]])}
    start = drawn(presets.nnunet(16, seed=0), (400, 400, 400), voxels)[0]["start"]
    hits = (start[:, None] + 8 == np.concatenate(list(voxels.values()))).all(axis=2)
    assert_chance(hits.any(axis=1), 0.33)
    assert_chance(hits[:, 0], 0.33 / 2)
    assert_chance(hits[:, 1:], 0.33 / 4)
    assert_anywhere(start[~hits.any(axis=1)], [384] * 3)


@pytest.mark.parametrize("axes", ["", "W", "DH"])
def test_nnunet_mirrors_only_the_axes_asked_for(axes):
    *_, mirror, _ = drawn(presets.nnunet(8, crop="center", mirror_axes=axes, seed=0), (8, 8, 8))
    assert mirror["flags"].any(axis=0).tolist() == [axis in axes for axis in "DHW"]


def test_unet3d():
    boxes = np.array([[100, 100, 100, 110, 112, 114], [300, 300, 300, 320, 304, 304]])
    crop, mirror, brightness, noise = drawn(presets.unet3d(16, seed=0), (400,) * 3, {2: boxes})
    start, ends = crop["start"][:, None], (boxes[:, :3], boxes[:, 3:] - 16)
    hits = ((np.minimum(*ends) <= start) & (start <= np.maximum(*ends))).all(axis=2)
    assert_chance(hits, 0.4 / 2)
    assert_anywhere(crop["start"][hits[:, 0]] - (94, 96, 98), (6, 4, 2))
    assert_anywhere(crop["start"][~hits.any(axis=1)], [384] * 3)
    assert_chance(mirror["flags"], 1 / 3)
    assert_chance(np.stack([brightness["on"], noise["on"]], 1), 0.1)
    assert_spread(brightness["factor"][brightness["on"]], 1, 1.7, 2.3)
    assert_spread(noise["std"][noise["on"]], 1, 0, 0.1)
    gates = hits.any(axis=1), mirror["flags"], brightness["on"], noise["on"]
    assert_independent(*gates, brightness["factor"], noise["std"])


def test_brats():
    steps = drawn(presets.brats(seed=0), (155, 240, 240))
    crop, mirror, _, brightness, shift, _ = steps
    assert all(step["on"].all() for step in steps)
    assert_anywhere(crop["start"], (11, 16, 16))
    assert_chance(mirror["flags"], 0.5)
    for flags in itertools.product([False, True], repeat=3):
        assert_chance((mirror["flags"] == flags).all(axis=1), 1 / 8)
    assert_spread(brightness["factor"], 1, 0.9, 1.1)
    assert_spread(shift["offset"], 1, -0.1, 0.1)
    assert_independent(crop["start"], mirror["flags"], brightness["factor"], shift["offset"])
