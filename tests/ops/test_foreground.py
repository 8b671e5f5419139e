import sys

import numpy as np
import pytest

import rpp3d
from rpp3d.ops.foreground import find_foreground

from support.targets import BFLOAT16


def assert_finds(found, masks):
    assert list(found) == [value for value, mask in masks.items() if mask.any()]
    for value, voxels in found.items():
        assert type(value) is int
        assert np.array_equal(voxels, np.argwhere(masks[value]))


def classes(volume):
    return {int(value): volume == value for value in np.unique(volume) if value > 0}


@pytest.mark.parametrize(
    ("dtype", "pool"),
    [
        ("u1", [0, 1, 255]),
        (">i2", [-1, 0, 3, 300]),
        ("u8", [0, 2**64 - 1, 2**64 - 2]),
        ("f4", [-1, 0, 2, 2**20]),
        (BFLOAT16, [0, 1, 5]),
    ],
)
def test_every_voxel_of_small_classes(target, dtype, pool):
    x = np.random.default_rng(0).choice(np.array(pool, dtype), (2, 2, 4, 5, 16))
    found = find_foreground(target.put(x))
    assert len(found) == 2
    for sample, one in zip(x, found, strict=True):
        assert_finds(one, classes(sample[0]))
    for one, boxes in zip(found, find_foreground(target.put(x), components=999), strict=True):
        for value, voxels in one.items():
            assert np.array_equal(boxes[value][:, 3:].max(axis=0), voxels.max(axis=0) + 1)


def test_samples_volumes_lists_and_layouts(target):
    x = np.random.default_rng(1).integers(0, 4, (2, 4, 5, 6), "u1")
    assert_finds(find_foreground(target.put(x)), classes(x[0]))
    assert_finds(find_foreground(target.put(x[1])), classes(x[1]))
    assert_finds(find_foreground(target.put(x), layout="NDHWC"), classes(x[..., 0]))
    _, second, empty = find_foreground(target.put([x, x[:, 1:, :, ::2], x[:, :0]]))
    assert_finds(second, classes(x[0, 1:, :, ::2]))
    assert (empty, find_foreground([])) == ({}, [])


def test_each_bool_channel_is_a_class(target):
    x = np.random.default_rng(2).random((3, 4, 5, 16)) < 0.3
    x[1] = False
    assert_finds(find_foreground(target.put(x)), dict(enumerate(x, 1)))


def test_a_large_class_is_sampled_evenly():
    x = np.ones((100, 100, 101), "i2")
    x[..., 100] = 2
    found = find_foreground(x)
    assert np.array_equal(found[2], np.argwhere(x == 2))
    assert np.array_equal(found[1], find_foreground(x)[1])
    assert len(np.unique(found[1], axis=0)) == 10_000
    for axis in found[1].T:
        assert np.bincount(axis // 10).tolist() == pytest.approx([1000] * 10, abs=30)


def test_components_are_ranked_by_their_boxes():
    x = np.zeros((12, 12, 12), "i2")
    x[1:4, 1:4, 1:4] = x[11, 11, 11] = 1
    x[6, 2:9, 2] = x[6, 2, 2:9] = 1  # fewer voxels in a larger box
    x[0, 0, 5] = x[1, 1, 5] = 7
    found = find_foreground(x, components=2)
    assert {value: boxes.tolist() for value, boxes in found.items()} == {
        1: [[6, 2, 2, 7, 9, 9], [1, 1, 1, 4, 4, 4]],
        7: [[0, 0, 5, 1, 1, 6], [1, 1, 5, 2, 2, 6]],
    }


def test_errors(monkeypatch):
    x = np.ones((2, 1, 2, 2, 2), "f4")
    x[1] = 0.5
    with pytest.raises(rpp3d.Error, match=r"sample 1 of label holds 0\.5"):
        find_foreground(x)
    with pytest.raises(rpp3d.Error, match="components is 0"):
        find_foreground(x, components=0)
    monkeypatch.setitem(sys.modules, "scipy.ndimage", None)
    with pytest.raises(rpp3d.Error, match="pip install scipy"):
        find_foreground(x, components=1)
