"""The trainer, found and run by nnU-Net itself on a made-up data set."""

import json
import math
import pickle
import sys
from unittest import mock

import numpy as np
import pytest

import rpp3d
from rpp3d import transforms as T
from rpp3d.errors import ArgumentError

from support import needs

NAME, TRAINER = "Dataset001_Boxes", "nnUNetTrainer_rpp3d"
PRIMUS = "dynamic_network_architectures.architectures.primus"
PLAIN = {"labels": {"background": 0, "rim": 1, "core": 2}}
REGIONS = {
    "labels": {"background": 0, "whole": [1, 2], "core": 2, "ignore": 3},
    "regions_class_order": [1, 2],
}
NETWORK = {
    "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
    "arch_kwargs": {
        "n_stages": 3,
        "features_per_stage": [2, 4, 4],
        "conv_op": "torch.nn.Conv3d",
        "kernel_sizes": [[3, 3, 3]] * 3,
        "strides": [[1, 1, 1], [1, 2, 2], [2, 2, 2]],
        "n_conv_per_stage": [1, 1, 1],
        "n_conv_per_stage_decoder": [1, 1],
        "norm_op": "torch.nn.InstanceNorm3d",
        "norm_op_kwargs": {"affine": True},
        "nonlin": "torch.nn.LeakyReLU",
    },
    "_kw_requires_import": ["conv_op", "norm_op", "nonlin"],
}
CONFIGURATIONS = {
    "3d_fullres": {
        "data_identifier": "cases",
        "batch_size": 2,
        "patch_size": [16, 16, 16],
        "batch_dice": False,
        "use_mask_for_norm": [False, True],
        "architecture": NETWORK,
    },
    "flat": {"inherits_from": "3d_fullres", "patch_size": [4, 16, 16]},
    "2d": {"inherits_from": "3d_fullres", "patch_size": [16, 16]},
    "3d_cascade_fullres": {"inherits_from": "3d_fullres", "previous_stage": "3d_lowres"},
}


@pytest.fixture(scope="module")
def folder():
    return needs.python("-m", "rpp3d.integrations.nnunet").stdout.strip()


@pytest.fixture
def find(folder, tmp_path, monkeypatch):
    """Writes a preprocessed data set, and makes a trainer as nnUNetv2_train does."""
    monkeypatch.setenv("nnUNet_extTrainer", folder)
    for name in ("raw", "preprocessed", "results"):
        monkeypatch.setenv(f"nnUNet_{name}", str(tmp_path / name))
    monkeypatch.setenv("nnUNet_n_proc_DA", "0")
    monkeypatch.setenv("nnUNet_compile", "false")
    monkeypatch.setenv("nnUNet_wandb_enabled", "0")
    needs.module("nnunetv2")
    # The lookup imports all of nnU-Net's trainers. One is for Primus, a network that is not used
    # here and that needs torchvision, whose wheel on PyPI does not load beside a CPU-only PyTorch.
    monkeypatch.setitem(sys.modules, PRIMUS, mock.Mock())
    from nnunetv2.run.run_training import get_trainer_from_args

    root = tmp_path / "preprocessed" / NAME
    (root / "cases").mkdir(parents=True)
    label = np.zeros((1, 18, 20, 22), "i1")
    label[:, 4:14, 4:16, 4:18], label[:, 7:11, 7:13, 7:15], label[..., :2] = 1, 2, -1
    where = {key: np.argwhere(np.isin(label, key)) for key in (1, 2, (1, 2), (-1, 0, 1, 2))}
    for n in range(2):
        image = label + np.random.default_rng(n).normal(0, 0.1, (2, 18, 20, 22))
        np.savez(root / "cases" / f"case{n}.npz", data=image.astype("f4"), seg=label)
        np.save(root / "cases" / f"case{n}.npy", image.astype("f4"))
        np.save(root / "cases" / f"case{n}_seg.npy", label)
        (root / "cases" / f"case{n}.pkl").write_bytes(pickle.dumps({"class_locations": where}))

    def make(configuration, labels=PLAIN, device="cpu"):
        files = {
            "nnUNetPlans": {
                "dataset_name": NAME,
                "plans_name": "nnUNetPlans",
                "configurations": CONFIGURATIONS,
            },
            "dataset": {"channel_names": {"0": "T1", "1": "T2"}, **labels},
            "dataset_fingerprint": {},
        }
        for name, record in files.items():
            (root / f"{name}.json").write_text(json.dumps(record))
        device = torch.device(device)
        return get_trainer_from_args(NAME, configuration, "all", TRAINER, device=device)

    torch = needs.module("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as nnUNetv2_train does for a GPU; the network is tiny
    yield make
    torch.set_num_threads(threads)


def test_it_trains_and_saves_a_checkpoint_under_its_name(find, monkeypatch):
    torch, trainer = needs.module("torch"), find("3d_fullres")
    trainer.num_epochs, trainer.num_val_iterations_per_epoch = 1, 1
    trainer.num_iterations_per_epoch = 4
    trainer.initialize()
    # These two start a pool of processes and draw a figure, which takes longer than the training.
    monkeypatch.setattr(trainer.dataset_class, "unpack_dataset", lambda *_, **__: None)
    monkeypatch.setattr(trainer.logger, "plot_progress_png", lambda *_: None)
    before = next(trainer.network.parameters()).detach().clone()
    trainer.run_training()
    assert trainer.dataloader_train.data_loader.transforms is None
    assert min(next(trainer.dataloader_train)["data"].shape[2:]) > 16
    saved = torch.load(f"{trainer.output_folder}/checkpoint_final.pth", weights_only=False)
    assert saved["trainer_name"] == TRAINER
    assert saved["inference_allowed_mirroring_axes"] == (0, 1, 2)
    assert math.isfinite(saved["logging"]["train_losses"][0])
    assert not torch.equal(before, next(trainer.network.parameters()))


@pytest.mark.parametrize(
    ("configuration", "labels", "deep"),
    [("3d_fullres", REGIONS, True), ("flat", PLAIN, False)],
    ids=["regions", "flat"],
)
def test_the_loss_gets_what_nnunets_own_transforms_give(
    find, monkeypatch, configuration, labels, deep
):
    torch, trainer = needs.module("torch"), find(configuration, labels)
    base, settings, seen = type(trainer).__base__, [], {}
    trainer.enable_deep_supervision = deep
    trainer.initialize()
    ours = trainer.get_training_transforms
    monkeypatch.setattr(
        trainer, "get_training_transforms", lambda *a, **k: settings.extend((a, k)) or ours(*a, **k)
    )
    batch = next(trainer.get_dataloaders()[0])
    if labels is REGIONS:
        batch["target"][..., ::5] = 3
    batch["target"][..., ::3, :] = -1

    # Both sides lose their random steps, which test_presets_nnunet.py compares.
    affine, *steps = trainer.pipeline.steps
    assert (affine.scale_axes == "HW") == (configuration == "flat")
    fixed = (T.MaskImage, T.RemapLabels, T.Regions, T.DeepSupervision)
    size = trainer.configuration_manager.patch_size
    trainer.pipeline = rpp3d.Pipeline([s for s in steps if isinstance(s, fixed)])
    for key in ("data", "target"):
        batch[key] = batch[key][:, :, : size[0], : size[1], : size[2]]
    theirs = base.get_training_transforms(*settings[0], **settings[1])
    dropped = ("Random", "Spatial", "Mirror", "Convert3D", "Convert2D")
    theirs.transforms = [t for t in theirs.transforms if not type(t).__name__.startswith(dropped)]
    expected = theirs(image=batch["data"][0].clone(), segmentation=batch["target"][0].clone())

    trainer.network.register_forward_pre_hook(lambda _, given: seen.update(image=given[0]))
    trainer.loss.register_forward_pre_hook(lambda _, given: seen.update(target=given[1]))
    assert np.isfinite(trainer.train_step(batch)["loss"])
    assert torch.equal(seen["image"][0], expected["image"])
    pairs = (seen["target"], expected["segmentation"])
    for got, wanted in zip(*pairs, strict=True) if deep else [pairs]:
        assert got.dtype == wanted.dtype and torch.equal(got[0], wanted)


def test_mirror_axes_are_followed_and_the_uncovered_is_refused(find):
    for configuration, words in [("2d", "are 2D"), ("3d_cascade_fullres", "a cascade")]:
        with pytest.raises(ArgumentError, match=f"{words}.*-tr nnUNetTrainer"):
            find(configuration)
    with pytest.raises(ArgumentError, match="the device mps"):
        find("3d_fullres", device="mps")
    trainer, turn = find("3d_fullres"), (-math.pi / 6, math.pi / 6)
    for axes, letters in [((0, 1), "DH"), (None, "")]:
        trainer.get_training_transforms((16, 16, 16), turn, None, axes, False)
        assert T.RandomFlip(letters) in trainer.pipeline.steps
    with pytest.raises(ArgumentError, match="rotations other than"):
        trainer.get_training_transforms((16, 16, 16), (-1, 1), None, None, False)

    from nnunetv2.training.nnUNetTrainer.variants.data_augmentation import nnUNetTrainerNoDA

    mixed = type("Mixed", (type(trainer), nnUNetTrainerNoDA.nnUNetTrainerNoDA), {})
    with pytest.raises(ArgumentError, match="NoDA, which has training transforms"):
        mixed(trainer.plans_manager.plans, "3d_fullres", 0, PLAIN)
