"""Zarr and HDF5: paths into them, their metadata, and OME-Zarr as it is written."""

import json
import os

import numpy as np
import pytest
from file_checks import SHEARED, X, check, check_boxes, check_cuts, refused, spoil, upright

import rpp3d
from rpp3d import Volume, io

from support import needs
from support.data import assert_same_bits, noise

MICRONS = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
SCALE = {"type": "scale", "scale": [3, 2, 1]}
SHIFT = {"type": "translation", "translation": [6, 5, 4]}
PLACED = upright([1e-3, 2e-3, 3e-3], [4e-3, 5e-3, 6e-3])


@pytest.fixture
def zarr():
    return needs.module("zarr")


@pytest.fixture
def h5py():
    return needs.module("h5py")


def add_pyramid(root, name, data):
    """As bioformats2raw lays an image out."""
    axes = [{"name": "t", "type": "time", "unit": "second"}, {"name": "c"}, *MICRONS]
    scales = [[{"type": "scale", "scale": [1, 1, 3, 2 * n, n]}] for n in (1, 2)]
    levels = [{"path": str(n), "coordinateTransformations": own} for n, own in enumerate(scales)]
    image = {"version": "0.4", "axes": axes, "datasets": levels}
    group = root.create_group(name, attributes={"multiscales": [image]})
    for n in (0, 1):
        keys = {"name": "v2", "separator": "/"}
        group.create_array(str(n), data=data[..., :: n + 1, :: n + 1], chunk_key_encoding=keys)


def test_paths_into_a_zarr(zarr, tmp_path):
    root = zarr.open_group(path := tmp_path / "a.zarr", mode="w", zarr_format=2)
    root.attrs["bioformats2raw.layout"] = 3
    root.create_group("OME", attributes={"series": ["0"]})
    add_pyramid(root, "0", X[:, None])
    add_pyramid(root, "0/labels/cells", X[None, :1] % 3)
    fine, coarse = upright([1e-3, 2e-3, 3e-3]), upright([2e-3, 4e-3, 3e-3])
    for inner in ("", "0", "0/0"):
        check(path / inner, X, fine)
    check(path, X[..., ::2, ::2], coarse, level=1)
    check(path / "0/1", X[1:, :, ::2, ::2], coarse, time=1)
    for inner in ("0/labels", "0/labels/cells", "0/labels/cells/0"):
        check(path / inner, X[:1] % 3, fine)
    refused(path, "level is 2; expected 0 to 1", level=2)
    refused(path / "0/labels/nuclei", "no such file")
    add_pyramid(root, "1", X[None])
    refused(path, "2 volumes: 0, 1; name one")


def save_image(zarr, path, image, version=None, data=X[0]):
    said = {"multiscales": [image]}
    said = {"ome": {"version": version, **said}} if version else said
    group = zarr.open_group(path, mode="w", zarr_format=3 if version else 2, attributes=said)
    group.create_array("0", data=data)


def with_steps(*steps, **fields):
    return {"datasets": [{"path": "0", "coordinateTransformations": steps}], **fields}


def between(source, target, step):
    return {"input": source, "output": {"name": target}, **step}


SEQUENCE = between({"path": "0"}, "own", {"type": "sequence", "transformations": [SCALE, SHIFT]})
BARE = [{"name": name, "type": "space"} for name in "zyx"]
SYSTEMS = [{"name": "atlas", "axes": BARE}, {"name": "own", "axes": MICRONS}]


@pytest.mark.parametrize(
    ("image", "version"),
    [
        (with_steps(SCALE, SHIFT, axes=MICRONS, version="0.4"), None),
        (with_steps(SCALE, axes=MICRONS, coordinateTransformations=[SHIFT]), "0.5"),
        (with_steps(SEQUENCE, coordinateSystems=SYSTEMS), "0.6"),
        (with_steps(SEQUENCE | {"output": "own"}, coordinateSystems=SYSTEMS), "0.6.dev2"),
        (
            with_steps(
                SEQUENCE,
                coordinateSystems=SYSTEMS,
                coordinateTransformations=[between({"name": "own"}, "atlas", {"type": "affine"})],
            ),
            "0.6",
        ),
        (
            with_steps(
                between({"path": "0"}, "atlas", SCALE),
                coordinateSystems=SYSTEMS,
                coordinateTransformations=[between({"name": "atlas"}, "own", SHIFT)],
            ),
            "0.6",
        ),
    ],
)
def test_the_geometry_of_each_version(zarr, tmp_path, image, version):
    save_image(zarr, path := tmp_path / "x.zarr", image, version)
    check(path, X[:1], PLACED)


def test_early_versions_have_five_axes(zarr, tmp_path):
    path, level = tmp_path / "x.zarr", {"path": "0"}
    save_image(zarr, path, {"version": "0.1", "datasets": [level]}, data=X[:, None])
    check(path, X[1:], upright([1, 1, 1]), time=1)
    save_image(zarr, path, {"version": "0.3", "axes": [*"czyx"], "datasets": [level]}, data=X)
    check(path, X)
    save_image(zarr, path, with_steps({"type": "scale", "scale": [1, 1, 3, 2, 1]}), data=X[None])
    check(path, X, upright([1, 2, 3]))


@pytest.mark.parametrize(
    ("image", "version", "reason"),
    [
        (with_steps(SCALE, axes=MICRONS), "1.0", r"OME-Zarr 1\.0"),
        (with_steps({"type": "rotation"}, axes=MICRONS), "0.5", "'rotation'"),
        (with_steps({"type": "scale", "path": "s"}, axes=MICRONS), "0.5", "a file of its own"),
        (with_steps(SCALE, axes=[own | {"unit": "parsec"} for own in BARE]), "0.5", "'parsec'"),
        (with_steps(SEQUENCE, coordinateSystems=SYSTEMS[:1]), "0.6", "system 'own'"),
        ({"datasets": [{"path": "../y"}]}, None, "not within"),
        ({"datasets": [{"path": "7"}]}, None, "array 7 is missing"),
    ],
)
def test_metadata_that_is_not_understood(zarr, tmp_path, image, version, reason):
    save_image(zarr, path := tmp_path / "x.zarr", image, version)
    refused(path, reason)


def test_a_damaged_zarr(zarr, tmp_path):
    io.write(path := tmp_path / "x.zarr", Volume(noise((9, 9, 9), "u2")))
    for file in ("zarr.json", "0/zarr.json", "0/c/0/0/0/0"):
        check_cuts(path, path / file, spare=2)
    spoil(path / "0/c/0/0/0/0", 500)
    refused(path)


def files_of(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("dtype", ["?", ">i2", "u8", "f2", "f8"])
def test_ome_zarr_is_written(zarr, tmp_path, dtype):
    path, data = tmp_path / "x.ome.zarr", (noise((2, 3, 70, 5), "u1") % 100).astype(dtype)
    io.write(path, Volume(X))
    io.write(path, Volume(data, SHEARED))
    native = data.astype(data.dtype.name)
    assert_same_bits(zarr.open_group(path, mode="r")["0"][...], native)
    check(path, native, SHEARED)
    io.write(tmp_path / "y.zarr", Volume(data, SHEARED))
    assert files_of(path) == files_of(tmp_path / "y.zarr")
    assert len(os.listdir(tmp_path)) == 2


def test_written_metadata_is_omes_and_may_be_edited(zarr, tmp_path):
    io.write(path := tmp_path / "x.zarr", Volume(X, PLACED * [[-1], [1], [1], [1]]))
    record = json.loads((path / "zarr.json").read_text())
    (image,) = record["attributes"]["ome"]["multiscales"]
    assert record["attributes"]["ome"]["version"] == "0.5"
    assert image["axes"] == [{"name": "c", "type": "channel"}, *MICRONS]
    assert zarr.open_array(path / "0").metadata.dimension_names == tuple("czyx")
    scale, shift = image["datasets"][0]["coordinateTransformations"]
    assert scale["scale"] == pytest.approx([1, 3, 2, 1])
    assert shift["translation"] == pytest.approx([0, 6, 5, -4])
    shift["translation"][3] = 4
    (path / "zarr.json").write_text(json.dumps(record))
    check(path, X, PLACED)


def test_writing_a_zarr_loses_nothing(zarr, tmp_path):
    io.write(path := tmp_path / "x.zarr", Volume(X))
    before = files_of(tmp_path)
    program = """
import resource, numpy as np, rpp3d
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
rpp3d.io.write("x.zarr", rpp3d.Volume(np.random.default_rng(0).random((64, 32, 32, 32), "f4")))
"""
    assert "x.zarr: File too large" in needs.python("-c", program, cwd=tmp_path, ok=False).stderr
    assert files_of(tmp_path) == before and os.listdir(tmp_path) == ["x.zarr"]
    zarr.open_group(path).create_group("labels")
    with pytest.raises(rpp3d.Error, match="also holds labels"):
        io.write(path, Volume(X))
    zarr.open_group(tmp_path / "group.zarr").create_array("raw", data=X)
    with pytest.raises(rpp3d.Error, match="remove it first"):
        io.write(tmp_path / "group.zarr", Volume(X))


@pytest.mark.parametrize("user_block", [0, 512])
@pytest.mark.parametrize(
    "options",
    [{}, {"dtype": ">i2"}, {"chunks": (1, 2, 4, 4), "compression": "gzip"}, {"compression": "lzf"}],
    ids=str,
)
def test_hdf5(h5py, tmp_path, options, user_block):
    with h5py.File(path := tmp_path / "x.h5", "w", userblock_size=user_block) as file:
        file.create_dataset("volumes/raw", data=X, **options).attrs["element_size_um"] = 3, 2, 1
        file["table"] = np.eye(3)
    for inner in ("", "volumes", "volumes/raw"):
        check(path / inner, X, upright([1e-3, 2e-3, 3e-3]))
    check_boxes(path, X)
    assert (io.open(path).mapped() is None) == ("compression" in options)
    check_cuts(path, spare=0)


def test_datasets_of_other_kinds(h5py, tmp_path):
    plugin = needs.module("hdf5plugin")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["plain"] = X
        file.create_dataset("packed", data=X, **plugin.Zstd())
    with h5py.File(path := tmp_path / "x.hdf5", "w", userblock_size=512) as file:
        file["mask"] = X > 99
        file["plain_link"] = h5py.ExternalLink("other.h5", "plain")
        file["packed_link"] = h5py.ExternalLink("other.h5", "packed")
        file.create_dataset("blank", X.shape, "i2", fillvalue=7)
        file["ilastik"] = X.T
        file["ilastik"].attrs["axistags"] = json.dumps({"axes": [{"key": k} for k in "xyzc"]})
        file["labelled"] = X.swapaxes(0, 1)
        for dimension, name in zip(file["labelled"].dims, "ztyx", strict=True):
            dimension.label = name
    check(path / "mask", X > 99)
    check(path / "blank", np.full_like(X, 7))
    for name in ("plain_link", "packed_link", "ilastik"):
        check(path / name, X)
    check(path / "labelled", X[1:], time=1)
    refused(path, "volumes: blank, ilastik, labelled, mask; name one")
    refused(path / "raw", "it has no raw; its volumes are .*mask")
    refused(path, "no pyramid", level=1)
    needs.python("-c", f"import rpp3d.io; rpp3d.io.read({str(path / 'packed_link')!r})")


@pytest.mark.parametrize("kind", ["h5", "zarr 2", "zarr 3", "nested", "shards"])
def test_the_chunks_that_were_written_are_known(h5py, zarr, tmp_path, kind):
    form = {"shape": (2, 2000, 8000, 8000), "chunks": (1, 8, 16, 32), "dtype": "u8"}
    if kind == "h5":
        with h5py.File(path := tmp_path / "x.h5", "w") as file:
            file.create_dataset("cells", **form)[1, 1000, 4015:4017, 7999] = 2**63
    else:
        form |= {"zarr_format": 3 if kind in ("zarr 3", "shards") else 2}
        form |= {"chunk_key_encoding": {"name": "v2", "separator": "/"}} if kind == "nested" else {}
        form |= {"shards": form["chunks"], "chunks": (1, 8, 8, 8)} if kind == "shards" else {}
        zarr.create_array(path := tmp_path / "x.zarr", **form)[1, 1000, 4015:4017, 7999] = 2**63
    source = io.open(path)
    assert sorted(source.written().tolist()) == [
        [[1000, 4000, 7968], [1008, 4016, 8000]],
        [[1000, 4016, 7968], [1008, 4032, 8000]],
    ]
    assert source[1, 1000, 4014:4017, -1].tolist() == [0, 2**63, 2**63]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4", "u8"])
def test_gzip_chunks_that_are_partial_unwritten_or_left_raw(h5py, tmp_path, dtype, shuffle):
    options = {"chunks": (1, 2, 4, 3), "compression": "gzip", "shuffle": shuffle, "fillvalue": 9}
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("raw", X.shape, dtype, **options)
        dataset[:, 2:] = X[:, 2:] % 251
        raw = np.arange(24, dtype=dtype).tobytes()
        dataset.id.write_direct_chunk((1, 0, 0, 3), raw, filter_mask=3)
        expected = dataset[...].astype(np.dtype(dtype).newbyteorder("="))
        damaged = dataset.id.get_chunk_info_by_coord((0, 2, 0, 0))
    check_boxes(path, expected)
    spoil(path, damaged.byte_offset + damaged.size // 2)
    refused(path)
