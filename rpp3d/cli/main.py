"""Reads the command line and runs one command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import rpp3d
from rpp3d.cli.compile import compile_kernels
from rpp3d.cli.demo import demo
from rpp3d.cli.devices import BACKENDS, info
from rpp3d.cli.flip import flip_file
from rpp3d.cli.tune import tune


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rpp3d", description=rpp3d.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"rpp3d {rpp3d.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: object, summary: str) -> argparse.ArgumentParser:
        child = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        child.set_defaults(command=function)
        return child

    command("info", info, "say which back ends work, and what the others need")

    child = command("demo", demo, "flip a real MRI, check it against NumPy and save a picture")
    child.add_argument("--backend", choices=BACKENDS, help="default: the first that works")
    child.add_argument("--picture", type=Path, default=Path("rpp3d-demo.png"), metavar="PNG")

    child = command("flip", flip_file, "mirror a NIfTI or .npy file")
    child.add_argument("source", type=Path, metavar="IN")
    child.add_argument("target", type=Path, metavar="OUT")
    child.add_argument("--axes", required=True, help="of D, H, W; NIfTI's i, j, k are W, H, D")
    child.add_argument("--layout", choices=("NCDHW", "NDHWC"), default="NCDHW", help="of a .npy")

    child = command("compile", compile_kernels, "fill the kernel cache; needs no GPU")
    child.add_argument("--arch", help="such as gfx942,sm_90,cpu; default: this machine's devices")

    child = command("tune", tune, "time the block sizes on this GPU and store the best")
    child.add_argument("--backend", choices=BACKENDS, help="default: each GPU back end that works")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(argv))
    try:
        options.pop("command")(**options)
    except (rpp3d.Error, OSError) as error:
        print(f"rpp3d: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
