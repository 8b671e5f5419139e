"""Writes preprocessed data sets for nnU-Net, and makes its trainers for them."""

import contextlib
import importlib
import json
import os
import pickle
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

NAME = "Dataset999_Benchmark"


def nnunet(module: str) -> Any:
    return importlib.import_module(f"nnunetv2.{module}")


def trainer_class(is_ours: bool, is_da5: bool = False) -> Any:
    name = "nnUNetTrainerDA5" if is_da5 else "nnUNetTrainer"
    if is_ours:
        return getattr(importlib.import_module("rpp3d.integrations.nnunet"), f"{name}_rpp3d")
    return getattr(
        nnunet(f"training.nnUNetTrainer.{'variants.data_augmentation.' * is_da5}{name}"), name
    )


@contextlib.contextmanager
def workspace() -> Iterator[Path]:
    """Points nnU-Net at a temporary folder, and turns off its compilation and its reports."""
    with tempfile.TemporaryDirectory() as root:
        settings = {name: f"{root}/{name}" for name in ("raw", "preprocessed", "results")}
        settings |= {"compile": "false", "wandb_enabled": "0", "n_proc_DA": "12"}
        with mock.patch.dict(os.environ, {f"nnUNet_{k}": v for k, v in settings.items()}):
            yield Path(root)


def network(axes: int, features: Sequence[int]) -> dict[str, Any]:
    """nnU-Net's plain U-Net, with a stage for each number of features."""
    stages = len(features)
    return {
        "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
        "_kw_requires_import": ["conv_op", "norm_op", "nonlin"],
        "arch_kwargs": {
            "n_stages": stages,
            "features_per_stage": list(features),
            "conv_op": f"torch.nn.Conv{axes}d",
            "kernel_sizes": [[3] * axes] * stages,
            "strides": [[1 + (n > 0)] * axes for n in range(stages)],
            "n_conv_per_stage": [2] * stages,
            "n_conv_per_stage_decoder": [2] * (stages - 1),
            "conv_bias": True,
            "norm_op": f"torch.nn.InstanceNorm{axes}d",
            "norm_op_kwargs": {"affine": True},
            "nonlin": "torch.nn.LeakyReLU",
            "nonlin_kwargs": {"inplace": True},
        },
    }


class DataSet:
    """A configuration, and cases that are stored as nnU-Net's preprocessing stores them."""

    def __init__(
        self,
        root: Path,
        channels: int,
        classes: int,
        patch: Sequence[int],
        batch: int,
        features: Sequence[int],
    ) -> None:
        for name in ("preprocessed", "results"):
            shutil.rmtree(root / name, ignore_errors=True)
        self._root, self._patch = root, patch
        self._folder = root / "preprocessed" / NAME / "cases"
        self._folder.mkdir(parents=True)
        plain = {
            "data_identifier": "cases",
            "batch_size": batch,
            "patch_size": list(patch),
            "batch_dice": batch > 2,
            "use_mask_for_norm": [False] * channels,
            "architecture": network(len(patch), features),
        }
        known = {"plain": plain, "cascade": {"inherits_from": "plain", "previous_stage": "coarse"}}
        self._plans = {"dataset_name": NAME, "plans_name": "plans", "configurations": known}
        self._described = {
            "channel_names": dict.fromkeys(map(str, range(channels)), "scan"),
            "labels": {"background": 0, **{f"class {n}": n for n in range(1, classes + 1)}},
        }
        (self._folder.parent / "dataset.json").write_text(json.dumps(self._described))

    def _store(self, array: np.ndarray, paths: list[Path]) -> None:
        blosc2, shape = importlib.import_module("blosc2"), (1, *array.shape)[-4:]
        sizes = nnunet("training.dataloading.nnunet_dataset").comp_blosc2_params
        blocks, chunks = (own[-array.ndim :] for own in sizes(shape, self._patch, array.itemsize))
        settings = {"codec": blosc2.Codec.LZ4HC, "clevel": 5}
        blosc2.asarray(array, urlpath=str(paths[0]), chunks=chunks, blocks=blocks, cparams=settings)
        for path in paths[1:]:
            os.link(paths[0], path)

    def add(self, names: Sequence[str], image: np.ndarray, label: np.ndarray) -> None:
        """Stores one case under each of the names."""
        self._store(image, [self._folder / f"{name}.b2nd" for name in names])
        self._store(label, [self._folder / f"{name}_seg.b2nd" for name in names])
        voxels = np.argwhere(label > 0)[::37]
        classes = label[*voxels.T]
        record = {"class_locations": {int(n): voxels[classes == n] for n in np.unique(classes)}}
        for name in names:
            (self._folder / f"{name}.pkl").write_bytes(pickle.dumps(record))

    def add_earlier_stage(self, kind: Any, names: Sequence[str], label: np.ndarray) -> None:
        folder = self._root / "results" / NAME / f"{kind.__name__}__plans__coarse"
        (folder := folder / "predicted_next_stage" / "cascade").mkdir(parents=True)
        self._store(label[0].astype("u1"), [folder / f"{name}.b2nd" for name in names])

    def trainer(self, kind: Any, device: str, configuration: str = "plain") -> Any:
        plans = {**self._plans, "continue_training": False}
        trainer = kind(plans, configuration, "all", self._described, torch.device(device))
        trainer.initialize()
        return trainer


def end_loaders(trainer: Any, *loaders: Any) -> None:
    """Stops nnU-Net's workers, or ours."""
    for loader in loaders:
        getattr(loader, "_finish", lambda: None)()
    getattr(trainer, "_close_loaders", lambda: None)()
