"""JAX arrays, and those of a library that rpp3d knows only through DLPack."""

import functools
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rpp3d
from rpp3d import transforms as T
from rpp3d.errors import ArgumentError, ArgumentTypeError

from support import needs, targets

X = np.random.default_rng(0).random((2, 2, 5, 6, 7), np.float32)


@pytest.fixture(params=["cpu", "gpu"], ids=["jax-cpu", "jax-beside-cupy"])
def put(request, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if request.param == "gpu":
        targets.open_target("cupy")
    jax = needs.module("jax")
    return functools.partial(jax.device_put, device=jax.devices(request.param)[0])


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return needs.module("jax")


def check(got, like, expected):
    assert type(got) is type(like) and got.devices() == like.devices()
    np.testing.assert_array_equal(np.asarray(got), expected, strict=True)


def test_ops_give_jax_arrays_and_leave_their_input(put):
    x = put(X)
    first, second = rpp3d.flip(x, "W"), rpp3d.flip(x, "D")
    check(first, x, X[..., ::-1])
    check(second, x, X[:, :, ::-1])
    check(rpp3d.flip([x[0], x[1, :, :3]], "W")[1], x, X[1, :, :3, :, ::-1])
    check(rpp3d.select(x, "H", 2), x, X[:, :, :, 2])
    check(rpp3d.flip(x[:0], "W"), x, X[:0])
    voxel = X[:, :, :1, :1, :1]
    check(rpp3d.pad(put(voxel), 0, 1), x, np.pad(voxel, [(0, 0)] * 2 + [(0, 1)] * 3))
    check(x, x, X)


@pytest.mark.parametrize("dtype", [np.dtype(bool), targets.BFLOAT16, np.dtype("f8")], ids=str)
def test_dtypes_are_kept_without_64_bit_mode(jax, put, dtype):
    data = (X * (X > 0.5)).astype(dtype)
    with jax.enable_x64(True):
        x = put(data)
    check(rpp3d.flip(x, "W"), x, data[..., ::-1])


def test_jax_work_before_and_after_is_in_order(jax, put):
    data = np.arange(4096 * 256, dtype="f4").reshape(4096, 1, 4, 8, 8)
    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 50, lambda _, v: v[::-1] + 1, x))
    flags = np.ones((len(data), 3), bool)  # too many for a kernel's arguments
    for _ in range(3):
        got = rpp3d.flip(slow(put(data)), flags) + 1
        check(got, got, data[:, :, ::-1, ::-1, ::-1] + 51)


@pytest.mark.parametrize("index", [np.s_[:], np.s_[0]], ids=["batch", "sample"])
def test_a_pipeline_indexes_and_writes_in_place_only_its_own_arrays(put, index):
    image, label = X[index], (X[:, 0] * 3).astype("i4")[index] - 1
    steps = [T.RandomFlip("W", p=1), T.MaskImage(), T.RemapLabels({-1: 0})]
    batch = {"image": put(image), "label": put(label)}
    out = rpp3d.Pipeline(steps)(batch)
    masked = np.where(np.expand_dims(label, -4) < 0, np.float32(0), image)
    check(out["image"], batch["image"], masked[..., ::-1])
    check(out["label"], batch["image"], label.clip(0)[..., ::-1])
    check(batch["image"], batch["image"], image)
    check(batch["label"], batch["image"], label)


def test_what_jax_cannot_do_is_refused(jax):
    x = jax.numpy.asarray(X)
    with pytest.raises(ArgumentError, match="out is a JAX array, which is immutable"):
        rpp3d.flip(x, "W", out=x + 1)
    for transform in (jax.jit, jax.vmap):
        with pytest.raises(ArgumentTypeError, match=r"x is a JAX tracer.*outside jit"):
            transform(lambda v: rpp3d.flip(v, "W"))(x)
    with pytest.raises(ArgumentTypeError, match="outside jit"):
        jax.jit(lambda: rpp3d.flip(x, "W"))()
    with pytest.raises(ArgumentTypeError, match="complex64"):
        rpp3d.flip(x.astype("complex64"), "W")
    x.delete()
    with pytest.raises(ArgumentError, match="deleted"):
        rpp3d.flip(x, "W")


class Bare:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Other(Bare):
    device = "host"

    def __array_namespace__(self):
        return OTHER


OTHER = types.ModuleType("other")
OTHER.float32, OTHER.uint8 = np.float32, np.uint8
OTHER.empty = lambda shape, dtype, device: Other(np.empty(shape, dtype))
OTHER.permute_dims = lambda x, order: Other(x.array.transpose(order))


@settings(max_examples=8)
@given(st.sampled_from([1, -1, 2]), st.integers(0, 2), st.booleans())
def test_another_library_is_read_with_its_strides(step, start, channels_last):
    data = np.moveaxis(np.moveaxis(X, 1, -1).copy(), -1, 1) if channels_last else X
    view = data[:, :, start:, ::step]
    np.testing.assert_array_equal(rpp3d.flip(Other(view), "W").array, view[..., ::-1])


def test_another_library_takes_out_unless_it_is_read_only():
    if np.lib.NumpyVersion(np.__version__) < "2.1.0":
        pytest.skip("NumPy has DLPack 1.0 from 2.1")
    out = Other(np.empty_like(X))
    assert rpp3d.flip(Other(X), "W", out=out) is out
    np.testing.assert_array_equal(out.array, X[..., ::-1])
    out.array.flags.writeable = False
    with pytest.raises(ArgumentError, match="out is read-only"):
        rpp3d.flip(Other(X), "W", out=out)
    with pytest.raises(ArgumentTypeError, match=r"from_dlpack\(x\)"):
        rpp3d.flip(Bare(X), "W")
