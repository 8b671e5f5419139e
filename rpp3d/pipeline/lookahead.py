"""Draws for several calls at once.

Without ids a call's keys follow from its number, so while like batches keep coming, the next calls
are drawn with the present one. No result depends on this.
"""

from collections.abc import Callable, Hashable

from rpp3d.program.drawn import DrawBlock

_MOST_PLANES = 512
_MOST_BYTES = 1 << 21  # of drawn values; more leave the cache, and keep the GPU waiting for a block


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
            size = sum(v.nbytes for params in known.drawn.params for v in params.values())
            fitting = min(_MOST_PLANES // planes, _MOST_BYTES * known.calls // (size or 1))
            calls = max(min(4 * known.calls, fitting), 1)
        block = draw(calls)
        self._last = (context, call, block) if block else None
        return block, 0
