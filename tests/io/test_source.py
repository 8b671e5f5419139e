"""Boxes, time points and channels, and what an opened file knows of its changes."""

import os

import numpy as np
import pytest
from file_checks import KJI, SHEARED, X, check, refused
from hypothesis import given, settings
from hypothesis import strategies as st

import rpp3d
from rpp3d import Volume, io
from rpp3d.io import objects
from rpp3d.io.source import WHOLE, Source

from support import needs
from support.data import assert_same_bits, noise

SERIES = noise((3, 2, 5, 6, 7), "i2")  # T, C, D, H, W
quick = settings(max_examples=40, derandomize=True, deadline=None)


def draw_box(data, shape):
    start = [data.draw(st.integers(0, n - 1)) for n in shape]
    size = [data.draw(st.integers(1, n - low)) for n, low in zip(shape, start, strict=True)]
    return start, size, [slice(low, low + n) for low, n in zip(start, size, strict=True)]


def save_series(path):
    """Gives the array with its first two axes in the file's order, and the axis of time."""
    if path.suffix == ".tif":
        options = {"metadata": {"axes": "TCZYX"}, "tile": (16, 16), "compression": "zlib"}
        needs.module("tifffile").imwrite(path, SERIES, **options)
    elif path.suffix == ".zarr":
        needs.module("zarr").create_array(path, data=SERIES, dimension_names=[*"tczyx"])
    else:
        needs.module("nibabel").Nifti1Image(SERIES.swapaxes(0, 1).T, SHEARED).to_filename(path)
        return SERIES.swapaxes(0, 1), 1
    return SERIES, 0


@pytest.mark.parametrize("name", ["x.nii", "x.nii.gz", "x.ome.tif", "x.zarr"])
def test_a_box_of_a_time_point_and_of_channels(tmp_path, name):
    stored, time_axis = save_series(path := tmp_path / name)

    @quick
    @given(st.data(), st.none() | st.integers(0, 2))
    def run(data, time):
        whole = (stored if time is None else stored.take(time, time_axis)).reshape(-1, 5, 6, 7)
        channel = st.integers(0, len(whole) - 1)
        channels = data.draw(st.none() | channel | st.lists(channel, min_size=1, max_size=3))
        start, size, box = draw_box(data, whole.shape[1:])
        expected = (whole if channels is None else whole[np.ravel(channels)])[:, *box]
        check(path, expected, start=start, size=size, time=time, channels=channels)

    run()


def test_a_box_is_of_the_reoriented_volume_and_stays_in_place(tmp_path):
    nibabel = needs.module("nibabel")
    (image := nibabel.Nifti1Image(X.T, SHEARED)).to_filename(path := tmp_path / "x.nii")

    @quick
    @given(st.data(), st.permutations(["RL", "AP", "SI"]))
    def run(data, pairs):
        codes = "".join(data.draw(st.sampled_from(pair)) for pair in pairs)
        ends = nibabel.io_orientation(image.affine), nibabel.orientations.axcodes2ornt(codes)
        turned = image.as_reoriented(nibabel.orientations.ornt_transform(*ends))
        start, size, box = draw_box(data, turned.shape[2::-1])
        cut = turned.slicer[*box[::-1]]
        voxels = np.asarray(cut.dataobj).T
        check(path, voxels, cut.affine[:, KJI], orient=codes, start=start, size=size)

    run()


def test_an_opened_file_is_sliced_as_an_array(tmp_path):
    np.save(tmp_path / "x.npy", X)
    source = io.open(tmp_path / "x.npy")

    @quick
    @given(st.tuples(*(st.integers(-n, n - 1) | st.slices(n) for n in X.shape)), st.integers(0, 4))
    def run(index, cut):
        for own in (index, index[:cut], (..., *index[cut:])):
            np.testing.assert_array_equal(source[own], X[own], strict=True)

    run()
    for index in (2, (0,) * 5, (..., ...), slice(0, 1, 0), [0], None):
        with pytest.raises(rpp3d.Error, match="the index"):
            source[index]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"start": 5}, "does not lie within"),
        ({"start": 1, "size": (5, 1, 1)}, r"does not lie within .*\(5, 6, 7\)"),
        ({"start": -1}, "start"),
        ({"size": 0}, "size"),
        ({"size": (1, 2)}, "three for D, H, W"),
        ({"time": 0}, "no axis of time"),
        ({"channels": [0, 2]}, "channels has 2, and it has 2"),
        ({"level": 1}, "no pyramid"),
    ],
    ids=str,
)
def test_a_part_that_the_file_lacks(tmp_path, options, reason):
    np.save(tmp_path / "x.npy", X)
    refused(tmp_path / "x.npy", reason, **options)


def test_paths_that_lead_to_no_volume(tmp_path):
    np.save(tmp_path / "x.npy", X)
    refused(tmp_path / "x.npy" / "raw", "no such file")
    refused(tmp_path, "it is a folder")


def test_the_identity_tells_readings_apart(tmp_path):
    save_series(path := tmp_path / "x.nii")
    status = path.stat()
    assert io.open(path).identity == repr((str(path.resolve()), status.st_size, status.st_mtime_ns))
    readings = [{}, {"time": 0}, {"time": 1}, {"channels": 0}, {"affine": np.eye(4)}]
    assert len({io.open(path, **options).identity for options in readings}) == len(readings)


def save_with_parts(folder, kind):
    """Gives the path of a volume that has several files, and those that it needs."""
    if kind == "zarr":
        needs.module("zarr")
        io.write(path := folder / "x.zarr", Volume(X))
        return path, [path / name for name in ("zarr.json", "0/zarr.json", "0/c/1/0/0/0")]
    sitk = needs.module("SimpleITK")
    if kind == "png":
        names = [folder / f"{n}.png" for n in range(5)]
        sitk.WriteImage(sitk.GetImageFromArray(X[0].astype("u2")), list(map(str, names)))
        return folder, [names[0], names[3]]
    sitk.WriteImage(sitk.GetImageFromArray(X[0]), str(path := folder / f"x.{kind}"))
    return path, list(folder.iterdir())


@pytest.mark.parametrize("kind", ["nhdr", "mhd", "hdr", "png", "zarr"])
def test_a_change_to_any_of_its_files_is_noticed(tmp_path, kind):
    for package in ("nrrd", "nibabel", "PIL"):
        needs.module(package)
    path, files = save_with_parts(tmp_path, kind)
    for file in files:
        source = io.open(path)
        identity = source.lasting_identity
        source.check_unchanged(WHOLE)
        (tmp_path / f"{file.name}.txt").write_text("a note")
        os.utime(tmp_path, ns=(1, 1))
        source.check_unchanged(WHOLE)
        assert io.open(path).lasting_identity == identity
        os.utime(file, ns=(1, 1))
        with pytest.raises(rpp3d.Error, match=f"{path.name} has changed"):
            source.check_unchanged(WHOLE)
        assert io.open(path).lasting_identity != identity


def test_a_data_file_that_shrinks_gives_an_error(tmp_path):
    needs.module("nrrd")
    source = io.open(save_with_parts(tmp_path, "nhdr")[0])
    os.truncate(tmp_path / "x.raw", 10)
    with pytest.raises(rpp3d.Error, match=r"x\.nhdr.*truncated"):
        source[0]


def test_a_forked_child_reads_what_its_parent_opened(tmp_path):
    for package in ("h5py", "zarr", "tifffile", "SimpleITK"):
        needs.module(package)
    program = """
import os, signal, h5py, numpy as np, rpp3d, SimpleITK as sitk, tifffile
x = np.arange(5 * 32 * 32, dtype="u2").reshape(5, 32, 32)
rpp3d.io.write("x.zarr", rpp3d.Volume(x))
tifffile.imwrite("x.tif", x, tile=(16, 16), compression="zlib")
sitk.WriteImage(sitk.GetImageFromArray(x), "x.dcm")
with h5py.File("x.h5", "w") as file:
    file.create_dataset("raw", data=x, compression="gzip")
sources = [rpp3d.io.open(name) for name in os.listdir()]
assert len(sources) == 4 and all((source[0] == x).all() for source in sources)
if not os.fork():
    signal.alarm(120)
    os._exit(not all((source[0] == x).all() for source in sources))
assert os.wait()[1] == 0
"""
    needs.python("-c", program, cwd=tmp_path)


def test_objects_that_can_be_sliced(tmp_path):
    zarr, h5py, nibabel = map(needs.module, ("zarr", "h5py", "nibabel"))
    nibabel.Nifti1Image(X, None).to_filename(tmp_path / "x.nii")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        values = [
            (zarr.create_array({}, data=X, chunks=(1, 2, 3, 4)), (2, 3, 4)),
            (file.create_dataset("raw", data=X, chunks=(1, 2, 3, 4)), (2, 3, 4)),
            (nibabel.load(tmp_path / "x.nii").dataobj, None),
        ]
        for value, chunks in values:
            assert objects.is_sliceable(value)
            source = Source("it", objects.describe(value))
            assert_same_bits(source[:, 1:4, 2:], X[:, 1:4, 2:])
            assert source.chunks == chunks
