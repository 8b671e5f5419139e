"""AMD's machine code for the kernels that memory bounds must not wait for one load after another.

The code objects are those of test_compile.py, from the cache.
"""

import pytest
from test_compile import KERNELS, amd_code

from support import disassembly

# The loads that some wait must share, in the families where that is the same for all variants.
IN_FLIGHT = {
    "accumulate": 3,
    "binary": 4,
    "blur": 8,
    "blur_axis": 4,
    "bounds": 8,
    "circulant": 15,
    "edit_boxes": 8,
    "foreground": 8,
    "interleave": 8,
    "lossless": 8,
    "low_resolution": 8,
    "masked_moments": 8,
    "morphology": 8,
    "neighbours": 4,
    "percentile": 6,
    "transpose": 4,
}
# Beside their passes over the voxels, these search tables, where each load depends on the last.
SEARCHES = {"bounds", "foreground", "percentile"}
LONGEST_SERIAL_RUN = 3

each_arch = pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])


def listings(arch, family):
    """Each variant, with its macros and its instructions."""
    kernels = [kernel for kernel in KERNELS if kernel.family == family]
    assert kernels
    return [(k, dict(k.macros), disassembly.instructions(*amd_code(arch, k))) for k in kernels]


def wanted_in_flight(family, macros):
    if family == "gather":
        grains = 16 // macros["GRAIN"]
        if macros["MODE"] == "RAGGED":  # two windows for each of two packs
            return 8 if grains > 4 and not macros["WIDE"] else 4
        return {"ALIGNED": macros["PACKS"], "MAPPED": grains}.get(macros["MODE"], grains - 1)
    if family == "pointwise":
        return 2
    if family == "warp":
        return {"NEAREST": 3, "CUBIC": 16}.get(macros["INTERPOLATION"], 8)
    return IN_FLIGHT[family]


@each_arch
@pytest.mark.parametrize("family", ["gather", "pointwise", "warp", *IN_FLIGHT])
def test_loads_are_in_flight_together(family, arch):
    faults = []
    for kernel, macros, listing in listings(arch, family):
        trips = disassembly.round_trips(listing, arch)
        serial = 0 if family in SEARCHES else disassembly.longest_serial_run(trips)
        if max(trips, default=0) < wanted_in_flight(family, macros) or serial > LONGEST_SERIAL_RUN:
            faults.append(f"{kernel} has these loads to a wait: {trips}")
    assert not faults, "\n".join(faults)


@each_arch
@pytest.mark.parametrize(("family", "limit"), [("gather", 7), ("transpose", 12)])
def test_copies_read_their_arguments_together(family, limit, arch):
    """Four of the waits are in entry.h, and two of those only for jobs of unequal sizes."""
    waits = {
        str(kernel): disassembly.scalar_waits(listing)
        for kernel, _, listing in listings(arch, family)
        if kernel.inline
    }
    assert min(waits.values()) > 0
    assert not {kernel: count for kernel, count in waits.items() if count > limit}


@each_arch
def test_an_aligned_flip_waits_for_memory_once(arch):
    """Its flags too are read as scalars, and not by a load that the others would wait for."""
    for kernel, macros, listing in listings(arch, "gather"):
        if macros["MODE"] == "ALIGNED":
            assert disassembly.round_trips(listing, arch) == [macros["PACKS"]], kernel


@pytest.mark.parametrize(
    ("arch", "program", "trips"),
    [
        ("gfx942", "L 0 L 0 L 0", [1, 1, 1]),
        ("gfx942", "L L L 2 1 0", [3]),
        ("gfx942", "L L 1 L 1 0", [2, 1]),
        ("gfx942", "L S 1 L 0", [1, 1]),
        ("gfx1100", "L S 1 L 0", [2]),
        ("gfx942", "S 0", []),
        ("gfx942", "0 L L", [2]),
    ],
)
def test_round_trips_are_counted_as_the_hardware_waits(arch, program, trips):
    accesses = {"L": "global_load_dword v0", "S": "global_store_dword v0"}
    listing = [accesses.get(step, f"s_waitcnt vmcnt({step})") for step in program.split()]
    assert disassembly.round_trips(listing, arch) == trips
