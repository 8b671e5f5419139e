"""Runs the chosen groups of cases."""

import importlib
import os
import platform
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

import rpp3d
from rpp3d.backends.threads import thread_count
from rpp3d.errors import ArgumentError

from . import chart as charts
from .harness import TOO_LARGE, Case, report

# A module of the first kind has a function `cases(gpu)`, and one of the second `report(gpu)`.
_IN_THE_TABLE = (
    "flips layouts boxes windows intensity resampling filters steps pipelines loader rpp_calls"
)
_APART = "training monai_recipes cliffs startup"
GROUPS = f"{_IN_THE_TABLE} {_APART}".split()


def _module(group: str):
    return importlib.import_module(f".{group}", __package__)


def _cases(groups: list[str], gpu: bool) -> Iterator[Case]:
    for group in groups:
        try:
            yield from _module(group).cases(gpu)
        except TOO_LARGE:
            print(f"| the rest of {group} | too large for this device |")


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def run(groups: Sequence[str], gpu: bool, with_peers: bool, chart: Path | None) -> None:
    chosen = list(dict.fromkeys(groups or GROUPS))
    if unknown := [group for group in chosen if group not in GROUPS]:
        raise ArgumentError(f"there is no group {unknown[0]!r}; expected {', '.join(GROUPS)}")
    listed = [group for group in chosen if group in _IN_THE_TABLE.split()]
    if chart:
        charts.check(chart, bool(listed))
    torch.manual_seed(0)
    os.environ.setdefault("RPP3D_NUM_THREADS", "1")
    torch.set_num_threads(thread_count())
    device = f"{_processor()}, threads: {thread_count()}"
    if gpu:
        device = torch.cuda.get_device_name()
    print(f"{device}; rpp3d {rpp3d.__version__}, PyTorch {torch.__version__}")
    print(f"Targets were set for {'an NVIDIA H100' if gpu else 'one thread of an AMD EPYC'}.\n")
    rows = report(_cases(listed, gpu), gpu, with_peers) if listed else []
    for group in chosen:
        if group not in listed:
            _module(group).report(gpu)
    if chart:
        charts.draw(rows, device, chart)
