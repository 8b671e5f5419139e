"""Reads the command line and runs one command."""

import argparse
import functools
import sys
from collections.abc import Sequence
from pathlib import Path

import rpp3d
from rpp3d.cli.augment import augment
from rpp3d.cli.bench import bench
from rpp3d.cli.compile import compile_kernels
from rpp3d.cli.demo import demo
from rpp3d.cli.devices import BACKENDS, info
from rpp3d.cli.flip import flip_file
from rpp3d.cli.preview import preview
from rpp3d.cli.selftest.command import selftest
from rpp3d.cli.tune import tune
from rpp3d.geometry.layouts import MAX_EXTENT

_SUMMARY = "3D augmentation on AMD GPUs, NVIDIA GPUs and the CPU"


def _count(text: str, most: int = MAX_EXTENT) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= most:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to {most}, not {text!r}")
    return int(text)


def _size(text: str) -> tuple[int, ...]:
    sizes = tuple(map(_count, text.replace("x", ",").split(",")))
    if len(sizes) not in (1, 3):
        raise argparse.ArgumentTypeError(f"expected one size or D,H,W, not {text!r}")
    return sizes * (3 // len(sizes))


def _add_recipe(child: argparse.ArgumentParser, preset: str | None, copies: int, most: int) -> None:
    """Adds the options of `augment` and `preview`. Without a default preset, one must be chosen."""
    child.add_argument("source", type=Path, metavar="IN", help="a file or a folder")
    child.add_argument("--labels", type=Path, help="a file, or a folder that is paired by name")
    which = child.add_mutually_exclusive_group(required=preset is None)
    note = preset and f"default: {preset}"
    which.add_argument("--preset", choices=rpp3d.presets.__all__, default=preset, help=note)
    which.add_argument("--pipeline", type=Path, metavar="TOML", help="a pipeline file")
    child.add_argument(
        "--patch-size", type=_size, metavar="D,H,W", help="for a preset; or one size"
    )
    child.add_argument(
        "--copies",
        type=functools.partial(_count, most=most),
        default=copies,
        help=f"default: {copies}",
    )
    child.add_argument("--seed", type=int, help="default: the pipeline file's, or 0")
    child.add_argument("--backend", choices=BACKENDS, help="default: the first that works")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rpp3d", description=_SUMMARY, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"rpp3d {rpp3d.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: object, summary: str) -> argparse.ArgumentParser:
        child = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        child.set_defaults(command=function)
        return child

    command("info", info, "say which back ends work, and what the others need")

    child = command("selftest", selftest, "check every kernel against NumPy, and print a report")
    child.add_argument("--backend", choices=BACKENDS, help="default: the first that is there")

    child = command("demo", demo, "flip a real MRI, check it against NumPy and save a picture")
    child.add_argument("--backend", choices=BACKENDS, help="default: the first that works")
    child.add_argument("--picture", type=Path, default=Path("rpp3d-demo.png"), metavar="PNG")

    child = command("augment", augment, "write augmented copies of a file or a folder")
    _add_recipe(child, None, copies=1, most=2**24)
    child.add_argument("target", type=Path, metavar="OUT", help="a folder; run again to resume")
    child.add_argument("--format", dest="suffix", help="such as nii.gz; default: each input's")
    child.add_argument("--ray", action="store_true", help="run on Ray Data, at RAY_ADDRESS if set")

    child = command("preview", preview, "save a picture of a file beside some augmented copies")
    _add_recipe(child, "nnunet", copies=4, most=4096)
    child.add_argument("--channel", type=int, default=0, help="the one to show; default: 0")
    child.add_argument(
        "--window", type=float, nargs=2, metavar=("LOW", "HIGH"), help="black and white"
    )
    child.add_argument("--picture", type=Path, default=Path("rpp3d-preview.png"), metavar="PNG")

    child = command("flip", flip_file, "mirror a file")
    child.add_argument("source", type=Path, metavar="IN")
    child.add_argument("target", type=Path, metavar="OUT")
    child.add_argument(
        "--axes", required=True, help="of D, H, W (NIfTI's k, j, i), or of LR, AP, SI"
    )
    child.add_argument("--layout", choices=("NCDHW", "NDHWC"), default="NCDHW", help="of a .npy")

    child = command("compile", compile_kernels, "fill the kernel cache; needs no GPU")
    child.add_argument("--arch", help="such as gfx942,sm_90,cpu; default: this machine's devices")

    child = command("bench", bench, "time every op on this machine, beside a copy and its peers")
    child.add_argument("groups", nargs="*", metavar="GROUP", help="such as flips; default: all")
    child.add_argument("--backend", choices=BACKENDS, help="default: the first that works")
    child.add_argument("--no-peers", action="store_true", help="time only what a target needs")
    child.add_argument("--chart", type=Path, metavar="SVG", help="also save a chart")

    child = command("tune", tune, "time the block sizes on this GPU and store the best")
    child.add_argument("--backend", choices=BACKENDS, help="default: each GPU back end that works")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(argv))
    try:
        return options.pop("command")(**options) or 0
    except (rpp3d.Error, OSError, MemoryError) as error:
        print(f"rpp3d: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
