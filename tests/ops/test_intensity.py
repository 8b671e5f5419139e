import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import rpp3d

from support import formulas
from support.contract import Contract, Op
from support.data import assert_same_bits, guarded, in_layout, noise
from support.formulas import column
from support.targets import BFLOAT16, DTYPES, FLOATS, INTEGERS

P = np.array([[0.5, 1.25], [2, 0.75], [1.5, 3]])
SEEDS = np.array([5, 2**64 - 1, 2**40 + 3], np.uint64)


def op(name, arguments, reference, bad, **keywords):
    """`arguments(rows)` gives the op's arguments by name, and `bad` one that is wrong."""
    function = getattr(rpp3d, name)
    return Op(
        name,
        lambda x, rows, **options: function(x, **arguments(rows), **options),
        reference,
        lambda x, **options: function(x, **arguments(slice(None)) | bad, **options),
        tolerance=2e-5,
        **keywords,
    )


class TestContract(Contract):
    OPS = (
        op(
            "scale_shift",
            lambda r: {"scale": P[r], "shift": 2},
            lambda x, n: x * column(P[n]) + 2,
            {"scale": P[:, 0]},
        ),
        op(
            "clip",
            lambda r: {"low": 20 * P[r, :1], "high": 45},
            lambda x, n: x.clip(20 * P[n, 0], 45),
            {"high": 0},
        ),
        op("log", lambda r: {}, lambda x, n: np.log(x), {"dtype": "c8"}),
        op("log1p", lambda r: {}, lambda x, n: np.log1p(x), {"layout": "NC4DHW4"}),
        op("normalize", lambda r: {}, lambda x, n: formulas.normalize(x), {"std": 0}, dtype="i2"),
        op(
            "contrast",
            lambda r: {"factor": P[r]},
            lambda x, n: formulas.contrast(x, P[n]),
            {"factor": np.nan},
        ),
        op(
            "gamma",
            lambda r: {"exponent": P[r], "keep_stats": True, "invert": True},
            lambda x, n: formulas.gamma(x, P[n], True, True),
            {"exponent": -1},
        ),
        op(
            "gaussian_noise",
            lambda r: {"std": P[r], "mean": 1, "seed": SEEDS[r]},
            lambda x, n: x + 1 + column(P[n]) * formulas.normals(int(SEEDS[n]), x.shape),
            {"seed": 1.5},
        ),
    )


@pytest.mark.parametrize("channels", [1, 3, 4, 5, 18])
def test_planes_of_many_blocks(target, layout, channels):
    rng = np.random.default_rng(0)
    x = rng.normal(rng.normal(0, 9, (2, channels, 1, 1, 1)), 2, (2, channels, 9, 64, 64)).astype(
        "f4"
    )
    got = rpp3d.normalize(target.put(in_layout(x, layout)), layout=layout)
    np.testing.assert_allclose(target.get(got), in_layout(formulas.normalize(x), layout), atol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_in_and_out(target, dtype):
    x = np.arange(-16, 112).reshape(2, 4, 16).clip(0 if dtype.kind in "ub" else None).astype(dtype)
    got = target.get(rpp3d.scale_shift(target.put(x), 0.5, 1))
    exact = x.astype(float) * 0.5 + 1
    assert_same_bits(got, (np.rint(exact) if dtype in INTEGERS else exact).astype(dtype))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u4", "i4", "i8", "u8"])
def test_integer_results_round_to_even_and_saturate(target, dtype):
    limits = np.iinfo(dtype)
    x = np.array(
        [0.5, 1.5, 2.5, -0.5, -1.5, 1e30, -1e30, np.inf, -np.inf, np.nan, limits.max + 1.0, 7], "f4"
    )
    expected = [0, 2, 2, 0, max(-2, limits.min), *[limits.max, limits.min] * 2, 0, limits.max, 7]
    got = rpp3d.scale_shift(target.put(x.reshape(1, 1, -1)), dtype=dtype)
    assert target.get(got).ravel().tolist() == expected


@pytest.mark.parametrize("dtype", [np.dtype("f2"), BFLOAT16], ids=str)
def test_half_floats_convert_as_numpy_does(target, dtype):
    every = np.arange(2**16, dtype="u2").view(dtype).reshape(1, 1, -1)
    with np.errstate(all="ignore"):
        wide = every.astype("f4")
        between = np.concatenate(
            [wide[..., 1:] / 2 + wide[..., :-1] / 2, noise((1, 1, 9999), "f4")], 2
        )
        rounded = between.astype(dtype).astype("f4")
    np.testing.assert_array_equal(
        target.get(rpp3d.clip(target.put(every), None, None, dtype="f4")), wide
    )
    got = target.get(rpp3d.clip(target.put(between), None, None, dtype=dtype.name))
    np.testing.assert_array_equal(got.astype("f4"), rounded)


def test_elements_off_their_alignment(target):
    (source, x), (whole, out) = guarded((2, 3, 9), "f4", 1), guarded((2, 3, 9), "f4", 2)
    x[...] = np.arange(9)
    buffer, view = target.window(whole, out)
    rpp3d.scale_shift(target.window(source, x)[1], 2, out=view)
    out[...] = 2 * x
    assert_same_bits(target.download(buffer), whole)


def test_big_endian_input():
    x = np.arange(60).reshape(3, 4, 5).astype(">i2")
    assert_same_bits(rpp3d.scale_shift(x, 2), (2 * x).astype(">i2"))
    np.testing.assert_allclose(rpp3d.normalize(x), formulas.normalize(x), atol=1e-6)


@pytest.mark.parametrize(("dtype", "offset", "tolerance"), [("f4", 1e6, 1e-5), ("f8", 1e12, 1e-9)])
def test_statistics_of_data_with_a_large_offset(target, dtype, offset, tolerance):
    x = np.random.default_rng(0).normal(offset, 1, (1, 40, 50, 60)).astype(dtype)
    got = [target.get(rpp3d.normalize(target.put(x))) for _ in range(2)]
    np.testing.assert_allclose(got[0], formulas.normalize(x - offset), atol=tolerance)
    assert_same_bits(*got)


@pytest.mark.large
def test_statistics_of_512_cubed_values_near_1000(target):
    if target.name in ("hip-standin", "torch-cpu"):
        pytest.skip("too slow on the stand-in, and NumPy covers the CPU")
    x = np.random.default_rng(0).standard_normal((512,) * 3, "f4") + np.float32(1000)
    got = target.get(rpp3d.normalize(target.put(x))[0])
    np.testing.assert_allclose(got, (x[0] - x.mean(dtype="f8")) / x.std(dtype="f8"), atol=1e-5)


def test_normalize_with_given_values_zeros_and_constants(target):
    x = np.random.default_rng(0).normal(5, 2, (3, 4, 5, 16)).astype("f4")
    x[0, :2], x[1], x[2] = 0, 0.1, 0

    def normalize(*arguments, **options):
        return target.get(rpp3d.normalize(target.put(x), *arguments, **options))

    assert not normalize()[1:].any()
    np.testing.assert_allclose(normalize([1, 2, 3], 4), (x - column([1, 2, 3])) / 4, atol=1e-6)
    np.testing.assert_allclose(normalize(mean=1)[0], (x[0] - 1) / x[0].std(), atol=1e-5)
    np.testing.assert_allclose(normalize(std=2)[0], (x[0] - x[0].mean()) / 2, atol=1e-5)
    expected = np.zeros_like(x)
    expected[0, 2:] = formulas.normalize(x[0, 2:])
    np.testing.assert_allclose(normalize(nonzero=True), expected, atol=1e-5)


@given(st.floats(0.1, 5), st.booleans(), st.booleans(), st.integers(2, 300))
def test_gamma(exponent, keep_stats, invert, width):
    x = np.random.default_rng(width).normal(0, 1, (2, 2, 3, width)).astype("f4")
    got = rpp3d.gamma(x, exponent, keep_stats=keep_stats, invert=invert)
    np.testing.assert_allclose(got, formulas.gamma(x, exponent, keep_stats, invert), atol=2e-5)


def test_gamma_keeps_the_statistics_of_negative_and_constant_data(target):
    x = np.array([[-1, 0, 3], [2, 2, 2]], "f4").reshape(2, 1, 1, 3)
    got = target.get(rpp3d.gamma(target.put(x), 0.7, keep_stats=True))
    np.testing.assert_allclose([got[0].mean(), got[0].std()], [x[0].mean(), x[0].std()], 1e-6)
    assert_same_bits(got[1], x[1])


@pytest.mark.parametrize("name", ["log", "log1p"])
@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_logarithms_of_any_float(target, name, dtype):
    special = np.array([0, -0.0, -1, -2, 1, np.inf, -np.inf, np.nan, 1e-45, 1e-20, -0.999], dtype)
    x = np.concatenate([special, noise(5000, dtype), np.linspace(0.5, 2, 999, dtype=dtype)])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(float))
    got = target.get(getattr(rpp3d, name)(target.put(x.reshape(1, 1, -1))))
    np.testing.assert_allclose(got.ravel(), expected, 5 * np.finfo(dtype).eps)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("where", [0, 700, -1])
def test_a_value_that_is_not_finite(target, bad, where):
    x = np.random.default_rng(0).normal(0, 1, (2, 1, 1, 999)).astype("f4")
    x[0, 0, 0, where] = bad
    given = target.put(x)
    for result in rpp3d.normalize(given), rpp3d.contrast(given, 1.5), rpp3d.gamma(given, 1.5):
        got = target.get(result)
        assert np.isnan(got[0]).all() and np.isfinite(got[1]).all()
    np.testing.assert_array_equal(target.get(rpp3d.clip(given, -1, 1)), x.clip(-1, 1))
    np.testing.assert_array_equal(target.get(rpp3d.scale_shift(given, 2)), 2 * x)
    assert (np.isfinite(target.get(rpp3d.gaussian_noise(given, 1, seed=0))) == np.isfinite(x)).all()


def test_noise_is_normal_and_independent(target):
    zeros = target.put(np.zeros((3, 3, 32, 32, 32), "f4"))
    z, other = (target.get(rpp3d.gaussian_noise(zeros, 1, seed=seed)) for seed in (0, 1))
    assert scipy.stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    assert scipy.stats.normaltest(z.ravel()).pvalue > 1e-3
    assert (
        scipy.stats.binomtest(
            int((abs(z) > 3.5).sum()), z.size, 2 * scipy.stats.norm.sf(3.5)
        ).pvalue
        > 1e-3
    )
    neighbours = [np.roll(z, 1, axis) for axis in range(5)] + [other, np.roll(other, 1, 0)]
    for neighbour in neighbours:
        for power in (1, 2):
            assert (
                abs(np.corrcoef(z.ravel() ** power, neighbour.ravel() ** power)[0, 1])
                < 4 / z.size**0.5
            )


def test_parameters_by_sample_and_by_channel_are_never_confused():
    x = np.ones((2, 2, 1, 1, 1), "f4")
    assert rpp3d.scale_shift(x, [[2], [3]]).ravel().tolist() == [2, 2, 3, 3]
    assert rpp3d.scale_shift(x, [[2, 3]]).ravel().tolist() == [2, 3, 2, 3]
    assert rpp3d.scale_shift(x[0], [2, 3]).ravel().tolist() == [2, 3]
    with pytest.raises(ValueError, match=r"\(2, 1\) by sample, \(1, 2\) by channel"):
        rpp3d.scale_shift(x, [2, 3])
