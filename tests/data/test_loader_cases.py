"""Cases as people hold them: in containers, as open objects, on several grids, and changing."""

import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import rpp3d
from rpp3d import Pipeline, Volume, io
from rpp3d import transforms as T
from rpp3d.data import PatchLoader, grids

from support import needs
from support.loading import SIZE, assert_as_whole, make_cases

AIMED = [T.Normalize(), T.RandomCrop(SIZE, 0.7), T.RandomAffine(20, p=0.5)]


class Sliceable:
    def __init__(self, array):
        self._array, self.shape, self.dtype, self.voxels = array, array.shape, array.dtype, 0

    def __getitem__(self, index):
        self.voxels += self._array[index].size
        return self._array[index]


def hdf5_file(folder, case, **options):
    with needs.module("h5py").File(path := folder / f"{case['n']}.h5", "w") as file:
        file.create_dataset("raw", data=case["image"], **options)
        file.create_dataset("masks/cells", data=case["label"][0], **options)
    return path


def in_hdf5(folder, case, **options):
    path = hdf5_file(folder, case, **options)
    return {"image": path / "raw", "label": f"{path}/masks/cells"}


def open_objects(folder, case):
    label = needs.module("h5py").File(hdf5_file(folder, case, chunks=True))["masks/cells"]
    return {"image": needs.module("zarr").array(case["image"], chunks=(1, 9, 9, 9)), "label": label}


def in_zarr(folder, case):
    io.write(path := folder / f"{case['n']}.ome.zarr", Volume(case["image"]))
    needs.module("zarr").open_group(path).create_array("labels/cells", data=case["label"])
    return {"image": path, "label": path / "labels/cells"}


def tiles_and_slices(folder, case):
    write, image, label = needs.module("tifffile").imwrite, [], folder / f"label{case['n']}"
    label.mkdir()
    for c, volume in enumerate(case["image"]):
        image.append(folder / f"{case['n']}-{c}.btf")
        write(image[-1], volume, bigtiff=True, tile=(16, 16), compression="zlib")
    for d, plane in enumerate(case["label"][0]):
        write(label / f"z{d}.tif", plane)
    return {"image": image, "label": label}


def chosen_channels(folder, case):
    np.save(path := folder / f"{case['n']}.npy", np.concatenate([case["label"], case["image"]]))
    return {"image": io.open(path, channels=[1, 2]), "label": Sliceable(case["label"])}


HOLDERS = {
    "plain HDF5": in_hdf5,
    "compressed HDF5": lambda folder, case: in_hdf5(folder, case, compression="gzip"),
    "open objects": open_objects,
    "OME-Zarr": in_zarr,
    "tiles and slices": tiles_and_slices,
    "chosen channels": chosen_channels,
}


@pytest.mark.parametrize("name", HOLDERS)
def test_any_holder_gives_the_patches_of_its_arrays(name, where, tmp_path):
    cases, pipe = make_cases()[:3], Pipeline(AIMED, seed=0)
    held = [case | HOLDERS[name](tmp_path, case) for case in cases]
    for _ in range(2):
        patches = PatchLoader(held, pipe, 2, cache_dir=tmp_path / "cache", **where)
        assert_as_whole(patches, pipe, cases)


def test_of_an_object_only_boxes_are_read():
    image = Sliceable(np.zeros((50, 50, 50), "f4"))
    list(PatchLoader([{"image": image}], Pipeline([T.RandomCrop(5)]), 1, device="cpu"))
    assert image.voxels == 125


def test_an_objects_error_names_its_case():
    (image := Sliceable(np.zeros((9, 9, 9), "f4")))._array = np.zeros((2, 2, 2), "f4")
    with pytest.raises(rpp3d.Error, match=r"cases\[0\]\['image'\].*slicing it gave"):
        list(PatchLoader([{"image": image}], Pipeline([]), 1, device="cpu"))


def whole(case, **options):
    (batch,) = PatchLoader([case], Pipeline([]), 1, device="cpu", **options)
    return {key: own[0] for key, own in batch.items()}


def test_a_mask_that_itk_made_of_a_sheared_image_can_be_trusted(tmp_path):
    nibabel, sitk = needs.module("nibabel"), needs.module("SimpleITK")
    (affine := np.diag([-0.5, 0.5, 3, 1]))[0, 1] = 0.5 * 0.0023
    image = nibabel.Nifti1Image(np.random.default_rng(0).integers(0, 2, (99, 99, 3), "u1"), affine)
    image.set_qform(affine, 1)
    case = {"image": tmp_path / "image.nii", "label": tmp_path / "label.nii"}
    nibabel.save(image, case["image"])
    sitk.WriteImage(sitk.ReadImage(case["image"]) > 0, case["label"])
    with pytest.raises(rpp3d.Error, match=r"label\.nii is on a different grid.*grids='trust'"):
        whole(case)
    np.testing.assert_array_equal(whole(case, grids="trust")["label"][0], image.dataobj.T)


@pytest.mark.parametrize("rule", ["check", "trust", "resample"])
def test_sizes_that_differ_need_affines_and_resampling(rule):
    image, label = np.zeros((1, 4, 4, 4), "f4"), np.ones((1, 2, 2, 2), "u1")
    with pytest.raises(rpp3d.Error, match="both have an affine"):
        whole({"image": Volume(image), "label": label}, grids=rule)
    if rule != "resample":
        with pytest.raises(rpp3d.Error, match="pass grids='resample'"):
            whole({"image": Volume(image), "label": Volume(label)}, grids=rule)


@given(st.tuples(*[st.integers(-12, 22)] * 3))
def test_a_label_of_part_of_its_image_is_zero_elsewhere(corner):
    part, affine = np.random.default_rng(0).integers(1, 9, (1, 7, 9, 11), "u8"), np.eye(4)
    affine[:3, 3] = corner
    expected = np.zeros((1, 60, 60, 60), "u8")
    expected[:, *(slice(20 + c, 20 + c + n) for c, n in zip(corner, (7, 9, 11), strict=True))] = (
        part
    )
    expected = expected[:, 20:40, 20:40, 20:40]
    case = {"image": Volume(np.zeros((20, 20, 20), "f4"), np.eye(4)), "label": Volume(part, affine)}
    np.testing.assert_array_equal(whole(case, grids="resample")["label"], expected, strict=True)
    pipe = Pipeline([T.RandomCrop(1, 1)])
    (batch,) = PatchLoader([case], pipe, 9, device="cpu", patches_per_case=9, grids="resample")
    assert batch["label"].all() == expected.any()


@pytest.mark.parametrize("is_stored", [True, False])
def test_other_grids_are_resampled_as_by_scipy(is_stored, where, tmp_path, monkeypatch):
    monkeypatch.setattr(grids, "MOST_STORED_BYTES", 10**9 * is_stored)
    rng, (case, *_) = np.random.default_rng(0), make_cases()
    pet, label = rng.random((20, 20, 25), "f4"), rng.integers(0, 3, (9, 9, 9), "u1")
    around = np.array([[2, 0.1, 0, -4], [-0.1, 2, 0, -4], [0, 0, 2.1, -4], [0, 0, 0, 1]])
    inside = np.array([[0, 1.31, 0, 3.1], [1.73, 0, 0, 5.2], [0, 0, -2.19, 30.3], [0, 0, 0, 1]])
    volumes = [(case["image"][0], np.eye(4)), (pet, around), (label, inside)]
    paths = [tmp_path / f"{n}.nrrd" for n in range(3)]
    for path, volume in zip(paths, volumes, strict=True):
        io.write(path, Volume(*volume))

    def on_grid(array, affine, order):
        options = {"output_shape": case["image"].shape[1:], "order": order, "mode": "grid-constant"}
        return ndimage.affine_transform(array, np.linalg.inv(affine), **options)

    case["image"][1], case["label"] = on_grid(pet, around, 1), on_grid(label, inside, 0)[None]
    pipe = Pipeline(AIMED, seed=0, label_interpolation="nearest")
    files = [{"image": paths[:2], "label": paths[2], "n": 0}]
    for epoch in range(3):
        patches = PatchLoader(files, pipe, 1, grids="resample", cache_dir=tmp_path / "c", **where)
        patches.set_epoch(epoch)
        assert_as_whole(patches, pipe, [case], epoch)


def test_a_cache_tells_a_resampled_label_from_its_file(tmp_path):
    (label := np.zeros((9, 9, 9), "u1"))[2, 3, 4] = 1
    io.write(tmp_path / "label.nrrd", Volume(label, np.eye(4)))
    for shift in (0, 1, 2):
        (affine := np.eye(4))[0, 3] = shift
        case = {"image": Volume(label, affine), "label": tmp_path / "label.nrrd"}
        options = {"device": "cpu", "grids": "resample", "cache_dir": tmp_path}
        (batch,) = PatchLoader([case], Pipeline([T.RandomCrop(1, 1)]), 1, **options)
        assert batch["label"].item() == 1


def test_cases_of_one_shape_and_unlike_spacing_give_a_list():
    cases = [{"image": Volume(np.ones((8, 8, 8), "f4"), np.diag([s, 1, 1, 1]))} for s in (1, 2)]
    (batch,) = PatchLoader(cases, Pipeline([T.Resample(1)]), 2, device="cpu", shuffle=False)
    assert [own.shape for own in batch["image"]] == [(1, 8, 8, 8), (1, 16, 8, 8)]


@pytest.mark.parametrize("change", ["data file", "shortened", "chunks", "slice"])
def test_a_change_behind_a_header_is_an_error(change, tmp_path):
    values, write = np.ones((20, 20, 20), "f4"), needs.module("tifffile").imwrite
    needs.module("nrrd").write(str(tmp_path / "a.nhdr"), values, {"encoding": "raw"})
    array = needs.module("zarr").create_array(tmp_path / "a.zarr", data=values, chunks=(8, 8, 8))
    (slices := tmp_path / "slices").mkdir()
    for d, plane in enumerate(values):
        write(slices / f"{d}.tif", plane)
    name, work = {
        "data file": ("a.nhdr", lambda: (2 * values).tofile(tmp_path / "a.raw")),
        "shortened": ("a.nhdr", lambda: os.truncate(tmp_path / "a.raw", 100)),
        "chunks": ("a.zarr", lambda: array.__setitem__(..., 2)),
        "slice": ("slices", lambda: write(slices / "9.tif", 2 * values[0])),
    }[change]
    for path in filter(os.path.isfile, tmp_path.rglob("*")):  # clocks tick more slowly than this
        os.utime(path, (0, 0))
    options = {"device": "cpu", "cache_dir": tmp_path / "cache"}
    patches = PatchLoader([{"image": tmp_path / name}], Pipeline([T.RandomCrop(4)]), 1, **options)
    list(patches), work()
    if change == "slice":  # the stack has been stored, and only the next loader looks again
        assert whole({"image": slices}, cache_dir=tmp_path / "cache")["image"].max() == 2
    else:
        with pytest.raises(rpp3d.Error, match=f"{name} has changed"):
            list(patches)
