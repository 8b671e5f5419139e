"""The kernels that only steps reach, on shapes, strides and parameters from Hypothesis.

.ci/sanitize runs this at length under the sanitizers. By itself it tries one trial on the CPU.
"""

import numpy as np
import pytest
from scipy import ndimage, signal

import rpp3d
from rpp3d import Pipeline
from rpp3d import transforms as T
from rpp3d.integrations.monai import affine_steps, zoom_steps

from support import formulas, fuzz, warp_reference
from support.replay import affine_matrix, replay, stretched, values_of

BORDERS = tuple(warp_reference.MODES)
CORNERS = np.ones((3, 3, 3))
TRIALS = {}


def trial(function):
    TRIALS[function.__name__] = function
    return function


def check_step(t, x, make, reference, slack=0):
    """`make()` gives the step, and may refuse a wild parameter."""
    t.check(
        lambda layout: Pipeline([make()], seed=0, layout=layout)(x),
        reference,
        slack=slack,
        takes_out=False,
    )


def check_replayed(t, x, make):
    @np.errstate(invalid="ignore")  # NumPy's FFT warns of an infinite voxel
    def run(layout):
        return Pipeline([make()], seed=0, layout=layout)(x, ids=range(len(t.samples)), epoch=0)

    def reference(sample, n):
        pipe = Pipeline([make()], seed=0)
        return replay(pipe, pipe.draw([sample], ids=[n], epoch=0), [sample])[0]

    t.check(run, reference, takes_out=False)


def label_beside(t, classes, channels=1):
    """A label for the samples, as the pipeline is to get it and as arrays."""
    rng, share = np.random.default_rng(t.rng.getrandbits(32)), t.pick(0, 0.02, 0.2, 0.9)
    return t.beside(
        lambda shape: (rng.integers(1, classes + 1, shape) * (rng.random(shape) < share)).astype(
            t.to
        ),
        channels,
    )


@trial
def labels(t):
    x, keys = t.batch(channels=1), range(t.pick(1, 5, 40, 99))
    regions = [(key, key + 2) for key in keys[:11]]
    step, reference = t.pick(
        (T.RemapLabels({k: k + 9 for k in keys}), lambda s, n: s + 9 * np.isin(s, keys)),
        (T.Regions(regions), lambda s, n: np.stack([np.isin(s[0], r) + 0.0 for r in regions])),
    )
    t.check(
        lambda layout: Pipeline([step], layout=layout)({"label": x})["label"],
        reference,
        takes_out=False,
    )


@trial
def fused_chain(t):
    """Stages that ride on a warp and a filter, against the same steps in passes of their own."""
    x, size, seed = t.batch(channels=2), t.shape(), t.pick(*range(20))
    turn, zoom, bend, sigma, strength = (
        float(t.reals(*bounds)) for bounds in ((0, 90), (0.5, 2), (0, 3), (0.1, 1), (0, 0.2))
    )

    def run(fuse):
        steps = [T.RandomCrop(size), T.RandomAffine((0, turn), zoom, p=0.7)]
        steps += [T.RandomElastic(bend, p=0.5), T.BiasField(strength), T.Cutout(3, p=0.5)]
        steps += [T.GaussianBlur(sigma, p=0.5), T.RicianNoise(sigma), T.Contrast(zoom, p=0.5)]
        pipe = Pipeline(steps, seed=seed, layout=t.layout, dtype="float32", fuse=fuse)
        return fuzz.plain(pipe(x))

    got = t.attempt(lambda: run(True))
    if t.is_tame:
        fuzz.assert_near(got, run(False))


@trial
def artefacts(t):
    x, some = t.batch(channels=2), {"p": 0.8, "p_channel": 0.7, "per_channel": True}
    axis, border, value = t.pick(*"DHW"), t.pick(*BORDERS), float(t.reals(1 / 64, 1))
    tear = t.pick(1, 3, 10**6)
    move = value * all(1 not in s.shape[1:] for s in t.samples)  # a single slice moves otherwise
    make = t.pick(
        lambda: T.Ghosting(value, (1, 9), restore=value / 2, **some),
        lambda: T.Motion((0, 20 * move), (0, move), 3, axis=axis, **some),
        lambda: T.Spike(value, 2, **some),
        lambda: T.Sharpen(value, **some),
        lambda: T.Sharpen(sigma=(0, 2 * value), **some),
        lambda: T.Gibbs((0, value), **some),
        lambda: T.MissingWedge((1, 89 * value), **some),
        lambda: T.Cutout((0, 9 * value), 3, fill="mean", **some),
        lambda: T.SliceDefects(0.3, 0.3, contrast=value, axis=axis, **some),
        lambda: T.SliceDefects(0, 0, 0.5, tear=tear, axis=axis, **some),
        lambda: T.SliceShift((-9, 9), p_slip=0.4, axis=axis, border=border),
    )
    check_replayed(t, x, make)


@trial
def curves_and_windows(t):
    x, some = t.batch(channels=2), {"p_channel": 0.7, "per_channel": True}
    sigma, centre = float(t.reals(0.2, 1)), float(t.reals(-0.5, 1.5))
    if min(np.prod(s.shape[1:]) for s in t.samples) < 3:  # such a window has no range
        t.is_tame = False
    make = t.pick(
        lambda: T.HistogramShift((3, 9), p_invert=0.5, **some),
        lambda: T.Local(T.Shift(9), sigma, centre, **some),
        lambda: T.Local(T.GaussianBlur(sigma), sigma, centre, **some),
        lambda: T.Cutout((0, 9 * sigma), 2, fill=centre, invert=True, **some),
    )
    check_replayed(t, x, make)


def formula(x, level):
    return np.where(x > level, np.sqrt(abs(x)) + x // 4, x.astype(np.int32) % 8)


@trial
def traced(t):
    x, level = t.batch(), float(t.reals(-64, 64))
    if not all(np.isfinite(s.astype("f8")).all() for s in t.samples):
        t.is_tame = False
    check_step(t, x, lambda: T.Pointwise(formula, level=level), lambda s, n: formula(s, level))


@trial
def rescale(t):
    x, ends = t.batch(may_be_large=True), np.sort(t.reals(0, 40, 2)) + np.array([0, 60])

    def reference(sample, n):
        low, high = np.percentile(sample, ends, **formulas.VOLUME)
        return ((sample - low) / (high - low)).clip(0, 1) + 0 / (high - low > 1)

    check_step(t, x, lambda: T.Rescale(percentiles=ends.tolist()), reference)


@trial
def masked_moments(t):
    x = t.batch(may_be_large=True)
    mask, held = label_beside(t, 2, t.pick(1, len(t.samples[0])))

    def reference(sample, n):
        where = np.broadcast_to(held[n] > 0, sample.shape)
        count = where.sum(**formulas.VOLUME)
        centred = sample - sample.sum(where=where, **formulas.VOLUME) / count
        std = np.sqrt((centred**2).sum(where=where, **formulas.VOLUME) / count)
        return np.where(count, centred / std + 0 / (std > 0.1), sample)

    def run(layout):
        return Pipeline([T.Normalize(mask="label")], layout=layout)({"image": x, "label": mask})[
            "image"
        ]

    t.check(run, reference, takes_out=False)


@trial
def noises(t):
    """No reference draws these, so each is held to what must be true of any draw."""
    x, value, name = t.batch(), float(t.reals(1, 3)), t.pick("poisson", "noise", "shuffle")

    def run():
        if name == "poisson":
            step = T.PoissonNoise(value)
        else:
            step = T.Cutout(
                (0, 4 * value), 3, fill=name, noise_range=(200, 201) if name == "noise" else None
            )
        return t.results(Pipeline([step], layout=t.layout, dtype="float32")(x))

    results = t.attempt(run)
    for got, sample in zip(results, t.samples, strict=True) if t.is_tame else ():
        sample = sample.astype("f4")
        if name == "shuffle":
            np.testing.assert_array_equal(*(np.sort(v.reshape(len(v), -1)) for v in (got, sample)))
        elif name == "noise":
            assert (np.isclose(got, sample, equal_nan=True) | (abs(got - 200.5) <= 0.5)).all()
        else:
            counts, means = (v[np.isfinite(sample) & (sample > 0)] * value for v in (got, sample))
            np.testing.assert_allclose(counts, np.rint(counts), atol=1e-3)
            assert (abs(counts - means) < 9 + 7 * np.sqrt(means)).all()


@trial
def painting(t):
    x, mean = t.batch(channels=1), float(t.reals(0, 9))
    tissues = [{"labels": [2, 3, 50], "mean": mean, "std": 0}]

    def run(layout):
        step = T.LabelsToImage((7, 7), (0, 0), tissues=tissues)
        return Pipeline([step], layout=layout)({"label": x})["image"]

    t.check(run, lambda s, n: np.where(np.isin(s, (2, 3, 50)), mean, 7), takes_out=False)


@trial
def mixing(t):
    x, alpha, kind = t.batch(lists=False), float(t.reals(0.1, 4)), t.pick(T.MixUp, T.CutMix)
    pipe = t.attempt(lambda: Pipeline([kind(alpha)], seed=t.pick(*range(99)), layout=t.layout))
    draw = pipe and pipe.draw(x)

    def reference(sample, n):
        v = draw.steps[0][1]
        partner = t.samples[v["order"].argsort()[n]].astype("f8")
        if kind is T.MixUp:
            return v["share"][n] * sample + (1 - v["share"][n]) * partner
        box = (..., *map(slice, v["start"][n], v["start"][n] + v["size"][n]))
        sample[box] = partner[box]
        return sample

    if pipe:
        t.check(lambda layout: pipe.apply(draw, x), reference, takes_out=False)


@trial
def bounds(t):
    x, above = t.batch(count=1, may_be_large=True), float(t.reals(72, 104))

    def content(sample, n):
        (box,) = ndimage.find_objects((sample > above).any(0) * 1) or [()]
        return sample[:, *box]

    def padded(sample, n):
        return np.stack([np.pad(plane, 1, constant_values=plane.min()) for plane in sample])

    check_step(t, x, lambda: T.CropToContent(above=above), content)
    check_step(t, x, lambda: T.Pad(1, fill="minimum"), padded)


@trial
def search(t):
    t.batch(channels=1, may_be_large=True)
    (label, held), (mask, masks) = label_beside(t, t.pick(3, 99)), label_beside(t, 1)
    options = t.pick({}, {"classes": [(1, 3), 2]}, {"mask": "body"}, {"components": 2})
    pipe = Pipeline([T.RandomCrop(1, 1, **options)], roles={"body": "label"}, layout=t.layout)
    starts = pipe.draw({"label": label, "body": mask}).steps[0][1]["start"]
    for start, own, body in zip(starts, held, masks, strict=True):
        own = own[0].astype(int)
        aims = own > 0
        if "classes" in options:
            aims &= own < 4
        elif "mask" in options:
            aims &= body[0] > 0
        elif "components" in options:  # anywhere in their boxes
            for value in np.unique(own[aims]):
                for box in ndimage.find_objects(ndimage.label(own == value, CORNERS)[0]):
                    aims[box] = True
        assert aims[tuple(start)] or not aims.any()


@trial
def lost_values(t):
    x = t.batch(channels=1, lists=False)
    label, _ = t.beside(lambda shape: np.zeros(shape, "i1"), 1)
    values = np.array(t.samples, "f8")
    pipe = Pipeline([T.Lambda(lambda _: x, keys=["label"])], layout=t.layout)
    if np.isin(values, range(-128, 128)).all():
        np.testing.assert_array_equal(t.results(pipe({"label": label})["label"]), values)
    else:
        with pytest.raises(rpp3d.Error, match="the value"):
            pipe({"label": label})


@trial
def masks(t):
    x, radius = t.batch(channels=1), t.pick(1, 2.5, 15)
    steps = [T.DropComponent(0), T.RandomMorphology(radius, "dilate")]
    side = int(2 * radius + 1)
    ball = ((2 * np.indices([side] * 3) - (side - 1)) ** 2).sum(0) <= (side - 1) ** 2

    def run(layout):
        label = Pipeline(steps, layout=layout)({"label": x})["label"]
        return Pipeline([T.Pointwise(lambda v: v > 0)], layout=layout)(label)

    def reference(sample, n):
        padded = np.pad(sample[0] > 0, ((side - 1) // 2, side // 2)).astype(float)
        return (signal.correlate(padded, ball, "valid")[None] > 0.5) + 0.0

    t.check(run, reference, takes_out=False)


@trial
def drop_component(t):
    t.batch(channels=1, may_be_large=True)
    label, held = label_beside(t, 2, t.pick(1, 3))
    got = Pipeline([T.DropComponent(0.5)], layout=t.layout)({"label": label})["label"]
    for after, before in zip(t.results(got), held, strict=True):
        for new, old in zip(after.astype(int), before.astype(int), strict=True):
            parts = sum(
                ndimage.label(old == v, CORNERS)[0] * 2 - (old == v) * (v - 1) for v in (1, 2)
            )
            small = np.bincount(parts.ravel())[1:]
            small = 1 + np.flatnonzero((small > 0) & (small < old.size / 2))
            gone = parts[new != old].max(initial=0)
            assert gone in small or not (gone or small.size)
            np.testing.assert_array_equal(new, old * (parts != gone))


@trial
def positions(t):
    """Points go through an affine map. With a bend, they and the vectors need only be safe."""
    flow, bend = t.batch(channels=3), t.pick(0, float(t.reals(0, 9)))
    degrees, scale = float(t.reals(-90, 90)), float(t.reals(0.5, 2))
    rows = [t.reals(-9, 55, t.pick(1, 4, 300), 6) for _ in t.samples]
    roles = {"flow": "vectors", "tips": "points", "boxes": "boxes"}

    def run():
        steps = [T.RandomAffine(degrees, scale), *[T.RandomElastic(bend)] * bool(bend)]
        pipe = Pipeline(steps, roles=roles, layout=t.layout, seed=0)
        tips = [t.place(own) for own in rows]
        batch = {"flow": flow, "tips": tips, "boxes": tips}
        moved = pipe.apply(draw := pipe.draw(batch), batch)
        return draw, moved, pipe.invert(draw, {key: moved[key] for key in roles})

    outcome = t.attempt(run)
    for n, sample in enumerate(t.samples if t.is_tame and not bend else ()):
        draw, moved, back = outcome
        np.testing.assert_allclose(fuzz.plain(back["tips"][n]), rows[n], atol=1e-2)
        if 1 not in (shape := sample.shape[1:]):
            matrix = affine_matrix(values_of(draw, n)[0], shape, shape)
            read = fuzz.plain(moved["tips"][n])[:, :3] @ matrix[:, :3].T + matrix[:, 3]
            np.testing.assert_allclose(read, rows[n][:, :3], atol=1e-2)


@trial
def taps(t):
    x, size = t.batch(), t.shape()
    check_step(
        t,
        x,
        lambda: zoom_steps.Resize(size, modes={"image": "linear"}),
        lambda sample, n: np.stack([stretched(plane, size) for plane in sample]),
        0.01,
    )


@trial
def monai_resamples(t):
    """With the edge repeated, no result leaves the range of its channel."""
    x, value, mode = t.batch(), float(t.reals(1, 3)), t.pick("linear", "nearest")
    common = {"modes": {"image": mode}, "borders": {"image": "edge"}}
    make = t.pick(
        lambda: zoom_steps.Zoom([1], [value], **common),
        lambda: affine_steps.Rand3DElastic(sigma=(1, value), magnitude=(0, 9 * value), **common),
    )
    got = t.attempt(lambda: Pipeline([make()], layout=t.layout, seed=0)(x))
    for result, sample in zip(t.results(got), t.samples, strict=True) if t.is_tame else ():
        if np.isfinite(sample := sample.astype("f8")).all():
            low, high = sample.min(**formulas.VOLUME), sample.max(**formulas.VOLUME)
            fuzz.assert_near(result, result.astype("f8").clip(low, high))


test_against_the_reference = fuzz.make_test(TRIALS, ["bounds"])
