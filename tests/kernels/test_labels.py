"""The label ops that pipelines use, against Python's own integers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rpp3d
from rpp3d import transforms as T
from rpp3d.arrays.batch import as_batch
from rpp3d.kernels.elements import fill_pattern
from rpp3d.kernels.labels import lookup

from support.targets import BFLOAT16

VIEWS = {
    "dense": lambda x: x,
    "gaps": lambda x: np.repeat(x, 2, axis=-1)[..., 1:-2][..., : x.shape[-1] - 2],
    "last": lambda x: np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1),
    "list": lambda x: [sample[:, n:].copy() for n, sample in enumerate(x)],
}


def batch(x):
    return as_batch(x, "NCDHW")


def draw(pool, dtype, shape=(2, 2, 5, 21, 43)):
    return np.random.default_rng(0).choice(np.array(pool, dtype), shape)


def replaced(sample, keys, row):
    table = dict(zip(keys, row.tolist(), strict=True))
    return [table.get(v, v) for v in map(int, sample.ravel().tolist())]


def relabel(x, y, keys, values):
    lookup.relabeller(batch(y).spec, batch(x).spec, keys, values)(batch(x), batch(y))


def check_in_place(target, x, keys, values):
    y = target.put(x)
    relabel(y, y, keys, values)
    for n, got in enumerate(target.get(y)):
        assert got.ravel().tolist() == replaced(x[n], keys, values[n % len(values)])


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", ["u1", "i2"])
def test_pairs_swap_in_each_sample(target, dtype, view):
    x = VIEWS[view](draw([0, 1, 2, 3, 255], dtype))
    check_in_place(target, x, (2, 1, 70000, 255), np.array([[1, 2, 9, 0], [2, 1, 9, 7]]))


@pytest.mark.parametrize(
    ("dtype", "pool"),
    [
        ("?", [0, 1]),
        ("u8", [2**53, 2**53 + 1, 2**64 - 1, 0]),
        ("f4", [-0.0, 1, 2**24, -3]),
        (BFLOAT16, [0, 1, 256, 258]),
    ],
)
def test_keys_match_exactly_or_never(target, dtype, pool):
    keys = (0, 1, -1, 257, 2**24 + 1, 2**53 + 1, 2**64 - 1, 2**2000)
    check_in_place(target, draw(pool, dtype), keys, np.array([[1, 0, 0, 0, 1, 1, 0, 1]]))


@given(keys=st.lists(st.integers(-300, 3000), unique=True, max_size=40), count=st.integers(1, 3))
def test_any_short_table(target, keys, count):
    x = draw([*keys, 0, 256, -1], "i2", (count, 1, 3, 5, 7))
    check_in_place(target, x, tuple(keys), np.arange(count * len(keys)).reshape(count, len(keys)))


@pytest.mark.parametrize(("count", "keys"), [(2, 30), (2, 65536), (70, 3)])
def test_long_tables_and_large_batches(target, count, keys):
    rng = np.random.default_rng(1)
    numbers = rng.permutation(65536)[:keys] - 30000
    x = draw([*numbers[numbers < 2**15], 5], "i2", (count, 1, 3, 5, 37))
    check_in_place(target, x, tuple(numbers.tolist()), rng.integers(-99, 99, (count, keys)))


def test_other_voxels_saturate(target):
    x = draw([-1, 0, 4, 300, 301], "i2")
    y = target.put(np.zeros(x.shape, "u1"))
    relabel(target.put(x), y, (300,), np.array([[3]]))
    assert np.array_equal(target.get(y), np.where(x == 300, 3, x.clip(0, 255)))


@pytest.mark.parametrize(("dtype", "value"), [("u1", 256), ("u8", -1), ("f2", 2049), ("?", 2)])
def test_a_value_that_does_not_fit_is_refused(dtype, value):
    x = np.ones((2, 1, 2, 2, 2), dtype)
    with pytest.raises(rpp3d.Error, match=f"sample 1 is to become {value}"):
        relabel(x, x, (1,), np.array([[0], [value]]))
    assert x.all()


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("count", "width"), [(3, 16), (11, 15), (1024, 3)])
def test_regions(target, view, count, width):
    regions = ((1, 2, 3), (), *((c % 90, 2, -1) for c in range(count - 2)))
    x = VIEWS[view](draw(range(12), "u1", (2, 1, 3, 3, width)))
    y = target.put(VIEWS[view](np.ones((2, count, 3, 3, width), bool)))
    src, dst = batch(target.put(x)), batch(y)
    lookup.region_finder(dst.spec, src.spec, regions)(src, dst)
    for sample, got in zip(x, target.get(y), strict=True):
        assert np.array_equal(got, [np.isin(sample[0], region) for region in regions])


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("width", [16, 15])
def test_mask(target, view, width):
    label = VIEWS[view](draw([-1, -1, -2, 0, 1], "i2", (2, 2, 3, 5, width)))
    image = VIEWS[view](draw(range(99), "f4", (2, 10, 3, 5, width)))
    y = target.put(image)
    src, dst = batch(target.put(label)), batch(y)
    lookup.masker(dst.spec, src.spec, (9, 0, 2), fill_pattern(-1.5, dst.spec.dtype))(src, dst)
    chosen = np.isin(np.arange(10), (9, 0, 2))[:, None, None, None]
    for seg, before, got in zip(label, image, target.get(y), strict=True):
        assert np.array_equal(got, np.where(chosen & (seg[0] < 0), -1.5, before))


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda: T.MaskImage([1]), "MaskImage: channels holds 1, and the image has 1"),
        (lambda: T.MaskImage(key="seg"), "no label named 'seg'"),
        (lambda: T.Regions([1]), "Regions: the label has 2 channels"),
        (lambda: T.RemapLabels([(1, 2), (1, 3)]), "two new values"),
    ],
)
def test_bad_arguments_are_refused(step, words):
    given = {"label": np.zeros((2, 2, 3, 3, 3), "i2"), "image": np.zeros((2, 1, 3, 3, 3), "f4")}
    with pytest.raises(rpp3d.Error, match=words):
        rpp3d.Pipeline([step()])(given)
