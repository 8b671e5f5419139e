"""Draws for several calls at once.

For a small batch, drawing and making tables cost far more than launching, and hardly more for a
hundred samples than for two. Without ids a call's keys follow from its number, so while like
batches keep coming, the next calls are drawn with the present one. No result depends on this.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from rpp3d.pipeline.sampler import DrawnBatch

_MOST_PLANES = 512


class DrawBlock(NamedTuple):
    """A trace whose samples are those of `calls` calls, and what has been worked out from it."""

    trace: DrawnBatch
    calls: int
    memo: dict[Hashable, Any]


class Lookahead:
    def __init__(self) -> None:
        # Replaced whole, so that threads never see one part without the others.
        self._last: tuple[Hashable, int, DrawBlock] | None = None

    def turn(
        self, context: Hashable, call: int, planes: int, draw: Callable[[int], DrawnBatch]
    ) -> tuple[DrawBlock, int]:
        """A round, and this call's place in it. `draw(calls)` draws from this call on.

        `context` is all but the call's number that a draw depends on.
        """
        calls, last = 1, self._last
        if last and last[0] == context:
            _, first, current = last
            if first <= call < first + current.calls:
                return current, call - first
            calls = max(min(4 * current.calls, _MOST_PLANES // planes), 1)
        current = DrawBlock(draw(calls), calls, {})
        self._last = (context, call, current)
        return current, 0
