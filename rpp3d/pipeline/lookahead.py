"""Draws for several calls at once.

Without ids a call's keys follow from its number, so while like batches keep coming, the next calls
are drawn with the present one. No result depends on this.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from rpp3d.pipeline.draw import read_spacing
from rpp3d.pipeline.engine import Engine
from rpp3d.pipeline.inputs import Inputs
from rpp3d.pipeline.keys import KeySource, call_keys
from rpp3d.program.drawn import DrawBlock, DrawnBatch, GridInfo

_MOST_PLANES = 512
_MOST_BYTES = 1 << 21  # of drawn values; more leave the cache, and keep the GPU waiting for a block


class Lookahead:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # All but a call's number that its draw depends on, a block's first call, and that block.
        # They are replaced together, so that threads never see one without the others.
        self._last: tuple[Hashable, int, DrawBlock] | None = None

    def run(self, inputs: Inputs, keys: KeySource, epoch: Any, spacing: Any) -> Any:
        """Makes the next call without ids, from the last block of draws or else from a new one."""
        engine, form = self._engine, inputs.form
        rows, (stream, call) = read_spacing(spacing, form.samples), keys.next_call(epoch)
        context = (stream, form.draw_key, rows is None or rows.tobytes())
        calls, channels, last = 1, form.channels or 1, self._last
        if last and last[0] == context:
            _, first, known = last
            if first <= call < first + known.calls:
                return engine.run(inputs, known, call - first)
            calls = _next_size(known, form.samples * channels)

        def draw(calls: int) -> DrawnBatch:
            own = rows if rows is None or len(rows) == 1 else np.tile(rows, (calls, 1))
            grid = GridInfo(form.shape, own, None, channels)
            own_keys = call_keys(stream, call, calls, form.samples)
            return engine.sampler.draw(own_keys, grid, form.step_channels)

        drawn = draw(calls)
        is_ragged = any(len(grid.shape) > 1 for grid in drawn.grids)
        block = None if is_ragged else engine.runner.block(drawn, calls)
        self._last = (context, call, block) if block else None
        return engine.run(inputs, block or (drawn if calls == 1 else draw(1)))


def _next_size(last: DrawBlock, planes: int) -> int:
    """The number of calls in the block after this one, if each call has so many planes."""
    size = sum(v.nbytes for params in last.drawn.params for v in params.values())
    fitting = min(_MOST_PLANES // planes, _MOST_BYTES * last.calls // (size or 1))
    return max(min(4 * last.calls, fitting), 1)
