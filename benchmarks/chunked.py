"""Patches from compressed chunks, beside the format's own library reading the same boxes."""

import contextlib
import importlib.util
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import rpp3d
from rpp3d import transforms as T
from rpp3d.data import PatchLoader
from rpp3d.optional import need

from .harness import Case

SIDE, CHUNKS, PATCH, BATCH, BATCHES = 512, (64, 64, 64), 128, 2, 40


def make_volumes() -> dict[str, np.ndarray]:
    """Cells of 32³ with five bits of noise on them."""
    rng = np.random.default_rng(0)
    label = np.kron(rng.integers(0, 200, (SIDE // 32,) * 3, "u2"), np.ones((32,) * 3, "u2"))
    return {"image": label.astype("u1") + rng.integers(0, 32, label.shape, "u1"), "label": label}


def in_zarr(path: Path, volumes: dict[str, np.ndarray]):
    group = need("zarr").create_group(path)
    return {key: group.create_array(key, data=own, chunks=CHUNKS) for key, own in volumes.items()}


def in_hdf5(path: Path, volumes: dict[str, np.ndarray]):
    with need("h5py").File(path, "w") as file:
        for key, own in volumes.items():
            file.create_dataset(key, data=own, chunks=CHUNKS, compression="gzip")
    file = need("h5py").File(path)
    return {key: file[key] for key in volumes}


def case(name: str, library: str, path: Path, stored: dict, device: str) -> Iterator[Case]:
    pipe = rpp3d.Pipeline([T.RandomCrop(PATCH, foreground=0.33)], seed=0)
    files = [{key: path / key for key in stored}]
    loader = PatchLoader(files, pipe, BATCH, device=device, patches_per_case=10_000, progress=False)
    batches = (batch for _ in itertools.count() for batch in loader)
    options = {"device": device, "patches_per_case": 10_000, "extras": "draw", "progress": False}
    first = list(itertools.islice(PatchLoader(files, pipe, BATCH, **options), BATCHES))
    starts = itertools.cycle(batch["draw"].steps[0][1]["start"] for batch in first)

    def read() -> dict[str, list[np.ndarray]]:
        boxes = [tuple(map(slice, start, start + PATCH)) for start in next(starts)]
        return {key: [own[box] for box in boxes] for key, own in stored.items()}

    def check() -> None:
        for key, boxes in read().items():
            assert (torch.as_tensor(first[0][key]).cpu().numpy()[:, 0] == boxes).all()

    name = f"loader, {BATCH}×{PATCH}³ from {SIDE}³ u8 with u16 labels, in 64³ chunks of {name}"
    peers = {f"{library} reading the same boxes": read}
    counts = {"mean_of": BATCHES, "peer_mean_of": BATCHES // 4}
    moved = 2 * BATCH * PATCH**3 * 3
    with contextlib.closing(batches):  # or its threads would read on during the next row
        yield Case(name, batches.__next__, check, moved, ("× copy", None), peers=peers, **counts)


def cases(device: str) -> Iterator[Case]:
    volumes = make_volumes()
    kinds = [("Zarr under zstd", "zarr", in_zarr), ("HDF5 under gzip", "h5py", in_hdf5)]
    for (name, library, write), suffix in zip(kinds, (".zarr", ".h5"), strict=True):
        if not importlib.util.find_spec(library):
            print(f"| loader, {name} | left out, as {library} is not installed |")
            continue
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "cells").with_suffix(suffix)
            yield from case(name, library, path, write(path, volumes), device)
