"""TIFFs by plane, tile and level, and folders of slices."""

import numpy as np
import pytest
from file_checks import X, check, check_boxes, check_cuts, itk_voxels, refused, spoil, upright
from hypothesis import given, settings
from hypothesis import strategies as st

from rpp3d import io

from support import needs
from support.data import assert_same_bits, noise

BIG = noise((4, 70, 50), "u2")


@pytest.fixture
def tifffile():
    return needs.module("tifffile")


@pytest.mark.parametrize("name", ["x.tif", "x.ome.tif", "x.btf"])
@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"metadata": None}], ids=str)
@pytest.mark.parametrize("shape", [(6, 7), (1, 6, 7), (1, 1, 6, 7)], ids=str)
def test_a_stack_written_plane_by_plane(tifffile, tmp_path, name, options, shape):
    sitk = needs.module("SimpleITK")
    with tifffile.TiffWriter(path := tmp_path / name, bigtiff=name == "x.btf") as file:
        for plane in X[0]:
            file.write(plane.reshape(shape), **options)
    check(path, itk_voxels(sitk.ReadImage(str(path), imageIO="TIFFImageIO")))
    check_boxes(path, X[:1])


def test_a_stack_appended_in_parts(tifffile, tmp_path):
    for part in np.split(X[0], [2, 3]):
        tifffile.imwrite(tmp_path / "parts.tif", part, append=True)
    check_boxes(tmp_path / "parts.tif", X[:1])
    for planes in X.swapaxes(0, 1):
        tifffile.imwrite(tmp_path / "channels.tif", planes, append=True, metadata={"axes": "CYX"})
        tifffile.imwrite(tmp_path / "unnamed.tif", planes[:, None], append=True)
        tifffile.imwrite(tmp_path / "volumes.tif", X, append=True)
    for name in ("channels.tif", "unnamed.tif", "volumes.tif"):
        check_boxes(tmp_path / name, X)
    colours = noise((5, 6, 7, 3), "u1")
    for plane in colours:
        tifffile.imwrite(tmp_path / "colours.tif", plane, append=True, photometric="rgb")
    check_boxes(tmp_path / "colours.tif", np.moveaxis(colours, 3, 0))


def test_planes_that_are_left_out_give_a_warning(tifffile, tmp_path):
    for plane in (*X[0], X[1, 0].astype("f4"), X[0, 0, :3]):
        tifffile.imwrite(path := tmp_path / "x.tif", plane, append=True)
    with pytest.warns(UserWarning, match="further planes"):
        check(path, X[:1])
    check(path / "5", X[1:, :1].astype("f4"))


@pytest.mark.parametrize("axes", ["ZYX", "TYX"])
def test_several_stacks_stay_apart(tifffile, tmp_path, axes):
    with tifffile.TiffWriter(path := tmp_path / "x.ome.tif") as file:
        for n, stack in enumerate(X):
            file.write(stack, metadata={"axes": axes, "PhysicalSizeX": n + 1})
    check(path, X[:1], upright([1e-3] * 3))
    check(path / "1", X[1:], upright([2e-3] * 3))
    refused(path / "2", "no series 2")


def test_what_itk_and_pillow_write(tifffile, tmp_path):
    sitk, pillow, path = needs.module("SimpleITK"), needs.module("PIL.Image"), tmp_path / "x.tif"
    needs.module("imagecodecs")
    for is_packed in (False, True):
        sitk.WriteImage(sitk.GetImageFromArray(BIG), str(path), is_packed)
        check_boxes(path, BIG[None])
    for data in (BIG, BIG > 30000, noise((4, 70, 50, 3), "u1")):
        for compression in (None, "tiff_lzw", "packbits"):
            first, *others = map(pillow.fromarray, data)
            first.save(path, save_all=True, append_images=others, compression=compression)
            check_boxes(path, np.moveaxis(data, 3, 0) if data.ndim == 4 else data[None])


def test_imagejs_calibration(tifffile, tmp_path):
    values, path = X[:1] - 1000, tmp_path / "x.tif"
    said = {"axes": "ZYX", "cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "Gray Value"}
    tifffile.imwrite(path, (values[0] + np.int32(32768)).astype("u2"), imagej=True, metadata=said)
    check(path, values.astype("f4"))
    check(path, values, label=True)
    tifffile.imwrite(path, BIG, imagej=True, metadata=said | {"cf": 4})
    with pytest.warns(UserWarning, match="not linear"):
        check(path, BIG[None])


def test_boxes_of_any_layout(tifffile, tmp_path):
    needs.module("imagecodecs")
    path = tmp_path / "x.tif"

    @settings(max_examples=60, derandomize=True, deadline=None)
    @given(
        st.tuples(*[st.integers(1, 3)] * 3, *[st.sampled_from([2, 3, 16, 37])] * 2),
        st.sampled_from([{}, {"rowsperstrip": 5}, {"tile": (16, 16)}, {"tile": (32, 16)}]),
        st.sampled_from([{}, {"compression": "zstd"}, {"compression": "lzw", "predictor": True}]),
        st.sampled_from([{}, {"bigtiff": True}, {"byteorder": ">"}]),
        st.sampled_from([{}, {"ome": True}]),
        st.sampled_from(["u1", "i2", "f4"]),
    )
    def run(shape, layout, packing, form, kind, dtype):
        data = (noise(shape, "u2") % 251).astype(dtype)
        options = layout | packing | form | kind
        tifffile.imwrite(
            path, data, photometric="minisblack", metadata={"axes": "TCZYX"}, **options
        )
        if shape[2] > 1:
            check_boxes(path, data.reshape(-1, *shape[2:]))
        else:
            np.testing.assert_array_equal(np.sort(io.read(path).data, None), np.sort(data, None))

    run()


@pytest.mark.parametrize(
    "options",
    [
        {"planarconfig": "separate"},
        {"planarconfig": "contig"},
        {"planarconfig": "contig", "compression": "jpeg"},
    ],
    ids=str,
)
def test_tiles_of_colours(tifffile, tmp_path, options):
    needs.module("imagecodecs")
    axis, path = 1 if options["planarconfig"] == "separate" else 3, tmp_path / "x.tif"
    data = np.moveaxis(noise((3, 2, 40, 50), "u1"), 0, axis)
    tifffile.imwrite(path, data, photometric="rgb", tile=(16, 32), metadata=None, **options)
    check_boxes(path, np.moveaxis(tifffile.imread(path), axis, 0))


def test_tiles_with_a_depth_and_tiles_that_were_never_written(tifffile, tmp_path):
    options = {"photometric": "minisblack", "compression": "zlib"}
    tifffile.imwrite(path := tmp_path / "x.tif", BIG, volumetric=True, tile=(3, 16, 16), **options)
    check_boxes(path, BIG[None])
    tiles = iter([BIG[0, :16, :16], None] * 4)
    tifffile.imwrite(path, tiles, shape=(2, 32, 32), dtype="u2", tile=(16, 16), **options)
    check_boxes(path, tifffile.imread(path)[None])


def test_a_box_decodes_only_its_tiles(tifffile, tmp_path):
    options = {
        "bigtiff": True,
        "tile": (16, 16),
        "compression": "zlib",
        "photometric": "minisblack",
    }
    tifffile.imwrite(path := tmp_path / "x.btf", BIG, **options)
    with tifffile.TiffFile(path) as file:
        offsets = [page.dataoffsets for page in file.pages]
    content = bytearray(path.read_bytes())
    for page, own in enumerate(offsets):
        for tile, offset in enumerate(own):
            if (page, tile) not in ((2, 5), (2, 6)):
                content[offset] = 0
    path.write_bytes(content)
    check(path, BIG[None, 2:3, 16:32, 20:48], start=(2, 16, 20), size=(1, 16, 28))
    assert io.open(path).chunks == (1, 16, 16)
    refused(path)
    check_cuts(path)


@pytest.mark.parametrize("tile", [None, (16, 16)])
def test_the_levels_of_a_pyramid(tifffile, tmp_path, tile):
    said = {"axes": "ZYX", "PhysicalSizeX": 1, "PhysicalSizeY": 2, "PhysicalSizeZ": 5}
    options = {"tile": tile, "compression": tile and "zlib", "photometric": "minisblack"}
    with tifffile.TiffWriter(path := tmp_path / "x.ome.tif", bigtiff=True) as file:
        file.write(BIG, subifds=1, metadata=said, **options)
        file.write(BIG[:, ::2, ::2], subfiletype=1, **options)
    check(path, BIG[None], upright([1e-3, 2e-3, 5e-3]))
    check(path, BIG[None, :, ::2, ::2], upright([2e-3, 4e-3, 5e-3], [0.5e-3, 1e-3, 0]), level=1)
    check_boxes(path, BIG[None, :, ::2, ::2], level=1)
    refused(path, "level is 2; expected 0 to 1", level=2)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp", ".JPG"])
def test_a_folder_of_slices(tifffile, tmp_path, suffix):
    sitk, pillow = needs.module("SimpleITK"), needs.module("PIL.Image")
    (folder := tmp_path / "stack.nii").mkdir()
    (folder / f"._z8{suffix}").write_text("no slice")
    (folder / "notes.txt").write_text("no slice")
    names = [str(folder / f"run2_z{n}{suffix}") for n in range(8, 12)]
    grey = BIG if suffix in (".png", ".tif") else BIG.astype("u1")
    for data in (grey, noise((4, 6, 7, 3), "u1")):
        for name, plane in zip(names, data, strict=True):
            pillow.fromarray(plane).save(name)
        expected = np.array([pillow.open(name) for name in names])
        check_boxes(folder, np.moveaxis(expected, 3, 0) if data.ndim == 4 else expected[None])
    if suffix != ".JPG":  # whose decoders differ in rounding
        check(folder, itk_voxels(sitk.ReadImage(names)))


def test_slices_of_masks_and_with_a_spacing(tifffile, tmp_path):
    pillow = needs.module("PIL.Image")
    for kind in ("bits", "palette", "imagej"):
        (tmp_path / kind).mkdir()
    for n, plane in enumerate(X[0].astype("u1")):
        pillow.fromarray(plane % 3 > 0).save(tmp_path / "bits" / f"{n}.png")
        (picture := pillow.fromarray(plane)).putpalette(noise((768,), "u1").tobytes())
        picture.save(tmp_path / "palette" / f"{n}.png")
        options = {"resolution": (2, 4), "metadata": {"spacing": 3, "unit": "um"}}
        tifffile.imwrite(tmp_path / "imagej" / f"{n}.tif", plane, imagej=True, **options)
    assert_same_bits(io.read(tmp_path / "bits").data, X[:1] % 3 > 0)
    check(tmp_path / "palette", X[:1].astype("u1"))
    check(tmp_path / "imagej", X[:1].astype("u1"), upright([0.5e-3, 0.25e-3, 3e-3]))


@pytest.mark.parametrize(
    ("name", "shape", "reason"),
    [
        ("c0_z4.tif", (6, 7), "missing between c0_z2.tif and c0_z4.tif"),
        ("c0_z02.tif", (6, 7), "the same number"),
        ("c1_z0.tif", (6, 7), "differ in 2 numbers"),
        ("mask.tif", (6, 7), "differ in more than a number"),
        ("c0_z3.tif", (6, 8), "differ in shape"),
        ("c0_z0.tif", (5, 6, 7), "a whole volume"),
    ],
)
def test_files_that_make_no_stack(tifffile, tmp_path, name, shape, reason):
    for n in range(3):
        tifffile.imwrite(tmp_path / f"c0_z{n}.tif", X[0, n])
    tifffile.imwrite(tmp_path / name, np.zeros(shape, "i2"))
    refused(tmp_path, reason)


def test_a_damaged_slice_is_named_and_spoils_only_its_boxes(tmp_path):
    pillow = needs.module("PIL.Image")
    for n, plane in enumerate(BIG):
        pillow.fromarray(plane).save(tmp_path / f"{n}.png")
    check_cuts(tmp_path, tmp_path / "3.png")
    spoil(tmp_path / "3.png", 3000)
    refused(tmp_path, "its slice 3.png")
    check(tmp_path, BIG[None, :3], size=(3, 70, 50))
