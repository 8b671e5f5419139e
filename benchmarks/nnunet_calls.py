"""nnU-Net's recipe, in each of the ways in which it is called."""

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


def every_step_on(pipe: rpp3d.Pipeline) -> rpp3d.Pipeline:
    """On every channel too. The mirrors still vary."""

    def certain(step):
        names = {"p", "p_channel", "p_rotate", "p_scale"} & {
            field.name for field in dataclasses.fields(step)
        }
        return dataclasses.replace(step, **dict.fromkeys(names, 1))

    steps = [step if isinstance(step, T.RandomFlip) else certain(step) for step in pipe.steps]
    return rpp3d.Pipeline(steps, seed=0)


def loaded_batch(count: int, device: str, classes: int = CLASSES) -> dict[str, torch.Tensor]:
    label = torch.randint(classes, (count, 1, *[LOADED // BLOCK + 1] * 3), device=device).short()
    for axis in (2, 3, 4):
        label = label.repeat_interleave(BLOCK, axis).narrow(axis, 0, LOADED)
    image = random_tensor((count, 4, *[LOADED] * 3), torch.float32, device)
    return {"image": image, "label": label.contiguous()}


def recipe_case(
    name: str, pipe: rpp3d.Pipeline, batch: dict, ours: Call | None = None, **more
) -> Case:
    """`ours` calls the pipeline in another way than with the batch alone."""
    image, ours = batch["image"], ours or (lambda: pipe(batch))

    def check() -> None:
        for _ in range(4):
            nnunet_check.check(pipe, batch, PATCH)
        for _ in range(200 if image.is_cuda else 10):
            ours()

    more.setdefault("target", ("µs", None))
    moved = 2 * len(image) * PATCH**3 * (4 * 4 + 2)
    return Case(name, ours, check, moved, mean_of=1000 if image.is_cuda else 200, **more)


def with_ids(name: str, pipe: rpp3d.Pipeline, batch: dict, given: dict, **options) -> Case:
    """`given` is the batch in another form, which with `options` must give the same."""
    epochs = itertools.count()
    case = recipe_case(
        name, pipe, batch, lambda: pipe(given, ids=[0, 1], epoch=next(epochs), **options)
    )

    def check() -> None:
        case.check()
        for epoch in range(4):
            got = pipe(given, ids=[0, 1], epoch=epoch, **options)
            for key, expected in pipe(batch, ids=[0, 1], epoch=epoch).items():
                assert all(map(torch.equal, (one.data for one in got[key]), expected))

    return dataclasses.replace(case, check=check)


def _peer(batch: dict, make: Callable[..., nnunet_peers.Recipe], *arguments) -> Call:
    recipe = functools.cache(lambda: make(PATCH, *arguments))
    return lambda: list(map(recipe(), batch["image"], batch["label"]))


def cpu_cases() -> Iterator[Case]:
    batch, theirs = loaded_batch(1, "cpu"), nnunet_peers.batchgenerators
    yield recipe_case(
        f"nnU-Net recipe, 1×4×{LOADED}³ to {PATCH}³ with labels, mean",
        presets.nnunet(PATCH, crop="center", seed=0),
        batch,
        target=("ms", 60),
        peers={
            "batchgeneratorsv2": _peer(batch, theirs, 20, "bilinear"),
            "the same with nearest labels": _peer(batch, theirs, 20, "nearest"),
        },
        peer_mean_of=20,
        peer_target=("× faster than batchgeneratorsv2", 8),
    )


def gpu_cases() -> Iterator[Case]:
    batch, shapes = loaded_batch(2, "cuda"), f"2×4×{LOADED}³ to {PATCH}³ with labels"
    default, central = presets.nnunet(PATCH, seed=0), presets.nnunet(PATCH, crop="center", seed=0)
    # This is first, so that MONAI has run each step before its mean is taken.
    yield recipe_case(
        f"nnU-Net recipe with every step on, {shapes}",
        every_step_on(central),
        batch,
        target=("µs", 1500),
        peers={"MONAI": _peer(batch, nnunet_peers.monai, "cuda", 1, True)},
        peer_mean_of=3,
    )
    yield recipe_case(
        f"nnU-Net recipe, {shapes}, cut centrally",
        central,
        batch,
        target=("µs", 750),
        peers={"MONAI": _peer(batch, nnunet_peers.monai, "cuda", 100, False)},
        peer_mean_of=50,
        peer_target=("× faster than MONAI", 100),
    )
    scales = [1 / 2**level for level in range(5)]
    supervised = presets.nnunet(PATCH, crop="center", deep_supervision_scales=scales, seed=0)
    yield recipe_case("cut centrally, with five scales of deep supervision", supervised, batch)
    yield with_ids("cut centrally, with ids", central, batch, batch)
    lists = {key: list(value) for key, value in batch.items()}
    yield with_ids("cut centrally, with ids, from lists", central, batch, lists)
    volumes = {key: list(map(rpp3d.Volume, value)) for key, value in lists.items()}
    yield with_ids("cut centrally, with ids, from Volumes", central, batch, volumes)
    name = "nnU-Net recipe with its defaults, which search the labels"
    yield recipe_case(name, default, batch, target=("µs", 1000))
    locations = T.find_foreground(batch["label"])
    name = "its defaults, with ids and `locations=`"
    yield with_ids(name, default, batch, batch, locations=locations)
