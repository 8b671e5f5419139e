"""The CUDA back end on machines of other ages, with a stand-in for the driver and for NVRTC."""

import ctypes
import subprocess
import sys
import types
from unittest import mock

import pytest

import rpp3d
from rpp3d.backends import cuda, cuda_advice, installed

# What each release answers to nvrtcGetSupportedArchs.
ARCHITECTURES = {
    (12, 1): [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90],
    (12, 8): [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 120],
    (13, 0): [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121],
}
DRIVER = """
int cuInit(int flags) { return 0; }
int cuDriverGetVersion(int* version) { *version = 12040; return 0; }
int cuDeviceGet(int* device, int number) { *device = number; return 0; }
int cuDeviceGetAttribute(int* value, int which) { *value = which == 75 ? 8 : 6; return 0; }
"""


def machine(monkeypatch, driver, card, framework=None):
    monkeypatch.setattr(cuda_advice, "_ask_driver", lambda: (driver, card))
    monkeypatch.setattr(cuda_advice, "frameworks_cuda", lambda: framework)


def open_card(monkeypatch, driver, card, nvrtc):
    machine(monkeypatch, driver // 1000, card)
    bindings = mock.Mock()
    for name, answer in {
        "cuInit": (),
        "cuDeviceGet": (0,),
        "cuDeviceGetName": (b"a card\0",),
        "cuDevicePrimaryCtxRetain": (1,),
        "cuDriverGetVersion": (driver,),
        "nvrtcVersion": nvrtc,
        "nvrtcGetSupportedArchs": (ARCHITECTURES[nvrtc],),
    }.items():
        getattr(bindings, name).return_value = (0, *answer)
    bindings.cuDeviceGetAttribute.side_effect = [(0, part) for part in divmod(card, 10)]
    monkeypatch.setattr(cuda, "_bindings", lambda name: bindings)
    return cuda.Cuda(0)


@pytest.mark.parametrize(
    ("driver", "card", "nvrtc"),
    [(12000, 70, (12, 8)), (13000, 70, (12, 1)), (13000, 90, (12, 8)), (13000, 75, (13, 0))],
)
def test_a_driver_takes_any_nvrtc_up_to_its_major_version(monkeypatch, driver, card, nvrtc):
    identity = open_card(monkeypatch, driver, card, nvrtc).compiler.identity
    assert identity.startswith(f"NVRTC {nvrtc[0]}.{nvrtc[1]} --gpu-architecture=sm_{card} ")


@pytest.mark.parametrize(
    ("driver", "card", "nvrtc", "message"),
    [
        (12090, 80, (13, 0), "for CUDA 12.9, so it cannot load .* NVRTC 13.0. Fix: .*'cuda12'"),
        (13000, 70, (13, 0), "does not know 'sm_70'.* Fix: .*'cuda12' extra"),
        (11080, 80, (12, 8), "for CUDA 11.8, and rpp3d needs 12. Fix: upgrade the driver"),
        (12040, 61, (12, 8), "sm_61 is too old. Fix: use a V100"),
        (12080, 120, (12, 1), "does not know 'sm_120'.* Fix: upgrade NVRTC"),
    ],
)
def test_parts_that_do_not_fit_are_named_with_a_fix(monkeypatch, driver, card, nvrtc, message):
    with pytest.raises(rpp3d.Error, match=message):
        open_card(monkeypatch, driver, card, nvrtc)


@pytest.mark.parametrize(
    ("driver", "card", "framework", "extra", "cupy"),
    [
        (13, 90, 13, "cuda", "cupy-cuda13x"),
        (None, None, None, "cuda", "cupy-cuda13x"),
        (12, 90, None, "cuda12", "cupy-cuda12x"),
        (13, 70, None, "cuda12", "cupy-cuda12x"),
        (13, 90, 12, "cuda12", "cupy-cuda12x"),
    ],
)
def test_hints_name_the_packages_that_fit(monkeypatch, driver, card, framework, extra, cupy):
    machine(monkeypatch, driver, card, framework)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(rpp3d.Error, match=f"cuda-bindings is not installed.*'{extra}' extra"):
        cuda.Cuda(0)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(rpp3d.Error, match=cupy):
        rpp3d.data.devices.open_device("cuda", "cupy")


def test_the_driver_is_asked_without_the_bindings(monkeypatch, tmp_path):
    build = ["g++", "-x", "c", "-shared", "-fPIC", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=DRIVER, text=True, check=True)
    load = ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name: load(tmp_path / name))
    assert cuda_advice._ask_driver() == (12, 86)


def test_pytorchs_cuda_is_known_whether_or_not_it_is_imported(monkeypatch, tmp_path):
    (record := tmp_path / "torch-2.8.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: torch\nRequires-Dist: nvidia-cublas-cu12==12.8.4.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    assert installed.frameworks_cuda() == 12
    torch = types.SimpleNamespace(version=types.SimpleNamespace(cuda="13.0"))
    monkeypatch.setitem(sys.modules, "torch", torch)
    assert installed.frameworks_cuda() == 13
