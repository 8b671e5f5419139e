"""Every kernel in the catalogue, through the real hiprtc and NVRTC."""

import functools
import os
import re
import shutil
import struct
import subprocess
from typing import NamedTuple

import pytest
from kernel_resources import amd_metadata, elf, usual_kernels

import rpp3d
from rpp3d import transforms as T
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.backends import cache, registry
from rpp3d.backends.gpu import compile_program
from rpp3d.backends.kernel import MAX_THREADS, SOURCES
from rpp3d.catalogue import common_kernels

from support import needs

AMD = {"gfx90a": 64, "gfx942": 64, "gfx1100": 32, "gfx1201": 32}

KERNELS = usual_kernels()
each_kernel = pytest.mark.parametrize(
    "kernel", KERNELS, ids=lambda k: f"{k}{'' if k.inline else ' with a table'}"
)


class Bundle(NamedTuple):
    """All kernels of a family as one program, each in a namespace and with an entry of its own."""

    family: str

    def source(self, gpu):
        parts = []
        for number, kernel in enumerate(KERNELS):
            if kernel.family == self.family:
                text = kernel.source(gpu).replace(kernel.entry, f"{kernel.entry}_{number}", 1)
                undone = "".join(f"#undef {name}\n" for name in re.findall(r"#define (\w+)", text))
                parts.append(f"namespace kernel_{number} {{\n{text}\n}}\n{undone}")
        return "".join(parts)


def amd_code(arch, kernel):
    """A code object with the kernel, and its entry there.

    Most of hiprtc's time is the same for any program, so only gfx942 gets one for each kernel.
    """
    if arch == "gfx942":
        return cache.binary(needs.compiler(arch), kernel), kernel.entry
    return _bundled(arch, kernel.family), f"{kernel.entry}_{KERNELS.index(kernel)}"


@functools.cache
def _bundled(arch, family):
    return cache.binary(needs.compiler(arch), Bundle(family))


def nvidia_attributes(code, section):
    """An attribute is a format, a number, two bytes, and for format 4 that many bytes more."""
    data, found = elf(code).get_section_by_name(section).data(), {}
    while data:
        form, number, value = struct.unpack_from("<BBH", data)
        size = value if form == 4 else 0
        found[number], data = data[4 : 4 + size] if size else value, data[4 + size :]
    return found


def nvidia_ptx(kernel):
    needs.compiler("sm_90")
    nvrtc = needs.module("cuda.bindings.nvrtc")
    options = ["--gpu-architecture=compute_90", "--std=c++17"]
    return compile_program(nvrtc, "nvrtc", "PTX", kernel.source(True), options).decode()


def test_the_catalogue_has_every_family():
    families = {path.stem for path in SOURCES.glob("*/*.hip")}
    assert {k.family for k in KERNELS} == families
    assert {k.family for k in common_kernels(False)} == families - {"tables"}  # a GPU's alone


def test_sources_use_no_system_header_or_standard_integer_name():
    """ROCm 7 lacks names that ROCm 6 has."""
    for path in SOURCES.glob("*/*"):
        assert not re.search(r"#include <|\bu?int\d+_t\b|\bsize_t\b", path.read_text()), path


@each_kernel
@pytest.mark.parametrize("arch", AMD)
def test_amd_code_objects(arch, kernel):
    metadata = amd_metadata(*amd_code(arch, kernel))
    explicit = [a for a in metadata[".args"] if not a[".value_kind"].startswith("hidden")]
    assert [(a[".offset"], a[".size"]) for a in explicit] == [(0, kernel.arguments.itemsize)]
    assert metadata[".kernarg_segment_size"] <= 4096
    assert metadata[".private_segment_fixed_size"] == 0
    assert metadata[".group_segment_fixed_size"] <= 65536
    assert metadata[".wavefront_size"] == AMD[arch]
    assert metadata[".max_flat_workgroup_size"] == MAX_THREADS
    assert not metadata[".uses_dynamic_stack"]


@pytest.mark.parametrize("arch", AMD)
def test_amd_kernels_round_to_nearest_and_keep_denormals(arch):
    """The modes are bits 12 to 19 of the word at byte 48 of the kernel's descriptor."""
    kernel = next(k for k in KERNELS if k.family == "pointwise")
    code, entry = amd_code(arch, kernel)
    file = elf(code)
    (symbol,) = file.get_section_by_name(".dynsym").get_symbol_by_name(f"{entry}.kd")
    section = file.get_section(symbol["st_shndx"])
    (word,) = struct.unpack_from("<I", section.data(), symbol["st_value"] - section["sh_addr"] + 48)
    assert word >> 12 & 0xFF == 0b11_11_00_00


@each_kernel
def test_nvidia_cubins(kernel):
    code = cache.binary(needs.compiler("sm_90"), kernel)
    frame_size, parameter_bytes = 0x11, 0x19
    assert nvidia_attributes(code, ".nv.info")[frame_size][4:] == bytes(4)
    own = nvidia_attributes(code, f".nv.info.{kernel.entry}")
    assert own[parameter_bytes] == kernel.arguments.itemsize


@pytest.mark.parametrize(
    ("family", "steps", "channels"),
    [("blur", [T.GaussianBlur(1)], 1), ("warp", [T.RandomFlip(), *[T.BiasField()] * 2], 4)],
    ids=["blur", "warp"],
)
def test_passes_that_measure_float64_fit_nvidias_shared_memory(family, steps, channels):
    allocator = MetaAllocator(gpu=True)
    x = allocator.array((4, 64, 64, 64, channels), "float64")
    rpp3d.Pipeline([*steps, T.Normalize()], layout="NDHWC")(x)
    kernels = {launch.kernel for launch in allocator.launches if launch.kernel.family == family}
    (measuring,) = [k for k in kernels if dict(k.macros)["MEASURE"]]
    sizes = re.findall(r"\.shared .*\[(\d+)\];", nvidia_ptx(measuring))
    assert 0 < sum(map(int, sizes)) <= 48 << 10


BY_GRAIN = ("SCATTER", "MAPPED")
FLIPS = [k for k in KERNELS if k.family == "gather" and dict(k.macros)["MODE"] not in BY_GRAIN]


@pytest.mark.parametrize("arch", AMD)
def test_amd_flips_move_sixteen_bytes(arch, tmp_path):
    needs.compiler(arch)
    rocm = os.environ.get("ROCM_PATH", "/opt/rocm")
    objdump = shutil.which("llvm-objdump", path=f"{rocm}/bin:{rocm}/llvm/bin")
    objdump = objdump or needs.missing("llvm-objdump", f"not found in {rocm}")
    suffix = "dwordx4" if arch.startswith("gfx9") else "b128"
    for kernel in FLIPS:
        code, entry = amd_code(arch, kernel)
        (tmp_path / "code").write_bytes(code)
        command = [objdump, f"--disassemble-symbols={entry}", tmp_path / "code"]
        text = subprocess.check_output(command, text=True)
        assert f"global_store_{suffix}" in text, kernel
        assert f"global_load_{suffix}" in text, kernel


def test_nvidia_flips_move_sixteen_bytes():
    for kernel in FLIPS:
        ptx = nvidia_ptx(kernel)
        assert re.search(r"st\.global\.(v4\..32|v2\..64)", ptx), kernel
        if dict(kernel.macros)["MODE"] == "ALIGNED":  # otherwise the source is not aligned
            assert re.search(r"ld\.global\.(v4\..32|v2\..64)", ptx), kernel


@pytest.mark.parametrize(("known", "unknown"), [("gfx942", "gfx9999"), ("sm_90", "sm_11")])
def test_an_unknown_architecture_is_refused(known, unknown):
    needs.compiler(known)
    with pytest.raises(rpp3d.Error, match=f"does not know '{unknown}'.*{known}"):
        registry.compiler(unknown)


def test_a_generic_target_does_not_end_the_process():
    """ROCm 6.3 lists these but cannot compile for them. Later releases can."""
    needs.compiler("gfx942")
    program = """
import contextlib, rpp3d
from rpp3d.backends import kernel, registry
with contextlib.suppress(rpp3d.Error):
    registry.compiler("gfx11-generic").compile(kernel.kernel("statistics", REAL="f32").source(True))
"""
    needs.python("-c", program)


@pytest.mark.parametrize("arch", ["gfx942", "sm_90", "cpu"])
def test_a_compile_error_carries_the_kernel_and_the_log(arch):
    broken = FLIPS[0]._replace(macros=(*FLIPS[0].macros[1:], ("UNIT", "nonsense")))
    with pytest.raises(rpp3d.Error, match=r"(?s)UNIT=nonsense.*error.*nonsense"):
        cache.binary(needs.compiler(arch), broken)
