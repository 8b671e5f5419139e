"""Ordinary calls of steps and presets. mypy checks this file, and nothing runs it."""

import numpy as np
import torch

from rpp3d import Pipeline, presets
from rpp3d import transforms as T

image = np.ones((2, 1, 8, 8, 8), np.float32)
steps = [
    T.Gamma((0.7, 1.5), p=0.3, keys="image"),
    T.Gamma(2, keys=["t1", "t2"]),
    T.Gamma(T.Choice([1, (2, 3), T.Normal(1, 0.1)], weights=[1, 2, 3])),
    T.Shift((image.min(), np.float32(2))),
    T.Normalize(torch.ones(2).mean(), np.ones(1)),
    T.Rescale(percentiles=[1, 50, 99], landmarks=np.linspace(0, 1, 3)),
    T.OneHot(np.unique(image.astype(np.uint8))),
    T.DropComponent(classes=2),
    T.Clip(None, [1, 2.5]),
    T.RandomFlip(("LR", "SI"), swap_labels={"LR": [(1, 2)]}),
    T.RandomRot90(["HW", "DH"], k=1),
    T.RandomAffine({"D": (-30, 30), "H": 0}, T.Split(0.7, 1.4), size=image.shape[2:]),
    T.RandomAffine("uniform", fill={"image": "minimum", "label": -1}, interpolation="cubic"),
    T.RandomElastic((0, 5), grid=(4, 7, 7), border="reflect", unit="mm", p=0.2),
    T.RandomCrop(np.array([4, 4, 4]), 0.33, classes=[0, (1, 2), {3, 4}, "foreground"]),
    T.Resample({"H": 1, "W": 0.5}),
    T.Resize({"H": 64}),
    T.Cutout((2, 4), (1, 3), fill="mean"),
    T.Local(T.Shift(1), centre=(-0.5, 1.5)),
    T.OneOf([T.Median(3), T.Compose([T.Spike(), T.Gibbs((0.2, 0.6))], p=0.5)], [1, 2]),
    T.LabelsToImage(tissues=[{"labels": [2, 3], "mean": T.Normal(0.8, 0.05)}]),
    T.RandomMorphology((1, 3), ["dilate", "open"]),
    T.RemapLabels({-1: 0}),
    T.RemapLabels([(1, 2)]),
    T.Regions([(1, 2), 2]),
    T.Pointwise(lambda x, level: np.where(x > level, x, 0), level=(0.2, 0.8), p=0.5),
    T.Apply(lambda sample, rng: {"w": sample["image"] * rng.random()}, adds={"w": "map"}),
    T.Lambda(np.sqrt),
    T.DeepSupervision([1, (1, 0.5, 0.5)]),
]
Pipeline([*presets.nnunet(128, regions=[(1, 2), 2], seed=0, layout="NDHWC").steps, *steps])
presets.brats(edition=2021, dtype={"label": torch.int64})

# In strict mode, mypy fails if one of these mistakes is no longer found.
T.Gamma("dark")  # type: ignore[arg-type]
T.Gamma()  # type: ignore[call-arg]
T.Pad(1, border="mirror")  # type: ignore[arg-type]
T.RandomCrop(1.5)  # type: ignore[arg-type]
T.OneOf([T.Uniform(0, 1)])  # type: ignore[list-item]
presets.nnunet(sed=0)  # type: ignore[call-arg]
