"""RPP's calls: the flip, those on two tensors, and normalize from one group to millions."""

import math
from collections.abc import Iterator

import numpy as np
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
VOLUME, CHANNELS_LAST = (4, 128, 128, 128), (128, 128, 256, 3)
# The operation, the dtype, and the shape of a sample in each source.
PAIRS = {
    "like shapes": ("add", "float32", VOLUME, VOLUME),
    "like shapes, saturated": ("add", "uint8", VOLUME, VOLUME),
    "one mask for all channels": ("multiply", "float32", VOLUME, (1, *VOLUME[1:])),
    "a value for each channel": ("subtract", "uint8", VOLUME, (4, 1, 1, 1)),
    "a value for each channel, channels last": ("multiply", "float16", CHANNELS_LAST, (3,)),
    "to float32": ("divide", "uint8", VOLUME, VOLUME),
}
TORCH_NAMES = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"}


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


def pair_case(name: str, count: int, device: str) -> Case:
    operation, dtype, *samples = PAIRS[name]
    count *= 4 // getattr(torch, dtype).itemsize  # as many bytes for every dtype
    a, b = (random_tensor((count, *shape), getattr(torch, dtype), device) for shape in samples)
    if dtype == "uint8":
        a, b = 2 * a, b + 1  # sums and differences saturate, and no divisor is 0
    y = torch.empty_like(a, dtype=torch.float32 if operation == "divide" else a.dtype)
    first, second, result = (Descriptor(t.shape, t.dtype) for t in (a, b, y))
    rois = [np.array((0,) * len(shape) + shape) for shape in samples]
    call, peer = getattr(rpp, f"tensor_{operation}_tensor"), getattr(torch, TORCH_NAMES[operation])
    other = b.reshape(count, *[1] * (a.ndim - b.ndim), *samples[1])

    def ours() -> torch.Tensor:
        return call(a, b, first, second, y, result, True, *rois)

    def check() -> None:
        for got, one, two in zip(ours(), a, other, strict=True):
            exact = peer(one.float(), two.float())
            expected = exact if y.is_floating_point() else exact.clamp(0, 255)
            torch.testing.assert_close(got, expected.to(y.dtype))

    return Case(
        f"rpp.tensor_{operation}_tensor {'×'.join(map(str, a.shape))} {dtype}, {name}",
        ours,
        check,
        a.nbytes + b.nbytes + y.nbytes,
        ("of copy", 0.9) if device == "cuda" else None,
        # PyTorch's integers wrap around, so there it computes something else.
        {"torch": lambda: peer(a, other, out=y)} if y.is_floating_point() else {},
    )


def cases(gpu: bool) -> Iterator[Case]:
    count, device = (8, "cuda") if gpu else (1, "cpu")
    yield flip_case((count, 4, 160, 192, 160), 155, device)
    yield flip_case((2, 1, 8, 8, 16), 8, device)
    for name in PAIRS:
        yield pair_case(name, count, device)
    for name, (shape, mask) in GROUPS.items():
        yield normalize_case(name, (count, *shape), mask, device)
