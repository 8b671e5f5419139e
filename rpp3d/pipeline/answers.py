"""Where a step that measures gets its answers: from the batch, or from tables."""

from collections.abc import Callable, Mapping, Set
from typing import Any

import numpy as np

from rpp3d.errors import ArgumentError, within
from rpp3d.geometry.parameters import Floats
from rpp3d.pipeline.inputs import Inputs
from rpp3d.program.drawn import DrawnBatch, compose
from rpp3d.program.measure import Measurement, Query, Seen
from rpp3d.program.planner import Others

# For what has been drawn up to a step, its query, some samples and two uniform numbers for each:
# each sample's voxel (3,) or box (6,) or None, and the step that those positions lie before.
AnswerSource = Callable[[DrawnBatch, Query, list[int], Floats], tuple[list[Any], int]]


def locate(
    source: AnswerSource, drawn: DrawnBatch, query: Query, samples: list[int], numbers: Floats
) -> list[Floats | None]:
    """What a source finds, followed through the moves since then. See `GridInfo.measure`."""
    found, since = source(drawn, query, samples, numbers) if samples else ([], 0)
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
                location = [middle - half, middle + half][: len(location)]
            location = np.rint(location)
        followed.append(location)
    return followed


def nowhere(drawn: DrawnBatch, query: Query, samples: list[int], numbers: Floats) -> Any:
    return [None] * len(samples), 0


def from_batch(
    measurements: Mapping[int, Measurement], inputs: Inputs, others: Others
) -> AnswerSource:
    """Measures the batch itself, on its device."""
    last: dict[int, Seen] = {}

    def source(drawn: DrawnBatch, query: Query, samples: list[int], numbers: Floats) -> Any:
        measurement = measurements[step := len(drawn.params)]
        if step not in last:
            last.clear()
            last[step] = measurement.seen(inputs.form.roles, inputs.batches, drawn, others)
        return query.find(last[step], samples, numbers), measurement.since

    return source


def from_tables(
    measurements: Mapping[int, Measurement], table_of: Callable[[DrawnBatch, Query, int], Any]
) -> AnswerSource:
    """Answers from tables. `table_of(drawn, query, sample)` gives what `query.table` would."""

    def source(drawn: DrawnBatch, query: Query, samples: list[int], numbers: Floats) -> Any:
        tables = (table_of(drawn, query, sample) for sample in samples)
        since = measurements[len(drawn.params)].since
        return list(map(query.pick, tables, numbers.tolist())), since

    return source


def takes_locations(query: Query, rows: Set[str]) -> bool:
    """Whether the user's locations answer a query. `rows` are the keys of points and boxes."""
    return rows.isdisjoint(query.keys) and query.from_locations({}) is not None


def from_locations(
    locations: Any, count: int, rows: Set[str], otherwise: AnswerSource
) -> AnswerSource:
    """The user's locations, which lie on the input's grid, for the queries that take them."""
    if isinstance(locations, Mapping) and count == 1:
        locations = [locations]
    if not isinstance(locations, list | tuple) or len(locations) != count:
        raise ArgumentError(
            f"locations must be a list with an entry for each of {count} samples, as "
            "transforms.find_foreground gives"
        )

    def source(drawn: DrawnBatch, query: Query, samples: list[int], numbers: Floats) -> Any:
        if not takes_locations(query, rows):
            return otherwise(drawn, query, samples, numbers)
        found = []
        for sample, own in zip(samples, numbers.tolist(), strict=True):
            given = locations[sample]
            with within(f"locations[{sample}]"):
                table = query.from_locations(given if isinstance(given, Mapping) else {1: given})
                found.append(query.pick(table or {}, own))
        return found, 0

    return source
