import re
import sys

import numpy as np
import pytest

import rpp3d
from rpp3d.arrays.allocator import Device
from rpp3d.arrays.inspection import inspect
from rpp3d.backends import registry, rocm
from rpp3d.backends.kernel import SOURCES
from rpp3d.cli.main import main
from rpp3d.cli.selftest import checks

import standin
from support import needs, targets

CHECKS = checks.checks()


@pytest.fixture
def launches(monkeypatch):
    """Notes each launch on the stand-in, and drops those of the families in `launches.dropped`."""
    hip = targets.open_target("hip-standin")
    cuda, bindings = sys.modules["cupy"].cuda, rocm.bindings("hip")
    monkeypatch.setattr(cuda, "Stream", lambda non_blocking: hip.side_stream(), raising=False)
    real = bindings.hipModuleLaunchKernel

    def launch(function, *arguments):
        (kernel,) = [k for (_, k), found in registry._functions.items() if found is function]
        launch.seen.add((kernel.family, kernel.inline, arguments[7]))
        dropped = kernel.family in launch.dropped
        return (bindings.hipError_t.hipSuccess,) if dropped else real(function, *arguments)

    launch.seen, launch.dropped, launch.__name__ = set(), set(), real.__name__
    monkeypatch.setattr(bindings, "hipModuleLaunchKernel", launch)
    return launch


def use(monkeypatch, chosen):
    monkeypatch.setattr(checks, "checks", list(chosen).copy)


def only(monkeypatch, *names):
    use(monkeypatch, [check for check in CHECKS if check.name in names])


def report(capsys, status, *options):
    found = main(["selftest", *options])
    text = capsys.readouterr().out
    assert found == status, text
    return text


def test_it_passes_on_the_cpu(capsys):
    assert f"passed: all {len(CHECKS)} checks" in report(capsys, 0, "--backend", "cpu")


@pytest.mark.parametrize("name", ["torch-gpu", "cupy"])
def test_it_passes_on_a_gpu(name, capsys, monkeypatch):
    if name == "cupy":
        if not targets._has_cupy():
            needs.missing(name, "it is not installed")
        monkeypatch.setitem(sys.modules, "torch", None)  # which would be preferred
    _, (allocator, *_) = inspect(targets.open_target(name).allocate(1), "x")
    text = report(capsys, 0, "--backend", allocator.device.kind)
    assert re.search(f"device .*{allocator.framework}", text)


def test_it_passes_on_the_stand_in_and_fails_if_any_family_does_nothing(
    launches, capsys, monkeypatch
):
    first_users = {}

    def noted(check):
        def run(device):
            outcome = check.run(device)
            for family, _, _ in launches.seen:
                first_users.setdefault(family, check)
            return outcome

        return check._replace(run=run)

    use(monkeypatch, map(noted, CHECKS))
    text = report(capsys, 0)
    facts = "back end +hip", "wavefront +64", "gfx942:sramecc", r"HIP 6\.3\.42134", "libamdhip64"
    assert all(re.search(fact, text) for fact in facts), text
    assert len(re.findall(r" ok +worst error", text)) == len(CHECKS)
    assert set(first_users) == {path.stem for path in SOURCES.glob("*/*.hip")}
    ways = {(inline, stream) for _, inline, stream in launches.seen}
    assert ways == {(inline, stream) for inline in (False, True) for stream in (0, 0x5EA)}

    del first_users["tables"]  # without which the next kernel would follow random addresses
    for family, check in first_users.items():
        launches.dropped = {family}
        use(monkeypatch, [check])
        assert "values differ" in report(capsys, 1, "--backend", "hip"), family


def test_a_wrong_gpu_is_reported_and_not_passed_over(launches, capsys, monkeypatch):
    only(monkeypatch, "flip, aligned rows, float32", "max_pool")
    launches.dropped = {"gather"}
    text = report(capsys, 1)
    assert re.search(r"aligned rows, float32 +FAILED worst error", text)
    assert re.search(r"max_pool +ok", text)
    assert "FAILED: 1 of 2 checks" in text


def test_it_goes_on_after_an_error(launches, capsys, monkeypatch):
    only(monkeypatch, "permute", "max_pool")
    standin.runtime().state.fail_next = 701
    text = report(capsys, 1, "--backend", "hip")
    assert re.search(r"permute +FAILED .*hipErrorLaunchOutOfResources\nmax_pool +ok", text)


@pytest.mark.parametrize("wrong", [1e-3, np.nan, np.inf])
def test_it_says_where_a_result_differs(wrong, capsys, monkeypatch):
    got = np.zeros((2, 3, 4), np.float32)
    got[1, 0, 1], got[1, 2, 2] = 2e-4, wrong
    check = checks.Check("some op", lambda device: (got, np.zeros(got.shape)), 1e-4)
    use(monkeypatch, [check])
    text = report(capsys, 1, "--backend", "cpu")
    assert "2 of 24 values differ, within [1:2, 0:3, 1:3] of (2, 3, 4)" in text
    assert f"at (1, 2, 2) it is {wrong}" in text


def test_a_missing_back_end_fails_with_its_fix(capsys):
    try:
        registry.backend(Device("cuda"))
    except rpp3d.Error:
        assert re.search(r"no cuda .*Fix:", report(capsys, 1, "--backend", "cuda"))
    else:
        pytest.skip("there is an NVIDIA GPU")


def test_the_report_names_no_user(capsys, monkeypatch):
    def fail(device):
        raise OSError("/srv/people/x17/a /scratch/maria_env/b /home/other/c /opt/rocm/d")

    use(monkeypatch, [checks.Check("some op", fail)])
    for name, value in {"HOME": "/srv/people/x17", "LOGNAME": "maria"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("ROCM_HOME", "/srv/people/x17/rocm")
    text = report(capsys, 1, "--backend", "cpu")
    assert "~/a /scratch/USER_env/b /home/USER/c /opt/rocm/d" in text
    assert "ROCM_HOME=~/rocm" in text
