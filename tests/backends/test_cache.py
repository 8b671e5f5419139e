import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rpp3d
from rpp3d.backends import build_folders, cache, registry
from rpp3d.backends.tables import EXPANSION
from rpp3d.catalogue import common_kernels

from support import needs

FLIP = """
import numpy as np, rpp3d
x = np.arange(24, dtype="f4").reshape(2, 3, 4)
assert (rpp3d.flip(x, "W") == x[..., ::-1]).all()
"""


class Counting:
    gpu, identity, calls = False, "counting", 0

    def compile(self, source):
        self.calls += 1
        return f"{self.identity} {len(source)}".encode()


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_compiled_again(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("RPP3D_CACHE_DIR", str(tmp_path))
    compiler, kernel = Counting(), common_kernels(False)[0]
    code = cache.binary(compiler, kernel)
    assert (cache.binary(compiler, kernel), compiler.calls) == (code, 1)
    (entry,) = entries(tmp_path)
    entry.write_bytes(damage(entry.read_bytes()))
    assert (cache.binary(compiler, kernel), compiler.calls) == (code, 2)
    assert (cache.binary(compiler, kernel), compiler.calls) == (code, 2)
    compiler.identity = "another"
    assert cache.binary(compiler, kernel).startswith(b"another")


@pytest.fixture
def filled(tmp_path, monkeypatch):
    """Fills a new cache under a umask that hides nothing. Gives a count of compiles, and a path."""
    monkeypatch.setenv("RPP3D_CACHE_DIR", str(tmp_path / "cache"))
    compiler, previous = Counting(), os.umask(0)

    def compiles():
        assert cache.binary(compiler, EXPANSION).startswith(b"counting")
        return compiler.calls

    yield lambda: (compiles, compiles() and entries(tmp_path)[0])
    os.umask(previous)


def modes(entry):
    return [path.stat().st_mode & 0o777 for path in (entry.parent.parent, entry.parent, entry)]


def test_a_new_cache_is_private(filled):
    compiles, entry = filled()
    assert (modes(entry), compiles()) == ([0o700, 0o700, 0o600], 1)


@pytest.mark.parametrize("opened", [0o020, 0o002])
def test_a_cache_that_others_could_write_is_closed_and_filled_again(filled, opened):
    compiles, entry = filled()
    entry.parent.chmod(0o755 | opened)
    entry.chmod(0o644 | opened)
    with pytest.warns(RuntimeWarning, match="made private.*RPP3D_SHARED_CACHE=1"):
        assert compiles() == 2
    assert (modes(entry), compiles()) == ([0o700, 0o700, 0o600], 2)


def test_what_another_user_owns_is_not_loaded(filled, monkeypatch):
    compiles, entry = filled()
    before = 1 if os.geteuid() else 2
    if os.geteuid():
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    else:
        os.chown(entry, 12345, -1)
        assert compiles() == 2
        os.chown(entry.parent, 12345, -1)
    with pytest.warns(RuntimeWarning, match="its kernels are not used"):
        assert compiles() == before + 1
    with pytest.raises(rpp3d.Error, match="RPP3D_SHARED_CACHE=1"):
        cache.binary(Counting(), EXPANSION, must_store=True)
    monkeypatch.setenv("RPP3D_SHARED_CACHE", "1")
    assert compiles() == before + 1


def test_a_cache_is_shared_on_request(filled, monkeypatch):
    monkeypatch.setenv("RPP3D_SHARED_CACHE", "1")
    compiles, entry = filled()
    assert (compiles(), modes(entry)) == (1, [0o777, 0o777, 0o666])
    monkeypatch.setenv("RPP3D_SHARED_CACHE", "yes")
    with pytest.raises(rpp3d.Error, match="expected 0 or 1"):
        compiles()


def test_no_kernel_is_loaded_from_a_cache_that_others_can_write(tmp_path, monkeypatch):
    monkeypatch.setenv("RPP3D_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(build_folders, "_parents", lambda: [tmp_path])
    assert build_folders.in_build_folder(lambda folder: folder.parent) == tmp_path
    tmp_path.chmod(0o777)
    with pytest.raises(rpp3d.Error, match="other users can write to it"):
        build_folders.in_build_folder(lambda folder: folder.parent)


def wrapper(folder, script):
    """A compiler that runs a script first."""
    path = folder / "compiler"
    path.write_text(f'#!/bin/sh\n{script}\nexec {shutil.which("g++")} "$@"\n')
    path.chmod(0o755)
    return path


def test_sixteen_processes_on_a_cold_cache_compile_once(tmp_path):
    compiler, root = wrapper(tmp_path, 'echo >> "$0.calls"'), tmp_path / "cache"
    patient = "import rpp3d.backends.cache as cache; cache._PATIENCE_SECONDS = 300" + FLIP
    options = {"RPP3D_CACHE_DIR": root, "CXX": compiler, "OPENBLAS_NUM_THREADS": 1}
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda _: needs.python("-c", patient, **options), range(16)))
    assert len(entries(root)) == len((tmp_path / "compiler.calls").read_text()) == 1


def test_a_stuck_compile_does_not_block_others(tmp_path, monkeypatch):
    monkeypatch.setenv("RPP3D_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "_PATIENCE_SECONDS", 0.1)
    stuck, kernel = Counting(), common_kernels(False)[0]
    began, resume = threading.Event(), threading.Event()
    stuck.compile = lambda _: (began.set(), resume.wait(60), b"late")[-1]
    with ThreadPoolExecutor(1) as pool:
        late = pool.submit(cache.binary, stuck, kernel)
        began.wait(60)
        assert cache.binary(Counting(), kernel).startswith(b"counting") and not late.done()
        resume.set()
    assert len(entries(tmp_path)) == 1


def test_a_kill_in_mid_compile_leaves_nothing_for_long(tmp_path):
    root, temporary = tmp_path / "cache", tmp_path / "tmp"
    temporary.mkdir()
    compiler = wrapper(tmp_path, 'mkdir "$0.once" && kill -9 $PPID && exit')
    options = {"RPP3D_CACHE_DIR": root, "CXX": compiler, "TMPDIR": temporary}
    assert needs.python("-c", FLIP, ok=False, **options).returncode == -9
    (litter,), (lock,) = temporary.iterdir(), entries(root)
    half_written, in_use = lock.with_name(".partial-x"), litter.with_name(f"{litter.name}-new")
    for folder in (half_written, in_use, unrelated := temporary / "rpp3d-cases"):
        folder.mkdir()
    for folder in (litter, half_written, unrelated):
        os.utime(folder, (time.time() - 4000,) * 2)
    tireless = "import rpp3d.backends.cache as cache; cache._PATIENCE_SECONDS = 9999" + FLIP
    needs.python("-c", tireless, **options)
    assert set(temporary.iterdir()) == {in_use, unrelated}
    assert list(lock.parent.iterdir()) == [lock.with_suffix("")]


@pytest.mark.parametrize(
    ("mount", "variable"),
    [("size=64k", "TMPDIR"), ("size=4k", "RPP3D_CACHE_DIR"), ("ro", "RPP3D_CACHE_DIR")],
)
def test_work_goes_on_with_a_full_or_read_only_disk(tmp_path, mount, variable):
    """64 kB has room for a kernel's source, so it is the compiler that finds the disk full."""
    (disk := tmp_path / "disk").mkdir()
    script = f'mount -t tmpfs -o {mount} none "$0" && "$@" && find "$0" -type f'
    command = ["unshare", "-rm", "sh", "-c", script, disk]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], check=False).returncode:
        pytest.skip("cannot mount a small disk")
    env = os.environ | {"RPP3D_CACHE_DIR": tmp_path / "cache", variable: disk}
    done = subprocess.run([*command, sys.executable, "-c", FLIP], env=env, capture_output=True)
    assert (done.returncode, done.stdout) == (0, b""), done.stderr
    assert (b"cannot store kernels" in done.stderr) == (variable == "RPP3D_CACHE_DIR")


def test_with_no_room_anywhere_the_error_gives_the_fix(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))"
    done = needs.python("-B", "-c", limit + FLIP, ok=False, RPP3D_CACHE_DIR=tmp_path)
    assert "File too large" in done.stderr and "set TMPDIR" in done.stderr.splitlines()[-1]
    assert not entries(tmp_path)


def test_a_home_that_cannot_be_written():
    done = needs.python("-c", FLIP, HOME="/proc/none", RPP3D_CACHE_DIR=None, XDG_CACHE_HOME=None)
    assert "set RPP3D_CACHE_DIR" in done.stderr


def test_new_shapes_and_flags_do_not_keep_compiling(target):
    rng, before = np.random.default_rng(0), len(registry._functions)
    for _ in range(60):
        x = np.zeros(rng.integers(2, 12, 5), "f4")
        rpp3d.flip(target.put(x), rng.random((len(x), 3)) < 0.5)
    assert len(registry._functions) - before <= 3


def test_compiling_ahead_fills_the_cache_that_calls_read(tmp_path):
    quick = """sh -c 'exec c++ "$@" -O0' sh"""  # nothing here depends on the kernels' speed
    env = {"RPP3D_CACHE_DIR": tmp_path, "CXX": quick if shutil.which("c++") else ""}
    done = needs.python(needs.ROOT / "build.py", "--arch", "cpu", **env)
    assert f"cpu: {len(entries(tmp_path))} kernels" in done.stdout
    forbid = "import rpp3d.backends.cpu as cpu; del cpu.HostCompiler.compile"
    needs.python("-c", forbid + FLIP, **env)
