"""The trainers, found and run by nnU-Net itself on a made-up data set."""

import itertools
import json
import math
import threading
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

from rpp3d import Pipeline
from rpp3d import transforms as T
from rpp3d.errors import ArgumentError

from support import needs, nnunet
from support.nnunet import DA5, PLAIN, REGIONS, TRAINER


def log_of(trainer):
    return Path(trainer.log_file).read_text()


def loader_threads():
    return {thread for thread in threading.enumerate() if thread.name == "rpp3d-loader"}


def train(trainer, monkeypatch):
    trainer.num_epochs, trainer.num_val_iterations_per_epoch = 1, 1
    trainer.num_iterations_per_epoch = 6
    # These two start a pool of processes and draw a figure, which takes longer than the training.
    monkeypatch.setattr(trainer.dataset_class, "unpack_dataset", lambda *_, **__: None)
    monkeypatch.setattr(trainer.logger, "plot_progress_png", lambda *_: None)
    with np.errstate(invalid="ignore"):  # the Dice of a class that no patch has
        trainer.run_training()


@pytest.mark.parametrize(
    ("name", "configuration", "uses_loader"),
    [
        (TRAINER, "3d_fullres", True),
        (DA5, "cascade", True),
        (DA5, "2d", True),
        (TRAINER, "cascade", False),
        (TRAINER, "long", False),
    ],
)
def test_it_trains_and_saves_a_checkpoint_under_its_name(
    root, find, monkeypatch, device, name, configuration, uses_loader
):
    torch, trainer = needs.module("torch"), find(configuration, device=device, name=name)
    trainer.use_patch_loader, threads = uses_loader, loader_threads()
    before, files = (
        next(trainer.network.parameters()).detach().clone(),
        set(root.glob("preprocessed/**/*")),
    )
    train(trainer, monkeypatch)
    saved = torch.load(f"{trainer.output_folder}/checkpoint_final.pth", weights_only=False)
    assert saved["trainer_name"] == name
    assert saved["inference_allowed_mirroring_axes"][:2] == (0, 1)
    assert math.isfinite(saved["logging"]["train_losses"][0] + saved["logging"]["val_losses"][0])
    assert not torch.equal(before, next(trainer.network.parameters()))
    assert ("workers cut the patches" in log_of(trainer)) != uses_loader
    assert set(root.glob("preprocessed/**/*")) == files
    for thread in loader_threads() - threads:
        thread.join(30)
        assert not thread.is_alive()


def test_a_derived_train_step_gets_the_patches_that_workers_have_cut(find, monkeypatch):
    torch, seen = needs.module("torch"), []

    def train_step(self, batch):
        seen.append(batch)
        return super(type(self), self).train_step(
            {"data": batch["data"], "target": batch["target"]}
        )

    trainer = find("3d_fullres", REGIONS, train_step=train_step)
    trainer.loss.register_forward_pre_hook(lambda _, given: seen.append(given[1][0]))
    train(trainer, monkeypatch)
    assert min(seen[0]["data"].shape[2:]) > 16 and seen[0]["target"].dtype == torch.int16
    assert seen[1].shape == (3, 3, 16, 16, 16) and seen[1].dtype == torch.bool
    assert "has its own train_step" in log_of(trainer)

    seen.clear()
    train(find("3d_fullres", train_step=train_step, use_patch_loader=True), monkeypatch)
    assert seen[0]["data"].shape == (3, 2, 16, 16, 16) and len(seen[0]["target"]) == 2


def test_whatever_replaces_the_pipeline_is_called_once_on_the_larger_patches(find, device):
    torch, seen = needs.module("torch"), []
    trainer = find("flat", device=device)
    trainer.enable_deep_supervision = False
    loader = trainer.get_dataloaders()[0]
    assert next(loader)["data"].shape[2:] == (4, 16, 16)
    own = Pipeline([T.CenterCrop((4, 8, 8)), T.RemapLabels({-1: 0, 1: 2, 2: 1})])
    trainer.pipeline = lambda batch: seen.append(batch) or own(batch)
    trainer.loss = lambda logits, target: seen.append(target) or logits[0].mean()
    trainer.train_step(next(loader))
    cut, target = seen
    assert cut["label"].shape[2:] == (4, 18, 18) and cut["label"].dtype == torch.int16
    middle = cut["label"][..., 5:13, 5:13].clamp(min=0)
    assert torch.equal(target, -middle % 3)


def test_a_class_that_wraps_a_loader_keeps_the_workers(find):
    def on_train_start(self):
        def batches():
            return self.dataloader_train

    trainer = find("3d_fullres", on_train_start=on_train_start)
    assert next(trainer.get_dataloaders()[0])["target"].shape[2] > 16
    assert "uses the loaders itself" in log_of(trainer)


def test_a_case_that_a_split_repeats_comes_as_often(find):
    trainer = find("3d_fullres", do_split=lambda _: (["wide"] * 9 + ["thin"], ["thin"]))
    names = np.ravel([b["keys"] for b in itertools.islice(trainer.get_dataloaders()[0], 50)])
    assert scipy.stats.binomtest(int((names == "wide").sum()), len(names), 0.9).pvalue > 1e-6


def test_npz_cases_are_left_to_the_workers_until_they_are_unpacked(root, find):
    trainer = find("3d_fullres", kind="Numpy")
    assert next(trainer.get_dataloaders()[0])["data"].shape[2] > 16
    assert "unpacked .npy" in log_of(trainer)
    for path in root.glob("preprocessed/*/cases/*.npz"):
        nnunet.module("training.dataloading.utils")._convert_to_npy(str(path))
    assert next(trainer.get_dataloaders()[0])["data"].shape[2] == 16


def test_a_damaged_file_is_named(root, find):
    trainer = find("3d_fullres")
    next(root.glob("preprocessed/*/cases/thin.pkl")).write_bytes(b"")
    with pytest.raises(ArgumentError, match=r"class locations in .*thin\.pkl"):
        list(itertools.islice(trainer.get_dataloaders()[0], 100))
    next(root.glob("preprocessed/*/cases/wide_seg.b2nd")).write_bytes(b"")
    with pytest.raises(ArgumentError, match=r"wide_seg\.b2nd"):
        trainer.get_dataloaders()


@pytest.mark.parametrize(
    ("limit", "free", "kept"),
    [("", 64 << 30, 3), ("100e3", 64 << 30, 2), ("", 3 << 30, 0)],
    ids=["all", "limited", "full"],
)
def test_cases_stay_on_the_device_as_far_as_they_may(find, monkeypatch, device, limit, free, kept):
    monkeypatch.setenv("RPP3D_NNUNET_GPU_BYTES", limit)
    trainer, runs = find("3d_fullres", device=device), []
    for room in (0, free):
        monkeypatch.setattr("rpp3d.integrations.nnunet._resident.free_bytes", lambda _, n=room: n)
        np.random.seed(0)
        training, validation = trainer.get_dataloaders()
        batches = list(itertools.islice(training, 5))
        if trainer._uploader:
            trainer._uploader.done.result()
        runs.append(
            [
                (b["data"], b["target"])
                for b in [*batches, *itertools.islice(training, 30), next(validation)]
            ]
        )
    needs.module("torch").testing.assert_close(*runs)
    assert f"keeps {kept} of 3 cases" in log_of(trainer)
    trainer.pipeline = Pipeline([])
    next(training)
    for loader in (training, validation):
        assert sum(bool(case.resident) for case in loader.feed.cases) == kept
    trainer.on_train_end()
    assert not any(case.resident for case in training.feed.cases)


@pytest.mark.parametrize(("free", "uses_workers"), [(80 << 30, False), (10 << 30, True)])
def test_2d_cases_that_the_gpu_cannot_hold_go_to_the_workers(find, monkeypatch, free, uses_workers):
    monkeypatch.setattr("rpp3d.integrations.nnunet._resident.free_bytes", lambda _: free)
    batch = next((trainer := find("2d")).get_dataloaders()[0])
    assert (batch["data"].shape[2] > 16) == ("do not all fit" in log_of(trainer)) == uses_workers
    assert np.isfinite(trainer.train_step(batch)["loss"])


def test_mirror_axes_are_followed_and_the_uncovered_is_refused(find, monkeypatch):
    with pytest.raises(ArgumentError, match=r"the device mps.*-tr nnUNetTrainer"):
        find("3d_fullres", device="mps")
    trainer, turn = find("3d_fullres"), (-math.pi / 6, math.pi / 6)
    for axes, letters in [((0, 1), "DH"), (None, "")]:
        trainer.get_training_transforms((16, 16, 16), turn, None, axes, False)
        assert T.RandomFlip(letters) in trainer.pipeline.steps
    with pytest.raises(ArgumentError, match="rotations other than"):
        trainer.get_training_transforms((16, 16, 16), (-1, 1), None, None, False)
    monkeypatch.setenv("RPP3D_NNUNET_GPU_BYTES", "20GB")
    with pytest.raises(ArgumentError, match="RPP3D_NNUNET_GPU_BYTES is '20GB'"):
        trainer.get_dataloaders()

    other = nnunet.module("training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerNoDA")
    mixed = type("Mixed", (type(trainer), other.nnUNetTrainerNoDA), {})
    with pytest.raises(ArgumentError, match="NoDA, which has training transforms"):
        mixed(trainer.plans_manager.plans, "3d_fullres", 0, PLAIN)


@pytest.mark.filterwarnings("ignore:.*empty chunks")
def test_two_ranks_take_different_patches_and_share_the_foreground(root):
    nnunet.write(root)
    needs.python(Path(__file__).with_name("two_ranks.py"), root)
    first, second = (json.loads((root / f"rank{n}.json").read_text()) for n in range(2))
    assert first["weights"] == second["weights"] and first["validation"] == second["validation"]
    # Of a batch of three, the last sample is forced into the foreground, and it is rank 1's.
    assert [len(own["patches"][0]) for own in (first, second)] == [2, 1]
    assert all(has_foreground or name == "empty" for ((name, has_foreground),) in second["patches"])
    assert not all(own or name == "empty" for _, (name, own) in first["patches"])
    names = [[name for batch in own["patches"] for name, _ in batch] for own in (first, second)]
    assert names[0][: len(names[1])] != names[1]
