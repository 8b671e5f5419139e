"""Many boxes reach their batch by one kernel, and few by the framework's copies."""

import numpy as np
import pytest

from rpp3d import Pipeline
from rpp3d import transforms as T
from rpp3d.data import PatchLoader, devices

from support.loading import make_cases, samples


@pytest.mark.parametrize("size", [(1, 8, 10), (6, 8, 10), None], ids=["2d", "padded", "whole"])
def test_a_large_batch_has_the_boxes_that_numpy_cuts(size, where, monkeypatch):
    monkeypatch.setattr(devices.Host, "many_boxes", devices.TorchGpu.many_boxes)
    cases = make_cases()
    pipe = Pipeline([T.RandomCrop(size)] if size else [], seed=0)
    loader = PatchLoader(cases, pipe, 40, patches_per_case=8, extras=["draw"], **where)
    (batch,) = loader
    starts = batch["draw"].steps[0][1]["start"] if size else np.zeros((40, 3), int)
    for start, (n, *volumes) in zip(starts + 6, samples([batch]), strict=True):
        box = tuple(map(slice, start, start + (size or cases[n]["label"].shape[1:])))
        for key, got in zip(("image", "label"), volumes, strict=True):
            padded = np.pad(cases[n][key], [(0, 0), *[(6, 6)] * 3])
            np.testing.assert_array_equal(got, padded[:, *box])
