"""Files that the field's own libraries wrote are read right, and ours are read right by them."""

import gzip
import itertools
from pathlib import Path

import numpy as np
import pytest
from file_checks import KJI, SHEARED, X, check, check_boxes, upright
from hypothesis import given, settings
from hypothesis import strategies as st

from rpp3d import Volume, io
from rpp3d.io.formats import can_write, is_supported, split_suffix

from support import needs
from support.data import assert_same_bits, noise
from support.formats import PACKAGES


@pytest.mark.parametrize("suffix", PACKAGES)
def test_what_is_written_is_read(tmp_path, suffix):
    needs.module(PACKAGES[suffix])
    path = tmp_path / f"é scan{suffix.upper()}"

    @settings(max_examples=20, derandomize=True, deadline=None)
    @given(
        st.tuples(*[st.integers(1, 4)] * 4),
        st.sampled_from(["?", "u1", "i1", ">i2", "u2", "i4", "i8", "u8", "f2", "f4", ">f8"]),
    )
    def run(shape, dtype):
        data = (np.arange(np.prod(shape)) % 100).reshape(shape).astype(dtype)[..., ::-1]
        io.write(path, Volume(data, SHEARED))
        back = io.read(path)
        np.testing.assert_array_equal(back.data, data.astype(back.data.dtype), strict=True)
        assert back.data.dtype.isnative
        if suffix in (".nii", ".nii.gz", ".nrrd"):
            np.testing.assert_allclose(back.affine, SHEARED, atol=1e-6)
        if suffix != ".npy":
            np.testing.assert_allclose(back.spacing, Volume(data, SHEARED).spacing, 1e-5)

    run()
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", PACKAGES)
def test_boxes_from_threads_leave_no_file_open(tmp_path, suffix):
    needs.module(PACKAGES[suffix])
    io.write(tmp_path / f"x{suffix}", Volume(X))
    check_boxes(tmp_path / f"x{suffix}", X)


def test_writes_from_any_device(target, tmp_path, monkeypatch):
    if target.name == "hip-standin":  # it lacks CuPy's copy to the host
        monkeypatch.setattr(target.standin.Array, "get", lambda a: target.get(a), raising=False)
    io.write(tmp_path / "x.npy", Volume(target.put(X)))
    assert_same_bits(np.load(tmp_path / "x.npy"), X)


def test_suffixes():
    assert split_suffix("a/b.1.NII.gz") == ("b.1", ".NII.gz")
    assert is_supported("a.zarr/") and not can_write("a.h5") and not is_supported("a.pkl")


@pytest.mark.parametrize(
    "name", ["anatomical.nii", "example4d.nii.gz", "example_nifti2.nii.gz", "functional.nii"]
)
def test_real_scans_and_their_reorientation(name):
    nibabel = needs.module("nibabel")
    path = Path(nibabel.__file__).parent / "tests" / "data" / name
    image = nibabel.load(path)
    for orient, expected in ((None, image), ("RAS", nibabel.as_closest_canonical(image))):
        volume = io.read(path, orient=orient)
        np.testing.assert_allclose(volume.data.squeeze(), expected.get_fdata().T, 1e-6)
        np.testing.assert_allclose(volume.affine, expected.affine[:, KJI], atol=1e-5)


def test_reorients_from_every_orientation(tmp_path):
    nibabel = needs.module("nibabel")
    for order, signs in itertools.product(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    ):
        image = nibabel.Nifti1Image(X.T, SHEARED[:, [*order, 3]] * [*signs, 1])
        image.to_filename(tmp_path / "x.nii")
        expected, volume = (
            nibabel.as_closest_canonical(image),
            io.read(tmp_path / "x.nii", orient="RAS"),
        )
        assert_same_bits(volume.data, np.asarray(expected.dataobj).T)
        np.testing.assert_allclose(volume.affine, expected.affine[:, KJI], atol=1e-5)


def test_reorients_to_all_48_codes(tmp_path):
    nibabel = needs.module("nibabel")
    image = nibabel.Nifti1Image(X.T, SHEARED[:, [1, 2, 0, 3]] * [1, -1, 1, 1])
    image.to_filename(tmp_path / "x.nii")
    for pairs in itertools.permutations(["RL", "AP", "SI"]):
        for codes in itertools.product(*pairs):
            ends = nibabel.io_orientation(image.affine), nibabel.orientations.axcodes2ornt(codes)
            expected = image.as_reoriented(nibabel.orientations.ornt_transform(*ends))
            volume = io.read(tmp_path / "x.nii", orient="".join(codes).lower())
            assert_same_bits(volume.data, np.asarray(expected.dataobj).T)
            np.testing.assert_allclose(volume.affine, expected.affine[:, KJI], atol=1e-5)


def test_odd_nifti_files(tmp_path):
    nibabel, path = needs.module("nibabel"), tmp_path / "x.nii"
    for shape, data in (((7, 6, 5, 1), X[:1]), ((7, 6, 5, 1, 2), X), ((7, 6), X[:1, :1])):
        image = nibabel.Nifti1Image(data.T.reshape(shape), SHEARED)
        image.set_qform(np.eye(4), 1, update_affine=False)
        image.header.set_xyzt_units("micron")
        image.to_filename(path)
        check(path, data, SHEARED[:, KJI] * [[1e-3], [1e-3], [1e-3], [1]])
    colours = noise((5, 6, 7, 3), "u1")
    nibabel.Nifti1Image(colours.view([(c, "u1") for c in "RGB"])[..., 0].T, None).to_filename(path)
    check(path, np.moveaxis(colours, 3, 0))


@pytest.mark.parametrize("stored", ["uint8", "int16", "float32"])
def test_labels_are_exact_integers(tmp_path, stored):
    nibabel, labels = needs.module("nibabel"), np.array([0, 1, 2, 7])[X % 4]
    image = nibabel.Nifti1Image(labels.T.astype("f4"), np.eye(4), dtype=stored)
    image.to_filename(tmp_path / "x.nii")
    data = io.read(tmp_path / "x.nii", label=True).data
    assert data.dtype.kind in "iu" and (data == labels).all()
    assert io.read(tmp_path / "x.nii").data.dtype == np.float32


def test_the_shared_files():
    for package in ("nibabel", "tifffile", "mrcfile"):
        needs.module(package)
    folder, stored = needs.shared_data(), np.arange(60).reshape(3, 4, 5).T
    odd = {path.stem: io.read(path, label="label" in path.stem) for path in folder.glob("nifti/*")}
    assert odd["qform_ne_sform"].affine[0, 2] < 0 < odd["qform_only"].affine[0, 2]
    assert odd["no_form"].spacing == (3, 2, 1)
    assert odd["sheared"].affine[1, 0] == pytest.approx(0.8)
    assert (odd["scaled"].data == 2 * stored - 1024).all()
    assert np.unique(odd["label_autoscaled"].data).tolist() == [0, 1, 2, 7]
    assert (odd["vector5d"].data == [stored, stored + 100]).all()
    assert io.read(folder / "nuclei/image.tif").data.shape == (1, 31, 61, 57)
    assert len(np.unique(io.read(folder / "nuclei/label.tif", label=True).data)) == 52
    assert io.read(folder / "cryoem/EMD-3197.map").spacing == pytest.approx([11.4e-7] * 3)
    io.check_same_grid(folder / "ct/image.nii.gz", folder / "ct/label.nii.gz")


def test_the_libraries_read_what_is_written(tmp_path):
    nibabel, nrrd, tifffile, mrcfile = map(needs.module, ("nibabel", "nrrd", "tifffile", "mrcfile"))
    for suffix in PACKAGES:
        io.write(tmp_path / f"x{suffix}", Volume(X, SHEARED))
    image = nibabel.load(tmp_path / "x.nii.gz")
    assert_same_bits(np.asarray(image.dataobj).T, X)
    np.testing.assert_allclose(image.affine[:, KJI], SHEARED, atol=1e-6)
    data, header = nrrd.read(str(tmp_path / "x.nrrd"), index_order="C")
    assert_same_bits(data, X)
    assert header["space origin"].tolist() == [-10, 20, 30]
    assert_same_bits(tifffile.imread(tmp_path / "x.tif").swapaxes(0, 1), X)
    assert_same_bits(mrcfile.read(tmp_path / "x.mrc"), X)
    assert mrcfile.validate(tmp_path / "x.mrc")


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "ascii"])
@pytest.mark.parametrize(
    ("name", "space", "signs"),
    [("x.nrrd", "left-posterior-superior", [-1, -1, 1]), ("x.nhdr", "RAS", [1, 1, 1])],
)
def test_nrrd_with_channels_first(tmp_path, encoding, name, space, signs):
    columns = SHEARED[:3, KJI].T * signs
    header = {
        "space": space,
        "space directions": np.vstack([[np.nan] * 3, columns[:3]]),
        "space origin": columns[3],
        "encoding": encoding,
    }
    data = np.moveaxis(X, 0, 3).astype(">i2")
    needs.module("nrrd").write(str(tmp_path / name), data, header, index_order="C")
    check(tmp_path / name, X, SHEARED)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"byteorder": ">"}], ids=str)
def test_tiff(tmp_path, options):
    tifffile, path = needs.module("tifffile"), tmp_path / "x.tif"
    tifffile.imwrite(path, X[0], metadata=None, **options)
    check(path, X[:1], upright([1, 1, 1]))
    tifffile.imwrite(path, X[0, :3], photometric="rgb", planarconfig="separate", **options)
    check(path, X[:1, :3])
    said = {"axes": "ZCYX", "spacing": 3, "unit": "um"}
    tifffile.imwrite(
        path, X.swapaxes(0, 1), imagej=True, resolution=(2, 4), metadata=said, **options
    )
    check(path, X, upright([0.5e-3, 0.25e-3, 3e-3]))
    said = {"axes": "CZYX", "PhysicalSizeX": 1, "PhysicalSizeY": 2, "PhysicalSizeZ": 300}
    tifffile.imwrite(path, X, ome=True, metadata=said | {"PhysicalSizeZUnit": "nm"}, **options)
    check(path, X, upright([1e-3, 2e-3, 0.3e-3]))
    with tifffile.TiffWriter(path) as file:
        for plane in X[0]:
            file.write(plane)
    check(path, X[:1])


def test_mrc_axis_order(tmp_path):
    with needs.module("mrcfile").new(tmp_path / "x.map", X[0].astype(">i2")) as file:
        header = file.header
        header.mapc, header.mapr, header.maps = 3, 1, 2
        header.mx, header.my, header.mz, header.cella = 6, 5, 7, (6, 10, 21)
        header.nxstart = -2
    affine = np.array([[0, 1, 0, 0], [2, 0, 0, 0], [0, 0, 3, -6], [0, 0, 0, 1e7]]) * 1e-7
    check(tmp_path / "x.map", X[:1], affine)
    assert_same_bits(io.read(tmp_path / "x.map", orient="RAS").data[0], X[0].transpose(2, 0, 1))
    (tmp_path / "x.map.gz").write_bytes(gzip.compress((tmp_path / "x.map").read_bytes()))
    io.write(tmp_path / "y.mrc", io.read(tmp_path / "x.map.gz"))
    check(tmp_path / "y.mrc", X[:1], affine)


def test_npy_in_fortran_order(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(X.astype(">i2")))
    check_boxes(tmp_path / "x.npy", X)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr(tmp_path, version):
    group = needs.module("zarr").open_group(tmp_path / "x.zarr", mode="w", zarr_format=version)
    group.create_array("fine.zarr", data=X, chunks=(1, 3, 4, 4))
    check(tmp_path / "x.zarr" / "fine.zarr", X)
    steps = [
        {"type": "scale", "scale": [1, 3, 2, 1]},
        {"type": "translation", "translation": [0, 6, 5, 4]},
    ]
    image = {
        "axes": [{"name": "c"}, *({"name": name, "unit": "micrometer"} for name in "zyx")],
        "datasets": [{"path": "fine.zarr", "coordinateTransformations": steps}, {"path": "1"}],
    }
    said = {"multiscales": [image]}
    group.attrs.update(said if version == 2 else {"ome": said})
    check(tmp_path / "x.zarr", X, upright([1e-3, 2e-3, 3e-3], [4e-3, 5e-3, 6e-3]))
    check_boxes(tmp_path / "x.zarr", X)


def test_b2nd(tmp_path):
    needs.module("blosc2").asarray(X, urlpath=str(tmp_path / "é.b2nd"), chunks=(1, 3, 4, 4))
    (tmp_path / "é.pkl").write_text("not read")
    check_boxes(tmp_path / "é.b2nd", X)
