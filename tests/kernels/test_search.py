"""The search on the device, against NumPy and SciPy on the host."""

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from hypothesis import strategies as st

import rpp3d
from rpp3d import Pipeline
from rpp3d import transforms as T
from rpp3d.arrays.batch import as_batch
from rpp3d.backends import registry
from rpp3d.kernels.labels.search import pick_foreground

from support.data import arranged
from support.targets import BFLOAT16

NUMBERS = np.vstack([[0, 0], [1 - 2**-53] * 2, np.random.default_rng(0).random((6, 2))])


def picked(target, label, components=None, numbers=NUMBERS):
    """For each pair of numbers, what they pick in the label's samples in turn."""
    batch, samples = (
        as_batch(target.put(label), "NCDHW"),
        [n % len(label) for n in range(len(numbers))],
    )
    return [row and list(row) for row in pick_foreground(batch, samples, numbers, components)]


def expected(label, locations_of, numbers=NUMBERS):
    found = []
    for n, (first, second) in enumerate(numbers):
        sample = label[n % len(label)]
        if len(sample) > 1 and np.isin(sample, (0, 1)).all():
            masks = [channel > 0 for channel in sample if channel.any()]
            mask = masks[int(first * len(masks))] if masks else None
        else:
            values = np.unique(sample[0][sample[0] > 0])
            mask = sample[0] == values[int(first * len(values))] if len(values) else None
        rows = None if mask is None else locations_of(mask)
        found.append(None if rows is None else list(rows[int(second * len(rows))]))
    return found


def largest_boxes(count):
    def boxes(mask):
        parts = scipy.ndimage.find_objects(scipy.ndimage.label(mask)[0])
        parts.sort(key=lambda part: -mask[part].size)
        return [[s.start for s in part] + [s.stop for s in part] for part in parts[:count]]

    return boxes


@pytest.mark.parametrize(
    ("dtype", "pool"),
    [
        ("u1", [0, 1, 255]),
        ("i2", [-1, 0, 3, 300]),
        ("u8", [0, 1, 2**64 - 1, 2**64 - 2]),
        ("f4", [-1, -0.0, np.nan, 2, 2**30]),
        (BFLOAT16, [0, 1, 5]),
        ("?", [0, 1]),
        ("u1", [0, 0, 1]),
        ("i2", [-1, 0]),
    ],
)
def test_a_voxel_of_a_class(target, dtype, pool):
    label = np.random.default_rng(0).choice(np.array(pool, dtype), (3, 2, 9, 21, 47))
    label[1, 0] = 0
    assert picked(target, label) == expected(label, np.argwhere)


@pytest.mark.parametrize("components", [None, 3])
def test_views_and_lists(target, components):
    x = np.random.default_rng(1).integers(0, 4, (2, 1, 7, 9, 33), "u1")
    reference = largest_boxes(components) if components else np.argwhere
    for label in (
        arranged(x, "padded"),
        arranged(x, "fortran"),
        [x[0], x[1, :, 2:, :, ::2], x[0, :, :1]],
    ):
        assert picked(target, label, components) == expected(label, reference)


def test_a_large_class_offers_the_voxels_that_find_foreground_keeps(target):
    label = np.random.default_rng(2).integers(0, 3, (1, 1, 20, 50, 61), "u1")
    table = T.find_foreground(label[0])
    assert [len(rows) for rows in table.values()] == [10_000] * 2
    assert picked(target, label) == [
        table[1 + int(2 * a)][int(b * 10_000)].tolist() for a, b in NUMBERS
    ]


def test_more_classes_and_components_than_there_is_room_for_at_first(target):
    label = np.random.default_rng(3).permutation(3000).reshape(1, 1, 10, 10, 30) * 10**12
    assert picked(target, label, None, NUMBERS[1:3]) == expected(label, np.argwhere, NUMBERS[1:3])
    board = (np.indices((1, 1, 10, 10, 30)).sum(0) % 2).astype("u1")
    assert picked(target, board, 2000, NUMBERS[1:3]) == expected(
        board, largest_boxes(2000), NUMBERS[1:3]
    )


@settings(max_examples=15)
@given(
    st.tuples(*[st.integers(1, 24)] * 3),
    st.floats(0.05, 0.7),
    st.integers(1, 4),
    st.integers(0, 99),
)
def test_components_are_scipys(target, shape, density, count, seed):
    rng = np.random.default_rng(seed)
    label = (rng.random((1, 1, *shape)) < density).astype("u1")
    label[..., -1] *= 2
    assert picked(target, label, count, NUMBERS[:4]) == expected(
        label, largest_boxes(count), NUMBERS[:4]
    )


@pytest.mark.parametrize("value", [0.5, np.inf])
def test_a_label_that_is_not_whole_is_refused(target, value):
    label = np.ones((2, 1, 3, 4, 5), "f4")
    label[1, 0, 2, 2, 2] = value
    with pytest.raises(rpp3d.Error, match=f"sample 1 of label holds {value}"):
        picked(target, label)


@pytest.mark.parametrize("components", [None, 2])
def test_a_call_downloads_a_few_numbers_and_aims_as_the_tables_do(target, components, monkeypatch):
    label = np.random.default_rng(4).integers(0, 100, (4, 1, 12, 20, 30), "i2")
    given = {"label": target.put(label)}
    backend, sizes = registry.backend(as_batch(given["label"], "NCDHW").spec.allocator.device), []
    download = backend.download
    monkeypatch.setattr(backend, "download", lambda *a: sizes.append(a[1]) or download(*a))
    pipe = Pipeline([T.RandomCrop(3, 1, components=components)], seed=0)
    draw, tables = (
        pipe.draw(given, ids=range(4), epoch=0),
        T.find_foreground(label, components=components),
    )
    assert max(sizes) == 4 * 128
    assert draw == pipe.draw(given, ids=range(4), epoch=0, locations=tables)
