"""nnU-Net's real training step, fed by its own trainer and by ours, on the same cores."""

import collections
import contextlib
import importlib.util
import io
import itertools
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch

from .nnunet_data import DataSet, end_loaders, trainer_class, workspace

FEATURES, CASES = [32, 64, 128, 256, 320, 320], [f"case{n}" for n in range(12)]
BRAIN, BODY = (4, 140, 172, 140), (1, 300, 260, 260)
SECONDS, LEAST_STEPS = 3, 24  # each of which a time must span


class Setting(NamedTuple):
    name: str
    shape: tuple[int, ...]
    classes: int
    targets: dict[int, float]  # by the number of cores: the most that a step may take over no data
    patch: tuple[int, ...] = (128, 128, 128)
    batch: int = 2
    configuration: str = "plain"
    is_da5: bool = False


SETTINGS = [
    Setting("4×140×172×140, 3 classes", BRAIN, 3, {16: 1.05, 4: 1.08, 2: 1.1}),
    Setting("1×300×260×260, 62 labels", BODY, 61, {16: 1.05, 4: 1.08}),
    Setting("DA5, 4×140×172×140", BRAIN, 3, {4: 1.15}, is_da5=True),
    Setting("cascade, 4×140×172×140", BRAIN, 3, {4: 1.15}, configuration="cascade"),
    Setting("2d, 105×192×160 from 4×140×172×140", BRAIN, 3, {4: 1.15}, (192, 160), 105),
]


def made_up_case(shape: tuple[int, ...], classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Smooth blobs of all classes, which fill a third of a noisy image."""
    rng = np.random.default_rng(0)
    coarse = torch.from_numpy(rng.random((1, 2, 6, 6, 6), "f4"))
    body, kinds = torch.nn.functional.interpolate(coarse, shape[1:], mode="trilinear")[0].numpy()
    edges = np.quantile(kinds[::4, ::4, ::4], np.arange(1, classes) / classes)
    label = (1 + np.searchsorted(edges, kinds)) * (body > np.quantile(body[::4, ::4, ::4], 2 / 3))
    return 4 * body - 2 + 0.02 * rng.standard_normal(shape, "f4"), label[None].astype("i1")


@contextlib.contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Confines all threads, and the processes that they start. nnU-Net takes up to 12 workers."""

    def confine(cores: Any) -> None:
        for thread in Path("/proc/self/task").iterdir():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cores)

    confine((allowed := sorted(os.sched_getaffinity(0)))[:count])
    try:
        with mock.patch.dict(os.environ, nnUNet_n_proc_DA=str(min(count, 12))):
            yield
    finally:
        confine(allowed)


def step_ms(trainer: Any, batches: Iterator[Any], warm_steps: int) -> float:
    for batch in itertools.islice(batches, warm_steps):
        trainer.train_step(batch)
    begin = time.perf_counter()
    for steps in itertools.count(1):
        assert np.isfinite(trainer.train_step(next(batches))["loss"])
        if (took := time.perf_counter() - begin) > SECONDS and steps >= LEAST_STEPS:
            break
    return 1e3 * took / steps


def fed_ms(trainer: Any, warm_steps: int, **variables: str) -> float:
    """The first steps start the workers or threads, and empty the queues that fill meanwhile."""
    with mock.patch.dict(os.environ, variables):
        training, validation = trainer.get_dataloaders()
    end_loaders(None, validation)
    try:
        return step_ms(trainer, training, warm_steps)
    finally:
        end_loaders(trainer, training)


def rows(setting: Setting, root: Path, device: str) -> Iterator[str]:
    data = DataSet(root, setting.shape[0], setting.classes, setting.patch, setting.batch, FEATURES)
    image, label = made_up_case(setting.shape, setting.classes)
    data.add(CASES, image, label)
    kinds = [trainer_class(is_ours, setting.is_da5) for is_ours in (False, True)]
    for kind in kinds if setting.configuration == "cascade" else ():
        data.add_earlier_stage(kind, CASES, np.roll(label, 2, 1))
    stock, ours = (data.trainer(kind, device, setting.configuration) for kind in kinds)
    batches = itertools.islice(ours.get_dataloaders()[0], 100)  # which compile the rarer kernels
    (batch,) = collections.deque(batches, 1)
    end_loaders(ours)
    alone = step_ms(stock, itertools.repeat(batch), 4)
    for cores, target in setting.targets.items():
        if cores > len(os.sched_getaffinity(0)):
            continue
        with on_cores(cores):
            theirs = f"{fed_ms(stock, min(cores, 12) + 4):,.0f}"
            kept, read = fed_ms(ours, 30), fed_ms(ours, 8, RPP3D_NNUNET_GPU_BYTES="0")
        goal = f"≤ {target:g}{', missed' * (kept > target * alone)}"
        cells = setting.name, cores, f"{alone:.1f}", theirs, f"{kept:.1f}", f"{kept / alone:.2f}"
        yield f"| {' | '.join(map(str, cells))} | {goal} | {read:.1f} |"


def report(gpu: bool) -> None:
    if not gpu or not importlib.util.find_spec("nnunetv2"):
        print("\nThe group training needs a GPU and nnunetv2.")
        return
    times = "no data, ms | nnU-Net's trainer | ours | over no data | target | ours from files"
    print(f"\n| data | cores | {times} |\n{'|---' * 8}|")
    with workspace() as root, torch.backends.cudnn.flags(enabled=True, benchmark=True):
        for setting in SETTINGS:
            with contextlib.redirect_stdout(io.StringIO()):  # the trainers' logs
                lines = list(rows(setting, root, "cuda"))
            print(*lines, sep="\n", flush=True)
            torch.cuda.empty_cache()
