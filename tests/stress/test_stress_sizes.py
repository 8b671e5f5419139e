"""More than 2**32 elements through each kernel family.

The data repeat with a period that does not divide 2**31, so an index that wraps reads or writes the
wrong value. Results repeat too: a reference for three periods checks every element.
RPP3D_TEST_ELEMENTS sets another size, and lets the tests run without a GPU.
"""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pytest
from scipy import ndimage

import rpp3d
from rpp3d import Descriptor, Pipeline, Window, rpp
from rpp3d import transforms as T
from rpp3d.arrays.batch import as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.backends import registry
from rpp3d.geometry.layouts import dense_strides

from support import stress
from support.fuzz import plain

pytestmark = pytest.mark.large

ELEMENTS = 2**32 + 2**27
PERIOD, HEIGHT = 10, 62
FORMS = {"one-plane": 1, "many-planes": 3}  # the channels
TURN = np.array([[1, 0, 1 / 64, -0.25], [0, 0.96, -0.28, 9.3], [0, 0.28, 0.96, -7.1]])
NUDGE = np.c_[np.eye(3), (1.25, -2.25, 0.75)]
MARGIN = ((0, 0), (0, 0), (1, 2), (3, 1))


class Case(NamedTuple):
    op: Any  # of a batch
    reference: Any  # of a sample, in float64
    tolerance: float = 0
    memory: float = 2.3  # bytes for each element
    width: int = 67
    dtype: str = "uint8"
    axes: tuple[int, ...] | None = None  # brings the result back to NCDHW
    forms: tuple[str, ...] = tuple(FORMS)


def each_plane(function, *arguments, **options):
    return lambda x: np.stack([function(plane, *arguments, **options) for plane in x])


def blurred(sigma, radius):
    return each_plane(ndimage.gaussian_filter, sigma, mode="mirror", radius=radius)


def warped(matrix, order):
    return each_plane(ndimage.affine_transform, matrix, order=order, mode="grid-constant")


def displaced(x):
    where = np.indices(x.shape[1:]) + x
    return each_plane(ndimage.map_coordinates, where, order=1, mode="grid-constant")(x)


def coarse(x):
    return ndimage.zoom(x[:, 1::2, 1::2], (1, 2, 2, 1), order=1, mode="nearest", grid_mode=True)


def shrunk(x):
    ratio = HEIGHT / (HEIGHT - 1)
    apart = np.arange(HEIGHT) + 0.5 - (np.arange(HEIGHT - 1)[:, None] + 0.5) * ratio
    weights = np.maximum(1 - abs(apart) / ratio, 0)
    return weights / weights.sum(axis=1, keepdims=True) @ x


def stitched(x):
    stitcher = rpp3d.Stitcher(x.shape[2:], x.shape[2:], blend="gaussian")
    stitcher.add(x, [(0, 0, 0)])
    return stitcher.result(dtype="uint8")


def on_label(step):
    return lambda x: Pipeline([step])({"label": x})["label"]


CASES = {
    "gather-aligned": Case(lambda x: rpp3d.flip(x, "DW"), lambda x: x[:, ::-1, :, ::-1], width=80),
    "gather-ragged": Case(lambda x: rpp3d.flip(x, "DW"), lambda x: x[:, ::-1, :, ::-1]),
    "gather-mapped": Case(
        lambda x: rpp3d.pad(x, (0, 1, 3), (0, 2, 1), border="reflect"),
        lambda x: np.pad(x, MARGIN, "reflect"),
    ),
    "gather-dense": Case(lambda x: rpp3d.flip(x, "HW"), lambda x: x[..., ::-1, ::-1], width=13),
    "concat": Case(  # as channels that lie last
        lambda x: rpp3d.concat([x, x], "C", layout="NDHWC"), lambda x: np.tile(x, 2), memory=3.3
    ),
    "transpose": Case(lambda x: rpp3d.permute(x, "WHD"), lambda x: x, axes=(0, 1, 4, 3, 2)),
    "transpose-cast": Case(
        lambda x: rpp3d.convert_layout(x, "NDHWC", dtype="float16"),
        lambda x: x,
        memory=3.3,
        axes=(0, 4, 1, 2, 3),
    ),
    "pointwise": Case(lambda x: rpp3d.scale_shift(x, -1, 255), lambda x: 255 - x, width=80),
    "pointwise-contrast": Case(
        lambda x: rpp3d.contrast(x, 0.5),
        lambda x: (x + x.mean(axis=(1, 2, 3), keepdims=True)) / 2,
        0.51,
    ),
    "pool": Case(
        lambda x: rpp3d.max_pool(x, Window((3, 1, 3), 1, (1, 0, 1))),
        each_plane(ndimage.maximum_filter, (3, 1, 3), mode="constant"),
    ),
    "blur": Case(lambda x: rpp3d.gaussian_blur(x, 0.6), blurred(0.6, 2), 0.51),
    "blur_axis": Case(lambda x: rpp3d.gaussian_blur(x, 1, radius=9), blurred(1, 9), 0.51),
    "low_resolution": Case(lambda x: rpp3d.low_resolution(x, (0.5, 0.5, 1)), coarse, 0.51),
    "warp-linear": Case(lambda x: rpp3d.warp_affine(x, TURN), warped(TURN, 1), 0.55),
    "warp-nearest": Case(
        lambda x: rpp3d.warp_affine(x, NUDGE, interpolation="nearest"), warped(NUDGE, 0)
    ),
    "warp-field": Case(
        lambda x: rpp3d.warp(x, x), displaced, 0.01, 4.3, dtype="float16", forms=("many-planes",)
    ),
    "antialias": Case(
        lambda x: rpp3d.resize(x, (x.shape[2], HEIGHT - 1, x.shape[4]), antialias=True),
        shrunk,
        0.51,
    ),
    "labels-remap": Case(
        on_label(T.RemapLabels({1: 2, 2: 1})), lambda x: x + (x == 1) - (x == 2), memory=3.3
    ),
    "labels-regions": Case(
        on_label(T.Regions([(3, 200)])), lambda x: np.isin(x, (3, 200)), forms=("one-plane",)
    ),
    "accumulate-mean": Case(
        lambda x: rpp3d.mirror_average(lambda y: rpp3d.flip(y, ""), x, "D"), lambda x: x, memory=9
    ),
    "accumulate-blend": Case(stitched, lambda x: x, memory=11.5, forms=("one-plane",)),
    "pipeline": Case(
        Pipeline([T.RandomFlip("DH", p=1), T.Brightness(0.5)], dtype="uint8"),
        lambda x: x[:, ::-1, ::-1] / 2,
        0.51,
        6.5,
    ),
}
RUNS = [(name, form) for name, case in CASES.items() for form in case.forms]


def unit_of(case, form):
    """What the data repeat: a stretch of slices of the one plane, or a sample."""
    channels = FORMS[form]
    shape = (channels, PERIOD * channels, HEIGHT, case.width)
    values = np.random.default_rng(0).integers(0, 256, shape)
    return (values if case.dtype == "uint8" else values / 64).astype(case.dtype)


def shape_of(unit, elements):
    repeats = max(-(-elements // unit.size), 3)
    return (1, 1, repeats * PERIOD, *unit.shape[2:]) if len(unit) == 1 else (repeats, *unit.shape)


def repeated(target, unit, elements):
    shape = shape_of(unit, elements)
    buffer = target.allocate(math.prod(shape) * unit.itemsize)
    plain(buffer).reshape(-1, unit.nbytes)[...] = plain(target.upload(unit.ravel().view("u1")))
    return target.view(buffer, 0, shape, dense_strides(shape, unit.itemsize), unit.dtype)


@functools.cache
def expected_of(name, form):
    """The first unit of the result, any in the middle, and the last."""
    case = CASES[name]
    unit = unit_of(case, form).astype("f8")
    if form == "many-planes":
        return np.stack([case.reference(unit)] * 3)
    whole = case.reference(np.tile(unit, (1, 3, 1, 1)))
    return whole.reshape(3, PERIOD, *whole.shape[2:])


def assert_repeats(target, units, expected, tolerance):
    """`units` is on the device. Those in the middle are compared there, a part at a time."""
    for index, wanted in zip((0, 1, len(units) - 1), expected, strict=True):
        got = units[index] * 1  # without gaps, which would be downloaded too
        worst = abs((got if isinstance(got, np.ndarray) else target.get(got)) - wanted).max()
        assert worst <= tolerance, f"unit {index} of {len(units)} is off by {worst}"
    step = 2**27 // expected[1].size
    for first in range(1, len(units) - 1, step):
        part = units[first : min(first + step, len(units) - 1)]
        if (part != units[1]).any():  # rounding may depend on the place in a block
            worst = float(abs(part * 1.0 - units[1]).max())
            assert worst <= 2 * tolerance, f"{step} units from {first} on are off by {worst}"


@pytest.fixture(scope="module")
def elements(target):
    """The size of a run. On a GPU its kernels are first compiled, side by side to save time."""
    count = stress.size(target, "RPP3D_TEST_ELEMENTS", ELEMENTS)
    if target.name in ("torch-gpu", "cupy"):
        device = as_batch(target.put(np.zeros((1, 1, 1))), "NCDHW").spec.allocator.device
        with ThreadPoolExecutor() as pool:
            list(pool.map(functools.partial(registry.function, device), kernels_for(count)))
    yield count
    stress.release(target)


@functools.cache
def kernels_for(elements):
    allocator = MetaAllocator(True)
    for name, form in RUNS:
        case = CASES[name]
        case.op(allocator.array(shape_of(unit_of(case, form), elements), case.dtype))
    return {launch.kernel for launch in allocator.launches}


@pytest.mark.parametrize(("name", "form"), RUNS)
def test_every_element(target, elements, name, form):
    case = CASES[name]
    stress.require(target, case.memory * elements)
    got = plain(case.op(repeated(target, unit_of(case, form), elements)))
    if case.axes:
        got = getattr(got, "permute", got.transpose)(case.axes)
    expected = expected_of(name, form)
    if form == "one-plane":
        got = got[0, 0] if got.ndim == 5 else got[0]
        got = got.reshape(-1, *expected.shape[1:])
    assert len(got) * unit_of(case, form).size >= elements
    assert_repeats(target, got, expected, case.tolerance)


def by_rpp(x, mask):
    shape = tuple(x.shape[1:])
    desc, y = Descriptor(x.shape, "uint8"), rpp3d.scale_shift(x, 0)
    return rpp.normalize(x, desc, y, desc, mask, None, None, 3, 16, 64, (0, 0, 0, 0, *shape))


@pytest.mark.parametrize("op", ["normalize", "rpp"])
def test_statistics_take_in_the_far_end(target, elements, op):
    """The last 2%, all of it beyond 2**32, is what makes the variance."""
    stress.require(target, 2.3 * elements)
    unit = unit_of(Case(None, None), "one-plane") % 4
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
    unit = unit_of(Case(None, None), form)
    scores = (unit - unit.mean(axis=3, keepdims=True)) / unit.std(axis=3, keepdims=True)
    got = plain(by_rpp(repeated(target, unit, elements), 0b1000)).reshape(-1, *unit.shape)
    assert_repeats(target, got, [16 * scores + 64] * 3, 0.51)


def test_the_search_for_foreground_reaches_the_far_end(target, elements):
    stress.require(target, 1.3 * elements)
    label = repeated(target, np.zeros((1, PERIOD, HEIGHT, 67), "u1"), elements)
    plain(label)[0, 0, -2, 5, 7] = 9
    draw = Pipeline([T.RandomCrop(1, foreground=1)]).draw({"label": label})
    assert draw.steps[0][1]["start"].tolist() == [[label.shape[2] - 2, 5, 7]]


def test_a_lost_value_is_found_at_the_far_end(target, elements):
    def negative_at_the_end(label):
        plain(signed := rpp3d.scale_shift(label, dtype="int8"))[0, 0, -1, -1, -1] = -3
        return signed

    stress.require(target, 4.5 * elements)
    label = repeated(target, np.zeros((1, PERIOD, HEIGHT, 67), "u1"), elements)
    with pytest.raises(rpp3d.Error, match="the value -3"):
        Pipeline([T.Lambda(negative_at_the_end, keys=["label"])])({"label": label})


def test_noise_does_not_begin_again(target, elements):
    stress.require(target, 2.3 * elements)
    x = repeated(target, np.zeros((1, PERIOD, HEIGHT, 67), "u1"), elements)
    flat = plain(rpp3d.gaussian_noise(x, 20, mean=128, seed=1)).reshape(-1)
    power, count = 1 << elements.bit_length() - 1, 20_000
    starts = (0, power // 2, min(power, elements - 2 * count), elements - count)
    parts = np.array([flat[start : start + count].tolist() for start in starts])
    np.testing.assert_allclose(parts.mean(axis=1), 128, atol=1)
    np.testing.assert_allclose(parts.std(axis=1), 20, atol=1)
    np.testing.assert_allclose(np.corrcoef(parts), np.eye(4), atol=0.05)
