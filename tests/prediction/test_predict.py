"""`predict` against a sliding window in plain NumPy, and against MONAI's."""

import collections
import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rpp3d
from rpp3d.prediction import predict as module

from support import needs
from support.data import arranged

AFFINE = [[0, 0, -1, 7], [0, 2, 0, -3], [3, 0, 0, 11], [0, 0, 0, 1]]


def scan(*shape, dtype="f4"):
    return np.random.default_rng(shape).normal(0, 10, shape).astype(dtype)


def model(batch):
    """Three channels that depend on the whole window, and on a voxel's place in it."""
    x = np.asarray(batch, "f4").sum(axis=1)
    ramp = np.tensordot([1, -0.5, 0.25], np.indices(x.shape[1:]), 1).astype("f4")
    return np.stack([x + ramp, x.mean((1, 2, 3), keepdims=True) - x, np.roll(x, 1, -1)], axis=1)


def on(target, fn=model):
    """The model as one whose input and output lie on a target."""
    return lambda batch: target.put(fn(batch if type(batch) is np.ndarray else target.get(batch)))


def slid(x, size, overlap=0.5, blend="gaussian", mirror_axes="", fn=model):
    size, shape = np.broadcast_to(size, 3), np.array(x.shape[1:])
    lack = np.maximum(size - shape, 0)
    padded = np.pad(x, [(0, 0), *zip(lack // 2, lack - lack // 2, strict=True)])
    steps = np.maximum(size * (1 - np.array(overlap)), 1).astype(int)
    starts = [sorted({*range(0, n, s), n}) for n, s in zip(shape + lack - size, steps, strict=True)]
    distance = (np.indices(size).T - (size - 1) / 2) / (size / 8)
    weight = np.exp(-0.5 * (distance**2).sum(axis=-1).T * (blend == "gaussian"))
    axes = [2 + "DHW".index(letter) for letter in mirror_axes]
    mirrors = [m for n in range(4) for m in itertools.combinations(axes, n)]
    total, weights = np.zeros((3, *padded.shape[1:])), np.zeros((1, *padded.shape[1:]))
    for start in itertools.product(*starts):
        box = (slice(None), *map(slice, start, start + size))
        answers = [np.flip(fn(np.flip(padded[box][None], m)), m)[0] for m in mirrors]
        total[box] += np.mean(answers, axis=0) * weight
        weights[box] += weight
    return (total / weights)[:, *map(slice, lack // 2, lack // 2 + shape)]


def assert_close(got, expected):
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, rtol=0, atol=2e-4)


def assert_classes(got, expected):
    assert (got.shape, got.dtype.kind in "iu") == ((1, *expected.shape[1:]), True)
    assert_close(np.take_along_axis(expected, got.astype(int), 0)[0], expected.max(axis=0))


class Store:
    """An object that can only be sliced, and that counts how often each voxel is."""

    def __init__(self, array, chunks=None):
        self.array, self.shape, self.dtype, self.chunks = array, array.shape, array.dtype, chunks
        self.counts, self.boxes = np.zeros(array.shape, int), []

    def __getitem__(self, box):
        self.counts[box] += 1
        return self.array[box]

    def __setitem__(self, box, values):
        self.counts[box] += 1
        self.array[box] = values
        self.boxes.append(box)


@pytest.fixture
def little_memory(monkeypatch):
    """Makes the tiles as small as they can be."""
    monkeypatch.setattr(module, "STREAMED_BYTES", 1)
    monkeypatch.setattr(module, "RESIDENT_BYTES", 1)


@pytest.mark.parametrize("argmax", [False, True])
@pytest.mark.parametrize("shape", [(19, 9, 11), (5, 20, 7), (3, 9, 30)])
def test_on_each_device(target, shape, argmax):
    x, options = scan(2, *shape), {"mirror_axes": "DW", "overlap": (0.5, 0.25, 0.7)}
    given = target.put(x)
    got = rpp3d.predict(on(target), given, (4, 6, 8), batch_size=3, argmax=argmax, **options)
    assert type(got) is type(given)
    assert target.get(got).dtype == ("u1" if argmax else "f4")
    (assert_classes if argmax else assert_close)(target.get(got), slid(x, (4, 6, 8), **options))


@given(
    st.tuples(*[st.integers(1, 14)] * 3),
    st.tuples(*[st.integers(2, 6)] * 3),
    st.sampled_from([0, 0.25, 0.5, (0.8, 0, 0.4)]),
    st.sampled_from(["mean", "gaussian"]),
    st.integers(1, 9),
    st.sampled_from([1, 3000, 1 << 30]),
    st.tuples(*[st.integers(1, 7)] * 3),
)
def test_any_windows_tiles_and_chunks(shape, size, overlap, blend, batch_size, budget, chunks):
    x, options = scan(1, *shape), {"overlap": overlap, "blend": blend}
    source, out = Store(x, (1, *chunks)), Store(np.zeros((3, *shape), "f4"), (1, *chunks[::-1]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "STREAMED_BYTES", budget)
        assert rpp3d.predict(model, source, size, batch_size=batch_size, out=out, **options) is out
    assert_close(out.array, slid(x, size, **options))
    assert (out.counts == 1).all()
    for box in out.boxes if budget > 3000 else ():
        assert not np.remainder([part.start for part in box], out.chunks).any()
    assert budget <= 3000 or (source.counts == 1).all()
    # Neither tiles nor batches change a bit.
    np.testing.assert_array_equal(out.array, rpp3d.predict(model, x, size, **options))


@pytest.mark.parametrize(("shape", "overlap"), [((21, 17, 30), 0.25), ((5, 19, 8), 0.6)])
def test_against_monai(shape, overlap):
    torch, inferers = needs.module("torch"), needs.module("monai.inferers")
    torch.manual_seed(0)
    network, x = torch.nn.Conv3d(2, 4, 3, padding=1), torch.from_numpy(scan(2, *shape))
    with torch.no_grad():
        expected = inferers.sliding_window_inference(x[None], (8, 8, 12), 2, network, overlap)
        got = rpp3d.predict(network, x, (8, 8, 12), overlap=overlap, blend="mean", batch_size=2)
    assert_close(got.numpy(), expected[0].numpy())


def test_each_window_is_predicted_once_and_batches_are_full():
    seen = []
    rpp3d.predict(lambda x: seen.append(len(x)) or x, scan(24, 4, 4), 4, batch_size=4)
    assert seen == [4, 4, 3]


@pytest.mark.parametrize("argmax", [False, True])
def test_from_a_file_to_a_zarr_through_a_model_on_any_device(
    target, tmp_path, little_memory, argmax
):
    zarr, x = needs.module("zarr"), scan(2, 9, 70, 40, dtype="i2")
    rpp3d.io.write(tmp_path / "x.zarr", rpp3d.Volume(x, AFFINE))
    out, size = tmp_path / "y.zarr", (4, 16, 16)
    got = rpp3d.predict(on(target), tmp_path / "x.zarr", size, batch_size=5, argmax=argmax, out=out)
    (assert_classes if argmax else assert_close)(zarr.open(out)["0"][...], slid(x, size))
    np.testing.assert_allclose(rpp3d.io.read(out).affine, AFFINE)
    assert got.shape == (1 if argmax else 3, 9, 70, 40)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["x.zarr", "y.zarr"]


@pytest.mark.parametrize("name", ["x.nii.gz", "x.nii", "x.tif", "x.npy"])
def test_a_file_gives_a_volume(tmp_path, name):
    needs.module("nibabel"), needs.module("tifffile")
    x = scan(1, 7, 9, 21)
    rpp3d.io.write(tmp_path / name, rpp3d.Volume(x, AFFINE))
    got = rpp3d.predict(model, str(tmp_path / name), 6, argmax=True)
    assert got.is_label
    np.testing.assert_array_equal(got.affine, rpp3d.io.read(tmp_path / name).affine)
    assert_classes(got.data, slid(x, 6))


def test_a_volume_may_be_mirrored_by_its_anatomy():
    x = scan(1, 7, 9, 10)
    got = rpp3d.predict(model, rpp3d.Volume(x, AFFINE), 6, mirror_axes="LR,SI")
    assert not got.is_label
    assert_close(got.data, slid(x, 6, mirror_axes="DW"))


def test_open_stores_as_input_and_out(tmp_path):
    zarr, h5py, x = needs.module("zarr"), needs.module("h5py"), scan(1, 9, 8, 21)
    source = zarr.create_array(tmp_path / "x.zarr", data=x[0], chunks=(4, 4, 4))
    with h5py.File(tmp_path / "y.h5", "w") as file:
        out = file.create_dataset("y", x.shape[1:], ">i4", chunks=(4, 4, 4))
        rpp3d.predict(model, source, 6, argmax=True, out=out)
        assert_classes(out[...][None], slid(x, 6))
    for same in (source, zarr.open(tmp_path / "x.zarr"), tmp_path / "x.zarr"):
        with pytest.raises(rpp3d.Error, match=r"out is x|holds x"):
            rpp3d.predict(lambda x: x + 1, source, 6, out=same)
    np.testing.assert_array_equal(source[...], x[0])


@pytest.mark.parametrize("home", ["device", "host"])
def test_out_may_have_other_strides_and_dtypes(target, home):
    x, put = scan(1, 9, 8, 21), target.put if home == "device" else np.asarray
    get = target.get if home == "device" else np.asarray
    values, classes = (
        put(arranged(np.zeros((3, 9, 8, 21)), "fortran")),
        put(np.zeros((9, 8, 21), "i2")),
    )
    assert rpp3d.predict(on(target), target.put(x), 6, out=values) is values
    assert rpp3d.predict(on(target), target.put(x), 6, argmax=True, out=classes) is classes
    assert_close(get(values), slid(x, 6))
    assert_classes(get(classes)[None], slid(x, 6))


def test_out_may_be_the_array_x(little_memory):
    x = scan(3, 9, 20, 21)
    expected = slid(x, 4)
    assert_close(rpp3d.predict(model, x, 4, out=x), expected)


def test_answers_whose_channels_lie_last(target):
    x = scan(1, 9, 8, 21)
    fn = on(target, lambda batch: arranged(model(batch), "channels-last"))
    assert_close(target.get(rpp3d.predict(fn, target.put(x), 6)), slid(x, 6))


class Enough(Exception):
    pass


class Endless:
    """Stands for a store of any size, and keeps only the boxes that it is assigned."""

    def __init__(self, shape, dtype):
        self.shape, self.dtype, self.boxes = shape, np.dtype(dtype), []

    def __getitem__(self, box):
        return np.ones([part.stop - part.start for part in box], self.dtype)

    def __setitem__(self, box, values):
        assert (values == 2).all()
        self.boxes.append(box)
        if len(self.boxes) == 3:
            raise Enough


def test_memory_does_not_follow_the_volume(monkeypatch):
    """One slab of these logits would take 6 GB."""
    monkeypatch.setattr(module, "STREAMED_BYTES", 32 << 20)
    shape, levels = (2000, 8000, 8000), np.arange(3, dtype="f4").reshape(3, 1, 1, 1)
    x, out = Endless(shape, "u1"), Endless(shape, "u1")
    tracemalloc.start()
    with pytest.raises(Enough):
        rpp3d.predict(lambda batch: batch * levels, x, 32, argmax=True, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 36 << 20


def test_a_result_that_memory_cannot_hold_is_refused():
    with pytest.raises(MemoryError, match="path of a Zarr"):
        rpp3d.predict(model, Endless((20000, 8000, 8000), "u1"), 4)


@pytest.mark.parametrize("error", [Enough, KeyboardInterrupt])
def test_a_failure_leaves_the_old_zarr_and_nothing_else(tmp_path, error):
    needs.module("zarr")
    old, calls = scan(1, 3, 4, 5), collections.deque(range(30))
    rpp3d.io.write(tmp_path / "y.zarr", rpp3d.Volume(old))

    def failing(batch):
        if not calls.pop():
            raise error
        return batch

    with pytest.raises(error):
        rpp3d.predict(failing, scan(200, 8, 8), 8, out=tmp_path / "y.zarr")
    assert [path.name for path in tmp_path.iterdir()] == ["y.zarr"]
    np.testing.assert_array_equal(rpp3d.io.read(tmp_path / "y.zarr").data, old)


def growing():
    counter = itertools.count(1)
    return lambda batch: batch.repeat(next(counter), axis=1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"fn": 3}, "fn is a int"),
        ({"x": scan(2, 1, 8, 8, 8)}, r"pass x\[n\]"),
        ({"x": scan(1, 0, 8, 8)}, "with voxels"),
        ({"x": [scan(8, 8, 8)]}, "x is a list"),
        ({"x": "missing.zarr"}, "cannot read missing.zarr"),
        ({"size": 0}, "size"),
        ({"overlap": 1}, "from 0 to below 1"),
        ({"overlap": float("nan")}, "from 0 to below 1"),
        ({"overlap": (0.5, 0.5)}, "one for D, H and W"),
        ({"blend": "constant"}, "blend"),
        ({"mirror_axes": "LR"}, "mirror_axes.*only a Volume"),
        ({"batch_size": 0}, "batch_size"),
        ({"argmax": "yes"}, "argmax"),
        ({"fn": lambda x: x[..., 1:]}, "keep D, H and W"),
        ({"fn": lambda x: (x, x)}, "several outputs"),
        ({"fn": lambda x: x[:, 0]}, "5-D batch"),
        ({"fn": growing()}, "they must agree"),
        ({"out": np.zeros((3, 8, 8, 9), "f4")}, r"\(8, 8, 8\) like x"),
        ({"out": np.zeros((2, 8, 8, 8), "f4")}, r"expected \(3, 8, 8, 8\)"),
        ({"out": Store(np.zeros((8, 8, 8), "f4"))}, r"expected \(3, 8, 8, 8\)"),
        ({"out": np.zeros((3, 8, 8, 8), "u1")}, "pass argmax=True"),
        ({"out": np.zeros((8, 8, 8), bool), "argmax": True}, "cannot number 3 classes"),
        ({"out": np.broadcast_to(np.float32(0), (3, 8, 8, 8))}, "one address"),
        ({"out": 5}, "out is a int"),
        ({"out": "y.nii.gz"}, "must end in .zarr"),
        ({"out": "nowhere/y.zarr"}, "folder does not exist"),
    ],
)
def test_refusals(tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rpp3d.Error, match=words):
        rpp3d.predict(**{"fn": model, "x": scan(1, 8, 8, 8), "size": 4, **options})
    assert not list(tmp_path.iterdir())
    assert not isinstance(out := options.get("out"), np.ndarray) or not out.any()


def test_an_out_that_opens_the_store_of_x_again_is_refused(tmp_path):
    np.save(path := tmp_path / "x.npy", x := np.random.default_rng(0).random((1, 6, 6, 6), "f4"))
    with needs.module("h5py").File(tmp_path / "x.h5", "w") as file:
        file["x"], mapped = x, np.load(path, "r+")
        file.flush()
        pairs = [(source, file["x"]) for source in (file["x"], file.filename, tmp_path / "x.h5/x")]
        for source, out in [*pairs, (path, mapped), (np.load(path, "r"), mapped)]:
            with pytest.raises(rpp3d.Error, match="out is x"):
                rpp3d.predict(np.negative, source, 4, out=out)
            np.testing.assert_array_equal(out[...], x)


def test_an_hdf5_out_may_lie_beside_x_but_must_be_writable(tmp_path):
    h5py, x = needs.module("h5py"), scan(1, 6, 6, 6)
    with h5py.File(tmp_path / "both.h5", "w") as file:
        file["x"], file["x2"] = x, np.zeros_like(x)
    with h5py.File(tmp_path / "both.h5") as file, pytest.raises(rpp3d.Error, match="read-only"):
        rpp3d.predict(np.negative, x, 4, out=file["x2"])
    with h5py.File(tmp_path / "both.h5", "r+") as file:
        rpp3d.predict(np.negative, tmp_path / "both.h5/x", 4, out=file["x2"])
        np.testing.assert_array_equal(file["x2"], -x)


def test_x_and_out_may_be_separate_parts_of_one_mapped_file(tmp_path):
    x, path = scan(1, 8, 8, 8), tmp_path / "both"
    both = np.memmap(path, "f4", "w+", shape=(4, 8, 8, 8))
    both[:1] = x
    for out in (both[1:], np.memmap(path, "f4", "r+", shape=both.shape)[1:]):
        out[:] = 0
        assert_close(rpp3d.predict(model, both[:1], 6, out=out), slid(x, 6))
    over_x = np.memmap(path, "f4", "r+", offset=64, shape=(3, 8, 8, 8))
    with pytest.raises(rpp3d.Error, match="out is x"):
        rpp3d.predict(model, both[:1], 6, out=over_x)
