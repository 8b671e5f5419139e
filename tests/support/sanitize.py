"""The pytest plugin with which .ci/sanitize has kernels built with the sanitizers."""

import os

from rpp3d.backends import cpu

import standin

FLAGS = ["-fsanitize=address,undefined,float-cast-overflow", "-g1", "-Og", "-nostdlib"]
cpu._FLAGS += FLAGS
standin.BUILD_KERNEL += FLAGS
PRELOAD = os.environ.pop("LD_PRELOAD")  # or the compiler would run under them too
