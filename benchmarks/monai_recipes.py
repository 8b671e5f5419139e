"""MONAI's spleen and Swin UNETR recipes from files, converted and in MONAI's own loaders."""

import itertools
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import rpp3d
from rpp3d.data import PatchLoader

CORES, FILES, CASES, PATCHES = 4, 4, 32, 4
KEYS = ["image", "label"]


class Recipe(NamedTuple):
    name: str
    shape: tuple[int, int, int]  # of a scan: D, H, W
    spacing: tuple[float, float, float]
    window: tuple[int, int]
    organs: int
    cases_in_batch: int
    turns: bool


RECIPES = [
    Recipe("spleen", (90, 512, 512), (5, 0.79, 0.79), (-57, 164), 1, 2, False),
    Recipe("Swin UNETR BTCV", (130, 512, 512), (3, 0.76, 0.76), (-175, 250), 13, 1, True),
]


def write_files(recipe: Recipe, folder: Path, count: int) -> list[dict[str, str]]:
    """Scans of an oval body in air, with boxes for organs, in LPS as scanners save them."""
    affine = np.diag([recipe.spacing[0], -recipe.spacing[1], -recipe.spacing[2], 1])[[2, 1, 0, 3]]
    h, w = np.ogrid[-1:1:512j, -1:1:512j]
    cases = []
    for n in range(count):
        rng = np.random.default_rng(n)
        tissue = rng.integers(0, 120, recipe.shape, np.int16)
        image = np.where((h / 0.62) ** 2 + (w / 0.85) ** 2 < 1, tissue, np.int16(-1024))
        label = np.zeros(recipe.shape, np.uint8)
        for organ in range(1, recipe.organs + 1):
            start = rng.integers((10, 160, 130), (60, 280, 300))
            label[*map(slice, start, start + np.array([20, 70, 80]))] = organ
        cases.append({key: str(folder / f"{key}{n}.nii.gz") for key in KEYS})
        for key, volume in zip(KEYS, (image, label), strict=True):
            rpp3d.io.write(cases[-1][key], rpp3d.Volume(volume, affine))
    return cases


def transforms(recipe: Recipe, **indices: str) -> tuple[list, list]:
    """The tutorials' transforms: those that prepare a case, and the random ones."""
    import monai.transforms as M

    preparation = [
        M.LoadImaged(KEYS),
        M.EnsureChannelFirstd(KEYS),
        M.ScaleIntensityRanged("image", *recipe.window, 0, 1, clip=True),
        M.CropForegroundd(KEYS, "image", allow_smaller=True),
        M.Orientationd(KEYS, "RAS", labels=None),
        M.Spacingd(KEYS, (1.5, 1.5, 2), mode=("bilinear", "nearest")),
    ]
    crop = M.RandCropByPosNegLabeld(KEYS, "label", 96, 1, 1, PATCHES, "image", **indices)
    turns = [M.RandFlipd(KEYS, 0.1, axis) for axis in range(3)]
    turns += [M.RandRotate90d(KEYS, 0.1), M.RandShiftIntensityd("image", 0.1, prob=0.5)]
    return preparation, [crop, *turns * recipe.turns]


def milliseconds(loader: Iterable, device: str, warm: int, seconds: float) -> float:
    """The mean time until the next batch is on the device, over as many epochs as it takes."""

    def batches() -> Iterator[None]:
        for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
            for key in KEYS:
                torch.as_tensor(batch[key]).to(device, non_blocking=True)
            yield

    stream, count = batches(), 0
    for _ in range(warm):
        next(stream)
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        next(stream)
        count += 1
    if device == "cuda":
        torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start) / count


def ours(recipe: Recipe, files: list, device: str, expected: dict) -> dict[str, float]:
    from monai.transforms import Compose

    from rpp3d.integrations.monai import convert

    preparation, augmentation = transforms(recipe)
    (whole,) = PatchLoader(files[:1], convert(Compose(preparation)), 1, device=device)
    image, label = (torch.as_tensor(whole[key][0]).cpu() for key in KEYS)
    assert torch.allclose(image, expected["image"].as_tensor(), atol=1e-4)
    assert (label != expected["label"].as_tensor()).sum() < 1e-4 * label.count_nonzero()

    pipe, size = convert(Compose(preparation + augmentation)), PATCHES * recipe.cases_in_batch
    options = {"device": device, "patches_per_case": pipe.num_samples}
    list(PatchLoader(files[:1], pipe, size, **options))  # compiles the kernels
    with tempfile.TemporaryDirectory() as options["cache_dir"]:
        start = time.perf_counter()
        list(PatchLoader(files, pipe, size, **options))
        times = {"prepare": 1e3 * (time.perf_counter() - start) / len(files)}
        for name, room in (("host", 0), ("GPU", 8e9))[: 1 + (device == "cuda")]:
            loader = PatchLoader(
                files * (CASES // len(files)), pipe, size, gpu_bytes=room, **options
            )
            times[name] = milliseconds(loader, device, 2 * len(loader), 1.5)
    return times


def theirs(recipe: Recipe, files: list, device: str) -> tuple[dict[str, float], dict]:
    """The times, and the first case as MONAI has prepared it."""
    import monai.data as data
    import monai.transforms as M

    data.set_track_meta(True)  # which the peers of other groups switch off

    def cached(cases: list, steps: list, workers: int = 1) -> data.CacheDataset:
        options = {"num_workers": workers, "copy_cache": False, "progress": False}
        return data.CacheDataset(cases, M.Compose(steps), **options)

    def timed(cache: data.CacheDataset, kind: type, **options: object) -> float:
        cases = torch.utils.data.Subset(cache, [n % len(cache) for n in range(CASES)])
        loader = kind(cases, batch_size=recipe.cases_in_batch, shuffle=True, **options)
        return milliseconds(loader, device, 2 * CORES, 4)

    (preparation, augmentation), start = transforms(recipe), time.perf_counter()
    prepared = list(cached(files, preparation, CORES))
    times = {"prepare": 1e3 * (time.perf_counter() - start) / len(files)}
    workers = {"num_workers": CORES, "persistent_workers": True, "pin_memory": device == "cuda"}
    times["host"] = timed(cached(prepared, augmentation), data.DataLoader, **workers)
    if device == "cuda":
        upload = M.EnsureTyped(KEYS, device=device, track_meta=False)
        listing = [M.FgBgToIndicesd("label", image_key="image"), upload]
        indices = {f"{kind}_indices_key": f"label_{kind}_indices" for kind in ("fg", "bg")}
        listing += transforms(recipe, **indices)[1]
        caches = {
            "GPU": cached(prepared, [upload, *augmentation]),
            "listed": cached(prepared, listing),
        }
        data.set_track_meta(False)  # as MONAI's guide to fast training has it
        try:
            times |= {name: timed(own, data.ThreadDataLoader) for name, own in caches.items()}
        finally:
            data.set_track_meta(True)
    return times, prepared[0]


def report(gpu: bool) -> None:
    try:
        import monai  # noqa: F401
        import nibabel  # noqa: F401
    except ImportError as error:
        print(f"\nMONAI's recipes are left out, as {error.name} is not installed.")
        return
    device, cores, threads = (
        "cuda" if gpu else "cpu",
        os.sched_getaffinity(0),
        torch.get_num_threads(),
    )
    os.sched_setaffinity(0, sorted(cores)[:CORES])
    torch.set_num_threads(min(CORES, len(cores)) if gpu else threads)
    print("\n| recipe | ms | rpp3d | MONAI | MONAI over rpp3d |\n|---|---|---|---|---|")
    try:
        for recipe in RECIPES:
            with tempfile.TemporaryDirectory() as folder:
                files = write_files(recipe, Path(folder), FILES if gpu else 1)
                other, first = theirs(recipe, files, device)
                _print(recipe, ours(recipe, files, device, first), other)
    finally:
        os.sched_setaffinity(0, cores)
        torch.set_num_threads(threads)


def _print(recipe: Recipe, own: dict[str, float], other: dict[str, float]) -> None:
    rows = {
        "prepare": "to read and prepare a case",
        "host": "a batch, cases on the host",
        "GPU": "a batch, cases on the GPU",
        "listed": "the same, MONAI with `FgBgToIndicesd`",
    }
    name = f"{recipe.name}, {PATCHES * recipe.cases_in_batch}×96³"
    for key, time_ in other.items():
        mine = own.get(key) or own["GPU"]
        print(
            f"| {name} | {rows[key]} | {mine:,.2f} | {time_:,.1f} | {time_ / mine:.1f} |",
            flush=True,
        )
