"""Registers, LDS and scratch of each kernel family on AMD GPUs, from the code objects.

    python tests/kernel_resources.py            rewrites docs/amd-registers.md
    python tests/kernel_resources.py ARCH ...   prints the same for other architectures

It fails if a kernel keeps anything in scratch memory.
"""

import io
import itertools
import sys
from pathlib import Path

import msgpack
import numpy as np
from elftools.elf.elffile import ELFFile

import rpp3d
from rpp3d import transforms as T
from rpp3d.arrays.batch import as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.backends import cache, registry
from rpp3d.catalogue import common_kernels
from rpp3d.kernels.filter.blur import Blur
from rpp3d.kernels.pointwise.stages import Kind, Position, Statistic
from rpp3d.program.chain import plan_chain
from rpp3d.program.schedule import ChainForm

PAGE = Path(__file__).resolve().parents[1] / "docs" / "amd-registers.md"
INTRODUCTION = """\
# Registers, LDS and scratch on AMD GPUs

`python tests/kernel_resources.py` writes this page from the metadata of hiprtc's code objects.
[AMD GPUs](amd.md#registers-lds-and-scratch) says how to read it. Each row is one kernel, with the
range over its variants. Those are the variants of `rpp3d compile`, of nnU-Net's recipes, and some
demanding ones, such as float64 blurs of radius 8 and cubic elastic warps.
"""
COLUMNS = {
    "VGPRs": ".vgpr_count",
    "SGPRs": ".sgpr_count",
    "LDS bytes": ".group_segment_fixed_size",
    "scratch bytes": ".private_segment_fixed_size",
    "VGPR spills": ".vgpr_spill_count",
    "SGPR spills": ".sgpr_spill_count",
}


def elf(code):
    return ELFFile(io.BytesIO(code))


def amd_metadata(code, entry):
    (note,) = (
        n for n in elf(code).get_section_by_name(".note").iter_notes() if n["n_name"] == "AMDGPU"
    )
    (found,) = (
        k for k in msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"] if k[".name"] == entry
    )
    return found


def _batch(allocator, channels, dtype="f4", count=2):
    return {
        "image": allocator.array((count, channels, 24, 24, 24), dtype),
        "label": allocator.array((count, 1, 24, 24, 24), "u1"),
    }


def usual_kernels():
    """The catalogue, nnU-Net's recipes, and the stages and maps that they lack."""
    allocator = MetaAllocator(gpu=True)
    batch = _batch(allocator, 4)
    rpp3d.presets.nnunet(16, crop="center")(batch)
    rpp3d.presets.nnunet_da5(16, crop="center")(_batch(allocator, 1))
    steps = [T.RandomElastic(1), T.RicianNoise(1), T.BiasField(), T.Cutout(2)]
    steps.append(T.Pointwise(lambda x, a: np.where(x > a, np.tanh(x) ** a, x % 2), a=(1, 2)))
    rpp3d.Pipeline(steps)(batch["image"])
    rpp3d.Pipeline([T.RandomAffine(9, fill="minimum"), T.Rescale()])(batch["image"])
    launches = allocator.launches + _monai_launches(as_batch(batch["image"], "NCDHW").spec)
    return list(dict.fromkeys(common_kernels(gpu=True) + [ln.kernel for ln in launches]))


def _monai_launches(spec):
    """What only converted transforms use, planned without importing MONAI."""
    counts = {"scale_range": 6, "clip_to_range": 0, "scale_about_mean": 3, "shift_by_std": 2}
    kinds = [Kind(name, count, Statistic.OF_INPUT) for name, count in counts.items()]
    kinds.append(Kind("shared_noise", 6, position=Position.NUMBER))
    kinds.append(Kind("", 0, stencil=(Blur, 2, "constant", 0.0, True)))
    forms = [ChainForm(tuple(kinds), warp=("nearest", "edge", 0, None, True))]
    forms.append(ChainForm((Kind("legendre_field<10>", 289, position=Position.COORDINATES),)))
    passes = (one for form in forms for one in plan_chain(spec, spec, form).passes)
    return [launch for one in passes for launch in one.kernel.launches]


def demanding_kernels():
    """Other forms of nnU-Net's recipe, and the variants that hold the most in registers."""
    allocator = MetaAllocator(gpu=True)
    for batch in (_batch(allocator, 1), _batch(allocator, 2, "f2"), _batch(allocator, 4, count=32)):
        rpp3d.presets.nnunet(16, crop="center")(batch)
    for dtype, count in itertools.product(("f4", "f8"), (2, 64)):  # jobs travel in two ways
        x = _batch(allocator, 4, dtype, count)["image"]
        rpp3d.gaussian_blur(x, 3, radius=8)
        rpp3d.low_resolution(x, 0.5)
        rpp3d.gamma(x, 1.5, keep_stats=True)
        rpp3d.avg_pool(x, rpp3d.Window(3, 2, 1))
        for interpolation in ("linear", "cubic", "label"):
            rpp3d.warp_affine(x, np.eye(4), interpolation=interpolation)
        steps = [T.RandomElastic(1, interpolation="cubic"), T.RicianNoise(1), T.Gamma(1.5)]
        rpp3d.Pipeline(steps)(x)
    return [launch.kernel for launch in allocator.launches]


def _span(values):
    return str(min(values)) if min(values) == max(values) else f"{min(values)} to {max(values)}"


def _section(arch, compiler, found):
    """The table of one architecture. `found` has each kernel's metadata."""
    lines = [f"\n## {arch}\n", f"Compiled by `{compiler.identity.split()[0]}`.\n"]
    lines += [f"| kernel | variants | {' | '.join(COLUMNS)} |", f"{'|---' * (len(COLUMNS) + 2)}|"]
    for family, group in itertools.groupby(found, lambda kernel: kernel.family):
        rows = [found[kernel] for kernel in group]
        cells = [_span([row[key] for row in rows]) for key in COLUMNS.values()]
        lines.append(f"| `{family}` | {len(rows)} | {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def main(archs):
    kernels = sorted(set(usual_kernels() + demanding_kernels()), key=str)
    text, in_scratch = "", []
    for arch in archs or ["gfx942", "gfx1100"]:
        compiler = registry.compiler(arch)
        found = {k: amd_metadata(cache.binary(compiler, k), k.entry) for k in kernels}
        text += _section(arch, compiler, found)
        in_scratch += [f"{arch}: {k}" for k in kernels if found[k][COLUMNS["scratch bytes"]]]
    if archs:
        print(text)
    else:
        PAGE.write_text(INTRODUCTION + text, encoding="utf-8")
    return "\n".join(["these use scratch memory:", *in_scratch]) if in_scratch else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
