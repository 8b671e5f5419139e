"""Block sizes: the fixed rule, the stored winners and `rpp3d tune`, on the stand-in runtime."""

import json

import numpy as np
import pytest

import rpp3d
from rpp3d.backends import tuning
from rpp3d.cli import tune
from rpp3d.cli.main import main

import standin
from support import needs, targets
from support.data import assert_same_bits, noise

VERSION_1 = (needs.ROOT / "tests" / "stored" / "tuning-1.json").read_text()


@pytest.fixture
def file(tmp_path, monkeypatch):
    targets.open_target("hip-standin")
    monkeypatch.delenv("RPP3D_CHECK_BOUNDS", raising=False)
    monkeypatch.setattr(tuning, "path", lambda: tmp_path / "tuning.json")
    monkeypatch.setattr(tune, "DTYPES", ("float32",))
    monkeypatch.setattr(tune, "SCRATCH", ((1, 16),))
    monkeypatch.setattr(tune, "_ROUNDS", 1)
    tune._forget_plans()
    yield tuning.path()
    tune._forget_plans()


def threads(side=16, dtype="f4", layout="NCDHW", device=0):
    """The block size that a flip is launched with."""
    x = noise((side, side, 16), dtype)
    with standin.using("device", device):
        got = rpp3d.flip(standin.asarray(np.tile(x, (4, 1, 1))), "W", layout=layout)
    assert_same_bits(got.host[:side], x[..., ::-1])
    return standin.runtime().state.threads


def test_the_fixed_rule_follows_the_extents_and_the_wavefront(file):
    assert [threads(side) for side in (1, 4, 16)] == [64, 128, 256]
    assert [threads(side, device=1) for side in (1, 3, 16)] == [32, 128, 256]
    assert not file.exists()


def test_version_1_applies_by_device_dtype_layout_and_size(file):
    file.write_text(VERSION_1)
    assert [threads(), threads(layout="NDHWC", device=1), threads(side=1)] == [128, 32, 64]
    assert threads(device=1) == threads(layout="NDHWC") == threads(dtype="u1") == 256


def test_tune_runs_every_workload(file, capsys):
    assert main(["tune", "--backend", "hip"]) == 0
    assert str(file) in capsys.readouterr().out
    winners = tuning.read(file)
    assert {key.family for key in winners} == {workload.family for workload in tune.WORKLOADS}
    assert threads() == winners["stand-in (gfx942)", "gather", "float32", "NCDHW", "small"]
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize(("at_64", "winner"), [(0.5, 64), (0.99, 256)])
def test_the_clear_winner_is_stored_beside_other_entries(file, monkeypatch, at_64, winner):
    def seconds(call, wait):
        call()
        return {64: at_64, 128: 1.5, 256: 1.0}[standin.runtime().state.threads]

    monkeypatch.setattr(tune, "_seconds", seconds)
    monkeypatch.setattr(tune, "WORKLOADS", tune.WORKLOADS[:2])
    file.write_text(VERSION_1)
    assert threads() == 128
    assert main(["tune", "--backend", "hip"]) == 0
    assert [threads(), threads(layout="NDHWC", device=1)] == [winner, 32]
    assert len(json.loads(file.read_text())["winners"]) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VERSION_1[:90], "is damaged"),
        ("[]", "is damaged"),
        (VERSION_1.replace("128", "1000"), "is damaged"),
        (VERSION_1.replace('"small"', "[]"), "is damaged"),
        ('{"version": 2}', "has version 2"),
    ],
    ids=["cut", "list", "threads", "key", "newer"],
)
def test_an_unusable_file_warns_and_is_kept(file, capsys, text, message):
    file.write_text(text)
    with pytest.warns(RuntimeWarning, match=f"{message}.*fixed rule"):
        assert threads() == 256
    assert main(["tune", "--backend", "hip"]) == 1
    assert message in capsys.readouterr().err
    assert file.read_text() == text


def test_the_cpu_has_nothing_to_tune(capsys):
    assert main(["tune", "--backend", "cpu"]) == 0
    assert "the CPU has none" in capsys.readouterr().out
