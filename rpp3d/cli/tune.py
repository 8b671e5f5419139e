"""`rpp3d tune` times the block sizes of a GPU and stores the best."""

import collections
import functools
import itertools
import math
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import rpp3d
from rpp3d.arrays.allocator import Device
from rpp3d.backends import checking, registry, tuning
from rpp3d.backends.kernel import MAX_THREADS
from rpp3d.cli.devices import Transfer, open_backend, working_backends
from rpp3d.errors import BackendError
from rpp3d.geometry.layouts import LAYOUTS


class Workload(NamedTuple):
    family: str  # as its planner names it to block_threads
    call: Callable[..., Any]  # (x, layout=): a public op that spends its time in that family


WORKLOADS = [
    Workload("gather", lambda x, layout: rpp3d.flip(x, "DW", layout=layout)),
    Workload("gather", lambda x, layout: rpp3d.pad(x, 4, 4, border="reflect", layout=layout)),
    Workload("pointwise", lambda x, layout: rpp3d.scale_shift(x, 0.5, 1, layout=layout)),
    Workload("transpose", lambda x, layout: rpp3d.permute(x, "WHD", layout=layout)),
    Workload("pool", lambda x, layout: rpp3d.max_pool(x, rpp3d.Window(2), layout=layout)),
]
DTYPES = ("uint8", "float16", "float32")
# The bytes in a scratch batch and the side of its volumes, for each size class.
SCRATCH = ((4 << 20, 64), (32 << 20, 128), (256 << 20, 128))
_CHANNELS = 4
_ROUNDS, _LOOP_SECONDS = 3, 0.004
_MARGIN = 1.02  # a smaller gain over the fixed rule is taken for noise


def tune(backend: str | None) -> None:
    found = {backend: open_backend(backend)} if backend else working_backends()
    gpus = {k: t for k, t in found.items() if k != "cpu" and isinstance(t, Transfer)}
    if not gpus:
        hint = "" if backend else " No GPU works here; `rpp3d info` says why."
        print(f"Nothing to tune: only GPU launches have a block shape, the CPU has none.{hint}")
        return
    if checking.is_on():
        raise BackendError("checked kernels have other timings; unset RPP3D_CHECK_BOUNDS to tune")
    tuning.store({})  # a file that cannot be read or written stops the command before it measures
    for kind, transfer in gpus.items():
        print(f"{kind}: {transfer.description}", flush=True)
        wavefront = registry.backend(Device(kind)).wavefront
        try:
            ratios = _measure(transfer, [n for n in tuning.BLOCK_SIZES if n >= wavefront])
        finally:
            _forget_plans()
        winners = {}
        for key, runs in sorted(ratios.items()):
            winners[key], gain = _winner(runs)
            print(
                f"  {key.family:<12}{key.dtype:<9}{key.layout:<7}{key.size:<8}"
                f"{winners[key]:>3} threads, {gain:.2f}× as fast as the fixed rule"
            )
        tuning.store(winners)
    print(f"stored in {tuning.path()}")


def _measure(transfer: Transfer, candidates: list[int]) -> dict[tuning.Key, list[dict[int, float]]]:
    """For each key, the seconds that each candidate took in each workload that asked for it."""
    runs = collections.defaultdict(list)
    values = np.random.default_rng(0).uniform(1, 100, 4099)
    for dtype, (size, side), layout in itertools.product(DTYPES, SCRATCH, LAYOUTS):
        count = max(size // (_CHANNELS * side**3 * np.dtype(dtype).itemsize), 1)
        shape = [{"N": count, "C": _CHANNELS}.get(letter, side) for letter in layout]
        x = transfer.put(np.resize(values.astype(dtype), shape))
        for family, call in WORKLOADS:
            best, keys = dict.fromkeys(candidates, math.inf), set()
            # Candidates take turns, so that a drifting clock rate favours none.
            for threads in candidates * _ROUNDS:
                _forget_plans()
                with tuning.trying(family, threads) as asked:
                    seconds = _seconds(functools.partial(call, x, layout=layout), transfer.wait)
                best[threads] = min(best[threads], seconds)
                keys |= asked
            if not keys:
                raise BackendError(f"a workload planned no {family} kernel; please report this")
            for key in keys:
                runs[key].append(best)
    return runs


def _seconds(call: Callable[[], Any], wait: Callable[[], None]) -> float:
    def loop(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return (time.perf_counter() - start) / calls

    loop(1)  # plans, and compiles
    return loop(math.ceil(_LOOP_SECONDS / loop(1)))


def _winner(runs: list[dict[int, float]]) -> tuple[int, float]:
    """The best block size, and the geometric mean of its gains over the fixed rule."""
    gains = {
        threads: math.prod(run[MAX_THREADS] / run[threads] for run in runs) ** (1 / len(runs))
        for threads in runs[0]
    }
    best = max(gains, key=gains.__getitem__)
    return (best, gains[best]) if gains[best] >= _MARGIN else (MAX_THREADS, 1.0)


def _forget_plans() -> None:
    """Clears every cache of plans, as a plan holds the block size that it was made with."""
    for name, module in list(sys.modules.items()):
        if name.startswith(("rpp3d.kernels.", "rpp3d.program.", "rpp3d.ops.")):
            for value in vars(module).values():
                if hasattr(value, "cache_clear") and value.__module__ == name:
                    value.cache_clear()
