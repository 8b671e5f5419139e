"""nnU-Net's own commands, from raw scans to predictions."""

import json
import os
from pathlib import Path

import numpy as np

import rpp3d.io

from support import needs, nnunet

SHORT = """
import numpy
import torch

from rpp3d.integrations.nnunet import nnUNetTrainer_rpp3d


class Short(nnUNetTrainer_rpp3d):
    def initialize(self):
        self.num_epochs, self.num_iterations_per_epoch, self.num_val_iterations_per_epoch = 2, 20, 1
        self.save_every, self.logger.plot_progress_png = 1, lambda *_: None
        numpy.random.seed(0), torch.manual_seed(0)
        super().initialize()

    def on_train_start(self):
        self.is_resumed = self.current_epoch > 0
        super().on_train_start()

    def on_epoch_end(self):
        super().on_epoch_end()
        if self.configuration_name == "3d_lowres" and not self.is_resumed:
            raise InterruptedError
"""


def run(*commands):
    lists = [list(map(str, [*own[0].split(), *own[1:]])) for own in commands]
    return needs.python(Path(__file__).with_name("commands.py"), json.dumps(lists)).stdout


def write_raw(folder):
    for part in ("imagesTr", "labelsTr"):
        (folder / part).mkdir(parents=True)
    for n in range(3):
        label = np.zeros((1, 16, 18 + n, 20), "u1")
        label[:, 3:12, 4 + n : 14, 5:16] = 1
        image = np.random.default_rng(n).normal(1 + label, 0.1).astype("f4")
        rpp3d.io.write(folder / f"imagesTr/case{n}_0000.nii.gz", rpp3d.Volume(image))
        rpp3d.io.write(folder / f"labelsTr/case{n}.nii.gz", rpp3d.Volume(label))
    described = {"channel_names": {"0": "T1"}, "labels": {"background": 0, "box": 1}}
    described |= {"numTraining": 3, "file_ending": ".nii.gz"}
    (folder / "dataset.json").write_text(json.dumps(described))


def add_a_cascade_of_small_networks(path):
    """nnU-Net plans a cascade only for large scans."""
    plans = json.loads(path.read_text())
    for own in (known := plans["configurations"]).values():
        network = own["architecture"]["arch_kwargs"]
        network["features_per_stage"], own["batch_size"] = [6] * network["n_stages"], 4
    coarse = {"data_identifier": "coarse", "spacing": [1.3] * 3, "next_stage": "3d_cascade_fullres"}
    known["3d_lowres"] = {"inherits_from": "3d_fullres", **coarse}
    known["3d_cascade_fullres"] = {"inherits_from": "3d_fullres", "previous_stage": "3d_lowres"}
    path.write_text(json.dumps(plans))


def test_preprocess_train_resume_and_predict(root, lookup, monkeypatch):
    write_raw(raw := root / "raw" / nnunet.NAME)
    (root / "own").mkdir()
    (root / "own" / "short.py").write_text(SHORT)
    monkeypatch.setenv("nnUNet_extTrainer", f"{lookup}{os.pathsep}{root / 'own'}")
    for name in ("nnUNet_def_n_proc", "nnUNet_n_proc_DA"):
        monkeypatch.setenv(name, "1")
    run(["nnUNetv2_plan_and_preprocess -d 1 --no_pp -npfp 1"])
    add_a_cascade_of_small_networks(root / "preprocessed" / nnunet.NAME / "nnUNetPlans.json")
    ours, scans = "-tr Short -device cpu", raw / "imagesTr"
    predict = f"nnUNetv2_predict -d 1 -f all -npp 1 -nps 1 --disable_tta {ours} -c"
    printed = run(
        ["nnUNetv2_preprocess -d 1 -c 2d 3d_fullres 3d_lowres -np 1"],
        [f"nnUNetv2_train 1 3d_lowres all {ours}"],
        [f"nnUNetv2_train 1 3d_lowres all {ours} --c"],
        [f"nnUNetv2_train 1 3d_cascade_fullres all {ours}"],
        [f"nnUNetv2_train 1 2d all {ours}"],
        [f"{predict} 2d -i", scans, "-o", root / "2d"],
        [f"{predict} 3d_lowres -i", scans, "-o", root / "coarse"],
        [
            f"{predict} 3d_cascade_fullres -i",
            scans,
            "-o",
            root / "fine",
            "-prev_stage_predictions",
            root / "coarse",
        ],
    )
    assert printed.count("interrupted") == 1 and "workers cut the patches" not in printed
    assert [printed.count(f"Epoch {n}\n") for n in range(2)] == [3, 3]
    truth = rpp3d.io.read(raw / "labelsTr/case1.nii.gz").data > 0
    for folder in ("2d", "fine"):
        found = rpp3d.io.read(root / folder / "case1.nii.gz").data > 0
        assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.5  # all foreground: 0.26
