"""Arrays and parameters from Hypothesis, in allocations that end where the arrays do.

RPP3D_TEST_ROUND picks the dtypes and the examples. In round 0, the default, the data are float32 in
few forms, which need few kernels, and it is the parameters that are often wild.
"""

import itertools
import math
import os
import random

import numpy as np
import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

from rpp3d.backends import tables
from rpp3d.errors import ArgumentError, ArgumentTypeError, BoundsError
from rpp3d.kernels.filter import wide_blur
from rpp3d.kernels.warp import axis_order

from support.data import assert_same_bits, noise
from support.targets import BFLOAT16, DTYPES, FLOATS, open_target

ROUND = int(os.environ.get("RPP3D_TEST_ROUND", 0))
EXAMPLES = int(os.environ.get("RPP3D_TEST_EXAMPLES", 0))
WILD = [math.nan, math.inf, -math.inf, 0.0, -0.0, 5e-324, 1e-40, 1e-20, -1.0, 2.0**30, -(2.0**31)]
WILD += [2.0**32, 1e19, 3e38, -3e38, 1e300, -1.7e308]
# Spans about those at which kernels change to 64-bit offsets.
FAR = [2**30 - 2**20, 2**31 - 2**20, 2**31 + 2**20, 2**32 + 2**20]
SIZES = st.integers(1, 9)
WIDTHS = st.one_of(SIZES, st.sampled_from([16, 32, 48, 64]), st.integers(10, 70))
SHAPES = st.lists(st.tuples(SIZES, SIZES, WIDTHS if ROUND else st.just(13)), min_size=4, max_size=4)


def plain(array):
    """An array that can compute, which the stand-in's cannot."""
    return getattr(array, "host", array)


class Trial:
    """One example of one test. The `samples` have the axes C, D, H, W.

    All other choices follow from a hash of what Hypothesis drew. As draws of their own they would
    vary too little, since it makes most examples by changing one value of an earlier one.
    """

    def __init__(self, target, name, shapes, salt):
        self.target, self.is_tame = target, True
        self.shapes, self.rng = itertools.cycle(shapes), random.Random(f"{shapes} {salt}")
        choice = random.Random(f"{name} {ROUND}").choice
        swapped = [np.dtype(">i2"), np.dtype(">f4")]
        self.dtype, self.to = (choice(DTYPES[1:] + FLOATS + swapped) for _ in range(2))
        if not ROUND:
            self.dtype = self.to = np.dtype("f4")
        self.layout = "NDHWC" if self.one_in(3) else "NCDHW"

    def one_in(self, count):
        return bool(ROUND) and not self.rng.randrange(count)

    def pick(self, *values):
        return self.rng.choice(values)

    def integers(self, low, high, count=3):
        return np.array([self.rng.randint(low, high) for _ in range(count)])

    def reals(self, low, high, *shape):
        """Parameters. If any is wild, the call may be refused, and only has to be safe."""
        steps = np.random.default_rng(self.rng.getrandbits(32)).integers(0, 65, shape)
        values = np.array(low + (high - low) / 64 * steps)
        if self.rng.random() < (0.2 if ROUND else 0.5):
            self.is_tame = False
            values.flat[self.rng.randrange(values.size)] = self.pick(*WILD)
        return values

    def shape(self):
        size = list(next(self.shapes))
        if self.one_in(6):
            size[self.pick(0, 1, 2)] = self.rng.randint(17, 300)
            size = [n if n == max(size) else min(n, 5) for n in size]
        return tuple(size)

    def values(self, shape, dtype):
        rng = np.random.default_rng(self.rng.getrandbits(32))
        values = rng.integers(0 if dtype.kind == "u" else -100, 100, shape) + 0.0
        if dtype.kind not in "iu" and self.one_in(5):
            places = rng.integers(0, values.size, 3)
            values.flat[places] = rng.choice([np.nan, np.inf, -np.inf, 1e-40, -0.0], 3)
        return values.astype(dtype)

    def batch(self, bits=False, lists=True, count=None, channels=None, may_be_large=False):
        """Makes the samples, and returns them as the op is to get them."""
        if may_be_large and self.one_in(12):  # so that a plane takes several blocks
            self.shapes = itertools.cycle([(19, 27, 67) if self.target.gpu else (41, 50, 131)])
        count = count or (70 if self.one_in(15) else self.pick(1, 2, 3))
        channels = channels or (self.pick(1, 2, 3, 4, 5) if ROUND else 2)
        self.is_list = lists and count < 70 and self.one_in(5)
        if self.is_list:
            shapes = [(channels, *self.shape()) for _ in range(count)]
        else:
            shapes = [(count, channels, *np.minimum(self.shape(), 300 if count < 70 else 3))]
        made = [(noise if bits else self.values)(shape, self.dtype) for shape in shapes]
        self._made_shapes = shapes
        batch, self.samples = self._placed(made)
        return batch

    def beside(self, make, channels):
        """Another batch of the same sizes, with values from `make(shape)`, and its samples."""
        return self._placed([make((*s[:-4], channels, *s[-3:])) for s in self._made_shapes])

    def _placed(self, made):
        placed = [self.place(self.in_layout(array), repeats=True) for array in made]
        held = [self.from_layout(np.array(plain(array))) for array in placed]
        return (placed, held) if self.is_list else (placed[0], list(held[0]))

    def results(self, batch):
        """Each sample of a result, on the host and with the axes C, D, H, W."""
        return [self.from_layout(plain(sample)) for sample in plain(batch)]

    def in_layout(self, array):
        return np.moveaxis(array, -4, -1) if self.layout == "NDHWC" else array

    def from_layout(self, array):
        return np.moveaxis(array, -1, -4) if self.layout == "NDHWC" else array

    def place(self, array, repeats=False):
        """The values, with strides of any kind. With `repeats`, one of them may be zero."""
        axes, size = list(range(array.ndim)), array.itemsize
        order = axes[::-1]
        if self.one_in(4):
            order = self.pick(axes, self.rng.sample(axes, len(axes)))
        gaps = self.pick(size, size, 16, 1) if self.one_in(3) else 0
        strides, step = [0] * array.ndim, size
        for axis in order:
            strides[axis] = step + gaps * self.pick(0, 0, 1, 3)
            step = strides[axis] * array.shape[axis]
        if (long := [a for a in order if array.shape[a] > 1]) and self.one_in(20):
            strides[long[-1]] = self.pick(*FAR) // (array.shape[long[-1]] - 1) // 16 * 16
        if self.one_in(4):
            strides = [stride * self.pick(1, -1) for stride in strides]
        if repeats and self.one_in(10):
            strides[self.pick(*axes)] = 0
        skew = self.pick(size, 1, 3, 4, 8) if self.one_in(4) else 0
        reach = (np.array(array.shape) - 1) * strides
        buffer = self.target.allocate(skew + int(abs(reach).sum()) + size)
        first = skew - int(reach[reach < 0].sum())
        view = self.target.view(buffer, first, array.shape, strides, array.dtype)
        plain(view)[...] = array
        self.last_buffer = plain(buffer)
        return view

    def attempt(self, call):
        """The call's result, or None if it was refused for a wild parameter."""
        try:
            with np.errstate(all=None if self.is_tame else "ignore"):  # infinity goes on to kernels
                return call()
        except (ArgumentError, ArgumentTypeError, BoundsError):
            if self.is_tame:
                raise
            return None

    def check(self, op, reference, exact=False, slack=0, takes_out=True):
        """`op(layout=, out=)` against `reference(sample, n)`, into new memory and into `out`."""
        results = [self.attempt(lambda: op(layout=self.layout))]
        if results[0] is None:
            return
        if takes_out and type(results[0]) is not list and self.pick(False, True):
            out = self.place(np.zeros_like(plain(results[0])))
            buffer = self.last_buffer
            before = buffer.copy() if len(buffer) < 1 << 24 else None
            self.attempt(lambda: op(layout=self.layout, out=out))
            results.append(np.array(plain(out)))
            plain(out)[...] = 0
            assert before is None or (buffer == before).all(), "the gaps in out have changed"
        if not self.is_tame:
            return
        with np.errstate(all="ignore"):
            samples = self.samples if exact else [s.astype("f8") for s in self.samples]
            expected = [reference(sample, n) for n, sample in enumerate(samples)]
        for result in results:
            for got, wanted in zip(self.results(result), expected, strict=True):
                assert_same_bits(got, wanted) if exact else assert_near(got, wanted, slack)


def assert_near(got, expected, slack=0):
    """Within rounding, wherever the reference is finite."""
    assert got.shape == expected.shape
    dtype, known = got.dtype.newbyteorder("="), np.isfinite(expected)
    if dtype.kind in "iu":
        expected, slack = np.clip(expected, np.iinfo(dtype).min, np.iinfo(dtype).max), slack + 0.5
    relative = {np.dtype("f2"): 1e-3, BFLOAT16: 8e-3}.get(dtype, 1e-5)
    np.testing.assert_allclose(got.astype("f8")[known], expected[known], relative, 2e-3 + slack)


def make_test(trials, by_default):
    """The test of some trials. Without RPP3D_TEST_EXAMPLES it tries a few on the CPU."""

    @pytest.mark.parametrize("name", ["numpy", "hip-standin"] if EXAMPLES else ["numpy"])
    @pytest.mark.parametrize("op", trials if EXAMPLES else by_default)
    @seed(ROUND)
    @settings(max_examples=EXAMPLES or 4, phases=[Phase.generate])
    @given(shapes=SHAPES, salt=st.integers(0, 2**32))
    def test(name, op, monkeypatch, shapes, salt):
        """A failure is not shrunk, as each step of that may compile a kernel."""
        if ROUND % 3 == 2:  # small arrays then take the ways that are meant for large ones
            monkeypatch.setattr(axis_order, "_FEWEST_VOXELS", 0)
            monkeypatch.setattr(tables, "_LEAST_BYTES", 0)
            monkeypatch.setattr(wide_blur, "GPU_TEMPORARY_BYTES", 4096)
            monkeypatch.setattr(wide_blur, "CPU_TEMPORARY_BYTES", 4096)
        trials[op](Trial(open_target(name), op, shapes, salt))

    return test
