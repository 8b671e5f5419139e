import numpy as np
import pytest

import rpp3d
from rpp3d import ROI

from support import needs

X = np.ones((2, 3, 4, 5, 6), "f4")


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"axes": "X"}, ValueError, "letters D, H, W"),
        ({"axes": "WW"}, ValueError, "at most once"),
        ({"axes": None}, TypeError, "axes is None"),
        ({"axes": 1}, ValueError, r"which is C.*\(2, 3, 4\)"),
        ({"axes": (0, 1, 1)}, ValueError, "flags must be booleans"),
        ({"axes": (4, -1)}, ValueError, "repeats"),
        ({"axes": 5}, IndexError, "out of range"),
        ({"axes": 2.0}, TypeError, "axis numbers"),
        ({"axes": [True, False]}, ValueError, "expected three"),
        ({"axes": np.ones((3, 3), bool)}, ValueError, r"\(2, 3\) with a row"),
        ({"axes": [[0, 2, 0]] * 2}, ValueError, "only 0 and 1"),
        ({"axes": [[0, 1], [0]]}, ValueError, "not a regular array"),
        ({"launch": "all"}, ValueError, "per_sample"),
        ({"layout": "NCHW"}, ValueError, "NDHWC"),
        ({"layout": ["NCDHW"]}, ValueError, "NDHWC"),
        ({"roi": (0, 0, 0, 1, 1, 1)}, TypeError, "rpp3d.ROI"),
        ({"roi": ROI([(0, 0, 0), (0, 1, 0)], (4, 5, 6))}, ValueError, "sample 1 along H"),
        ({"roi": ROI([(0, 0, 0)] * 3, 1)}, ValueError, "a row for each sample"),
        ({"x": X[0, 0, 0]}, ValueError, "expected a batch"),
        ({"x": X.astype("c8")}, TypeError, "complex64"),
        ({"x": X.astype(object)}, TypeError, "object"),
        ({"x": "scan.nii"}, TypeError, "x is a str"),
        ({"x": np.ma.masked_array(X)}, TypeError, "mask"),
        ({"x": [X[0], X[0].astype("f8")]}, TypeError, r"x\[1\] is a 4-D float64"),
        ({"x": [X[0], X[0, 0]]}, ValueError, r"x\[1\] is a 3-D"),
        ({"x": [X]}, ValueError, r"x\[0\] has shape"),
        ({"x": list(X)}, ValueError, "out must be a list of 2"),
        ({"x": X[:1]}, ValueError, r"expected \(1, 3, 4, 5, 6\)"),
        ({"x": X[..., :5]}, ValueError, r"expected \(2, 3, 4, 5, 5\)"),
        ({"x": X.astype("i4")}, TypeError, "out has dtype float32"),
        ({"x": X.astype(">f4")}, TypeError, "big-endian"),
        ({"x": np.broadcast_to(X[0, 0, 0, 0, 0], (1, 1, 2**30))}, ValueError, "the limit"),
        ({"x": np.broadcast_to(X[:1], (2**24 + 1, 3, 4, 5, 6))}, ValueError, "the limit"),
    ],
)
def test_refused_before_any_write(options, kind, message):
    out = np.zeros_like(X)
    with pytest.raises(kind, match=message) as caught:
        rpp3d.flip(**{"x": X, "axes": "W", "out": out} | options)
    assert isinstance(caught.value, rpp3d.Error)
    assert not out.any()


def test_outputs_that_cannot_be_written():
    frozen, sample = np.zeros_like(X), np.zeros_like(X[0])
    frozen.flags.writeable = False
    folded = np.lib.stride_tricks.as_strided(sample, X.shape, (0, *sample.strides))
    for x, out, message in [
        (X, frozen, "read-only"),
        (X, folded, "one address"),
        (list(X), [sample, sample], "share memory"),
    ]:
        with pytest.raises(rpp3d.Error, match=message):
            rpp3d.flip(x, "W", out=out)
    with pytest.raises(ValueError, match="or larger"):
        rpp3d.flip(X, "W", roi=ROI(0, 3), out=np.zeros((2, 3, 3, 2, 3), "f4"))
    assert not sample.any()


def test_tensors_that_cannot_be_used():
    torch = needs.module("torch")
    x = torch.ones(2, 3, 4)
    for bad, out, message in [
        (x.clone().requires_grad_(), None, "requires grad"),
        (x, x.clone().requires_grad_(), "out requires grad"),
        (x.to("meta"), None, "on meta"),
        (x.to_sparse(), None, "strided"),
        (x, x.numpy().copy(), "must be a PyTorch array"),
    ]:
        with pytest.raises(rpp3d.Error, match=message):
            rpp3d.flip(bad, "W", out=out)


def test_autograd_notices_a_write_to_a_tensor_it_saved():
    torch = needs.module("torch")
    saved = torch.rand(2, 3, 4)
    loss = (torch.ones(2, 3, 4, requires_grad=True) * saved).sum()
    rpp3d.flip(torch.rand(2, 3, 4), "W", out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()
