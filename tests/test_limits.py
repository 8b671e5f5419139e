"""Each limit in docs/limits.md is met with an error that states it."""

import bz2
import functools
import gzip
import json
import os

import numpy as np
import pytest

import rpp3d
from rpp3d import ROI, Descriptor, Draw, Pipeline, Window, io, memory
from rpp3d import transforms as T
from rpp3d.cli.main import main
from rpp3d.data import PatchLoader
from rpp3d.integrations.monai import zoom_steps
from rpp3d.kernels.labels import host_search

from support import needs
from support.replay import replay

X = np.arange(2 * 6 * 6 * 8, dtype=np.float32).reshape(1, 2, 6, 6, 8)
FLIP, AXIS, MEMORY = T.RandomFlip(), str(2**30 - 1), "this machine's memory"


def ones(*shape):
    """Takes no memory."""
    return np.broadcast_to(np.int8(1), shape)


def nested(depth, width=1):
    step = FLIP
    for _ in range(depth):
        step = T.OneOf([step] * width)
    return step


def long_formula(count):
    """A function with that many values: the voxel, and the result of each operation."""
    return lambda x: functools.reduce(lambda y, _: -y, range(count - 1), x)


def refused(words):
    return pytest.raises(rpp3d.Error, match=words)


# A call that takes a number, the last number that it accepts, and the words for the next.
EDGES = {
    "axis": (lambda n: rpp3d.flip(ones(0, 1, 1, 1, n), "W"), 2**30 - 1, AXIS),
    "offset": (lambda n: ROI(n, 1), 2**30 - 1, AXIS),
    "dilation": (lambda n: Window(1, dilation=n), 2**30 - 1, AXIS),
    "step's size": (T.CenterCrop, 2**30 - 1, AXIS),
    "samples": (lambda n: rpp3d.select(ones(n, 1, 1, 0, 1), "D", 0), 2**24, str(2**24)),
    "descriptor": (lambda n: Descriptor((1, n), "uint8"), 2**63 - 1, r"2\*\*63 bytes"),
    "step's radius": (lambda n: T.GaussianBlur(1, truncate=n), 512, "512"),
    "steps": (lambda n: Pipeline([FLIP] * n), 1024, "1024"),
    "choices": (lambda n: T.OneOf([FLIP] * n), 256, "256"),
    "list": (lambda n: T.Choice(range(n)), 65536, "65536"),
    "regions": (lambda n: T.Regions(range(n)), 1024, "1024"),
    "scales": (lambda n: T.DeepSupervision([1] * n), 32, "32"),
    "grid": (lambda n: T.RandomElastic(1, n), 32, "32"),
    "boxes": (lambda n: T.Cutout(1, n), 16, "16"),
    "depth": (lambda n: Pipeline.from_dict(Pipeline([nested(n)]).to_dict()), 32, "32 deep"),
    "nesting": (nested, 100, "limit is 100"),
    "operations": (lambda n: T.Pointwise(long_formula(n)), 512, "limit is 512"),
    "parameters": (
        lambda n: T.Pointwise(lambda x, **_: x, **{f"a{k}": 1 for k in range(n)}),
        32,
        "limit is 32",
    ),
    "ghosts' axis": (lambda n: Pipeline([T.Ghosting()]).draw(ones(1, 1, n)), 8192, "8192"),
    "motion's axis": (lambda n: Pipeline([T.Motion()]).draw(ones(n, 1, 1)), 8192, "8192"),
    "ghosts": (lambda n: T.Ghosting(count=n), 65536, "65536"),
    "spikes": (lambda n: T.Spike(count=n), 16, "16"),
    "movements": (lambda n: T.Motion(count=n), 32, "32"),
    "landmarks": (lambda n: T.Rescale(percentiles=range(n), landmarks=range(n)), 16, "16"),
    "corners": (T.HistogramShift, 64, "64"),
    "tissues": (lambda n: T.LabelsToImage(tissues=[{"labels": range(n), "mean": 0}]), 256, "256"),
    "median": (T.Median, 15, "15"),
    "morphology": (T.RandomMorphology, 15, "15"),
    "classes": (lambda n: T.RandomCrop(1, 1, classes=range(n)), 4096, "4096"),
    "one-hot": (T.OneHot, 1024, "1024"),
    "edited boxes": (lambda n: T.Cutout(1, n, fill="mean"), 16384, "16384"),
    "slip": (T.SliceShift, 10**6, "1000000|1e.06"),
    "zoom": (lambda n: zoom_steps.Zoom([1], [n], modes={}, borders={}), 1000, "at most 1000"),
    "tear": (lambda n: T.SliceDefects(tear=n), 10**6, "1000000"),
    "local": (lambda n: T.Local(T.Compose([T.Shift(1)] * n)), 62, "several Local steps"),
}


@pytest.mark.parametrize("name", EDGES)
def test_a_limit_is_where_it_is_stated(name):
    call, last, words = EDGES[name]
    call(last)
    with refused(words):
        call(last + 1)


BEYOND = {
    "elements": (lambda: rpp3d.flip(ones(2**20, 2**20, 2**16), "W"), r"2\*\*56"),
    "result's axis": (lambda: rpp3d.pad(X, 2**30 - 1, 0), AXIS),
    "step's result": (lambda: Pipeline([T.CenterCrop(2**30 - 1)])(X), r"2\*\*56"),
    "channels": (lambda: rpp3d.pad(X, 0, 0, channels=2**30 - 1), AXIS),
    "patches": (lambda: rpp3d.extract_patches(X[0], ones(2**44, 3), 1), MEMORY),
    "range": (lambda: rpp3d.select(X, "D", range(2**50)), MEMORY),
    "endless range": (lambda: T.Regions(range(2**70)), "expected a list"),
    "dims": (lambda: Descriptor(range(2**50), "uint8"), "2 to 5 dims"),
    "origins": (lambda: Window(1).starts(2**30 - 1), MEMORY),
    "sigma": (lambda: rpp3d.gaussian_blur(X, 171), "512"),
    "radius": (lambda: rpp3d.gaussian_blur(X, 1, radius=513), "512"),
    "pool's padding": (lambda: rpp3d.max_pool(X, Window(2, padding=2)), "half of the window"),
    "pool's taps": (lambda: rpp3d.avg_pool(X, Window(10**5, padding=50000)), str(2**30)),
    "shared steps": (lambda: nested(8, 256), "1024"),
    "percentiles": (lambda: rpp3d.percentile(X, [50] * 1025), "1024"),
    "median's side": (lambda: rpp3d.median_filter(X, 16), "15"),
    "float32": (lambda: T.Shift(1e39), "finite"),
    "nan": (lambda: T.Shift(np.nan), "finite"),
    "float64": (lambda: T.Clip(0, 10**400), "largest float"),
    "epoch": (
        lambda: PatchLoader([{"image": X[0]}], Pipeline([]), 1, patches_per_case=2**50),
        MEMORY,
    ),
    "random numbers": (
        lambda: Pipeline([T.BiasField(per_channel=True)]).draw(ones(1024, 2**29, 1, 1, 1)),
        MEMORY,
    ),
}


@pytest.mark.parametrize("name", BEYOND)
def test_absurd_arguments_are_refused(name):
    call, words = BEYOND[name]
    with refused(words) as caught:
        call()
    assert isinstance(caught.value, MemoryError) == (words == MEMORY)


@pytest.mark.parametrize(
    "step",
    [
        T.RandomMorphology(),
        T.DropComponent(),
        T.RandomCrop(1, 1, components=1),
        T.Cutout({"D": 1}, fill="shuffle"),
        T.SliceDefects(0, 1),
    ],
    ids=lambda step: type(step).__name__,
)
def test_voxels_that_are_numbered_in_32_bits(step):
    x = ones(1, 2**16, 2**15)
    with refused(f"{2**31} voxels; the limit.* is {2**31 - 1}"):
        Pipeline([step])({"image": x, "label": x})


def test_the_blocks_in_which_a_loader_measures():
    pipe = Pipeline([T.RandomCrop(1, foreground=1)])
    with refused(f"reads; the limit is {2**22}"):
        next(iter(PatchLoader([{"label": ones(2**15, 2**15, 2**15)}], pipe, 1, device="cpu")))


def test_a_class_whose_components_memory_cannot_hold(monkeypatch):
    monkeypatch.setattr(memory, "MEMORY_BYTES", 13 * 20**3 - 1)
    monkeypatch.setattr(host_search, "_READ_AT_ONCE", 0)  # as if the label were large
    pipe = Pipeline([T.RandomCrop(1, foreground=1, components=1)])
    with refused(f"components of class 1.*{MEMORY}"):
        next(iter(PatchLoader([{"label": ones(20, 20, 20)}], pipe, 1, device="cpu")))


def test_a_window_may_be_far_larger_than_its_volume():
    pooled = rpp3d.max_pool(X, Window(2000, padding=1000))
    np.testing.assert_array_equal(pooled, X.max(axis=(2, 3, 4), keepdims=True))


def test_a_spike_along_a_long_axis_is_as_exact_as_stated():
    for length, error in ((4096, 1e-5), (30_000, 0.01)):
        x, pipe = np.ones((1, 1, 1, 1, length), "f4"), Pipeline([T.Spike(1)], seed=0)
        got = pipe.apply(draw := pipe.draw(x), x)
        np.testing.assert_allclose(got, replay(pipe, draw, x), atol=error)


def test_a_cutout_along_a_long_axis_is_as_exact_as_stated():
    x, pipe = np.ones((1, 1, 1, 1, 2**24 + 9), "f4"), Pipeline([T.Cutout({"W": 3})], seed=0)
    start = (draw := pipe.draw(x)).steps[0][1]["start"]
    start[..., 2] = 2**24 - 3
    assert np.flatnonzero(pipe.apply(draw, x) == 0).tolist() == list(range(2**24 - 3, 2**24))


def test_a_pipeline_files_size(tmp_path):
    path = tmp_path / "p.toml"
    path.write_text("steps = []".ljust(2**24 + 1))
    with refused(str(2**24)):
        Pipeline.load(path)
    path.write_text("""a . "b".'c'.""" * 10**5 + "d = 1")
    with refused("64 parts"):
        Pipeline.load(path)
    with refused("1024"):
        Pipeline.from_dict({"steps": [None] * 10**6})


def test_an_edited_draw():
    pipe = Pipeline([T.GaussianBlur(1)])
    record = json.loads(pipe.draw(X).to_json())
    with refused(AXIS):
        Draw.from_json(json.dumps(record | {"channels": 2**30}))
    record["steps"][0]["sigma"] = [[[1e30] * 3]]
    with refused("planned for 0 to 3"):
        pipe.apply(Draw.from_json(json.dumps(record)), X)
    record["steps"][0]["sigma"] = [[[np.nan] * 3]]
    with refused("NaN"):
        Draw.from_json(json.dumps(record)).to_json()


def nrrd(path, body=b"", **fields):
    needs.module("nrrd")
    header = {"type": "uint8", "dimension": 3, "sizes": "2 2 2", "encoding": "raw"} | fields
    lines = "".join(f"{key}: {value}\n" for key, value in header.items())
    path.write_bytes(f"NRRD0004\n{lines}\n".encode() + body)
    return path


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"sizes": f"{2**30} 1 1", "encoding": "bzip2"}, AXIS),
        ({"sizes": "-2 -2 2"}, AXIS),
        ({"sizes": f"{2**62} 4 4"}, "promises"),
        ({"sizes": "1 " * 65}, "65 axes; the limit is 64"),
        ({"sizes": "100000 100000 100000", "encoding": "bzip2"}, MEMORY),
        ({"byteskip": 2**30 + 1, "encoding": "bzip2"}, str(2**30)),
        ({"content": "x" * (2**24 + 2**15)}, str(2**24)),
        ({"datafile": "../x.raw"}, "not within"),
        ({"datafile": "pipe", "lineskip": 1}, "not a regular file"),
    ],
)
def test_a_header(tmp_path, fields, words):
    os.mkfifo(tmp_path / "pipe")
    with refused(f"x.nrrd.*{words}"):
        io.read(nrrd(tmp_path / "x.nrrd", bz2.compress(bytes(8)), **fields))


@pytest.mark.parametrize(("encoding", "module"), [("gzip", gzip), ("bzip2", bz2)])
def test_voxels_may_begin_within_a_stream(tmp_path, encoding, module):
    path, body = tmp_path / "x.nrrd", module.compress(bytes(range(11)))
    volume = io.read(nrrd(path, body, encoding=encoding, byteskip=3))
    assert volume.data.ravel().tolist() == list(range(3, 11))
    for skip in (4, 99):
        with refused("truncated"):
            io.read(nrrd(path, body, encoding=encoding, byteskip=skip))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ("Comment = " + "x" * 2**20 + "\nElementDataFile = LOCAL", str(2**20)),
        ("ElementDataFile = ../x.raw", "not within"),
        ("ElementDataFile = LOCAL", "promises"),
        ("CompressedData = True\nElementDataFile = LOCAL", "promises"),
    ],
    ids=["length", "folder", "raw", "compressed"],
)
def test_a_metaimage_header(tmp_path, fields, words):
    needs.module("SimpleITK")
    path = tmp_path / "x.mha"
    path.write_text(f"NDims = 3\nDimSize = 9999 9999 9999\nElementType = MET_UCHAR\n{fields}\n")
    with refused(f"x.mha.*{words}"):
        io.read(path)


def test_a_dataset_larger_than_memory_still_gives_boxes(tmp_path):
    with needs.module("h5py").File(path := tmp_path / "x.h5", "w") as file:
        file.create_dataset("raw", (10**5,) * 3, "u1", chunks=(8,) * 3)[5, 5, 5] = 7
    with refused(MEMORY):
        io.read(path)
    assert io.read(path, start=4, size=2).data.ravel().tolist() == [0] * 7 + [7]


@pytest.mark.parametrize(("depth", "count"), [(10**9, 6), (6, 10**9)])
def test_ome_planes(tmp_path, depth, count):
    text = (
        '<OME><Image><Pixels DimensionOrder="XYZCT" Type="float" SizeX="8" SizeY="6" SizeC="1" '
        f'SizeT="1" SizeZ="{depth}"><TiffData PlaneCount="{count}"/></Pixels></Image></OME>'
    )
    needs.module("tifffile").imwrite(tmp_path / "x.tif", X[0, 0], description=text, metadata=None)
    with refused(f"planes; the limit is {2**22}"):
        io.read(tmp_path / "x.tif")


@pytest.mark.parametrize(("side", "words"), [(200, f"limit is {2**22}"), (10**5, MEMORY)])
def test_a_zarr_too_large_to_read_whole_still_gives_boxes(tmp_path, side, words):
    path = tmp_path / "x.zarr"
    needs.module("zarr").create_array(path, shape=(side,) * 3, chunks=(1,) * 3, dtype="u1")[
        5, 5, 5
    ] = 7
    with refused(words):
        io.read(path)
    assert io.read(path, start=4, size=2).data.ravel().tolist() == [0] * 7 + [7]


def test_a_zarr_group_is_searched_to_a_depth_of_8(tmp_path):
    root = needs.module("zarr").open_group(tmp_path / "x.zarr", mode="w")
    root.create_array("a/" * 8 + "raw", data=X[0])
    assert io.read(tmp_path / "x.zarr/a").data.shape == X[0].shape
    with refused("no volume"):
        io.read(tmp_path / "x.zarr")


def test_the_pixels_of_a_slice(tmp_path, monkeypatch):
    (image := needs.module("PIL.Image")).new("L", (7, 3)).save(tmp_path / "0.png")
    monkeypatch.setattr(image, "MAX_IMAGE_PIXELS", 10)
    with refused("limit of 20 pixels"):
        io.read(tmp_path)


@pytest.mark.parametrize(
    ("command", "most"),
    [
        ("augment in out --preset brats --copies", 2**24),
        ("preview in --copies", 4096),
        ("preview in --patch-size", 2**30 - 1),
    ],
)
def test_a_commands_counts(command, most, capsys):
    assert main([*command.split(), str(most)]) == 1
    assert "in does not exist" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main([*command.split(), str(most + 1)])
    assert f"from 1 to {most}" in capsys.readouterr().err


def test_a_command_that_runs_out_of_memory(tmp_path, capsys):
    needs.module("PIL")
    np.save(tmp_path / "x.npy", X[0])
    options = ["--preset", "brats", "--patch-size", "100000", "--backend", "cpu"]
    assert main(["preview", str(tmp_path / "x.npy"), *options]) == 1
    assert capsys.readouterr().err.startswith("rpp3d: error: ")
