"""The calls that the self-test makes. Between them they launch every family of kernels."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import rpp3d
from rpp3d.cli.devices import Transfer
from rpp3d.cli.selftest import references
from rpp3d.cli.selftest.check import RAGGED, SHAPE, Check, Outcome, data, op_check
from rpp3d.cli.selftest.pipeline_checks import pipeline_checks
from rpp3d.cli.selftest.references import Array

# Small turns with no round numbers in them, so that no vote between labels is a tie.
_MATRIX = np.eye(3, 4) + np.sin(np.arange(1, 13) ** 2).reshape(3, 4) * (0.1, 0.1, 0.1, 2)


def _flip(name: str, shape: tuple[int, ...], dtype: str, launch: Any = "batch") -> Check:
    flags = data((shape[0], 3)) > 0

    def reference(x: Array) -> Array:
        return np.stack(
            [s[:, ::d, ::h, ::w] for s, (d, h, w) in zip(x, 1 - 2 * flags, strict=True)]
        )

    return op_check(name, lambda x: rpp3d.flip(x, flags, launch=launch), reference, 0, shape, dtype)


def _flip_between_guards(device: Transfer) -> Outcome:
    x, whole = data(RAGGED, "uint8"), data((*RAGGED[:-1], 45), "uint8")
    out = device.put(whole.copy())
    rpp3d.flip(device.put(x)[..., 1:], "HW", out=out[..., 3:39])
    whole[..., 3:39] = x[..., ::-1, :0:-1]
    return out, whole


def _many_sizes(device: Transfer) -> Outcome:
    """Each sample needs a job of its own, and the arguments cannot hold as many."""
    x = data((200, 1, 3, 4, 40))
    widths = 1 + np.arange(len(x)) % 40
    expected = np.zeros_like(x)
    for n, width in enumerate(widths):
        expected[n, ..., :width] = np.flip(x[n, ..., :width], -1)
    return rpp3d.flip(device.put(x), "W", roi=rpp3d.ROI(0, [(3, 4, w) for w in widths])), expected


def _chain_of_flips(device: Transfer) -> Outcome:
    """Work on another stream than the framework's would overtake the copy, or be overtaken."""
    x = data((2, 2, 32, 64, 64))
    y = device.put(x)
    for axes in ("D", "H", "W", "DH"):
        y = rpp3d.flip(y, axes)
    return y, x[..., ::-1]


def _join_channels(device: Transfer) -> Outcome:
    parts = [data((2, 11, 19, 37, channels)) for channels in (3, 1)]
    got = rpp3d.concat([device.put(part) for part in parts], "C", layout="NDHWC")
    return got, np.concatenate(parts, -1)


def _many_samples(device: Transfer) -> Outcome:
    """A GPU writes out a table as long as this one itself."""
    x, starts = data((1100, 2, 2, 3, 8)), data((1100, 3), "int64") % (1, 2, 4)
    boxes = [s[:, :, h : h + 2, w : w + 5] for s, (_, h, w) in zip(x, starts, strict=True)]
    return rpp3d.crop(device.put(x), starts, (2, 2, 5)), np.stack(boxes)


def _noise(device: Transfer) -> Outcome:
    x = data(SHAPE)
    expected = x + np.stack([references.noise(seed, x.shape[1:]) for seed in (5, 6)])
    return rpp3d.gaussian_noise(device.put(x), 1, seed=[5, 6]), expected


def _groups(device: Transfer) -> Outcome:
    x = data((2, 40000, 3)) + 1000
    descriptor, out = rpp3d.Descriptor(x.shape, x.dtype), device.put(np.zeros_like(x))
    roi = (0, 0, *x.shape[1:])
    rpp3d.rpp.normalize(device.put(x), descriptor, out, descriptor, 1, None, None, 3, 1, 0, roi)
    return out, references.normalize(x, (1,))


def _subtract(device: Transfer) -> Outcome:
    """Saturates bytes in ragged rows, with one source broadcast over three channels."""
    x, y = data((2, 11, 19, 37, 3), "uint8"), data((2, 11, 19, 37, 1), "uint8")
    out = device.put(np.zeros_like(x))
    desc, other = (rpp3d.Descriptor(array.shape, array.dtype) for array in (x, y))
    rois = ((0, 0, 0, 0, *array.shape[1:]) for array in (x, y))
    rpp3d.rpp.tensor_subtract_tensor(
        device.put(x), device.put(y), desc, other, out, desc, True, *rois
    )
    return out, np.maximum(x.astype(np.int16) - y, 0).astype(np.uint8)


def _stitch(device: Transfer) -> Outcome:
    patches = data(SHAPE)
    stitcher = rpp3d.Stitcher((12, 20, 40), SHAPE[2:])
    stitcher.add(device.put(patches), [(0, 0, 0), (0, 0, 8)])
    first, second = patches
    shared = (first[..., 8:] + second[..., :24]) / 2
    return stitcher.result(), np.concatenate([first[..., :8], shared, second[..., 24:]], -1)


def _predict(device: Transfer) -> Outcome:
    """Windows that all agree blend to exactly their value."""
    logits = data((3, 20, 11, 19))
    got = rpp3d.predict(lambda x: x, device.put(logits), 8, batch_size=4, argmax=True)
    return got, logits.argmax(axis=0)[None].astype(np.uint8)


def _vote(device: Transfer) -> Outcome:
    labels = data(SHAPE, "uint8") % 4
    got = rpp3d.warp_affine(device.put(labels), _MATRIX, interpolation="label")
    return got, references.vote(labels, references.positions(_MATRIX, SHAPE[2:]))


def _warp_channels_last(device: Transfer) -> Outcome:
    x = data(SHAPE)
    got = rpp3d.warp_affine(device.put(np.moveaxis(x, 1, -1).copy()), _MATRIX, layout="NDHWC")
    return got, np.moveaxis(references.linear(x, references.positions(_MATRIX, SHAPE[2:])), 1, -1)


def _displace(device: Transfer) -> Outcome:
    x, field = data(SHAPE), data((3, *SHAPE[2:]))
    expected = references.linear(x, np.indices(SHAPE[2:]) + field)
    return rpp3d.warp(device.put(x), device.put(field)), expected


def _argmax(device: Transfer) -> Outcome:
    """Whole logits, and weights that are multiples of 1/8, leave nothing to rounding."""
    logits, shape = data((2, 5, 6, 9, 17), "uint8").astype(np.float32), (12, 36, 68)
    got = rpp3d.resize(device.put(logits), shape, argmax=True)
    return got, references.resize(logits, shape).argmax(axis=1)[:, None].astype(np.uint8)


def _in_windows(reduce: Callable[..., Array], x: Array) -> Array:
    n, c, d, h, w = x.shape
    return reduce(x.reshape(n, c, d // 2, 2, h // 2, 2, w // 2, 2), axis=(3, 5, 7))


def checks() -> list[Check]:
    halves = rpp3d.Window(2)
    return [
        _flip("flip, aligned rows, float32", SHAPE, "float32"),
        *[
            _flip(f"flip, ragged rows, {dtype}", RAGGED, dtype)
            for dtype in ("uint8", "float16", "float32", "float64")
        ],
        op_check(
            "flip, 3 channels last, uint8",
            lambda x: rpp3d.flip(x, "W", layout="NDHWC"),
            lambda x: np.flip(x, 3),
            shape=(2, 11, 19, 37, 3),
            dtype="uint8",
        ),
        Check("flip, misaligned views, out=", _flip_between_guards),
        _flip("flip, a launch for each sample", SHAPE, "float32", "per_sample"),
        Check("flip, a table too large for the arguments", _many_sizes),
        Check("flips on a stream of their own", _chain_of_flips, side_stream=True),
        Check("a large table on a stream of its own", _many_sizes, side_stream=True),
        op_check(
            "pad, reflect",
            lambda x: rpp3d.pad(x, 4, 4, border="reflect"),
            lambda x: np.pad(x, [(0, 0)] * 2 + [(4, 4)] * 3, "reflect"),
        ),
        Check("crop, over a thousand samples", _many_samples),
        Check("concat, channels last", _join_channels),
        op_check("permute", lambda x: rpp3d.permute(x, "WHD"), lambda x: x.swapaxes(2, 4)),
        op_check(
            "convert_layout, float32 to float16",
            lambda x: rpp3d.convert_layout(x, "NDHWC", dtype="float16"),
            lambda x: np.moveaxis(x, 1, -1).astype(np.float16),
        ),
        op_check(
            "scale_shift, rounding and saturating uint8",
            lambda x: rpp3d.scale_shift(x, 1.5, -20),
            lambda x: np.rint(x * 1.5 - 20).clip(0, 255).astype(np.uint8),
            shape=RAGGED,
            dtype="uint8",
        ),
        op_check(
            "scale_shift, float16",
            lambda x: rpp3d.scale_shift(x, 2, 1),
            lambda x: (x.astype(np.float32) * 2 + 1).astype(np.float16),
            dtype="float16",
        ),
        op_check("normalize", rpp3d.normalize, references.normalize, 1e-5, (2, 2, 32, 32, 64)),
        op_check("gamma", lambda x: rpp3d.gamma(x, 1.5), lambda x: references.gamma(x, 1.5), 5e-5),
        *[
            op_check(
                f"percentile, {name} volumes",
                lambda x: rpp3d.percentile(x, (1, 60)),
                lambda x: np.moveaxis(np.percentile(x, (1, 60), axis=(2, 3, 4)), 0, -1),
                1e-6,
                shape,
            )
            for name, shape in (("small", RAGGED), ("large", (1, 1, 65, 64, 64)))
        ],
        Check("gaussian_noise", _noise, 5e-5),
        Check("rpp.normalize", _groups, 1e-5),
        Check("rpp.tensor_subtract_tensor", _subtract),
        op_check(
            "max_pool", lambda x: rpp3d.max_pool(x, halves), functools.partial(_in_windows, np.max)
        ),
        Check("Stitcher", _stitch, 1e-5),
        Check("predict, argmax", _predict),
        op_check(
            "warp_affine, linear",
            lambda x: rpp3d.warp_affine(x, _MATRIX),
            lambda x: references.linear(x, references.positions(_MATRIX, x.shape[2:])),
            5e-5,
        ),
        Check("warp_affine, channels last", _warp_channels_last, 5e-5),
        Check("warp_affine, label", _vote),
        Check("warp", _displace, 5e-5),
        Check("resize, argmax", _argmax),
        op_check(
            "resize, antialias",
            lambda x: rpp3d.resize(x, (5, 9, 13), antialias=True),
            lambda x: references.resize(x, (5, 9, 13)),
            1e-5,
        ),
        *[
            op_check(
                f"gaussian_blur, sigma {sigma}",
                functools.partial(rpp3d.gaussian_blur, sigma=sigma),
                functools.partial(references.blur, sigma=sigma),
                1e-5,
                RAGGED,
            )
            for sigma in (1, 4)
        ],
        op_check(
            "gaussian_blur, channels last",
            lambda x: rpp3d.gaussian_blur(x, 1, layout="NDHWC"),
            lambda x: np.moveaxis(references.blur(np.moveaxis(x, -1, 1), 1), 1, -1),
            1e-5,
            (2, 11, 19, 37, 3),
        ),
        op_check(
            "low_resolution",
            lambda x: rpp3d.low_resolution(x, 0.5),
            lambda x: references.resize(x[..., 1::2, 1::2, 1::2], x.shape[2:]),
            1e-5,
        ),
        *pipeline_checks(),
    ]
