"""nnU-Net's recipe in plain PyTorch, to check what is timed."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn.functional import grid_sample, interpolate, pad

import rpp3d


def _spatial(image, label, degrees, scale, size):
    if not degrees.any() and (scale == 1).all():
        box = (
            ...,
            *(slice(n // 2 - size // 2, n // 2 - size // 2 + size) for n in image.shape[1:]),
        )
        return image[box].clone(), label[box]
    matrix = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * scale
    axis = torch.arange(size, dtype=torch.float64, device=image.device) - (size - 1) / 2
    points = torch.stack(torch.meshgrid(axis, axis, axis, indexing="ij"), -1)
    points = points @ axis.new_tensor(matrix.T / np.array(image.shape[1:]) * 2)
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
    affine, noise, *intensity, flip, _ = (values for _, values in draw.steps)
    if noise:
        noise["std"] = noise["std"] * 0
    got = pipe.apply(draw, batch)
    for n, sample in enumerate(zip(batch["image"], batch["label"], strict=True)):
        image, label = _spatial(*sample, affine["degrees"][n], affine["scale"][n], size)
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
