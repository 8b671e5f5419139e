"""A bad file gets an error with its name, and a failed write leaves nothing."""

import gzip
import json
import sys
import tracemalloc

import numpy as np
import pytest
from file_checks import SHEARED, X, check_cuts, refused

from rpp3d import Volume, io
from rpp3d.errors import ArgumentError, ArgumentTypeError, BackendError

from support import needs
from support.data import noise
from support.formats import PACKAGES


@pytest.mark.parametrize("suffix", PACKAGES)
def test_a_truncated_file(tmp_path, suffix):
    needs.module(PACKAGES[suffix])
    io.write(tmp_path / f"cut{suffix}", Volume(noise((2, 6, 20, 20), "i2")))
    check_cuts(tmp_path / f"cut{suffix}")


@pytest.mark.parametrize("metadata", [None, {}])
def test_a_truncated_compressed_tiff(tmp_path, metadata):
    x = noise((6, 20, 20), "u2")
    needs.module("tifffile").imwrite(tmp_path / "cut.tif", x, compression="zlib", metadata=metadata)
    check_cuts(tmp_path / "cut.tif")


def test_a_truncated_b2nd(tmp_path):
    needs.module("blosc2").asarray(noise((6, 20, 20), "i2"), urlpath=str(tmp_path / "cut.b2nd"))
    check_cuts(tmp_path / "cut.b2nd")


@pytest.mark.parametrize("side", [500, 30000])
def test_a_promise_is_not_allocated(tmp_path, side):
    nibabel, _, mrcfile, tifffile = map(needs.module, ("nibabel", "nrrd", "mrcfile", "tifffile"))
    header, voxels = nibabel.Nifti1Header(), noise((100, 100, 100), "u1").tobytes()
    header.set_data_shape((side,) * 3)
    text = f"NRRD0004\ntype: uint8\ndimension: 3\nsizes: {side} {side} {side}\nencoding: gzip\n\n"
    (tmp_path / "a.nii").write_bytes(header.binaryblock + voxels)
    (tmp_path / "b.nii.gz").write_bytes(gzip.compress(header.binaryblock + voxels))
    (tmp_path / "c.nrrd").write_bytes(text.encode() + gzip.compress(voxels))
    with mrcfile.new(tmp_path / "d.mrc", X[0]) as file:
        file.header.nx = file.header.ny = side
    tifffile.imwrite(tmp_path / "e.tif", X[0], compression="zlib")
    with tifffile.TiffFile(tmp_path / "e.tif", mode="r+") as file:
        for page in file.pages:
            page.tags["ImageWidth"].overwrite(side**2)
    tracemalloc.start()
    try:
        for path in tmp_path.iterdir():
            refused(path, "promises")
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_nothing_is_unpickled(tmp_path):
    np.save(tmp_path / "x.npy", np.full((2, 3, 4), None))
    refused(tmp_path / "x.npy", "pickled")
    needs.module("zarr").create_array(tmp_path / "x.zarr", data=X, zarr_format=2)
    header = tmp_path / "x.zarr" / ".zarray"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"filters": [{"id": "pickle"}]}))
    refused(tmp_path / "x.zarr", "codec pickle")


def test_a_stored_expression_is_not_evaluated(tmp_path):
    array = needs.module("blosc2").asarray(X, urlpath=str(tmp_path / "x.b2nd"))
    (array + 1).save(str(tmp_path / "sum.b2nd"))
    refused(tmp_path / "sum.b2nd", "no plain array")


@pytest.mark.parametrize("value", [0.5, np.nan, np.inf, 1e10])
def test_a_label_that_is_no_integer(tmp_path, value):
    np.save(tmp_path / "x.npy", np.full((2, 3, 4), value))
    refused(tmp_path / "x.npy", "holds integers", label=True)


def test_grids(tmp_path):
    needs.module("nibabel")
    image, label = tmp_path / "image.nii", tmp_path / "label.nii"
    io.write(image, Volume(X, SHEARED))
    io.write(tmp_path / "label.npy", Volume(X[0]))
    io.check_same_grid(image, tmp_path / "label.npy")
    io.check_same_grid(image, Volume(X[0], SHEARED))
    for other in (Volume(X[..., 1:], SHEARED), Volume(X, SHEARED * [1, 1, 1.05, 1])):
        io.write(label, other)
        with pytest.raises(ArgumentError, match=r"label\.nii is on a different .*image\.nii"):
            io.check_same_grid(image, label)


def test_bad_arguments(tmp_path, monkeypatch):
    refused(tmp_path / "none.nii", "no such file")
    (tmp_path / "x.png").touch()
    refused(tmp_path / "x.png", "must end in")
    np.save(tmp_path / "flat.npy", np.ones((3, 4)))
    refused(tmp_path / "flat.npy", "shape")
    np.save(tmp_path / "complex.npy", np.ones((2, 3, 4), complex))
    refused(tmp_path / "complex.npy", "complex128")
    with pytest.raises(ArgumentError, match="is a URL"):
        io.read(f"file://{tmp_path}/flat.npy")
    for codes in ("LRS", "RA", "RASS", "XYZ"):
        with pytest.raises(ArgumentError, match="orient"):
            io.read(tmp_path / "flat.npy", orient=codes)
    with pytest.raises(ArgumentTypeError, match="Volume"):
        io.write(tmp_path / "x.npy", X)
    monkeypatch.setitem(sys.modules, "nrrd", None)
    with pytest.raises(BackendError, match="pip install pynrrd"):
        io.write(tmp_path / "x.nrrd", Volume(X))


def test_a_failed_write_keeps_the_old_file(tmp_path):
    needs.module("mrcfile")
    path = tmp_path / "x.mrc"
    path.write_text("old")
    with pytest.raises(ArgumentError, match=r"x\.mrc.*no int64"):
        io.write(path, Volume(X.astype(np.int64) + 2**60 + 1))
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
