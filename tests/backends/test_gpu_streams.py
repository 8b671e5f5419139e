"""Ordering on a real GPU."""

import numpy as np
import pytest

import rpp3d

from support import targets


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
