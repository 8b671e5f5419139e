"""RPP's calls on two tensors, against NumPy and Python's integers."""

import operator
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rpp3d
from rpp3d import Descriptor, describe, rpp
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.kernels.pointwise import binary

from support import buffers
from support.buffers import boxes, whole
from support.data import ARRANGEMENTS, arranged, noise
from support.targets import BFLOAT16, DTYPES, raw_bytes

ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
# Each dtype, and on a GPU each way of loading, is a kernel to build. A longer run takes them all.
EXAMPLES = int(os.environ.get("RPP3D_TEST_EXAMPLES", 0))


class Buffer(buffers.Buffer):
    def view(self, data):
        dtype = np.dtype(self.desc.dtype)  # a descriptor holds bfloat16 by name
        strides = [stride * dtype.itemsize for stride in self.desc.strides]
        return np.ndarray(self.desc.dims, dtype, data, self.desc.offset_bytes, strides)


def function(name):
    return getattr(rpp, f"tensor_{name}_tensor")


def reference(name, a, b, dtype):
    if name in BITWISE:
        return BITWISE[name](a, b)
    if dtype.kind in "iu":
        wide, limits = object if dtype.itemsize >= 4 else "i8", np.iinfo(dtype)
        exact = ARITHMETIC[name](a.astype(wide), b.astype(wide))
        return exact.clip(limits.min, limits.max).astype(dtype)
    real = "f8" if "float64" in (a.dtype.name, dtype.name) else "f4"
    with np.errstate(all="ignore"):
        return ARITHMETIC.get(name, operator.truediv)(a.astype(real), b.astype(real)).astype(dtype)


def check(target, name, a, b, rois=None, dtype=None, gaps=(0, 0, 0), offsets=(32, 32, 32)):
    """Compares the result bit for bit, but for NaNs, and sees that no other byte has changed."""
    dtype, (roi1, roi2) = np.dtype(dtype or a.dtype), rois or (whole(a), whole(b))
    count = max(len(a), len(b))
    pairs = zip(boxes(a, roi1) * (count // len(a)), boxes(b, roi2) * (count // len(b)), strict=True)
    expected = [reference(name, *pair, dtype) for pair in pairs]
    one, other = (Buffer(target, x, None, offsets[k], gaps[k]) for k, x in enumerate((a, b)))
    dims = (count, *np.max([sample.shape for sample in expected], axis=0))
    dst = Buffer.room(target, dims, dtype, None, offsets[2], gaps[2])
    result = function(name)(one.array, other.array, one.desc, other.desc, *dst, True, roi1, roi2)
    assert result is dst.array
    for got, sample in zip(dst.read(), expected, strict=True):
        got = got[tuple(map(slice, sample.shape))]
        with np.errstate(invalid="ignore"):
            np.copyto(sample, got, where=(got != got) & (sample != sample))
    dst.assert_holds(expected)
    one.assert_unchanged()
    other.assert_unchanged()


def pair(shape, other=None, dtype="u1"):
    return noise(shape, dtype, 1), noise(other or shape, dtype, 2)


def extremes(dtype):
    """Every pair of 64 values, among which are those where a result could go wrong."""
    values = noise(64, dtype)
    if dtype.kind in "iu":
        limits, root = np.iinfo(dtype), 2 ** (4 * dtype.itemsize)
        edges = [
            0,
            1,
            2,
            root - 1,
            root,
            root // 2,
            limits.max // 2 + 1,
            limits.max - 1,
            limits.max,
        ]
        edges += [-n for n in edges] + [limits.min] if limits.min else []
        values[: len(edges)] = edges
    elif dtype.kind != "b":
        values[:10] = [0, -0.0, 1, -1, 3, 0.1, 60000, np.inf, -np.inf, np.nan]
    return values.repeat(64)[None], np.tile(values, 64)[None]


def skip_if_slow_to_build(target, dtype, quick):
    if not EXAMPLES and target.name == "hip-standin" and dtype.name not in quick:
        pytest.skip("set RPP3D_TEST_EXAMPLES to build this dtype for the stand-in too")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_operation_at_the_edges_of_each_dtype(target, dtype):
    skip_if_slow_to_build(target, dtype, ("bool", "uint8", "int64", "float16", "float32"))
    names = [*ARITHMETIC] * (dtype.kind != "b") + [
        *(BITWISE if dtype.kind in "biu" else ["divide"])
    ]
    for name in names:
        check(target, name, *extremes(dtype))


def test_every_pair_of_bytes(target):
    values = np.arange(256, dtype="u1")
    for name in ARITHMETIC:
        check(target, name, values.repeat(256)[None], np.tile(values, 256)[None])


@pytest.mark.parametrize(
    ("src", "dst"),
    [("u1", "f4"), ("i4", "f4")]
    + [("u1", "f8"), ("i8", "f4"), ("f8", BFLOAT16), ("i1", "f2"), (">i2", ">f4")] * bool(EXAMPLES),
)
def test_quotients_of_integers_are_floats(target, src, dst):
    check(target, "divide", *extremes(np.dtype(src)), dtype=dst)


def test_known_values(target):
    x, y = np.uint8([[200, 7, 0, 3]]), np.uint8([[100, 0, 0, 4]])
    for name, expected in (
        ("add", np.uint8([[255, 7, 0, 7]])),
        ("subtract", np.uint8([[100, 7, 0, 0]])),
        ("divide", np.float32([[2, np.inf, np.nan, 0.75]])),
    ):
        desc, out = describe(x, None), target.put(np.zeros_like(expected))
        tensors = (target.put(x), target.put(y), desc, desc, out, describe(expected, None))
        function(name)(*tensors, False, (0, 4), (0, 4))
        np.testing.assert_array_equal(target.get(out), expected)


# The dims of the two sources, and how a GPU loads them as uint8: the period, then the two modes.
BROADCASTS = [
    ((2, 3, 5, 7, 64), (2, 1, 5, 7, 64), (1, "ALIGNED", "ALIGNED")),
    ((2, 3, 4, 3, 32), (2, 1, 4, 1, 32), (1, "ALIGNED", "ALIGNED")),  # five axes with the batch
    ((1, 5, 48), (3, 2, 5, 48), (1, "ALIGNED", "ALIGNED")),
    ((2, 3, 5, 16), (2, 3, 1, 1), (1, "ALIGNED", "REPEATED")),
    ((2, 1, 1040), (2, 9, 1), (1, "ALIGNED", "REPEATED")),
    ((3, 9001), (3, 9001), (1, "SHIFTED", "SHIFTED")),
    ((2, 40, 4), (2, 40, 1), (4, "ALIGNED", "STRETCHED")),
    ((2, 5, 37, 1), (2, 3), (3, "STRETCHED", "REPEATED")),
    ((2, 3, 1, 37), (2, 1, 11, 37), (0, "REPEATED", "SHIFTED")),
    ((2, 3, 1), (2, 1, 2), (1, "STRIDED", "STRIDED")),
    ((1, 1), (1, 1), (1, "STRIDED", "STRIDED")),
]


def planned(shape, other, dtype="u1"):
    """The launch that a GPU would get."""
    allocator = MetaAllocator(gpu=True)
    result = (max(shape[0], other[0]), *np.broadcast_shapes(shape[1:], other[1:]))
    (a, da), (b, db), dst = (
        (allocator.array(dims, dtype), Descriptor(dims, dtype)) for dims in (shape, other, result)
    )
    rois = ((0,) * len(dims[1:]) + dims[1:] for dims in (shape, other))
    rpp.tensor_add_tensor(a, b, da, db, *dst, True, *rois)
    (launch,) = allocator.launches
    return launch


@pytest.mark.parametrize(("shape", "other", "modes"), BROADCASTS, ids=str)
def test_broadcasting(target, shape, other, modes):
    macros = dict(planned(shape, other).kernel.macros)
    assert (macros["PERIOD"], macros["FIRST"], macros["SECOND"]) == modes
    check(target, "subtract", *pair(shape, other))


def test_many_small_samples_are_one_job():
    assert len(planned((100_000, 3, 16), (100_000, 1, 16)).jobs) == 1


@pytest.mark.parametrize("other", [(2, 1, 1 << 20 | 48), (1, 3, 1 << 20 | 48)])
def test_a_large_source_is_read_for_all_its_repeats_at_once(target, other):
    shape = (2, 3, other[2])
    assert set(planned(shape, other).jobs["parts"]) == {3 if other[1] == 1 else 2}
    check(target, "xor", *pair(shape, other))


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_each_sample_has_its_own_rois_and_its_own_broadcast(target, dtype):
    roi1 = [(0, 3, 4, 1030), (1, 0, 1, 1100), (0, 0, 0, 5), (2, 1, 2, 1051)]
    roi2 = [(3, 7, 1, 1030), (0, 0, 4, 1100), (0, 0, 1, 5), (1, 2, 2, 1051)]
    a, b = pair((4, 4, 1100), dtype=dtype)
    check(target, "subtract", a, b, (roi1, roi2), gaps=(1, 2, 3), offsets=(4, 8, 12))


def test_padded_short_rows_into_dense_ones(target):
    check(target, "add", *pair((2, 9, 37)), gaps=(3, 0, 0))


def test_more_samples_than_fit_in_the_arguments(target):
    roi = [(n % 3, 1 + n % 5) for n in range(40)]
    check(target, "add", *pair((40, 8)), (roi, roi))


def test_offsets_that_split_an_element(target):
    check(target, "add", *pair((2, 5, 8), dtype="f4"), offsets=(1, 2, 3))


def test_offsets_of_64_bits(target, monkeypatch):
    monkeypatch.setattr(binary, "_NARROW_BYTES", 0)
    check(target, "subtract", *pair((2, 6, 43, 3), (2, 1, 43, 1)))


def test_dst_may_be_a_source_or_overlap_one(target):
    x, y = pair((2, 4, 1101))
    both, other = Buffer(target, x, gap=0), Buffer(target, y, gap=0)
    arrays = (both.array, other.array, both.desc, other.desc)
    rpp.tensor_xor_tensor(*arrays, *both, False, whole(x), whole(x))
    both.assert_holds(x ^ y)
    for roi in ((0, 0, 1, 1101), (1, 0, 3, 1101)):  # its own first row, and its own later rows
        both, rows = Buffer(target, x, gap=0), max(roi[2], 4 * (roi[2] == 1))
        arrays = (both.array, both.array, both.desc, both.desc)
        rpp.tensor_xor_tensor(*arrays, *both, True, (0, 0, rows, 1101), roi)
        both.assert_holds(x[:, :rows] ^ x[:, roi[0] : roi[0] + roi[2]])


def test_in_checked_mode_on_buffers_without_a_margin(target, monkeypatch):
    monkeypatch.setenv("RPP3D_CHECK_BOUNDS", "1")
    for skew in range(4):  # these dims are used nowhere else, so no unchecked plan is met
        x, y = (values[skew:].reshape(1, -1) for values in pair(207))
        desc = Descriptor(x.shape, "u1", offset_bytes=skew)
        arrays = [target.put(values) for values in (*pair(207), np.zeros(207, "u1"))]
        rpp.tensor_or_tensor(*arrays[:2], desc, desc, arrays[2], desc, False, whole(x), whole(x))
        np.testing.assert_array_equal(target.get(arrays[2])[skew:], (x | y)[0])


@pytest.mark.parametrize(
    ("status", "match", "dims", "dtype", "broadcast"),
    [
        (-11, "desc2 has dtype int8", (2, 4, 4), "i1", True),
        (-23, "desc1 has 2 samples and desc2 has 3", (3, 4, 4), "u1", True),
        (-23, "unless broadcast is True", (1, 4, 4), "u1", False),
        (-23, "unless broadcast is True", (2, 4), "u1", False),
        (-24, "must have 4 dims", (2, 1, 4, 4), "u1", True),
        (-25, r"\[4, 4\] in roi1 and \[3\] in roi2", (2, 3), "u1", True),
    ],
)
def test_sources_that_do_not_match(status, match, dims, dtype, broadcast):
    x, y, dst = np.ones((2, 4, 4), "u1"), np.ones(dims, dtype), np.zeros((2, 4, 4), "u1")
    desc = describe(x, None)
    with pytest.raises(rpp3d.Error, match=match) as caught:
        tensors = (x, y, desc, describe(y, None), dst, desc)
        rpp.tensor_add_tensor(*tensors, broadcast, whole(x), whole(y))
    assert caught.value.status == status and not dst.any()


@st.composite
def operands(draw):
    """Two arrays, with ROIs that broadcast."""
    dims = draw(st.lists(st.sampled_from([1, 2, 3, 4, 16, 19, 37]), min_size=1, max_size=3))
    dims = [2] * draw(st.integers(0, 1)) + dims
    dtype = draw(st.sampled_from(["u1", "f2", "f4", "i8"] if EXAMPLES else ["u1"]))
    arrays, rois = [], []
    for seed in range(2):
        size = [n if draw(st.integers(0, 3)) else 1 for n in dims[draw(st.integers(0, 9)) // 9 :]]
        size, spare = size or [1], draw(st.sampled_from([0, 0, 1, 3]))
        count = draw(st.sampled_from([3, 3, 1]))
        arrays.append(noise((count, *np.add(size, spare)), dtype, seed))
        rois.append([[draw(st.integers(0, spare)) for _ in size] + size for _ in range(count)])
    return *arrays, rois


@pytest.fixture
def quick_target(target):
    if not EXAMPLES and target.gpu:
        pytest.skip("set RPP3D_TEST_EXAMPLES to build the many kernels that this reaches on a GPU")
    return target


@settings(max_examples=EXAMPLES or 60)
@given(operands(), st.tuples(*[st.sampled_from([0, 0, 1])] * 3), st.sampled_from([0, 0, 8]))
def test_any_shapes_and_rois(quick_target, drawn, gaps, offset):
    check(quick_target, "subtract", *drawn, gaps=gaps, offsets=(0, 0, offset))


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_any_strides(target, arrangement):
    if not EXAMPLES and target.gpu and arrangement not in ("reversed", "every-other"):
        pytest.skip("set RPP3D_TEST_EXAMPLES to build a kernel for each arrangement on a GPU")
    x, y = pair((2, 3, 4, 5, 19), (2, 1, 4, 5, 19))
    a, out = arranged(x, arrangement), arranged(np.zeros_like(x), arrangement)
    src, dst, desc = target.upload(raw_bytes(a)), target.upload(raw_bytes(out)), describe(out, None)
    tensors = (src, target.put(y), describe(a, None), describe(y, None), dst, desc)
    rpp.tensor_subtract_tensor(*tensors, True, whole(x), whole(y))
    got = np.ndarray(x.shape, "u1", target.download(dst), desc.offset_bytes, desc.strides)
    np.testing.assert_array_equal(got, reference("subtract", x, y, x.dtype))
