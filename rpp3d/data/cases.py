"""The user's cases, checked against each other, and what is known of each."""

import numbers
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rpp3d.data.grids import Grids
from rpp3d.data.scans import JoinedScan, Scan, open_scan
from rpp3d.data.tables import CaseTable
from rpp3d.errors import ArgumentError, ArgumentTypeError, within
from rpp3d.geometry.anatomy import orientation
from rpp3d.geometry.parameters import Floats, host_array
from rpp3d.io.source import Source
from rpp3d.io.space import upright
from rpp3d.pipeline.inputs import not_a_volume
from rpp3d.pipeline.pipeline import Pipeline
from rpp3d.program.drawn import GridInfo, folded
from rpp3d.program.measure import Query
from rpp3d.program.roles import IMAGE, LABEL, Role
from rpp3d.transforms.queries import read_rows


class Case:
    """One of a loader's cases. `scans` are the user's volumes, and patches come from `stored`."""

    def __init__(
        self,
        given: Mapping[str, Any],
        name: str,
        roles: Mapping[str, Role | None],
        grids: Grids,
        folder: str,
    ) -> None:
        parts: dict[str, list[Scan]] = {}
        for key in filter(roles.get, given):
            named = _channels(given[key], f"{name}[{key!r}]", key)
            is_label = roles[key] is LABEL
            parts[key] = [open_scan(v, n, is_label, grids.files, folder) for n, v in named.items()]
        self.others = {key: value for key, value in given.items() if key not in parts}
        for key, value in self.others.items():
            if key not in roles and _is_volume(value):
                raise ArgumentError(
                    f"{name}[{key!r}] is a volume with no role: give the pipeline "
                    f"roles={{{key!r}: ...}} with 'image', 'label', 'map', or None to pass it on"
                )
        if not parts:
            raise ArgumentError(f"{name} has the keys {list(given)}; name one 'image'")
        self.images = sorted((key for key in parts if roles[key] is IMAGE), key=str)
        first, *_ = ordered = [scan for key in [*self.images, *parts] for scan in parts[key]]
        placed = next((scan for scan in ordered if scan.affine is not None), None)
        self.scans: dict[str, Scan] = {}
        for key, own in parts.items():
            with within(name):
                fitted = [grids.onto(scan, first, placed, roles[key] is LABEL) for scan in own]
            self.scans[key] = JoinedScan(fitted) if len(fitted) > 1 else fitted[0]
        self.shape = first.shape[1:]
        self.spacing: Floats | None = None
        self.orientation: tuple[int, ...] | None = None
        self.affine: Floats | None = None
        if placed and placed.affine is not None:
            self.set_affine(placed.affine)
        self.name = f"{name}, {first.name}" if first.name[: len(name)] != name else name
        self.locations: Mapping[Any, Any] | None = None
        # The rest is filled in when the case is prepared.
        self.lock, self.stored = threading.Lock(), self.scans
        self.stays = self.is_ready = False
        self.resident: dict[str, Any] = {}
        self.tables: dict[tuple[int, Query], CaseTable] = {}
        self.statistics: Floats = np.zeros((2, 0))
        self.minima: dict[str, Floats] = {}

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return next(iter(self.stored.values())).shape[1:]

    @property
    def nbytes(self) -> int:
        """The size of the volumes that patches are read from."""
        return sum(scan.nbytes for scan in self.stored.values())

    def set_affine(self, affine: Floats) -> None:
        self.spacing, self.orientation = np.linalg.norm(affine[:3, :3], axis=0), orientation(affine)
        self.affine = affine


def _channels(value: Any, argument: str, key: str) -> dict[str, Any]:
    """What a key holds for each of its files or arrays, by the names that errors give them."""
    if isinstance(value, numbers.Number):
        raise ArgumentTypeError(f"{argument} is the number {value}. {not_a_volume(key)}")
    is_list = isinstance(value, list | tuple)
    if is_list and not value:
        raise ArgumentError(
            f"{argument} is an empty list; expected a file for each channel. {not_a_volume(key)}"
        )
    if isinstance(value[0], numbers.Number) if is_list else getattr(value, "ndim", 3) < 2:
        raise ArgumentTypeError(f"{argument} holds the numbers {value}. {not_a_volume(key)}")
    if not is_list:
        return {argument: value}
    return {f"{argument}[{n}]": one for n, one in enumerate(value)}


def grid_of(cases: Sequence[Case]) -> GridInfo:
    """The cases as the first step finds them."""
    shapes = folded(np.array([case.shape for case in cases], np.int64))
    if cases[0].spacing is None:
        return GridInfo(shapes)
    spacing, order = zip(*((case.spacing, case.orientation) for case in cases), strict=True)
    affines = np.array([case.affine for case in cases])
    return GridInfo(shapes, np.array(spacing), np.array(order), affine=affines)


def _is_volume(value: Any) -> bool:
    if isinstance(value, str):
        return os.path.isfile(value)
    shape = getattr(
        getattr(value, "data", None) if hasattr(value, "affine") else value, "shape", ()
    )
    return isinstance(value, os.PathLike | Source) or len(shape) >= 3


def copied_cases(given: Any) -> list[dict[str, Any]]:
    """Copies the user's cases, so that no later change reaches them, with keys in one order."""
    if not isinstance(given, Sequence) or isinstance(given, str):
        raise ArgumentTypeError(
            f"cases is a {type(given).__name__}; expected a list such as [{{'image': path}}]"
        )
    if not given:
        raise ArgumentError("cases is empty; expected at least one mapping from key to path")
    cases: list[dict[str, Any]] = []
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
        cases.append({k: one[k].copy() if type(one[k]) is list else one[k] for k in given[0]})
    return cases


def open_cases(
    given: list[dict[str, Any]],
    pipeline: Pipeline,
    roles: Mapping[str, Role | None],
    grids: Grids,
    folder: str,
) -> list[Case]:
    """Reads every header, so that a missing file or a stray grid shows before training begins."""
    cases: list[Case] = []
    for n, one in enumerate(given):
        cases.append(case := Case(pipeline._as_case(one), f"cases[{n}]", roles, grids, folder))
        for key, scan in case.scans.items():
            if scan.shape[0] != (first := cases[0].scans[key]).shape[0]:
                raise ArgumentError(
                    f"{scan.name} has {scan.shape[0]} channels, and {first.name} {first.shape[0]}; "
                    "all must have as many"
                )
    # Bare arrays have no spacing. Beside others, or from files, they get a Volume's default.
    scans = (scan for case in cases for scan in case.scans.values())
    if any(scan.sources or scan.affine is not None for scan in scans):
        for case in cases:
            if case.spacing is None:
                case.set_affine(upright((1, 1, 1)))
    return cases


def set_locations(cases: list[Case], locations: Any, queries: Sequence[Query]) -> None:
    """Gives each case its entry, which is checked now and not in the middle of an epoch."""
    if not isinstance(locations, list | tuple) or len(locations) != len(cases):
        raise ArgumentError(
            f"locations must be a list with an entry for each of {len(cases)} cases"
        )
    if not queries:
        raise ArgumentError(
            "locations says where to aim, and no step aims; use RandomCrop(size, foreground=1)"
        )
    for n, (case, given) in enumerate(zip(cases, locations, strict=True)):
        with within(f"locations[{n}]"):
            by_class = given if isinstance(given, Mapping) else {1: given}
            rows = {key: host_array(own, "it") for key, own in by_class.items()}
            case.locations = {key: read_rows(own, key) for key, own in rows.items() if own.size}
            for own in case.locations.values():
                _check_within(own, case.shape)
            for query in queries:
                query.pick(query.from_locations(case.locations) or {}, (0, 0))


def _check_within(rows: Any, shape: tuple[int, ...]) -> None:
    start, end = rows[:, :3], rows[:, 3:] if rows.shape[1] == 6 else rows + 1
    if (outside := ((end <= 0) | (end <= start) | (start >= shape)).any(axis=1)).any():
        raise ArgumentError(
            f"{rows[outside.argmax()].tolist()} has no voxel within the case's D, H, W of {shape}; "
            "expected voxels as d, h, w, or boxes as a start and then an exclusive end"
        )
