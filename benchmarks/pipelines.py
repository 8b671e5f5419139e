"""Whole pipelines: a fused chain of intensity steps, and nnU-Net's recipe."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator

import torch

import rpp3d
from rpp3d import presets
from rpp3d import transforms as T

from . import nnunet_check, nnunet_peers
from .harness import Call, Case, random_tensor

LOADED, PATCH, CLASSES, BLOCK = 205, 128, 62, 16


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


def every_step_on(pipe: rpp3d.Pipeline) -> rpp3d.Pipeline:
    """On every channel too. The mirrors still vary."""

    def certain(step):
        names = {"p", "p_channel", "p_rotate", "p_scale"} & {
            field.name for field in dataclasses.fields(step)
        }
        return dataclasses.replace(step, **dict.fromkeys(names, 1))

    steps = [step if isinstance(step, T.RandomFlip) else certain(step) for step in pipe.steps]
    return rpp3d.Pipeline(steps, seed=0)


def loaded_batch(count: int, device: str) -> dict[str, torch.Tensor]:
    label = torch.randint(CLASSES, (count, 1, *[LOADED // BLOCK + 1] * 3), device=device).short()
    for axis in (2, 3, 4):
        label = label.repeat_interleave(BLOCK, axis).narrow(axis, 0, LOADED)
    image = random_tensor((count, 4, *[LOADED] * 3), torch.float32, device)
    return {"image": image, "label": label.contiguous()}


def nnunet(gpu: bool) -> Iterator[Case]:
    count, device = (2, "cuda") if gpu else (1, "cpu")
    batch = loaded_batch(count, device)
    moved = 2 * count * PATCH**3 * (4 * 4 + 2)
    shapes = f"{count}×4×{LOADED}³ to {PATCH}³ with labels"

    def case(name: str, pipe: rpp3d.Pipeline, with_ids: bool = False, **more) -> Case:
        epochs = itertools.count()

        def ours() -> None:
            pipe(batch, ids=[0, 1], epoch=next(epochs)) if with_ids else pipe(batch)

        def check() -> None:
            for _ in range(4):
                nnunet_check.check(pipe, batch, PATCH)
            for _ in range(200 if gpu else 50):  # a rare step's kernels are built on first use
                pipe(batch)

        return Case(name, ours, check, moved, mean_of=200, **more)

    def peer(make: Callable[..., nnunet_peers.Recipe], *arguments) -> Call:
        recipe = functools.cache(lambda: make(PATCH, *arguments))
        return lambda: list(map(recipe(), batch["image"], batch["label"]))

    usual = presets.nnunet(PATCH, crop="center", seed=0)
    if not gpu:
        yield case(
            f"nnU-Net recipe, {shapes}, mean",
            usual,
            target=("× copy", None),
            peers={
                "batchgeneratorsv2": peer(nnunet_peers.batchgenerators, 20, "bilinear"),
                "the same with nearest labels": peer(nnunet_peers.batchgenerators, 20, "nearest"),
            },
            peer_mean_of=20,
            peer_target=("× faster than batchgeneratorsv2", 8),
        )
        return
    always = case(
        f"nnU-Net recipe with every step on, {shapes}",
        every_step_on(usual),
        target=("µs", 1500),
        peers={"MONAI": peer(nnunet_peers.monai, device, 1, True)},
        peer_mean_of=3,
    )
    yield always  # first, so that MONAI has run each step before its mean is taken
    yield case(
        f"nnU-Net recipe, {shapes}, mean of 200 batches",
        usual,
        target=("µs", 750),
        peers={"MONAI": peer(nnunet_peers.monai, device, 100, False)},
        peer_mean_of=100 // count,
        peer_target=("× faster than MONAI", 100),
    )
    yield case("the same with ids, which cannot be drawn ahead", usual, True, target=("µs", None))


def cases(gpu: bool) -> Iterator[Case]:
    yield from nnunet(gpu)
    yield chain(gpu)
