"""python -m benchmarks [--device gpu|cpu] [GROUP ...]"""

import argparse
import importlib
import itertools
import os
import pkgutil

import torch

import benchmarks

from . import startup
from .harness import report

# A module here with a function `cases(gpu)` is a group.
MODULES = [
    importlib.import_module(m.name)
    for m in pkgutil.iter_modules(benchmarks.__path__, "benchmarks.")
    if "__" not in m.name
]
GROUPS = {m.__name__.partition(".")[2]: m for m in MODULES if hasattr(m, "cases")}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument(
        "groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)} or startup"
    )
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
    modules = [GROUPS[name] for name in chosen if name in GROUPS]
    report(itertools.chain.from_iterable(m.cases(gpu) for m in modules), gpu, not options.no_peers)
    if "startup" in chosen:
        startup.report(gpu)


main()
