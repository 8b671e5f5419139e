"""Crop, pad, select and concat. Each is held against a copy that moves as many bytes."""

from collections.abc import Iterator

import numpy as np
import torch

import rpp3d

from .harness import Call, Case, cycle, random_tensor


def compared(name: str, ours, theirs, draws: list, read: int | None, floor: float | None) -> Case:
    """`ours` and `theirs` take one of `draws`. `read` is bytes; None is as many as are written."""
    draw: Call = cycle(draws)

    def check() -> None:
        for value in draws[:2]:
            assert torch.equal(ours(value), theirs(value))

    written = theirs(draws[0]).nbytes
    moved = written + (written if read is None else read)
    target = ("of copy", floor) if floor else None
    peers = {"torch": lambda: theirs(draw())}
    return Case(name, lambda: ours(draw()), check, moved, target, peers)


def cases(gpu: bool, side: int = 128) -> Iterator[Case]:
    count, rng = 8 if gpu else 2, np.random.default_rng(0)
    floor = 0.85 if gpu else None

    def tensor(*shape: int) -> torch.Tensor:
        return random_tensor((count, *shape), torch.float32, "cuda" if gpu else "cpu")

    x = tensor(4, side, side, side)
    yield compared(
        f"pad 8 by reflection, {count}×4×{side}³ f32",
        lambda width: rpp3d.pad(x, width, width, border="reflect"),
        lambda width: torch.nn.functional.pad(x, (width,) * 6, "reflect"),
        [8],
        x.nbytes,
        0.80 if gpu else None,
    )

    pair = [x, tensor(4, side, side, side)]
    for axis, number in (("C", 1), ("W", 4)):
        yield compared(
            f"concat along {axis}, two of {count}×4×{side}³ f32",
            lambda parts, axis=axis: rpp3d.concat(parts, axis),
            lambda parts, number=number: torch.cat(parts, number),
            [pair, pair[::-1]],
            None,
            floor,
        )

    large = side * 3 // 2
    whole = tensor(4, large, large, large)
    yield compared(
        f"crop {side}³ from {count}×4×{large}³ f32, starts differ by sample",
        lambda starts: rpp3d.crop(whole, starts, side),
        lambda starts: torch.stack(
            [s[:, *map(slice, at, at + side)] for s, at in zip(whole, starts, strict=True)]
        ),
        list(rng.integers(0, large - side + 1, (1024, count, 3))),
        None,
        floor,
    )

    for axis, number in (("C", 0), ("H", 2), ("W", 3)):
        shape = [4, *[2 * side] * 3]
        if axis != "C":
            shape[0], shape[number] = side, 4
        source = tensor(*shape)
        yield compared(
            f"select along {axis} of {'×'.join(map(str, source.shape))} f32, an index a sample",
            lambda index, x=source, axis=axis: rpp3d.select(x, axis, index),
            lambda index, x=source, number=number: torch.stack(
                [s.select(number, int(i)) for s, i in zip(x, index, strict=True)]
            ),
            list(rng.integers(-4, 4, (1024, count))),
            None,
            None if axis == "W" else floor,
        )
