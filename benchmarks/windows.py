"""Pooling, patches and stitching."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import functional

import rpp3d

from .harness import Case, cycle, random_tensor

HALVE, OVERLAP = rpp3d.Window(2), rpp3d.Window(3, 2, 1)


def pool_case(
    name: str, x: torch.Tensor, window: rpp3d.Window, layout: str, target: tuple[str, float] | None
) -> Case:
    """The peer gets NDHWC data as channels_last_3d."""
    pool, peer = getattr(rpp3d, name), getattr(functional, f"{name}3d")
    label = f"{name} {window.size[0]}³ by {window.stride[0]}, {layout} {describe(x)}"
    channel_axis = 1 if layout == "NCDHW" else -1
    given = x.movedim(1, channel_axis).contiguous()
    x = given.movedim(channel_axis, 1)

    def ours() -> torch.Tensor:
        return pool(given, window, layout=layout)

    def with_torch() -> torch.Tensor:
        return peer(x, window.size, window.stride, window.padding)

    def check() -> None:
        torch.testing.assert_close(ours().movedim(channel_axis, 1), with_torch())

    return Case(label, ours, check, x.nbytes + ours().nbytes, target, {"torch": with_torch})


def describe(x: torch.Tensor) -> str:
    return f"{len(x)}×{x.shape[1]}×{x.shape[2]}³ f32"


def patch_cases(device: str, side: int) -> Iterator[Case]:
    shape = (side * 15 // 8,) * 3
    x = random_tensor((4, *shape), torch.float32, device)
    starts = rpp3d.Window(side, side // 2).starts(shape)
    groups = [starts[first : first + 3] for first in range(0, len(starts), 3)]
    group = cycle(groups)
    patches = rpp3d.extract_patches(x, groups[0], side)

    def boxes(volume: torch.Tensor, rows: np.ndarray) -> list[torch.Tensor]:
        return [volume[:, *map(slice, start, start + side)] for start in rows]

    def check_patches() -> None:
        got = rpp3d.extract_patches(x, groups[-1], side)
        assert torch.equal(got, torch.stack(boxes(x, groups[-1])))

    yield Case(
        f"extract_patches {describe(patches)}",
        lambda: rpp3d.extract_patches(x, group(), side),
        check_patches,
        2 * patches.nbytes,
        peers={"torch": lambda: torch.stack(boxes(x, group()))},
    )

    stitcher = rpp3d.Stitcher(shape, side, blend="gaussian")
    total, weights = torch.zeros_like(x), torch.zeros_like(x[:1])
    weight = torch.rand_like(patches[0, :1])

    def check_round_trip() -> None:
        for rows in groups:
            stitcher.add(rpp3d.extract_patches(x, rows, side), rows)
        assert torch.equal(stitcher.result(), x)

    def with_torch() -> None:
        rows = group()
        for patch, part, sums in zip(
            patches, boxes(total, rows), boxes(weights, rows), strict=True
        ):
            part.addcmul_(patch, weight)
            sums.add_(weight)

    yield Case(
        f"Stitcher.add, Gaussian, {describe(patches)}",
        lambda: stitcher.add(patches, group()),
        check_round_trip,
        3 * patches.nbytes + 2 * len(patches) * weight.nbytes,
        peers={"torch": with_torch},
    )


def cases(gpu: bool, side: int = 128) -> Iterator[Case]:
    device = "cuda" if gpu else "cpu"
    x = random_tensor((8 if gpu else 2, 4, side, side, side), torch.float32, device)
    for name in ("max_pool", "avg_pool"):
        yield pool_case(name, x, HALVE, "NCDHW", ("of copy", 0.85) if gpu else None)
        yield pool_case(name, x, HALVE, "NDHWC", None)
        yield pool_case(name, x, OVERLAP, "NCDHW", None)
    yield pool_case("max_pool", x, OVERLAP, "NDHWC", None)
    yield from patch_cases(device, side)
