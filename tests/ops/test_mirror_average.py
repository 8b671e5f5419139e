import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rpp3d

from support import needs
from support.contract import Contract, Op
from support.data import assert_same_bits, in_layout, noise

SWAP = {"W": [(0, 1)]}


def reference(fn, sample, axes="DHW", swaps=None):
    answers = []
    for count in range(len(axes) + 1):
        for mirror in itertools.combinations(axes, count):
            numbers = ["DHW".index(letter) - 3 for letter in mirror]
            answer = np.flip(fn(np.flip(sample, numbers)), numbers).astype("f8")
            for letter in mirror:
                for pair in (swaps or {}).get(letter, ()):
                    answer[list(pair)] = answer[list(pair[::-1])]
            answers.append(answer)
    return np.mean(answers, axis=0).astype("f4")


def model(sample):
    """Unlike itself in any mirror, with other channels and another size."""
    sums = sample.cumsum(-1).cumsum(-2).cumsum(-3)[..., 1:].astype("f4")
    return np.stack([sums[0] * k + sums[-1] for k in range(5)])


def corners(x, rows, layout="NCDHW", **options):
    """The model drops the last voxel of each axis."""

    def fn(mirrored):
        size = np.array([s.shape for s in mirrored] if type(x) is list else mirrored.shape[1:])
        size = size[..., 1:] if layout == "NCDHW" else size[..., :3]
        return rpp3d.flip(mirrored, "", roi=rpp3d.ROI(0, size - 1), layout=layout)

    return rpp3d.mirror_average(fn, x, swap_channels=SWAP, layout=layout, **options)


class TestContract(Contract):
    OPS = (
        Op(
            "mirror_average",
            corners,
            lambda sample, n: reference(lambda s: s[:, :-1, :-1, :-1], sample, swaps=SWAP),
            lambda x, **options: corners(x, None, axes="WW", **options),
            tolerance=1e-6,
        ),
    )


@settings(max_examples=15)
@given(
    axes=st.sampled_from(["", "D", "W", "HW", "DHW"]),
    swaps=st.sampled_from([None, {"W": [(1, 2)]}, {"D": [(4, 0)], "W": [(1, 3)], "H": []}]),
    shape=st.tuples(st.integers(1, 4), st.integers(1, 5), st.integers(2, 40)),
)
def test_a_model_with_other_channels(target, layout, axes, swaps, shape):
    x, calls = noise((3, 2, *shape), "u1").astype("f4"), []

    def fn(mirrored):
        calls.append(type(mirrored))
        host = target.get(mirrored)
        host = np.moveaxis(host, -1, 1) if layout == "NDHWC" else host
        return target.put(in_layout(np.stack([model(sample) for sample in host]), layout))

    batch = target.put(in_layout(x, layout))
    got = rpp3d.mirror_average(fn, batch, axes, swap_channels=swaps, layout=layout)
    expected = np.stack([reference(model, sample, axes, swaps) for sample in x])
    assert_same_bits(target.get(got), in_layout(expected, layout))
    assert calls == [type(batch)] * 2 ** len(axes)


@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_the_mean_is_float32(target, dtype):
    x = noise((3, 4, 300), "u1").astype(dtype)
    got = rpp3d.mirror_average(lambda x: x, target.put(x), (0, -1))
    assert_same_bits(target.get(got), x.astype("f4"))


def test_fn_may_work_in_place_and_return_out():
    x, out = np.ones((2, 2, 2), "f4"), np.zeros((2, 2, 2), "f4")
    rpp3d.mirror_average(lambda m: np.multiply(np.add(m, 1, out=m), 3, out=out), x, out=out)
    assert (x == 1).all()
    assert (out == 6).all()


def shrinking():
    sizes = itertools.count(4, -1)
    return lambda x: x[..., : next(sizes)]


@pytest.mark.parametrize(
    ("fn", "options", "words"),
    [
        (3, {}, "fn is a int"),
        (lambda x: None, {}, r"fn\(x\) is a NoneType"),
        (lambda x: (x, x), {}, r"fn\(x\) is a tuple.*model\(x\)\[0\]"),
        (lambda x: x[:, 0], {}, "5-D batch of 2"),
        (shrinking(), {}, "must agree"),
        (abs, {"axes": np.ones((2, 3), bool)}, "a row for each sample"),
        (abs, {"swap_channels": [(0, 1)]}, "mapping"),
        (abs, {"swap_channels": {"X": [(0, 1)]}}, "key 'X'"),
        (abs, {"swap_channels": {"W": (0, 1)}}, "expected pairs"),
        (abs, {"swap_channels": {"W": [(0, 1), (1, 2)]}}, "at most once"),
        (abs, {"swap_channels": {"W": [(0, 3)]}}, "channel 3, and fn.x. has 3"),
    ],
)
def test_bad_arguments_leave_out_alone(fn, options, words):
    out = np.zeros((2, 3, 4, 4, 4), "f4")
    with pytest.raises(rpp3d.Error, match=words):
        rpp3d.mirror_average(fn, np.ones_like(out), out=out, **options)
    assert not out.any()


def test_a_model_that_records_gradients_is_told_how_to_stop():
    torch = needs.module("torch")
    with pytest.raises(rpp3d.Error, match=r"under torch\.no_grad"):
        rpp3d.mirror_average(torch.nn.Conv3d(3, 1, 1), torch.ones(2, 3, 4, 4, 4))
