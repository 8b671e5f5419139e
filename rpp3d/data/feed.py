"""Makes batches, for which threads prepare, draw and read ahead of the consumer."""

import functools
import math
import os
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from rpp3d.data.cases import Case, open_cases, set_locations
from rpp3d.data.devices import open_device
from rpp3d.data.grids import Grids
from rpp3d.data.preparation import Preparation
from rpp3d.data.progress import Progress
from rpp3d.data.requests import BatchRequest, Requester
from rpp3d.data.staging import Box, copy_boxes, slices
from rpp3d.data.store import Files, Store
from rpp3d.data.workers import Workers
from rpp3d.errors import warn
from rpp3d.geometry.parameters import Ints
from rpp3d.pipeline.answers import takes_locations
from rpp3d.pipeline.engine import Engine
from rpp3d.pipeline.pipeline import Pipeline
from rpp3d.program.measure import Query
from rpp3d.seeds import Keys

_READERS, _PREPARERS = 12, 4
_ROUND_SAMPLES = 64
_AHEAD_BYTES = 2 << 30  # of boxes; the next batch is read whatever its size

Reads = list[Future[dict[str, Any]] | None]  # None for a case that is on the device


class FeedOptions(NamedTuple):
    """What the user gave a loader, from which any process can make a Feed of its own."""

    pipeline: Pipeline
    cases: list[dict[str, Any]]
    locations: Any
    grids: str
    device: Any
    framework: str | None
    gpu_bytes: float
    store: Store
    extras: tuple[str, ...]
    progress: bool | None
    folder: str  # at which relative paths begin


class Feed:
    """The open cases and the device of a loader. Its threads and locks serve only one process."""

    def __init__(self, options: FeedOptions) -> None:
        pipeline, files = options.pipeline, Files(options.store)
        self._process, self._has_ids = os.getpid(), "ids" in options.extras
        self._device = device = open_device(options.device, options.framework)
        engine = Engine(pipeline.steps, pipeline.options)
        grids = Grids(options.grids, pipeline.options["label_interpolation"], files)
        self.cases = cases = open_cases(
            options.cases, pipeline, engine.roles, grids, options.folder
        )
        if options.locations is not None:
            queries = (query for node in engine.nodes for query in node.step._queries)
            aimed = [
                own for own in queries if takes_locations(own, engine.coordinates.roles.keys())
            ]
            self._set_locations(options.locations, aimed)
        self._progress = Progress(len(cases), options.progress)
        self._preparation = preparation = Preparation(
            pipeline, engine, cases, files, device, options.gpu_bytes, self._progress
        )
        self._requester = Requester(preparation, cases, options.extras)
        self._voxel_bytes = sum(count * own.itemsize for count, own in preparation.forms.values())

    def _set_locations(self, locations: Any, queries: Sequence[Query]) -> None:
        set_locations(self.cases, locations, queries)

    def upload(self, case: Case) -> dict[str, Any]:
        """A case's whole volumes on the device, which may become its `resident` at any time."""
        self._preparation.prepare(case)
        return self._preparation.uploaded(case)

    @property
    def is_own(self) -> bool:
        return self._process == os.getpid()

    def warn_of_whole_volumes(self) -> None:
        if cause := self._preparation.why_whole():
            warn(
                f"the loader will read whole volumes for each patch, as {cause}; with the crop "
                "first, it reads only boxes"
            )

    def batches(
        self,
        ids: Ints,
        numbers: Ints,
        keys: Keys,
        size: int,
        most_readers: int = _READERS,
        ahead_bytes: int | None = None,
    ) -> Generator[dict[str, Any], None, None]:
        """One pass over some patches. `numbers` has the case of each."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else _PREPARERS
        threads = min(most_readers, max(cores, 2))
        pools = Workers(threads), Workers(min(_PREPARERS, cores)), Workers(1)
        readers, depth = pools[0], max(-(-3 * threads // (2 * size)), 2)
        rounds = self._rounds(numbers, keys, size, *pools[1:])
        drawn: deque[BatchRequest] = deque()
        reading: deque[tuple[BatchRequest, Reads, int]] = deque()
        try:
            coming, ahead = next(rounds, None), 0
            while coming or drawn or reading:
                while len(reading) < depth and ahead < (ahead_bytes or _AHEAD_BYTES):
                    if not drawn:
                        # A round that is late, or has failed, waits for the batches before it.
                        if not coming or (reading and (not coming.done() or coming.exception())):
                            break
                        drawn.extend(coming.result())
                        coming = next(rounds, None)
                    request = drawn.popleft()
                    cost = self._voxel_bytes * sum(map(math.prod, request.sizes))
                    reading.append((request, self._begin(request, readers), cost))
                    ahead += cost
                ahead -= reading[0][2]
                batch = self._finish(*reading.popleft()[:2])
                if self._has_ids:
                    batch["ids"], ids = ids[:size].tolist(), ids[size:]
                yield batch
        finally:
            for pool in pools if self.is_own else ():
                pool.close()
            self._progress.close()

    def _rounds(
        self, numbers: Ints, keys: Keys, size: int, preparers: Workers, drawer: Workers
    ) -> Iterator[Future[list[BatchRequest]]]:
        """Rounds begin small, so that the first batch waits for few cases."""
        begin, calls = 0, 1
        while left := len(numbers) - begin:
            count = min(size, left)
            end = begin + min(calls, left // count) * count
            cases = [self.cases[n] for n in numbers[begin:end].tolist()]
            waits = [
                preparers.submit(self._preparation.prepare, case)
                for case in dict.fromkeys(cases)
                if not case.is_ready
            ]
            yield drawer.submit(
                self._requester.requests, cases, keys[begin:end], count, after=waits
            )
            begin, calls = end, max(min(calls * (2 if waits else 8), _ROUND_SAMPLES // size), 1)

    def _begin(self, request: BatchRequest, readers: Workers) -> Reads:
        return [
            None if case.resident or 0 in size else readers.submit(self._read, case, start, size)
            for case, start, size in zip(request.cases, request.starts, request.sizes, strict=True)
        ]

    def _read(self, case: Case, start: list[int], size: list[int]) -> dict[str, Any]:
        box = slices(start, size)
        return {
            key: self._device.fetch(
                (scan.shape[0], *size), scan.dtype, functools.partial(scan.read, box)
            )
            for key, scan in case.stored.items()
        }

    def _finish(self, request: BatchRequest, reads: Reads) -> dict[str, Any]:
        """Boxes of any size go into arrays of a shape that repeats, so that plans are reused."""
        device, cases, batch = self._device, request.cases, {}
        boxes = [
            Box(n, read.result(), [0, 0, 0], size) if read else Box(n, case.resident, start, size)
            for n, (case, read, start, size) in enumerate(
                zip(cases, reads, request.starts, request.sizes, strict=True)
            )
            if 0 not in size
        ]
        for key, (channels, dtype) in self._preparation.forms.items():
            if request.staging:
                batch[key] = device.empty((len(cases), channels, *request.staging), dtype)
            else:
                batch[key] = [device.empty((channels, *size), dtype) for size in request.sizes]
        copy_boxes(boxes, batch, device)
        if self._preparation.whole.layout == "NDHWC":
            turn = device.channels_last
            batch = {k: turn(v) if request.staging else [*map(turn, v)] for k, v in batch.items()}
        return request.run(batch | {k: [case.others[k] for case in cases] for k in cases[0].others})
