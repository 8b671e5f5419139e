"""Which planes take part in which of a group's passes.

The first pass applies the map. Each barrier begins another, over only the planes that drew it.
Every pass carries on through the stages that a plane drew, up to that plane's next barrier, and
measures its results if that barrier needs statistics. A filter cannot work in place, so a plane
moves between the result and one spare buffer, starting in whichever makes it end in the result.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from rpp3d.geometry.parameters import Ints
from rpp3d.pipeline.plan import FILTER, Group, kinds

_FEW_PLANES = 1024  # for more, it pays to find those that drew alike


class PlanePass(NamedTuple):
    """What one pass does for one plane."""

    active: Any
    on: Any  # as in a Lane, as is the next
    measure: Any
    slot: Any  # the action whose statistics are measured
    from_spare: Any
    to_spare: Any


class PassSchedule(NamedTuple):
    """The visits of some calls, ordered by call, then pass, then plane."""

    call: Ints
    number: Ints  # of the pass
    plane: Ints
    visit: PlanePass  # of columns
    measured: Ints  # the visits that measure
    position: Ints  # of each of those within its pass
    # For each call: a pass's number, its share of the visits, and its share of those measured.
    passes: list[list[tuple[int, slice, slice]]]


class Scheduler:
    """`lanes` has, for each pass, the number of planes that a job must take together."""

    def __init__(self, group: Group, lanes: tuple[int, ...]) -> None:
        self._group, self._kinds, self._lanes = group, kinds(group.actions), lanes
        self._visits = functools.lru_cache(maxsize=4096)(self._plan_visits)

    def _plan_visits(self, drawn: int) -> bytes:
        """A Visit for each pass, for a plane that drew the actions with a bit in `drawn`."""
        chain, starts = self._kinds, [-1, *self._group.barriers]
        active = [n for n in starts if n < 0 or drawn >> n & 1]
        filters = [n for n in active[1:] if chain[n] is FILTER]
        visits = np.zeros((len(starts), len(PlanePass._fields)), np.int64)
        for start, end in zip(active, [*active[1:], len(chain)], strict=True):
            on = drawn & (1 << end) - (1 << max(start, 0))
            measure = 1 + chain[end].nonzero if end < len(chain) and chain[end].statistics else 0
            to_spare = sum(start < n for n in filters) % 2
            from_spare = to_spare ^ (start in filters)
            # Passes that read the input read no spare, and one that only measures writes none.
            if starts.index(start) <= self._group.reads_input_twice:
                from_spare, to_spare = (
                    0,
                    to_spare * (start >= 0 or not self._group.reads_input_twice),
                )
            visits[starts.index(start)] = PlanePass(1, on, measure, end, from_spare, to_spare)
        return visits.tobytes()

    def agenda(self, drawn: Ints) -> PassSchedule:
        """`drawn` has a row for each call and a column for each plane."""
        calls, passes = len(drawn), len(self._lanes)
        case: Ints | slice
        cases, case = drawn.ravel(), slice(None)
        if drawn.size > _FEW_PLANES:
            cases, case = np.unique(cases, return_inverse=True)
        data = np.frombuffer(b"".join(map(self._visits, cases.tolist())), np.int64)
        visits = data.reshape(len(cases), -1)[case].reshape(*drawn.shape, passes, -1).swapaxes(1, 2)
        active = visits[..., 0] > 0
        for later, lanes in enumerate(self._lanes[1:], 1):
            if lanes > 1:
                active[:, later] = (
                    active[:, later].reshape(calls, -1, lanes).any(2).repeat(lanes, 1)
                )
        call, number, plane = active.nonzero()
        visit = PlanePass(*visits[active].T)
        measured = visit.measure.nonzero()[0]

        turns = call * passes + number
        edges = turns.searchsorted(np.arange(calls * passes + 1))
        spans = zip(
            itertools.pairwise(edges.tolist()),
            itertools.pairwise(measured.searchsorted(edges).tolist()),
            strict=True,
        )
        by_call: list[list[tuple[int, slice, slice]]] = [[] for _ in range(calls)]
        for turn, ((begin, end), measured_span) in enumerate(spans):
            if begin < end:
                by_call[turn // passes].append(
                    (turn % passes, slice(begin, end), slice(*measured_span))
                )
        return PassSchedule(
            call, number, plane, visit, measured, measured - edges[turns[measured]], by_call
        )


scheduler = functools.lru_cache(maxsize=256)(Scheduler)
