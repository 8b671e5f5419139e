"""Puts patches where nnU-Net's own loader would, from the class locations that it has stored."""

import functools
import pickle
from collections.abc import ItemsView, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Flags
from rpp3d.ops.foreground import Locations
from rpp3d.program.domains import PROBABILITY
from rpp3d.program.drawn import GridInfo, Move, StepParams, axis_map
from rpp3d.program.measure import Query
from rpp3d.program.ops import ResampleOp
from rpp3d.transforms.fields import each, flag, label_value, optional, read_size, whole
from rpp3d.transforms.queries import Foreground
from rpp3d.transforms.rng import StepRng
from rpp3d.transforms.settings import setting
from rpp3d.transforms.step import Bordered
from rpp3d.transforms.types import Size

_KEPT_BYTES = 512 << 20  # of a loader's locations; those of further cases are read for each patch


class LocationFiles:
    """Reads the class locations in nnU-Net's pickles, and keeps the first that it has read."""

    def __init__(self) -> None:
        self._kept: dict[Path, Locations] = {}
        self._room = _KEPT_BYTES

    def read(self, path: Path) -> Locations:
        if path in self._kept:
            return self._kept[path]
        try:
            stored = pickle.loads(path.read_bytes())["class_locations"]
            found = {_class_key(key): _voxels(rows) for key, rows in stored.items() if len(rows)}
        except Exception as error:
            raise ArgumentError(f"cannot read the class locations in {path}: {error!r}") from error
        if (size := sum(rows.nbytes for rows in found.values())) <= self._room:
            self._kept[path], self._room = found, self._room - size
        return found


def _class_key(key: Any) -> Any:
    return tuple(map(int, key)) if isinstance(key, tuple) else int(key)


def _voxels(rows: Any) -> Any:
    """nnU-Net's rows are int64, and begin with a channel."""
    voxels = np.asarray(rows)[:, 1:]
    return voxels.astype(np.min_scalar_type(voxels.max()))


class CaseLocations(Mapping[Any, Any]):
    """The class locations of one case, which are read when a patch first aims at them."""

    def __init__(self, files: LocationFiles, path: Path) -> None:
        self._read = functools.partial(files.read, path)

    def __getitem__(self, key: Any) -> Any:
        return self._read()[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def items(self) -> ItemsView[Any, Any]:
        return self._read().items()


@dataclass(frozen=True, kw_only=True)
class _StoredVoxel(Foreground):
    """A stored voxel of any class if `is_forced` and there is one, or else an annotated voxel."""

    annotated: tuple[int, ...] | None
    is_forced: bool

    def from_locations(self, locations: Locations) -> Locations:
        classes = dict(locations.items())
        annotated = {key: classes.pop(key) for key in [self.annotated] if key in classes}
        return classes if self.is_forced and classes else annotated


class NnunetCrop(Bordered):
    """Cuts the box of `size` from whose middle the augmentation takes a patch of `patch_size`.

    That patch lies anywhere in the case. The last `foreground` share of each batch is centred on a
    voxel of a random class instead, or if `is_probabilistic` each sample with that probability.
    With an ignore label, all others are centred on a voxel that is stored under `annotated`. As in
    nnU-Net, a centred patch is moved in from the low faces of its case, but not from the high ones.
    """

    size: Size = setting(read_size)
    patch_size: Size = setting(read_size)
    batch_size: int = setting(whole(1))
    foreground: float = setting(PROBABILITY)
    is_probabilistic: bool = setting(flag)
    annotated: Sequence[int] | None = setting(optional(each(label_value, 2**16)))

    @functools.cached_property
    def _queries(self) -> tuple[Query, ...]:
        """The query of the forced samples, and then that of the others if they have one."""
        key = None if self.annotated is None else tuple(self.annotated)
        kinds = (True, False) if key else (True,)
        return tuple(_StoredVoxel(annotated=key, is_forced=kind) for kind in kinds)

    def _forced(self, rng: StepRng) -> Flags:
        if self.is_probabilistic:
            return rng.uniform() < self.foreground
        first = round(self.batch_size * (1 - self.foreground))
        return np.arange(rng.count) % self.batch_size >= first

    def _draw(self, rng: StepRng, grid: GridInfo) -> StepParams:
        size = np.array(self.size)
        margin = -(-(size - np.minimum(grid.shape, self.patch_size)) // 2)
        start = rng.integers(grid.shape - size + 2 * margin + 1, 3) - margin
        forced, numbers = self._forced(rng), rng.uniform(2)
        for query, chosen in zip(self._queries, (forced, ~forced), strict=False):
            samples = np.flatnonzero(chosen).tolist()
            found = grid.measure(query, samples, numbers[chosen]) if grid.measure else ()
            for n, voxel in zip(samples, found, strict=False):
                if voxel is not None:
                    start[n] = np.maximum(voxel[0] - size // 2, -margin[n % len(margin)])
        return {"start": start}

    def _move(self, params: StepParams, grid: GridInfo) -> Move:
        return Move(axis_map(None, params["start"]), np.array([self.size]), grid.spacing)

    def _lower(self) -> ResampleOp:
        return self._bordered_op(self._move, fixes_size=True, cuts=True)
