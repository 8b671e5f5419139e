"""Ordering on a real GPU."""

import numpy as np
import pytest

import rpp3d
from rpp3d import transforms as T
from rpp3d.backends.gpu import Gpu
from rpp3d.backends.launch import Launch
from rpp3d.data import PatchLoader, devices

from support import loading, targets


@pytest.mark.parametrize("count", [8, 5000], ids=["torch-gpu-small", "torch-gpu-table"])
def test_calls_queue_on_the_current_stream_and_do_not_wait(count):
    torch = targets.open_target("torch-gpu").torch
    flags = np.ones((count, 3), bool)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        data = torch.rand(count, 1, 2, 3, 5, device="cuda")
        x = torch.zeros_like(data)
        for _ in range(2):  # the first round loads kernels and fills the allocator
            stream.synchronize()
            x.zero_()
            torch.cuda._sleep(1 << 30)
            x.copy_(data)
            got = rpp3d.flip(x, flags)
        assert not stream.query()
        assert torch.equal(got, data.flip(2, 3, 4))


@pytest.mark.parametrize("name", ["torch-gpu"])
def test_a_flip_can_be_captured_in_a_graph(name):
    torch = targets.open_target(name).torch
    x = torch.rand(2, 2, 3, 4, 5, device="cuda")
    rpp3d.flip(x, "W")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = rpp3d.flip(x, "W")
    x.uniform_()
    graph.replay()
    assert torch.equal(got, x.flip(4))


@pytest.mark.parametrize("name", ["torch-gpu"])
def test_a_loader_keeps_a_block_until_a_busy_gpu_has_measured_it(name, monkeypatch):
    """Each launch is late, and before it runs, other uploads take whatever memory is free."""
    torch, made = targets.open_target(name).torch, []
    launch, download, start = Launch.__call__, Gpu.download, devices.TorchGpu.__init__

    def late(self, *buffers, **options):
        torch.cuda._sleep(1 << 23)
        launch(self, *buffers, **options)

    def after_uploads(*arguments):
        others = [made[0].keep(np.zeros(label.shape, label.dtype)) for _ in range(4)]
        return others and download(*arguments)

    cases = loading.make_cases()[:1]
    label = cases[0]["label"]
    pipe = rpp3d.Pipeline([T.Regions([1, (1, 2)]), T.RandomCrop(3, 1)], seed=0)
    monkeypatch.setattr(devices.TorchGpu, "__init__", lambda *a: made.append(a[0]) or start(*a))
    monkeypatch.setattr(Launch, "__call__", late)
    monkeypatch.setattr(Gpu, "download", after_uploads)
    loading.assert_as_whole(PatchLoader(cases, pipe, 1, device="cuda"), pipe, cases)
