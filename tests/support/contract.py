"""The checks that every op must pass. A test module subclasses Contract and lists its OPS."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

import rpp3d

from support.data import ARRANGEMENTS, arranged, assert_same_bits, guarded, in_layout, noise

N, C = 3, 2
SHAPE = (N, C, 5, 6, 19)
ALL = slice(None)


@dataclass
class Op:
    name: str
    # (x, rows, **options): the op on x, which holds samples `rows` (a slice) of the batch.
    run: Callable
    # (sample, n): the right result for sample n, both with the axes C, D, H, W.
    reference: Callable
    # (x, **options): a call with a bad argument.
    bad: Callable
    dtype: str = "f4"
    tolerance: float | None = None  # None: bit for bit, on random bits
    arrange: Callable = in_layout  # (stacked references, layout): as the op lays them out
    lists: bool = True

    def data(self, shape=SHAPE):
        if self.tolerance is None:
            return noise(shape, self.dtype)
        return (np.random.default_rng(0).normal(30, 10, shape)).clip(1).astype(self.dtype)

    def expected(self, x, layout):
        return self.arrange(np.stack([self.reference(s, n) for n, s in enumerate(x)]), layout)

    def compare(self, got, expected):
        if self.tolerance is None:
            return assert_same_bits(got, expected)
        assert got.shape == expected.shape
        return np.testing.assert_allclose(got, expected, self.tolerance, self.tolerance)


class Contract:
    OPS = ()

    def pytest_generate_tests(self, metafunc):
        metafunc.parametrize("op", self.OPS, ids=lambda op: op.name)

    def test_matches_the_reference_between_guard_bytes(self, target, op, layout):
        x = op.data()
        expected, given = op.expected(x, layout), target.put(in_layout(x, layout))
        result = op.run(given, ALL, layout=layout)
        assert type(result) is type(given)
        got = target.get(result)
        op.compare(got, expected)

        whole, part = guarded(got.shape, got.dtype, skew=got.itemsize % 16)
        buffer, out = target.window(whole, part)
        assert op.run(given, ALL, layout=layout, out=out) is out
        part[...] = got
        assert_same_bits(target.download(buffer), whole)
        assert_same_bits(target.get(given), in_layout(x, layout))

    def test_a_batch_equals_its_samples_alone(self, target, op, layout):
        x = in_layout(op.data(), layout)
        together = target.get(op.run(target.put(x), ALL, layout=layout))
        for rows in (slice(n, n + 1) for n in range(N)):
            alone = op.run(target.put(x[rows]), rows, layout=layout)
            assert_same_bits(target.get(alone), together[rows])

    def test_lists_of_different_sizes(self, target, op, layout):
        if not op.lists:
            pytest.skip("takes no list")
        x = [op.data((C, 5 + n, 8 - n, 19 + 7 * n)) for n in range(N)]
        got = op.run(target.put([in_layout(s, layout) for s in x]), ALL, layout=layout)
        for n, sample in enumerate(target.get(got)):
            op.compare(sample, op.arrange(op.reference(x[n], n)[None], layout)[0])

    def test_strided_equals_dense(self, target, op):
        x = op.data()
        expected = op.expected(x, "NCDHW")
        for name in ARRANGEMENTS:
            if target.any_strides or "reversed" not in name:
                got = target.get(op.run(target.put(arranged(x, name)), ALL))
                op.compare(got, expected)
                out = target.put(arranged(np.zeros_like(got), name))
                op.run(target.put(x), ALL, out=out)
                op.compare(target.get(out), expected)

    def test_out_may_overlap_the_input(self, target, op):
        x = op.data()
        like = target.get(op.run(target.put(x), ALL))
        whole = np.zeros(max(x.nbytes, like.nbytes) + 16, np.uint8)
        whole[: x.nbytes] = x.reshape(-1).view(np.uint8)
        for offset in (0, 16):
            buffer = target.upload(whole)
            strides = np.empty(like.shape, like.dtype).strides
            out = target.view(buffer, offset, like.shape, strides, like.dtype)
            op.run(target.view(buffer, 0, x.shape, x.strides, x.dtype), ALL, out=out)
            op.compare(target.get(out), op.expected(x, "NCDHW"))

    def test_an_empty_batch(self, target, op, layout):
        x = op.data()
        got = target.get(op.run(target.put(in_layout(x[:0], layout)), slice(0), layout=layout))
        assert len(got) == 0
        assert got.ndim == op.expected(x, layout).ndim

    def test_a_bad_argument_is_refused_before_any_write(self, target, op):
        x = target.put(op.data())
        before = np.ones_like(target.get(op.run(x, ALL)))
        out = target.put(before)
        with pytest.raises(rpp3d.Error):
            op.bad(x, out=out)
        assert_same_bits(target.get(out), before)
