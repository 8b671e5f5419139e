"""The work that is done once for each case, so that a patch needs only its own box.

Steps that measure get a table of the case. Where the leading steps cannot run on a box, as a
percentile cannot, they run on the whole case, and patches are read from what they give.
"""

import functools
import os
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpp3d.arrays.batch import as_batch
from rpp3d.arrays.meta import MetaAllocator
from rpp3d.data import statistics
from rpp3d.data.cases import Case
from rpp3d.data.devices import Host
from rpp3d.data.measuring import Measurer, WholeCase
from rpp3d.data.progress import Progress
from rpp3d.data.scans import ArrayScan
from rpp3d.data.store import Files
from rpp3d.errors import ArgumentError, ArgumentTypeError, within
from rpp3d.kernels.copy.download import host_sample
from rpp3d.memory import check_memory
from rpp3d.pipeline.answers import nowhere
from rpp3d.pipeline.engine import Engine
from rpp3d.pipeline.pipeline import Pipeline
from rpp3d.program.drawn import DrawnBatch
from rpp3d.program.ops import ResampleOp, StageOp
from rpp3d.program.options import Carried
from rpp3d.program.positions import flags_key, rows_batch
from rpp3d.program.regions import hindrance, whole_volume_ops
from rpp3d.program.roles import IMAGE, MAP, MINIMUM, Role
from rpp3d.program.runner import Runner


class Preparation:
    """Prepares cases, of which up to `room` bytes stay on the device.

    `whole` is the engine for whole cases, and `boxes` the one that draws and runs for their boxes.
    `forms` has the channels and dtype of each volume that `boxes` takes.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        engine: Engine,
        cases: list[Case],
        files: Files,
        device: Host,
        room: float,
        progress: Progress,
    ) -> None:
        steps, options = pipeline.steps, pipeline.options
        self.whole = self.boxes = engine
        self._files, self._device, self._room, self._lock = files, device, room, threading.Lock()
        self._progress = progress
        self._measurer = measurer = Measurer(engine, cases, files, device, progress)
        self._roles, self.channels = measurer.roles, measurer.channels
        self.forms = {k: (scan.shape[0], measurer.dtypes[k]) for k, scan in cases[0].scans.items()}
        measuring = [step for step, queries in measurer.queries.items() if queries]
        # After a random step, only the patch's own whole volumes may show what a step will find.
        self._late = [step for step in measuring if engine.measurements[step].is_late]
        self._has_tables = bool(measuring) and not self.is_late
        # With its statistics given, a leading step needs no voxel but its own.
        self.given = steps[0]._with_given_statistics() if steps and not self.is_late else None
        if self.given:
            self.boxes = Engine([self.given.step, *steps[1:]], options)
        self._head: Runner | None = None
        if not self.is_late and _ops_to_prepare(self.boxes) and (count := _ops_to_prepare(engine)):
            self._head = Runner(engine.ops[:count], engine.runner.options._replace(goes_on=True))
        self._check_fits(cases)
        if self._head:
            self._split(self._head, cases[0])
        fills = (op.fill for op in self.boxes.ops if isinstance(op, ResampleOp))
        self._needs_minima = any(MINIMUM in (IMAGE.fill(own), MAP.fill(own)) for own in fills)
        for key, role in engine.coordinates.roles.items():
            if key in cases[0].others:
                _read_rows(cases, key, role)
        for case in () if self._head else cases:
            case.stays = self._takes_room(case)

    @property
    def is_late(self) -> bool:
        """Whether a step must measure each patch's own whole volumes."""
        return bool(self._late)

    def why_whole(self) -> str | None:
        """Says which step makes each patch of a crop need whole volumes, if one does."""
        nodes = self.whole.nodes
        if self._late:
            cause = nodes[self.whole.measurements[self._late[0]].since - 1].name
            return f"{nodes[self._late[0]].name} must search what {cause} has made of them"
        if found := hindrance(self.boxes.ops, self.whole.runner.options.shares_passes):
            cause, crop = (op.name for op in found)
            return f"{cause} comes before {crop}, and needs more than its box"
        return None

    def _check_fits(self, cases: list[Case]) -> None:
        """Refuses now a case that would be read whole, and that the memory could never hold."""
        engine, largest = self.whole, max(cases, key=lambda case: case.nbytes)
        seeing = (engine.measurements[n] for n, own in self._measurer.queries.items() if own)
        spatial = [op for op in self.boxes.ops if isinstance(op, ResampleOp)]
        if self._head:
            cause = f"the steps up to {self._head.ops[-1].name} must run on all of it once"
        elif ops := next((own.ops for own in seeing if not own.is_local), None):
            cause = f"a step must search what {ops[-1].name} makes of all of it"
        elif not any(op.cuts or op.fixes_size for op in spatial):
            cause = "no step crops it"
        elif not (cause := self.why_whole() or ""):
            return
        check_memory(largest.nbytes, f"{largest.name} is read whole, as {cause}, and")

    @property
    def is_split(self) -> bool:
        """Whether patches are read from prepared volumes, and not from the cases' own."""
        return self._head is not None

    def _split(self, head: Runner, case: Case) -> None:
        engine, meta = self.whole, MetaAllocator(gpu=False)
        batches = {
            key: as_batch(meta.array((1, channels, *case.shape), dtype), "NCDHW")
            for key, (channels, dtype) in self.forms.items()
        }
        with within(case.name):
            slots = head.widest_slots(self._roles, batches, self._measurer.draw(case, nowhere))
        self.forms = {k: (int(s.spec.shape[0, 0]), s.spec.dtype.numpy()) for k, s in slots.items()}
        carried = tuple(Carried(key, slot.final, slot.negatives) for key, slot in slots.items())
        self.given = None
        self.boxes = engine.after(
            len(head.ops), {key: slot.role for key, slot in slots.items()}, carried
        )

    def _takes_room(self, case: Case) -> bool:
        size = case.nbytes
        with self._lock:
            fits = self._device.is_gpu and size <= self._room
            self._room -= size * fits
        return fits

    def prepare(self, case: Case) -> None:
        """Makes a case ready. After a failure, such as a full disk, a later pass may try again."""
        with case.lock:
            if case.is_ready:
                return
            with self._progress.case():
                others = dict(case.others)
                whole = WholeCase(case, self._measurer.dtypes, self._device, self.is_split)
                if self._head or self._has_tables:
                    drawn = self._measurer.measure(case, whole)
                    if self._head:
                        self._run_head(self._head, case, whole, drawn)
                        self._head.move_rows(drawn, [others])
                whole.forget()
                self._open(case)
            keys = self.whole.coordinates.roles
            rows = others.keys() & {*keys, *map(flags_key, keys)}
            case.others = others | {key: self._device.keep(others[key]) for key in rows}
            case.is_ready = True

    def _open(self, case: Case) -> None:
        """Takes what remains to be known of the volumes that patches are read from."""
        for scan in case.stored.values():
            scan.open()
        store, progress = self._files.store, self._progress
        if (given := self.given) and case.images:
            scans = (case.scans[key] for key in given.keys or case.images)
            case.statistics = np.hstack(
                [statistics.moments(scan, given.nonzero, store, progress) for scan in scans]
            )
        if self._needs_minima:
            case.minima = {k: statistics.minima(s, store, progress) for k, s in case.stored.items()}
        if case.stays:
            case.resident = self.uploaded(case)

    def uploaded(self, case: Case) -> dict[str, Any]:
        """Copies the volumes that patches are read from to the device."""
        return {k: self._device.keep(own.copy(own.whole_box)) for k, own in case.stored.items()}

    def _run_head(self, head: Runner, case: Case, whole: WholeCase, drawn: DrawnBatch) -> None:
        """Runs the leading ops on a case, and has its patches read from what they give.

        The closures leave out the case, which would otherwise hold itself, and with that its disk
        and GPU memory until Python next collects garbage.
        """
        end, name, scans, files = head.ops[-1].index + 1, case.name, case.scans, self._files
        measures = any(k.statistics for op in head.ops if isinstance(op, StageOp) for k in op.kinds)

        def make(key: str) -> NDArray[Any]:
            with within(name):
                batch = as_batch(whole.after(head, self._roles, drawn)[key], "NCDHW")
            volume = host_sample(batch, 0).astype(self.forms[key][1], order="C")
            if measures and self.boxes.roles[key] is IMAGE and any(map(_is_lost, volume)):
                raise ArgumentError(
                    f"{scans[key].name if key in scans else name} holds NaN or infinity, so it has "
                    "no statistics; begin the pipeline with Pointwise(np.nan_to_num)"
                )
            return volume

        def voxels(key: str) -> Any:
            entry = self._measurer.entry(case, scans, "prepared", end, key)
            mapped = functools.partial(files.store.get, entry, functools.partial(make, key))
            return functools.partial(files.volume, entry, mapped)

        size = tuple(drawn.grids[end].shape[0].tolist())
        case.stored = {
            key: ArrayScan(f"{key} of {case.name}", (channels, *size), dtype, voxels(key))
            for key, (channels, dtype) in self.forms.items()
        }
        for scan in case.stored.values():
            scan.open()
        case.stays = case.stays or self._takes_room(case)


def _read_rows(cases: list[Case], key: str, role: Role) -> None:
    """Replaces the cases' points or boxes by checked copies, which all have one dtype."""
    given = [case.others[key] for case in cases]
    if paths := [own for own in given if isinstance(own, str | os.PathLike)]:
        raise ArgumentTypeError(
            f"{key} is the path {paths[0]}; {role.name} are not read from files, so give each case "
            f"an array (K, {role.width} or more)"
        )
    with within(key):
        rows = rows_batch(
            [own if isinstance(own, list) else np.asarray(own) for own in given], role
        ).value
    for case, own in zip(cases, rows, strict=True):
        case.others[key] = own[0, 0].copy()


def _ops_to_prepare(engine: Engine) -> int:
    return whole_volume_ops(engine.ops, engine.runner.options.shares_passes, engine.first_random)


def _is_lost(plane: NDArray[Any]) -> bool:
    """Whether a channel has nothing left but NaN, and the background that a step has left alone."""
    is_nan = np.isnan(plane)
    return bool(is_nan.any() and (is_nan.all() or np.nanmin(plane) == np.nanmax(plane)))
