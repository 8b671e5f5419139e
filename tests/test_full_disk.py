"""A write that fails or is killed keeps the old file. A limit on a file's size is the full disk."""

import contextlib
import resource
from pathlib import Path

import numpy as np
import pytest

import rpp3d
from rpp3d import Pipeline, Volume, io
from rpp3d.cli.main import main
from rpp3d.data import PatchLoader

from support import needs
from support.data import noise
from support.formats import PACKAGES

VOLUME = Volume(noise((1, 16, 32, 32), "i2"))
REASON = "(File too large|is the disk full)"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextlib.contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("suffix", PACKAGES)
def test_write(suffix):
    needs.module(PACKAGES[suffix])
    io.write(path := Path(f"x{suffix}"), VOLUME)
    whole = path.stat().st_size
    path.write_text("old")
    for size in (0, whole // 2, whole - 1):
        with pytest.raises(rpp3d.Error, match=f"cannot write {path}: .*{REASON}"), room_for(size):
            io.write(path, VOLUME)
        assert contents() == {path: b"old"}


def test_a_killed_write():
    for suffix, package in PACKAGES.items():
        needs.module(package)
        Path(f"x{suffix}").write_text("old")
    program = f"""
import os, resource, signal, numpy as np, rpp3d.io
volume = rpp3d.Volume(np.random.default_rng(0).random((16, 32, 32), "f4"))
for name in {[f"x{suffix}" for suffix in PACKAGES]}:
    rpp3d.io.write("whole-" + name, volume)
    if not os.fork():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
        rpp3d.io.write(name, volume)
    assert os.WTERMSIG(os.wait()[1]) == signal.SIGXFSZ
"""
    needs.python("-c", program)
    assert [path.read_text() for path in Path().glob("x.*")] == ["old"] * len(PACKAGES)


def test_the_loaders_cache():
    needs.module("nibabel")
    io.write("x.nii.gz", VOLUME)
    loader = PatchLoader([{"image": "x.nii.gz"}], Pipeline([]), 1, device="cpu", cache_dir="cache")
    with pytest.raises(rpp3d.Error, match=f"cache_dir, for x.nii.gz.*{REASON}"), room_for(9000):
        list(loader)
    assert not list(Path("cache").iterdir())
    np.testing.assert_array_equal(next(iter(loader))["image"][0], VOLUME.data)


def test_saving_a_pipeline():
    Pipeline([]).save("p.toml")
    before = contents()
    with pytest.raises(OSError, match="File too large"), room_for(5):
        Pipeline([], seed=1).save("p.toml")
    assert contents() == before


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("flip x.npy y.npy --axes W", "y.npy"),
        ("flip x.nii.gz y.nii.gz --axes W", "y.nii.gz"),
        ("preview x.npy --pipeline p.toml --backend cpu --picture y.png", "y.png"),
        ("demo --backend cpu --picture y.png", "y.png"),
        ("augment x.npy out --pipeline p.toml --backend cpu --copies {}", "x_aug001.npy"),
    ],
)
def test_a_command(command, file, capsys):
    needs.module("nibabel"), needs.module("PIL")
    for name in ("x.npy", "x.nii.gz"):
        io.write(name, VOLUME)
    Pipeline([]).save("p.toml")
    assert main(command.format(1).split()) == 0
    before = contents()
    with room_for(2000):
        assert main(command.format(2).split()) == 1
    assert f"{file}: " in capsys.readouterr().err.partition("cannot write")[2]
    assert contents() == before
    assert main(command.format(2).split()) == 0
