"""Layout conversion, permutation and quarter turns."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

import rpp3d

from .harness import Case, cycle, random_tensor

F32, F16, U8 = torch.float32, torch.float16, torch.uint8
Op = Callable[..., torch.Tensor]
DENSE = torch.contiguous_format


def case(name: str, x: torch.Tensor, ours: Op, peer: Op, floor: float | None = None) -> Case:
    """On the CPU both write into a result that exists, as the copy does."""
    expected = peer(x).clone(memory_format=DENSE)
    out = None if x.is_cuda else torch.zeros_like(expected)

    def check() -> None:
        assert torch.equal(ours(x, out=out), expected)

    def with_torch() -> torch.Tensor:
        return peer(x).contiguous() if out is None else out.copy_(peer(x))

    target = ("of copy", floor) if floor and x.is_cuda else None
    moved = x.nbytes + expected.nbytes
    return Case(name, lambda: ours(x, out=out), check, moved, target, {"torch": with_torch})


def converter(to: str, **options: object) -> Op:
    return lambda x, out: rpp3d.convert_layout(x, to, out=out, **options)


def turns_case(x: torch.Tensor, size: str) -> Case:
    turns = cycle(np.random.default_rng(0).integers(0, 4, (1024, len(x))))
    out = None if x.is_cuda else torch.zeros_like(x)

    def by_sample(k: np.ndarray) -> torch.Tensor:
        return torch.stack([s.rot90(n, (2, 3)) for s, n in zip(x, k.tolist(), strict=True)])

    def check() -> None:
        k = turns()
        assert torch.equal(rpp3d.rot90(x, k, out=out), by_sample(k))

    name, peers = f"rot90 {size}, k differs by sample", {"torch": lambda: by_sample(turns())}
    return Case(name, lambda: rpp3d.rot90(x, turns(), out=out), check, 2 * x.nbytes, None, peers)


def cases(gpu: bool, side: int = 128) -> Iterator[Case]:
    count, device = (8, "cuda") if gpu else (2, "cpu")
    to_last, to_first = converter("NDHWC"), converter("NCDHW", layout="NDHWC")
    for channels, dtype, label in (
        (4, F32, "f32"),
        (3, F32, "f32"),
        (5, F32, "f32"),
        (4, F16, "f16"),
        (3, U8, "u8"),
    ):
        x = random_tensor((count, channels, side, side, side), dtype, device)
        size, main = f"{count}×{channels}×{side}³ {label}", (channels, dtype) == (4, F32)
        yield case(f"NCDHW to NDHWC {size}", x, to_last, lambda x: x.movedim(1, -1), 0.88 * main)
        last = x.movedim(1, -1).contiguous()
        yield case(
            f"NDHWC to NCDHW {size}", last, to_first, lambda x: x.movedim(-1, 1), 0.88 * main
        )
        if main or dtype != F32:
            yield case(f"swap D and W {size}", x, swap, lambda x: x.transpose(2, 4), 0.80 * main)
        if main:
            yield turns_case(x, size)
            yield case(
                f"NCDHW to NC4DHW4 f16 {size}",
                x,
                converter("NC4DHW4", dtype=F16),
                lambda x: x.movedim(1, -1)[:, None].to(F16, memory_format=DENSE),
            )
    x = random_tensor((count, 4, side, side, side + 27), F32, device)
    name = f"swap D and W {count}×4×{side}²×{side + 27} f32"
    yield case(name, x, swap, lambda x: x.transpose(2, 4))


def swap(x: torch.Tensor, out: torch.Tensor | None) -> torch.Tensor:
    return rpp3d.permute(x, "WHD", out=out)
