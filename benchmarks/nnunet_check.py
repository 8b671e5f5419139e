"""nnU-Net's recipe in plain PyTorch, to check what is timed."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn.functional import grid_sample, interpolate, pad

import rpp3d


def _spatial(image, label, start, degrees, scale, size):
    """`start` is that of a crop before the turn, or None if the turn itself cuts the middle."""
    shape = np.array(image.shape[1:])
    if not degrees.any() and (scale == 1).all():
        start = shape // 2 - size // 2 if start is None else start
        box = (..., *(slice(first, first + size) for first in start))
        return image[box].clone(), label[box]
    matrix = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * scale
    axis = torch.arange(size, dtype=torch.float64, device=image.device) - (size - 1) / 2
    points = torch.stack(torch.meshgrid(axis, axis, axis, indexing="ij"), -1)
    points = points @ axis.new_tensor(matrix.T / shape * 2)
    if start is not None:
        points += axis.new_tensor((2 * start + size) / shape - 1)
    grid = points.flip(-1).float()[None]
    return (
        grid_sample(image[None], grid, align_corners=False)[0],
        grid_sample(label[None].float(), grid, "nearest", align_corners=False)[0],
    )


def blur(x, sigmas):
    for sigma in sigmas[::-1]:
        radius = int(3 * sigma + 0.25)
        weights = x.new_tensor(np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2))
        windows = pad(x, (radius, radius), "reflect").unfold(2, len(weights), 1)
        x = (windows * (weights / weights.sum())).sum(-1).permute(2, 0, 1)
    return x


def low_resolution(x, scales):
    size = [round(n * s) for n, s in zip(x.shape, scales, strict=True)]
    small = interpolate(x[None, None], size, mode="nearest-exact")
    return interpolate(small, x.shape, mode="trilinear")[0, 0]


def _gamma(x, exponent):
    y = (x - x.min()) ** exponent
    return (y - y.mean()) / y.std() * x.std() + x.mean()


STEPS = [
    ("sigma", blur),
    ("factor", lambda x, f: x * f),
    ("factor", lambda x, f: ((x - x.mean()) * f + x.mean()).clamp(x.min(), x.max())),
    ("scale", low_resolution),
    ("exponent", lambda x, exponent: -_gamma(-x, exponent)),
    ("exponent", _gamma),
]


def check(pipe: rpp3d.Pipeline, batch: dict[str, torch.Tensor], size: int) -> None:
    """Checks one draw. Its noise is silenced, and the labels are held against nearest ones."""
    draw = pipe.draw(batch)
    steps = [values for name, values in draw.steps if name != "DeepSupervision"]
    starts = steps.pop(0)["start"] if "start" in steps[0] else [None] * len(draw.shapes)
    affine, noise, *intensity, flip, _ = steps
    if noise:
        noise["std"] = noise["std"] * 0
    got = pipe.apply(draw, batch)
    for level in got.get("label_scales", ()):
        full = got["label"].float()
        assert torch.equal(level.float(), interpolate(full, level.shape[2:], mode="nearest-exact"))
    for n, sample in enumerate(zip(batch["image"], batch["label"], strict=True)):
        image, label = _spatial(*sample, starts[n], affine["degrees"][n], affine["scale"][n], size)
        for (name, step), drawn in zip(STEPS, intensity, strict=True):
            for c in range(len(image) if drawn and drawn["on"][n] else 0):
                if "channels" not in drawn or drawn["channels"][n, c]:
                    image[c] = step(image[c], drawn[name][n, c].tolist())
        axes = (np.flatnonzero(flip["flags"][n]) + 1).tolist()
        error = (got["image"][n] - image.flip(axes)).abs()
        assert error.mean() < 1e-4 * (image.max() - image.min()), error.mean()
        assert error.max() < 2e-3 * (image.max() - image.min()), error.max()
        same = (got["label"][n] == label.flip(axes).clamp(min=0)).float().mean()
        assert same > 0.97, same
