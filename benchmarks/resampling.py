"""Affine warps and resizing."""

import importlib
import importlib.util
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch.nn import functional

import rpp3d

from .harness import Call, Case, cycle, random_tensor


def turns(count: int, source: int, side: int, seed: int) -> np.ndarray:
    """Rotations of up to 30° about each axis, through the centres."""
    angles = np.random.default_rng(seed).uniform(-30, 30, (count, 3))
    linear = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    shift = (source - 1) / 2 - linear.sum(axis=2, keepdims=True) * (side - 1) / 2
    return np.concatenate([linear, shift], axis=2)


def with_torch(x: torch.Tensor, matrices: np.ndarray, side: int, mode: str) -> torch.Tensor:
    """For `turns`, which have no shift in torch's coordinates."""
    theta = np.zeros_like(matrices, np.float32)
    theta[:, :, :3] = matrices[:, ::-1, 2::-1] * side / x.shape[-1]
    size = [*x.shape[:2], side, side, side]
    grid = functional.affine_grid(torch.from_numpy(theta).to(x.device), size, align_corners=False)
    return functional.grid_sample(x, grid, mode, align_corners=False)


def by_plane(module: Any, x: Any, matrices: Any, side: int) -> None:
    for sample, matrix in zip(x, matrices, strict=True):
        for plane in sample:
            options = {"output_shape": (side,) * 3, "order": 1, "mode": "grid-constant"}
            module.affine_transform(plane, matrix, **options)


def affine_case(x: torch.Tensor, side: int, layout: str) -> Case:
    draws = [turns(len(x), x.shape[-1], side, seed) for seed in range(8)]
    draw, axis = cycle(draws), 1 if layout == "NCDHW" else -1
    given = x.movedim(1, axis).contiguous()

    def ours(matrices: Any = None) -> torch.Tensor:
        matrices = draw() if matrices is None else matrices
        return rpp3d.warp_affine(given, matrices, side, layout=layout)

    def check() -> None:
        expected = with_torch(x, draws[0], side, "bilinear")
        torch.testing.assert_close(ours(draws[0]).movedim(axis, 1), expected, atol=2e-3, rtol=0)

    peers: dict[str, Call] = {"torch": lambda: with_torch(x, draw(), side, "bilinear")}
    target = None
    if layout == "NCDHW" and not x.is_cuda:
        peers["SciPy"] = lambda: by_plane(ndimage, x.numpy(), draw(), side)
        target = ("× faster than SciPy", 6.0)
    elif layout == "NCDHW":
        target = ("× copy", 2.4)
        if importlib.util.find_spec("cupy"):
            cupy, cupyx = map(importlib.import_module, ("cupy", "cupyx.scipy.ndimage"))
            array, on_device = cupy.from_dlpack(x), cycle(map(cupy.asarray, draws))
            peers["cupyx"] = lambda: by_plane(cupyx, array, on_device(), side)
    name = f"affine ±30°, {layout} {describe(x)} to {side}³"
    return Case(name, ours, check, 2 * ours().nbytes, target, peers)


def label_case(x: torch.Tensor, side: int, labels: int) -> Case:
    """Cubes of 12 voxels, each with one label."""
    count, source = len(x), x.shape[-1]
    coarse = torch.randint(labels, (count, 1, *[-(-source // 12)] * 3), device=x.device)
    y = functional.interpolate(coarse.float(), source).to(torch.uint8)
    draws = [turns(count, source, side, seed) for seed in range(8)]
    draw = cycle(draws)

    def check() -> None:
        got = rpp3d.warp_affine(y, draws[0], side, interpolation="label")
        assert (got == with_torch(y.float(), draws[0], side, "nearest")).float().mean() > 0.95

    def ours() -> torch.Tensor:
        return rpp3d.warp_affine(y, draw(), side, interpolation="label")

    name = f"affine ±30°, {labels} labels, {count}×{source}³ u8 to {side}³"
    return Case(name, ours, check, 2 * ours().nbytes)


def whole_case(x: torch.Tensor, side: int) -> Case:
    maps = [np.array([[1, 0, 0, n], [0, 1, 0, n], [0, 0, -1, side - 1 + n]]) for n in range(3)]
    draw = cycle(maps)

    def check() -> None:
        assert rpp3d.warp_affine(x, maps[0], side).equal(x[..., :side, :side, :side].flip(-1))

    def ours() -> torch.Tensor:
        return rpp3d.warp_affine(x, draw(), side)

    return Case(f"affine crop and flip, {describe(x)} to {side}³", ours, check, 2 * ours().nbytes)


def resize_case(x: torch.Tensor, side: int) -> Case:
    def ours() -> torch.Tensor:
        return rpp3d.resize(x, side)

    def peer() -> torch.Tensor:
        return functional.interpolate(x, side, mode="trilinear")

    def check() -> None:
        torch.testing.assert_close(ours(), peer(), atol=1e-3, rtol=0)

    name = f"resize {describe(x)} to {side}³"
    return Case(name, ours, check, x.nbytes + ours().nbytes, peers={"torch": peer})


def argmax_case(logits: torch.Tensor, shape: tuple[int, int, int]) -> Case:
    """The logits are noise, which is the worst case: classes meet at nearly every voxel."""

    def ours() -> torch.Tensor:
        return rpp3d.resize(logits, shape, argmax=True)

    def peer() -> torch.Tensor:
        return functional.interpolate(logits, shape, mode="trilinear").argmax(1, keepdim=True)

    def check() -> None:
        assert (ours() != peer()).float().mean() < 1e-4

    old, new = ("×".join(map(str, sizes)) for sizes in (logits.shape[1:], shape))
    moved, target = logits.nbytes + ours().nbytes, ("× faster than torch", 3.0)
    return Case(
        f"logits {old} f32 to classes at {new}", ours, check, moved, target, {"torch": peer}
    )


def describe(x: torch.Tensor) -> str:
    return f"{len(x)}×{x.shape[1]}×{x.shape[2]}³ f32"


def cases(gpu: bool, source: int = 192, side: int = 128) -> Iterator[Case]:
    shape = (8 if gpu else 1, 4, source, source, source)
    x = random_tensor(shape, torch.float32, "cuda" if gpu else "cpu")
    for layout in ("NCDHW", "NDHWC"):
        yield affine_case(x, side, layout)
    for labels in (2, 100):
        yield label_case(x, side, labels)
    yield whole_case(x, side)
    yield resize_case(x, side)
    size, shape = ((150, 130, 130), (300, 512, 512)) if gpu else ((24, 65, 65), (48, 256, 256))
    yield argmax_case(random_tensor((1, 26, *size), torch.float32, x.device.type), shape)
