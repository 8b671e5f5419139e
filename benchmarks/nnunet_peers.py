"""nnU-Net's recipe in other libraries, as functions from a sample's image and label to theirs.

The costly steps are rare, so the mean of a few calls would depend on luck. Here each step runs on
exactly its share of every `samples` calls, or with `always` on all of them.
"""

import math
from collections.abc import Callable

import numpy as np
import torch

from .harness import Call, cycle

Recipe = Callable[[torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]

# Turning and scaling each have a chance of 0.2: (turns, scales) for the 0.36 that do either.
WARP_CHANCE, WARPS = 0.36, [(True, True), *[(True, False), (False, True)] * 4]
ANGLE = math.radians(30)


def _gates(samples: int, always: bool) -> Callable[[float], Call]:
    rng = np.random.default_rng(0)
    return lambda p: cycle(rng.permutation(samples) < (samples if always else round(p * samples)))


def monai(size: int, device: str, samples: int, always: bool) -> Recipe:
    """With nearest labels, and with plain tensors, which spare MONAI its metadata."""
    from monai import transforms as M
    from monai.data import set_track_meta

    set_track_meta(False)
    gate, keys, patch = _gates(samples, always), ("image", "label"), (size,) * 3
    warps = {
        (turns, scales): M.RandAffined(
            keys,
            patch,
            prob=1,
            rotate_range=[ANGLE] * 3 if turns else None,
            scale_range=[(-0.3, 0.4)] * 3 if scales else None,
            mode=("bilinear", "nearest"),
            padding_mode="zeros",
            cache_grid=True,
            device=torch.device(device),
        ).set_random_state(0)
        for turns, scales in set(WARPS)
    }
    warped, warp = gate(WARP_CHANCE), cycle(WARPS[:1] if always else WARPS)
    crop = M.CenterSpatialCropd(keys, patch)
    sigma, gamma = (0.5, 1), {"prob": 1, "gamma": (0.7, 1.5), "retain_stats": True}
    low_resolution = M.RandSimulateLowResolution(1, "nearest-exact", "trilinear", (0.5, 1))
    steps = [  # the chance for a sample, then for a channel
        (gate(0.1), gate(1), M.RandGaussianNoise(1, std=0.1)),
        (gate(0.2), gate(0.5), M.RandGaussianSmooth(sigma, sigma, sigma, prob=1)),
        (gate(0.15), gate(1), M.RandScaleIntensity(0.25, prob=1)),
        (gate(0.15), gate(1), M.RandScaleIntensityFixedMean(1, 0.25, preserve_range=True)),
        (gate(0.25), gate(0.5), low_resolution),
        (gate(0.1), gate(1), M.RandAdjustContrast(**gamma, invert_image=True)),
        (gate(0.3), gate(1), M.RandAdjustContrast(**gamma)),
    ]
    for *_, step in steps:
        step.set_random_state(0)
    rng = np.random.default_rng(0)

    def run(image, label):
        data = (warps[warp()] if warped() else crop)({"image": image, "label": label})
        channels = list(data["image"].split(1))
        for for_sample, for_channel, step in steps:
            if for_sample():
                channels = [step(c) if for_channel() else c for c in channels]
        data["image"] = torch.cat(channels)
        if axes := np.flatnonzero(rng.random(3) < 0.5).tolist():
            data = M.Flipd(keys, axes)(data)
        return data["image"], data["label"].clamp(min=0)

    return run


def batchgenerators(size: int, samples: int, label_mode: str) -> Recipe:
    """`label_mode` is "bilinear" as in nnU-Net, which takes a pass for each class, or "nearest"."""
    from batchgeneratorsv2.transforms.intensity.brightness import MultiplicativeBrightnessTransform
    from batchgeneratorsv2.transforms.intensity.contrast import BGContrast, ContrastTransform
    from batchgeneratorsv2.transforms.intensity.gamma import GammaTransform
    from batchgeneratorsv2.transforms.intensity.gaussian_noise import GaussianNoiseTransform
    from batchgeneratorsv2.transforms.noise.gaussian_blur import GaussianBlurTransform
    from batchgeneratorsv2.transforms.spatial.low_resolution import SimulateLowResolutionTransform
    from batchgeneratorsv2.transforms.spatial.mirroring import MirrorTransform
    from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
    from batchgeneratorsv2.transforms.utils.remove_label import RemoveLabelTransform

    np.random.seed(0)  # it draws from the global state
    gate, quarter, gamma = _gates(samples, False), BGContrast((0.75, 1.25)), BGContrast((0.7, 1.5))
    spatial = SpatialTransform(
        (size,) * 3,
        0,
        random_crop=False,
        rotation=(-ANGLE, ANGLE),
        scaling=(0.7, 1.4),
        p_synchronize_scaling_across_axes=1,
        mode_seg=label_mode,
        border_mode_seg="constant",
        padding_value_seg=-1,
    )
    warped, warp = gate(WARP_CHANCE), cycle(WARPS)
    steps = [
        (gate(1), spatial),
        (gate(0.1), GaussianNoiseTransform((0, 0.1), synchronize_channels=True)),
        (gate(0.2), GaussianBlurTransform((0.5, 1), p_per_channel=0.5)),
        (gate(0.15), MultiplicativeBrightnessTransform(quarter, False)),
        (gate(0.15), ContrastTransform(quarter, True, False)),
        (gate(0.25), SimulateLowResolutionTransform((0.5, 1), False, True, None, None, 0.5)),
        (gate(0.1), GammaTransform(gamma, 1, False, 1, 1)),
        (gate(0.3), GammaTransform(gamma, 0, False, 1, 1)),
        (gate(1), MirrorTransform((0, 1, 2))),
        (gate(1), RemoveLabelTransform(-1, 0)),
    ]

    def run(image, label):
        spatial.p_rotation, spatial.p_scaling = warp() if warped() else (0, 0)
        data = {"image": image, "segmentation": label}
        for chosen, step in steps:
            if chosen():
                data = step(**data)
        return data["image"], data["segmentation"]

    return run
