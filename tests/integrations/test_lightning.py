"""The patch loader under a real Lightning Trainer, which is given nothing but the loader."""

import json
from pathlib import Path

import numpy as np
import pytest

import rpp3d
from rpp3d import transforms as T
from rpp3d.data import PatchLoader

from support import needs

lightning, torch = needs.module("lightning"), needs.module("torch")
pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

IMAGE = np.arange(20**3, dtype="f4").reshape(1, 20, 20, 20)
PIPE = rpp3d.Pipeline([T.RandomCrop(2)], seed=0)
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def loader(**options):
    more = {"framework": "torch", "patches_per_case": 4, "extras": ["ids", "draw", "affine"]}
    return PatchLoader([{"image": IMAGE}] * 2, PIPE, 2, device="cpu", **more, **options)


def corners(epoch):
    """The first voxel of each patch in an epoch, by its id, from a direct call."""
    return PIPE([IMAGE] * 8, ids=np.arange(8), epoch=epoch)[:, 0, 0, 0, 0].tolist()


class Model(lightning.LightningModule):
    """Notes the epoch, the id and the first voxel of each patch."""

    def __init__(self, folder=None):
        super().__init__()
        self.layer, self.folder = torch.nn.Linear(1, 1), folder
        self.trained, self.validated = [], []

    def _rows(self, batch):
        pairs = zip(batch["ids"], batch["image"][:, 0, 0, 0, 0].tolist(), strict=True)
        return [(self.current_epoch, *pair) for pair in pairs]

    def training_step(self, batch):
        self.trained += self._rows(batch)
        return self.layer(batch["image"].mean()[None]).sum()

    def validation_step(self, batch):
        self.validated += self._rows(batch)

    def train_dataloader(self):
        return loader()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)

    def on_train_end(self):
        if self.folder:
            Path(self.folder, f"{self.global_rank}.json").write_text(json.dumps(self.trained))


def fit(folder, *loaders, ckpt_path=None, model=None, **options):
    options = {"max_epochs": 3, "enable_checkpointing": "callbacks" in options} | options
    trainer = lightning.Trainer(accelerator="cpu", default_root_dir=folder, **QUIET, **options)
    trainer.fit(model := model or Model(), *loaders, ckpt_path=ckpt_path)
    return model


def assert_whole_epochs(rows):
    assert sorted(map(tuple, rows)) == [
        (epoch, n, corner) for epoch in range(3) for n, corner in enumerate(corners(epoch))
    ]


@pytest.mark.parametrize("reload", [0, 1])
def test_each_epoch_has_its_own_patches(reload, tmp_path):
    assert_whole_epochs(fit(tmp_path, reload_dataloaders_every_n_epochs=reload).trained)


def test_epochs_that_are_cut_short_differ_and_validation_repeats(tmp_path):
    model = fit(tmp_path, loader(), loader(same_patches=True), limit_train_batches=1)
    assert [epoch for epoch, *_ in model.trained] == [0, 0, 1, 1, 2, 2]
    assert all(corner == corners(epoch)[n] for epoch, n, corner in model.trained)
    assert all(corner == corners(0)[n] for _, n, corner in model.validated)
    assert len(model.validated) == 4 + 3 * 8


@pytest.mark.parametrize("reload", [0, 1])
@pytest.mark.parametrize("when", [{"every_n_train_steps": 1}, {"every_n_epochs": 1}], ids=str)
def test_resuming_goes_on_where_it_stopped(when, reload, tmp_path):
    saving = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)
    options = {"reload_dataloaders_every_n_epochs": reload}
    whole = fit(tmp_path, callbacks=[saving], **options).trained
    for step in (4, 8) if "every_n_epochs" in when else (1, 4, 6, 8):
        resumed = fit(tmp_path, ckpt_path=tmp_path / f"step={step}.ckpt", **options)
        assert resumed.trained == whole[2 * step :]


def test_two_ranks_do_not_overlap(tmp_path):
    program = """
import sys
from test_lightning import Model, fit, loader
fit(sys.argv[1], loader(), model=Model(sys.argv[1]), devices=2, strategy="ddp_spawn")
"""
    folders = (Path(__file__).parent, needs.ROOT / "tests", needs.ROOT)
    needs.python("-c", program, tmp_path, PYTHONPATH=":".join(map(str, folders)))
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert len(first) == len(second)
    assert_whole_epochs(first + second)
