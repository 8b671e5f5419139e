import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from rpp3d.backends import checking, cpu, launch

from support import needs, targets

os.environ.setdefault("RPP3D_CACHE_DIR", str(needs.ROOT / ".pytest_cache" / "rpp3d"))
# PyTorch's threads spin while they wait, which costs small tensors far more than their work.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(needs.ROOT), os.getenv("PYTHONPATH")]))

if checking.is_on():
    # Checked kernels make the same accesses however they are optimised, and this builds them in a
    # third of the time. test_checked_mode.py has the usual flags when the variable is not set.
    cpu._FLAGS += ["-Og", "-nostdlib"]

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session", params=list(filter(targets.is_worth_trying, targets.MAKERS)))
def target(request):
    """Each framework on each device that this machine has."""
    return targets.open_target(request.param)


@pytest.fixture(params=["NCDHW", "NDHWC"])
def layout(request):
    return request.param


@pytest.fixture
def launches(monkeypatch):
    """The family of each launch, and the number of its jobs that are not left out."""
    seen, real = [], launch.Launch.__call__

    def record(self, *buffers, jobs=None, **options):
        table, family = self.jobs if jobs is None else jobs, self.kernel.family
        is_filter = family in ("blur", "low_resolution")
        seen.append((family, np.count_nonzero(table["lane"]["on"]) if is_filter else len(table)))
        real(self, *buffers, jobs=jobs, **options)

    monkeypatch.setattr(launch.Launch, "__call__", record)
    return seen


GPU = [
    name + kind
    for name in filter(targets.is_worth_trying, ("torch-gpu", "cupy"))
    for kind in ("", "-resident")
]


@pytest.fixture(params=["cpu", *GPU])
def where(request):
    """The options of a loader for each device."""
    if request.param == "cpu":
        return {"device": "cpu"}
    targets.open_target(name := request.param.removesuffix("-resident"))
    # Enough for some of the cases, so that batches mix both kinds.
    options = {"device": "cuda", "gpu_bytes": 600_000 * (name != request.param)}
    return options | {"framework": name} if name == "cupy" else options
