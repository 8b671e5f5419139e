"""The ops of cliffs.py. Parameters differ by sample, and each op has its twin in plain PyTorch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

import rpp3d
from rpp3d import transforms as T

from .harness import Call
from .nnunet_check import blur, low_resolution

Tensor = torch.Tensor
_CHECKED_SIDE = 160


class Trial(NamedTuple):
    x: Tensor
    call: Call
    # From the last plane of x and that of the result, both float32: what the latter should be.
    reference: Callable[[Tensor, Tensor], Tensor]
    wrong: float = 0  # the share of voxels that may differ
    replay: Call | None = None  # for a random call: one with the draw that the reference knows

    def checked(self, name: str) -> int:
        """Raises unless the result is right, and returns its size."""
        result = (self.replay or self.call)()
        got = result[-1, -1].float()
        expected = self.reference(self.x[-1, -1].float(), got)
        got = got[tuple(map(slice, expected.shape))]
        if not result.dtype.is_floating_point:
            tolerance = 0.51
        else:
            tolerance = (1e-3 if result.dtype == torch.float32 else 1e-2) * expected.abs().max()
        wrong = 1 - ((got - expected).abs() <= tolerance).sum().item() / got.numel()
        if wrong > self.wrong:
            raise AssertionError(f"{name} is wrong in {wrong:.2%} of the voxels")
        return result.numel()


def _uniform(x: Tensor, low: float, high: float, *shape: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(low, high, (len(x), *shape))


def _flip(x: Tensor) -> Trial:
    flags = _uniform(x, 0, 1, 3) < 0.5
    axes = np.flatnonzero(flags[-1]).tolist()
    return Trial(x, lambda: rpp3d.flip(x, flags), lambda v, _: v.flip(axes))


def _crop(x: Tensor) -> Trial:
    room = np.array(x.shape[2:]) // 16
    start, size = (_uniform(x, 0, 1, 3) * (room + 1)).astype(int), x.shape[2:] - room
    box = tuple(map(slice, start[-1], start[-1] + size))
    return Trial(x, lambda: rpp3d.crop(x, start, size), lambda v, _: v[box])


def _pad(x: Tensor) -> Trial:
    return Trial(
        x,
        lambda: rpp3d.pad(x, 2, 2, border="reflect"),
        lambda v, _: functional.pad(v[None], (2,) * 6, "reflect")[0],
    )


def _concat(x: Tensor) -> Trial:
    other = x.clone()
    return Trial(x, lambda: rpp3d.concat([other, x], "C"), lambda v, _: v)


def _permute(x: Tensor) -> Trial:
    return Trial(x, lambda: rpp3d.permute(x, "HWD"), lambda v, _: v.permute(1, 2, 0))


def _pool(x: Tensor) -> Trial:
    window = rpp3d.Window(2)
    return Trial(
        x, lambda: rpp3d.max_pool(x, window), lambda v, _: functional.max_pool3d(v[None], 2)[0]
    )


def _scale(x: Tensor) -> Trial:
    scale = _uniform(x, 0.5, 2, 1)
    return Trial(x, lambda: rpp3d.scale_shift(x, scale, 1), lambda v, _: v * scale[-1, 0] + 1)


def _normalize(x: Tensor) -> Trial:
    return Trial(x, lambda: rpp3d.normalize(x), lambda v, _: (v - v.mean()) / v.std(correction=0))


def _noise(x: Tensor) -> Trial:
    std = _uniform(x, 4, 8, 1)

    def reference(v: Tensor, got: Tensor) -> Tensor:
        return got if abs((got - v).std() / std[-1, 0] - 1) < 0.05 else v

    return Trial(x, lambda: rpp3d.gaussian_noise(x, std, seed=0), reference)


def _turn(x: Tensor, interpolation: str) -> Trial:
    """By up to 30° about each axis; slabs only within their plane, as their voxels are thick."""
    degrees = _uniform(x, -30, 30, 3) * [1, *[4 * x.shape[2] > x.shape[3]] * 2]
    linear = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    centre = (np.array(x.shape[2:]) - 1) / 2
    matrices = np.concatenate([linear, (centre - linear @ centre)[:, :, None]], axis=2)

    def reference(v: Tensor, _: Tensor) -> Tensor:
        axes = [torch.arange(min(n, _CHECKED_SIDE), device=v.device).double() for n in v.shape]
        points = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)
        matrix = points.new_tensor(matrices[-1])
        grid = (points @ matrix[:, :3].T + matrix[:, 3]) / points.new_tensor(centre) - 1
        mode = "bilinear" if interpolation == "linear" else "nearest"
        return functional.grid_sample(
            v[None, None], grid.flip(-1).float()[None], mode, align_corners=True
        )[0, 0]

    def call() -> Tensor:
        return rpp3d.warp_affine(x, matrices, interpolation=interpolation)

    return Trial(x, call, reference, 0.1 * (interpolation == "label"))


def cubes(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Cubes of 12 voxels, each with one label, in the shape and with the strides of x."""
    labels = torch.empty_strided(x.shape, x.stride(), dtype=dtype, device=x.device)
    d, h, w = (torch.arange(n, device=x.device).div(12).floor().to(dtype) for n in x.shape[2:])
    return labels.copy_((d[:, None, None] + h[:, None] * 2) % 32 + w * 3 % 32)


def _resize(x: Tensor) -> Trial:
    shape = [n * 7 // 8 for n in x.shape[2:]]
    return Trial(
        x,
        lambda: rpp3d.resize(x, shape),
        lambda v, _: functional.interpolate(v[None, None], shape, mode="trilinear")[0, 0],
    )


def _blur(x: Tensor) -> Trial:
    sigmas = _uniform(x, 0.95, 1.05, 3)

    def reference(v: Tensor, _: Tensor) -> Tensor:
        near = v[(slice(_CHECKED_SIDE + 3),) * 3]
        return blur(near, sigmas[-1])[(slice(_CHECKED_SIDE),) * 3]

    return Trial(x, lambda: rpp3d.gaussian_blur(x, sigmas), reference)


def _low_resolution(x: Tensor) -> Trial:
    return Trial(
        x, lambda: rpp3d.low_resolution(x, 0.75), lambda v, _: low_resolution(v, [0.75] * 3)
    )


def _pipeline(x: Tensor) -> Trial:
    """Mirrors, brightness and a clip."""
    pipe = rpp3d.Pipeline([T.RandomFlip("DHW"), T.Brightness((0.5, 2)), T.Clip(-2, 100)], seed=0)

    draw = pipe.draw(x)
    (_, flip), (_, brightness), _ = draw.steps

    def reference(v: Tensor, _: Tensor) -> Tensor:
        axes = np.flatnonzero(flip["flags"][-1]).tolist()
        return (v.flip(axes) * brightness["factor"][-1, -1]).clamp(-2, 100)

    return Trial(x, lambda: pipe(x), reference, replay=lambda: pipe.apply(draw, x))


OPS: dict[str, Callable[[Tensor], Trial]] = {
    "flip": _flip,
    "crop": _crop,
    "pad": _pad,
    "concat": _concat,
    "permute": _permute,
    "pool": _pool,
    "scale": _scale,
    "normalize": _normalize,
    "noise": _noise,
    "affine": lambda x: _turn(x, "linear"),
    "labels": lambda x: _turn(cubes(x, x.dtype), "label"),
    "resize": _resize,
    "blur": _blur,
    "low res.": _low_resolution,
    "pipeline": _pipeline,
}
