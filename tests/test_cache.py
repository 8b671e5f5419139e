from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rpp3d
from rpp3d.backends import cache, registry
from rpp3d.ops.catalogue import common_kernels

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


def test_many_processes_on_a_cold_cache(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: needs.python("-c", FLIP, RPP3D_CACHE_DIR=tmp_path), range(8)))
    assert len(entries(tmp_path)) == 1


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
    done = needs.python(needs.ROOT / "build.py", "--arch", "cpu", RPP3D_CACHE_DIR=tmp_path)
    assert f"cpu: {len(entries(tmp_path))} kernels" in done.stdout
    forbid = "import rpp3d.backends.cpu as cpu; del cpu.HostCompiler.compile"
    needs.python("-c", forbid + FLIP, RPP3D_CACHE_DIR=tmp_path)
