"""Memory over many calls, and work after it has run out.

RPP3D_TEST_CALLS sets another number of calls, and lets those tests run without a GPU.
"""

import contextlib
import faulthandler
import gc
import itertools
import os
import sys
import threading

import numpy as np
import pytest
from scipy import ndimage

import rpp3d
from rpp3d import Pipeline
from rpp3d import transforms as T
from rpp3d.data import PatchLoader

from support import loading, stress, targets

pytestmark = pytest.mark.large

CALLS_A_SHAPE = 100
SHAPES_TO_FILL_CACHES = 1100


def pipeline(number):
    steps = [T.RandomCrop(8), T.RandomAffine((-10 - number / 1000, 10)), T.RandomFlip()]
    return Pipeline([*steps, T.GaussianNoise((0, 1 + number), p=0.5), T.Contrast((1, 2), p=0.2)])


def test_memory_stays_flat(target):
    """No shape, spacing, id or pipeline ever comes back, so a cache without a bound would grow."""
    calls = stress.size(target, "RPP3D_TEST_CALLS", 100_000 if target.name != "cupy" else 10_000)
    buffer, lasting = target.upload(np.zeros(1 << 20, "u1")), pipeline(0)
    shapes = enumerate(itertools.product(range(9, 10**4), range(9, 29), range(9, 29)))

    def run(count, calls_a_shape):
        for number, (d, h, w) in itertools.islice(shapes, count):
            strides = (4 * d * h * w, 4 * d * h * w, 4 * h * w, 4 * w, 4)
            x = target.view(buffer, 0, (2, 1, d, h, w), strides, np.dtype("f4"))
            pipe = lasting if number % 2 else pipeline(number)
            got = pipe(x, ids=[number, f"case {number}"], epoch=number, spacing=1 + number / 1e4)
            for _ in range(calls_a_shape - 1):
                got = pipe(x)
        assert np.isfinite(target.get(got)).all()
        gc.collect()
        return np.array([sys.getallocatedblocks(), stress.resident_bytes(), device_bytes(target)])

    run(SHAPES_TO_FILL_CACHES, 1)
    count = calls // CALLS_A_SHAPE
    before = run(count // 2, CALLS_A_SHAPE)
    objects, host, device = run(count - count // 2, CALLS_A_SHAPE) - before
    print(f"over the last {calls // 2} calls: {objects} objects, {host} B host, {device} B device")
    assert objects < 2000 and host < 16 << 20 and device <= 4 << 20


def device_bytes(target):
    """What the driver has given out, the framework's pool included, up to a constant."""
    if target.name == "torch-gpu":
        return -target.torch.cuda.mem_get_info()[0]
    return -target.cupy.cuda.runtime.memGetInfo()[0] if target.name == "cupy" else 0


LOADER_OPTIONS = {
    "numpy": {"device": "cpu"},
    "torch-cpu": {"device": "cpu", "framework": "torch"},
    "torch-gpu": {"device": "cuda", "framework": "torch", "gpu_bytes": 600_000},
    "cupy": {"device": "cuda", "framework": "cupy", "gpu_bytes": 600_000},
}


def pool_bytes(target):
    """What the framework holds of the device, which other processes do not change."""
    if target.name == "torch-gpu":
        return target.torch.cuda.memory_reserved()
    return target.cupy.get_default_memory_pool().total_bytes() if target.name == "cupy" else 0


def collect_until_the_threads_end():
    """`gc.collect` returns at once while another thread collects, so once is not enough."""
    for _ in range(100):
        gc.collect()
        if not (alive := [t for t in threading.enumerate() if t.name == "rpp3d-loader"]):
            return
        alive[0].join(0.2)
    faulthandler.dump_traceback(sys.__stderr__)
    pytest.fail(f"{len(alive)} threads of the loaders are still alive")


def test_a_loader_stays_flat_beside_garbage(target, tmp_path):
    """Each batch ends in a cycle, and so do unfinished passes, for any thread to collect."""
    batches = stress.size(target, "RPP3D_TEST_CALLS", 100_000 if target.name != "cupy" else 10_000)
    if target.name not in LOADER_OPTIONS:
        pytest.skip("the loader has no such device")
    cases, epochs = loading.make_cases(), 20
    files, patches = (
        loading.write_cases(tmp_path, cases, ".npy"),
        -(-batches // epochs // len(cases)),
    )
    pipe = Pipeline([T.RandomCrop(4, foreground=0.3), T.RandomFlip(), T.Shift((0, 9))], seed=0)
    options = {"patches_per_case": patches, "extras": "ids", **LOADER_OPTIONS[target.name]}
    loader, other = (PatchLoader(files, pipe, 1, **options) for _ in range(2))
    seen, held = 0, []
    for epoch in range(epochs):
        for batch in loader:
            garbage = [batch, [{} for _ in range(30)]]
            if (seen := seen + 1) % patches == 0:
                garbage.append(abandoned := iter(other))
                next(abandoned)
                del abandoned
            garbage.append(garbage)
        expected = pipe(cases[batch["n"][0]], ids=batch["ids"], epoch=epoch)["image"]
        np.testing.assert_allclose(loading.host(batch["image"][0]), expected, atol=1e-5)
        del garbage
        collect_until_the_threads_end()
        descriptors = len(os.listdir("/proc/self/fd"))
        held.append(
            [sys.getallocatedblocks(), stress.resident_bytes(), pool_bytes(target), descriptors]
        )
    objects, host, device, descriptors = np.subtract(held[-1], held[epochs // 2 - 1])
    print(f"over the last {seen // 2} batches: {objects} objects, {host} B host, {device} B device")
    assert seen >= batches
    assert objects < 2000 and host < 16 << 20 and device <= 4 << 20 and descriptors <= 0


@pytest.mark.parametrize("name", ["torch-gpu", "cupy"])
def test_work_goes_on_after_the_device_is_full(name):
    """The error is the framework's own, which training loops know to catch."""
    stress.alone()
    target = targets.open_target(name)
    full = target.cupy.cuda.memory if name == "cupy" else target.torch.cuda
    x = np.random.default_rng(0).random((2, 1, 16, 256, 256), "f4")
    on_device, out = target.put(x), target.put(x)
    pipe = Pipeline([T.RandomFlip("W", p=1), T.Shift(1)])
    calls = [
        (lambda: rpp3d.flip(on_device, "W"), x[..., ::-1]),
        (lambda: pipe(on_device), x[..., ::-1] + 1),
        (  # only its scratch memory is new
            lambda: rpp3d.gaussian_blur(on_device, (0, 0, 3), out=out),
            ndimage.gaussian_filter1d(x, 3, mode="mirror", truncate=3),
        ),
    ]
    with pytest.raises(full.OutOfMemoryError):
        rpp3d.pad(on_device, 0, 4096)
    for call, _ in calls:
        call()
    out[...] = 7

    ballast, size = [], stress.free_bytes(target)
    try:
        while size >= 1 << 20:
            with contextlib.suppress(full.OutOfMemoryError):
                while True:
                    ballast.append(target.allocate(size))
            size //= 4
        for call, _ in calls:
            with pytest.raises(full.OutOfMemoryError):
                call()
    finally:
        ballast.clear()
        stress.release(target)
    assert (target.get(out) == 7).all()
    for call, expected in calls:
        np.testing.assert_allclose(target.get(call()), expected, atol=1e-5)
