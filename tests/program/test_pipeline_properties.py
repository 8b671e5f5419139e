"""What holds for any pipeline, on samples of mixed sizes."""

import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rpp3d import Pipeline, Volume
from rpp3d import transforms as T
from rpp3d.data import PatchLoader

from support import fuzz
from support.data import arranged

EXAMPLES = fuzz.EXAMPLES or 40
sizes = st.tuples(*[st.sampled_from([1, 3, 4, 6, 7, 9])] * 3)
borders = {
    "border": st.sampled_from(["constant", "constant", "edge", "reflect", "wrap"]),
    "fill": st.sampled_from([0, 0, "minimum", {"image": 3, "label": -1}]),
}
blended = {"interpolation": st.sampled_from(["linear", "linear", "nearest", "cubic"])}
SPATIAL = st.one_of(
    st.builds(T.RandomCrop, sizes, st.sampled_from([0, 0.7]), **borders),
    st.builds(T.CenterCrop, sizes, **borders),
    st.builds(T.Pad, st.integers(0, 2), size=sizes, **borders),
    st.builds(
        T.RandomAffine,
        st.just((-30, 30)),
        size=st.none() | sizes,
        p=st.just(0.7),
        **borders,
        **blended,
    ),
    st.builds(T.Resize, sizes, **blended),
    st.builds(T.Resample, st.sampled_from([1.5, (2, 1, 0.5)]), **blended),
    st.builds(T.CropToContent, above=st.just(1.8), multiple=st.sampled_from([1, 4]), **borders),
    st.just(T.RandomCrop((4, 3, 6), 0.7, classes=[0, (2, 3)], mask="image")),
    st.just(T.Reorient("PIR")),
    st.just(T.RandomFlip(swap_labels={"W": [(1, 2)]})),
    st.just(T.RandomRot90(("HW", "DH"))),
    st.just(T.OneOf([T.CenterCrop(5), T.RandomFlip()])),
)
# Each new sequence of stages compiles kernels of its own.
OTHERS = st.sampled_from(
    [
        T.RandomElastic(1, 4, p=0.7),
        T.RemapLabels({1: 0, 3: 1}),
        T.MaskImage(),
        T.Normalize(),
        T.Rescale(percentiles=(5, 90)),
        T.Shift((0, 1), p=0.5),
        T.Gamma((1, 1.5), p=0.6, p_channel=0.7),
        T.GaussianNoise(0.1, p=0.6),
        T.GaussianBlur((0.5, 1), p=0.6, p_channel=0.7),
        T.Compose([T.LowResolution((0.5, 1)), T.BiasField()], p=0.6),
        T.Join("image", "copy"),
        T.OneOf([T.Ghosting(), T.Median((2, 3)), T.Local(T.Shift(1)), T.SliceDefects(0.3, 0.3)]),
        T.Compose([T.SliceShift(p_slip=0.5), T.RandomMorphology(1), T.DropComponent()], p=0.7),
        T.Apply(lambda sample, rng: {"image": sample["image"] + rng.random()}, p=0.6),
    ]
)
SHAPES = st.lists(sizes, min_size=2, max_size=3)


def make_cases(shapes):
    rng = np.random.default_rng(0)
    return [
        {
            "image": Volume(rng.normal(size=(2, *shape)).astype("f4")),
            "label": Volume(rng.integers(0, 4, (1, *shape), "i2")),
        }
        for shape in shapes
    ]


def assert_close(got, expected):
    assert got.dtype == expected.dtype
    np.testing.assert_allclose(got, expected, atol=2e-4 * max(abs(expected).max(), 1))


def passes_and_launches(pipe, batch, launches):
    """Merging statistics is no pass over a volume, and outside code makes its own."""
    text, draw = pipe.explain(batch), pipe.draw(batch)
    launches.clear()
    pipe.apply(draw, batch)
    passes = sum(map(int, re.findall(r"at most (\d+) pass", text))) - text.count(". Lambda")
    return passes, sum(family != "statistics" for family, _ in launches)


def check(steps, shapes):
    pipe, cases = Pipeline(steps, seed=0), make_cases(shapes)
    batch, ids = {key: [case[key] for case in cases] for key in cases[0]}, range(len(cases))
    together, draw = pipe(batch, ids=ids, epoch=0), pipe.draw(batch, ids=ids, epoch=0)
    back = pipe.invert(draw, together, skip=True)
    (loaded,) = PatchLoader(cases, pipe, len(cases), shuffle=False, device="cpu")
    for n, case in enumerate(cases):
        alone = pipe(case, ids=n, epoch=0)
        undone = pipe.invert(pipe.draw(case, ids=n, epoch=0), alone, skip=True)
        for key, volume in alone.items():
            assert_close(together[key][n].data, volume.data)
            np.testing.assert_allclose(together[key][n].affine, volume.affine, atol=1e-9)
            assert_close(loaded[key][n], volume.data)
            assert_close(back[key][n].data, undone[key].data)


@settings(max_examples=3 * EXAMPLES)
@given(st.lists(SPATIAL, min_size=1, max_size=4), SHAPES)
def test_spatial_steps_give_the_same_alone_in_a_batch_and_through_the_loader(steps, shapes):
    check(steps, shapes)


@settings(max_examples=EXAMPLES // 3)
@given(st.lists(OTHERS | OTHERS | SPATIAL, min_size=2, max_size=5), SHAPES)
def test_any_steps_give_the_same_alone_in_a_batch_and_through_the_loader(steps, shapes):
    check(steps, shapes)


CERTAIN = st.sampled_from(
    [
        T.RandomFlip(swap_labels={"W": [(1, 2)]}),
        T.RandomCrop(5),
        T.CenterCrop(8, fill={"label": -1}),
        T.RandomAffine((-30, 30)),
        T.RemapLabels({1: 0}),
        T.MaskImage(),
        T.Normalize(),
        T.Shift(1),
        T.GaussianBlur(1),
        T.Join(["image", "label"], "both"),
        T.Lambda(lambda x: x),
    ]
)


@settings(max_examples=EXAMPLES // 3, suppress_health_check=list(HealthCheck))
@given(st.lists(CERTAIN, max_size=4), SHAPES, st.booleans(), st.sampled_from([None, "f2"]))
def test_explain_lists_the_launches(launches, steps, shapes, has_scales, dtype):
    pipe = Pipeline(steps + [T.DeepSupervision([1, 0.5])] * has_scales, seed=0, dtype=dtype)
    cases = make_cases(shapes)
    passes, launched = passes_and_launches(
        pipe, {k: [c[k] for c in cases] for k in cases[0]}, launches
    )
    assert passes == launched


@pytest.mark.parametrize(
    "steps",
    [
        [T.MaskImage()],
        [T.DeepSupervision([1, 0.5, 0.25])],
        [T.RandomAffine(9)],
        [T.Pad(1)],
        [T.Normalize()],
        [T.GaussianBlur(1)],
        [T.GaussianBlur(3), T.Gamma(2, keep_stats=True)],
        [T.Motion(), T.Shift(1)],
        [T.Ghosting(), T.Median()],
        [T.Sharpen(sigma=1)],
        [T.MixUp(), T.LabelsToImage(), T.SliceShift()],
    ],
    ids=lambda steps: type(steps[0]).__name__,
)
@pytest.mark.parametrize("order", ["padded", "fortran"])
def test_explain_counts_the_copies_that_an_input_needs(target, launches, steps, order):
    x = np.random.default_rng(0).normal(size=(1, 1, 41, 40, 40)).astype("f4")
    batch = {"image": target.put(arranged(x, order)), "label": target.put(x.astype("i2"))}
    passes, launched = passes_and_launches(Pipeline(steps), batch, launches)
    assert passes == launched > 0
