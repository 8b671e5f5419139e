"""That .ci/sanitize would notice a fault: each test plants one in a kernel."""

import sys

import pytest

from support import needs

PLANT = """
import sys, numpy as np, rpp3d
from rpp3d.backends import kernel
from support import sanitize, targets
text, call = kernel._text("gather"), "run(launch, arguments.shared,"
kernel._text = lambda family: text.replace(call, sys.argv[2] + call)
rpp3d.flip(targets.open_target(sys.argv[1]).put(np.zeros((2, 3, 4), "f4")), "W")
"""
LOAD = "volatile u8 byte = load<u8>(launch.buffer[0] + 96);"
PAST_CELLS = "u32 cells[8]; u32* volatile at = cells; at[8] = 1;"
OVERFLOW = "volatile i32 most = 0x7fffffff; most = most + 1;"
CAST = "volatile f32 large = 3e9f; volatile i32 whole = (i32)large;"


@pytest.mark.parametrize(
    ("name", "fault", "words"),
    [
        ("numpy", LOAD, "heap-buffer-overflow"),
        ("numpy", PAST_CELLS, "stack-buffer-overflow"),
        ("numpy", CAST, "outside the range of representable values"),
        ("hip-standin", LOAD, "hipErrorIllegalAddress"),
        ("hip-standin", f"__shared__ {PAST_CELLS}", "global-buffer-overflow"),
        ("hip-standin", OVERFLOW, "signed integer overflow"),
    ],
)
def test_a_planted_fault_is_reported(name, fault, words):
    if not (plugin := sys.modules.get("support.sanitize")):
        pytest.skip("this is for .ci/sanitize")
    environment = {"LD_PRELOAD": plugin.PRELOAD, "UBSAN_OPTIONS": "halt_on_error=1"}
    assert words in needs.python("-c", PLANT, name, fault, ok=False, **environment).stderr
