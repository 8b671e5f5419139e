"""The work that is done once for each case, so that a patch needs only its own box.

Steps that measure get a table of the case. Where the leading steps cannot run on a box, as a
percentile cannot, they run on the whole case, and patches are read from what they give.
"""

import functools
import hashlib
import secrets
import threading
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.data.cases import Case, grid_of
from rpp3d.data.devices import Host
from rpp3d.data.scans import Files, PreparedScan
from rpp3d.data.store import Entry
from rpp3d.data.tables import CaseTable
from rpp3d.errors import ArgumentError, within
from rpp3d.kernels.copy.download import host_sample
from rpp3d.pipeline.answers import AnswerSource, from_tables, nowhere
from rpp3d.pipeline.engine import Engine
from rpp3d.pipeline.pipeline import Pipeline
from rpp3d.pipeline.sampler import Sampler
from rpp3d.program.drawn import DrawnBatch
from rpp3d.program.measure import Measurement, Query, default_label
from rpp3d.program.ops import ResampleOp, StageOp, Value, channel_counts, follow
from rpp3d.program.options import Carried
from rpp3d.program.positions import flags_key, rows_batch
from rpp3d.program.regions import whole_volume_ops
from rpp3d.program.roles import IMAGE, MAP, MINIMUM
from rpp3d.program.runner import Runner
from rpp3d.transforms.queries import Foreground


class Preparation:
    """Prepares cases, of which up to `room` bytes stay on the device.

    `whole` is the engine for whole cases, and `boxes` the one that draws and runs for their boxes.
    `forms` has the channels and dtype of each volume that `boxes` takes.
    """

    def __init__(
        self, pipeline: Pipeline, cases: list[Case], files: Files, device: Host, room: float
    ) -> None:
        steps, options = pipeline.steps, pipeline.options
        self.whole = self.boxes = engine = Engine(steps, options)
        self._files, self._device, self._room, self._lock = files, device, room, threading.Lock()
        self._roles: Any = tuple((key, engine.roles[key]) for key in cases[0].scans)
        self._dtypes = {
            key: np.result_type(*{case.scans[key].dtype for case in cases})
            for key, _ in self._roles
        }
        self.forms = {k: (scan.shape[0], self._dtypes[k]) for k, scan in cases[0].scans.items()}
        values = {key: Value(role, self.forms[key][0], key) for key, role in self._roles}
        self.channels = channel_counts(follow(engine.ops, values)[0])
        self._sampler = Sampler(engine.nodes[: engine.first_random])
        # After a random step, only the patch's own whole volumes may show what a step will find.
        self.is_late = any(measurement.is_late for measurement in engine.measurements.values())
        # With its statistics given, a leading step needs no voxel but its own.
        self.given = steps[0]._with_given_statistics() if steps and not self.is_late else None
        if self.given:
            self.boxes = Engine([self.given.step, *steps[1:]], options)
        self._head: Runner | None = None
        if not self.is_late and _ops_to_prepare(self.boxes) and (count := _ops_to_prepare(engine)):
            self._split(count, cases[0])
        fills = (op.fill for op in self.boxes.ops if isinstance(op, ResampleOp))
        self._needs_minima = any(MINIMUM in (IMAGE.fill(own), MAP.fill(own)) for own in fills)
        for key, role in engine.coordinates.roles.items():
            if key in cases[0].others:
                with within(key):
                    rows = rows_batch([np.asarray(case.others[key]) for case in cases], role).value
                for case, own in zip(cases, rows, strict=True):
                    case.others[key] = own[0, 0].copy()
        for case in () if self._head else cases:
            case.stays = self._takes_room(case)

    @property
    def is_split(self) -> bool:
        """Whether patches are read from prepared volumes, and not from the cases' own."""
        return self._head is not None

    def _split(self, count: int, case: Case) -> None:
        engine, meta = self.whole, MetaAllocator(gpu=False)
        self._head = Runner(engine.ops[:count], engine.runner.options._replace(goes_on=True))
        batches = {
            key: as_batch(meta.array((1, channels, *case.shape), dtype), "NCDHW")
            for key, (channels, dtype) in self.forms.items()
        }
        with within(case.name):
            slots = self._head.widest_slots(self._roles, batches, self._draw(case, nowhere))
        self.forms = {k: (int(s.spec.shape[0, 0]), s.spec.dtype.numpy()) for k, s in slots.items()}
        carried = tuple(Carried(key, slot.final, slot.negatives) for key, slot in slots.items())
        self.given = None
        self.boxes = engine.after(count, {key: slot.role for key, slot in slots.items()}, carried)

    def _takes_room(self, case: Case) -> bool:
        size = sum(scan.nbytes for scan in case.stored.values())
        with self._lock:
            fits = self._device.is_gpu and size <= self._room
            self._room -= size * fits
        return fits

    def prepare(self, case: Case) -> None:
        with case.lock:
            if case.is_ready:
                return
            whole = _WholeCase(case, self._dtypes, self._device, self.is_split)
            if self._head or (self.whole.measurements and not self.is_late):
                drawn = self._measure(case, whole)
                if self._head:
                    self._run_head(self._head, case, whole, drawn)
            whole.forget()
            self._open(case)
            case.is_ready = True

    def _open(self, case: Case) -> None:
        """Takes what remains to be known of the volumes that patches are read from."""
        for scan in case.stored.values():
            scan.open()
        if self.given and case.images:
            scans = (case.scans[key] for key in self.given.keys or case.images)
            case.statistics = np.hstack([scan.statistics(self.given.nonzero) for scan in scans])
        if self._needs_minima:
            case.minima = {key: scan.minima() for key, scan in case.stored.items()}
        keep = self._device.keep
        if case.stays:
            case.resident = {k: keep(s.slab(0, s.shape[1])) for k, s in case.stored.items()}
        for key in self.whole.coordinates.roles:
            case.others |= {
                k: keep(case.others[k]) for k in case.others.keys() & {key, flags_key(key)}
            }

    def _draw(self, case: Case, source: AnswerSource) -> DrawnBatch:
        """The values of the steps before the first random one."""
        return self._sampler.draw(np.zeros(1, np.uint64), grid_of([case]), self.channels, source)

    def _measure(self, case: Case, whole: "_WholeCase") -> DrawnBatch:
        """Makes the case's tables, each as soon as the steps before it have drawn."""
        measurements = self.whole.measurements

        def table(step: int, drawn: DrawnBatch, query: Query) -> Mapping[int, Any]:
            measurement = measurements[step]
            roles, others = measurement.inputs(self._roles), [dict(case.others)]

            def search() -> Mapping[int, Any]:
                batches = whole.batches([key for key, _ in roles], bool(measurement.ops))
                with within(case.name):
                    return query.table(measurement.seen(roles, batches, drawn, others))

            entry = self._table_entry(case, [key for key, _ in roles], measurement, query)
            case.tables[step, query] = CaseTable(search, entry, self._files)
            return case.tables[step, query].rows()

        source = from_tables(measurements, lambda own, query, _: table(len(own.params), own, query))
        drawn = self._draw(case, source)
        for step in measurements:
            for query in self.whole.nodes[step].step._queries if step >= len(drawn.params) else ():
                table(step, drawn, query)
        return drawn

    def _table_entry(
        self, case: Case, keys: list[str], measurement: Measurement, query: Query
    ) -> Entry | None:
        """Where a table is kept on disk, unless it is of arrays, points or boxes."""
        if not keys or not all(case.scans[key].paths for key in keys):
            return None
        components = getattr(query, "components", None)
        if measurement.ops or query != Foreground(components=components):
            is_of_rows = not self.whole.coordinates.roles.keys().isdisjoint(query.keys)
            end = max((op.index + 1 for op in measurement.ops), default=0)
            return None if is_of_rows else self._entry(case, keys, "measured", end, query)
        label = case.scans[default_label(keys)]
        name = f"components{components}" if components else "foreground"
        return Entry(label.paths, name + "-of-channels" * (label.shape[0] > 1))

    def _entry(self, case: Case, keys: Collection[str], kind: str, end: int, *more: Any) -> Entry:
        """The entry for what the steps up to `end` make of some volumes.

        Only the loader's own life can vouch for arrays and for users' functions.
        """
        steps, scans = [node.step for node in self.whole.nodes[:end]], [case.scans[k] for k in keys]
        if any(step._holds_code for step in steps) or not all(scan.paths for scan in scans):
            return Entry((), f"{kind}-{secrets.token_hex(16)}")
        forms = [(key, role.name, self._dtypes[key].name) for key, role in self._roles]
        grid = case.affine is None or case.affine.tolist()
        text = repr((steps, self.whole.runner.options.label_interpolation, forms, grid, more))
        digest = hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
        return Entry(sum((scan.paths for scan in scans), ()), f"{kind}-{digest}")

    def _run_head(self, head: Runner, case: Case, whole: "_WholeCase", drawn: DrawnBatch) -> None:
        end = head.ops[-1].index + 1
        measures = any(k.statistics for op in head.ops if isinstance(op, StageOp) for k in op.kinds)

        def make(key: str) -> NDArray[Any]:
            with within(case.name):
                batch = as_batch(whole.after(head, self._roles, drawn)[key], "NCDHW")
            volume = host_sample(batch, 0).astype(self.forms[key][1], order="C")
            if measures and self.boxes.roles[key] is IMAGE and any(map(_is_lost, volume)):
                raise ArgumentError(
                    f"{case.scans.get(key, case).name} holds NaN or infinity, so it has no "
                    "statistics; begin the pipeline with Pointwise(np.nan_to_num)"
                )
            return volume

        size = tuple(drawn.grids[end].shape[0].tolist())
        case.stored = {
            key: PreparedScan(
                f"{key} of {case.name}",
                (channels, *size),
                dtype,
                functools.partial(
                    self._files.prepared,
                    self._entry(case, case.scans, "prepared", end, key),
                    functools.partial(make, key),
                ),
            )
            for key, (channels, dtype) in self.forms.items()
        }
        for scan in case.stored.values():
            scan.open()
        head.move_rows(drawn, [case.others])
        case.stays = self._takes_room(case)


class _WholeCase:
    """The whole volumes of a case, which are read when they are first needed and then held.

    After `forget` nothing is held, as what a damaged entry needs again is seldom needed twice.
    """

    def __init__(self, case: Case, dtypes: dict[str, Any], device: Host, is_split: bool) -> None:
        self._scans, self._dtypes, self._device = case.scans, dtypes, device
        self._is_split = is_split
        self._held: dict[Any, Any] | None = {}

    def forget(self) -> None:
        self._held = None

    def _once(self, name: Any, make: Any) -> Any:
        held = {} if self._held is None else self._held
        if name not in held:
            held[name] = make()
        return held[name]

    def batches(self, keys: Collection[str], on_device: bool) -> dict[str, Batch]:
        """Batches of one sample. What is only looked at may stay on the host, and even on disk."""

        def read(key: str) -> Any:
            scan = self._scans[key]
            if not (on_device or self._is_split):
                return scan.whole()
            voxels = scan.decoded() if self._is_split else scan.slab(0, scan.shape[1])
            return self._device.keep(voxels.astype(self._dtypes[key], copy=False))

        arrays = {
            k: self._once((k, on_device or self._is_split), lambda k=k: read(k)) for k in keys
        }
        return {key: as_batch(array[None], "NCDHW") for key, array in arrays.items()}

    def after(self, head: Runner, roles: Any, drawn: DrawnBatch) -> Any:
        """The volumes that the leading ops give."""
        return self._once(
            head, lambda: head.run_drawn(roles, self.batches(self._scans, True), drawn, ())[0]
        )


def _ops_to_prepare(engine: Engine) -> int:
    return whole_volume_ops(engine.ops, engine.runner.options.shares_passes, engine.first_random)


def _is_lost(plane: NDArray[Any]) -> bool:
    """Whether a channel has nothing left but NaN, and the background that a step has left alone."""
    is_nan = np.isnan(plane)
    return bool(is_nan.any() and (is_nan.all() or np.nanmin(plane) == np.nanmax(plane)))
