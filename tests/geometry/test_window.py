import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rpp3d
from rpp3d import Window

from support import needs

SWEEP = list(itertools.product(range(1, 9), range(1, 5), range(1, 5), range(3), range(1, 4)))


def along(axis, value, rest):
    return tuple(value if k == axis else rest for k in range(3))


def agree(ours, theirs):
    try:
        expected = tuple(theirs().shape[2:])
    except RuntimeError:
        expected = (0,)
    if min(expected) > 0:
        assert ours() == expected
    else:
        with pytest.raises(rpp3d.Error):
            ours()


@pytest.mark.parametrize("peer", ["floor", "ceil", "convolution", "transposed"])
def test_shapes_equal_torch(peer):
    torch = needs.module("torch")
    functional = torch.nn.functional

    def check(axis, extent, size, stride, padding, dilation):
        shape, extra = along(axis, extent, 2), along(axis, extent % stride, 0)
        steps = along(axis, stride, 1), along(axis, padding, 0), along(axis, dilation, 1)
        window = Window(along(axis, size, 1), *steps, peer == "ceil")
        x, weight = torch.zeros(1, 1, *shape), torch.zeros(1, 1, *window.size)
        if peer == "transposed":
            agree(
                lambda: window.transposed_shape(shape, extra),
                lambda: functional.conv_transpose3d(
                    x, weight, None, *steps[:2], extra, 1, steps[2]
                ),
            )
        elif peer == "convolution":
            agree(
                lambda: window.output_shape(shape),
                lambda: functional.conv3d(x, weight, None, *steps),
            )
        elif padding <= size // 2:
            agree(
                lambda: window.output_shape(shape),
                lambda: functional.max_pool3d(x, window.size, *steps, window.ceil_mode),
            )

    for index, case in enumerate(SWEEP):
        check(index // 3 % 3, *case)


def test_division_floors():
    with pytest.raises(ValueError, match="2 voxels along D"):
        Window(3, 2).output_shape((2, 9, 9))


def test_a_window_is_a_value():
    window = Window(np.array([2, 3, 4]), padding=1)
    assert window.stride == window.size == (2, 3, 4)
    assert {window} == {Window((2, 3, 4), (2, 3, 4), (1, 1, 1)), pickle.loads(pickle.dumps(window))}


def test_starts():
    expected = [[0, h, w] for h in (0, 2) for w in (0, 2, 4, 5)]
    assert Window(4, 2).starts((3, 6, 9)).tolist() == expected
    assert Window((1, 1, 4), padding=(0, 0, 1)).starts((1, 1, 8))[:, 2].tolist() == [-1, 3, 5]


@given(st.data(), st.tuples(*[st.integers(1, 20)] * 3), st.tuples(*[st.integers(1, 8)] * 3))
def test_starts_cover_the_volume(data, shape, size):
    starts = Window(size, [data.draw(st.integers(1, n)) for n in size]).starts(shape)
    covered = np.zeros(shape, bool)
    for start in starts:
        covered[tuple(map(slice, start, start + size))] = True
    assert covered.all()
    assert len(np.unique(starts, axis=0)) == len(starts)
    assert starts.min() == 0
    assert (starts[-1] + size == np.maximum(shape, size)).all()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Window(0), "size holds 0"),
        (lambda: Window(2.5), "size must hold integers"),
        (lambda: Window((2, 2)), "three for D, H and W"),
        (lambda: Window(2, 0), "stride holds 0"),
        (lambda: Window(2, padding=-1), "padding holds -1"),
        (lambda: Window(2, dilation=0), "dilation holds 0"),
        (lambda: Window(2, ceil_mode="no"), "ceil_mode"),
        (lambda: Window(2).output_shape((1, 4, 4, 4)), "shape is"),
        (lambda: Window(2).transposed_shape(4, -1), "output_padding"),
        (lambda: Window(2, 3).starts(9), "cannot cover"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(rpp3d.Error, match=words):
        call()
