"""Reads from an AMD kernel's machine code when it waits for memory.

Instructions are taken in the order in which they are listed, whatever the branches do.
"""

import functools
import itertools
import os
import re
import shutil
import subprocess
import tempfile

from support import needs


@functools.cache
def _functions(code):
    rocm = os.environ.get("ROCM_PATH", "/opt/rocm")
    objdump = shutil.which("llvm-objdump", path=f"{rocm}/bin:{rocm}/llvm/bin")
    objdump = objdump or needs.missing("llvm-objdump", f"not found in {rocm}")
    with tempfile.NamedTemporaryFile() as file:
        file.write(code)
        file.flush()
        text = subprocess.check_output([objdump, "--disassemble", file.name], text=True)
    parts = re.split(r"(?m)^[0-9a-f]+ <(\w+)>:$", text)
    wanted = re.compile(r"\t((?:global_|s_load|s_waitcnt )[^/]*)")
    return dict(zip(parts[1::2], map(wanted.findall, parts[2::2]), strict=True))


def instructions(code, entry):
    """A kernel's accesses to memory, and its waits."""
    return _functions(code)[entry]


def round_trips(listing, arch):
    """For each time that a thread waits for memory anew, the number of loads that share the wait.

    `s_waitcnt vmcnt(n)` waits for all but the last n accesses. Loads that were already in flight
    during an earlier wait have had their time, and count for nothing. Before gfx10, stores count
    among the n.
    """
    trips, accesses = [], []  # whether each access in flight is a load that no wait has covered
    for instruction in listing:
        if instruction.startswith("global_load"):
            accesses.append(True)
        elif instruction.startswith(("global_store", "global_atomic")) and arch.startswith("gfx9"):
            accesses.append(False)
        elif wait := re.match(r"s_waitcnt .*vmcnt\((\d+)\)", instruction):
            finished = max(len(accesses) - int(wait[1]), 0)
            if any(accesses[:finished]):
                trips.append(sum(accesses))
                accesses = [False] * len(accesses)
            del accesses[:finished]
    # The wait for the last loads may be listed before them, at the top of a loop.
    return [*trips, sum(accesses)] if any(accesses) else trips


def longest_serial_run(trips):
    """The most loads in a row that each have a wait to themselves."""
    return max((len(list(run)) for loads, run in itertools.groupby(trips) if loads == 1), default=0)


def scalar_waits(listing):
    """How often a wavefront waits for its arguments before it first loads from an array."""
    waits, is_pending = 0, False
    for instruction in itertools.takewhile(lambda i: not i.startswith("global_load"), listing):
        if instruction.startswith("s_load"):
            is_pending = True
        elif is_pending and re.match(r"s_waitcnt .*lgkmcnt", instruction):
            waits, is_pending = waits + 1, False
    return waits
