"""What is right in a direct call, and could still go wrong in the loader's threads and boxes."""

import ast
import threading

import numpy as np
import pytest

from rpp3d import Pipeline, Volume
from rpp3d import transforms as T
from rpp3d.data import PatchLoader

from support import needs
from support.loading import assert_as_whole, make_cases, write_cases


@pytest.mark.parametrize("suffix", [".npy", ".nii.gz"])
def test_no_thread_of_a_loader_parses_python(suffix, tmp_path, monkeypatch):
    """In CPython 3.11, `ast` fails at random if another thread uses it during a finalizer."""
    needs.module("nibabel")
    cases, pipe = make_cases()[:2], Pipeline([T.RandomCrop(4, foreground=0.5)], seed=0)
    files, parse, threads = write_cases(tmp_path, cases, suffix), ast.parse, set()

    def recorded(*arguments, **options):
        threads.add(threading.current_thread())
        return parse(*arguments, **options)

    monkeypatch.setattr(ast, "parse", recorded)
    for _ in range(2):  # the first fills the cache, and the second reads it
        loader = PatchLoader(files, pipe, 2, device="cpu", cache_dir=tmp_path / "cache")
        assert_as_whole(loader, pipe, cases)
    np.save(tmp_path / "x.npy", 0), np.load(tmp_path / "x.npy")  # which does parse
    assert threads == {threading.current_thread()}


def test_at_a_tie_a_box_takes_the_slice_that_the_whole_case_does():
    depths = np.indices((40, 2, 2))[:1]
    case = {"image": Volume(depths.astype("i2")), "label": Volume(depths.astype("u1"))}
    steps = [T.Resample((1.5, 1, 1), interpolation="nearest"), T.RandomCrop((8, 2, 2))]
    options = {"patches_per_case": 20, "device": "cpu", "extras": "draw"}
    (batch,) = PatchLoader([case], Pipeline(steps, seed=0), 20, **options)
    centres = (2 * (batch["draw"].steps[1][1]["start"][:, :1] + np.arange(8)) + 1) * 40
    assert (centres % 54 == 0).any()
    for key in case:
        np.testing.assert_array_equal(batch[key][:, 0, :, 0, 0], centres // 54)


def test_a_loader_warns_of_a_spacing_in_the_wrong_unit():
    stack = Volume(np.ones((1, 9, 9, 9), "f4"), np.diag([0.38e-3] * 3 + [1]))
    pipe = Pipeline([T.Resample(0.76), T.RandomCrop(4)])
    with pytest.warns(UserWarning, match="unit='um'"):
        list(PatchLoader([{"image": stack}], pipe, 1, device="cpu"))
