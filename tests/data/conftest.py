import pytest

from support import targets

GPU = ["torch-gpu", "torch-gpu-resident"] * targets.is_worth_trying("torch-gpu")


@pytest.fixture(params=["cpu", *GPU])
def where(request):
    if request.param == "cpu":
        return {"device": "cpu"}
    targets.open_target("torch-gpu")
    # Enough for some of the cases, so that batches mix both kinds.
    return {"device": "cuda", "gpu_bytes": 600_000 * request.param.endswith("resident")}
