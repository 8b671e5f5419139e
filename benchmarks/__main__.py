"""python -m benchmarks [--device gpu|cpu] [GROUP ...]: `rpp3d bench`, from a checkout."""

import argparse
import sys
from pathlib import Path

import torch

import rpp3d

from .suite import GROUPS, run

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
default = "gpu" if torch.cuda.is_available() else "cpu"
parser.add_argument("--device", choices=("gpu", "cpu"), default=default)
parser.add_argument("--no-peers", action="store_true", help="time only what a target needs")
parser.add_argument("--chart", type=Path, metavar="SVG")
options = parser.parse_args()
try:
    run(options.groups, options.device == "gpu", not options.no_peers, options.chart)
except rpp3d.Error as error:
    sys.exit(f"error: {error}")
