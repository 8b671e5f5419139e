"""Import plus the first flip, in a new process."""

import os
import statistics
import subprocess
import sys
import tempfile

# On a GPU the framework is already running, as it would be when it holds the data.
SETUP = {True: "import torch; x = torch.ones(8, 8, 8, device='cuda'); x.sum().item()", False: ""}
PROGRAM = """
import time
{setup}
start = time.perf_counter()
import numpy, rpp3d
float(rpp3d.flip({array}, "W")[0, 0, 0])
print(time.perf_counter() - start)
"""


def report(gpu: bool) -> None:
    program = PROGRAM.format(setup=SETUP[gpu], array="x" if gpu else "numpy.ones((8, 8, 8), 'f4')")
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"RPP3D_CACHE_DIR": folder, "CUDA_CACHE_DISABLE": "1"}
        cold, *warm = (
            float(subprocess.check_output([sys.executable, "-c", program], env=env))
            for _ in range(4)
        )
    print(
        f"\nImport plus first flip: {cold:.2f} s with an empty cache (target: under 3 s), "
        f"{statistics.median(warm):.2f} s with a warm one (under 0.5 s)."
    )
