"""Huge arrays that repeat a small unit, and are made and compared on their device."""

import math

import numpy as np

from rpp3d.geometry.layouts import dense_strides

from support.fuzz import plain

ELEMENTS = 2**32 + 2**27
PERIOD, HEIGHT, WIDTH = 10, 62, 67
FORMS = {"one-plane": 1, "many-planes": 3}  # the channels


def unit_of(form, width=WIDTH, dtype="uint8"):
    """What the data repeat: a stretch of slices of the one plane, or a sample."""
    channels = FORMS[form]
    values = np.random.default_rng(0).integers(0, 256, (channels, PERIOD * channels, HEIGHT, width))
    return (values if dtype == "uint8" else values / 64).astype(dtype)


def shape_of(unit, elements):
    repeats = max(-(-elements // unit.size), 3)
    return (1, 1, repeats * PERIOD, *unit.shape[2:]) if len(unit) == 1 else (repeats, *unit.shape)


def repeated(target, unit, elements):
    shape = shape_of(unit, elements)
    buffer = target.allocate(math.prod(shape) * unit.itemsize)
    plain(buffer).reshape(-1, unit.nbytes)[...] = plain(target.upload(unit.ravel().view("u1")))
    return target.view(buffer, 0, shape, dense_strides(shape, unit.itemsize), unit.dtype)


def fetched(target, part):
    """A small part of a huge array, on the host."""
    part = part * 1  # without gaps, which would be downloaded too
    return part if isinstance(part, np.ndarray) else target.get(part)


def assert_repeats(target, units, expected, tolerance):
    """`units` is on the device. Those in the middle are compared there, a part at a time."""
    for index, wanted in zip((0, 1, len(units) - 1), expected, strict=True):
        worst = abs(fetched(target, units[index]) - wanted).max()
        assert worst <= tolerance, f"unit {index} of {len(units)} is off by {worst}"
    step = 2**27 // expected[1].size
    for first in range(1, len(units) - 1, step):
        part = units[first : min(first + step, len(units) - 1)]
        if (part != units[1]).any():  # rounding may depend on the place in a block
            worst = float(abs(part * 1.0 - units[1]).max())
            assert worst <= 2 * tolerance, f"{step} units from {first} on are off by {worst}"
