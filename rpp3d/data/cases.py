"""The user's cases, checked against each other, and what is found out once for each."""

import hashlib
import numbers
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.batch import as_batch
from rpp3d.data.devices import Host
from rpp3d.data.scans import Files, Scan
from rpp3d.errors import ArgumentError, ArgumentTypeError, within
from rpp3d.geometry.anatomy import orientation
from rpp3d.geometry.parameters import Floats
from rpp3d.io.grid import check_same_grid
from rpp3d.io.space import upright
from rpp3d.ops.foreground import Locations, find_foreground
from rpp3d.pipeline.inputs import not_a_volume
from rpp3d.program.drawn import DrawnBatch
from rpp3d.program.measure import Measurement
from rpp3d.program.roles import IMAGE, LABEL, Role
from rpp3d.transforms.step import GivenStatistics


class Search(NamedTuple):
    """What a foreground crop looks for, and the look-ups that the labels go through before it."""

    components: int | None
    measurement: Measurement | None


class Needs(NamedTuple):
    """What a pipeline asks of every case."""

    searches: dict[int, Search]  # by the index of the step
    statistics: GivenStatistics | None  # of a leading step that would measure them


class Case:
    def __init__(
        self, given: Mapping[str, Any], name: str, roles: Mapping[str, Role | None], files: Files
    ) -> None:
        self.scans: dict[str, Scan] = {}
        for key, value in given.items():
            if roles.get(key) and isinstance(value, numbers.Number):
                raise ArgumentTypeError(
                    f"{name}[{key!r}] is the number {value}. {not_a_volume(key)}"
                )
            if roles.get(key):
                self.scans[key] = Scan(value, f"{name}[{key!r}]", roles[key] is LABEL, files)
        self.others = {key: value for key, value in given.items() if key not in self.scans}
        for key, value in self.others.items():
            if key not in roles and _is_volume(value):
                raise ArgumentError(
                    f"{name}[{key!r}] is a volume with no role: give the pipeline "
                    f"roles={{{key!r}: ...}} with 'image', 'label', 'map', or None to pass it on"
                )
        if not self.scans:
            raise ArgumentError(f"{name} has the keys {list(given)}; name one 'image'")
        self.images = sorted((key for key in self.scans if roles[key] is IMAGE), key=str)
        self._labels = sorted((key for key in self.scans if roles[key] is LABEL), key=str)
        self._searches: dict[Search, tuple[Callable[[], Locations], str | None]] = {}
        keys = dict.fromkeys([*self.images, *self.scans])
        first, *rest = scans = [self.scans[key] for key in keys]
        for scan in rest:
            if scan.shape[1:] != first.shape[1:]:
                raise ArgumentError(
                    f"{scan.name} measures {scan.shape[1:]}, and {first.name} {first.shape[1:]}; "
                    "they must lie on the same grid"
                )
        placed = [scan.placed for scan in scans if scan.placed]
        with within(name):
            for other in placed[1:]:
                check_same_grid(placed[0], other)
        self.shape = first.shape[1:]
        self.spacing: Floats | None = None
        self.orientation: tuple[int, ...] | None = None
        self.affine: Floats | None = None
        if placed:
            self.set_affine(placed[0].affine)
        self.nbytes = sum(scan.nbytes for scan in self.scans.values())
        self.stays = self.is_ready = False
        self.resident: dict[str, Any] = {}
        self.statistics: Floats = np.zeros((2, 0))
        self._lock = threading.Lock()

    def set_affine(self, affine: Floats) -> None:
        self.spacing, self.orientation = np.linalg.norm(affine[:3, :3], axis=0), orientation(affine)
        self.affine = affine

    def prepare(self, needs: Needs, device: Host) -> None:
        with self._lock:
            if self.is_ready:
                return
            for scan in self.scans.values():
                scan.open()
            for search in needs.searches.values():
                self._searches.setdefault(search, self._plan_search(search, device))
                self.foreground(search)
            if (given := needs.statistics) and self.images:
                parts = [
                    self.scans[key].statistics(given.nonzero) for key in given.keys or self.images
                ]
                self.statistics = np.concatenate(parts, axis=1)
            if self.stays:
                self.resident = {
                    key: device.keep(scan.slab(0, self.shape[0]))
                    for key, scan in self.scans.items()
                }
            self.is_ready = True

    def _plan_search(
        self, search: Search, device: Host
    ) -> tuple[Callable[[], Locations], str | None]:
        """The function that searches, and the name of its entry in the cache if it has one."""
        if not self._labels:
            raise ArgumentError("a foreground crop needs a label in each case")
        (components, measurement), scan = search, self._label
        scans = {key: self.scans[key] for key in self._labels}
        entry = f"components{components}" if components else "foreground"
        entry += "-of-channels" * (scan.shape[0] > 1)
        if measurement is None:
            return lambda: find_foreground(scan.whole(), components=components), entry

        def after_look_ups() -> Any:
            batches = {
                k: as_batch(device.keep(s.slab(0, s.shape[1]))[None], "NCDHW")
                for k, s in scans.items()
            }
            roles, drawn = tuple((key, LABEL) for key in scans), DrawnBatch(1, [], [], [])
            return find_foreground(
                measurement.label(roles, batches, drawn, ()).value, components=components
            )[0]

        digest = hashlib.blake2b(repr(measurement.ops).encode(), digest_size=8).hexdigest()
        return after_look_ups, f"{entry}-after-{digest}" if len(scans) == 1 else None

    @property
    def _label(self) -> Scan:
        return self.scans["label" if "label" in self._labels else self._labels[0]]

    def foreground(self, search: Search) -> Locations:
        return self._label.foreground(search, *self._searches[search])


def _is_volume(value: Any) -> bool:
    if isinstance(value, str):
        return os.path.isfile(value)
    shape = getattr(
        getattr(value, "data", None) if hasattr(value, "affine") else value, "shape", ()
    )
    return isinstance(value, os.PathLike) or len(shape) >= 3


def read_cases(given: Any, roles: Mapping[str, Role | None], files: Files) -> list[Case]:
    """Reads every header, so that a missing file or a stray grid shows before training begins."""
    if not isinstance(given, Sequence) or isinstance(given, str):
        raise ArgumentTypeError(
            f"cases is a {type(given).__name__}; expected a list such as [{{'image': path}}]"
        )
    if not given:
        raise ArgumentError("cases is empty; expected at least one mapping from key to path")
    cases: list[Case] = []
    for n, one in enumerate(given):
        if not isinstance(one, Mapping):
            raise ArgumentTypeError(
                f"cases[{n}] is a {type(one).__name__}; expected a mapping from key to path"
            )
        if one.keys() != given[0].keys():
            raise ArgumentError(
                f"cases[{n}] has the keys {list(one)}, and cases[0] {list(given[0])}; "
                "all must have the same"
            )
        cases.append(case := Case(one, f"cases[{n}]", roles, files))
        for key, scan in case.scans.items():
            if scan.shape[0] != (first := cases[0].scans[key]).shape[0]:
                raise ArgumentError(
                    f"{scan.name} has {scan.shape[0]} channels, and {first.name} {first.shape[0]}; "
                    "all must have as many"
                )
    # Bare arrays have no spacing. Beside others, or from files, they get a Volume's default.
    if any(scan.is_file or scan.placed for case in cases for scan in case.scans.values()):
        for case in cases:
            if case.spacing is None:
                case.set_affine(upright((1, 1, 1)))
    return cases
