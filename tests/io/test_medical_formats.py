"""MetaImage, Analyze, MGH, and the odd headers of NIfTI, NRRD and MRC."""

import bz2
import gzip
import struct
import zlib

import numpy as np
import pytest
from file_checks import (
    KJI,
    SHEARED,
    X,
    check,
    check_as_itk,
    check_boxes,
    check_cuts,
    itk_affine,
    itk_image,
    refused,
    spoil,
    upright,
)

from rpp3d import Volume, io

from support import needs
from support.data import assert_same_bits, noise

META = "ObjectType = Image\nNDims = 3\nDimSize = 7 6 5\nElementType = MET_SHORT\n"
NRRD = "NRRD0004\ntype: short\nendian: little\ndimension: 3\nsizes: 7 6 5\n"


@pytest.fixture
def sitk():
    return needs.module("SimpleITK")


@pytest.fixture
def nibabel():
    return needs.module("nibabel")


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("suffix", [".mha", ".mhd", ".hdr", ".img.gz", ".nii", ".nrrd", ".nhdr"])
def test_what_itk_writes(sitk, nibabel, tmp_path, suffix, is_packed):
    needs.module("nrrd")
    path = tmp_path / f"a scan{suffix}"
    for data in (X, *(X[:1].astype(dtype) for dtype in ("u1", "u2", "i4", "i8", "f4", "f8"))):
        sitk.WriteImage(image := itk_image(data), str(path), is_packed)
        check(path, data, itk_affine(image))
    check_boxes(path, data)


@pytest.mark.parametrize("suffix", [".mha", ".nii", ".hdr"])
def test_a_time_series_from_itk(sitk, nibabel, tmp_path, suffix):
    images = [itk_image(own[None]) for own in X]
    sitk.WriteImage(sitk.JoinSeries(images), str(path := tmp_path / f"x{suffix}"))
    check(path, X, itk_affine(images[0]))
    check(path, X[1:], time=1)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_itk_reads_what_is_written(sitk, nibabel, tmp_path, suffix):
    needs.module("nrrd")
    affine = itk_affine(itk_image(X))
    io.write(path := tmp_path / f"x{suffix}", Volume(X[:1], affine))
    image = sitk.ReadImage(str(path))
    assert_same_bits(sitk.GetArrayFromImage(image), X[0])
    np.testing.assert_allclose(itk_affine(image), affine, atol=1e-5)


@pytest.mark.parametrize(
    ("fields", "body"),
    [
        ("ElementSpacing = 1 2 3\nPosition = 4 5 6\n", X[0].tobytes()),
        ("ElementSize = 1 2 3\nElementByteOrderMSB = True\n", X[0].astype(">i2").tobytes()),
        ("BinaryDataByteOrderMSB = True\nHeaderSize = 3\n", b"abc" + X[0].astype(">i2").tobytes()),
        ("HeaderSize = -1\nOrientation = 0 1 0 1 0 0 0 0 -1\n", b"abc" + X[0].tobytes()),
        ("CompressedData = True\n", zlib.compress(X[0].tobytes())),
        ("BinaryData = False\n", " ".join(map(str, X[0].flat)).encode() + b"\n"),
    ],
    ids=["placed", "big-endian", "skip", "at the end", "compressed", "text"],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_typed_metaimage_header(tmp_path, fields, body, newline):
    (tmp_path / "the voxels.raw").write_bytes(body)
    path = tmp_path / "x.mhd"
    path.write_text(f"{META}{fields}ElementDataFile = the voxels.raw\n", newline=newline)
    check_as_itk(path)
    check(path, X[:1])


@pytest.mark.parametrize("files", ["s%d.raw 0 4 1", "LIST\ns0.raw\ns1.raw\ns2.raw\ns3.raw\ns4.raw"])
def test_a_metaimage_with_a_file_for_each_slice(sitk, tmp_path, files):
    for n, plane in enumerate(X[0]):
        plane.tofile(tmp_path / f"s{n}.raw")
    (path := tmp_path / "x.mhd").write_text(f"{META}ElementDataFile = {files}\n")
    check(path, X[:1])
    (tmp_path / "s3.raw").write_bytes(b"short")
    refused(path)
    (tmp_path / "s3.raw").unlink()
    refused(path)


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_damaged_metaimage(sitk, tmp_path, is_packed):
    image = itk_image(noise((1, 6, 20, 20), "i2"))
    for name in ("x.mha", "x.mhd"):
        sitk.WriteImage(image, str(tmp_path / name), is_packed)
    voxels = tmp_path / ("x.zraw" if is_packed else "x.raw")
    check_cuts(tmp_path / "x.mha", spare=0)
    check_cuts(tmp_path / "x.mhd", voxels, spare=0)
    voxels.unlink()
    refused(tmp_path / "x.mhd", f"{voxels.name} is missing")
    if is_packed:
        spoil(tmp_path / "x.mha", -500)
        refused(tmp_path / "x.mha")


@pytest.mark.parametrize("kind", ["AnalyzeImage", "Spm2AnalyzeImage", "Nifti1Pair", "Nifti2Pair"])
@pytest.mark.parametrize("name", ["x.hdr", "x.img", "x.img.gz", "X.HDR"])
def test_pairs_from_nibabel(nibabel, tmp_path, kind, name):
    needs.module("scipy")
    getattr(nibabel, kind)(X.T, SHEARED).to_filename(path := tmp_path / name)
    check(path, X, nibabel.load(path).affine[:, KJI])
    check_boxes(path, X[1:], time=1)


def test_analyze_with_spms_scaling_and_voxels_that_begin_like_gzip(nibabel, tmp_path):
    data = X[0].copy()
    data.view("u1").flat[:2] = 0x1F, 0x8B
    image = nibabel.Spm2AnalyzeImage(data.T, None)
    image.header.set_slope_inter(0.5)
    image.to_filename(tmp_path / "x.hdr")
    check(tmp_path / "x.hdr", data[None] * np.float32(0.5))


def test_a_damaged_pair(nibabel, tmp_path):
    nibabel.AnalyzeImage(X.T, None).to_filename(path := tmp_path / "x.hdr")
    check_cuts(path, spare=0)
    check_cuts(path, tmp_path / "x.img", spare=0)
    (tmp_path / "x.img").unlink()
    refused(path, "x.img, the other file of its pair, is missing")


@pytest.mark.parametrize("suffix", [".mgz", ".mgh"])
def test_mgh(nibabel, tmp_path, suffix):
    path, affine = tmp_path / f"x{suffix}", itk_affine(itk_image(X))
    for data in (X[:1].astype("u1"), X[:1].astype("i4"), X.astype("f4"), X):
        nibabel.MGHImage(data.T if len(data) > 1 else data[0].T, affine[:, KJI]).to_filename(path)
        check(path, data, affine)
    check_boxes(path, X[1:], time=1)
    check_cuts(path)


def test_a_spoilt_mgz(nibabel, tmp_path):
    nibabel.MGHImage(noise((9, 9, 9), "u1"), np.eye(4)).to_filename(path := tmp_path / "x.mgz")
    spoil(path, -200)
    refused(path)


@pytest.mark.parametrize(
    "changes",
    [
        {"srow_x": 0, "srow_y": 0, "srow_z": 0},
        {"srow_z": 0},
        {"sform_code": 0, "pixdim": [0, 0.5, 0.75, 3, 0, 0, 0, 0]},
        {"sform_code": 0, "pixdim": [1, 0.5, 0.75, 0, 0, 0, 0, 0]},
        {"sform_code": 0, "quatern_b": 0.7072, "quatern_c": 0.7072, "quatern_d": 0},
        {"dim": [5, 7, 6, 5, 0, 0, 0, 0]},
        {"scl_slope": 1, "scl_inter": np.nan},
        {"scl_slope": np.nan},
        {"vox_offset": 352, "bitpix": 0},
    ],
    ids=str,
)
def test_an_odd_nifti_header_is_read_as_itk_reads_it(sitk, nibabel, tmp_path, changes):
    sitk.WriteImage(itk_image(X[:1]), str(path := tmp_path / "x.nii"))
    edit_nifti(nibabel, path, changes)
    check_as_itk(path)


def test_a_negative_pixdim_is_read_as_nibabel_reads_it(sitk, nibabel, tmp_path):
    sitk.WriteImage(itk_image(X[:1]), str(path := tmp_path / "x.nii"))
    edit_nifti(nibabel, path, {"sform_code": 0, "pixdim": [-1, -0.5, 0.75, 3, 0, 0, 0, 0]})
    check(path, X[:1], nibabel.load(path).affine[:, KJI])


def edit_nifti(nibabel, path, changes):
    content = path.read_bytes()
    header = nibabel.Nifti1Header(content[:348])
    for field, value in changes.items():
        header[field] = value
    path.write_bytes(header.binaryblock + content[348:])


@pytest.mark.parametrize(
    "fields",
    [
        "spacings: 1 2 3",
        "spacings: 1 -2 3",
        "spacings: 1 2 3\naxis mins: 10 20 30",
        "spacings: 1 2 3\naxis mins: 10 20 30\ncenterings: node cell node",
        "spacings: 1 2 3\naxis mins: 10 20 30\ncenters: node node cell",
    ],
)
def test_a_nrrd_without_a_space(tmp_path, fields):
    needs.module("nrrd")
    path = tmp_path / "x.nrrd"
    path.write_bytes(f"{NRRD}encoding: raw\n{fields}\n\n".encode() + X[0].tobytes())
    check_as_itk(path)


@pytest.mark.parametrize(("encoding", "module"), [("gzip", gzip), ("bzip2", bz2)])
def test_nrrd_voxels_that_end_a_stream(tmp_path, encoding, module):
    nrrd, path = needs.module("nrrd"), tmp_path / "x.nhdr"
    path.write_text(f"{NRRD}encoding: {encoding}\nbyte skip: -1\ndata file: x.z\n")
    (tmp_path / "x.z").write_bytes(module.compress(b"another header" + X[0].tobytes()))
    check(path, nrrd.read(str(path), index_order="C")[0][None])
    check(path, X[:1])
    (tmp_path / "x.z").write_bytes(module.compress(X[0].tobytes()[1:]))
    refused(path, "truncated")


BYTES = np.resize(np.uint8([0, 1, 200]), (4, 5, 6))


@pytest.mark.parametrize(
    ("version", "limits", "imod_flags", "dtype"),
    [
        (0, (0, 200), 0, "u1"),  # IMOD before 4.9
        (20140, (0, 200), 1, "i1"),  # IMOD since then
        (0, (0, 200), None, "u1"),
        (0, (0, -1), None, "u1"),
        (0, (-56, 1), None, "i1"),
        (20141, (0, 200), None, "u1"),
        (20141, (0, -1), None, "i1"),
    ],
)
def test_the_sign_of_mrc_bytes(tmp_path, version, limits, imod_flags, dtype):
    with needs.module("mrcfile").new(path := tmp_path / "x.rec", BYTES.view("i1")) as file:
        file.header.nversion, (file.header.dmin, file.header.dmax) = version, limits
    if imod_flags is not None:
        with path.open("r+b") as file:
            file.seek(152)
            file.write(struct.pack("<4si", b"IMOD", imod_flags))
    check(path, BYTES[None].view(dtype))


def test_mrc_bytes_from_itk_and_mrcfile(sitk, tmp_path):
    mrcfile, path = needs.module("mrcfile"), tmp_path / "x.mrc"
    image = sitk.GetImageFromArray(BYTES)
    image.SetSpacing((1, 2, 3))
    sitk.WriteImage(image, str(path))
    check(path, BYTES[None], upright([1e-7, 2e-7, 3e-7]))
    for data in (BYTES.view("i1"), (BYTES % 100).view("i1")):
        mrcfile.write(path, data, overwrite=True)
        check(path, data[None])
