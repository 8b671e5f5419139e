"""Ways in which a loader could give another case's voxels, or hold on to memory, unnoticed."""

import gc
import pickle
import tempfile

import numpy as np
import pytest

from rpp3d import Pipeline
from rpp3d import transforms as T
from rpp3d.data import PatchLoader, statistics, workers

from support.loading import SIZE, assert_as_whole, assert_same, make_cases, write_cases

PREPARED = [T.Resize(20), T.Rescale(), T.RandomCrop(SIZE)]


def test_a_case_may_list_its_keys_in_any_order():
    first, second = make_cases()[:2]
    cases, pipe = [first, dict(reversed(second.items()))], Pipeline(PREPARED, seed=0)
    assert_as_whole(PatchLoader(cases, pipe, 2, device="cpu"), pipe, cases)


def test_a_cache_tells_which_key_a_file_is_a_channel_of(tmp_path):
    volumes = np.random.default_rng(0).random((3, 9, 9, 9), np.float32)
    files = [tmp_path / f"{n}.npy" for n in range(3)]
    for file, volume in zip(files, volumes, strict=True):
        np.save(file, volume)
    pipe = Pipeline(PREPARED, seed=0, roles={"second": "image"})
    for n in (1, 2):
        case = {"image": files[:n], "second": files[n:]}
        (batch,) = PatchLoader([case], pipe, 1, device="cpu", cache_dir=tmp_path / "cache")
        whole = pipe({"image": volumes[:n], "second": volumes[n:]}, ids=[0], epoch=0)
        for key in case:
            np.testing.assert_allclose(batch[key][0], whole[key], atol=1e-5)


def test_points_move_once_if_a_case_is_prepared_again_after_a_failure(monkeypatch):
    case = {"image": np.zeros((1, 10, 10, 10), "f4"), "tips": [[1, 2, 3]]}
    steps = [*PREPARED[:2], T.CenterCrop(22, fill="minimum")]
    loader = PatchLoader([case], Pipeline(steps, roles={"tips": "points"}), 1, device="cpu")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(statistics, "minima", lambda *_: 1 / 0)
        list(loader)
    (batch,) = loader
    assert batch["tips"][0].tolist() == [[3.5, 5.5, 7.5]]


def test_a_copy_has_the_files_and_locations_that_the_loader_was_made_with(tmp_path):
    first, second = write_cases(tmp_path, make_cases()[:2], ".npy")
    channels, locations = [first["image"]], [[[1, 2, 3]]]
    pipe = Pipeline([T.RandomCrop(SIZE, foreground=1)], seed=0)
    loader = PatchLoader([first | {"image": channels}], pipe, 1, device="cpu", locations=locations)
    channels[0], locations[0] = second["image"], [[20, 20, 20]]
    assert_same(pickle.loads(pickle.dumps(loader)), loader)


def test_prepared_cases_go_with_the_loader_and_need_no_garbage_collection(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    gc.disable()
    try:
        list(loader := PatchLoader(make_cases()[:1], Pipeline(PREPARED), 1, device="cpu"))
        assert len(list(tmp_path.glob("rpp3d-*/*prepared*"))) == 2
        del loader
        for thread in [thread for pool in list(workers._LIVE) for thread in pool.threads]:
            thread.join(5)
        assert not list(tmp_path.glob("rpp3d-*"))
    finally:
        gc.enable()
