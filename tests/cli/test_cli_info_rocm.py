"""`rpp3d info` on machines where ROCm fails in some way, each made of files and stand-ins."""

import os
import re
import sys
import types

import pytest

import rpp3d
from rpp3d.backends import installed, registry, rocm, rocm_advice
from rpp3d.cli import devices
from rpp3d.data.devices import open_device

from support import needs, targets

# How CuPy 14 fails when the loader cannot find one of its libraries.
CUPY = """
cause = ImportError("{}: cannot open shared object file: No such file or directory")
raise ImportError("a page of\\ngeneral advice") from cause
"""


class Machine:
    """One that works until a test breaks it. Its GPU is the stand-in."""

    def __init__(self, root, monkeypatch, capsys):
        self.root, self.patch, self._capsys = root, monkeypatch, capsys
        self.add("dev/kfd")
        self.add("dev/dri/renderD128")
        self.hip = rocm.bindings("hip")
        monkeypatch.setattr(rocm_advice, "_MACHINE", root)
        monkeypatch.setattr(devices, "BACKENDS", ("hip",))
        monkeypatch.setitem(sys.modules, "torch", None)
        for name in ("ROCM_PATH", "ROCM_HOME", rocm_advice._OVERRIDE, *rocm_advice._HIDING):
            monkeypatch.delenv(name, raising=False)

    def add(self, name, text=""):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def add_cards(self, *versions):
        for node, version in enumerate((0, *versions)):
            name = f"sys/class/kfd/kfd/topology/nodes/{node}/properties"
            self.add(name, f"simd_count 4\ngfx_target_version {version}\n")

    def answer(self, function, outcome):
        """Has a function of the runtime raise or return this when the device is opened again."""

        def call(*arguments):
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

        self.patch.setattr(self.hip, function, call)
        self.patch.setattr(registry, "_backends", {})

    def find_no_gpu(self):
        self.answer("hipGetDeviceCount", (self.hip.hipError_t.hipErrorNoDevice, 0))

    def install_torch(self, hip=None, cuda=None, sees_gpu=False):
        torch = types.ModuleType("torch")
        torch.__version__, torch.version = "2.9.0", types.SimpleNamespace(hip=hip, cuda=cuda)
        torch.cuda = types.SimpleNamespace(is_available=lambda: sees_gpu)
        self.patch.setitem(sys.modules, "torch", torch)

    def break_cupy(self, library):
        self.add("site/cupy.py", CUPY.format(library))
        self.patch.syspath_prepend(self.root / "site")
        self.patch.delitem(sys.modules, "cupy")

    def says(self, pattern):
        devices.info()
        _, line = self._capsys.readouterr().out.replace(str(self.root), "").splitlines()
        assert re.search(pattern, line), line
        return line


@pytest.fixture
def machine(tmp_path, monkeypatch, capsys):
    targets.open_target("hip-standin")
    return Machine(tmp_path, monkeypatch, capsys)


def test_a_machine_that_works(machine):
    machine.says("^hip +works: .*CuPy arrays$")


@pytest.mark.parametrize(
    ("missing", "present", "fix"),
    [
        ("dev/kfd", "other", "no /dev/kfd.* Fix: install the amdgpu driver"),
        ("dev/kfd", "sys/module/amdgpu/refcnt", "Fix: start the container with --device /dev/kfd"),
        ("dev/kfd", "dev/dxg", "Fix: .*ROCm for WSL"),
        ("dev/dri/renderD128", "other", "no /dev/dri/renderD.* Fix: .*--device /dev/dri"),
    ],
)
def test_a_missing_device_file(machine, missing, present, fix):
    machine.find_no_gpu()
    (machine.root / missing).unlink()
    machine.add(present)
    assert machine.says(fix).count("Fix:") == 1


@pytest.mark.parametrize("name", ["kfd", "renderD128"])
@pytest.mark.parametrize(
    ("groups", "fix"), [({109: "render"}, "usermod -aG render"), ({}, "--group-add 109")]
)
def test_a_device_file_without_permission(machine, name, groups, fix):
    machine.find_no_gpu()
    (file,) = machine.root.rglob(name)
    stat = type(file).stat
    grouped = os.stat_result((*file.stat()[:5], 109, *file.stat()[6:]))
    machine.patch.setattr(type(file), "stat", lambda p, **k: grouped if p == file else stat(p, **k))
    machine.patch.setattr(os, "access", lambda path, mode: path != file)
    machine.patch.setattr("grp.getgrgid", lambda n: types.SimpleNamespace(gr_name=groups[n]))
    machine.says(f"may not read and write /dev/.*{name}. Fix: .*{fix}")


def test_a_card_that_the_runtime_does_not_list(machine):
    machine.find_no_gpu()
    machine.says("Fix: upgrade the amdgpu driver")
    machine.add_cards(90010, 120001)
    machine.says("Fix: install a ROCm that supports gfx1201, gfx90a$")
    machine.patch.setenv("HIP_VISIBLE_DEVICES", "")
    machine.says("HIP_VISIBLE_DEVICES='' may hide it. Fix: unset")


def test_a_rocm_that_is_missing_elsewhere_or_incomplete(machine):
    machine.answer("hipGetDeviceCount", RuntimeError("libstdc++.so.6: version not found"))
    machine.says("Fix: /opt/rocm has no lib/libamdhip64.so; install ROCm")
    machine.add("opt/rocm-7.0.2/lib/libamdhip64.so.7")
    machine.says("export ROCM_PATH=/opt/rocm-7.0.2$")
    machine.patch.setenv("ROCM_PATH", str(machine.root / "opt/rocm-7.0.2"))
    machine.says("Fix: install what `ldd /opt/rocm-7.0.2/lib/libamdhip64.so.7` cannot find")
    machine.add("opt/rocm-7.0.2/lib/libstdc++.so.6")
    machine.says(r"Fix: export LD_PRELOAD=/opt/rocm-7.0.2/lib/libstdc\+\+.so.6")


def test_a_rocm_that_is_too_old(machine):
    machine.answer("hipGetDeviceProperties", RuntimeError("no hipGetDevicePropertiesR0600"))
    machine.says("too old .* Fix: install ROCm 6.3")


def test_a_target_that_the_compiler_does_not_know(machine):
    machine.answer("hipGetDeviceProperties", (0, types.SimpleNamespace(gcnArchName="gfx9999")))
    machine.says("does not know 'gfx9999'.* Fix: install a ROCm.* new enough for this card$")
    machine.add_cards(110000, 100306)
    machine.says("choose among gfx1036, gfx1100 with HIP_VISIBLE_DEVICES")
    machine.patch.setenv("HSA_OVERRIDE_GFX_VERSION", "99.9.9")
    machine.says("Fix: unset HSA_OVERRIDE_GFX_VERSION")


def test_two_runtimes(machine):
    machine.patch.setattr(registry, "_backends", {})
    machine.patch.setattr(rocm, "loaded", lambda name: ["/a/libamdhip64.so", "/b/libamdhip64.so.7"])
    machine.says("several HIP runtimes .*/a/.*/b/.* Fix: import torch first.*uninstall one")


def test_every_cause_is_given_at_once(machine):
    machine.patch.setattr(registry, "_backends", {})
    machine.patch.setattr(rocm, "bindings", rocm.bindings.__wrapped__)
    machine.patch.setitem(sys.modules, "rocm.bindings.hip", None)
    machine.patch.setitem(sys.modules, "cupy", None)
    machine.install_torch(cuda="13.0", sees_gpu=True)
    (machine.root / "dev/dri/renderD128").unlink()
    machine.says("--device /dev/dri.* pip install 'hip-python>=10'.* built for CUDA. Fix: install")


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        ({"cuda": "12.8", "sees_gpu": True}, "PyTorch 2.9.0 is built for CUDA"),
        ({}, "PyTorch 2.9.0 is built for the CPU alone"),
        ({"hip": "6.4"}, "PyTorch 2.9.0 sees no GPU"),
        (None, "neither PyTorch nor CuPy is installed"),
    ],
)
def test_no_framework_for_rocm(machine, build, cause):
    machine.patch.setitem(sys.modules, "cupy", None)
    if build is not None:
        machine.install_torch(**build)
    machine.says(f"no arrays for it: {cause}. Fix: install a PyTorch for ROCm.*cupy-rocm-7-0")


@pytest.mark.parametrize("library", ["libamdhip64.so.7", "librocfft.so.0", "libroctracer64.so.4"])
def test_cupy_without_its_libraries(machine, library):
    machine.break_cupy(library)
    cause = f"CuPy is installed and cannot be imported .ImportError: {library}: cannot open.* Fix: "
    assert "cupy-rocm" not in machine.says(f"{cause}install the part of ROCm that has {library}")
    machine.add(f"opt/rocm/lib/{library[:-1]}1")
    machine.says(f"{cause}/opt/rocm/lib/{library[:-1]}1 is from another release")
    machine.add(f"opt/rocm/lib/{library}")
    machine.says(f"{cause}export LD_LIBRARY_PATH=/opt/rocm/lib:")
    with pytest.raises(rpp3d.Error, match=f"{cause}export LD_LIBRARY_PATH"):
        open_device("cuda", "cupy")


def test_cupy_for_cuda_and_two_builds_of_cupy(machine):
    machine.break_cupy("libcuda.so.1")
    machine.says("cupy is built for CUDA. Fix: .*cupy-rocm-7-0, in place of such a build")
    machine.patch.setattr(installed, "cupy_builds", lambda: ["cupy-rocm-7-0", "cupy-cuda12x"])
    machine.says("Fix: pip uninstall cupy-rocm-7-0 cupy-cuda12x")


def test_a_failure_of_the_test_flip_is_reported_and_ends_nothing(machine):
    needs.module("standin").runtime().state.fail_next = 701
    machine.says("a test flip on .* failed .*hipErrorLaunchOutOf.* Fix: check")
