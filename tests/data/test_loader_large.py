"""Volumes that are larger than memory, or that have very many classes."""

import warnings

import numpy as np
import pytest

import rpp3d
from rpp3d import Pipeline
from rpp3d import transforms as T
from rpp3d.data import PatchLoader
from rpp3d.geometry import blocks

from support import needs
from support.loading import SIZE, assert_as_whole, host, make_cases, samples

HUGE = (2000, 8000, 8000)


def store(path, shape, dtype, chunks, fill=0):
    zarr = needs.module("zarr")
    return zarr.create_array(path, shape=shape, dtype=dtype, chunks=chunks, fill_value=fill)


@pytest.fixture
def huge(tmp_path):
    """A store with one small block of values, which is the only one that has files."""
    image = store(tmp_path / "image.zarr", HUGE, "u1", (64,) * 3)
    label = store(tmp_path / "label.zarr", HUGE, "u8", (64,) * 3)
    image[1000:1040, 4000:4100, 7000:7100] = 200
    label[1010:1030, 4020:4080, 7020:7080] = 2**64 - 1
    return {"image": tmp_path / "image.zarr", "label": tmp_path / "label.zarr"}


@pytest.fixture
def chunk_reads(monkeypatch):
    """The key of each chunk that zarr asks a folder for."""
    kind, keys = needs.module("zarr").storage.LocalStore, []
    real = kind.get

    def get(self, key, *more, **options):
        keys.extend([key] * key.startswith("c/"))
        return real(self, key, *more, **options)

    monkeypatch.setattr(kind, "get", get)
    return keys


def test_the_first_aimed_batch_of_a_huge_store_needs_under_a_gigabyte(huge):
    program = """
import re, sys, rpp3d
from rpp3d import transforms as T
pipe = rpp3d.Pipeline([T.RandomCrop(64, foreground=1), T.RandomFlip()], seed=0)
cases = [{"image": sys.argv[1], "label": sys.argv[2]}]
batch = next(iter(rpp3d.data.PatchLoader(cases, pipe, 2, patches_per_case=8)))
assert (batch["label"].max(axis=(1, 2, 3, 4)) == 2**64 - 1).all()
assert (batch["image"][batch["label"] > 0] == 200).all()
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    assert int(needs.python("-c", program, *huge.values()).stdout) < 10**6  # kB


@pytest.mark.parametrize(
    "steps",
    [
        [T.Normalize(), T.RandomCrop(16, 1)],
        [T.CropToContent(), T.RandomCrop(40, fill="minimum")],
        [T.RandomCrop(16, 1, classes=[0, "foreground"], weights=[0, 1], components=1)],
        [T.RandomCrop(16, 1, mask="image")],
    ],
    ids=["statistics", "content", "classes", "mask"],
)
def test_other_measurements_of_a_huge_store_skip_what_was_never_written(huge, steps, chunk_reads):
    if "classes" in repr(steps):  # the background has one component, which is all of it
        with pytest.raises(rpp3d.Error, match=r"without locations=.*memory"):
            list(PatchLoader([huge], Pipeline(steps), 1, device="cpu"))
        steps = [T.RandomCrop(16, 1, classes=[0, "foreground"], weights=[0, 1])]
    (batch,) = PatchLoader([huge], Pipeline(steps, seed=0), 1, device="cpu")
    share = 40 * 100 * 100 / np.prod(HUGE)
    expected = np.sqrt((1 - share) / share) if "Normalize" in repr(steps) else 200
    np.testing.assert_allclose(batch["image"].max(), expected, 1e-5)
    assert batch["label"].any() and len(chunk_reads) < 400


def test_a_mirroring_border_reads_a_box(huge, chunk_reads):
    pipe = Pipeline([T.RandomCrop(16, 1), T.RandomAffine(30, border="reflect")])
    list(PatchLoader([huge], pipe, 1, device="cpu", locations=[[[0, 0, 7999]]]))
    assert 0 < len(chunk_reads) <= 4


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([T.GaussianNoise(1), T.RandomCrop(8)], "GaussianNoise comes before RandomCrop"),
        ([T.Rescale(), T.RandomCrop(8)], "steps up to Rescale"),
        ([T.RandomFlip()], "no step crops it"),
    ],
)
def test_what_would_read_a_huge_store_whole_is_refused_when_the_loader_is_made(huge, steps, words):
    with pytest.raises(rpp3d.Error, match=rf"image\.zarr is read whole.*{words}.*memory"):
        PatchLoader([huge], Pipeline(steps), 1, device="cpu")


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([T.GaussianNoise(1), T.RandomCrop(4)], "GaussianNoise"),
        ([T.RandomAffine(9), T.Normalize(), T.RandomCrop(4)], "Normalize"),
        ([T.Apply(dict), T.Clip(0, 1), T.RandomCrop(4)], "Apply"),
        ([T.Clip(0, 1), T.RandomFlip(), T.RandomAffine(9, size=4), T.GaussianNoise(1)], None),
        ([T.Rescale(), T.RandomAffine(9), T.RandomCrop(4, 1)], None),
        ([T.GaussianNoise(1)], None),
    ],
)
def test_a_loader_says_if_its_patches_need_whole_volumes(steps, cause):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        PatchLoader(make_cases(), Pipeline(steps), 1, device="cpu")
    assert [(f"as {cause} " in str(own.message), own.filename) for own in said] == [
        (True, __file__)
    ] * bool(cause)


def test_statistics_read_each_chunk_once_for_a_cache(tmp_path, chunk_reads):
    values = np.random.default_rng(0).normal(3, 2, (64, 48, 48)).astype("f4")
    (image := store(tmp_path / "a.zarr", values.shape, "f4", (16,) * 3))[...] = values

    def first_voxel():
        chunk_reads.clear()
        pipe, options = (
            Pipeline([T.Normalize(), T.CenterCrop(1)]),
            {"cache_dir": tmp_path / "cache"},
        )
        (batch,) = PatchLoader([{"image": tmp_path / "a.zarr"}], pipe, 1, device="cpu", **options)
        expected = (values[32, 24, 24] - values.mean()) / values.std()
        np.testing.assert_allclose(batch["image"].item(), expected, atol=1e-5)
        return len(chunk_reads) - 1

    assert [first_voxel(), first_voxel()] == [36, 0]
    image[0] = values[0] = 50
    assert first_voxel() == 36


@pytest.mark.parametrize("fill", [0, 1])
@pytest.mark.parametrize(
    "steps",
    [
        [T.Normalize(nonzero=True), T.RandomCrop(SIZE, 1)],
        [T.RemapLabels({1: 0, 0: 3}), T.RandomCrop(SIZE, 1, components=2)],
        [T.Regions([1, (1, 2)]), T.RandomCrop(SIZE, 1, classes=[0, 1, 2], mask="image")],
        [T.Clip(0, 9), T.CropToContent(), T.RandomCrop(SIZE, fill="minimum")],
    ],
    ids=["statistics", "look-up", "classes", "content"],
)
def test_blocks_of_sparse_stores_give_what_a_direct_call_does(
    steps, fill, where, tmp_path, monkeypatch
):
    monkeypatch.setattr(blocks, "BLOCK_VOXELS", 2000)
    cases, stores = make_cases()[:2], []
    for case in cases:
        case["image"][:, 9:] = case["image"][..., 20:] = case["label"][:, 9:20] = fill
        stores.append(dict(case))
        for key, chunks in (("image", (1, 4, 9, 7)), ("label", (1, 5, 6, 8))):
            path, array = tmp_path / f"{key}{case['n']}.zarr", case[key]
            store(path, array.shape, array.dtype, chunks, fill)[...] = array
            stores[-1][key] = path
    pipe = Pipeline(steps, seed=3)
    patches = PatchLoader(stores, pipe, 2, **where)
    for epoch in range(3):
        assert_as_whole(patches, pipe, cases, epoch)


@pytest.mark.parametrize("first", [[], [T.Rescale()], [T.RemapLabels({3: 0})]], ids=str)
def test_a_hundred_thousand_instances_take_a_small_table(first, where, tmp_path):
    ids = np.random.default_rng(0).permutation(100_000).astype("u4").reshape(40, 50, 50)
    label = ids.repeat(3, 0).repeat(2, 1).repeat(4, 2)[None]
    case = {"image": (label % 251).astype("u1"), "label": label, "n": 0}
    paths = {key: tmp_path / f"{key}.npy" for key in ("image", "label")}
    for key, path in paths.items():
        np.save(path, case[key])
    pipe = Pipeline([*first, T.RandomCrop(3, 1)], seed=0)
    patches = PatchLoader([case | paths], pipe, 1, cache_dir=tmp_path / "cache", **where)
    for epoch in range(4):
        assert_as_whole(patches, pipe, [case], epoch)
    (table,) = (path for path in (tmp_path / "cache").iterdir() if "prepared" not in path.name)
    assert table.stat().st_size < label.nbytes / 4


@pytest.mark.parametrize("count", [2, 300])
def test_ids_up_to_the_largest(count, tmp_path):
    label = np.zeros((1, 20, 30, 30), "u8")
    label.reshape(-1)[: 50 * count : 50] = 2**64 - 1 - np.arange(count, dtype="u8") * 2**55
    np.save(tmp_path / "label.npy", label)
    pipe = Pipeline([T.RandomCrop(1, 1)], seed=0)
    options = {"device": "cpu", "patches_per_case": 40, "shuffle": False, "cache_dir": tmp_path}
    (batch,) = PatchLoader([{"label": tmp_path / "label.npy"}], pipe, 40, **options)
    expected = pipe({"label": [label] * 40}, ids=np.arange(40), epoch=0)["label"]
    assert batch["label"].all() and (batch["label"] == expected).all()


def test_locations_and_regions_take_the_place_of_a_search(where):
    cases = make_cases()[:3]
    locations = [[[20, 13, 30]], np.array([[2, 20, 3, 14, 30, 19]]), {1: [[2, 9, 9]], 2: []}]
    pipe = Pipeline([T.RandomCrop(SIZE, 1)], seed=0)
    images = [{"image": case["image"], "n": case["n"]} for case in cases]
    options = {"patches_per_case": 9, "locations": locations, "extras": "draw"}
    (batch,) = PatchLoader(images, pipe, 27, **options, **where)
    starts, numbers = batch["draw"].steps[0][1]["start"], np.array(batch["n"])
    assert (starts[numbers == 0] == (17, 9, 25)).all() and (starts[numbers == 2] == (0, 5, 4)).all()
    within = starts[numbers == 1]
    assert (within >= (2, 20, 3)).all() and (within + SIZE <= (14, 30, 19)).all()
    assert len(np.unique(within, axis=0)) > 5
    expected = cases[0]["image"][:, 17:23, 9:17, 25:35]
    np.testing.assert_array_equal(host(batch["image"][int(numbers.argmin())]), expected)


def test_locations_spare_a_search_that_would_need_whole_volumes():
    cases = make_cases()[:2]
    steps = [T.RandomFlip(), T.Shift((1, 2)), T.RandomCrop(SIZE, 1, mask="label")]
    pipe, locations = Pipeline(steps, seed=0), [[[9, 9, 9]], [[3, 30, 20]]]
    for n, image, _ in samples(PatchLoader(cases, pipe, 2, device="cpu", locations=locations)):
        expected = pipe(cases[n], ids=[n], epoch=0, locations=[locations[n]])
        np.testing.assert_allclose(image, expected["image"], atol=1e-5)


@pytest.mark.parametrize(
    ("locations", "foreground", "words"),
    [
        ([[[1, 2, 3]]], 1, "each of 2 cases"),
        ([[[1, 2, 3]], [[1, 2]]], 1, r"locations\[1\].*\(K,3\)"),
        ([[[1.5, 2, 3]], []], 1, "integer"),
        ([[], None], 1, r"locations\[1\]"),
        ([[[30, 2, 3]], []], 1, r"\[30, 2, 3\] has no voxel within"),
        ([[[5, 5, 5, 2, 2, 2]], []], 1, "exclusive end"),
        ([[], []], 0, "no step aims"),
    ],
)
def test_bad_locations_are_refused_when_the_loader_is_made(locations, foreground, words):
    pipe = Pipeline([T.RandomCrop(4, foreground)])
    with pytest.raises(rpp3d.Error, match=words):
        PatchLoader(make_cases()[:2], pipe, 1, device="cpu", locations=locations)


def test_a_patch_of_one_slice_reads_one_slice():
    depths, cases = set(), make_cases()

    class Watched:
        def __init__(self, array):
            self.array, self.shape, self.dtype = array, array.shape, array.dtype

        def __getitem__(self, index):
            depths.add((part := self.array[index]).shape[1])
            return part

    steps = [
        T.RandomCrop((1, 12, 12)),
        T.RandomAffine({"D": (-90, 90)}, (0.8, 1.2), size=(1, 8, 8)),
    ]
    pipe = Pipeline(steps, seed=0)
    loader = PatchLoader([case | {"image": Watched(case["image"])} for case in cases], pipe, 2)
    assert_as_whole(loader, pipe, cases)
    assert depths == {1}
