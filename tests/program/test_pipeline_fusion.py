"""Fused pipelines against the same steps run one by one in NumPy and SciPy."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from hypothesis import strategies as st

import rpp3d
from rpp3d import Pipeline
from rpp3d import transforms as T
from rpp3d.backends import registry
from rpp3d.kernels.pointwise import stages

from support.data import assert_same_bits, in_layout
from support.replay import replay

SOME = {"p": 0.6, "p_channel": 0.7, "per_channel": True}
AFFINE = T.RandomAffine((-30, 30), (0.8, 1.3), size=(7, 10, 12), p=0.6, fill=-1)
INTENSITY = [
    T.GaussianNoise((0, 0.3), mean=(0, 1), **SOME),
    T.GaussianBlur((0.5, 1), per_axis=True, **SOME),
    T.Brightness((0.5, 2), **SOME),
    T.Contrast((0.5, 2), **SOME),
    T.Cutout((2, 5), 2, fill=(0, 1), **SOME),
    T.LowResolution((0.5, 1), **SOME),
    T.BiasField((0, 0.3), p=0.6),
    T.Gamma((1, 1.5), keep_stats=True, invert=True, **SOME),
    T.RicianNoise(0.2, p=0.6),
    T.Normalize(p=0.6),
    T.Shift((-1, 1), **SOME),
    T.Clip(-1.5, 2, p=0.6),
]
EVERYTHING = [AFFINE, *INTENSITY, T.RandomFlip()]


def images(*shape, dtype="f4"):
    return np.random.default_rng(0).normal(20, 5, shape).astype(dtype)


def check(target, pipe, x, layout="NCDHW", tolerance=2e-4, epoch=0):
    given = target.put(
        [in_layout(s, layout) for s in x] if type(x) is list else in_layout(x, layout)
    )
    draw = pipe.draw(given, ids=list(range(len(x))), epoch=epoch)
    got = target.get(pipe.apply(draw, given))
    for sample, expected in zip(got, replay(pipe, draw, x), strict=True):
        atol = tolerance * max(np.abs(expected).max(), 1)
        np.testing.assert_allclose(sample.astype(float), in_layout(expected, layout), atol=atol)
    for before, after in zip(x, target.get(given), strict=True):
        assert_same_bits(after, in_layout(before, layout))
    return got


def test_every_step_in_one_pipeline(target, layout):
    pipe = Pipeline(EVERYTHING, seed=0, layout=layout)
    for epoch in range(3):
        check(target, pipe, images(4, 2, 9, 13, 15), layout, epoch=epoch)


def test_unfused_gives_the_same_values(target):
    x, options = target.put(images(4, 2, 9, 13, 15)), {"ids": [0, 1, 2, 3], "epoch": 0}
    steps = [AFFINE, *INTENSITY[:4], INTENSITY[5], T.RandomFlip()]
    unfused = check(target, Pipeline(steps, seed=0, fuse=False), images(4, 2, 9, 13, 15))
    np.testing.assert_allclose(
        target.get(Pipeline(steps, seed=0)(x, **options)), unfused, atol=2e-4
    )


MOVES = [
    T.RandomFlip(),
    T.RandomCrop((6, 8, 8)),
    T.RandomRot90("HW", (0, 2)),
    T.OneOf(INTENSITY[:3], p=0.8),
]


@settings(max_examples=4)
@given(st.lists(st.sampled_from(INTENSITY + MOVES * 2), min_size=3, max_size=6), st.booleans())
def test_random_pipelines(target, steps, begins_with_affine):
    if target.name not in ("numpy", "cupy"):
        pytest.skip("each pipeline compiles kernels, and the other targets add no new path")
    for fuse in (True, False):
        pipe = Pipeline([AFFINE] * begins_with_affine + steps, seed=1, fuse=fuse)
        check(target, pipe, images(3, 2, 9, 13, 15))


def test_a_sample_does_not_depend_on_its_batch(target):
    pipe, x = Pipeline(EVERYTHING, seed=0), images(4, 2, 9, 13, 15)
    together = target.get(pipe(target.put(x), ids=[5, 6, 7, 8], epoch=1))
    alone = target.get(pipe(target.put(x[[3, 1]]), ids=[8, 6], epoch=1))
    assert_same_bits(alone, together[[3, 1]])


def test_calls_that_were_drawn_ahead_equal_those_drawn_alone(target):
    steps = [*EVERYTHING[:-1], T.RandomFlip(swap_labels={"W": [(0, 1)]})]
    ahead, alone = Pipeline(steps, seed=0), Pipeline(steps, seed=0)
    for call, count in enumerate([4] * 8 + [2] * 3):
        x = images(count, 2, 9, 13, 15) + call
        batch = {"image": target.put(x), "label": target.put((x[:, :1] > 24).astype("u1"))}
        got, expected = ahead(batch), alone.apply(draw := alone.draw(batch), batch)
        assert_same_bits(target.get(got["label"]), target.get(expected["label"]))
        assert_same_bits(target.get(got["image"]), target.get(expected["image"]))
        np.testing.assert_allclose(target.get(got["image"]), replay(alone, draw, x), atol=2e-3)


def test_a_list_is_stacked_where_a_step_fixes_the_size(target):
    x = [images(2, 9 + n, 13, 15 - n) for n in range(4)]
    assert check(target, Pipeline(EVERYTHING, seed=0), x).shape == (4, 2, 7, 10, 12)
    assert type(check(target, Pipeline([INTENSITY[3], T.RandomFlip()], seed=0), x)) is list


@pytest.mark.parametrize("first", [T.Normalize(), T.GaussianBlur(0.8)], ids=["normalize", "blur"])
def test_a_leading_barrier_reads_the_input_itself(target, first, launches):
    pipe = Pipeline([first, T.Brightness((1, 2)), INTENSITY[5]], seed=0)
    assert check(target, pipe, images(3, 2, 5, 6, 7, dtype="i2")).dtype == np.float32
    expected = ["pointwise", "statistics", "pointwise"] if first == T.Normalize() else ["blur"]
    assert [family for family, _ in launches] == [*expected, "low_resolution"]


def test_two_images_get_noise_of_their_own():
    pipe = Pipeline([T.GaussianNoise((1, 2), per_channel=True)], seed=0, roles={"t2": "image"})
    batch = {"image": images(2, 2, 4, 5, 6), "t2": images(2, 1, 4, 5, 6)}
    got = pipe.apply(draw := pipe.draw(batch), batch)
    np.testing.assert_allclose(got["image"], replay(pipe, draw, batch["image"]), atol=1e-4)
    np.testing.assert_allclose(got["t2"], replay(pipe, draw, batch["t2"], "image", 2), atol=1e-4)


@pytest.mark.parametrize(
    ("given", "steps", "chosen", "expected"),
    [
        ("i2", [T.RandomFlip()], None, "i2"),
        ("i2", [T.RandomFlip()], "f2", "f2"),
        ("i2", [], "f4", "f4"),
        ("f2", [T.Shift(300), T.Normalize()], None, "f2"),
        ("f8", [T.Shift(300), T.Normalize()], None, "f8"),
        ("u1", [T.Shift(300), T.Normalize(), T.RandomCrop(3)], "f2", "f2"),
    ],
)
def test_dtypes(given, steps, chosen, expected):
    x, pipe = images(2, 1, 4, 5, 6, dtype=given), Pipeline(steps, seed=0, dtype=chosen)
    got = pipe.apply(draw := pipe.draw(x), x)
    assert got.dtype == expected
    np.testing.assert_allclose(got, replay(pipe, draw, x), 1e-3 if expected == "f2" else 1e-12)


def test_only_planes_that_drew_a_step_pay_for_it(launches):
    pipe, x = Pipeline(EVERYTHING, seed=0), images(4, 2, 9, 13, 15)
    pipe.apply(draw := pipe.draw(x), x)
    blur = dict(draw.steps)["GaussianBlur"]
    assert 0 < dict(launches)["blur"] == (blur["on"][:, None] & blur["channels"]).sum() < 8
    launches.clear()
    never = [dataclasses.replace(step, p=0) for step in INTENSITY]
    Pipeline([AFFINE, *never, T.RandomFlip()])(x)
    assert launches == [("warp", 4)]


def test_pointwise_steps_before_a_crop_touch_only_the_crop(launches):
    pipe = Pipeline([T.Clip(15, 25), T.RandomCrop(4), T.Shift(1)], seed=0)
    x = images(2, 1, 9, 9, 9)
    np.testing.assert_allclose(pipe.apply(draw := pipe.draw(x), x), replay(pipe, draw, x), 1e-6)
    assert launches == [("warp", 2)]


def test_draws_compile_nothing_new(target):
    pipe, x = Pipeline(EVERYTHING, seed=3), target.put(images(4, 2, 9, 13, 15))
    pipe(x)
    before = set(registry._functions)
    for _ in range(10):
        pipe(x)
    assert set(registry._functions) == before


def test_memory_is_the_result_and_one_spare():
    steps = [dataclasses.replace(AFFINE, size=48), *EVERYTHING[1:]]
    pipe, x = Pipeline(steps, seed=0), images(4, 2, 80, 80, 80)
    size = pipe(x).nbytes
    tracemalloc.start()
    pipe(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size < peak < 2.1 * size


def test_one_step_may_hold_a_stage_and_then_a_stencil(target, monkeypatch):
    blur = T.GaussianBlur._stages
    monkeypatch.setattr(T.GaussianBlur, "_stages", lambda *given: [stages.MAGNITUDE, *blur(*given)])
    pipe, x = Pipeline([T.GaussianBlur(1, p=0.5)], seed=0), images(6, 2, 5, 6, 7) - 20
    draw = pipe.draw(x)
    on = draw.steps[0][1]["on"]
    blurred = scipy.ndimage.gaussian_filter(abs(x), (0, 0, 1, 1, 1), mode="mirror", truncate=3)
    got = target.get(pipe.apply(draw, target.put(x)))
    assert 0 < on.sum() < 6
    np.testing.assert_allclose(got, np.where(on.reshape(-1, 1, 1, 1, 1), blurred, x), atol=1e-5)


def test_a_function_of_the_users_own():
    def halve(batch):
        batch /= 2
        return batch

    x = images(2, 1, 4, 5, 6, dtype="i2")
    pipe = Pipeline([T.RandomFlip("W", 1), T.Lambda(halve), T.Shift(1)])
    np.testing.assert_allclose(pipe(x), x[..., ::-1] / 2 + 1)
    given = x.astype("f4")
    np.testing.assert_allclose(Pipeline([T.Lambda(halve)])(list(given)), x / 2)
    assert (given == x).all()
    with pytest.raises(rpp3d.Error, match="must keep"):
        Pipeline([T.Lambda(lambda batch: batch[..., :2])])(x)
