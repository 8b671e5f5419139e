"""The patch loader with nnU-Net's recipe, and on compressed chunks.

A time of 1,250 µs is 800 batches a second.
"""

import functools
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from rpp3d import presets
from rpp3d.data import PatchLoader

from . import chunked, nnunet_peers
from .harness import Call, Case

SHAPE, PATCH, LOADED, BATCH, WORKERS = (155, 240, 240), 128, 205, 2, 12


def make_cases(count: int) -> list[dict[str, np.ndarray]]:
    image = np.random.default_rng(0).standard_normal((4, *SHAPE), np.float32)
    label = np.zeros((1, *SHAPE), np.int8)
    for value, half in enumerate((40, 25, 10), 1):
        label[0, *(slice(n // 2 - half, n // 2 + half) for n in SHAPE)] = value
    return [{"image": image + n, "label": label.copy()} for n in range(count)]


class PeerPatches(torch.utils.data.Dataset):
    """As nnU-Net's loader: cuts a patch large enough to turn, pads it, then augments it."""

    def __init__(self, arrays: list[dict[str, np.ndarray]]) -> None:
        self.arrays, self.recipe = arrays, nnunet_peers.batchgenerators(PATCH, 20, "bilinear")
        self.has_begun = False

    def __len__(self) -> int:
        return 10_000

    def __getitem__(self, index: int):
        rng, case = np.random.default_rng(index), self.arrays[index % len(self.arrays)]
        if not self.has_begun:  # or all workers would meet the costly steps at the same time
            self.recipe = nnunet_peers.batchgenerators(PATCH, 20 + index // BATCH, "bilinear")
            self.has_begun = True
        start = rng.integers(np.array(SHAPE) - PATCH + 1) - (LOADED - PATCH) // 2
        low, high = start.clip(0), np.minimum(start + LOADED, SHAPE)
        image = np.zeros((4, *[LOADED] * 3), np.float32)
        label = np.full((1, *[LOADED] * 3), -1, np.int16)
        for patch, whole in ((image, case["image"]), (label, case["label"])):
            patch[:, *map(slice, low - start, high - start)] = whole[:, *map(slice, low, high)]
        return self.recipe(torch.from_numpy(image), torch.from_numpy(label))


def peer(arrays: list[dict[str, np.ndarray]], started: list) -> Call:
    def call() -> None:
        if not started:
            # Batches are taken as they come, and one at most waits in each worker.
            options = {"prefetch_factor": 1, "in_order": False, "pin_memory": True, "timeout": 60}
            patches = PeerPatches(arrays)
            loader = torch.utils.data.DataLoader(patches, BATCH, num_workers=WORKERS, **options)
            started.append(iter(loader))
            for _ in range(WORKERS):
                next(started[0])
        for tensor in next(started[0]):
            tensor.to("cuda", non_blocking=True)

    return call


def cases(gpu: bool) -> Iterator[Case]:
    arrays, pipe = make_cases(8 if gpu else 2), presets.nnunet(PATCH, seed=0)
    device, patches = "cuda" if gpu else "cpu", 500

    def case(name: str, given: list, rate: int, calls: int, gpu_bytes: float = 0, **more) -> Case:
        options = {"device": device, "patches_per_case": patches, "gpu_bytes": gpu_bytes}
        numbered = [one | {"n": n} for n, one in enumerate(given)]
        loader = PatchLoader(numbered, pipe, BATCH, **options)
        ours = functools.partial(next, itertools.chain.from_iterable(itertools.repeat(loader)))

        def check() -> None:
            ordered = PatchLoader(numbered[:1], pipe, BATCH, shuffle=False, **options)
            whole = {k: [torch.as_tensor(v, device=device)] * BATCH for k, v in arrays[0].items()}
            for n, batch in enumerate(itertools.islice(ordered, 3)):
                expected = pipe(whole, ids=np.arange(BATCH) + n * BATCH, epoch=0)
                image, label = torch.as_tensor(batch["image"]), torch.as_tensor(batch["label"])
                assert torch.allclose(image, expected["image"], atol=1e-3)
                assert (label != expected["label"]).sum() < 10
            for _ in range(calls // 2):  # a rare step's kernels are built on first use
                ours()

        name = f"loader, nnU-Net recipe, {BATCH}×4×{PATCH}³ from 4×155×240×240 f32 {name}"
        target = ("µs", round(1e6 / rate)) if gpu else ("× copy", None)
        return Case(name, ours, check, 2 * BATCH * PATCH**3 * 17, target, mean_of=calls, **more)

    if not gpu:
        yield case("in memory", arrays, 1, 10)
        yield from chunked.cases(device)
        return
    yield case("on the GPU", arrays, 800, 1000, gpu_bytes=4e9)
    with tempfile.TemporaryDirectory() as folder:
        files = [{k: Path(folder, f"{k}{n}.npy") for k in arrays[0]} for n in range(4)]
        for paths, one in zip(files, arrays, strict=False):
            for key, path in paths.items():
                np.save(path, one[key])
        yield case("in mapped files", files, 120, 200)
    started: list = []
    peers = {f"batchgeneratorsv2 in a DataLoader of {WORKERS} workers": peer(arrays, started)}
    yield case("in host memory", arrays, 120, 300, peers=peers, peer_mean_of=3 * WORKERS)
    started.clear()  # ends the workers
    yield from chunked.cases(device)
