import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import rpp3d
from rpp3d import Window

from support import needs
from support.contract import Contract, Op
from support.data import assert_same_bits, guarded, in_layout, noise
from support.targets import DTYPES

ODD = Window((2, 3, 3), (1, 2, 2), (1, 0, 1), ceil_mode=True)


def by_torch(name, x, window):
    torch = needs.module("torch")
    options = {"dilation": window.dilation} if name == "max_pool" else {}
    pool = getattr(torch.nn.functional, f"{name}3d")
    arguments = window.size, window.stride, window.padding
    return pool(torch.tensor(x), *arguments, ceil_mode=window.ceil_mode, **options).numpy()


def normal(shape):
    return np.random.default_rng(0).normal(size=shape).astype("f4")


def check(target, name, x, window, layout="NCDHW"):
    got = target.get(getattr(rpp3d, name)(target.put(in_layout(x, layout)), window, layout=layout))
    expected = in_layout(by_torch(name, x, window), layout)
    np.testing.assert_allclose(got, expected, 0, 1e-6 * (name == "avg_pool"), strict=True)


def pool_op(name):
    return Op(
        name,
        lambda x, rows, **options: getattr(rpp3d, name)(x, ODD, **options),
        lambda sample, n: by_torch(name, sample, ODD),
        lambda x, **options: getattr(rpp3d, name)(x, Window(7), **options),
        tolerance=1e-6,
    )


class TestContract(Contract):
    OPS = (pool_op("avg_pool"), pool_op("max_pool"))


@pytest.mark.parametrize("name", ["avg_pool", "max_pool"])
@given(data=st.data())
def test_any_window_equals_torch(target, name, data):
    def each(low, high):
        return np.array([data.draw(st.integers(low, int(n))) for n in np.broadcast_to(high, 3)])

    size = each(1, 4)
    dilation = each(1, 3 if name == "max_pool" else 1)
    window = Window(size, each(1, 4), each(0, size // 2), dilation, data.draw(st.booleans()))
    shape = (size - 1) * dilation + 1 + each(0, 6)
    if name == "max_pool":  # torch's mean refuses a volume that needs its padding to fit
        shape -= window.padding
    assume(shape.min() > 0)
    check(target, name, normal((2, 2, *shape)), window)


@pytest.mark.parametrize("name", ["avg_pool", "max_pool"])
@pytest.mark.parametrize(
    "window",
    [Window(2), Window(2, ceil_mode=True), Window(3, 2, 1), Window((3, 1, 2), padding=(1, 0, 0))],
)
def test_common_windows_with_nan_and_infinity(target, layout, name, window):
    x = normal((2, 4, 5, 7, 16))
    x.flat[::97], x.flat[1::89], x.flat[2::83] = np.nan, np.inf, -np.inf
    x[0, 0] = -np.inf
    check(target, name, x, window, layout)


@pytest.mark.parametrize(("layout", "channels"), [("NCDHW", 1), ("NDHWC", 3)])
def test_long_rows_and_many_blocks(target, layout, channels):
    check(target, "avg_pool", normal((2, channels, 6, 12, 600)), ODD, layout)


def test_the_mean_does_not_depend_on_alignment_or_layout(target):
    x = normal((2, 4, 4, 6, 16))
    expected = in_layout(target.get(rpp3d.avg_pool(target.put(x), Window(2))), "NDHWC")
    got = rpp3d.avg_pool(target.put(in_layout(x, "NDHWC")), Window(2), layout="NDHWC")
    assert_same_bits(target.get(got), expected)
    for skew in (4, 1):
        (source, skewed), (whole, out) = (
            guarded(s, "f4", skew) for s in (x.shape, (2, 4, 2, 3, 8))
        )
        skewed[...] = x
        buffer, view = target.window(whole, out)
        rpp3d.avg_pool(target.window(source, skewed)[1], Window(2), out=view)
        out[...] = np.moveaxis(expected, -1, 1)
        assert_same_bits(target.download(buffer), whole)


@pytest.mark.parametrize("dtype", [*DTYPES, np.dtype(">i2")], ids=str)
def test_the_maximum_is_exact(target, dtype):
    x = noise((1, 4, 16), dtype)
    with np.errstate(invalid="ignore"):
        x[x != x] = 0
    if dtype.kind == "i":
        x[0, :2] = np.iinfo(dtype).min
    got = rpp3d.max_pool(target.put(x), Window(2, padding=(1, 0, 0)))
    assert_same_bits(target.get(got), x.reshape(1, 2, 2, 8, 2).max(axis=(2, 4)).astype(dtype))


@pytest.mark.parametrize(
    ("given", "wanted"), [("u1", None), ("f2", None), ("f8", None), ("?", "f4"), ("i2", "i1")]
)
def test_the_dtype_of_the_mean(target, given, wanted):
    x = (noise((4, 8, 16), "u1") * (1 + 2.0**-30)).astype(given)
    mean = x.astype("f8").reshape(2, 2, 4, 2, 8, 2).mean(axis=(1, 3, 5))
    dtype = np.dtype(wanted or given)
    if dtype.kind != "f":
        mean = np.rint(mean).clip(max=np.iinfo(dtype).max)
    got = rpp3d.avg_pool(target.put(x), Window(2), dtype=wanted)
    assert_same_bits(target.get(got), mean.astype(dtype))


def test_a_dilated_mean_counts_taps_within_the_padding(target):
    x = np.arange(1, 7, dtype="f4").reshape(1, 1, 6)
    window = Window((1, 1, 3), 2, (0, 0, 1), 2, ceil_mode=True)
    assert target.get(rpp3d.avg_pool(target.put(x), window)).tolist() == [[[2, 4, 5]]]


def test_a_window_of_padding_alone(target):
    check(target, "max_pool", normal((1, 2, 2, 2)), Window((1, 1, 2), 1, (0, 0, 1), 3))


def test_a_long_list(target):
    x = [normal((2, 3, 3, 3 + n)) for n in range(30)]
    for got, sample in zip(target.get(rpp3d.max_pool(target.put(x), ODD)), x, strict=True):
        assert_same_bits(got, by_torch("max_pool", sample, ODD))


@pytest.mark.large
def test_offsets_beyond_32_bits(target):
    x = noise((2, 4, 16), "u1")
    far = target.view(target.allocate(2**32 + 256), 0, x.shape, (2**32 + 64, 16, 1), x.dtype)
    rpp3d.max_pool(target.put(x), Window(1), out=far)
    expected = x.reshape(1, 2, 2, 2, 8, 2).max(axis=(1, 3, 5))
    assert_same_bits(target.get(rpp3d.max_pool(far, Window(2))), expected)


@pytest.mark.parametrize(
    ("x", "window", "words"),
    [
        (np.zeros((4, 4, 4)), 2, "rpp3d.Window"),
        (np.zeros((4, 4, 4)), Window(3, padding=2), "at most half"),
        (np.zeros((4, 4, 4), bool), Window(2), "dtype='float32'"),
        (np.zeros((4, 0, 4)), Window(2, padding=1), "0 voxels along H"),
        ([np.zeros((4, 4, 4)), np.zeros((4, 4, 1))], Window(2), r"x\[1\] has 1 voxels along W"),
    ],
)
def test_bad_arguments(x, window, words):
    with pytest.raises(rpp3d.Error, match=words):
        rpp3d.avg_pool(x, window)
