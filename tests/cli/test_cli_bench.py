"""The command's plumbing. No test looks at a time."""

import importlib
import sys
from xml.etree import ElementTree

import pytest

import rpp3d
from rpp3d.cli.main import main

from support import needs


@pytest.fixture
def bench(monkeypatch, capsys):
    """Runs the command, with a small case in place of the group `flips`."""
    torch = needs.module("torch")
    needs.module("matplotlib")
    monkeypatch.setenv("RPP3D_NUM_THREADS", str(torch.get_num_threads()))
    assert main(["bench", "nothing", "--backend", "cpu"]) == 1
    assert "no group 'nothing'; expected flips" in capsys.readouterr().err
    flips = importlib.import_module("rpp3d.benchmarks.flips")
    case = flips.flip_case("a small one", (2, 2, 4, 4, 8), torch.float32, ("of copy", 0.9), False)
    case.peers = {"NumPy": case.peers["NumPy"], "Absent": lambda: __import__("no_such_peer")}
    monkeypatch.setattr(flips, "cases", lambda gpu: [case])
    return lambda *more: main(["bench", "flips", "--backend", "cpu", *map(str, more)])


def test_a_table_and_a_chart(bench, capsys, tmp_path):
    assert bench("--chart", tmp_path / "speed.svg") == 0
    name, *_, target, peers = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    assert (name, target[:5]) == ("flip a small one", "≥ 0.9")
    assert peers.startswith("NumPy ")
    assert peers.endswith("Absent not installed")
    assert name in "".join(ElementTree.parse(tmp_path / "speed.svg").getroot().itertext())


def test_a_wrong_result_gets_no_time(bench, capsys, monkeypatch):
    flip = rpp3d.flip
    monkeypatch.setattr(rpp3d, "flip", lambda x, *a, **k: flip(x, *a, **k) + (x.ndim == 5))
    with pytest.raises(AssertionError):
        bench()
    assert "a small one" not in capsys.readouterr().out


def test_a_chart_that_cannot_be_saved_is_refused_first(bench, capsys, tmp_path):
    assert bench("--chart", tmp_path / "missing" / "speed.svg") == 1
    printed = capsys.readouterr()
    assert "a folder that exists" in printed.err
    assert not printed.out


def test_without_pytorch(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert main(["bench"]) == 1
    assert "pip install torch" in capsys.readouterr().err
