"""Endless batches for nnU-Net, which the patch loader reads from its preprocessed folder."""

import contextlib
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np

from rpp3d.data.feed import Feed, FeedOptions
from rpp3d.data.store import Store
from rpp3d.data.workers import Workers
from rpp3d.integrations.nnunet._modules import nnunet
from rpp3d.integrations.nnunet._recipe import PREVIOUS, to_nnunet
from rpp3d.integrations.nnunet._sampling import CaseLocations, LocationFiles, NnunetCrop
from rpp3d.pipeline.keys import KeySource
from rpp3d.pipeline.pipeline import Pipeline
from rpp3d.program.measure import Query
from rpp3d.transforms.boxes import Pad

_DATASETS = nnunet("training.dataloading.nnunet_dataset")
_SUFFIXES = {_DATASETS.nnUNetDatasetBlosc2: ".b2nd", _DATASETS.nnUNetDatasetNumpy: ".npy"}
_PASS_BATCHES = 5000
_MOST_DELAY = 0.05  # seconds
_AHEAD_BYTES = 512 << 20  # on a GPU that nnU-Net's plans may have filled
_ONLY_CUT = Pipeline([], roles={PREVIOUS: "label"}, dtype={"label": "int16", PREVIOUS: "int16"})
AUGMENTED = "is_augmented"  # the key that marks these batches

CaseFiles = dict[str, Path]


def case_files(dataset: Any) -> list[CaseFiles] | None:
    """The volumes of each case, unless only the data set's own code can read them."""
    if not (suffix := _SUFFIXES.get(type(dataset))):
        return None
    folder, earlier = dataset.source_folder, dataset.folder_with_segs_from_previous_stage
    places = {"image": (folder, ""), "label": (folder, "_seg")}
    places |= {} if earlier is None else {PREVIOUS: (earlier, "")}
    files = [
        {key: Path(own, f"{name}{end}{suffix}") for key, (own, end) in places.items()}
        for name in dataset.identifiers
    ]
    is_packed = suffix == ".npy" and not all(path.exists() for c in files for path in c.values())
    return None if is_packed else files


class _FeedWithLazyLocations(Feed):
    def _set_locations(self, locations: Any, queries: Sequence[Query]) -> None:
        """Leaves the locations unread, as checking them all would take minutes and gigabytes."""
        for case, own in zip(self.cases, locations, strict=True):
            case.locations = own


class Batches:
    """Gives batches of random cases for ever, each of which a thread makes during the step before.

    The steps of `fused` follow `crop` in one Program. Once `pipeline` gives anything else, the
    loader only cuts, and that is called on each batch. `on_batch` is told how many have been taken.
    """

    def __init__(
        self,
        files: list[CaseFiles],
        crop: NnunetCrop,
        fused: Pipeline,
        pipeline: Callable[[], Any],
        *,
        is_2d: bool,
        device: Any,
        seed: np.random.SeedSequence,
        threads: int,
        on_batch: Callable[[int], None] = lambda count: None,
    ) -> None:
        self._files, self._crop, self._pipeline, self._is_2d = files, crop, pipeline, is_2d
        self._device, self._threads, self._on_batch = device, threads, on_batch
        self._rng, self._taken, self._given_at = np.random.default_rng(seed), 0, 0.0
        self._coming: Future[dict[str, Any]] | None = None
        self._held: dict[int, dict[str, Any]] = {}
        self._open(fused)

    def __repr__(self) -> str:
        return f"rpp3d's patch loader on {len(self._files)} cases, with {self._crop!r}"

    def _open(self, pipeline: Pipeline) -> None:
        pickles, cases = LocationFiles(), self._files
        # Padding by nothing hides what lies beyond the crop, which a turn would otherwise reach.
        steps = [self._crop, Pad(0, fill=self._crop.fill), *pipeline.steps]
        options = FeedOptions(
            pipeline=Pipeline(steps, **pipeline.options),
            cases=cases,
            locations=[CaseLocations(pickles, c["image"].with_suffix(".pkl")) for c in cases],
            grids="check",
            device=self._device,
            framework="torch",
            gpu_bytes=0,
            store=Store(None),
            extras=(),
            progress=False,
            folder=os.getcwd(),
        )
        self.feed, self._fused = _FeedWithLazyLocations(options), pipeline
        for number, resident in list(self._held.items()):
            self.hold(number, resident)

    @property
    def images(self) -> list[Path]:
        return [own["image"] for own in self._files]

    def hold(self, number: int, resident: dict[str, Any]) -> None:
        """Takes a case's patches from these volumes on the device. Any thread may call this."""
        self._held[number] = resident  # first, so that a feed that is being opened gets it too
        self.feed.cases[number].resident = resident

    def __iter__(self) -> "Batches":
        return self

    def __next__(self) -> dict[str, Any]:
        pipeline = self._pipeline()
        if self._fused is not pipeline and self._fused is not _ONLY_CUT:
            self._stop()
            self._open(_ONLY_CUT)
        if self._coming is None:
            self._maker, self._stream = Workers(1), self._endless(self.feed)
            weakref.finalize(self, self._maker.close)
            self._coming = self._make_next(0)
        last_step = time.perf_counter() - self._given_at
        self._is_wanted.set()
        try:
            batch = self._coming.result()
        except Exception:
            self._stop()
            raise
        keys = batch.pop("keys")
        batch = to_nnunet(pipeline(batch) if self._fused is _ONLY_CUT else batch, self._is_2d)
        self._on_batch(self._taken)
        self._coming, self._taken = (
            self._make_next(min(last_step / 3, _MOST_DELAY)),
            self._taken + 1,
        )
        self._given_at = time.perf_counter()
        return {**batch, "keys": keys, AUGMENTED: True}

    def _make_next(self, delay: float) -> Future[dict[str, Any]]:
        """Has the thread make a batch after `delay`, or as soon as that batch is wanted.

        The delay spares the start of a step, when the GPU waits for whatever holds up Python.
        """
        stream, self._is_wanted = self._stream, (is_wanted := threading.Event())

        def make() -> dict[str, Any]:
            is_wanted.wait(delay)
            return next(stream)

        return self._maker.submit(make)

    def _endless(self, feed: Feed) -> Generator[dict[str, Any], None, None]:
        names, size = np.array([path.stem for path in self.images]), self._crop.batch_size
        ids, source = np.arange(_PASS_BATCHES * size), KeySource(int(self._rng.integers(2**63)))
        for turn in itertools.count():
            numbers = self._rng.integers(len(names), size=len(ids))
            keys = source.keys(len(ids), ids, turn)
            batches = feed.batches(ids, numbers, keys, size, self._threads, _AHEAD_BYTES)
            with contextlib.closing(batches):
                for own, batch in zip(numbers.reshape(-1, size), batches, strict=True):
                    yield batch | {"keys": names[own]}

    def _stop(self) -> None:
        if self._coming is not None:
            self._maker.submit(self._stream.close).result()
            self._maker.close()
            self._coming = None

    def close(self) -> None:
        """Ends the threads and frees the device's memory. A further batch starts them again."""
        self._stop()
        while self._held:
            self.feed.cases[self._held.popitem()[0]].resident = {}
