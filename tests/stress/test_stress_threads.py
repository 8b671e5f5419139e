"""Eight threads at once, each on a stream of its own."""

import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rpp3d
from rpp3d import Pipeline
from rpp3d import transforms as T
from rpp3d.arrays.batch import as_batch
from rpp3d.backends import gpu, registry

from support import stress
from support.data import assert_same_bits, noise

THREADS = 8


@pytest.fixture
def together(target):
    """Runs `work(number, rounds)` in each thread, and has Python switch among them often."""
    rounds, start = 40 if target.name in ("torch-gpu", "cupy") else 3, threading.Barrier(THREADS)
    turn = threading.Lock() if stress.threads_take_turns() else contextlib.nullcontext()

    def run(work):
        def on_a_stream(number):
            with turn:
                stream = target.side_stream()
            start.wait(60)
            with turn, stream:
                return work(number, rounds)

        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(on_a_stream, range(THREADS)))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield run
    sys.setswitchinterval(interval)


def backend_of(target):
    return registry.backend(
        as_batch(target.put(np.zeros((1, 1, 1))), "NCDHW").spec.allocator.device
    )


def test_a_kernel_that_all_want_is_compiled_once(target, together, monkeypatch, tmp_path):
    if target.name == "torch-cpu":
        pytest.skip("NumPy covers the CPU")
    compiler, sources = backend_of(target).compiler, []
    build = compiler.compile
    monkeypatch.setattr(compiler, "compile", lambda text: sources.append(text) or build(text))
    monkeypatch.setattr(registry, "_functions", {})
    monkeypatch.setenv("RPP3D_CACHE_DIR", str(tmp_path))

    def work(number, _):
        x = noise((3 + number, 43, 28), "f4", number)  # no other test has left a plan for these
        assert_same_bits(target.get(rpp3d.flip(target.put(x), "DW")), x[::-1, :, ::-1])

    together(work)
    assert len(sources) == 1


def test_one_plan_with_other_parameters_in_each(target, together):
    def work(number, rounds):
        rng = np.random.default_rng(number)
        x = rng.integers(0, 99, (2, 2, 4, 5, 16)).astype("f4")
        shifts, on_device = rng.integers(0, 99, (rounds, 2, 2)), target.put(x)
        results = [rpp3d.normalize(on_device, shift) for shift in shifts]
        for got, shift in zip(results, shifts, strict=True):
            expected = (x - shift[..., None, None, None]) / x.std(axis=(2, 3, 4), keepdims=True)
            np.testing.assert_allclose(target.get(got), expected, atol=1e-5)

    together(work)


def test_tables_that_go_through_pinned_memory(target, together, monkeypatch):
    """Small slabs and a low limit make the threads reuse each other's memory all the time."""
    monkeypatch.setattr(gpu, "_SLAB_BYTES", 64 << 10)
    monkeypatch.setattr(gpu, "_MAX_PINNED_BYTES", 256 << 10)

    def work(number, rounds):
        x, rng = noise((1, 4, 5, 40), "f4", number), np.random.default_rng(number)
        tables, on_device = rng.integers(0, (3, 3, 9), (rounds, 100, 3)), target.put(x)
        results = [rpp3d.extract_patches(on_device, starts, (2, 3, 32)) for starts in tables]
        windows = np.lib.stride_tricks.sliding_window_view(x[0], (2, 3, 32))
        for got, starts in zip(results, tables, strict=True):
            assert_same_bits(target.get(got)[:, 0], windows[tuple(starts.T)])

    together(work)


def test_one_pipeline_for_all(target, together):
    """With ids a result is its draw's. Without, each call's number is used exactly once."""
    steps = [T.RandomFlip(), T.Shift((0, 1000))]
    pipe, alone = Pipeline(steps, seed=1), Pipeline(steps, seed=1)
    x = np.arange(2 * 4 * 5 * 16, dtype="f4").reshape(2, 1, 4, 5, 16)

    def by_numpy(draw):
        (_, flip), (_, shift) = draw.steps
        flags = flip.get("flags", np.zeros((2, 3), bool))
        flipped = [np.flip(s, 1 + np.flatnonzero(f)) for s, f in zip(x, flags, strict=True)]
        return flipped + shift["offset"].astype("f4").reshape(2, 1, 1, 1, 1)

    def work(number, rounds):
        on_device, named, unnamed = target.put(x), [], []
        for epoch in range(rounds):
            named.append(pipe(on_device, ids=[number, -1], epoch=epoch))
            unnamed += [pipe(on_device) for _ in range(3)]
        for epoch, got in enumerate(named):
            expected = by_numpy(alone.draw(x, ids=[number, -1], epoch=epoch))
            np.testing.assert_allclose(target.get(got), expected, atol=1e-3)
        return target.get(unnamed)

    got = [result for results in together(work) for result in results]
    expected = [by_numpy(alone.draw(x)) for _ in got]
    for results in (got, expected):
        results.sort(key=lambda result: [sample.min() for sample in result])
    np.testing.assert_allclose(got, expected, atol=1e-3)
