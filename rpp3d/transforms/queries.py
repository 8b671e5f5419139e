"""The queries that crops ask of the data: where the foreground, a class or the content is."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import with_channels
from rpp3d.errors import ArgumentError
from rpp3d.geometry.blocks import Box, box_of
from rpp3d.geometry.parameters import Floats, host_array
from rpp3d.kernels.copy.download import host_sample
from rpp3d.kernels.labels.bounds import content_boxes
from rpp3d.kernels.labels.classes import ClassGroup, Classified, Mask, classify, within_mask
from rpp3d.kernels.labels.host_search import ClassTable, Found, search_label, search_layers
from rpp3d.kernels.labels.runs import Read
from rpp3d.kernels.labels.search import pick_foreground
from rpp3d.ops.foreground import Locations
from rpp3d.program.measure import Query, Seen, Survey
from rpp3d.program.ops import ResampleOp
from rpp3d.program.positions import rows_batch
from rpp3d.transforms.distributions import choose

_ROWS = -1  # the one class in a table of points or boxes


@dataclass(frozen=True, kw_only=True)
class _OfLabel(Query):
    key: str | None = None
    mask: str | None = None
    above: float = 0  # the mask's threshold
    components: int | None = None
    is_exact: bool = False  # whether it sees random resamples and crops too, and not only follows

    @property
    def keys(self) -> tuple[str | None, ...]:
        return (self.key, self.mask) if self.mask else (self.key,)

    def follows(self, op: ResampleOp, is_preparation: bool) -> bool:
        may_approximate = not (self.is_exact or is_preparation or op.swap_labels)
        return may_approximate or super().follows(op, is_preparation)

    def _mask(self, seen: Seen) -> Mask | None:
        return Mask(seen.volume(self.mask, "mask"), self.above) if self.mask else None


@dataclass(frozen=True, kw_only=True)
class Foreground(_OfLabel):
    """Asks for a place in any class that is present, or for any row of points or boxes."""

    def follows(self, op: ResampleOp, is_preparation: bool) -> bool:
        return not (self.mask or self.is_exact) or super().follows(op, is_preparation)

    def find(self, seen: Seen, samples: list[int], numbers: Floats) -> list[Any]:
        if self._is_of_rows(seen):
            tables = [self._rows(seen, sample) for sample in samples]
            return list(map(self.pick, tables, numbers.tolist()))
        return pick_foreground(self._label(seen), samples, numbers, self.components)

    def table(self, survey: Survey) -> Found:
        if self.key in survey.row_keys:
            rows = self._rows(survey.seen(box_of(*survey.blocks.boxes[0])), 0)[_ROWS]
            return Found(np.full(len(rows), _ROWS), rows)
        return search_label(
            survey.blocks, _reader(self, survey), self.components, may_hint=survey.can_revisit
        )

    def voxels(self, seen: Seen) -> Any:
        return _on_host(self._label(seen))

    def pick(self, table: Locations, numbers: Sequence[float]) -> Any:
        if isinstance(table, ClassTable):
            return table.pick(*numbers) if table else None
        try:
            present = list(itertools.compress(table, map(len, table.values())))
            present.sort(key=_as_region if tuple in set(map(type, present)) else None)
        except TypeError:
            raise ArgumentError(
                f"it has the keys {list(table)}; expected labels or tuples of labels, each with "
                "an array of locations"
            ) from None
        if not present:
            return None
        rows = table[key := present[int(numbers[0] * len(present))]]
        rows = rows if self.key and key == _ROWS else read_rows(rows, key)
        return rows[int(numbers[1] * len(rows))]

    def from_locations(self, locations: Locations) -> Locations:
        return locations

    def _label(self, seen: Seen) -> Batch:
        label, mask = seen.volume(self.key), self._mask(seen)
        return within_mask(label, mask) if mask and not label.spec.is_empty else label

    def _is_of_rows(self, seen: Seen) -> bool:
        return self.key in seen.roles and seen.roles[self.key or ""].width > 0

    def _rows(self, seen: Seen, sample: int) -> Locations:
        key: Any = self.key
        if self.mask or self.components:
            raise ArgumentError(f"{key!r} holds rows, which take neither a mask nor components")
        if key not in seen.others[sample]:
            raise ArgumentError(f"key is {key!r}, which the batch does not have")
        role = seen.roles[key]
        batch = rows_batch([seen.others[sample][key]], role)
        rows = host_sample(batch, 0).reshape(-1, batch.spec.shape[0, 3])[:, : role.width]
        return {_ROWS: rows[np.isfinite(rows).all(axis=1)].astype(float)}


def _reader(query: Query, survey: Survey) -> Read:
    return lambda box: query.voxels(survey.seen(box))


def _on_host(batch: Batch) -> Any:
    """Copies the batch's first sample to the host, so that it outlives the batch."""
    return host_sample(batch, 0).copy()


def _as_region(key: Any) -> tuple[Any, ...]:
    """A region's key is a tuple of labels, and must sort beside a single label's."""
    return key if type(key) is tuple else (key,)


def read_rows(given: Any, key: Any) -> Any:
    rows = host_array(given, "locations")
    if rows.shape[1:] not in ((3,), (6,)) or rows.dtype.kind not in "iu":
        raise ArgumentError(
            f"it has {rows.dtype} of shape {rows.shape} for class {key}; expected (K,3) integer "
            "voxels or (K,6) boxes"
        )
    return rows


@dataclass(frozen=True, kw_only=True)
class Classes(_OfLabel):
    """Asks for a place in one of some groups of classes, by the weights of those present."""

    groups: tuple[ClassGroup, ...]
    weights: tuple[float, ...]
    first_class: int | None = 1  # see `classify`

    def find(self, seen: Seen, samples: list[int], numbers: Floats) -> list[Any]:
        ids, layers, present = self._classified(seen)
        chosen = list(map(self._choose, present[samples].tolist(), numbers[:, 0].tolist()))
        classes = [None if group is None else (layers[group], group + 1) for group in chosen]
        return pick_foreground(ids, samples, numbers, self.components, classes)

    def table(self, survey: Survey) -> Found:
        return search_layers(survey.blocks, _reader(self, survey), self.components)

    def voxels(self, seen: Seen) -> Any:
        return _on_host(self._classified(seen).numbers)

    def pick(self, table: Locations, numbers: Sequence[float]) -> Any:
        group = self._choose([n + 1 in table for n in range(len(self.groups))], numbers[0])
        return None if group is None else (rows := table[group + 1])[int(numbers[1] * len(rows))]

    def from_locations(self, locations: Locations) -> Locations:
        table = {}
        for number, group in enumerate(self.groups, 1):
            if 0 in group.values and locations and 0 not in locations:
                raise ArgumentError("it has no class 0, and the crop aims at the background")
            members = [k for k in locations if type(k) is not tuple and group.holds(k)]
            keys = [group.values] if group.values in locations else sorted(members)
            if parts := [read_rows(locations[key], key) for key in keys if len(locations[key])]:
                table[number] = np.concatenate(parts)
        return table

    def _classified(self, seen: Seen) -> Classified:
        label = seen.volume(self.key)
        if not label.spec.shape[0, 0]:
            raise ArgumentError("the label has no channel")
        return classify(label, self.groups, self._mask(seen), self.first_class)

    def _choose(self, present: Sequence[bool], number: float) -> int | None:
        weights = [weight * own for weight, own in zip(self.weights, present, strict=True)]
        return int(choose(np.array(number), weights, len(weights))) if any(weights) else None


@dataclass(frozen=True, kw_only=True)
class Masked(Classes):
    """Asks for a place anywhere within the mask."""

    groups: tuple[ClassGroup, ...] = (ClassGroup((0,), True, True, True),)
    weights: tuple[float, ...] = (1,)

    @property
    def keys(self) -> tuple[str | None, ...]:
        return (self.mask,)

    def from_locations(self, locations: Locations) -> Any:
        return None

    def _classified(self, seen: Seen) -> Classified:
        mask: Any = self._mask(seen)
        sizes = with_channels(1, mask.volume.spec.shape[:, 1:])  # any one channel serves as a label
        return classify(mask.volume.narrow(None, sizes), self.groups, mask)


@dataclass(frozen=True)
class Content(Query):
    """Asks for the box around the voxels at which any channel is above a threshold."""

    key: str
    above: float

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.key,)

    def find(self, seen: Seen, samples: list[int], numbers: Floats) -> list[Any]:
        boxes = content_boxes(seen.volume(self.key), self.above)
        return [boxes[sample] for sample in samples]

    def table(self, survey: Survey) -> Found:
        def content(box: Box) -> Any:
            return content_boxes(survey.seen(box).volume(self.key), self.above)[0]

        blocks = survey.blocks
        found = ((content(box_of(*box)), np.tile(box[0], 2)) for box in blocks.boxes)
        boxes = [box + corner for box, corner in found if box is not None]
        if (blank := blocks.blank_voxel()) and content(blank) is not None:
            boxes.append(blocks.blank_bounds())
        around = [[*np.min(boxes, axis=0)[:3], *np.max(boxes, axis=0)[3:]]] if boxes else []
        return Found(np.ones(len(around), int), np.array(around, np.int64).reshape(-1, 6))

    def pick(self, table: Locations, numbers: Sequence[float]) -> Any:
        return table[1][0] if table else None
