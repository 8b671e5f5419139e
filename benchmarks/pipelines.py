"""Whole pipelines: short ones of a few steps, and nnU-Net's recipe."""

import functools
from collections.abc import Iterator

import numpy as np
import torch
from scipy.interpolate import BSpline
from scipy.spatial.transform import Rotation
from torch.nn.functional import grid_sample

import rpp3d
from rpp3d import transforms as T

from . import nnunet_calls
from .harness import Case, random_tensor
from .nnunet_calls import LOADED, PATCH

SOURCE = 192


def torch_chain(x, factor, std, exponent):
    y = (x * factor + torch.randn_like(x) * std).clamp(-2, 2)
    low, high = y.amin((2, 3, 4), keepdim=True), y.amax((2, 3, 4), keepdim=True)
    return ((y - low) / (high - low)) ** exponent * (high - low) + low


def chain(gpu: bool) -> Case:
    count = 8 if gpu else 2
    x = random_tensor((count, 4, *[PATCH] * 3), torch.float32, "cuda" if gpu else "cpu")
    steps = [T.Brightness((0.75, 1.25)), T.GaussianNoise((0.05, 0.1)), T.Clip(-2, 2)]
    pipe = rpp3d.Pipeline([*steps, T.Gamma((0.7, 1.5))], seed=0)

    def column(values):
        return x.new_tensor(values).reshape(-1, 1, 1, 1, 1)

    draw = pipe.draw(x)
    scale, noise, _, gamma = (values for _, values in draw.steps)
    factor, std, exponent = map(column, (scale["factor"], noise["std"], gamma["exponent"]))

    def check() -> None:
        # Undoing the gamma leaves the noise, wherever the clip is out of its reach.
        noisy = ((pipe.apply(draw, x) + 2).clamp(min=0) / 4) ** (1 / exponent) * 4 - 2
        added = ((noisy - x * factor) / std)[x.abs() < 1]
        assert abs(added.mean()) < 0.01 and abs(added.std() - 1) < 0.01
        assert abs(noisy.max() - 2) < 1e-4

    peers = {"torch": lambda: torch_chain(x, factor, std, exponent)}
    if gpu:
        compiled = functools.cache(lambda: torch.compile(torch_chain))
        peers["torch.compile"] = lambda: compiled()(x, factor, std, exponent)
    name = f"scale, noise, clip and gamma in one pipeline, {count}×4×{PATCH}³ f32"
    target = ("× copy", 2.3 if gpu else None)
    return Case(name, lambda: pipe(x), check, 2 * x.nbytes, target, peers)


def noise(x: torch.Tensor) -> Case:
    pipe = rpp3d.Pipeline([T.GaussianNoise((0.05, 0.1))], seed=0)

    def check() -> None:
        draw = pipe.draw(x)
        std = (pipe.apply(draw, x) - x).std((2, 3, 4))
        torch.testing.assert_close(std, x.new_tensor(draw.steps[0][1]["std"]), atol=0, rtol=0.01)

    name = f"a pipeline of one noise step, {len(x)}×1×{PATCH}³ f32"
    return Case(name, lambda: pipe(x), check, 2 * x.nbytes, ("µs", 65))


def soft_clip(x, limit, xp=np):
    return limit * xp.tanh(x / limit)


def own_step(x: torch.Tensor) -> Case:
    pipe = rpp3d.Pipeline([T.Pointwise(soft_clip, limit=(1, 2))], seed=0)
    draw = pipe.draw(x)
    limit = x.new_tensor(draw.steps[0][1]["limit"]).reshape(-1, 1, 1, 1, 1)
    return Case(
        f"`Pointwise` of a · tanh(x / a), {len(x)}×1×{PATCH}³ f32",
        lambda: pipe(x),
        lambda: torch.testing.assert_close(pipe.apply(draw, x), soft_clip(x, limit, torch)),
        2 * x.nbytes,
        ("× copy", 1.3),
        {"torch": lambda: soft_clip(x, limit, torch)},
    )


def elastic(x: torch.Tensor, most: float) -> Case:
    pipe = rpp3d.Pipeline([T.RandomAffine((-30, 30), size=PATCH), T.RandomElastic(4)], seed=0)

    def check() -> None:
        draw = pipe.draw(x)
        degrees, points = draw.steps[0][1]["degrees"][-1], draw.steps[1][1]["points"][-1]
        cells = len(points) - 3
        basis = BSpline.design_matrix(np.linspace(0, cells, PATCH), np.arange(-3, cells + 4), 3)
        moved = np.einsum("da,hb,wc,abck->dhwk", *[basis.toarray()] * 3, points, optimize=True)
        index = np.moveaxis(np.indices([PATCH] * 3), 0, -1) + moved - (PATCH - 1) / 2
        turn = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
        grid = x.new_tensor(index @ turn.T * 2 / SOURCE).flip(-1)
        expected = grid_sample(x[-1:], grid[None], align_corners=False)
        torch.testing.assert_close(pipe.apply(draw, x)[-1:], expected, atol=2e-3, rtol=0)

    name = f"affine ±30° and elastic, {len(x)}×{x.shape[1]}×{SOURCE}³ f32 to {PATCH}³"
    return Case(name, lambda: pipe(x), check, 2 * pipe(x).nbytes, ("µs", most))


def bias_field(x: torch.Tensor) -> Case:
    pipe = rpp3d.Pipeline([T.RandomCrop(PATCH), T.BiasField()], seed=0)

    def check() -> None:
        draw = pipe.draw(x)
        box = [slice(start, start + PATCH) for start in draw.steps[0][1]["start"][-1]]
        field = (pipe.apply(draw, x)[-1] / x[-1, :, *box]).log().double()
        # The fourth differences of a cubic vanish, and its second ones do not.
        coarse = field[:, ::16, ::16, ::16]
        assert max(coarse.diff(4, axis).abs().max() for axis in (1, 2, 3)) < 1e-4
        assert min(coarse.diff(2, axis).abs().max() for axis in (1, 2, 3)) > 1e-3

    name = f"crop and `BiasField`, {len(x)}×{x.shape[1]}×{SOURCE}³ f32 to {PATCH}³"
    return Case(name, lambda: pipe(x), check, 2 * pipe(x).nbytes, ("× copy", 1.5))


def search(device: str, classes: int) -> Case:
    label = nnunet_calls.loaded_batch(2, device, classes + 1)["label"]
    pipe = rpp3d.Pipeline([T.RandomCrop(1, foreground=1)], seed=0)

    def check() -> None:
        assert all(pipe({"label": label})["label"].all() for _ in range(20))

    name = f"search for foreground, {classes} classes, 2×{LOADED}³ i16"
    if label.is_cuda:
        return Case(name, lambda: pipe({"label": label}), check, 2 * label.nbytes)

    def by_numpy() -> list:
        return [np.argwhere(own == np.unique(own)[-1])[0] for own in label.numpy()]

    target, peers = ("× faster than NumPy", 5), {"NumPy": by_numpy}
    return Case(name, lambda: pipe({"label": label}), check, 2 * label.nbytes, target, peers)


def cases(gpu: bool) -> Iterator[Case]:
    yield from nnunet_calls.gpu_cases() if gpu else nnunet_calls.cpu_cases()
    yield from (search("cuda" if gpu else "cpu", classes) for classes in (2, 100))
    yield chain(gpu)
    if gpu:
        x = random_tensor((8, 1, *[PATCH] * 3), torch.float32, "cuda")
        yield noise(x)
        yield own_step(x)
        x = random_tensor((8, 4, *[SOURCE] * 3), torch.float32, "cuda")
        yield elastic(x.flatten(0, 1)[:, None], 720)
        yield elastic(x, 620)
        yield bias_field(x)
