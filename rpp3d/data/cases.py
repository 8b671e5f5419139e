"""The user's cases, checked against each other, and what is known of each."""

import numbers
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rpp3d.data.scans import Files, Scan, check_one_grid, open_scan
from rpp3d.data.tables import CaseTable
from rpp3d.errors import ArgumentError, ArgumentTypeError, within
from rpp3d.geometry.anatomy import orientation
from rpp3d.geometry.parameters import Floats
from rpp3d.io.space import upright
from rpp3d.pipeline.engine import Engine
from rpp3d.pipeline.inputs import not_a_volume
from rpp3d.pipeline.pipeline import Pipeline
from rpp3d.program.drawn import GridInfo, folded
from rpp3d.program.measure import Query
from rpp3d.program.roles import IMAGE, LABEL, Role


class Case:
    """`scans` are the user's volumes, and `stored` those that patches are read from."""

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
                self.scans[key] = open_scan(value, f"{name}[{key!r}]", roles[key] is LABEL, files)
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
        keys = dict.fromkeys([*self.images, *self.scans])
        first, *_ = scans = [self.scans[key] for key in keys]
        with within(name):
            check_one_grid(scans)
        placed = [scan.placed for scan in scans if scan.placed]
        self.shape = first.shape[1:]
        self.spacing: Floats | None = None
        self.orientation: tuple[int, ...] | None = None
        self.affine: Floats | None = None
        if placed:
            self.set_affine(placed[0].affine)
        self.name = f"{name}, {first.name}" if first.paths else name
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

    def set_affine(self, affine: Floats) -> None:
        self.spacing, self.orientation = np.linalg.norm(affine[:3, :3], axis=0), orientation(affine)
        self.affine = affine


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
    return isinstance(value, os.PathLike) or len(shape) >= 3


def read_cases(given: Any, pipeline: Pipeline, files: Files) -> list[Case]:
    """Reads every header, so that a missing file or a stray grid shows before training begins."""
    if not isinstance(given, Sequence) or isinstance(given, str):
        raise ArgumentTypeError(
            f"cases is a {type(given).__name__}; expected a list such as [{{'image': path}}]"
        )
    if not given:
        raise ArgumentError("cases is empty; expected at least one mapping from key to path")
    cases: list[Case] = []
    roles = Engine(pipeline.steps, pipeline.options).roles
    as_case = getattr(pipeline, "as_case", dict)  # which a pipeline from MONAI has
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
        cases.append(case := Case(as_case(one), f"cases[{n}]", roles, files))
        for key, scan in case.scans.items():
            if scan.shape[0] != (first := cases[0].scans[key]).shape[0]:
                raise ArgumentError(
                    f"{scan.name} has {scan.shape[0]} channels, and {first.name} {first.shape[0]}; "
                    "all must have as many"
                )
    # Bare arrays have no spacing. Beside others, or from files, they get a Volume's default.
    if any(scan.paths or scan.placed for case in cases for scan in case.scans.values()):
        for case in cases:
            if case.spacing is None:
                case.set_affine(upright((1, 1, 1)))
    return cases
