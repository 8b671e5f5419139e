import os

import pytest
from hypothesis import HealthCheck, settings

from support import needs, targets

os.environ.setdefault("RPP3D_CACHE_DIR", str(needs.ROOT / ".pytest_cache" / "rpp3d"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(needs.ROOT), os.getenv("PYTHONPATH")]))

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session", params=targets.MAKERS)
def target(request):
    """Each framework on each device that this machine has."""
    return targets.open_target(request.param)


@pytest.fixture(params=["NCDHW", "NDHWC"])
def layout(request):
    return request.param
