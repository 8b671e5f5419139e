"""Every op on awkward inputs, each beside the same op on a tidy one."""

import ctypes
import functools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

from .cliff_ops import OPS, Trial
from .cliff_steps import STEPS
from .harness import TOO_LARGE, random_tensor, seconds

Maker = Callable[[], torch.Tensor]
Ops = dict[str, Callable[[torch.Tensor], Trial]]


def inputs(gpu: bool) -> Iterator[tuple[str, Maker]]:
    """The first is the tidy one. Each of the others differs from it in one way."""
    n, device = (8, "cuda") if gpu else (1, "cpu")
    cube = (128, 128, 128)

    def dense(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return random_tensor(shape, dtype, device)

    def channels_last(channels: int) -> torch.Tensor:
        return dense(n, *cube, channels).movedim(-1, 1)

    yield f"{n}×4×128³ f32", lambda: dense(n, 4, *cube)
    yield "127×129×155", lambda: dense(n, 4, 127, 129, 155)
    yield "view, 1 voxel in", lambda: dense(n, 4, 130, 130, 130)[:, :, 1:-1, 1:-1, 1:-1]
    for channels in (2, 5, 7):
        yield f"C = {channels}", functools.partial(dense, n, channels, *cube)
    for channels in (2, 4, 5, 7):
        yield f"C = {channels}, last", functools.partial(channels_last, channels)
    yield "Fortran order", lambda: dense(n, *cube, 4).permute(0, 4, 3, 2, 1)
    yield "Fortran volumes", lambda: dense(n, 4, *cube).permute(0, 1, 4, 3, 2)
    yield "int16", lambda: dense(n, 4, *cube, dtype=torch.int16)
    yield "bfloat16", lambda: dense(n, 4, *cube, dtype=torch.bfloat16)
    yield "slabs, 4×512×512", lambda: dense(2 * n, 4, 4, 512, 512)
    tiny = 10_000 if gpu else 1_000
    yield f"{tiny:,}×4×16³", lambda: dense(tiny, 4, 16, 16, 16)
    yield "ten times the batch", lambda: dense(10 * n, 4, *cube)
    side = 1024 if gpu else 512
    yield f"one {side}³ volume", lambda: dense(1, 1, side, side, side)


def _memory(trial: Trial) -> float:
    """The most that a call holds at once, for each byte of its result."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = trial.call()
    return (torch.cuda.max_memory_allocated() - before) / result.nbytes


def _measure(ops: Ops, x: torch.Tensor, gpu: bool) -> tuple[list[float], float]:
    """Seconds for each op and voxel of the result or of x, whichever has more; and the memory."""
    trials = [make(x) for make in ops.values()]
    if gpu and x.nbytes < 2**30:
        with ThreadPoolExecutor() as pool:  # compiles the kernels side by side
            list(pool.map(lambda trial: trial.call().shape, trials))
    times = []
    for name, trial in zip(ops, trials, strict=True):
        voxels = max(trial.checked(name), math.prod(x.shape))
        times.append(seconds(trial.call, gpu, loops=3, loop_seconds=0.005) / voxels)
    return times, max(map(_memory, trials)) if gpu else math.nan


def _reuse_memory() -> None:
    """Keeps glibc from mapping large results afresh, whose page faults would hide the rest."""
    most_maps, trim_threshold = -4, -1
    ctypes.CDLL(None).mallopt(most_maps, 0)
    ctypes.CDLL(None).mallopt(trim_threshold, -1)


def report(gpu: bool) -> None:
    if not gpu:
        _reuse_memory()
    _table(OPS, gpu)
    _table(STEPS, gpu)


def _table(ops: Ops, gpu: bool) -> None:
    print("\n| input |", " | ".join(ops), "| memory |" if gpu else "|")
    print("|---" * (len(ops) + 1 + gpu) + "|")
    tidy: list[float] = []
    for name, make in inputs(gpu):
        try:
            times, memory = _measure(ops, make(), gpu)
        except TOO_LARGE:
            if not tidy:
                raise
            print(f"| {name} | too large for this device |")
            continue
        if tidy:
            speeds = [base / time for base, time in zip(tidy, times, strict=True)]
            cells = [f"{speed:.2f}" if speed >= 0.5 else f"**{speed:.2f}**" for speed in speeds]
        else:
            tidy, name = times, f"{name}, Gvoxel/s"
            cells = [f"{1e-9 / time:.3g}" for time in times]
        print(f"| {name} |", " | ".join(cells), f"| {memory:.2f} |" if gpu else "|", flush=True)
