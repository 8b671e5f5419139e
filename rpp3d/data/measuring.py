"""Makes the tables that steps which measure need of a case, by blocks wherever the steps allow."""

import itertools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.spec import with_channels
from rpp3d.data.cases import Case, grid_of
from rpp3d.data.devices import Host
from rpp3d.data.progress import Progress
from rpp3d.data.scans import Scan, chunks_of, sources_of, written_of
from rpp3d.data.store import Entry, Files
from rpp3d.data.tables import CaseTable
from rpp3d.errors import within
from rpp3d.geometry.blocks import Box, cut_into_blocks
from rpp3d.kernels.labels.host_search import Found
from rpp3d.pipeline.answers import AnswerSource, from_tables, takes_locations
from rpp3d.pipeline.engine import Engine
from rpp3d.pipeline.sampler import Sampler
from rpp3d.program.drawn import DrawnBatch
from rpp3d.program.measure import Measurement, Query, Seen, Survey, default_label
from rpp3d.program.ops import Value, channel_counts, follow
from rpp3d.program.runner import Runner
from rpp3d.transforms.queries import Foreground


class WholeCase:
    """The whole volumes of a case on the device, which are read when first needed and then held.

    After `forget` nothing is held, as what a damaged entry needs again is seldom needed twice.
    """

    def __init__(self, case: Case, dtypes: dict[str, Any], device: Host, is_split: bool) -> None:
        self._scans, self._dtypes, self._device = case.scans, dtypes, device
        self.is_split = is_split  # if so, patches will not be read from the case's own volumes
        self._held: dict[Any, Any] | None = {}

    def forget(self) -> None:
        self._held = None

    def _once(self, name: Any, make: Any) -> Any:
        held = {} if self._held is None else self._held
        if name not in held:
            held[name] = make()
        return held[name]

    def batches(self, keys: Collection[str]) -> dict[str, Batch]:
        """Gives the volumes under these keys as batches of one sample."""

        def read(key: str) -> Any:
            scan = self._scans[key]
            voxels = scan.decoded() if self.is_split else scan.copy(scan.whole_box)
            return self._device.upload(voxels.astype(self._dtypes[key], copy=False))

        return {k: as_batch(self._once(k, lambda k=k: read(k))[None], "NCDHW") for k in keys}

    def after(self, head: Runner, roles: Any, drawn: DrawnBatch) -> Any:
        """The volumes that the leading ops give."""
        return self._once(
            head, lambda: head.run_drawn(roles, self.batches(self._scans), drawn, ())[0]
        )


class Measurer:
    """Draws the steps before the first random one for a case, and answers what they ask of it.

    `queries` has, by step, those that the cases' locations do not answer.
    """

    def __init__(
        self, engine: Engine, cases: list[Case], files: Files, device: Host, progress: Progress
    ) -> None:
        self._engine, self._files, self._device, self._progress = engine, files, device, progress
        first = cases[0]
        self.roles: Any = tuple((key, engine.roles[key]) for key in first.scans)
        self.dtypes = {k: np.result_type(*{c.scans[k].dtype for c in cases}) for k in first.scans}
        values = {key: Value(role, first.scans[key].shape[0], key) for key, role in self.roles}
        self.channels = channel_counts(follow(engine.ops, values)[0])
        self._sampler = Sampler(engine.nodes[: engine.first_random])
        rows = engine.coordinates.roles.keys()
        asked = ((step, engine.nodes[step].step._queries) for step in engine.measurements)
        self.queries = {
            step: [q for q in own if first.locations is None or not takes_locations(q, rows)]
            for step, own in asked
        }

    def draw(self, case: Case, source: AnswerSource) -> DrawnBatch:
        return self._sampler.draw(np.zeros(1, np.uint64), grid_of([case]), self.channels, source)

    def measure(self, case: Case, whole: WholeCase) -> DrawnBatch:
        """Makes the case's tables, each as soon as the steps before it have drawn."""

        def table(step: int, drawn: DrawnBatch, query: Query) -> Mapping[int, Any]:
            measurement = self._engine.measurements[step]
            case.tables[step, query] = self._table(case, whole, measurement, drawn, query)
            return case.tables[step, query].rows()

        measurements = self._engine.measurements
        source = from_tables(measurements, lambda own, query, _: table(len(own.params), own, query))
        drawn = self.draw(case, source)
        for step, queries in self.queries.items():
            for query in queries if step >= len(drawn.params) else ():
                table(step, drawn, query)
        return drawn

    def _table(
        self,
        case: Case,
        whole: WholeCase,
        measurement: Measurement,
        drawn: DrawnBatch,
        query: Query,
    ) -> CaseTable:
        """Makes the table that answers a query for a case.

        The closures leave out the case, which would otherwise hold itself and its files.
        """
        roles, others, name = measurement.inputs(self.roles), [dict(case.others)], case.name
        scans = {key: case.scans[key] for key, _ in roles}
        device, dtypes, progress, shape = self._device, self.dtypes, self._progress, case.shape
        rows = self._engine.coordinates.roles.keys()

        def seen(box: Box) -> Seen:
            if measurement.ops:
                read = (scan.copy(box).astype(dtypes[k], copy=False) for k, scan in scans.items())
                arrays = [device.upload(array) for array in read]
            else:  # what is only looked at may stay on the host, and even on disk
                arrays = [scan.view(box) for scan in scans.values()]
            batches = {k: as_batch(a[None], "NCDHW") for k, a in zip(scans, arrays, strict=True)}
            return measurement.seen(roles, batches, drawn, others)

        def search() -> Found:
            with within(name):
                if measurement.is_local and scans and not whole.is_split:
                    survey = _by_blocks(list(scans.values()), seen, rows, progress)
                else:
                    held = measurement.seen(roles, whole.batches(scans), drawn, others)
                    survey = _of_whole(held, rows)._replace(can_revisit=measurement.is_local)
                return query.table(survey)

        entry = self._table_entry(case, list(scans), measurement, query)
        return CaseTable(search, entry, self._files, lambda box: query.voxels(seen(box)), shape)

    def _table_entry(
        self, case: Case, keys: list[str], measurement: Measurement, query: Query
    ) -> Entry | None:
        """Where a table is kept on disk, unless it is of arrays, points or boxes."""
        if not keys or not all(case.scans[key].sources for key in keys):
            return None
        components = getattr(query, "components", None)
        if measurement.ops or query != Foreground(components=components):
            is_of_rows = not self._engine.coordinates.roles.keys().isdisjoint(query.keys)
            end = max((op.index + 1 for op in measurement.ops), default=0)
            return None if is_of_rows else self.entry(case, keys, "measured", end, query)
        label = case.scans[default_label(keys)]
        name = f"components{components}" if components else "foreground"
        return Entry(label.sources, name + "-of-channels" * (label.shape[0] > 1), label.variant)

    def entry(self, case: Case, keys: Collection[str], kind: str, end: int, *more: Any) -> Entry:
        """The entry for what the steps up to `end` make of some volumes.

        Only the loader's own life can vouch for arrays and for users' functions.
        """
        engine, scans = self._engine, [case.scans[key] for key in keys]
        steps = [node.step for node in engine.nodes[:end]]
        forms = [(k, role.name, self.dtypes[k].name, case.scans[k].shape) for k, role in self.roles]
        grid = case.affine is None or case.affine.tolist()
        variants = [scan.variant for scan in scans]
        text = repr((steps, engine.runner.options.label_interpolation, forms, grid, variants, more))
        return Entry.of(() if any(s._holds_code for s in steps) else sources_of(scans), kind, text)


def _by_blocks(scans: list[Scan], seen: Any, rows: Collection[str], progress: Progress) -> Survey:
    blocks = cut_into_blocks(scans[0].shape[1:], chunks_of(scans), written_of(scans))
    count, numbers = max(len(blocks.boxes), 1), itertools.count()

    def counted(box: Box) -> Any:
        progress.block(scans[0].name, next(numbers) % count, count)
        return seen(box)

    return Survey(blocks, counted, True, rows)


def _of_whole(held: Seen, rows: Collection[str]) -> Survey:
    def seen(box: Box) -> Seen:
        start, end = np.array([[(part.start, part.stop) for part in box]]).transpose(2, 0, 1)
        sizes = {k: with_channels(b.spec.shape[:, 0], end - start) for k, b in held.batches.items()}
        parts = {k: b.narrow(with_channels(0, start), sizes[k]) for k, b in held.batches.items()}
        return held._replace(batches=parts)

    shapes = (batch.spec.shape[0, 1:].tolist() for batch in held.batches.values())
    return Survey(cut_into_blocks(next(shapes, [1, 1, 1])), seen, False, rows)
