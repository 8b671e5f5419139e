"""Draws for several calls at once.

Without ids a call's keys follow from its number, so while like batches keep coming, the next calls
are drawn with the present one. No result depends on this.
"""

from collections.abc import Callable, Hashable

from rpp3d.program.drawn import DrawBlock

_MOST_PLANES = 512


class Lookahead:
    def __init__(self) -> None:
        # Replaced whole, so that threads never see one part without the others.
        self._last: tuple[Hashable, int, DrawBlock] | None = None

    def find(
        self, context: Hashable, call: int, planes: int, draw: Callable[[int], DrawBlock | None]
    ) -> tuple[DrawBlock | None, int]:
        """A block, and this call's index in it. `draw(calls)` draws from this call on, if it can.

        `context` is all but the call's number that a draw depends on.
        """
        calls, last = 1, self._last
        if last and last[0] == context:
            _, first, known = last
            if first <= call < first + known.calls:
                return known, call - first
            calls = max(min(4 * known.calls, _MOST_PLANES // planes), 1)
        block = draw(calls)
        self._last = (context, call, block) if block else None
        return block, 0
