"""The flip."""

import importlib.util
from collections.abc import Iterator

import numpy as np
import torch

import rpp3d

from .harness import Case, cycle, random_tensor

F32, F16, U8 = torch.float32, torch.float16, torch.uint8
GPU = [
    ("8×4×128³ f32", (8, 4, 128, 128, 128), F32, ("of copy", 0.92)),
    ("8×4×128³ f16", (8, 4, 128, 128, 128), F16, ("of copy", 0.92)),
    ("16×4×128³ u8", (16, 4, 128, 128, 128), U8, ("of copy", 0.92)),
    ("8×4×160×192×155 f32", (8, 4, 160, 192, 155), F32, ("of copy", 0.90)),
    ("16×4×160×192×155 u8", (16, 4, 160, 192, 155), U8, ("of copy", 0.80)),
    ("NDHWC 8×128³×3 f32", (8, 128, 128, 128, 3), F32, ("of copy", 0.90)),
    ("NDHWC 16×128³×3 u8", (16, 128, 128, 128, 3), U8, ("of copy", 0.75)),
    ("256×1×32³ f32", (256, 1, 32, 32, 32), F32, ("µs", 60)),
]
CPU = [
    ("2×4×128³ f32", (2, 4, 128, 128, 128), F32, ("of copy", 0.85)),
    ("4×4×160×192×155 u8", (4, 4, 160, 192, 155), U8, ("of copy", 0.75)),
    ("NDHWC 2×128³×3 f32", (2, 128, 128, 128, 3), F32, ("of copy", 0.75)),
    ("NDHWC 8×128³×3 u8", (8, 128, 128, 128, 3), U8, ("of copy", 0.60)),
]


def draw_flags(count: int) -> np.ndarray:
    return np.random.default_rng(0).random((1024, count, 3)) < 0.5


def by_sample(x: torch.Tensor, flags: np.ndarray, first: int) -> torch.Tensor:
    axes = [(first + np.flatnonzero(row)).tolist() for row in flags]
    return torch.stack([sample.flip(dims) for sample, dims in zip(x, axes, strict=True)])


def flip_case(
    name: str, shape: tuple[int, ...], dtype: torch.dtype, target: tuple[str, float], gpu: bool
) -> Case:
    layout, first = ("NDHWC", 0) if "NDHWC" in name else ("NCDHW", 1)
    tensor = random_tensor(shape, dtype, "cuda" if gpu else "cpu")
    x = tensor if gpu else tensor.numpy().copy()
    out = None if gpu else np.zeros_like(x)
    flags, all_axes = cycle(draw_flags(len(x))), tuple(range(first + 1, first + 4))

    def check() -> None:
        for row in (flags(), flags()):
            got = torch.as_tensor(rpp3d.flip(x, row, layout=layout, out=out))
            assert torch.equal(got, by_sample(tensor, row, first))

    def with_numpy() -> None:
        for n, row in enumerate(flags()):
            out[n] = np.flip(x[n], tuple(first + np.flatnonzero(row)))

    peers = {
        "per_sample": lambda: rpp3d.flip(x, flags(), layout=layout, out=out, launch="per_sample"),
        "torch.flip¹": lambda: tensor.flip(all_axes),
        "torch by sample": lambda: by_sample(tensor, flags(), first),
    }
    if not gpu:
        peers["NumPy"] = with_numpy
    elif importlib.util.find_spec("cupy"):
        import cupy

        array = cupy.from_dlpack(tensor)
        peers["CuPy¹"] = lambda: cupy.ascontiguousarray(cupy.flip(array, all_axes))
    return Case(
        f"flip {name}",
        lambda: rpp3d.flip(x, flags(), layout=layout, out=out),
        check,
        2 * x.nbytes,
        target,
        peers,
    )


def roi_case() -> Case:
    x = random_tensor((8, 4, 192, 192, 192), F32, "cuda")
    flags = cycle(draw_flags(8))
    starts = cycle(np.random.default_rng(1).integers(0, 32, (1024, 8, 3)) * 2 + 1)

    def check() -> None:
        row, start = flags(), starts()
        boxes = [x[n, :, *map(slice, start[n], start[n] + 128)] for n in range(8)]
        got = rpp3d.flip(x, row, roi=rpp3d.ROI(start, 128))
        assert torch.equal(got, by_sample(torch.stack(boxes), row, 1))

    def ours(launch: str = "batch") -> torch.Tensor:
        return rpp3d.flip(x, flags(), roi=rpp3d.ROI(starts(), (128, 128, 128)), launch=launch)

    name = "flip 128³ ROIs at odd offsets in 8×4×192³ f32"
    peers = {"per_sample": lambda: ours("per_sample")}
    return Case(name, ours, check, 2 * 8 * 4 * 128**3 * 4, ("of copy", 0.80), peers)


def tiny_case() -> Case:
    x = random_tensor((1, 1, 8, 8, 8), F32, "cuda")

    def check() -> None:
        assert torch.equal(rpp3d.flip(x, "W"), x.flip(4))

    peers = {"torch.flip": lambda: torch.flip(x, (4,))}
    name = "flip 8³ f32: the cost of a call"
    return Case(name, lambda: rpp3d.flip(x, "W"), check, 2 * x.nbytes, ("× torch.flip", 2.5), peers)


def cases(gpu: bool) -> Iterator[Case]:
    for row in GPU if gpu else CPU:
        yield flip_case(*row, gpu)
    if gpu:
        yield roi_case()
        yield tiny_case()
