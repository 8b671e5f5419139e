"""What only the stand-in runtime can show: launches, devices, streams, failures, late copies."""

import ctypes
import os
import re
import shutil

import numpy as np
import pytest

import rpp3d
from rpp3d.arrays.allocator import Device
from rpp3d.backends import gpu, launch, registry, rocm
from rpp3d.backends.libraries import loaded

import standin
from support import needs, targets
from support.data import assert_same_bits, noise

X = noise((5, 2, 3, 4, 19), "f4")


@pytest.fixture
def hip():
    return targets.open_target("hip-standin")


@pytest.fixture
def state(hip):
    state = standin.runtime().state
    state.launches = state.uploads = 0
    return state


def large_flip(hip, seed, count=4000):
    """A call whose table does not fit in the arguments. Returns a check of its result."""
    x, flags = noise((count, 1, 1, 1, 2), "u1", seed), noise((count, 3), bool, seed)
    got = rpp3d.flip(hip.put(x), flags)
    expected = np.where(flags[:, 2, None, None, None, None], x[..., ::-1], x)
    return lambda: assert_same_bits(hip.get(got), expected)


def test_each_device_gets_its_architecture_and_wavefront(hip):
    assert [re.findall(r"--offload-arch=(\S+)", c.identity) for c in standin.install()] == [
        ["gfx942"],
        ["gfx1100"],
    ]
    assert [registry.backend(Device("hip", n)).wavefront for n in (0, 1)] == [64, 32]


@pytest.mark.parametrize(("how", "count"), [("batch", 1), ("per_sample", 5)])
def test_number_of_launches(hip, state, how, count):
    rpp3d.flip(hip.put(X), noise((5, 3), bool), launch=how)
    assert (state.launches, state.uploads) == (count, 0)


def test_a_large_batch_is_one_upload_and_two_launches(hip, state):
    large_flip(hip, 0)()
    assert (state.launches, state.uploads) == (2, 1)  # the first writes out the table


def test_work_goes_to_the_arrays_device_on_the_current_stream(hip, state):
    with standin.using("device", 1):
        x = hip.put(X)
    with hip.side_stream():
        got = rpp3d.flip(x, "H")
    assert (state.device, state.stream, got.device.id) == (1, 0x5EA, 1)
    assert rocm.bindings("hip").hipGetDevice()[1] == 0
    assert_same_bits(hip.get(got), np.flip(X, 3))
    with pytest.raises(ValueError, match=r"on hip:0.*on hip:1"):
        rpp3d.flip(x, "H", out=hip.put(X))


@pytest.mark.parametrize("limit", [256 << 20, 8 << 20])
def test_pinned_tables_last_until_their_copies_have_run(hip, monkeypatch, limit):
    monkeypatch.setattr(gpu, "_MAX_PINNED_BYTES", limit)
    # Whole tables go up, which fills several slabs. The count keeps these plans from other tests.
    monkeypatch.setattr(launch, "find_series", lambda jobs: None)
    with standin.held():
        checks = [large_flip(hip, seed, 4001) for seed in range(16)]
        with pytest.raises(AssertionError):
            checks[-1]()  # the call did not wait
    for check in checks:
        check()


def test_a_failed_launch_is_reported(hip, state):
    state.fail_next = 701
    with pytest.raises(rpp3d.Error, match="hipModuleLaunchKernel failed with hipErrorLaunchOutOf"):
        rpp3d.flip(hip.put(X), "W")
    assert not rocm.bindings("hip").hipGetLastError()[0]  # or PyTorch would raise it again


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_refused_before_it_reaches_the_runtime(hip, state):
    x = hip.put(X)
    rpp3d.flip(x, "W")
    if not (child := os.fork()):
        try:
            rpp3d.flip(x, "W")
        except rpp3d.Error as error:
            os._exit(0 if "'spawn'" in str(error) and state.launches == 1 else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert_same_bits(hip.get(rpp3d.flip(x, "W")), np.flip(X, 4))


def test_the_list_of_arguments_has_the_markers_of_amds_headers(hip):
    theirs = needs.module("rocm.bindings._hip_helpers").HipModuleLaunchKernel_extra(
        (ctypes.c_int(),)
    )
    ours = registry.backend(Device("hip"))._arguments.extra
    assert ours[::2] == (ctypes.c_void_p * 5).from_address(int(theirs))[::2]


def test_a_table_is_not_captured_in_a_graph(hip, state, monkeypatch):
    monkeypatch.setattr(state, "capturing", 1)
    # A runtime cannot capture its default stream.
    with hip.side_stream(), pytest.raises(rpp3d.Error, match="captured in a graph"):
        large_flip(hip, 0)


def test_a_grid_past_the_limit_is_launched_in_parts(hip, state, monkeypatch):
    monkeypatch.setattr(launch, "MAX_GRID", 2)
    x = noise((5, 2, 3, 7, 19), "f4")  # of a shape that has no plan yet
    assert_same_bits(hip.get(rpp3d.flip(hip.put(x), np.ones((5, 3), bool))), np.flip(x, (2, 3, 4)))
    assert state.launches == 3


def test_the_stand_in_sees_a_stray_read(hip):
    x = hip.put(X)
    x.data.ptr += 4
    with pytest.raises(rpp3d.Error, match="hipErrorIllegalAddress"):
        rpp3d.flip(x, "W")


def test_two_runtimes_in_one_process_are_refused(hip, tmp_path):
    other = shutil.copy(standin.runtime()._name, tmp_path)
    program = f"""
import ctypes
from rpp3d.backends.hip import Hip
from rpp3d.backends import rocm
ctypes.CDLL({standin.runtime()._name!r})
rocm.bindings("hip").hipGetDeviceCount()
ctypes.CDLL({other!r})
Hip(0)
"""
    assert "several HIP runtimes" in needs.python("-c", program, ok=False).stderr


def test_a_runtime_that_is_loaded_after_the_device_was_opened_is_noticed(hip, tmp_path):
    other = shutil.copy(standin.runtime()._name, tmp_path)
    (tmp_path / "torch.py").write_text(f"import ctypes; ctypes.CDLL({other!r})")
    program = f"""
import ctypes, rpp3d
from rpp3d.backends.hip import Hip
ctypes.CDLL({standin.runtime()._name!r})
device = Hip(0)
device.wait(0)
import torch
for _ in range(2):
    try:
        device.wait(0)
    except rpp3d.Error as error:
        print(error)
"""
    first, second = needs.python("-c", program, cwd=tmp_path).stdout.splitlines()
    assert first == second and other in first and "Fix: import torch first" in first


def test_a_rocm_without_its_development_files_is_found(hip, tmp_path):
    (tmp_path / "lib").mkdir()
    runtime = shutil.copy(standin.runtime()._name, tmp_path / "lib" / "libamdhip64.so.7")
    program = """
from rpp3d.backends import libraries, rocm
print(rocm.bindings("hip").hipGetDeviceCount()[1], *libraries.loaded("amdhip64"))
"""
    assert needs.python("-c", program, ROCM_PATH=tmp_path).stdout == f"2 {runtime}\n"


def test_compiling_ahead_uses_the_libraries_in_pytorchs_wheel(hip, tmp_path):
    """The wheel has them without versions in their names, and there need be no other ROCm."""
    (hiprtc,), lib = loaded("hiprtc"), tmp_path / "torch" / "lib"
    lib.mkdir(parents=True)
    shutil.copy(standin.runtime()._name, lib)
    shutil.copy(hiprtc, lib / "libhiprtc.so")
    (lib / "libamd_comgr.so").symlink_to(*loaded("amd_comgr"))
    (lib.parent / "__init__.py").write_text(
        f"import ctypes; ctypes.CDLL({str(lib / 'libamdhip64.so')!r})"
    )
    (tmp_path / "torch-2.9.0+rocm6.4.dist-info").mkdir()
    (tmp_path / "torch-2.9.0+rocm6.4.dist-info" / "METADATA").write_text("Version: 2.9.0+rocm6.4")
    program = """
from rpp3d.backends.kernel import kernel
from rpp3d.backends.libraries import loaded
from rpp3d.cli import compile
compile.common_kernels = lambda gpu: [kernel("statistics", REAL="f32")]
compile.compile_kernels("gfx942")
print(*loaded("hiprtc"))
"""
    environment = {"ROCM_PATH": tmp_path, "LD_LIBRARY_PATH": hiprtc.parent}
    done = needs.python("-c", program, cwd=tmp_path, RPP3D_CACHE_DIR=tmp_path, **environment)
    assert done.stdout.splitlines()[-1] == str(lib / "libhiprtc.so")


def test_options_that_hiprtc_reads_from_the_environment_keep_kernels_apart(monkeypatch):
    plain = needs.compiler("gfx942").identity
    monkeypatch.setenv("HIPRTC_COMPILE_OPTIONS_APPEND", "-ffast-math")
    assert registry.compiler("gfx942").identity != plain
