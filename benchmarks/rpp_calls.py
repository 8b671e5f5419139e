"""RPP's calls: the flip, and normalize from one huge group to millions of tiny ones."""

import math
from collections.abc import Iterator

import torch

from rpp3d import Descriptor, rpp

from .flips import draw_flags
from .harness import Case, cycle, random_tensor

# The shape of a sample, and the axis mask.
GROUPS = {
    "one group": ((4, 128, 128, 128), 0b1111),
    "each channel": ((4, 128, 128, 128), 0b1110),
    "each channel, channels last": ((128, 128, 128, 4), 0b0111),
    "each row": ((4, 128, 128, 128), 0b1000),
    "each column": ((4, 128, 128, 128), 0b0010),
    "each voxel": ((4, 128, 128, 128), 0b0001),
}


def normalize_case(name: str, shape: tuple[int, ...], mask: int, device: str) -> Case:
    x = random_tensor(shape, torch.float32, device)
    y, desc, roi = torch.empty_like(x), Descriptor(shape, "float32"), (0, 0, 0, 0, *shape[1:])
    axes, shifts = [1 + axis for axis in range(4) if mask >> axis & 1], cycle([0.0, 1.0])

    def ours(shift: float) -> torch.Tensor:
        return rpp.normalize(x, desc, y, desc, mask, None, None, 3, 1.0, shift, roi)

    def peer() -> torch.Tensor:
        std, mean = torch.std_mean(x, axes, correction=0, keepdim=True)
        return (x - mean) / std

    return Case(
        f"rpp.normalize {'×'.join(map(str, shape))} f32, {name}",
        lambda: ours(shifts()),
        lambda: torch.testing.assert_close(ours(0), peer(), atol=1e-3, rtol=1e-3),
        8 * math.prod(shape),
        peers={"torch": peer},
    )


def flip_case(shape: tuple[int, ...], width: int, device: str) -> Case:
    x = random_tensor(shape, torch.float32, device)
    y, desc = torch.empty_like(x), Descriptor(shape, "float32", "NCDHW")
    roi, flags = (0, 0, 0, width, shape[3], shape[2]), cycle(draw_flags(shape[0]))

    def check() -> None:
        rpp.flip_voxel(x, desc, y, desc, 1, 0, 1, roi, "XYZWHD")
        assert torch.equal(y[..., :width], x[..., :width].flip(2, 4))

    return Case(
        f"rpp.flip_voxel {'×'.join(map(str, shape))} f32, ROI {width} wide",
        lambda: rpp.flip_voxel(x, desc, y, desc, *flags().T, roi, "XYZWHD"),
        check,
        8 * math.prod(shape[:-1]) * width,
    )


def cases(gpu: bool) -> Iterator[Case]:
    count, device = (8, "cuda") if gpu else (1, "cpu")
    yield flip_case((count, 4, 160, 192, 160), 155, device)
    yield flip_case((2, 1, 8, 8, 16), 8, device)
    for name, (shape, mask) in GROUPS.items():
        yield normalize_case(name, (count, *shape), mask, device)
