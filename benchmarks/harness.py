"""Times cases and prints them as one table."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

Call = Callable[[], Any]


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


def report(cases: Iterable[Case], gpu: bool, with_peers: bool) -> None:
    unit, scale = ("µs", 1e6) if gpu else ("ms", 1e3)
    print(f"| case | rpp3d, {unit} | copy | result | target | peers |\n|---|---|---|---|---|---|")
    for case in cases:
        case.check()
        copy = seconds(copy_call(case.moved, gpu), gpu) * scale
        ours = seconds(case.ours, gpu, case.mean_of) * scale
        measure, bound = case.target or ("of copy", None)
        peers = {
            name: seconds(call, gpu, case.peer_mean_of or case.mean_of // 10) * scale
            for name, call in case.peers.items()
            if with_peers or name in measure
        }
        values = {"of copy": copy / ours, "× copy": ours / copy, unit: ours}
        values |= {f"× faster than {name}": time / ours for name, time in peers.items()}
        values |= {f"× {name}": ours / time for name, time in peers.items()}
        targets = [(measure, bound)]
        if with_peers and case.peer_target:
            targets.append(case.peer_target)
        results = "; ".join(f"{_rounded(values[name])} {name}" for name, _ in targets)
        goals = "; ".join(_goal(values[name], name, b) for name, b in targets if b is not None)
        others = ", ".join(f"{name} {_rounded(time)}" for name, time in peers.items())
        cells = (case.name, _rounded(ours), _rounded(copy), results, goals)
        print(f"| {' | '.join(cells)} | {others} |", flush=True)


def _goal(value: float, measure: str, bound: float) -> str:
    is_floor = measure == "of copy" or "faster" in measure
    met = value >= bound if is_floor else value <= bound
    return f"{'≥' if is_floor else '≤'} {bound:g}{'' if met else ', missed'}"


def _rounded(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
