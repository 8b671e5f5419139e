"""Users' functions of one voxel, against the same functions run by NumPy."""

import dataclasses
import math

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import rpp3d
from rpp3d import Draw, Pipeline
from rpp3d import transforms as T
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.backends import cache
from rpp3d.transforms import tracing

from support import needs
from support.data import in_layout

SPECIAL = [0, -0.0, 1, -1, 0.5, -0.5, 2.5, -2.5, 3, np.nan, np.inf, -np.inf]
VALUES = np.append(SPECIAL, np.random.default_rng(0).normal(0, 2, 52))
UFUNCS = [getattr(np, name) for name in (*tracing._ARITHMETIC, *tracing._COMPARISONS)]


def in_place(x):
    x *= 2
    x += 1
    return x


CALLS = [
    *(f for f in UFUNCS if f.nin == 1),
    *(lambda x, f=f: f(x, 1.5) for f in UFUNCS if f.nin == 2),
    *(lambda x, f=f: f(-2.0, x) for f in UFUNCS if f.nin == 2),
    lambda x: (x**2 - x**3 + x**0.5, 2**x)[0],
    lambda x: ((x > 0) & ~(x > 1) | (x < -2) ^ (x < -1)) + (x > 0),
    lambda x: (x > 0) * x + abs(-x) // 2 + x % -2,
    lambda x: np.clip(x, -1, None) + x.clip(max=1) + np.clip(0.5, x, 2),
    lambda x: np.nan_to_num(x, nan=3, posinf=4) / 1e30,
    lambda x: np.round(x, 1) + x.round() + np.ones_like(x) + np.full_like(x, np.float32(2)),
    lambda x: np.where(np.isfinite(x), x, 0).astype(int) + x.astype(bool) + x.astype("f8"),
    lambda x: np.where(x > 0, np.nan, -np.inf),
    in_place,
]


def one_of(calls):
    """One kernel for many functions: each sample takes the one with its number."""

    def chosen(x, number):
        result = np.zeros_like(x)
        for n, call in enumerate(calls):
            result = np.where(number == n, call(+x), result)
        return result

    return T.Pointwise(chosen, number=0)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("calls", [CALLS[:50], CALLS[50:]], ids=["first", "second"])
def test_every_call_is_numpys(target, calls, dtype):
    x = np.tile(VALUES.astype(dtype).reshape(1, 1, 2, 4, 8), (len(calls), 1, 1, 1, 1))
    pipe, given = Pipeline([one_of(calls)]), target.put(x)
    draw = pipe.draw(given)
    draw.steps[0][1]["number"][:, 0] = np.arange(len(calls))
    got = target.get(pipe.apply(draw, given))
    for n, call in enumerate(calls):
        with np.errstate(all="ignore"):
            expected = call(x[n].copy()).astype(dtype)
        tolerance = 2e-6 if dtype == "f4" else 1e-13
        np.testing.assert_allclose(got[n], expected, tolerance, tolerance, err_msg=f"{n}: {call}")


@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_every_call_compiles_for_both_vendors(arch, dtype):
    allocator = MetaAllocator(gpu=True)
    Pipeline([one_of(CALLS[:50]), one_of(CALLS[50:])])(allocator.array((1, 1, 3, 3, 3), dtype))
    assert cache.binary(needs.compiler(arch), allocator.launches[0].kernel).startswith(b"\x7fELF")


def test_it_is_drawn_fused_and_replayed_like_any_step(target, layout, launches):
    def threshold(x, level, gain=2):
        return np.where(x > level, gain * x, 0)

    step = T.Pointwise(threshold, level=(0.2, 0.8), p=0.7, p_channel=0.6, per_channel=True)
    pipe = Pipeline([T.RandomFlip("W", 1), step, T.Shift(1)], seed=0, layout=layout)
    x = np.random.default_rng(0).random((6, 2, 3, 4, 5), "f4")
    given = target.put(in_layout(x, layout))
    draw = Draw.from_json(pipe.draw(given).to_json())
    got, drawn = target.get(pipe.apply(draw, given)), draw.steps[1][1]
    on = (drawn["on"][:, None] & drawn["channels"])[..., None, None, None]
    level = drawn["level"][..., None, None, None]
    assert 0 < on.sum() < on.size and len(np.unique(level)) == 12
    expected = np.where(on, threshold(x, level), x)[..., ::-1] + 1
    np.testing.assert_allclose(got, in_layout(expected, layout), 1e-6)
    assert [family for family, _ in launches] == ["warp"]


TERMS = st.recursive(
    st.sampled_from(["x", "a", "0.5", "-3"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner),
        st.builds("np.where({} > 0.1, {}, {})".format, inner, inner, inner),
        st.builds("np.{}({})".format, st.sampled_from(["abs", "tanh", "square"]), inner),
    ),
    max_leaves=8,
)


@settings(max_examples=5)
@given(TERMS, TERMS)
def test_random_formulas(one, other):
    function, x = eval(f"lambda x, a: {one} + x * {other}"), VALUES[12:].reshape(1, 4, 13)
    got = Pipeline([T.Pointwise(function, a=0.75)])(x)
    np.testing.assert_allclose(got, function(x, 0.75), 1e-12, 1e-12)


def test_no_text_of_the_users_enters_the_source():
    class Sly(float):
        def hex(self):
            return "secret"

    step = T.Pointwise(lambda x, **named: x * Sly(2) + sum(named.values()), **{"secret; }": 1})
    assert "secret" not in step._source
    assert Pipeline([step])(np.ones((1, 1, 1), "f4")).item() == 3


def test_replace_keeps_and_changes_parameters():
    step = T.Pointwise(np.clip, a_min=(0, 1), a_max=2)
    changed = dataclasses.replace(step, p=0.5, a_max=3)
    assert changed == T.Pointwise(np.clip, a_min=(0, 1), a_max=3, p=0.5)
    assert "a_max=3.0, a_min=Uniform(low=0.0, high=1.0), p=0.5" in repr(changed)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x - x.mean(), r"\.mean.*Apply"),
        (lambda x: x - np.percentile(x, 5), "numpy.percentile.*Apply"),
        (lambda x: x if x > 0 else 0, "np.where.*Apply"),
        (lambda x: x[x > 0], "indexing.*Apply"),
        (lambda x: math.exp(x), "math.*Apply"),
        (lambda x: x + np.ones(3), r"shape \(3,\).*Apply"),
        (np.add.reduce, "add.reduce.*Apply"),
        (scipy.special.erf, "erf.*Apply"),
        (np.asarray, "asarray.*Apply"),
        (lambda x: x << 1, "left_shift.*Apply"),
        (lambda x: np.where(x), "numpy.where with these arguments"),
        (lambda x: None, "NoneType"),
        (lambda x, level: x, "level.*Apply"),
        (lambda x: x + np.random.default_rng().random(), "each time.*keyword parameter"),
        (lambda x: sum([x] * 10**4), "the limit is 512"),
    ],
)
def test_what_cannot_be_traced_is_named(function, words):
    with pytest.raises(rpp3d.Error, match=f"Pointwise: .*{words}"):
        T.Pointwise(function)


def test_bad_parameters():
    with pytest.raises(rpp3d.Error, match="'on'; give that parameter another name"):
        T.Pointwise(lambda x, on: x, on=1)
    with pytest.raises(rpp3d.Error, match=r"level is .*the lower end comes first"):
        T.Pointwise(lambda x, level: x, level=(2, 1))
