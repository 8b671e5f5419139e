"""Runs the HIP back end without an AMD GPU: real hip-python, a stand-in runtime and CuPy."""

import contextlib
import ctypes
import functools
import subprocess
import sys
import tempfile
import threading
import types
import weakref
from pathlib import Path

import numpy as np

from rpp3d.arrays.allocator import Device
from rpp3d.backends import registry

HERE = Path(__file__).parent
BUILD = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-fno-strict-aliasing", "-fno-gnu-unique"]
# Most kernels run on a few voxels, so it is building them that takes the time.
BUILD_KERNEL = [*BUILD, "-Og", "-pipe", "-fno-exceptions", "-nostdlib", "-Wl,-Bsymbolic"]


class State(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_long)
        for name in ("launches", "uploads", "stream", "device", "fail_next", "capturing", "threads")
    ]


class HostBuild:
    """Takes hiprtc's place, so that the stand-in can run what it loads."""

    gpu = True
    prelude = (HERE / "prelude.h").read_text()

    def __init__(self):
        self.identity = f"stand-in {BUILD_KERNEL} {self.prelude}"

    def compile(self, source):
        with tempfile.TemporaryDirectory() as folder:
            # ASan gives red zones to a __shared__ array only if no other file can see it.
            text = f"{self.prelude}namespace {{\n{source}\n}}\nSTANDIN_ENTRY\n"
            command = [*BUILD_KERNEL, "-x", "c++", "-", "-o", f"{folder}/k.so"]
            subprocess.run(command, input=text.encode(), check=True)
            library = Path(folder, "k.so").read_bytes()
        return len(library).to_bytes(8, "little") + library


class Current(threading.local):
    device = 0
    stream = 0


current = Current()


class Array:
    """As much of cupy.ndarray as rpp3d uses. `host` views the same memory."""

    def __init__(self, host, device):
        self.host, self.device = host, types.SimpleNamespace(id=device)
        self.shape, self.strides, self.dtype = host.shape, host.strides, host.dtype
        self.data = types.SimpleNamespace(ptr=host.ctypes.data)

    def __getitem__(self, index):
        """Basic indexing. As in CuPy, an index for every axis gives a 0-D array."""
        index = index if type(index) is tuple else (index,)
        if not all(i is None or i is ... or isinstance(i, int | np.integer | slice) for i in index):
            raise IndexError(f"the stand-in has only basic indexing, not {index}")
        return Array(self.host[index if ... in index else (*index, ...)], self.device.id)

    def __setitem__(self, index, other):
        self.host[index] = other.host

    def __imul__(self, other):
        self.host *= other.host
        return self

    def set(self, host, stream=None):
        assert host.flags.c_contiguous and (host.shape, host.dtype) == (self.shape, self.dtype)
        self.host[...] = host

    def transpose(self, order):
        return Array(self.host.transpose(order), self.device.id)


def empty(shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    address = runtime().standin_allocate(size, current.device)
    memory = (ctypes.c_char * size).from_address(address)
    weakref.finalize(memory, runtime().standin_free, address).atexit = False
    return Array(np.ndarray(shape, dtype, memory), current.device)


def asarray(host):
    array = empty(host.shape, host.dtype)
    array.host[...] = host
    return array


@contextlib.contextmanager
def using(name, value):
    previous = getattr(current, name)
    setattr(current, name, value)
    try:
        yield
    finally:
        setattr(current, name, previous)


class Event:
    """The stand-in's copies end at once."""

    done = True

    def __init__(self, block=False, disable_timing=False):
        self.record = self.synchronize = lambda *stream: None


@contextlib.contextmanager
def held():
    """Queues all work until the block ends, as a busy GPU would."""
    runtime().standin_hold(1)
    try:
        yield
    finally:
        assert runtime().standin_hold(0) == 0


@functools.cache
def runtime():
    folder = tempfile.TemporaryDirectory()
    path = f"{folder.name}/libamdhip64.so"
    subprocess.run([*BUILD, HERE / "runtime.cpp", "-o", path], check=True)
    library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    library.folder, library.state = folder, State.in_dll(library, "standin_state")
    library.standin_allocate.restype = ctypes.c_void_p
    library.standin_allocate.argtypes = (ctypes.c_size_t, ctypes.c_int)
    library.standin_free.argtypes = (ctypes.c_void_p,)
    return library


@functools.cache
def install():
    """Returns the real compilers that the two devices asked for."""
    runtime()
    cupy = sys.modules["cupy"] = types.ModuleType("cupy")
    cupy.ndarray, cupy.empty = Array, empty
    cupy.asarray, cupy.asnumpy = asarray, lambda array: array.host.copy()
    cupy.fft = types.SimpleNamespace(
        rfftn=lambda array, *rest: asarray(np.fft.rfftn(array.host, *rest)),
        irfftn=lambda array, *rest: asarray(np.fft.irfftn(array.host, *rest)),
    )
    cupy.cuda = types.SimpleNamespace(
        runtime=types.SimpleNamespace(
            is_hip=True,
            deviceSynchronize=lambda: runtime().standin_hold(0),
            getDeviceCount=lambda: 2,
            getDevice=lambda: current.device,
        ),
        Stream=lambda non_blocking: contextlib.nullcontext(),
        Event=Event,
        alloc_pinned_memory=bytearray,
        Device=functools.partial(using, "device"),
        get_current_stream=lambda device: types.SimpleNamespace(ptr=current.stream),
    )
    compilers = []
    for number in range(2):
        backend = registry.backend(Device("hip", number))
        compilers.append(backend.compiler)
        backend.compiler = HostBuild()
    return compilers
