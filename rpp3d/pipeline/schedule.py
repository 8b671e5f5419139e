"""Which planes take part in which of a group's passes.

The first pass applies the map. Each barrier begins another, over only the planes that drew it.
Every pass carries on through the stages that a plane drew, up to that plane's next barrier, and
measures its results if that barrier needs statistics. A filter cannot work in place, so a plane
moves between the result and one spare buffer, starting in whichever makes it end in the result.
"""

import functools
from typing import NamedTuple

import numpy as np

from rpp3d.geometry.parameters import Ints
from rpp3d.pipeline.plan import FILTER, Group, kinds


class Visit(NamedTuple):
    """What one pass does for one plane."""

    on: int = 0  # as in a Lane, as is the next
    measure: int = 0
    slot: int = 0  # the action whose statistics are measured
    from_spare: int = 0
    to_spare: int = 0


class Agenda(NamedTuple):
    """The visits of all passes, one pass after another, as columns."""

    planes: Ints
    on: Ints
    measure: Ints
    from_spare: Ints
    to_spare: Ints
    from_input: int  # how many of the first visits read the input
    # A pass's number, its visits, and which of them are measured and into what offsets.
    passes: list[tuple[int, slice, tuple[Ints, Ints] | None]]
    needs_scratch: bool
    needs_spare: bool


class Scheduler:
    """`lanes` has, for each pass, the number of planes that a job must take together."""

    def __init__(self, group: Group, lanes: tuple[int, ...], slot_bytes: int) -> None:
        self._group, self._kinds = group, kinds(group.actions)
        self._lanes, self._slot_bytes = lanes, slot_bytes
        self._visits = functools.lru_cache(maxsize=4096)(self._plan_visits)

    def _plan_visits(self, drawn: int) -> dict[int, Visit]:
        """By pass, for a plane that drew the actions with a bit in `drawn`."""
        chain, starts = self._kinds, [-1, *self._group.barriers]
        active = [n for n in starts if n < 0 or drawn >> n & 1]
        filters = [n for n in active[1:] if chain[n] is FILTER]
        visits = {}
        for start, end in zip(active, [*active[1:], len(chain)], strict=True):
            on = drawn & (1 << end) - (1 << max(start, 0))
            measure = 1 + chain[end].nonzero if end < len(chain) and chain[end].statistics else 0
            to_spare = sum(start < n for n in filters) % 2
            visit = Visit(on, measure, end, to_spare ^ (start in filters), to_spare)
            visits[starts.index(start)] = visit
        if self._group.reads_input_twice:  # the first pass stores nothing
            visits[0] = visits[0]._replace(to_spare=0)
        return visits

    def agenda(self, drawn: list[int]) -> Agenda:
        by_pass: dict[int, dict[int, Visit]] = {}
        for plane, bits in enumerate(drawn):
            for number, visit in self._visits(bits).items():
                by_pass.setdefault(number, {})[plane] = visit
        rows: list[tuple[int, ...]] = []
        passes, from_input = [], 0
        for number, visits in sorted(by_pass.items()):
            if (lanes := self._lanes[number]) > 1 and len(visits) < len(drawn):
                jobs = sorted({plane // lanes for plane in visits})
                visits = {
                    p: visits.get(p, Visit())
                    for j in jobs
                    for p in range(j * lanes, (j + 1) * lanes)
                }
            measured = [
                (position, (plane * len(self._kinds) + visit.slot) * self._slot_bytes)
                for position, (plane, visit) in enumerate(visits.items())
                if visit.measure
            ]
            pair = np.array(measured).T if measured else None
            span = slice(len(rows), len(rows) + len(visits))
            passes.append((number, span, None if pair is None else (pair[0], pair[1])))
            rows += [(plane, *visit) for plane, visit in visits.items()]
            if number <= self._group.reads_input_twice:
                from_input = len(rows)
        planes, on, measure, _, from_spare, to_spare = np.array(rows).T
        needs_spare = any(row[-1] for row in rows)
        needs_scratch = needs_spare or any(measured for _, _, measured in passes)
        return Agenda(
            planes,
            on,
            measure,
            from_spare,
            to_spare,
            from_input,
            passes,
            needs_scratch,
            needs_spare,
        )


scheduler = functools.lru_cache(maxsize=256)(Scheduler)
