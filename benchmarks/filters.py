"""Gaussian blur and low resolution."""

import importlib.util
from collections.abc import Iterator

import numpy as np
import scipy.ndimage
import torch
from torch.nn import functional

import rpp3d

from .harness import Call, Case, cycle, random_tensor


def conv3d_blur(x: torch.Tensor, sigma: float) -> Call:
    radius, channels = int(3 * sigma + 0.5), x.shape[1]
    taps = torch.exp(-0.5 * (torch.arange(-radius, radius + 1, device=x.device) / sigma) ** 2)
    taps /= taps.sum()
    shapes = ((-1, 1, 1), (1, -1, 1), (1, 1, -1))
    weights = [taps.view(shape).repeat(channels, 1, 1, 1, 1) for shape in shapes]

    def blur() -> torch.Tensor:
        y = functional.pad(x, (radius,) * 6, mode="reflect")
        for weight in weights:
            y = functional.conv3d(y, weight, groups=channels)
        return y

    return blur


def torch_low_resolution(x: torch.Tensor, scale: float) -> torch.Tensor:
    small = functional.interpolate(x, [round(n * scale) for n in x.shape[2:]], mode="nearest-exact")
    return functional.interpolate(small, x.shape[2:], mode="trilinear")


def blur_case(x: torch.Tensor, sigma: float, note: str, target: tuple[str, float] | None) -> Case:
    out = None if x.is_cuda else torch.zeros_like(x)
    sigmas = cycle(np.random.default_rng(0).uniform(0.97, 1.03, (256, *x.shape[:2], 3)) * sigma)
    options = {"sigma": (0, 0, sigma, sigma, sigma), "truncate": 3.0, "mode": "mirror"}
    peers = {"conv3d": conv3d_blur(x, sigma)}
    if not x.is_cuda:
        peers["SciPy"] = lambda: scipy.ndimage.gaussian_filter(x.numpy(), **options)
    elif importlib.util.find_spec("cupy"):
        import cupy
        from cupyx.scipy.ndimage import gaussian_filter

        array = cupy.from_dlpack(x)
        peers["cupyx"] = lambda: gaussian_filter(array, **options)

    def check() -> None:
        expected = scipy.ndimage.gaussian_filter(x[-1:, -1:].cpu().numpy(), **options)
        got = rpp3d.gaussian_blur(x, sigma)[-1:, -1:].cpu().numpy()
        np.testing.assert_allclose(got, expected, atol=1e-5)

    name = f"blur σ = {sigma}{note}, {len(x)}×4×{x.shape[-1]}³ f32"
    return Case(
        name, lambda: rpp3d.gaussian_blur(x, sigmas(), out=out), check, 2 * x.nbytes, target, peers
    )


def cases(gpu: bool, side: int = 128) -> Iterator[Case]:
    x = random_tensor(
        (8 if gpu else 1, 4, side, side, side), torch.float32, "cuda" if gpu else "cpu"
    )
    yield blur_case(x, 1, "", ("× copy", 2.5) if gpu else ("× faster than SciPy", 6))
    yield blur_case(x, 2, "", None)
    yield blur_case(x, 4, "", None)
    yield blur_case(x.contiguous(memory_format=torch.channels_last_3d), 1, ", channels last", None)

    out = None if gpu else torch.zeros_like(x)
    scales = cycle(np.random.default_rng(0).uniform(0.5, 1, (256, len(x), 4, 1)).repeat(3, -1))

    def check() -> None:
        expected = torch_low_resolution(x[-1:].cpu(), 0.75)
        got = rpp3d.low_resolution(x, 0.75)[-1:].cpu()
        torch.testing.assert_close(got, expected, atol=2e-4, rtol=0)

    yield Case(
        f"low_resolution, {len(x)}×4×{side}³ f32",
        lambda: rpp3d.low_resolution(x, scales(), out=out),
        check,
        2 * x.nbytes,
        ("× copy", 2) if gpu else None,
        {"torch": lambda: torch_low_resolution(x, 0.75)},
    )
