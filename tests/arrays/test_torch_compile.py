"""Calls within torch.compile, which work, and within PyTorch's tracers, which are refused."""

import inspect

import numpy as np
import pytest

import rpp3d
import rpp3d.rpp
from rpp3d import transforms as T
from rpp3d.arrays.dynamo import graph_break

from support import needs, targets

X = np.arange(120, dtype=np.float32).reshape(2, 1, 3, 4, 5)


@pytest.fixture
def torch():
    torch = needs.module("torch")
    torch.compiler.reset()
    return torch


@pytest.mark.parametrize("name", ["torch-cpu", "torch-gpu"])
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_compiled_function_has_a_graph_on_each_side_of_a_call(torch, name):
    target, graphs = targets.open_target(name), []

    def backend(graph, inputs):
        graphs.append([node.target.__name__ for node in graph.graph.nodes if "call" in node.op])
        return graph

    compiled = torch.compile(lambda x: rpp3d.flip(x + 1, "W") * 2, backend=backend)
    for x in (X, -X):
        np.testing.assert_array_equal(target.get(compiled(target.put(x))), (x[..., ::-1] + 1) * 2)
    assert graphs == [["add"], ["mul"]]


def test_a_compiled_pipeline_draws_as_it_does_otherwise(torch):
    plain, pipe = (rpp3d.Pipeline([T.RandomFlip("DHW")], seed=1) for _ in range(2))
    compiled = torch.compile(lambda x: pipe({"image": x + 1})["image"] - 1, backend="eager")
    got = [compiled(torch.tensor(X)).numpy() for _ in range(4)]
    np.testing.assert_array_equal(got, [plain(X) for _ in range(4)])
    assert len({x.tobytes() for x in got}) > 1


def test_objects_can_be_made_and_used_in_a_compiled_function(torch):
    def function(x):
        pipe = rpp3d.Pipeline([T.RandomFlip("W", p=1)], seed=0)
        draw = pipe.draw(x)
        there = pipe.apply(draw, x)
        box = rpp3d.flip(x, "H", roi=rpp3d.ROI((0, 0, 1), (3, 4, 2)))
        volume = rpp3d.flip(rpp3d.Volume(x[0]), "LR")
        rpp3d.flip(x, "D", out=(out := torch.zeros_like(x)))
        return there, pipe.invert(draw, there), box, volume.data, out + 1

    expected = X[..., ::-1], X, X[..., ::-1, 1:3], X[0, ..., ::-1], X[:, :, ::-1] + 1
    results = torch.compile(function, backend="eager")(torch.tensor(X))
    for got, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_more_functions_than_dynamo_would_recompile_stay_out_of_graphs(torch):
    graphs, x = [], torch.tensor(X)
    for n in range(torch._dynamo.config.cache_size_limit + 2):
        function = graph_break(lambda x, n=n: x + n)
        compiled = torch.compile(function, backend=lambda graph, _: graphs.append(graph) or graph)
        np.testing.assert_array_equal(compiled(x), X + n)
    assert not graphs


def test_a_function_or_pipeline_can_itself_be_compiled(torch):
    flip = torch.compile(rpp3d.flip, backend="eager")
    pipe = torch.compile(rpp3d.Pipeline([T.RandomFlip("W", p=1)]), backend="eager")
    for x in (torch.tensor(X), X):
        np.testing.assert_array_equal(flip(x, "W"), X[..., ::-1])
        np.testing.assert_array_equal(pipe(x), X[..., ::-1])


def test_every_public_function_is_a_graph_break():
    public = [getattr(rpp3d, name) for name in rpp3d.__all__]
    functions = [*filter(inspect.isfunction, public), rpp3d.Stitcher.add, T.find_foreground]
    functions.append(rpp3d.rpp.flip_voxel)
    assert [f for f in functions if "untraced" not in f.__code__.co_names] == []


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("call", [lambda x: rpp3d.flip(x, "W"), rpp3d.Pipeline([T.RandomFlip()])])
def test_tracers_that_would_leave_the_kernel_out_are_refused(torch, call):
    x, make_fx = torch.tensor(X), needs.module("torch.fx.experimental.proxy_tensor").make_fx
    with pytest.raises(rpp3d.Error, match=r"traced by torch\.jit\.trace"):
        torch.jit.trace(lambda x: call(x), x)
    for mode in ("real", "fake"):
        with pytest.raises(rpp3d.Error, match="make_fx"):
            make_fx(lambda x: call(x), tracing_mode=mode)(x)
