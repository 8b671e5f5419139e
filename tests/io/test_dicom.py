"""Series as scanners write them, built with pydicom, against ITK's series reader."""

from pathlib import Path

import numpy as np
import pytest
from file_checks import (
    TURN,
    X,
    check,
    check_as_itk,
    check_boxes,
    check_cuts,
    itk_affine,
    itk_image,
    itk_voxels,
    refused,
)

from rpp3d import io

from support import needs

CT, ENHANCED_CT = "1.2.840.10008.5.1.4.1.1.2", "1.2.840.10008.5.1.4.1.1.2.1"
CAPTURE, CONTOURS = "1.2.840.10008.5.1.4.1.1.7", "1.2.840.10008.5.1.4.1.1.481.3"
SHUFFLED = [3, 0, 4, 1, 2]
DIRECTIONS = TURN.T[:2].ravel().tolist()
AFFINE_STEP = 3 * TURN[:, 2]


def dataset(**fields):
    made = needs.module("pydicom").Dataset()
    made.update({name: value for name, value in fields.items() if value is not None})
    return made


def save(path, voxels=None, syntax="1.2.840.10008.1.2.1", **fields):
    pydicom = needs.module("pydicom")
    uids = {"SeriesInstanceUID": "1.2.3", "SOPInstanceUID": pydicom.uid.generate_uid()}
    made = dataset(**{"SOPClassUID": CT, "Modality": "CT", **uids, **fields})
    made.file_meta = pydicom.dataset.FileMetaDataset()
    if voxels is not None:
        made.set_pixel_data(voxels, "MONOCHROME2", 16)
    if pydicom.uid.UID(syntax).is_compressed:
        made.compress(syntax)
    made.file_meta.TransferSyntaxUID = syntax
    made.save_as(path, enforce_file_format=True)


def position(n, step=AFFINE_STEP):
    return np.round([10, -20, 30] + n * np.array(step), 4).tolist()


def save_slice(path, n, **fields):
    placed = {
        "ImagePositionPatient": position(n),
        "ImageOrientationPatient": DIRECTIONS,
        "PixelSpacing": [0.75, 0.5],
        "SliceThickness": 5,
        "InstanceNumber": 9 - n,
    }
    save(path, X[0, n % 5], **placed | fields)


def save_series(folder, each=lambda n: {}, **fields):
    """Neither the names nor the instance numbers are in the order of the slices."""
    for name, n in enumerate(SHUFFLED):
        save_slice(folder / f"IM{name}", n, **fields | each(n))


def as_itk(folder):
    sitk = needs.module("SimpleITK")
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


@pytest.mark.parametrize(
    "syntax", ["1.2.840.10008.1.2", "1.2.840.10008.1.2.1", "1.2.840.10008.1.2.5"]
)
def test_a_series_is_ordered_by_position(tmp_path, syntax):
    save_series(tmp_path, syntax=syntax)
    save(tmp_path / "contours.dcm", SOPClassUID=CONTOURS, SeriesInstanceUID="1.2.4")
    for name in ("notes.txt", "DICOMDIR", "._IM0.dcm", "view.png"):
        (tmp_path / name).write_text("no slice")
    image = as_itk(tmp_path)
    check(tmp_path, itk_voxels(image), itk_affine(image))
    check(tmp_path, X[:1], itk_affine(itk_image(X)))
    check_boxes(tmp_path, X[:1])
    check_as_itk(tmp_path / "IM0")


def test_each_slice_has_its_own_scaling(tmp_path):
    save_series(tmp_path, lambda n: {"RescaleSlope": 1 + n / 4, "RescaleIntercept": -1024 * n})
    n = np.arange(5)[:, None, None]
    check(tmp_path, (X[:1] * (1 + n / 4) - 1024 * n).astype("f4"))
    save_series(tmp_path, RescaleSlope=1, RescaleIntercept=-1024)
    check(tmp_path, itk_voxels(as_itk(tmp_path)).astype("f4"))
    check(tmp_path, X[:1].astype("i4") - 1024, label=True)


def test_a_tilted_gantry_keeps_each_slice_in_place(tmp_path):
    needs.module("SimpleITK")
    save_series(tmp_path, lambda n: {"ImagePositionPatient": position(n, (0, 0, 2))})
    affine = itk_affine(itk_image(X))
    affine[:3, 0] = 0, 0, 2
    check(tmp_path, X[:1], affine)


def test_what_itk_writes(tmp_path):
    sitk, image = needs.module("SimpleITK"), itk_image(X[:1])
    sitk.WriteImage(sitk.Cast(image, sitk.sitkUInt16), str(tmp_path / "frames.dcm"))
    check_as_itk(tmp_path / "frames.dcm")
    check(tmp_path / "frames.dcm", X[:1].astype("u2"))
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for modality in ("CT", "OT"):
        (folder := tmp_path / modality).mkdir()
        for name, n in enumerate(SHUFFLED):
            plane = image[:, :, n : n + 1]
            plane["0008|0060"], plane["0020|000e"], plane["0020|0013"] = modality, "1.2.3", str(n)
            writer.SetFileName(str(folder / f"{name}.dcm"))
            writer.Execute(plane)
        check(folder, X[:1], itk_affine(as_itk(folder)))


def test_captures_without_positions_go_by_their_numbers(tmp_path):
    for name, n in enumerate(SHUFFLED):
        save(tmp_path / f"{name}.dcm", X[0, n], SOPClassUID=CAPTURE, InstanceNumber=n + 8)
    check(tmp_path, itk_voxels(as_itk(tmp_path)))
    check(tmp_path, X[:1])
    (tmp_path / "4.dcm").unlink()
    refused(tmp_path, "no positions")


@pytest.mark.parametrize(
    ("n", "fields", "reason"),
    [
        (6, {}, "uneven spacing: IM2 and odd are 6 mm apart"),
        (2, {}, "IM4 and odd have the same position"),
        (5, {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}, "odd differ in direction"),
        (5, {"PixelSpacing": [1, 1]}, "odd differ in direction or pixel spacing"),
        (5, {"ImageType": ["ORIGINAL", "MOSAIC"]}, "odd is a mosaic"),
        (5, {"SeriesInstanceUID": "1.2.4"}, r"2 series: 1\.2\.3 \(unnamed, 5 files\), 1\.2\.4"),
    ],
)
def test_slices_that_make_no_volume(tmp_path, n, fields, reason):
    needs.module("SimpleITK")
    save_series(tmp_path)
    save_slice(tmp_path / "odd", n, **fields)
    refused(tmp_path, reason)


def test_one_of_several_series(tmp_path):
    needs.module("SimpleITK")
    save_series(tmp_path)
    save_slice(tmp_path / "odd", 1, SeriesInstanceUID="1.2.4")
    check(tmp_path / "1.2.3", X[:1])
    check(tmp_path / "1.2.4", X[:1, 1:2])
    refused(tmp_path / "1.2.5", "no series 1.2.5")


def save_frames(path, order, slope=lambda n: 2):
    shared = dataset(
        PlaneOrientationSequence=[dataset(ImageOrientationPatient=DIRECTIONS)],
        PixelMeasuresSequence=[dataset(PixelSpacing=[0.75, 0.5], SliceThickness=3)],
    )
    frames = [
        dataset(
            PlanePositionSequence=[dataset(ImagePositionPatient=position(n))],
            PixelValueTransformationSequence=[dataset(RescaleSlope=slope(n), RescaleIntercept=-9)],
        )
        for n in order
    ]
    groups = {
        "SharedFunctionalGroupsSequence": [shared],
        "PerFrameFunctionalGroupsSequence": frames,
    }
    save(path, X[0, order], SOPClassUID=ENHANCED_CT, **groups)


def test_the_frames_of_an_enhanced_file(tmp_path):
    save_frames(path := tmp_path / "x.dcm", [0, 1, 2, 3, 4])
    image = needs.module("SimpleITK").ReadImage(str(path))
    save_frames(path, SHUFFLED)
    check(path, itk_voxels(image).astype("f4"), itk_affine(image))
    check_boxes(path, X[:1].astype("f4") * 2 - 9)
    save_frames(path, [0, 1, 0, 1])
    refused(path, "frame 1 and frame 3 have the same position")
    save_frames(path, [0, 1, 3])
    refused(path, "uneven spacing")
    save_frames(path, SHUFFLED, lambda n: n + 1)
    refused(path, "differ in scaling")


def test_real_files():
    needs.module("SimpleITK")
    pydicom = needs.module("pydicom")
    folder = Path(pydicom.__file__).parent / "data" / "test_files"
    for name in ("CT_small.dcm", "MR_small_bigendian.dcm", "MR_small_RLE.dcm", "image_dfl.dcm"):
        read = pydicom.dcmread(folder / name)
        expected = pydicom.pixels.apply_modality_lut(read.pixel_array, read)
        np.testing.assert_array_equal(io.read(folder / name).data[0, 0], expected)
    dose = pydicom.dcmread(folder / "rtdose.dcm")
    check(folder / "rtdose.dcm", (dose.pixel_array[None] * dose.DoseGridScaling).astype("f4"))
    image = as_itk(series := folder / "dicomdirtests" / "98892001" / "CT5N")
    check(series, itk_voxels(image).astype("f4"), itk_affine(image))
    refused(folder / "liver_1frame.dcm", "segmentation object")
    refused(folder / "SC_rgb_rle_16bit.dcm", "colours of more than 8 bits")


def test_a_damaged_slice(tmp_path):
    needs.module("SimpleITK")
    save_series(tmp_path)
    last = (tmp_path / "IM2").rename(tmp_path / "last.dcm")
    check_cuts(last, spare=0)
    check_cuts(tmp_path, last, spare=0)
    last.write_bytes(last.read_bytes()[:300])
    refused(tmp_path, "last.dcm")
