"""Where a foreground crop gets its locations."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Floats, Ints, host_array
from rpp3d.kernels.labels.search import pick_foreground
from rpp3d.pipeline.inputs import Inputs
from rpp3d.program.drawn import DrawnBatch, compose
from rpp3d.program.measure import Measurement
from rpp3d.program.planner import Others

# For what has been drawn up to the crop, some samples, two uniform numbers for each and a count of
# components or None: each sample's voxel (3,) or box (6,) or None, and the step they precede.
ForegroundSource = Callable[[DrawnBatch, list[int], Floats, int | None], tuple[list[Any], int]]


def locate(
    source: ForegroundSource,
    drawn: DrawnBatch,
    samples: list[int],
    numbers: Floats,
    components: int | None,
) -> list[Floats | None]:
    """What a source finds, followed through the moves since then. See `GridInfo.foreground`."""
    found, since = source(drawn, samples, numbers, components)
    moves = [move for move in drawn.moves[since:] if move]
    matrices, followed = compose(moves), []
    for sample, location in zip(samples, found, strict=True):
        if location is not None:
            location = np.array(location, float).reshape(-1, 3)
            location[1:] -= 1  # a box's last voxel
            if moves:
                back = np.linalg.inv(matrices[sample % len(matrices)])
                middle = back[:3, :3] @ location.mean(axis=0) + back[:3, 3]
                half = abs(back[:3, :3]) @ (location[-1] - location[0]) / 2
                location = np.rint([middle - half, middle + half][: len(location)])
        followed.append(location)
    return followed


def nowhere(drawn: DrawnBatch, samples: list[int], *_: Any) -> tuple[list[Any], int]:
    return [None] * len(samples), 0


def from_tables(table_of: Callable[[int, int], Any]) -> ForegroundSource:
    """`table_of(step, sample)` gives what `find_foreground` would."""

    def source(
        drawn: DrawnBatch, samples: list[int], numbers: Floats, components: int | None
    ) -> Any:
        tables = (table_of(len(drawn.params), sample) for sample in samples)
        return list(map(_pick, tables, numbers.tolist(), samples)), 0

    return source


def from_locations(locations: Any, count: int) -> ForegroundSource:
    if isinstance(locations, Mapping) and count == 1:
        locations = [locations]
    if not isinstance(locations, list | tuple) or len(locations) != count:
        raise ArgumentError(
            f"locations must be a list with an entry for each of {count} samples, as "
            "transforms.find_foreground gives"
        )
    return from_tables(lambda step, sample: locations[sample])


def _as_region(key: Any) -> tuple[Any, ...]:
    """A region's key is a tuple of labels, and must sort beside a single label's."""
    return key if type(key) is tuple else (key,)


def _pick(table: Any, numbers: list[float], sample: int) -> Ints | None:
    """The first number chooses among the classes that are present, and the second within it."""
    classes = table if isinstance(table, Mapping) else {1: table}
    try:
        present = list(itertools.compress(classes, map(len, classes.values())))
        present.sort(key=_as_region if tuple in set(map(type, present)) else None)
    except TypeError:
        raise ArgumentError(
            f"locations[{sample}] has the keys {list(classes)}; expected labels or tuples of "
            "labels, each with an array of locations"
        ) from None
    if not present:
        return None
    key = present[int(numbers[0] * len(present))]
    rows = host_array(classes[key], "locations")
    if rows.shape[1:] not in ((3,), (6,)) or rows.dtype.kind not in "iu":
        raise ArgumentError(
            f"locations[{sample}] has {rows.dtype} of shape {rows.shape} for class {key}; "
            "expected (K,3) integer voxels or (K,6) boxes"
        )
    location: Ints = rows[int(numbers[1] * len(rows))]
    return location


def from_batch(
    measurements: Mapping[int, Measurement], inputs: Inputs, others: Others
) -> ForegroundSource:
    """Searches the batch's own label, on its device."""

    def source(
        drawn: DrawnBatch, samples: list[int], numbers: Floats, components: int | None
    ) -> Any:
        measurement = measurements[len(drawn.params)]
        label = measurement.label(inputs.form.roles, inputs.batches, drawn, others)
        return pick_foreground(label, samples, numbers, components), measurement.since

    return source
