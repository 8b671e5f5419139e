"""Arrays that only look as if they had values. Reading or writing one would end the process."""

import ctypes
import mmap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rpp3d
from rpp3d import transforms as T
from rpp3d.arrays import dlpack

from support import needs, targets

SHAPE = (2, 1, 3, 4, 5)
X = np.arange(120, dtype=np.float32).reshape(SHAPE)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture
def torch():
    return needs.module("torch")


def fake(torch):
    with needs.module("torch._subclasses").FakeTensorMode():
        return torch.ones(3, *SHAPE)[1]


def shrunk(torch, size):
    whole = torch.ones(2, *SHAPE)
    view = whole[1]
    whole.untyped_storage().resize_(size)
    return view


def wrapper(torch):
    class Wrapper(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        @classmethod
        def __torch_dispatch__(cls, *arguments, **options):
            return NotImplemented

    return torch.Tensor._make_wrapper_subclass(Wrapper, SHAPE, (60, 60, 20, 5, 1), 64)


TENSORS = {
    "fake": (fake, "FakeTensor with no memory"),
    "meta": (lambda torch: torch.ones(SHAPE, device="meta"), "on meta are not supported"),
    "freed": (lambda torch: shrunk(torch, 0), "960 bytes and its storage has 0"),
    "shrunk": (lambda torch: shrunk(torch, 956), "960 bytes and its storage has 956"),
    "wrapper": (wrapper, "Wrapper with no memory"),
    "zero": (lambda torch: torch._efficientzerotensor((2, *SHAPE))[1], "no memory"),
    "functional": (lambda torch: torch._to_functional_tensor(torch.ones(SHAPE)), "no memory"),
    "sparse": (lambda torch: torch.ones(SHAPE).to_sparse(), r"to_dense\(\)"),
    "csr": (lambda torch: torch.ones(SHAPE).to_sparse_csr(), r"to_dense\(\)"),
    "nested": (lambda torch: torch.nested.nested_tensor(list(torch.ones(SHAPE))), "unbind"),
    "jagged": (
        lambda torch: torch.nested.nested_tensor(list(torch.ones(SHAPE)), layout=torch.jagged),
        "unbind",
    ),
    "masked": (
        lambda torch: torch.masked.masked_tensor(torch.ones(SHAPE), torch.ones(SHAPE) > 0),
        "to_tensor",
    ),
    "lazy": (lambda torch: torch.nn.UninitializedBuffer(), "run its module"),
    "quantized": (
        lambda torch: torch.quantize_per_tensor(torch.ones(SHAPE), 1, 0, torch.qint8),
        "qint8",
    ),
}


def uses(good):
    """Each way in which an array reaches a kernel."""
    descriptor, roi = rpp3d.describe(good), [[0] * 4 + list(SHAPE[1:])] * 2
    return [
        lambda bad: rpp3d.flip(bad, "W"),
        lambda bad: rpp3d.flip([good[0], bad], "W"),
        lambda bad: rpp3d.flip(good, "W", out=bad),
        lambda bad: rpp3d.concat([good, bad], "W"),
        lambda bad: rpp3d.warp(good, bad),
        lambda bad: rpp3d.describe(bad),
        lambda bad: rpp3d.predict(abs, bad, 2),
        lambda bad: rpp3d.rpp.log(bad, descriptor, good, descriptor, roi),
        lambda bad: rpp3d.Pipeline([T.RandomFlip()])({"image": good, "label": bad}),
        lambda bad: rpp3d.Pipeline([T.Lambda(lambda x: bad)])(good),
        lambda bad: rpp3d.mirror_average(lambda x: bad, good, ""),
    ]


@pytest.mark.parametrize("name", TENSORS)
def test_a_tensor_without_values_is_refused_wherever_it_is_passed(torch, name):
    make, cause = TENSORS[name]
    bad = make(torch)
    for use in uses(torch.tensor(X)):
        with pytest.raises(rpp3d.Error, match=cause):
            use(bad)
    with pytest.raises(rpp3d.Error, match="shift"):
        rpp3d.scale_shift(X, 1, bad)


def test_a_pipeline_refuses_such_a_sample_too(torch):
    freed, sample = torch.tensor(X[0]), torch.tensor(X[0])
    freed.untyped_storage().resize_(0)
    for bad in (freed, (sample + 1).to_sparse_csr(), sample[0].to_sparse()):
        with pytest.raises(rpp3d.Error, match=r"freed|to_dense"):
            rpp3d.Pipeline([T.RandomFlip()])(bad)


def test_a_dtensor_is_refused_and_its_local_part_is_not(torch):
    distributed, tensors = torch.distributed, needs.module("torch.distributed.tensor")
    store = needs.module("torch.testing._internal.distributed.fake_pg").FakeStore()
    distributed.init_process_group("fake", store=store, rank=0, world_size=1)  # opens no socket
    try:
        x = tensors.DTensor.from_local(torch.tensor(X), tensors.DeviceMesh("cpu", [0]))
        with pytest.raises(rpp3d.Error, match=r"DTensor.*x\.to_local\(\)"):
            rpp3d.flip(x, "W")
        np.testing.assert_array_equal(rpp3d.flip(x.to_local(), "W"), X[..., ::-1])
    finally:
        distributed.destroy_process_group()


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 9)), min_size=3, max_size=3), st.data())
def test_a_view_is_taken_exactly_if_its_storage_holds_it(axes, data):
    torch, (shape, strides) = needs.module("torch"), zip(*axes, strict=True)
    view = torch.arange(64.0).as_strided(shape, strides, data.draw(st.integers(0, 5)))
    values = np.array(view.tolist(), np.float32)  # each is its own index
    view.untyped_storage().resize_(4 * int(values.max()) + 4)
    assert rpp3d.describe(view).dims == shape
    view.untyped_storage().resize_(4 * int(values.max()) + 3)
    with pytest.raises(rpp3d.Error, match="freed or shrunk"):
        rpp3d.describe(view)


@pytest.mark.parametrize("name", ["vmap", "functionalize", "grad", "jvp"])
def test_torch_func_is_refused(torch, name):
    x = torch.tensor(X)

    def transformed(function):
        if name == "jvp":
            return torch.func.jvp(function, (x,), (x,))
        return getattr(torch.func, name)(function)(x)

    with pytest.raises(rpp3d.Error, match=r"torch\.func"):
        transformed(lambda traced: rpp3d.flip(traced.detach()[1:], "W"))
    if name != "vmap":  # the others also wrap each new tensor
        with pytest.raises(rpp3d.Error, match=r"torch\.func"):
            transformed(lambda traced: rpp3d.flip(x, "W"))


def test_a_fake_result_for_a_real_tensor_is_refused(torch):
    x, mode = torch.tensor(X), needs.module("torch._subclasses").FakeTensorMode
    with mode(allow_non_fake_inputs=True), pytest.raises(rpp3d.Error, match="the result is not"):
        rpp3d.flip(x, "W")


def test_subclasses_and_modes_that_leave_memory_alone_still_work(torch):
    subclass = torch.tensor(X).as_subclass(type("Subclass", (torch.Tensor,), {}))
    np.testing.assert_array_equal(rpp3d.flip(subclass, "W"), X[..., ::-1])
    with needs.module("torch.utils.flop_counter").FlopCounterMode(display=False):
        flipped = rpp3d.flip(torch.tensor(X), "W")
    np.testing.assert_array_equal(flipped, X[..., ::-1])


def test_a_tensor_over_a_file_is_out_only_if_the_file_can_be_written(torch, tmp_path):
    np.save(tmp_path / "x.npy", X)
    fixed, free = (torch.from_numpy(np.load(tmp_path / "x.npy", mode)) for mode in ("r", "r+"))
    with pytest.raises(rpp3d.Error, match="out is read-only"):
        rpp3d.flip(torch.tensor(X), "W", out=fixed)
    np.testing.assert_array_equal(rpp3d.flip(torch.tensor(X), "W", out=free), X[..., ::-1])


def test_an_array_over_a_closed_map_is_refused():
    memory = mmap.mmap(-1, X.nbytes)
    views = [np.ndarray(SHAPE, X.dtype, memory)[1:]]  # in a list, which pytest would not print
    memory.close()
    with pytest.raises(rpp3d.Error, match="was closed"):
        rpp3d.describe(views[0])


def test_a_cupy_array_at_address_zero_is_refused():
    x = targets.open_target("hip-standin").put(X)
    x.data.ptr = 0
    with pytest.raises(rpp3d.Error, match="no memory"):
        rpp3d.flip(x, "W")


def test_a_dlpack_array_at_address_zero_is_refused():
    class Hollow:
        def __array_namespace__(self):
            return np

        def __dlpack__(self):
            capsule = X.__dlpack__()
            ctypes.c_void_p.from_address(dlpack._pointer(capsule, b"dltensor")).value = 0
            return capsule

    with pytest.raises(rpp3d.Error, match="no memory"):
        rpp3d.flip(Hollow(), "W")


def test_jax_values_without_plain_memory_are_refused():
    jax = needs.module("jax")
    deleted = jax.device_put(X.copy())
    deleted.delete()
    for bad, cause in [
        (deleted, "deleted or donated"),
        (jax.ShapeDtypeStruct(SHAPE, X.dtype), "ShapeDtypeStruct"),
        (jax.random.wrap_key_data(np.zeros((*SHAPE, 2), np.uint32)), "(?i)key"),
        (jax.device_put(np.zeros(SHAPE, jax.numpy.int4)), "(?i)int4|s4"),
    ]:
        with pytest.raises(rpp3d.Error, match=cause):
            rpp3d.flip(bad, "W")
    for transform in (jax.jit, jax.vmap, jax.grad, jax.make_jaxpr):
        with pytest.raises(rpp3d.Error, match="JAX tracer"):
            transform(lambda x: rpp3d.flip(x, "W"))(X)
