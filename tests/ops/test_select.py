import numpy as np
import pytest

import rpp3d

from support.contract import Contract, Op
from support.data import arranged, assert_same_bits, in_layout, noise

INDEX = np.array([4, -5, 2])
X = noise((3, 5, 4, 6, 7), "f4")


class TestContract(Contract):
    OPS = (
        Op(
            "select",
            lambda x, rows, **k: rpp3d.select(x, "H", INDEX[rows], **k),
            lambda s, n: s[:, :, INDEX[n]],
            lambda x, **k: rpp3d.select(x, "H", [0, 6, 0], **k),
            arrange=lambda x, layout: np.moveaxis(x, 1, -1) if layout == "NDHWC" else x,
        ),
        Op(
            "select-keepdims",
            lambda x, rows, **k: rpp3d.select(x, "C", -1, keepdims=True, **k),
            lambda s, n: s[-1:],
            lambda x, **k: rpp3d.select(x, "C", -3, keepdims=True, **k),
        ),
    )


def pack(x):
    x = np.pad(x, [(0, 0), (0, -x.shape[1] % 4), (0, 0), (0, 0), (0, 0)])
    return np.moveaxis(x.reshape(len(x), -1, 4, *x.shape[2:]), 2, -1).copy()


@pytest.mark.parametrize("rank", [3, 4, 5])
def test_every_axis_is_numpys_take(target, layout, rank):
    x = in_layout(X, layout)[(0,) * (5 - rank)]
    for axis in range(-rank, rank):
        index = -1 if axis < 0 else 1
        for keepdims in (False, True):
            got = rpp3d.select(target.put(x), axis, index, keepdims=keepdims, layout=layout)
            assert_same_bits(target.get(got), x.take([index] if keepdims else index, axis))


@pytest.mark.parametrize("axis", "NCDHW")
def test_packed_channels(target, axis):
    number, x = "NCDHW".index(axis), target.put(pack(X))
    each = [2, 2, 2] if axis == "N" else [4, 0, 3] if axis == "C" else [-1, 0, 2]
    if axis == "N":
        index, kept = 2, X[2:]
    else:
        index, kept = (
            each,
            np.stack([s.take([i], number - 1) for s, i in zip(X, each, strict=True)]),
        )
    got = rpp3d.select(x, axis, index, keepdims=True, layout="NC4DHW4")
    assert_same_bits(target.get(got), pack(kept))
    dropped = kept[:, 0] if axis == "C" else pack(kept).squeeze(number)
    out = target.put(np.zeros_like(dropped))
    rpp3d.select(x, number - 5, index, layout="NC4DHW4", out=out)
    assert_same_bits(target.get(out), dropped)


def test_packed_samples_and_lists():
    assert_same_bits(rpp3d.select(pack(X)[1], "C", 4, layout="NC4DHW4"), X[1, 4])
    got = rpp3d.select([pack(X)[0], pack(X[..., :3])[1]], "C", [1, 4], layout="NC4DHW4")
    assert_same_bits(got, [X[0, 1], X[1, 4, ..., :3]])


def test_a_negative_index_counts_from_each_samples_own_end():
    x = [X[0], X[1, :, :2]]
    assert_same_bits(rpp3d.select(x, "d", -1), [x[0][:, 3], x[1][:, 1]])


def test_keepdims_keeps_channels_last_in_memory():
    got = rpp3d.select(arranged(X, "channels-last"), "D", 1, keepdims=True)
    assert_same_bits(got, X[:, :, 1:2])
    assert got.strides[1] == got.itemsize


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((X, "D", 4), IndexError, r"index 4 .*axis D of size 4.*\(3, 5, 4, 6, 7\)"),
        ((X, -1, [0, -8, 0]), IndexError, "index -8 of sample 1 .*axis W"),
        ((X, 0, 2**70), IndexError, f"index {2**70} "),
        ((X, 0, np.uint64(2**64 - 1)), IndexError, f"index {2**64 - 1} "),
        (([X[0], X[0, :, :2]], "D", 2), IndexError, r"of sample 1 .*\(5, 2, 6, 7\)"),
        ((X, 5, 0), IndexError, r"axis 5 .*\(3, 5, 4, 6, 7\)"),
        ((X[0], "N", 0), ValueError, "has the axes C, D, H, W"),
        ((X, "DH", 0), ValueError, "axis is 'DH'"),
        ((X, "N", [0, 1, 2]), ValueError, "expected an integer$"),
        ((X, "D", [0, 1]), ValueError, r"or \(3,\) with one for each sample"),
        ((X, "D", 1.0), TypeError, "index must hold integers"),
        ((X, "D", True), TypeError, "index must hold integers"),
        ((X, None, 0), TypeError, "axis must be an integer"),
    ],
)
def test_errors(arguments, error, message):
    with pytest.raises(error, match=message) as caught:
        rpp3d.select(*arguments)
    assert isinstance(caught.value, rpp3d.Error)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layout": "NC4DHW4"}, "layout NC4DHW4 needs"),
        ({"out": np.zeros((3, 5, 1, 6, 7), "f4")}, r"expected \(3, 5, 6, 7\)"),
        ({"out": np.zeros((3, 5, 6, 7), "i4")}, "out has dtype int32"),
        ({"out": []}, "out must be one array"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(rpp3d.Error, match=message):
        rpp3d.select(X, "D", 0, **options)
