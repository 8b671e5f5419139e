"""python -m benchmarks.learning CT LABELS: whether our trainer teaches as well as nnU-Net's.

The CT is cut into slabs across its long axis. A small U-Net trains on every other slab for a fixed
number of steps, and is then scored on the slabs between them.
"""

import argparse
import contextlib
import io
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import torch

import rpp3d
import rpp3d.io

from .nnunet_data import DataSet, end_loaders, trainer_class, workspace

PATCH, BATCH, FEATURES, SLAB, CLASSES, EPOCHS = (16, 64, 64), 4, [16, 32, 64], 16, 5, 20

Slab = tuple[np.ndarray, np.ndarray]


def slabs(image_path: Path, label_path: Path) -> list[Slab]:
    """The CT is windowed and z-scored. Its classes are the largest labels in both sets of slabs."""
    image = rpp3d.io.read(image_path, orient="RAS").data.clip(-1000, 1000).astype("f4")
    label = rpp3d.io.read(label_path, label=True, orient="RAS").data
    starts = range(0, image.shape[1] - SLAB + 1, SLAB)
    image, parts = (image - image.mean()) / image.std(), [np.s_[:, n : n + SLAB] for n in starts]
    sizes = np.array(
        [np.bincount(label[part].ravel(), minlength=label.max() + 1) for part in parts]
    )
    largest = 1 + np.argsort(-np.minimum(sizes[::2].sum(0), sizes[1::2].sum(0))[1:])[:CLASSES]
    classes = np.zeros(sizes.shape[1], "i1")
    classes[largest] = 1 + np.arange(CLASSES)
    return [(np.ascontiguousarray(image[part]), classes[label[part]]) for part in parts]


def train(trainer: Any, steps: int) -> None:
    """The learning rate falls from epoch to epoch, as nnU-Net's does."""
    trainer.num_epochs = EPOCHS
    trainer.optimizer, schedule = trainer.configure_optimizers()
    training, validation = trainer.get_dataloaders()
    end_loaders(None, validation)
    for step in range(steps):
        schedule.step(step * EPOCHS // steps)
        trainer.train_step(next(training))
    end_loaders(trainer, training)


@torch.no_grad()
def dice(trainer: Any, held_out: list[Slab]) -> float:
    """The mean over the classes, each of which is counted over all slabs."""
    trainer.set_deep_supervision_enabled(False)
    network, images = (
        trainer.network.eval(),
        (torch.from_numpy(x).to(trainer.device) for x, _ in held_out),
    )
    found = np.stack([rpp3d.predict(network, x, PATCH, argmax=True).cpu() for x in images])
    truth = np.stack([label for _, label in held_out])
    masks = ((found == n, truth == n) for n in range(1, CLASSES + 1))
    return statistics.mean(2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in masks)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning")
    for name in ("image", "label"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=2500)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options, device = parser.parse_args(), "cuda" if torch.cuda.is_available() else "cpu"
    cut = slabs(options.image, options.label)
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    print("| seed | nnU-Net's trainer | ours |\n|---|---|---|")
    with workspace() as root:
        data = DataSet(root, 1, CLASSES, PATCH, BATCH, FEATURES)
        for n, (image, label) in enumerate(cut[::2]):
            data.add([f"slab{n}"], image, label)
        for seed in options.seeds:
            scores = []
            for is_ours in (False, True):
                torch.manual_seed(seed)
                np.random.seed(seed)
                with contextlib.redirect_stdout(io.StringIO()):  # the trainer's log
                    train(trainer := data.trainer(trainer_class(is_ours), device), options.steps)
                scores.append(f"{dice(trainer, cut[1::2]):.3f}")
            print(f"| {seed} | {' | '.join(scores)} |", flush=True)


if __name__ == "__main__":
    main()
