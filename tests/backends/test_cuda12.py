"""Each family of kernels through NVRTC 12, for the oldest card. .ci/run installs that apart."""

import importlib.metadata
import locale

import pytest

from rpp3d.backends import registry
from rpp3d.backends.kernel import SOURCES
from rpp3d.catalogue import common_kernels

from support import needs


@pytest.fixture(scope="module")
def compiler():
    needs.module("cuda.bindings")
    if not importlib.metadata.version("cuda-bindings").startswith("12."):
        if "cuda12" in needs.PROMISED:
            pytest.fail("the cuda12 extra is required")
        pytest.skip("the cuda12 extra is not installed")
    return registry.compiler("sm_70")


@pytest.fixture(scope="module")
def kernels(compiler):
    return {kernel.family: kernel for kernel in reversed(common_kernels(gpu=True))}


@pytest.mark.parametrize("family", sorted(path.stem for path in SOURCES.glob("*/*.hip")))
def test_a_family_compiles_for_the_v100(compiler, kernels, family):
    encoding = locale.getencoding()
    code = compiler.compile(kernels[family].source(gpu=True))
    assert locale.getencoding() == encoding
    # An ELF file in the format of CUDA 12, whose flags begin with the architecture.
    assert (code[:4], code[8], code[48]) == (b"\x7fELF", 7, 70)
    assert kernels[family].entry.encode() in code
