"""Times cases and prints them as one table."""

import gc
import itertools
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

import rpp3d

Call = Callable[[], Any]
TOO_LARGE = (MemoryError, torch.cuda.OutOfMemoryError)


@dataclass
class Case:
    """`target` is (measure, bound): "of copy" is a floor, as is "× PEER"; the rest are ceilings."""

    name: str
    ours: Call
    check: Call  # raises unless `ours` gives the right result
    moved: int  # bytes read plus written by the copy that it is held against
    target: tuple[str, float] | None = None
    peers: dict[str, Call] = field(default_factory=dict)
    mean_of: int = 0  # for work that varies from call to call: the mean of so many
    peer_mean_of: int = 0  # the same for the peers
    peer_target: tuple[str, float] | None = None  # a further target, left out with the peers


class Row(NamedTuple):
    """Times are in µs on a GPU, and in ms on the CPU."""

    name: str
    ours: float
    copy: float
    peers: dict[str, float]
    absent: dict[str, str]  # the peers without a time, and why
    has_target: bool


def cycle(values: Iterable[Any]) -> Call:
    """Parameters change from call to call, as they do in training."""
    return itertools.cycle(list(values)).__next__


def random_tensor(shape: tuple[int, ...], dtype: torch.dtype, device: str) -> torch.Tensor:
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype, device=device)
    return torch.randint(0, 127, shape, dtype=dtype, device=device)


def seconds(
    call: Call, gpu: bool, mean_of: int = 0, loops: int = 7, loop_seconds: float = 0.02
) -> float:
    """The median, over back-to-back loops, of the wall time for each call."""

    def loop(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        if gpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    loop(2)
    if mean_of:
        return loop(mean_of)
    once = loop(2)
    calls = int(np.clip(loop_seconds * (1 if gpu else 2.5) / once, 1, 2000))
    return statistics.median(loop(calls) for _ in range(3 if once > 0.1 else loops))


def copy_call(moved: int, gpu: bool) -> Call:
    source = random_tensor((max(moved // 2, 1),), torch.uint8, "cuda" if gpu else "cpu")
    if gpu:
        target = torch.empty_like(source)
        return lambda: target.copy_(source)
    array = source.numpy().copy()
    out = array.copy()
    return lambda: np.copyto(out, array)


def report(cases: Iterable[Case], gpu: bool, with_peers: bool) -> list[Row]:
    unit, rows = "µs" if gpu else "ms", []
    print(f"| case | rpp3d, {unit} | copy | result | target | peers |\n|---|---|---|---|---|---|")
    for case in cases:
        try:
            rows.append(_measure(case, gpu, with_peers))
        except TOO_LARGE:
            print(f"| {case.name} | too large for this device |")
        else:
            print(f"| {' | '.join(_cells(case, rows[-1], unit))} |", flush=True)
    return rows


def _measure(case: Case, gpu: bool, with_peers: bool) -> Row:
    case.check()
    gc.collect()  # of what the check and the peers of earlier cases have left
    scale, peers, absent = 1e6 if gpu else 1e3, {}, {}
    copy = seconds(copy_call(case.moved, gpu), gpu) * scale
    ours = seconds(case.ours, gpu, case.mean_of) * scale
    for name, call in case.peers.items():
        if with_peers or (case.target and name in case.target[0]):
            try:
                peers[name] = seconds(call, gpu, case.peer_mean_of or case.mean_of // 10) * scale
            except ImportError:
                absent[name] = "not installed"
            except Exception as error:  # another library's fault must not end the table
                if isinstance(error, rpp3d.Error):
                    raise
                absent[name] = f"failed with {type(error).__name__}"
    has_target = any(t and t[1] is not None for t in (case.target, case.peer_target))
    return Row(case.name, ours, copy, peers, absent, has_target)


def _cells(case: Case, row: Row, unit: str) -> tuple[str, ...]:
    values = {"of copy": row.copy / row.ours, "× copy": row.ours / row.copy, unit: row.ours}
    values |= {f"× faster than {name}": time / row.ours for name, time in row.peers.items()}
    values |= {f"× {name}": row.ours / time for name, time in row.peers.items()}
    usual = "of copy" if row.ours < 2 * row.copy else "× copy"
    targets = [t for t in (case.target, case.peer_target) if t and t[0] in values] or [
        (usual, None)
    ]
    results = "; ".join(f"{_rounded(values[name])} {name}" for name, _ in targets)
    goals = "; ".join(_goal(values[name], name, b) for name, b in targets if b is not None)
    peers = {name: _rounded(time) for name, time in row.peers.items()} | row.absent
    others = ", ".join(f"{name} {outcome}" for name, outcome in peers.items())
    return case.name, _rounded(row.ours), _rounded(row.copy), results, goals, others


def _goal(value: float, measure: str, bound: float) -> str:
    is_floor = measure == "of copy" or "faster" in measure
    met = value >= bound if is_floor else value <= bound
    return f"{'≥' if is_floor else '≤'} {bound:g}{'' if met else ', missed'}"


def _rounded(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
