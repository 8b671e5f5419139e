"""A small preprocessed data set for nnU-Net, whose first channel tells where each voxel lies."""

import json
import pickle
import shutil

import numpy as np

from support import needs

NAME, TRAINER, DA5 = "Dataset001_Boxes", "nnUNetTrainer_rpp3d", "nnUNetTrainerDA5_rpp3d"
# The lookup imports all of nnU-Net's trainers. One is for Primus, a network that is not used here
# and that needs torchvision, whose wheel on PyPI does not load beside a CPU-only PyTorch.
PRIMUS = "dynamic_network_architectures.architectures.primus"
SHAPES = {"wide": (30, 37, 44), "thin": (7, 21, 18), "empty": (19, 16, 25)}
PLAIN = {"labels": {"background": 0, "rim": 1, "core": 2}}
IGNORE = {"labels": {"background": 0, "rim": 1, "core": 2, "ignore": 3}}
REGIONS = {
    "labels": {"background": 0, "whole": [1, 2], "core": 2, "ignore": 3},
    "regions_class_order": [1, 2],
}


def _network(strides):
    axes = len(strides[0])
    return {
        "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
        "arch_kwargs": {
            "n_stages": 3,
            "features_per_stage": [2, 4, 4],
            "conv_op": f"torch.nn.Conv{axes}d",
            "kernel_sizes": [[3] * axes] * 3,
            "strides": strides,
            "n_conv_per_stage": [1, 1, 1],
            "n_conv_per_stage_decoder": [1, 1],
            "norm_op": f"torch.nn.InstanceNorm{axes}d",
            "norm_op_kwargs": {"affine": True},
            "nonlin": "torch.nn.LeakyReLU",
        },
        "_kw_requires_import": ["conv_op", "norm_op", "nonlin"],
    }


CONFIGURATIONS = {
    "3d_fullres": {
        "data_identifier": "cases",
        "batch_size": 3,
        "patch_size": [16, 16, 16],
        "batch_dice": False,
        "use_mask_for_norm": [False, True],
        "architecture": _network([[1, 1, 1], [1, 2, 2], [2, 2, 2]]),
    },
    "flat": {"inherits_from": "3d_fullres", "patch_size": [4, 16, 16]},
    "2d": {
        "inherits_from": "3d_fullres",
        "patch_size": [16, 16],
        "architecture": _network([[1, 1], [2, 2], [2, 2]]),
    },
    "long": {"inherits_from": "2d", "patch_size": [8, 20]},
    "cascade": {"inherits_from": "3d_fullres", "previous_stage": "3d_lowres"},
}
PLANS = {"dataset_name": NAME, "plans_name": "nnUNetPlans", "configurations": CONFIGURATIONS}


def module(name):
    return needs.module(f"nnunetv2.{name}")


def _label(name, has_ignore):
    label = np.zeros((1, *SHAPES[name]), "i1")
    if has_ignore:
        label[:, :, 9:] = 3
    if name != "empty":
        label[:, 1:6, 2:14, 3:16], label[:, -2:, -3:, -4:] = 1, 2
    label[..., :2] = -1
    return label


def write(root, labels=PLAIN, kind="Blosc2", trainer=TRAINER):
    """Stores the cases as nnU-Net's preprocessing does, with an earlier stage's segmentations."""
    for name in ("preprocessed", "results"):
        shutil.rmtree(root / name, ignore_errors=True)
    base = root / "preprocessed" / NAME
    earlier = root / "results" / NAME / f"{trainer}__nnUNetPlans__3d_lowres"
    earlier /= "predicted_next_stage/cascade"
    for folder in (base / "cases", earlier):
        folder.mkdir(parents=True, exist_ok=True)
    described = {"channel_names": {"0": "T1", "1": "T2"}, **labels}
    for name, record in {
        "nnUNetPlans": PLANS,
        "dataset": described,
        "dataset_fingerprint": {},
    }.items():
        (base / f"{name}.json").write_text(json.dumps(record))
    dataset = getattr(module("training.dataloading.nnunet_dataset"), f"nnUNetDataset{kind}")
    has_ignore = "ignore" in labels["labels"]
    keys = [(1, 2) if labels is REGIONS else np.int64(1), 2, *[(-1, 0, 1, 2)] * has_ignore]
    for name, shape in SHAPES.items():
        label = _label(name, has_ignore)
        places = np.arange(1, label.size + 1).reshape(shape) / 2**16
        noisy = label[0] + np.random.default_rng(0).normal(0, 0.1, shape)
        found = {"class_locations": {key: np.argwhere(np.isin(label, key)) for key in keys}}
        dataset.save_case(
            np.stack([places, noisy]).astype("f4"), label, found, str(base / "cases" / name)
        )
        dataset.save_seg(np.roll(label[0].clip(0, 2), 1, 1).astype("u1"), str(earlier / name))
    return base / "cases"


def locations(folder, name):
    return pickle.loads((folder / f"{name}.pkl").read_bytes())["class_locations"]


def start_of(patch, name):
    """Where in its case a patch begins that has only been cut."""
    places = np.rint(patch[0].cpu().numpy().reshape(-1, *patch.shape[-2:]) * 2**16).astype(int)
    first = np.argwhere(places)[0]
    return np.unravel_index(places[*first] - 1, SHAPES[name]) - first
