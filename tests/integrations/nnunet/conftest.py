import sys
import warnings
from unittest import mock

import pytest

from support import needs, nnunet, targets


@pytest.fixture(params=["cpu", *["torch-gpu"] * targets.is_worth_trying("torch-gpu")])
def device(request):
    return needs.module("torch").device("cpu" if request.param == "cpu" else "cuda")


@pytest.fixture(scope="session")
def lookup():
    return needs.python("-m", "rpp3d.integrations.nnunet").stdout.strip()


@pytest.fixture
def root(lookup, tmp_path, monkeypatch):
    """The folder that holds nnU-Net's three."""
    settings = {"extTrainer": lookup, "n_proc_DA": 0, "compile": "false", "wandb_enabled": 0}
    settings |= {name: tmp_path / name for name in ("raw", "preprocessed", "results")}
    for name, value in settings.items():
        monkeypatch.setenv(f"nnUNet_{name}", str(value))
    needs.module("nnunetv2")
    # nnU-Net asks every module for its file, and fails if a lazy one then imports more.
    for module in list(sys.modules.values()):
        getattr(module, "__file__", None) or getattr(module, "__path__", None)
    monkeypatch.setitem(sys.modules, nnunet.PRIMUS, mock.Mock())
    return tmp_path


@pytest.fixture
def find(root):
    """Writes a data set, and makes a trainer as nnUNetv2_train does. `members` derive a class."""
    torch, made = needs.module("torch"), []

    def make(
        configuration,
        labels=nnunet.PLAIN,
        device="cpu",
        name=nnunet.TRAINER,
        kind="Blosc2",
        **members,
    ):
        with warnings.catch_warnings(action="ignore"):  # of chunks that are not given
            nnunet.write(root, labels, kind, name)
        by_name, device = (
            nnunet.module("run.run_training").get_trainer_from_args,
            torch.device(device),
        )
        trainer = by_name(nnunet.NAME, configuration, "all", name, device=device)
        if members:
            plans = {**nnunet.PLANS, "continue_training": False}
            derived = type(name, (type(trainer),), members)
            trainer = derived(plans, configuration, "all", trainer.dataset_json, device)
        trainer.initialize()
        made.append(trainer)
        return trainer

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as nnUNetv2_train does for a GPU; the network is tiny
    yield make
    for trainer in made:
        trainer._close_loaders()
    torch.set_num_threads(threads)
