"""Turns what was drawn into the job tables of an image's passes, and launches them."""

from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.backends.tables import Table, as_bytes, copied
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.reduce.statistics import slot_bytes
from rpp3d.kernels.scratch import scratch
from rpp3d.pipeline.image_passes import ImagePasses
from rpp3d.pipeline.maps import WarpArgs
from rpp3d.pipeline.plan import Group
from rpp3d.transforms.step import Filter, StepParams


class ImageTables:
    """For `calls` batches like `src`, whose samples follow each other in `drawn` and `mirror`.

    `drawn` has this image's part of what each step drew. `mirror` is as in a Lane.
    """

    def __init__(
        self,
        passes: ImagePasses,
        src: Batch,
        calls: int,
        drawn: dict[int, StepParams],
        mirror: Ints | None,
        first_channel: int,
    ) -> None:
        self._passes, chain = passes, passes.chain
        template = passes.planes.locate(passes.template, src)
        lanes = as_bytes(template)[None].repeat(calls, 0).reshape(calls * src.spec.count, -1)
        grid = lanes.view(template.dtype)
        if mirror is not None:
            grid["mirror"] = mirror[:, None]
        if first_channel:
            grid["channel"] += first_channel
        bits, filters = _fill_in(chain.group, grid, drawn, chain.dst.shape[0, 1:].tolist())
        agenda = self._agenda = passes.scheduler.agenda(bits.reshape(calls, -1))

        planes, visit = agenda.call * chain.planes + agenda.plane, agenda.visit
        own = self._lanes = lanes.take(planes).view(template.dtype)
        own["on"], own["measure"] = visit.on, visit.measure
        np.copyto(own["src"], own["dst"], where=agenda.number > chain.skips)
        self._uses_spare = set(agenda.call[visit.to_spare > 0].tolist())
        slots = agenda.plane * len(chain.kinds) + visit.slot
        self._slots = slots[agenda.measured] * slot_bytes(chain.real)
        # A filter's parameters are (N, 1 or C, 3), and become a row for each visit.
        self._filters = {
            number: [
                v.reshape(-1, 3).take(planes if v.shape[1] > 1 else planes // grid.shape[1], 0)
                for v in values
            ]
            for number, values in filters.items()
        }

    def run(self, call: int, src: Batch, dst: Batch, placement: WarpArgs | None) -> None:
        passes, agenda, to_spare = self._passes, self._agenda, None
        turns = agenda.passes[call]
        buffers: tuple[Batch, ...] = (src, dst)
        if call in self._uses_spare:
            buffers += (scratch(dst.spec, passes.spare + passes.result_bytes),)
            to_spare = buffers[2].base + passes.spare - dst.base
        elif turns[0][2].start < turns[-1][2].stop:
            buffers += (scratch(dst.spec, passes.spare),)

        for number, rows, measured in turns:
            measures = measured.start < measured.stop
            step = passes.steps[number] if number or measures else passes.quick or passes.steps[0]
            if step is None:
                continue
            if number > passes.chain.skips:
                buffers = (dst, *buffers[1:])
            lanes = self._lanes[rows]
            if to_spare is not None and number <= passes.last_filter:
                lanes = copied(lanes)
                lanes["src"] += agenda.visit.from_spare[rows] * to_spare
                lanes["dst"] += agenda.visit.to_spare[rows] * to_spare
            if number:
                step.kernel(buffers, lanes, *[v[rows] for v in self._filters.get(number, ())])
            else:
                step.kernel(buffers, lanes, *(placement or ()))
            if measures and step.finish:
                jobs = step.finish.table(measured.stop - measured.start)
                jobs["moments"] = step.finish.jobs["moments"].take(agenda.position[measured])
                jobs["statistics"] = self._slots[measured]
                step.finish(buffers[2], jobs=jobs)


def _fill_in(
    group: Group, lanes: Table, drawn: dict[int, StepParams], shape: list[int]
) -> tuple[Ints, dict[int, tuple[Any, ...]]]:
    """Fills in parameters. Returns each plane's actions as bits, and the filters' by pass."""
    bits, table, filters = np.zeros(lanes.shape, np.int64), lanes["p"], {}
    for index, values in drawn.items():
        number, column = group.positions[index]
        step: Any = group.nodes[index].step
        actions = step._actions(values, shape)
        on = values["on"][:, None]
        bits |= (on & values["channels"] if "channels" in values else on) * (
            (1 << len(actions)) - 1 << number
        )
        for action in actions:
            if isinstance(action, Filter):
                filters[group.barriers.index(number) + 1] = action.parameters
            else:
                for value in action.values:
                    table[:, :, column] = value
                    column += 1
    return bits, filters
