"""Which planes take part in which of a chain's passes. A plane is one channel of one sample.

The head is the first pass that writes, and takes all planes. Where it only reads the input as it
lies, probes go before it, which measure what the leading stages need and store nothing. After the
head, each barrier begins another pass, over only the planes that drew it. Every pass carries on
through the stages that a plane drew, up to that plane's next barrier, and measures its results if
that barrier needs statistics. A stencil cannot work in place, so a plane moves between the result
and one spare buffer, starting in whichever makes it end in the result.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from rpp3d.arrays.spec import Spec
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.pointwise.stages import Kind

HEAD = -1  # stands for a stage's number, as the head begins with no barrier
# What one pass does for one plane. ON and MEASURE are the fields of a Lane, and SLOT is the
# stage whose statistics are measured.
ACTIVE, ON, MEASURE, SLOT, FROM_SPARE, TO_SPARE = FIELDS = range(6)
_NO_SLOT = -1
_FEW_PLANES = 1024  # for more, it pays to find those that drew alike


class PassSchedule:
    """The passes of a chain. `optional` has a bit for each stage that a plane may skip."""

    def __init__(
        self, kinds: tuple[Kind, ...], optional: int, has_warp: bool, on_cpu: bool
    ) -> None:
        self._kinds = kinds
        first_stencil = next((n for n, kind in enumerate(kinds) if kind.stencil), len(kinds))
        leading = 0 if has_warp else first_stencil
        if on_cpu:  # where working out noise or a power twice costs more than storing it does
            is_costly = (kind.statistics or kind.position for kind in kinds[:leading])
            leading = next((n + 1 for n, costly in enumerate(is_costly) if costly), leading)
        self.head_is_stencil = not (has_warp or first_stencil or optional & 1) and bool(kinds)
        self.probes = [n for n in range(leading) if kinds[n].statistics]
        later = range(leading + self.head_is_stencil, len(kinds))
        self.barriers = [n for n in later if kinds[n].is_barrier]
        # The barriers that the channels of a sample must draw alike, so as to be measured together.
        last = max((n for n in self.barriers if kinds[n].pooled), default=-1)
        self.before_pooling = sum(1 << n for n in self.barriers if n <= last)
        self._of_plane = functools.lru_cache(maxsize=4096)(self._plan_plane)
        self.if_all_drawn: list[list[int]] = self.table(np.array([2 ** len(kinds) - 1]))[0].tolist()

    def _plan_plane(self, drawn: int) -> bytes:
        kinds, starts = self._kinds, [HEAD, *self.barriers]
        table = np.zeros((len(self.probes) + len(starts), len(FIELDS)), np.int64)
        table[:, SLOT] = _NO_SLOT

        def enter(row: int, start: int, end: int) -> None:
            table[row, ACTIVE], table[row, ON] = 1, drawn & (1 << end) - (1 << max(start, 0))
            if end < len(kinds) and kinds[end].statistics:
                table[row, MEASURE] = 3 if kinds[end].magnitudes else 1 + kinds[end].nonzero
                table[row, SLOT] = end

        for row, end in enumerate(self.probes):
            if drawn >> end & 1:
                enter(row, 0, end)
        active = [n for n in starts if n == HEAD or drawn >> n & 1]
        stencils = [n for n in active[1:] if kinds[n].stencil]
        for start, end in zip(active, [*active[1:], len(kinds)], strict=True):
            enter(len(self.probes) + starts.index(start), start, end)
        for row, start in enumerate(starts, len(self.probes)):
            table[row, TO_SPARE] = sum(start < n for n in stencils) % 2
            table[row, FROM_SPARE] = start != HEAD and table[row, TO_SPARE] ^ (start in stencils)
        return table.tobytes()

    def table(self, drawn: Ints) -> Ints:
        """A new array (planes, passes, FIELDS), for planes that drew the stages with these bits."""
        cases, case = drawn, None
        if len(drawn) > _FEW_PLANES:
            cases, case = np.unique(drawn, return_inverse=True)
        data = bytearray().join(map(self._of_plane, cases.tolist()))
        table = np.frombuffer(data, np.int64).reshape(len(cases), -1, len(FIELDS))
        return table if case is None else table[case]


class ChainForm(NamedTuple):
    """All that decides a chain's kernels, but for the specs of its source and its result."""

    kinds: tuple[Kind, ...]
    warp: tuple[Any, ...] = ()  # if the head resamples: interpolation, border, fill, grid, ties
    optional: int = 0  # a bit for each stage that a plane may skip
    mirrored: bool = False  # whether the head may have flipped the planes ahead of their turn
    by_channel: bool = True  # whether the channels of a sample may differ in their parameters
    first_channel: int = 0
    on_cpu: bool = False
    mask: Spec | None = None  # the first stage's statistics are taken where this is above 0
    is_exact: bool = False  # whether wide integers are worked on in float64

    @property
    def schedule(self) -> PassSchedule:
        return _schedule(self.kinds, self.optional, bool(self.warp), self.on_cpu)


_schedule = functools.lru_cache(maxsize=256)(PassSchedule)
