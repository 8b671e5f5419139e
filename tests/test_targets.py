"""The targets themselves. One that this machine lacks shows here as a skip, with the reason."""

import numpy as np
import pytest

import rpp3d

from support import targets


@pytest.mark.parametrize("name", targets.MAKERS)
def test_an_array_comes_back_as_it_went(name):
    target, x = targets.open_target(name), np.arange(24, dtype="f4").reshape(2, 3, 4)
    assert np.array_equal(target.get(target.put(x)), x)


@pytest.mark.parametrize("index", [1, np.s_[None, 0], np.s_[..., 1::2], np.s_[1, None, :2]])
def test_the_stand_in_indexes_as_numpy_does(index):
    target, x = targets.open_target("hip-standin"), np.arange(96, dtype="f4").reshape(2, 3, 4, 4)
    assert np.array_equal(target.get(rpp3d.flip(target.put(x)[index], "W")), x[index][..., ::-1])
