import os
import select

import numpy as np
import pytest

import rpp3d
from rpp3d.backends import cpu
from rpp3d.backends.threads import thread_count

from support import needs, targets
from support.data import assert_same_bits, noise

FLIP = """
import numpy as np, rpp3d
x = np.random.default_rng(0).integers(0, 255, (2, 40, 100, 155, 3), "u1")
def check():
    assert (rpp3d.flip(x, "DW", layout="NDHWC") == x[:, ::-1, :, ::-1]).all()
check()
"""


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_any_number_of_threads(monkeypatch, threads):
    monkeypatch.setenv("RPP3D_NUM_THREADS", str(threads))
    x = noise((100, 101, 155), "f4")
    assert_same_bits(rpp3d.flip(x, "DHW"), np.flip(x))


def test_a_bad_number_of_threads(monkeypatch):
    monkeypatch.setenv("RPP3D_NUM_THREADS", "many")
    with pytest.raises(rpp3d.Error, match="RPP3D_NUM_THREADS is 'many'"):
        rpp3d.flip(np.zeros((100, 101, 155), "f4"), "W")


def test_threads_work_again_after_a_fork():
    child = """
import os, signal, threading
if os.fork() == 0:
    signal.alarm(60)
    check()
    os._exit(threading.active_count())
assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
"""
    needs.python("-c", FLIP + child, RPP3D_NUM_THREADS=3)


def test_one_thread_in_a_dataloader_worker(monkeypatch):
    torch = needs.module("torch")
    monkeypatch.delenv("RPP3D_NUM_THREADS", raising=False)
    loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda _: thread_count())
    assert list(loader) == [1]


def test_a_compiler_that_hangs_is_ended_with_its_children(tmp_path, monkeypatch):
    """The pipe ends only when the last process that holds it is gone."""
    os.mkfifo(pipe := tmp_path / "pipe")
    (script := tmp_path / "hangs").write_text('exec 3> "$1"; sleep 100 & echo began >&3; wait')
    monkeypatch.setenv("CXX", f"sh {script} {pipe}")
    monkeypatch.setattr(cpu, "_COMPILE_SECONDS", 1)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as held:
        with pytest.raises(rpp3d.Error, match="did not finish in 1 s; set CXX"):
            cpu.HostCompiler().compile("")
        assert held.read(99) == b"began\n"
        assert select.select([held], [], [], 30)[0] and held.read(99) == b""


def test_a_compiler_that_finds_its_disk_full_is_given_another(tmp_path, monkeypatch):
    (script := tmp_path / "picky").write_text(
        'case $TMPDIR in "$RPP3D_CACHE_DIR"/*) echo built > "$TMPDIR/kernel.so";;\n'
        '*) echo "ld: final link failed: No space left on device" >&2; exit 1; esac'
    )
    monkeypatch.setenv("CXX", f"sh {script}")
    monkeypatch.setenv("RPP3D_CACHE_DIR", str(tmp_path))
    assert cpu.HostCompiler().compile("") == b"built\n"


def test_ziglang_serves_where_there_is_no_compiler(tmp_path):
    needs.module("ziglang")
    needs.python("-c", FLIP, PATH=tmp_path, CXX=None, RPP3D_CACHE_DIR=tmp_path, HOME="/proc/none")


def test_without_any_compiler_the_error_gives_the_fix(tmp_path):
    program = "import sys; sys.modules['ziglang'] = None" + FLIP
    done = needs.python("-c", program, PATH=tmp_path, CXX=None, ok=False)
    assert "pip install ziglang" in done.stderr.splitlines()[-1]


def test_a_box_far_outside_the_volume():
    """Prefetching all that lies between it and the volume would take an hour."""
    x = np.ones((128, 128, 64), "f4")
    for start in (2**30 - 100, 100 - 2**30):
        assert not rpp3d.crop(x, (0, 0, start), x.shape).any()


@pytest.mark.parametrize("name", ["numpy", "torch-cpu"])
def test_work_goes_on_after_a_result_too_large_for_the_host(name):
    target, x = targets.open_target(name), noise((2, 3, 4), "f4")
    pipe = rpp3d.Pipeline([rpp3d.transforms.Resize(2**18)])
    for call in (lambda x: rpp3d.pad(x, 0, 2**18), lambda x: rpp3d.resize(x, 2**18), pipe):
        with pytest.raises(rpp3d.Error, match="no room for") as caught:
            call(target.put(x))
        assert isinstance(caught.value, MemoryError)
        assert_same_bits(target.get(rpp3d.flip(target.put(x), "W")), x[..., ::-1])


@pytest.mark.parametrize("skew", [0, 4])
def test_a_result_that_is_stored_past_the_cache(skew):
    x = noise((8, 2, 32, 128, 128), "f4")
    flags = np.array([[n & 1, n & 2, n & 4] for n in range(8)], bool)
    memory = np.zeros(x.nbytes + 32, "u1")
    start = -memory.ctypes.data % 16 + skew
    out = rpp3d.flip(x, flags, out=memory[start : start + x.nbytes].view("f4").reshape(x.shape))
    for n, row in enumerate(flags):
        assert_same_bits(out[n], np.flip(x[n], 1 + np.flatnonzero(row)))
    assert not memory[:start].any() and not memory[start + x.nbytes :].any()
