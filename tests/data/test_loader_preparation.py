"""The loader prepares each case once, and then gives what a direct call on the whole case does."""

import warnings

import numpy as np
import pytest

import rpp3d
from rpp3d import Pipeline, Volume, io
from rpp3d import transforms as T
from rpp3d.data import PatchLoader, feed, scans

from support import needs
from support.loading import SIZE, host

AFFINES = [np.diag([1.5, 1, 0.8, 1]), np.diag([-1, 1.2, 2, 1])[[1, 2, 0, 3]]]
AIMED = T.RandomCrop(SIZE, 0.8, classes=[0, [1, 2]], weights=[1, 2], mask="image")
TURN = T.RandomAffine((-30, 30), p=0.7)
ROLES = {"points": "points"}
RECIPES = {
    "percentiles": [T.Reorient(), T.Resample(1.3), T.Rescale(percentiles=(1, 99)), AIMED, TURN],
    "after a clip": [T.Clip(-50, 80), T.Normalize(), T.RandomCrop(SIZE, 0.5), T.RandomFlip()],
    "content": [T.Reorient(), T.CropToContent(above=50), T.Resample(1.1), T.Shift(-60), AIMED],
    "padded": [
        T.Resample(1.4),
        T.Clip(0, 90),
        T.CropToContent("label", margin=1),
        T.Pad(size=SIZE, fill={"label": -1}),
        T.RandomCrop(SIZE, 1, jitter=2),
        T.MaskImage(fill=7),
    ],
    "regions": [T.Regions([1, (1, 2)]), T.Normalize(mask="label"), AIMED, T.Join("image", "copy")],
    "antialiased": [T.Resample(2, antialias=True), T.RandomCrop(4, 1, key="points")],
    "blurred": [T.GaussianBlur(1), T.Pointwise(np.negative), T.RandomCrop(SIZE), TURN],
    "minimum": [T.RandomCrop(SIZE, fill="minimum"), T.RandomAffine(shift=9, fill="minimum")],
    "later minimum": [T.Clip(5, 80), T.Pad(9, fill="minimum"), T.RandomCrop(SIZE)],
    "resized": [T.Resize(20), T.Rescale(), T.RandomCrop(SIZE)],
    "given statistics": [T.Normalize(), AIMED],
}
WHOLE = {
    "late": [T.GaussianNoise(9), AIMED],
    "late content": [T.RandomAffine(9), T.CropToContent(above=50), T.Resize(5)],
    "resized, no crop": [T.CropToContent(above=50), T.Resize(9), T.Rescale(), T.RandomFlip()],
    "nothing random": [T.Reorient(), T.Resize(9), T.Normalize()],
    "no crop": [T.Reorient(), T.CropToContent(above=50), T.Rescale()],
}


@pytest.fixture
def cases(tmp_path):
    needs.module("nibabel")
    rng, made = np.random.default_rng(0), []
    for n, shape in enumerate([(24, 27, 30), (31, 25, 28), (24, 27, 30)]):
        image, label = rng.integers(-40, 40, (2, *shape), "i2"), np.zeros((1, *shape), "u1")
        image[:, 2 + n : 21, 3:24, 4 : 26 - n] += 70
        label[0, 5:9, 6:13, 9 + n : 15], label[0, 15:18, 17:20, 20:23] = 1, 2
        paths = {key: tmp_path / f"{key}{n}.nii.gz" for key in ("image", "label")}
        io.write(paths["image"], Volume(image, AFFINES[n % 2]))
        io.write(paths["label"], Volume(label, AFFINES[n % 2]))
        made.append(paths | {"n": n, "points": [[7, 9, 12.5], [16, 18, 21]][: n + 1]})
    return made


def read(case):
    return case | {key: io.read(case[key], label=key == "label") for key in ("image", "label")}


def assert_as_direct(patches, pipe, cases):
    seen = 0
    for batch in patches:
        for row, n in enumerate(batch["n"]):
            expected = pipe(read(cases[n]), ids=seen, epoch=0)
            assert batch.keys() == expected.keys()
            for key in expected.keys() - {"n"}:
                own = expected[key].data if isinstance(expected[key], Volume) else expected[key]
                np.testing.assert_allclose(host(batch[key][row]), own, atol=2e-3, strict=True)
                assert type(batch[key][row]) is type(batch["image"][row])
            seen += 1
    assert seen == 3 * len(cases)


def loader(cases, pipe, **options):
    return PatchLoader(cases, pipe, 2, patches_per_case=3, shuffle=False, **options)


@pytest.mark.parametrize("name", RECIPES | WHOLE)
def test_patches_are_those_of_a_direct_call(cases, name, where):
    pipe = Pipeline((RECIPES | WHOLE)[name], seed=1, roles=ROLES)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        patches = loader(cases, pipe, **where)
    assert any("whole volumes" in str(own.message) for own in said) == (
        name in ("late", "late content")
    )
    assert_as_direct(patches, pipe, cases)


def test_channels_last_and_cases_in_memory(cases):
    steps, volumes = RECIPES["percentiles"], list(map(read, cases))
    first, last = (
        loader(volumes, Pipeline(steps, seed=1, roles=ROLES, layout=layout), device="cpu")
        for layout in ("NCDHW", "NDHWC")
    )
    assert_as_direct(first, Pipeline(steps, seed=1, roles=ROLES), cases)
    first.set_epoch(0)
    for one, other in zip(first, last, strict=True):
        np.testing.assert_allclose(np.moveaxis(one["image"], 1, -1), other["image"], atol=1e-5)


@pytest.mark.parametrize("name", RECIPES)
def test_later_epochs_read_only_boxes_and_measure_nothing(cases, name, launches, monkeypatch):
    patches = loader(cases, Pipeline(RECIPES[name], seed=1, roles=ROLES), device="cpu")
    list(patches), launches.clear()
    shares, real = [], feed.Feed._read

    def spy(own, case, start, size):
        shares.append(np.prod(size) / np.prod(case.stored_shape))
        return real(own, case, start, size)

    monkeypatch.setattr(feed.Feed, "_read", spy)
    list(patches)
    assert np.mean(shares) < 0.5
    measuring = {"statistics", "percentile", "bounds", "classes", "foreground", "antialias", "blur"}
    assert measuring.isdisjoint(family for family, _ in launches)


def test_a_cache_serves_the_next_run_until_the_steps_or_files_change(cases, tmp_path, monkeypatch):
    def check(steps):
        pipe, cache = Pipeline(steps, seed=1, roles=ROLES), tmp_path / "cache"
        with monkeypatch.context() as patch:
            patch.setattr(scans.Source, "read_box", lambda *a: reads.append(1) or real(*a))
            reads.clear()
            batches = list(loader(cases, pipe, device="cpu", cache_dir=cache))
        assert_as_direct(batches, pipe, cases)
        return len(reads)

    reads, real, steps = [], scans.Source.read_box, RECIPES["percentiles"]
    assert [check(steps), check(steps[:-1])] == [6, 0]
    assert check([*steps[:2], T.Rescale(percentiles=(2, 99)), AIMED]) == 6
    changed = io.read(cases[1]["label"])
    io.write(cases[1]["label"], Volume(changed.data[..., ::-1], changed.affine))
    assert check(steps) == 2
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(b"damaged")
    assert check(steps) == 6


def test_a_function_may_change_between_runs(cases, tmp_path):
    for level in (0, 20):
        steps = [T.Pointwise(lambda x, level=level: np.maximum(x, level)), T.Rescale(), AIMED]
        pipe = Pipeline(steps, seed=1, roles=ROLES)
        assert_as_direct(loader(cases, pipe, device="cpu", cache_dir=tmp_path), pipe, cases)


@pytest.mark.parametrize(
    "steps",
    [
        [T.Normalize()],
        [T.Clip(0, 9), T.Normalize(nonzero=True)],
        [T.Rescale(percentiles=(1, 9))],
        [T.Rescale(nonzero=True), T.Shift(1)],
    ],
)
def test_a_file_with_nan_is_named_and_can_be_mended(cases, steps):
    scan = io.read(cases[1]["image"])
    (data := scan.data.astype("f4"))[1, 2, 3, 4] = np.nan
    io.write(cases[1]["image"], Volume(data, scan.affine))
    with pytest.raises(rpp3d.Error, match=r"image1\.nii\.gz holds NaN.*nan_to_num"):
        list(loader(cases, Pipeline([*steps, T.RandomCrop(4)], roles=ROLES), device="cpu"))
    pipe = Pipeline([T.Pointwise(np.nan_to_num), *steps, T.RandomCrop(4)], seed=1, roles=ROLES)
    assert_as_direct(loader(cases, pipe, device="cpu"), pipe, cases)


def test_a_resized_case_is_read_in_place_of_its_file(cases, monkeypatch):
    patches = loader(cases, Pipeline(WHOLE["resized, no crop"], roles=ROLES), device="cpu")
    list(patches)
    monkeypatch.delattr(scans.Source, "read_box")
    assert {batch["image"].shape[1:] for batch in patches} == {(2, 9, 9, 9)}


@pytest.mark.parametrize("name", ["percentiles", "given statistics"])
def test_a_list_of_files_is_the_channels(cases, tmp_path, name):
    lists, pipe = [], Pipeline(RECIPES[name], seed=1, roles=ROLES)
    for case in cases:
        scan, paths = io.read(case["image"]), [tmp_path / f"{case['n']}-{c}.nii" for c in "ab"]
        for path, plane, dtype in zip(paths, scan.data, ("i2", "f4"), strict=True):
            io.write(path, Volume(plane.astype(dtype), scan.affine))
        lists.append(case | {"image": paths})
    assert_as_direct(loader(lists, pipe, device="cpu", cache_dir=tmp_path / "cache"), pipe, cases)
    with pytest.raises(rpp3d.Error, match=r"1-b\.nii measures.*same grid"):
        loader([lists[0] | {"image": [lists[0]["image"][0], lists[1]["image"][1]]}], pipe)


def test_scales_of_a_resized_case_and_the_minimum_of_a_map():
    x = np.arange(1, 513).reshape(1, 8, 8, 8)
    pipe = Pipeline([T.Resize(8), T.DeepSupervision([0.5])])
    (batch,) = PatchLoader([{"label": x}], pipe, 1, device="cpu")
    np.testing.assert_array_equal(batch["label_scales"][0][0], x[:, 1::2, 1::2, 1::2])
    pipe = Pipeline([T.CenterCrop((2, 2, 10), fill={"map": "minimum"})], roles={"dose": "map"})
    (batch,) = PatchLoader([{"dose": x}], pipe, 1, device="cpu")
    expected = np.pad(x[:, 3:5, 3:5], [(0, 0)] * 3 + [(1, 1)], constant_values=1)
    np.testing.assert_array_equal(batch["dose"][0], expected)
