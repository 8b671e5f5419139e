"""The functions' kernels on shapes, strides and parameters from Hypothesis.

.ci/sanitize runs this at length under the sanitizers. By itself it tries a few ops on the CPU.
"""

import numpy as np
from scipy import ndimage

import rpp3d
from rpp3d import Descriptor, Window, rpp

from support import formulas, fuzz, warp_reference
from support.fuzz import EXAMPLES

BORDERS = tuple(warp_reference.MODES)
TRIALS = {}


def trial(function):
    TRIALS[function.__name__] = function
    return function


def each_plane(function, x):
    return np.stack([function(plane) for plane in x])


def cut(x, start, size, border, fill):
    index = np.indices(size) + np.reshape(start, (3, 1, 1, 1))
    return each_plane(lambda plane: warp_reference.take(plane, index, border, fill), x)


@trial
def flip(t):
    x = t.batch(bits=True)
    flags = np.random.default_rng(t.pick(0, 1, 2)).random((len(t.samples), 3)) < 0.5
    axes = t.pick(flags, flags[0])
    flags = np.broadcast_to(axes, flags.shape)
    t.check(
        lambda **options: rpp3d.flip(x, axes, **options),
        lambda sample, n: np.flip(sample, 1 + np.flatnonzero(flags[n])),
        exact=True,
    )


@trial
def crop(t):
    x, size, border = t.batch(bits=True), t.shape(), t.pick(*BORDERS)
    starts = t.integers(-12, 12) + np.arange(len(t.samples))[:, None] % t.pick(1, 3)
    if t.one_in(8):
        t.is_tame, starts[:, t.pick(0, 1, 2)] = False, t.pick(2**30 - 1, 1 - 2**30, 2**30 - 400)
    t.check(
        lambda **options: rpp3d.crop(x, starts, size, border=border, fill=7, **options),
        lambda sample, n: cut(sample, starts[n], size, border, 7),
        exact=True,
    )


@trial
def concat(t):
    x, copies, axis = t.batch(bits=True), t.pick(2, 3, 6), t.pick(0, 0, 1, 3)
    t.check(
        lambda **options: rpp3d.concat([x] * copies, "CDHW"[axis], **options),
        lambda sample, n: np.concatenate([sample] * copies, axis).astype(sample.dtype),
        exact=True,
    )


@trial
def permute(t):
    x, order = t.batch(bits=True), "".join(t.rng.sample("DHW", 3))
    t.check(
        lambda **options: rpp3d.permute(x, order, **options),
        lambda sample, n: sample.transpose(["CDHW".index(letter) for letter in "C" + order]),
        exact=True,
    )


@trial
def pack_and_cast(t):
    x = t.batch(lists=False)
    packed = rpp3d.convert_layout(x, "NC4DHW4", dtype=t.to, layout=t.layout)
    packed, channels = t.place(fuzz.plain(packed)), len(t.samples[0])

    def unpack(layout, **options):
        return rpp3d.convert_layout(packed, layout, layout="NC4DHW4", channels=channels, **options)

    t.check(unpack, lambda sample, n: sample)


@trial
def scale_shift(t):
    x = t.batch()
    scale, shift = t.reals(-2, 2, len(t.samples), t.pick(1, len(t.samples[0]))), t.reals(-9, 9)
    t.check(
        lambda **options: rpp3d.scale_shift(x, scale, shift, dtype=t.to, **options),
        lambda sample, n: sample * formulas.column(scale[n]) + shift,
    )


@trial
def statistics(t):
    x, name, value = t.batch(), t.pick("contrast", "gamma"), t.reals(0.75, 2)
    t.check(
        lambda **options: getattr(rpp3d, name)(x, value, dtype=t.to, **options),
        lambda sample, n: getattr(formulas, name)(sample, value),
    )


@trial
def noise(t):
    x, std = t.batch(), t.reals(0, 9)
    seeds = np.arange(len(t.samples)) + t.pick(0, 2**62)
    t.check(
        lambda **options: rpp3d.gaussian_noise(x, std, seed=seeds, dtype=t.to, **options),
        lambda sample, n: sample + std * formulas.normals(int(seeds[n]), sample.shape),
    )


@trial
def pool(t):
    x, maximum = t.batch(), t.pick(False, True)
    least = np.min([sample.shape[1:] for sample in t.samples], axis=0)
    size = np.minimum(t.pick(2, 3, t.integers(1, 5)), least)
    stride, padding = t.pick(size, t.integers(1, 4)), np.minimum(t.integers(0, 2), size // 2)
    window = Window(size, stride, padding)

    def reference(sample, n):
        widths = [(0, 0), *zip(padding, padding, strict=True)]
        padded = np.pad(sample, widths, constant_values=-np.inf if maximum else 0)
        boxes = np.lib.stride_tricks.sliding_window_view(padded, size, (1, 2, 3))
        boxes = boxes[:, :: stride[0], :: stride[1], :: stride[2]]
        return (np.max if maximum else np.mean)(boxes, axis=(4, 5, 6))

    if t.one_in(4):
        far = t.pick(2, 2**20, 2**30 - 1)
        t.is_tame, window = False, t.attempt(lambda: Window(size, far, padding, t.pick(1, 2), True))
    if maximum:
        t.check(lambda **options: rpp3d.max_pool(x, window, **options), reference)
    else:
        t.check(lambda **options: rpp3d.avg_pool(x, window, dtype=t.to, **options), reference)


@trial
def blur(t):
    x, border, fill = t.batch(), t.pick(*BORDERS), t.reals(0, 64)
    sigma, radius = t.reals(0, 4, 3), t.integers(0, t.pick(3, 4, 8, 30) if EXAMPLES else 3)
    options = {"radius": radius, "border": border, "fill": float(fill), "dtype": t.to}
    mode = warp_reference.MODES[border].removeprefix("grid-")
    t.check(
        lambda **more: rpp3d.gaussian_blur(x, sigma, **options, **more),
        lambda sample, n: ndimage.gaussian_filter(
            sample, (0, *sigma), mode=mode, cval=fill, radius=(0, *radius.tolist())
        ),
    )


@trial
def low_resolution(t):
    x, scale = t.batch(), t.reals(1 / 64, 1, 3)

    def reference(sample, n):
        size = np.array(sample.shape[1:])
        for axis, small in enumerate(np.maximum(np.rint(size * scale), 1).astype(int)):
            ratio = np.float32(size[axis]) / np.float32(small)
            kept = ((np.arange(small, dtype="f4") + np.float32(0.5)) * ratio).astype(int)
            sample = sample.take(np.minimum(kept, size[axis] - 1), axis + 1)
        return stretched(sample, size)

    t.check(
        lambda **more: rpp3d.low_resolution(x, scale, dtype=t.to, **more), reference, slack=0.01
    )


def stretched(sample, size):
    axes = zip(sample.shape[1:], size, strict=True)
    at = np.meshgrid(*[(np.arange(m) + 0.5) * n / m - 0.5 for n, m in axes], indexing="ij")
    return each_plane(lambda plane: warp_reference.sample(plane, at, "linear", "edge"), sample)


def resampled(t, op, positions):
    """Positions are multiples of 1/64, so that the reference meets the same ties."""
    how = t.pick("linear", "nearest", "cubic", "label") if EXAMPLES else "linear"
    border, dtype = t.pick(*BORDERS), None if how == "label" else t.to
    if how == "label" and not all(np.isfinite(s.astype("f8")).all() for s in t.samples):
        t.is_tame = False
    t.check(
        lambda **options: op(interpolation=how, border=border, fill=3, dtype=dtype, **options),
        lambda sample, n: each_plane(
            lambda plane: warp_reference.sample(plane, positions(n), how, border, 3), sample
        ),
    )


@trial
def warp_affine(t):
    x, shape = t.batch(), t.shape()
    matrix = t.reals(-2, 2, 3, 4) * t.pick(1, 0.5) + np.eye(3, 4)
    matrix = t.pick(matrix, matrix, np.round(matrix))
    resampled(
        t,
        lambda **options: rpp3d.warp_affine(x, matrix, shape, **options),
        lambda n: warp_reference.positions(matrix, shape),
    )


@trial
def warp(t):
    x = t.batch(lists=False)
    shape = t.samples[0].shape[1:]
    with np.errstate(over="ignore"):
        field = t.place(t.reals(-8, 8, 3, *shape).astype("f4"), repeats=True)
    resampled(
        t,
        lambda **options: rpp3d.warp(x, field, **options),
        lambda n: np.indices(shape) + fuzz.plain(field),
    )


@trial
def resize(t):
    x, shape, antialias = t.batch(), t.shape(), t.pick(True, False)

    def filtered(sample, n):
        for axis, size in enumerate(shape, 1):
            ratio = sample.shape[axis] / size
            apart = np.arange(sample.shape[axis]) + 0.5 - (np.arange(size)[:, None] + 0.5) * ratio
            weights = np.maximum(1 - abs(apart) / max(ratio, 1), 0)
            weights /= weights.sum(axis=1, keepdims=True)
            sample = np.moveaxis(np.tensordot(weights, sample, (1, axis)), 0, axis)
        return sample

    t.check(
        lambda **options: rpp3d.resize(x, shape, antialias=antialias, dtype=t.to, **options),
        filtered if antialias else lambda sample, n: stretched(sample, shape),
    )


@trial
def stitch(t):
    x, shape = t.batch(lists=False), np.array(t.shape())
    patches, size = np.array(t.samples, "f8"), np.array(t.samples[0].shape[1:])
    starts = np.random.default_rng(t.pick(0, 1, 2)).integers(1 - size, shape, (len(patches), 3))
    stitcher = rpp3d.Stitcher(shape, size, layout=t.layout)
    stitcher.add(x, starts)
    total, count = np.zeros((2, len(patches[0]), *(shape + 2 * size)))
    with np.errstate(invalid="ignore"):
        for patch, start in zip(patches, starts + size, strict=True):
            box = (..., *map(slice, start, start + size))
            total[box] += patch
            count[box] += 1
    expected = (total / np.maximum(count, 1))[(..., *map(slice, size, size + shape))]
    fuzz.assert_near(t.from_layout(fuzz.plain(stitcher.result(dtype=t.to))), expected)


@trial
def mirror_average(t):
    """A model that ignores its input gives the mean of the mirrors of its answer."""
    x, axis = t.batch(), t.pick(1, 2, 3)
    t.check(
        lambda **options: rpp3d.mirror_average(lambda _: x, x, "CDHW"[axis], **options),
        lambda sample, n: (sample + np.flip(sample, axis)) / 2,
    )


@trial
def groups(t):
    t.layout = "NCDHW"
    t.batch(lists=False)
    x, mask, scale = np.array(t.samples), t.pick(*range(1, 16)), t.reals(-9, 9)
    src, dst = t.target.put(x), t.target.put(np.zeros(x.shape, t.to))
    arguments = (src, Descriptor(x.shape, t.dtype), dst, Descriptor(x.shape, t.to), mask)
    over = {"axis": tuple(a for a in range(4) if mask >> a & 1), "keepdims": True}
    roi = (0, 0, 0, 0, *x.shape[1:])
    t.check(
        lambda layout: rpp.normalize(*arguments, None, None, 3, scale, 20, roi),
        lambda sample, n: (sample - sample.mean(**over)) / sample.std(**over) * scale + 20,
        takes_out=False,
    )


@trial
def median(t):
    x, size, border = t.batch(), t.pick((3, 3, 3), (2, 1, 4), (5, 3, 7)), t.pick(*BORDERS)
    widths, fill = [(0, 0), *((n // 2, (n - 1) // 2) for n in size)], {"constant_values": 7}

    def reference(sample, n):
        padded = np.pad(sample, widths, border, **(fill if border == "constant" else {}))
        boxes = np.lib.stride_tricks.sliding_window_view(padded, (1, *size))
        return np.sort(boxes.reshape(*sample.shape, -1))[..., np.prod(size) // 2]

    t.check(
        lambda **options: rpp3d.median_filter(x, size, border=border, fill=7, **options), reference
    )


@trial
def percentile(t):
    x, q = t.batch(may_be_large=True), t.reals(0, 100, t.pick(1, 2, 5))
    got = t.attempt(lambda: rpp3d.percentile(x, q, layout=t.layout))
    if t.is_tame:
        with np.errstate(invalid="ignore"):
            expected = [np.percentile(s.astype("f8"), q, (1, 2, 3)).T for s in t.samples]
        fuzz.assert_near(fuzz.plain(got), np.array(expected))


@trial
def argmax(t):
    """A class may win wherever its logit is within rounding of the highest."""
    x, shape = t.batch(channels=t.pick(1, 2, 5, 19)), t.shape()
    got = rpp3d.resize(x, shape, argmax=True, layout=t.layout)
    for classes, sample in zip(t.results(got), t.samples, strict=True):
        assert classes.shape == (1, *shape) and classes.max() < len(sample)
        if np.isfinite(sample := sample.astype("f8")).all():
            logits = stretched(sample, shape)
            won = np.take_along_axis(logits, classes.astype(int), 0)
            np.testing.assert_allclose(won[0], logits.max(0), atol=0.02)


@trial
def two_tensors(t):
    """Each source is a box of its array, whose length along an axis may be 1."""
    t.layout, t.dtype = "NCDHW", t.dtype.newbyteorder("=")
    t.batch(lists=False)
    x = np.array(t.samples)
    sources = x, t.values((t.pick(1, len(x)), *x.shape[1:]), t.dtype)
    size = [t.pick(n, n, t.rng.randint(1, n)) for n in x.shape[1:]]
    rois, boxes = [], []
    for source in sources:
        own = [t.pick(n, n, n, 1) for n in size]
        start = [t.rng.randint(0, n - m) for n, m in zip(x.shape[1:], own, strict=True)]
        rois.append((*start, *own))
        boxes.append(source[:, *map(slice, start, np.add(start, own))])
    names = ("add", "subtract", "multiply", "divide") + ("bitwise_xor",) * (t.dtype.kind in "iu")
    name = t.pick(*names)
    dtype = np.dtype("f4") if name == "divide" else t.dtype
    dst = t.target.put(np.zeros(x.shape, dtype))
    call = getattr(rpp, f"tensor_{name.removeprefix('bitwise_')}_tensor")
    descriptors = [Descriptor(source.shape, t.dtype) for source in sources]
    call(*map(t.target.put, sources), *descriptors, dst, Descriptor(x.shape, dtype), True, *rois)
    with np.errstate(all="ignore"):
        result = getattr(np, name)(*(b if "xor" in name else b.astype("f8") for b in boxes))
    expected = np.zeros(x.shape)
    expected[tuple(map(slice, result.shape))] = result
    fuzz.assert_near(fuzz.plain(dst), expected)


test_against_the_reference = fuzz.make_test(TRIALS, ["flip", "crop", "scale_shift", "blur"])
