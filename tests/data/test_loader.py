import hashlib
import json
import os
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rpp3d
import rpp3d.io
from rpp3d import Pipeline, Volume
from rpp3d import transforms as T
from rpp3d.data import PatchLoader, devices, feed, order, scans
from rpp3d.geometry import blocks
from rpp3d.transforms import queries

from support import needs, targets
from support.loading import (
    SHAPES,
    SIZE,
    assert_as_whole,
    assert_same,
    make_cases,
    samples,
    write_cases,
)

CROP = [T.RandomCrop(SIZE), T.RandomFlip()]
TURN = {"degrees": (-40, 40), "scale": (0.7, 1.4), "p": 0.7}


@pytest.mark.parametrize("border", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_a_box_gives_what_the_whole_volume_does(border, where):
    cases, edge = make_cases(), {"border": border, "fill": 3}
    for steps in (
        [T.RandomCrop(SIZE, foreground=0.5, **edge), T.RandomFlip()],
        [T.RandomAffine(**TURN, shift=(-25, 25), size=SIZE, **edge)],
        [T.RandomCrop(SIZE, foreground=0.5, **edge), T.RandomAffine(**TURN, **edge)],
        [T.RandomCrop(5), T.Pad(2, **edge)],
        [T.Pad(9, **edge), T.RandomCrop(SIZE)],
    ):
        pipe = Pipeline(steps, seed=1)
        patches = PatchLoader(cases, pipe, 2, **where)
        for epoch in range(3):
            assert_as_whole(patches, pipe, cases, epoch)


@pytest.mark.filterwarnings("ignore:the loader will read whole volumes.*Contrast")
@pytest.mark.parametrize(
    "steps",
    [
        [T.RandomCrop(5), T.RandomElastic(4, grid=4, p=0.7, interpolation="cubic")],
        [T.Resample((1.5, 0.8, 1)), T.RandomCrop(SIZE)],
        [T.Normalize(), T.RandomCrop(SIZE), T.RandomAffine(**TURN)],
        [T.Normalize(mean=1, nonzero=True), T.RandomCrop(5)],
        [T.Contrast((0.5, 2)), T.RandomCrop(5)],
        [T.RandomFlip()],
    ],
    ids=["elastic", "resample", "normalize", "std", "needs-all", "no-crop"],
)
def test_other_steps_and_spacing_from_files(steps, where, tmp_path):
    needs.module("nibabel")
    cases, pipe = make_cases(), Pipeline(steps, seed=2)
    files = write_cases(tmp_path, cases, ".nii", np.diag([2, 1, 0.5, 1])[[2, 1, 0, 3]])
    assert_as_whole(PatchLoader(files, pipe, 2, **where), pipe, cases, spacing=(2, 1, 0.5))


@given(st.lists(st.tuples(*[st.integers(1, 14)] * 3), min_size=1, max_size=4), st.integers(1, 3))
def test_centre_crops_of_any_sizes_are_numpys(shapes, batch_size):
    cases = make_cases(shapes)
    patches = PatchLoader(cases, Pipeline([T.CenterCrop(SIZE, fill=7)]), batch_size, device="cpu")
    for n, image, _ in samples(patches):
        padded = np.pad(cases[n]["image"], [(0, 0)] + [(9, 9)] * 3, constant_values=7)
        starts = [9 + side // 2 - size // 2 for side, size in zip(shapes[n], SIZE, strict=True)]
        box = [slice(start, start + size) for start, size in zip(starts, SIZE, strict=True)]
        np.testing.assert_array_equal(image, padded[:, *box])


def test_only_boxes_are_read_after_one_look_at_each_case(tmp_path, monkeypatch):
    cases, reads, searches = make_cases(SHAPES[:2]), [], []
    cases[0]["image"][1] = 0.1
    read, search = scans.SourceScan.read, queries.search_label
    monkeypatch.setattr(blocks, "BLOCK_VOXELS", 9000)
    monkeypatch.setattr(
        scans.SourceScan, "read", lambda *a: reads.append(a[2].shape[1:]) or read(*a)
    )
    monkeypatch.setattr(queries, "search_label", lambda *a, **k: searches.append(1) or search(*a))
    pipe = Pipeline([T.Normalize(), T.RandomCrop(SIZE, foreground=1)], seed=0)
    patches = PatchLoader(write_cases(tmp_path, cases, ".npy"), pipe, 2, device="cpu")
    list(patches), reads.clear()
    for n, image, label in samples(patches):
        whole = cases[n]["image"].astype(float)
        start = pipe.draw(cases[n], ids=[n], epoch=1).steps[1][1]["start"][0]
        box = [slice(a, a + size) for a, size in zip(start, SIZE, strict=True)]
        expected = [(c[*box] - c.mean()) / c.std() if np.ptp(c) else 0 * c[*box] for c in whole]
        np.testing.assert_allclose(image, expected, atol=1e-5)
        assert label.any()
    assert reads == [SIZE] * 4 and len(searches) == 2


def test_channels_last_mixed_dtypes_and_many_rounds(where):
    cases = make_cases(SHAPES[:2])
    cases[1]["image"] = cases[1]["image"].astype(">i2")
    cases[1]["label"] = Volume(cases[1]["label"][0].astype(np.uint8))
    steps = [T.CenterCrop(SIZE)]
    pipe = Pipeline(steps, layout="NDHWC")
    patches = PatchLoader(cases, pipe, 2, patches_per_case=90, **where)
    batches = list(patches)
    assert len(batches) == len(patches) == 90
    for n, image, label in samples(batches):
        d, h, w = (side // 2 for side in SHAPES[n])
        expected = cases[n]["image"][:, d - 3 : d + 3, h - 4 : h + 4, w - 5 : w + 5]
        np.testing.assert_array_equal(image, np.moveaxis(expected, 0, -1))
        assert (image.dtype, label.dtype, label.shape) == (np.float32, np.int16, (*SIZE, 1))


@pytest.mark.parametrize("turns", [[], [T.RandomAffine(**TURN)]], ids=["copied", "turned"])
def test_gpu_kernels_on_boxes_of_resident_and_other_cases(monkeypatch, turns):
    """The margins around the boxes hold a value that must reach no result."""
    standin, kept = targets.open_target("hip-standin").standin, []

    class StandIn(devices.Host):
        is_gpu = True

        def keep(self, array):
            kept.append(array.nbytes)
            return array

        def empty(self, shape, dtype):
            return standin.asarray(np.full(shape, 99, dtype))

        def copy(self, source, target):
            target.host[...] = source

    monkeypatch.setattr(feed, "open_device", lambda *_: StandIn())
    cases = make_cases()
    pipe = Pipeline([T.RandomCrop(SIZE), *turns, T.RandomFlip()], seed=1)
    patches = PatchLoader(cases, pipe, 2, gpu_bytes=600_000)
    for epoch in range(3):
        assert_as_whole(patches, pipe, cases, epoch)
    assert len(kept) == 6 and sum(kept) <= 600_000


def test_left_and_right_follow_each_case():
    image = make_cases()[3]["image"]
    cases = [{"image": Volume(image)}, {"image": Volume(image, np.eye(4))}]
    pipe = Pipeline([T.RandomFlip("LR", p=1)])
    (batch,) = PatchLoader(cases, pipe, 2, device="cpu", shuffle=False)
    np.testing.assert_array_equal(batch["image"], [image[..., ::-1], image[:, ::-1]])


def test_a_consumer_on_its_own_stream(where):
    cases, pipe = make_cases(), Pipeline(CROP, seed=0)
    expected = list(PatchLoader(cases, pipe, 2, patches_per_case=20, device="cpu"))
    name = where.get("framework", "numpy" if where["device"] == "cpu" else "torch-gpu")
    with targets.open_target(name).side_stream() as stream:
        if name != "numpy":  # readers then run ahead, and want the memory of boxes not yet copied
            cuda = needs.module("torch").cuda
            with cuda.stream(stream and cuda.ExternalStream(stream.ptr)):
                cuda._sleep(200_000_000)
        assert_same(list(PatchLoader(cases, pipe, 2, patches_per_case=20, **where)), expected)


def test_compressed_files_are_decoded_once(tmp_path, monkeypatch):
    needs.module("nibabel")
    cases, cache = make_cases(SHAPES[:2]), tmp_path / "cache"
    files, pipe = write_cases(tmp_path, cases, ".nii.gz"), Pipeline([T.RandomCrop(SIZE, 1)], seed=0)

    def check():
        assert_as_whole(PatchLoader(files, pipe, 2, device="cpu", cache_dir=cache), pipe, cases)

    check()
    entries = sorted(cache.iterdir())
    assert len(entries) == 6
    with monkeypatch.context() as patch:
        patch.delattr(scans.Source, "read_box")
        check()
    for entry in entries:
        os.truncate(entry, 150)
    check()
    cases[0]["image"] += 1
    write_cases(tmp_path, cases, ".nii.gz")
    check()


def test_version_1_of_the_cache_is_read(tmp_path):
    (case,) = write_cases(tmp_path, make_cases(SHAPES[:1]), ".npy")
    status = case["label"].stat()
    stamp = repr((str(case["label"].resolve()), status.st_size, status.st_mtime_ns))
    digest = hashlib.blake2b(stamp.encode(), digest_size=16).hexdigest()
    np.save(tmp_path / f"{digest}-foreground-v1.npy", [[1, 13, 14, 15]])
    pipe = Pipeline([T.RandomCrop(SIZE, 1)])
    (batch,) = PatchLoader([case], pipe, 1, device="cpu", cache_dir=tmp_path)
    np.testing.assert_array_equal(batch["image"][0], np.load(case["image"])[:, 10:16, 10:18, 10:20])


def make(seed=5, **options):
    options = {"device": "cpu", "patches_per_case": 2} | options
    return PatchLoader(make_cases(), Pipeline(CROP, seed=seed), 3, **options)


def test_epochs_and_patches_differ_and_repeat():
    patches = make()
    first, second = list(patches), list(patches)
    assert [len(batch["n"]) for batch in first] == [3, 3, 3, 1] and len(patches) == 4
    assert len({image.tobytes() for _, image, _ in samples(first + second)}) == 20
    patches.set_epoch(0)
    assert_same(patches, first)
    pipe, cases = Pipeline(CROP, seed=5), make_cases()
    for number, (n, image, _) in enumerate(samples(make(shuffle=False))):
        assert n == number // 2
        np.testing.assert_array_equal(image, pipe(cases[n], ids=[number], epoch=0)["image"])


@pytest.mark.parametrize("seed", [5, None])
@pytest.mark.parametrize("taken", [0, 1, 4])
def test_resumes_with_the_same_batches(seed, taken):
    patches, resumed = make(seed), make(seed)
    patches.set_epoch(2)
    batches = iter(patches)
    for _ in range(taken):
        next(batches)
    resumed.load_state_dict(json.loads(json.dumps(patches.state_dict())))
    resumed.set_epoch(2)
    assert_same(resumed, batches)
    assert resumed.state_dict() == patches.state_dict()
    assert_same(resumed, patches)


def test_version_1_of_the_state_is_read():
    state = json.loads((needs.ROOT / "tests/stored/loader-state-1.json").read_text())
    (patches := make()).load_state_dict(state)
    assert [batch["n"] for batch in patches] == [[3, 2, 4], [2, 1, 1], [0]]
    for change, words in [({"version": 2}, "upgrade"), ({"batch_size": 2}, "batch_size=2")]:
        with pytest.raises(rpp3d.Error, match=words):
            patches.load_state_dict(state | change)


@pytest.mark.parametrize("seed", [5, None])
def test_ranks_share_out_the_patches_evenly(seed, monkeypatch):
    shards = []
    for rank in range(3):
        monkeypatch.setattr(order, "shard", lambda rank=rank: (rank, 3))
        shards.append(list(samples(patches := make(seed))))
        assert len(patches) == 2 and len(shards[-1]) == 4
    together = [shard[k] for k in range(4) for shard in shards]
    assert sorted(n for n, *_ in together[:10]) == sorted([*range(5)] * 2)
    assert len({image.tobytes() for _, image, _ in together}) == 12


def test_errors_name_the_file(tmp_path):
    files, pipe = write_cases(tmp_path, make_cases(), ".npy"), Pipeline(CROP)
    patches = PatchLoader(files, pipe, 1, device="cpu", shuffle=False)
    list(patches)
    os.truncate(files[3]["image"], 200)
    batches = iter(patches)
    assert [next(batches)["n"] for _ in range(3)] == [[0], [1], [2]]
    with pytest.raises(rpp3d.Error, match=r"image 3\.npy"):
        next(batches)
    for cases, words in [
        (files, r"image 3\.npy"),
        ([{"image": tmp_path / "absent.npy"}], "absent"),
        ([files[0] | {"label": files[1]["label"]}], r"label 1\.npy.*same grid"),
        ([files[0] | {"mask": files[0]["label"]}], "no role"),
        ([files[0], {"image": files[1]["image"]}], r"cases\[1\] has the keys"),
        ([files[0], files[1] | {"image": files[1]["label"]}], "1 channels"),
        *(([files[0] | {"label": own}], "roles=") for own in (2, [0, 1], [], np.arange(2))),
        ([files[0]["image"]], "expected a mapping"),
        ([], "empty"),
    ]:
        with pytest.raises(rpp3d.Error, match=words):
            PatchLoader(cases, pipe, 1, device="cpu")
    with pytest.raises(rpp3d.Error, match="boxes are not read from files"):
        PatchLoader([files[0] | {"b": "b.npy"}], Pipeline(CROP, roles={"b": "boxes"}), 1)
    for options in ({"device": "tpu"}, {"device": "cuda:99"}, {"gpu_bytes": -1}):
        with pytest.raises(rpp3d.Error, match=r"device|gpu_bytes|PyTorch"):
            make(**options)


def test_reading_ahead_is_bounded_and_ends_with_the_pass(monkeypatch):
    reads, read = [], feed.Feed._read
    monkeypatch.setattr(feed, "_AHEAD_BYTES", 1)
    monkeypatch.setattr(feed.Feed, "_read", lambda *a: reads.append(1) or read(*a))
    before = set(threading.enumerate())
    batches = iter(make(patches_per_case=100))
    next(batches), next(batches), time.sleep(0.05)
    started = set(threading.enumerate()) - before
    del batches
    for thread in started:
        thread.join(60)
    assert len(reads) == 6 and not any(thread.is_alive() for thread in started)


def test_an_interrupt_ends_a_program_whose_reader_is_stuck():
    program = """
import os, signal, time, numpy as np, rpp3d.data
signal.signal(signal.SIGINT, signal.default_int_handler)
rpp3d.data.workers._EXIT_SECONDS = 0.1
rpp3d.data.scans.ArrayScan.read = lambda *_: (os.kill(os.getpid(), signal.SIGINT), time.sleep(1e4))
list(rpp3d.data.PatchLoader([{"image": np.zeros((3, 3, 3))}], rpp3d.Pipeline([]), 1))
"""
    assert "KeyboardInterrupt" in needs.python("-c", program, ok=False).stderr


def test_the_example_trains():
    needs.module("torch"), needs.module("nibabel")
    arguments = ["--cases", 2, "--shape", 20, 24, 24, "--patch", 16, "--steps", 2, "--width", 2]
    example = needs.ROOT / "examples" / "train_unet.py"
    done = needs.python(example, *arguments, "--preset", "unet3d", "--device", "cpu")
    assert "waiting for data" in done.stdout
