"""What all of RPP's calls share: signatures, status codes, and no write before an error."""

import inspect
import pickle

import numpy as np
import pytest

import rpp3d
from rpp3d import Descriptor, rpp
from rpp3d.arrays.allocator import Device
from rpp3d.backends import registry
from rpp3d.backends.gpu import checked

from support import needs, targets
from support.buffers import Buffer
from support.data import assert_same_bits

DIMS = (2, 3, 4, 5, 6)
TENSORS = ("src", "src_desc", "dst", "dst_desc")
R = {"roi": [(1, 0, 0, 5, 5, 4), (0, 1, 1, 6, 4, 2)], "roi_type": "XYZWHD"}
T = {"roi": [(0, 0, 0, 1, 3, 4, 5, 2), (1, 1, 1, 0, 2, 3, 4, 3)]}
# The arguments that follow the tensors, in RPP's order.
CALLS = {
    "flip_voxel": {"horizontal": [1, 0], "vertical": [0, 1], "depth": [1, 1], **R},
    "fused_multiply_add_scalar": {"mul": [2, 3], "add": [4, 5], **R},
    "add_scalar": {"value": [2, 3], **R},
    "subtract_scalar": {"value": [2, 3], **R},
    "multiply_scalar": {"value": [2, 3], **R},
    "gaussian_noise_voxel": {"mean": [0, 1], "std": [1, 2], "seed": 3, **R},
    "slice": {
        "anchor": [(0, 1, 1, 1)] * 2,
        "shape": [DIMS[1:]] * 2,
        "fill": 0,
        "enable_padding": True,
        **T,
    },
    "transpose": {"perm": [0, 1, 2, 3], **T},
    "normalize": {"axis_mask": 15, "mean": [1], "std": [2], "compute": 1, "scale": 1, "shift": 0}
    | T,
    "log": T,
    "log1p": T,
    "concat": {"axis": 3, "roi1": T["roi"], "roi2": T["roi"]},
}
BITWISE = [f"tensor_{name}_tensor" for name in ("and", "or", "xor")]
BINARY = [f"tensor_{name}_tensor" for name in ("add", "subtract", "multiply", "divide")] + BITWISE
CALLS |= {key: {"broadcast": True, "roi1": T["roi"], "roi2": T["roi"]} for key in BINARY}
TWO_SOURCES = ["concat", *BINARY]
VOLUME_CALLS = [name for name in CALLS if "roi_type" in CALLS[name]]
# The calls on two tensors share their code, so one stands for all.
each_call = pytest.mark.parametrize("name", [name for name in CALLS if name not in BINARY[1:]])


def call(name, src, src_desc, dst, dst_desc, /, **changes):
    first = (src, src, src_desc, src_desc) if name in TWO_SOURCES else (src, src_desc)
    return getattr(rpp, name)(*first, dst, dst_desc, **(CALLS[name] | changes))


def desc(dims=DIMS, dtype="f4", layout="NCDHW", **more):
    return Descriptor(dims, dtype, layout, **more)


def refused(status, name, match=None, **changes):
    tensors = {"src": np.ones(4096, "u1"), "src_desc": desc(), "dst": np.zeros(4096, "u1")}
    tensors["dst_desc"] = desc()
    tensors |= {key: changes.pop(key) for key in TENSORS if key in changes}
    with pytest.raises(rpp3d.Error, match=match) as caught:
        call(name, *tensors.values(), **changes)
    assert caught.value.status == pickle.loads(pickle.dumps(caught.value)).status == status
    assert not tensors["dst"].any()


def test_the_names_and_the_order_of_arguments():
    assert sorted(rpp.__all__) == sorted(CALLS)
    for name, further in CALLS.items():
        sources = ("src1", "src2", "desc1", "desc2") if name in TWO_SOURCES else TENSORS[:2]
        first = (*sources, *TENSORS[2:])
        assert tuple(inspect.signature(getattr(rpp, name)).parameters) == (*first, *further)


@each_call
def test_strided_equals_dense_and_arguments_never_change(target, name):
    x = np.random.default_rng(0).normal(size=DIMS).astype("f4")
    arrays = {k: np.array(v) for k, v in CALLS[name].items() if type(v) is list}
    dense = Buffer(target, np.zeros_like(x), "NCDHW", 0, 0)
    strided, src = Buffer(target, np.zeros_like(x), "NCDHW", 20), Buffer(target, x, "NCDHW", 4, 2)
    assert call(name, target.put(x), desc(), *dense, **arrays) is dense.array
    call(name, *src, *strided, **arrays)
    assert dense.read().any()
    strided.assert_holds(dense.read())
    src.assert_unchanged()
    for key, array in arrays.items():
        assert_same_bits(array, np.array(CALLS[name][key]))


@each_call
def test_an_empty_batch(target, name):
    none = {k: v[:0] for k, v in CALLS[name].items() if type(v) is list and len(v) == 2}
    empty = target.put(np.zeros(0, "f4")), desc((0, *DIMS[1:]))
    assert call(name, *empty, *empty, **none) is empty[0]


@each_call
def test_buffers_and_descriptors_that_do_not_fit(name):
    refused(-23, name, "needs 2880 bytes, and src1? has 2879", src=np.ones(2879, "u1"))
    refused(-24, name, "dst_desc needs 4100 bytes", dst_desc=desc(offset_bytes=1220))
    refused(-24, name, "2 samples", dst_desc=desc((1, *DIMS[1:])))
    refused(-24, name, "dims", dst_desc=desc(DIMS[:4]))
    refused(-24, name, "result for sample 0", dst_desc=desc((2, 3, 4, 4, 6)))
    refused(-24, name, "one address", dst_desc=desc(strides=(360, 0, 30, 6, 1)))
    refused(-11, name, "float64", src=np.ones(4096))
    refused(-12, name, "int32", dst_desc=desc(dtype="i4"), dst=np.zeros(720))
    refused(-2, name, "not contiguous", src=np.ones(8192, "u1")[::2])
    refused(-2, name, "is a list", src=[1.0])
    refused(-2, name, "Descriptor", dst_desc=DIMS)
    refused(-2, name, "read-only", dst=np.frombuffer(bytes(4096), "u1"))
    if name != "transpose":
        refused(-18, name, "NDHWC", dst_desc=desc(layout="NDHWC"))
    if name != "normalize":
        refused(-12, name, "int32", dst_desc=desc(dtype="i4"))


@each_call
def test_buffers_of_two_frameworks(name):
    refused(-2, name, "PyTorch", dst=needs.module("torch").zeros(720))


@pytest.mark.parametrize("name", VOLUME_CALLS)
def test_volumes_and_their_rois(name):
    refused(-23, name, "five", src_desc=desc(DIMS[1:]))
    refused(-9, name, "no layout", src_desc=desc(layout=None))
    refused(-10, name, "no layout", dst_desc=desc(layout=None))
    refused(-7, name, "channel", src_desc=desc((2, 0, 4, 5, 6)))
    refused(-8, name, "2 channels", dst_desc=desc((2, 2, 4, 5, 6)))
    refused(-17, name, "sample 1 along W", roi=[(0, 0, 0, 6, 5, 4), (1, 0, 0, 6, 5, 4)])
    refused(-17, name, "along D", roi=(0, 0, 0, 5, 4, 4), roi_type="LTFRBB")
    refused(-17, name, "along H", roi=(0, -1, 0, 1, 1, 1))
    refused(-2, name, "roi_type", roi_type="XYWH")
    refused(-2, name, r"expected \(2, 6\)", roi=np.zeros((3, 6), int))
    refused(-2, name, "integers", roi=np.ones((2, 6)))
    first = next(iter(CALLS[name]))
    refused(-2, name, rf"{first} has shape \(3,\)", **{first: [1, 1, 1]})
    refused(-2, name, first, **{first: None})


@pytest.mark.parametrize("name", sorted({*CALLS} - {*VOLUME_CALLS, *BINARY[1:]}))
def test_the_rois_of_tensors(name):
    roi = "roi2" if name in TWO_SOURCES else "roi"
    refused(-17, name, "non-batch axis 2", **{roi: (0, 0, 1, 0, 3, 4, 5, 6)})
    refused(-17, name, "axis 0", **{roi: np.full(8, 2**64 - 1, np.uint64)})
    refused(-2, name, r"expected \(2, 8\)", **{roi: R["roi"]})


@pytest.mark.parametrize(
    ("status", "name", "changes"),
    [
        (-2, "flip_voxel", {"depth": [0, 2]}),
        (-11, "add_scalar", {"src_desc": desc(dtype="u1")}),
        (-6, "gaussian_noise_voxel", {"src_desc": desc(dtype="i2"), "dst_desc": desc(dtype="i2")}),
        (-2, "gaussian_noise_voxel", {"std": [1, -1]}),
        (-2, "gaussian_noise_voxel", {"seed": 0.5}),
        (-17, "slice", {"anchor": (0, 0, -1, 0), "enable_padding": False}),
        (-2, "slice", {"shape": (1, 1, 1, -1)}),
        (-2, "slice", {"fill": [1, 2]}),
        (-2, "slice", {"enable_padding": "no"}),
        (-26, "transpose", {"perm": (1, 2, 3, 4)}),
        (-2, "transpose", {"perm": (0, 1, 1, 2)}),
        (-26, "normalize", {"axis_mask": 16}),
        (-2, "normalize", {"compute": 4}),
        (-2, "normalize", {"std": None}),
        (-2, "normalize", {"std": [1, 2, 3]}),
        (-2, "normalize", {"std": [[1, 2]]}),
        (-2, "normalize", {"scale": [1, 2]}),
        (-26, "concat", {"axis": 4}),
        (-23, "concat", {"roi2": (0, 0, 0, 0, 1, 1, 1, 1)}),
        (-2, "tensor_add_tensor", {"broadcast": 0}),
        (-25, "tensor_add_tensor", {"roi2": (0, 0, 0, 0, 1, 1, 1, 2)}),
        (-25, "tensor_add_tensor", {"roi2": (0, 0, 0, 0, 1, 1, 1, 1), "broadcast": False}),
        (-12, "tensor_divide_tensor", {"dst_desc": desc(dtype="u1"), "src_desc": desc(dtype="u1")}),
    ],
)
def test_bad_parameters(status, name, changes):
    refused(status, name, next(iter(changes)), **changes)


def test_dtypes_that_an_operation_lacks():
    for name in BITWISE:
        refused(-6, name, "float32; this call is defined for bool and the integers")
    refused(-6, BINARY[0], "dtype bool", src_desc=desc(dtype="?"), dst_desc=desc(dtype="?"))


def test_failures_of_a_gpu_runtime_and_of_a_compiler(monkeypatch):
    target = targets.open_target("hip-standin")
    state, x = target.standin.runtime().state, target.put(np.ones(DIMS, "f4"))

    def status(name, match):
        with pytest.raises(rpp3d.Error, match=match) as caught:
            call(name, x, desc(), x, desc())
        return caught.value.status

    call(BINARY[0], x, desc(), x, desc())
    state.fail_next = 719
    assert status(BINARY[0], "hipModuleLaunchKernel") == -28

    backend, hip = registry.backend(Device("hip", 0)), needs.module("hip").hip

    def hipMemcpyHtoDAsync():
        return (hip.hipError_t.hipErrorInvalidValue,)

    def hiprtcCreateProgram():
        return hipMemcpyHtoDAsync()

    for failing, expected in ((hipMemcpyHtoDAsync, -29), (hiprtcCreateProgram, -1)):
        monkeypatch.setattr(backend, "copy", lambda *_, failing=failing: checked(failing))
        assert status("normalize", failing.__name__) == expected
