"""python -m benchmarks [--device gpu|cpu] [GROUP ...]"""

import argparse
import importlib
import itertools
import os

import torch

from benchmarks import startup
from benchmarks.harness import report

GROUPS = ("flips",)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {GROUPS}, and startup")
    default = "gpu" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=("gpu", "cpu"), default=default)
    parser.add_argument("--no-peers", action="store_true", help="time only what a target needs")
    options = parser.parse_args()
    chosen, gpu = options.groups or [*GROUPS, "startup"], options.device == "gpu"
    if unknown := set(chosen) - {*GROUPS, "startup"}:
        parser.error(f"there is no group named {unknown.pop()}")

    torch.manual_seed(0)
    torch.set_num_threads(int(os.environ.setdefault("RPP3D_NUM_THREADS", "1")))
    print(torch.cuda.get_device_name() if gpu else f"CPU threads: {torch.get_num_threads()}", "\n")
    modules = [importlib.import_module(f"benchmarks.{name}") for name in GROUPS if name in chosen]
    report(itertools.chain.from_iterable(m.cases(gpu) for m in modules), gpu, not options.no_peers)
    if "startup" in chosen:
        startup.report(gpu)


main()
