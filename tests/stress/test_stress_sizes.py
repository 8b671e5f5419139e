"""More than 2**32 elements through each kernel family.

The data repeat with a period that does not divide 2**31, so an index that wraps reads or writes the
wrong value. Results repeat too: a reference for three periods checks every element.
RPP3D_TEST_ELEMENTS sets another size, and lets the tests run without a GPU.
"""

import functools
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
from rpp3d.integrations.monai import zoom_steps

from support import artefacts, stress
from support.fuzz import plain
from support.periodic import (
    ELEMENTS,
    FORMS,
    HEIGHT,
    PERIOD,
    WIDTH,
    assert_repeats,
    repeated,
    shape_of,
    unit_of,
)

pytestmark = pytest.mark.large

ONE, MANY = ("one-plane",), ("many-planes",)
TURN = np.array([[1, 0, 1 / 64, -0.25], [0, 0.96, -0.28, 9.3], [0, 0.28, 0.96, -7.1]])
NUDGE = np.c_[np.eye(3), (1.25, -2.25, 0.75)]
MARGIN = ((0, 0), (0, 0), (1, 2), (3, 1))


class Case(NamedTuple):
    op: Any  # of a batch
    reference: Any  # of a sample, in float64
    tolerance: float = 0
    memory: float = 2.3  # bytes for each element
    width: int = WIDTH
    dtype: str = "uint8"
    axes: tuple[int, ...] | None = None  # brings the result back to NCDHW
    forms: tuple[str, ...] = tuple(FORMS)

    def unit(self, form):
        return unit_of(form, self.width, self.dtype)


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


def on_image(step):
    return Pipeline([step], dtype="uint8")


def saturated(reference):
    return lambda x: reference(x).clip(0, 255)


def rescaled(x):
    low, high = np.percentile(x, (10, 90), axis=(1, 2, 3), keepdims=True)
    return (x - low) / (high - low) * 255


def about_the_mean(factor, axes):
    return lambda x: factor * x + (1 - factor) * x.mean(axes, keepdims=True)


def by_areas(x):
    """One more row, each of which is the mean of the old rows that it touches."""
    return np.concatenate([x[:, :, :1], (x[:, :, :-1] + x[:, :, 1:]) / 2, x[:, :, -1:]], axis=2)


def winners(logits, axis, factor, classes):
    zoom = [factor if a == axis else 1 for a in range(4)]
    finer = ndimage.zoom(logits, zoom, order=1, mode="nearest", grid_mode=True)
    return finer.argmax(classes, keepdims=True)


def added(x, other):
    """`x` and a part of it, which has only its first few indices along each axis."""
    dims, y = tuple(x.shape[1:]), rpp3d.scale_shift(x, 0)
    desc, rois = Descriptor(x.shape, "uint8"), [(0, 0, 0, 0, *own) for own in (dims, other)]
    return rpp.tensor_add_tensor(x, x, desc, desc, y, desc, True, *rois)


def as_vectors(layout):
    pipe = Pipeline([T.RandomFlip("W", p=1)], roles={"flow": "vectors"}, layout=layout)
    return lambda x: pipe({"flow": x})["flow"]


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
        lambda x: rpp3d.warp(x, x), displaced, 0.01, 4.3, dtype="float16", forms=MANY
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
        on_label(T.Regions([(3, 200)])), lambda x: np.isin(x, (3, 200)), forms=ONE
    ),
    "accumulate-mean": Case(
        lambda x: rpp3d.mirror_average(lambda y: rpp3d.flip(y, ""), x, "D"), lambda x: x, memory=9
    ),
    "accumulate-blend": Case(stitched, lambda x: x, memory=11.5, forms=ONE),
    "pipeline": Case(
        Pipeline([T.RandomFlip("DH", p=1), T.Brightness(0.5)], dtype="uint8"),
        lambda x: x[:, ::-1, ::-1] / 2,
        0.51,
        6.5,
    ),
    "median": Case(lambda x: rpp3d.median_filter(x, 3), each_plane(ndimage.median_filter, 3)),
    "median-even": Case(
        lambda x: rpp3d.median_filter(x, (2, 1, 2)),
        each_plane(ndimage.median_filter, (2, 1, 2)),
        forms=ONE,
    ),
    "laplacian": Case(
        lambda x: rpp3d.sharpen(x, 0.1), saturated(each_plane(artefacts.sharpen, 0.1)), 0.51
    ),
    "circulant-ghosts": Case(
        on_image(T.Ghosting(0.5, 4, axes="W")),
        saturated(each_plane(artefacts.ghosting, {"axis": 2, "count": 4, "intensity": 0.5}, 0)),
        0.51,
        10.5,
    ),
    "circulant-motion": Case(
        on_image(T.Motion(0, {"W": 1.5}, 1, axis="H")),
        saturated(
            each_plane(artefacts.motion, {"degrees": [(0, 0, 0)], "shift": [(0, 0, 1.5)]}, 1)
        ),
        0.51,
        14.5,
        forms=ONE,
    ),
    "spectrum": Case(
        on_image(T.Gibbs(0.5)), saturated(each_plane(artefacts.gibbs, 0.5)), 0.51, 12, forms=MANY
    ),
    "edit_boxes-sections": Case(
        on_image(T.SliceDefects(0, 1, contrast=0.5, axis="H")),
        about_the_mean(0.5, (1, 3)),
        0.51,
        10.5,
        forms=ONE,
    ),
    "edit_boxes-mean": Case(
        on_image(T.Cutout({"W": WIDTH}, fill="mean")),
        about_the_mean(0, (1, 2, 3)),
        0.51,
        10.5,
        forms=MANY,
    ),
    "warp-sections": Case(
        on_label(T.SliceShift(1, p_slip=1, p_shift=0)),
        each_plane(ndimage.shift, (0, -1, -1), order=0),
    ),
    "warp-argmax": Case(
        lambda x: rpp3d.resize(x, (*x.shape[2:4], 4 * WIDTH), argmax=True),
        lambda x: winners(x, 3, 4, 0),
        memory=2.6,
        forms=MANY,
    ),
    "warp-argmax-last": Case(  # one sample, whose classes lie last
        lambda x: rpp3d.resize(x, (1, x.shape[2], 16 * HEIGHT), argmax=True, layout="NDHWC"),
        lambda x: winners(x, 2, 16, 3),
        width=16,
        forms=ONE,
    ),
    "taps": Case(
        on_image(zoom_steps.Resize((0, HEIGHT + 1, 0), modes={"image": "area"})),
        by_areas,
        0.51,
        6.5,
        forms=ONE,
    ),
    "positions": Case(
        as_vectors("NCDHW"),
        lambda x: x[..., ::-1] * np.reshape([1, 1, -1], (3, 1, 1, 1)),
        memory=8.3,
        dtype="float16",
        forms=MANY,
    ),
    "positions-last": Case(  # one sample, whose channels lie last
        as_vectors("NDHWC"),
        lambda x: x[:, :, ::-1] * (1, 1, -1),
        memory=8.3,
        width=3,
        dtype="float16",
        forms=ONE,
    ),
    "binary": Case(lambda x: added(x, tuple(x.shape[1:])), saturated(lambda x: 2 * x), memory=3.3),
    "binary-broadcast": Case(
        lambda x: added(x, (1, 1, 1, WIDTH)), saturated(lambda x: x + x[:1, :1, :1]), memory=3.3
    ),
    "percentile": Case(
        on_image(T.Rescale(0, 255, percentiles=(10, 90))), saturated(rescaled), 0.51, 7.5
    ),
    "pointwise-traced": Case(
        on_image(T.Pointwise(lambda x: np.where(x > 99, x - 99, 7))),
        lambda x: np.where(x > 99, x - 99, 7),
        forms=ONE,
    ),
    "morphology": Case(
        on_label(T.RandomMorphology(1, "erode")),
        lambda x: x * each_plane(ndimage.binary_erosion, border_value=1)(x > 0),
        memory=3.3,
        forms=MANY,
    ),
}
RUNS = [(name, form) for name, case in CASES.items() for form in case.forms]


@functools.cache
def expected_of(name, form):
    """The first unit of the result, any in the middle, and the last."""
    case = CASES[name]
    unit = case.unit(form).astype("f8")
    if form == "many-planes":
        return np.stack([case.reference(unit)] * 3)
    whole = case.reference(np.tile(unit, (1, 3, 1, 1)))
    return whole.reshape(3, PERIOD, *whole.shape[2:])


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
        case.op(allocator.array(shape_of(case.unit(form), elements), case.dtype))
    return {launch.kernel for launch in allocator.launches}


@pytest.mark.parametrize(("name", "form"), RUNS)
def test_every_element(target, elements, name, form):
    case = CASES[name]
    stress.require(target, case.memory * elements)
    got = plain(case.op(repeated(target, case.unit(form), elements)))
    if case.axes:
        got = getattr(got, "permute", got.transpose)(case.axes)
    expected = expected_of(name, form)
    if form == "one-plane":
        got = got[0, 0] if got.ndim == 5 else got[0]
        got = got.reshape(-1, *expected.shape[1:])
    assert len(got) * case.unit(form).size >= elements
    assert_repeats(target, got, expected, case.tolerance)
