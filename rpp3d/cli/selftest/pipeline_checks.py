"""The self-test's checks of the kernels that only pipelines launch."""

import functools
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import rpp3d
from rpp3d import transforms as T
from rpp3d.arrays.batch import as_batch
from rpp3d.cli.devices import Transfer
from rpp3d.cli.selftest import references
from rpp3d.cli.selftest.check import RAGGED, SHAPE, Check, Outcome, data, op_check
from rpp3d.cli.selftest.references import Array
from rpp3d.errors import ArgumentError
from rpp3d.kernels.warp.taps import Taps, resample_by_taps
from rpp3d.kernels.warp.uniform_field import uniform_field


def _masked(device: Transfer) -> Outcome:
    x, mask = data(SHAPE), data(SHAPE, "uint8") % 2
    pipe = rpp3d.Pipeline([T.Normalize(mask="label")])
    got = pipe({"image": device.put(x), "label": device.put(mask)})["image"]
    within: Any = {"axis": (2, 3, 4), "keepdims": True, "where": mask > 0}
    return got, (x - x.mean(**within)) / x.std(**within)


def _remap(device: Transfer) -> Outcome:
    labels = data(RAGGED, "uint8") % 4
    got = rpp3d.Pipeline([T.RemapLabels({1: 7, 2: 1})])({"label": device.put(labels)})
    return got["label"], np.array([0, 7, 1, 3], np.uint8)[labels]


def _aimed_crop(components: int | None, device: Transfer) -> Outcome:
    """The one voxel, or the larger of two components, decides where the crop lies."""
    x, label = data(RAGGED), np.zeros((2, 1, *RAGGED[2:]), np.int16)
    if components:
        label[..., 4:7, 8:11, 20:23] = label[..., 0, 0, 0] = 300
    else:
        label[..., 5, 9, 21] = 300
    pipe = rpp3d.Pipeline([T.RandomCrop(3, foreground=1, components=components)])
    got = pipe({"image": device.put(x), "label": device.put(label)})
    return got["image"], x[..., 4:7, 8:11, 20:23]


def _label_from_function(device: Transfer) -> Outcome:
    labels = data(RAGGED, "uint8")
    floats = device.put(labels.astype(np.float32))
    pipe = rpp3d.Pipeline([T.Lambda(lambda _: floats, keys=["label"])])
    try:
        halves = device.put(labels.astype(np.float32) / 2)
        rpp3d.Pipeline([T.Lambda(lambda _: halves, keys=["label"])])({"label": device.put(labels)})
    except ArgumentError:
        return pipe({"label": device.put(labels)})["label"], labels
    return device.put(~labels), labels  # the halves were not noticed


def _pipeline(device: Transfer) -> Outcome:
    """The warp and the blur each end with a stage, and the blur also takes statistics."""
    x, shift = data(SHAPE), {"D": 0.25, "H": -1.5, "W": 2.125}
    steps = [T.RandomAffine(shift=shift), T.Shift(1), T.GaussianBlur(1), T.Brightness(2)]
    got = rpp3d.Pipeline([*steps, T.Contrast(1.5)], seed=0)(device.put(x))
    at = references.positions(np.c_[np.eye(3), list(shift.values())], SHAPE[2:])
    return got, references.contrast(2 * references.blur(references.linear(x, at) + 1, 1), 1.5)


def _class_in_mask(device: Transfer) -> Outcome:
    """One voxel is both of the background and within the mask."""
    x, label = -abs(data(RAGGED)), np.zeros((2, 1, *RAGGED[2:]), np.uint8)
    x[..., 5, 9, 21] = x[..., 0, 0, 0] = label[..., 0, 0, 0] = 1
    pipe = rpp3d.Pipeline([T.RandomCrop(3, foreground=1, classes=[0], mask="image")])
    got = pipe({"image": device.put(x), "label": device.put(label)})
    return got["image"], x[..., 4:7, 8:11, 20:23]


def _content(device: Transfer) -> Outcome:
    x = -abs(data(RAGGED))
    x[..., 2, 3, 30] = x[..., 8, 17, 4] = 1
    pipe = rpp3d.Pipeline([T.CropToContent(), T.CenterCrop((7, 15, 27))])
    return pipe(device.put(x)), x[..., 2:9, 3:18, 4:31]


def _points(device: Transfer) -> Outcome:
    points = data((2, 300, 3))
    pipe = rpp3d.Pipeline([T.RandomFlip(p=1)], roles={"points": "points"})
    got = pipe({"image": device.put(data(SHAPE)), "points": device.put(points)})
    return got["points"], np.subtract(SHAPE[2:], 1) - points


def _by_tables(device: Transfer) -> Outcome:
    """The means of pairs of voxels, as converted MONAI transforms take them."""
    x, out = data(SHAPE), device.put(np.zeros((2, 2, 6, 10, 16), np.float32))
    tables = [Taps(np.arange(0, n, 2), np.full((n // 2, 2), 0.5)) for n in SHAPE[2:]]
    resample_by_taps(as_batch(device.put(x), "NCDHW"), as_batch(out, "NCDHW"), [tables] * 2)
    return out, x.reshape(2, 2, 6, 2, 10, 2, 16, 2).mean(axis=(3, 5, 7))


def _uniform_field(device: Transfer) -> Outcome:
    """Uniform numbers from −1 to 1 have their percentiles along a line."""
    field = device.put(np.zeros((1, 3, 32, 32, 32), np.float32))
    uniform_field(as_batch(field, "NCDHW"), np.ones(1, np.uint64), np.eye(3)[None])
    return rpp3d.percentile(field, (0, 25, 50, 100)), np.tile((-1, -0.5, 0, 1), (1, 3, 1))


def _without_even_frequencies(x: Array) -> Array:
    return np.asarray((x - np.roll(x, x.shape[-1] // 2, -1)) / 2)


def _median(size: int, x: Array) -> Array:
    padded = np.pad(x, [(0, 0)] * 2 + [(size // 2, size // 2)] * 3, "symmetric")
    boxes = sliding_window_view(padded, (1, 1, size, size, size))
    return np.asarray(np.median(boxes.reshape(*x.shape, -1), -1))


def _on_label(step: Any, device: Transfer) -> Outcome:
    """A block has lost a voxel at its centre, and a speck lies apart from it."""
    label = np.zeros((2, 1, *RAGGED[2:]), np.int16)
    label[..., 2:9, 3:16, 20:35] = 300
    expected = label.copy()
    if isinstance(step, T.DropComponent):
        label[..., 0, 0, 0] = label[..., 1, 1, 1] = 300
    else:
        label[..., 5, 9, 31] = 0
    return rpp3d.Pipeline([step])({"label": device.put(label)})["label"], expected


def pipeline_checks() -> list[Check]:
    return [
        Check("RemapLabels", _remap),
        Check("a crop at the foreground", functools.partial(_aimed_crop, None)),
        Check("a crop at a component", functools.partial(_aimed_crop, 1)),
        Check("a label from a Lambda", _label_from_function),
        op_check(
            "Pointwise",
            lambda x: rpp3d.Pipeline([T.Pointwise(lambda v: np.where(v > 0, np.tanh(v), v % 1))])(
                x
            ),
            lambda x: np.where(x > 0, np.tanh(x), x % 1),
            1e-5,
        ),
        Check("a fused pipeline", _pipeline, 5e-5),
        Check("Normalize within a mask", _masked, 1e-5),
        Check("a crop at a class within a mask", _class_in_mask),
        Check("CropToContent", _content),
        Check("points", _points, 1e-5),
        Check("a resample by tables", _by_tables, 1e-6),
        Check("a field of noise", _uniform_field, 0.02),
        op_check(
            "Ghosting",
            rpp3d.Pipeline([T.Ghosting(1, 16, axes="W")]),
            _without_even_frequencies,
            1e-5,
        ),
        *[
            op_check(
                f"Median of {n}³",
                rpp3d.Pipeline([T.Median(n)]),
                functools.partial(_median, n),
                0,
                RAGGED,
            )
            for n in (3, 5)
        ],
        op_check(
            "Cutout with the mean",
            rpp3d.Pipeline([T.Cutout(99, fill="mean")]),
            lambda x: x.mean((2, 3, 4), keepdims=True) + 0 * x,
            1e-6,
        ),
        Check("RandomMorphology", functools.partial(_on_label, T.RandomMorphology(1, "close"))),
        Check("DropComponent", functools.partial(_on_label, T.DropComponent(0.01))),
    ]
