"""What a trainer needs of the loader: frameworks, extras, weights, progress, pickles and forks."""

import collections
import gc
import pickle
import sys
import tempfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rpp3d
from rpp3d import Pipeline, Volume
from rpp3d import transforms as T
from rpp3d.data import PatchLoader, order, progress

from support import needs, targets
from support.loading import SIZE, assert_same, host, make_cases, samples, write_cases

CROP = [T.RandomCrop(SIZE, 0.5), T.RandomFlip()]
FRAMEWORKS = {"numpy": "numpy", "torch-cpu": "torch", "torch-gpu": "torch"}


def make(cases=None, steps=CROP, **options):
    options = {"device": "cpu", "patches_per_case": 2} | options
    return PatchLoader(cases or make_cases(), Pipeline(steps, seed=5), 3, **options)


@pytest.mark.parametrize("gpu_bytes", [0, 10**9])
def test_each_framework_on_each_device(target, layout, gpu_bytes):
    cases = [case | {"points": [[2.0, 3, 4]]} for case in make_cases()]
    steps = [T.Rescale(), *CROP] if gpu_bytes else CROP
    pipe = Pipeline(steps, seed=1, layout=layout, roles={"points": "points"})
    framework, device = FRAMEWORKS.get(target.name, "cupy"), "cuda" if target.gpu else "cpu"
    patches = PatchLoader(cases, pipe, 2, device=device, framework=framework, gpu_bytes=gpu_bytes)
    kind, seen = type(target.put(np.zeros(1))), 0
    for batch in patches:
        assert {type(own) for own in (batch["image"], batch["label"], batch["points"][0])} == {kind}
        for row, n in enumerate(batch["n"]):
            turned = {k: np.moveaxis(cases[n][k], 0, -1) for k in ("image", "label")}
            expected = pipe(cases[n] | turned if layout == "NDHWC" else cases[n], ids=n, epoch=0)
            for key in ("image", "label", "points"):
                np.testing.assert_allclose(host(batch[key][row]), expected[key], atol=1e-5)
            seen += 1
    assert seen == len(cases)


def test_cupy_alone_feeds_a_gpu(monkeypatch):
    standin = targets.open_target("hip-standin").standin
    monkeypatch.setitem(sys.modules, "torch", None)
    patches = make(device="cuda:1")
    assert {batch["image"].device.id for batch in patches} == {1}
    patches.set_epoch(0)
    assert_same(patches, make())
    assert type(next(iter(make(device="auto", framework="cupy")))["image"]) is standin.Array
    with pytest.raises(rpp3d.Error, match="CuPy sees 2 GPUs"):
        make(device="cuda:2")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"framework": "jax"}, "framework: unknown name 'jax'"),
        ({"framework": "cupy"}, "no arrays on device='cpu'"),
        ({"framework": "numpy", "device": "cuda"}, "no arrays on device='cuda'"),
        ({"grids": "ignore"}, "grids: unknown name 'ignore'"),
        ({"extras": ["spacing"]}, "extras: unknown name 'spacing'"),
        ({"extras": "ids", "cases": [{"image": np.zeros((9, 9, 9)), "ids": 1}]}, "rename"),
        ({"weights": [1, 2]}, "each of 5 cases"),
        ({"weights": [0] * 5}, "above 0"),
        ({"weights": [1, 1, 1, 1, np.nan]}, "finite"),
        ({"same_patches": "yes"}, "same_patches"),
    ],
)
def test_bad_options_are_refused_by_name(options, words):
    with pytest.raises(rpp3d.Error, match=words):
        make(**options)


@pytest.mark.filterwarnings("ignore:the loader will read whole volumes")
@pytest.mark.parametrize(
    "first",
    [[], [T.Normalize()], [T.Reorient(), T.Resample(1.5), T.Rescale()], [T.Apply(lambda *_: {})]],
    ids=["boxes", "statistics", "prepared", "whole"],
)
def test_a_batch_carries_what_replays_and_places_it(first, where):
    affine = np.array([[0, 0, -1, 9], [0, 2, 0, 5], [1.2, 0, 0, -7], [0, 0, 0, 1]])
    cases = [c | {k: Volume(c[k], affine) for k in ("image", "label")} for c in make_cases()[:2]]
    steps = [*first, *CROP, T.RandomAffine(20, p=0.5), T.GaussianNoise(0.1)]
    pipe, seen = Pipeline(steps, seed=5), []
    for batch in make(cases, steps, patches_per_case=10, extras=["ids", "draw", "affine"], **where):
        lists = {key: [cases[n][key] for n in batch["n"]] for key in ("image", "label")}
        assert batch["draw"] == pipe.draw(lists, ids=batch["ids"], epoch=0)
        replayed = pipe.apply(batch["draw"], lists)["image"]
        np.testing.assert_allclose(host(batch["image"]), [v.data for v in replayed], atol=1e-3)
        np.testing.assert_allclose(batch["affine"], [v.affine for v in replayed], atol=1e-9)
        assert [own // 10 for own in batch["ids"]] == batch["n"]
        seen += batch["ids"]
    assert sorted(seen) == list(range(20))


def test_a_patchs_affine_leads_back_to_its_voxels():
    image = np.arange(20**3, dtype="f4").reshape(1, 20, 20, 20)
    batch = next(
        iter(make([{"image": Volume(image, np.eye(4))}], [T.RandomCrop(3)], extras="affine"))
    )
    for patch, affine in zip(batch["image"], batch["affine"], strict=True):
        assert patch[0, 1, 2, 0] == image[0, *(affine @ (1, 2, 0, 1))[:3].astype(int)]


@given(
    st.lists(st.sampled_from([0, 0.1, 1, 3, 50]), min_size=1, max_size=6).filter(any),
    st.integers(1, 5),
    st.integers(1, 4),
)
def test_weights_share_out_an_epoch_without_repeating_a_patch(weights, patches, ranks):
    own, total = order.EpochOrder(len(weights), patches, True, weights), len(weights) * patches
    shares, counts = np.divide(weights, sum(weights)) * total, []
    for epoch in range(60):
        counts.append(np.bincount(own.case_numbers(own.ids(0, epoch)), minlength=len(weights)))
    assert (abs(counts - shares) < 1).all() and abs(np.mean(counts, 0) - shares).max() < 0.25
    with pytest.MonkeyPatch.context() as patch:
        shards = []
        for rank in range(ranks):
            patch.setattr(order, "shard", lambda rank=rank: (rank, ranks))
            shards.append(own.ids(0, 0))
    assert len(np.unique(shards)) == np.size(shards) == -(-total // ranks) * ranks
    assert np.take(weights, own.case_numbers(np.ravel(shards))).all()


def test_weighted_patches_are_those_of_their_ids_and_resume():
    cases, pipe, weights = make_cases(), Pipeline(CROP, seed=5), [0, 4, 0, 1, 0]
    batches = list(patches := make(weights=weights, extras="ids"))
    assert collections.Counter(n for n, *_ in samples(batches)) == {1: 8, 3: 2}
    ids = [own for batch in batches for own in batch["ids"]]
    for own, (n, image, _) in zip(ids, samples(batches), strict=True):
        np.testing.assert_array_equal(image, pipe(cases[n], ids=own, epoch=0)["image"])
    (resumed := make(weights=weights)).load_state_dict(patches.state_dict())
    assert_same(resumed, patches)
    for one, other in ((make(), patches), (patches, make()), (make(weights=[1] * 5), patches)):
        with pytest.raises(rpp3d.Error, match="saved with weights="):
            one.load_state_dict(other.state_dict())


def test_same_patches_are_those_of_the_first_epoch():
    patches = make(same_patches=True)
    for _ in range(2):
        assert_same(patches, make())
    patches.sampler.set_epoch(7)
    assert_same(patches, make())


def test_progress_is_shown_if_asked_for_or_slow(capsys, monkeypatch):
    def shown(**options):
        list(patches := make(**options)), list(patches)
        return capsys.readouterr().err.splitlines()

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 1e9)
    assert shown() == [] and shown(progress=True)[-1] == "rpp3d: 5/5 cases prepared"
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    assert shown(progress=False) == [] and shown()[-1] == "rpp3d: 5/5 cases prepared"
    monkeypatch.setattr(order, "shard", lambda: (1, 2))
    assert shown() == []


def test_a_pickled_loader_goes_on_from_anywhere(tmp_path, monkeypatch):
    needs.module("nibabel")
    monkeypatch.chdir(tmp_path)
    files = write_cases(tmp_path.relative_to(tmp_path), make_cases(), ".nii.gz")
    files[0]["image"] = rpp3d.io.open(files[0]["image"])
    patches = PatchLoader(files, Pipeline(CROP), 3, device="cpu", patches_per_case=2)
    next(batches := iter(patches))
    monkeypatch.chdir("/")
    copy = pickle.loads(pickle.dumps(patches))
    assert_same(copy, batches)
    assert_same(copy, patches)


def test_the_temporary_folder_goes_with_the_loader(tmp_path, monkeypatch):
    needs.module("nibabel")
    files = write_cases(tmp_path, make_cases(), ".nii.gz")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    list(patches := make(files))
    assert len(list(tmp_path.glob("rpp3d-*/*.npy"))) == 15
    del patches
    for pool in list(rpp3d.data.workers._LIVE):
        for thread in pool.threads:
            thread.join(5)
    gc.collect()
    assert not list(tmp_path.glob("rpp3d-*"))


@pytest.mark.parametrize("suffix", [".nii.gz", ".zarr", ".tif"])
def test_a_child_that_is_forked_during_a_pass_goes_on_and_leaves_the_parent_alone(tmp_path, suffix):
    needs.module("nibabel"), needs.module("zarr"), needs.module("tifffile")
    program = """
import faulthandler, os, sys, numpy as np, rpp3d
from rpp3d import transforms as T
volumes = np.random.default_rng(0).random((12, 1, 40, 40, 40), "f4")
cases = [{"image": f"{n}{sys.argv[1]}"} for n in range(12)]
for case, volume in zip(cases, volumes):
    rpp3d.io.write(case["image"], rpp3d.Volume(volume))
expected = volumes[:, :, 16:24, 16:24, 16:24]
for _ in range(4):
    pipe = rpp3d.Pipeline([T.CenterCrop(8)])
    loader = rpp3d.data.PatchLoader(cases, pipe, 2, device="cpu", shuffle=False)
    next(batches := iter(loader))
    child = os.fork()
    faulthandler.dump_traceback_later(120, exit=True) if not child else None
    assert not (child and os.waitpid(child, 0)[1])
    assert (np.concatenate([batch["image"] for batch in batches]) == expected[2:]).all()
    assert (np.concatenate([batch["image"] for batch in loader]) == expected).all()
    if not child:
        sys.exit()
"""
    needs.python("-c", program, suffix, cwd=tmp_path)


def test_reads_end_before_the_libraries_shut_down(tmp_path):
    program = """
import atexit, concurrent.futures, itertools, time, numpy as np, rpp3d
from rpp3d import transforms as T
from rpp3d.data import PatchLoader
executor, failures = concurrent.futures.ThreadPoolExecutor(1), []
class Slow:  # which needs an executor, as Zarr does
    shape, dtype = (40, 40, 40), np.dtype("f4")
    def __getitem__(self, box):
        time.sleep(0.05)
        try:
            return executor.submit(np.ones(self.shape, "f4").__getitem__, box).result()
        except RuntimeError as error:
            failures.append(error)
            raise
atexit.register(lambda: (time.sleep(0.2), print(failures)))
pipe = rpp3d.Pipeline([T.RandomCrop(8)])
batches = iter(PatchLoader([{"image": Slow()}], pipe, 2, device="cpu", patches_per_case=100))
assert next(batches)["image"].sum() == 2 * 8**3
"""
    assert needs.python("-c", program, cwd=tmp_path).stdout.strip() == "[]"


def test_a_thread_may_go_on_loading_after_the_main_one_has_ended(tmp_path):
    program = """
import threading, numpy as np, rpp3d
from rpp3d import transforms as T
np.save("a.npy", np.ones((9, 9, 9), "f4"))
pipe, begun = rpp3d.Pipeline([T.RandomCrop(8)]), threading.Event()
loader = rpp3d.data.PatchLoader([{"image": "a.npy"}], pipe, 1, device="cpu", patches_per_case=200)
def train():
    next(batches := iter(loader))
    begun.set()
    threading.main_thread().join()
    print(sum(int(batch["image"].sum()) for batch in batches))
threading.Thread(target=train).start()
begun.wait()
"""
    assert needs.python("-c", program, cwd=tmp_path).stdout.strip() == str(199 * 8**3)
