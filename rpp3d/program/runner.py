"""Finds the Program for a draw and a batch, and runs it."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch, as_batch
from rpp3d.arrays.results import allocate
from rpp3d.arrays.spec import Spec, cached_on_spec
from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.copy.gather import gather
from rpp3d.kernels.warp.positions import PositionMap
from rpp3d.program.buffers import result_like
from rpp3d.program.drawn import DrawBlock, DrawnBatch, Outline
from rpp3d.program.fusion import Fusion, fuse, interpolated_runs, maps_of
from rpp3d.program.group import Group
from rpp3d.program.invert import Undoing, invert, invert_rows
from rpp3d.program.ops import Op, ResampleOp
from rpp3d.program.options import ProgramOptions
from rpp3d.program.planner import Context, Others, Planner, Program, Slot, State
from rpp3d.program.positions import move_in_place
from rpp3d.program.roles import Role

# The volumes that a call gives back, and the levels of each label's deep supervision.
Results = tuple[dict[str, Any], dict[str, list[Any]]]
Roles = tuple[tuple[str, Role], ...]


class Runner:
    """The ops of a pipeline, with the fusions and Programs that they have led to.

    Whether a crop pads depends on the size of a sample, and padding can end a map. So that no
    result depends on its batch mates, samples that need different fusions run one by one,
    unless an op mixes them anyway.
    """

    def __init__(self, ops: Sequence[Op], options: ProgramOptions) -> None:
        self.ops, self.options = tuple(ops), options
        spatial = [op for op in ops if isinstance(op, ResampleOp)]
        self._always_outside = frozenset(op.index for op in spatial if op.reads_outside is True)
        self._crops = [op for op in spatial if callable(op.reads_outside)]
        self._mixes = any(op.mixes_samples for op in ops)
        self._fusions: dict[tuple[bool, ...], tuple[Fusion, list[int | None]]] = {}

    def _fused(self, pads: tuple[bool, ...]) -> tuple[Fusion, list[int | None]]:
        """The fusion in which these crops pad, and the grid that each of its maps ends on."""
        if pads not in self._fusions:
            padding = (op.index for op in itertools.compress(self._crops, pads))
            fusion = fuse(self.ops, self._always_outside.union(padding), self.options.shares_passes)
            maps = (item.spatial_map if isinstance(item, Group) else None for item in fusion)
            ends = [None if found is None else found.ops[-1].index + 1 for found in maps]
            self._fusions.setdefault(pads, (fusion, ends))
        return self._fusions[pads]

    def _pads(self, drawn: DrawnBatch) -> list[list[bool]]:
        """For each crop, whether it pads: one answer for all samples, or one for each."""
        return [op.outside(drawn.grids[op.index].shape).tolist() for op in self._crops]

    def outline(self, drawn: DrawnBatch, pads: list[list[bool]] | None = None) -> Outline:
        """The fusion in which a crop pads if it does so for any sample, and its maps' sizes."""
        fusion, ends = self._fused(tuple(map(any, pads or self._pads(drawn))))
        sizes = [None if end is None else drawn.grids[end].shape.tobytes() for end in ends]
        return Outline(fusion, tuple(sizes))

    def _agree(
        self, drawn: DrawnBatch, pads: list[list[bool]], view: Callable[[Fusion], Any]
    ) -> bool:
        """Whether each sample's own fusion looks like that of the batch."""
        if self._mixes or all(len(own) == 1 for own in pads):
            return True
        by_sample = set(zip(*(own * (drawn.samples // len(own)) for own in pads), strict=True))
        common = view(self._fused(tuple(map(any, pads)))[0])
        return all(view(self._fused(own)[0]) == common for own in by_sample)

    def block(self, drawn: DrawnBatch, calls: int = 1) -> DrawBlock | None:
        """The draw as a Program runs with it, or None if no one fusion serves all its samples."""
        if not self._agree(drawn, pads := self._pads(drawn), interpolated_runs):
            return None
        return DrawBlock(drawn, calls, self.outline(drawn, pads))

    def program(self, roles: Roles, batches: Mapping[str, Batch], outline: Outline) -> Program:
        first, *others = [batch.spec for batch in batches.values()]
        return _program(first, self, roles, outline, *others)

    def widest_slots(
        self, roles: Roles, batches: Mapping[str, Batch], drawn: DrawnBatch
    ) -> Mapping[str, Slot]:
        """The volumes after the ops if every crop pads, which is when their dtypes hold most."""
        return self.program(roles, batches, self.outline(drawn, [[True]] * len(self._crops))).slots

    def move_rows(self, drawn: DrawnBatch, others: Others) -> None:
        """Takes the samples' points and boxes through the maps, without the volumes."""
        for spatial_map in maps_of(self.outline(drawn).fused):
            mapping = PositionMap(spatial_map.warp_args(drawn), spatial_map.grid)
            sizes = drawn.grids[spatial_map.ops[-1].index + 1].shape
            for key, role in self.options.coordinates:
                move_in_place(others, key, role, mapping, sizes)

    def run(
        self,
        roles: Roles,
        batches: Mapping[str, Batch],
        block: DrawBlock,
        call: int,
        others: Others,
    ) -> Results:
        state = State(dict(batches), block, call, others)
        self.program(roles, batches, block.outline).run(state)
        scales = {key: [level.value for level in own] for key, own in state.scales.items()}
        return {key: batch.value for key, batch in state.batches.items()}, scales

    def run_image(self, roles: Roles, image: Batch, block: DrawBlock, call: int) -> Any:
        """Does what `run` does for a lone image, by a shorter way, and gives that image."""
        state = State({"image": image}, block, call, ())
        program = block.once(image.spec, lambda b: self.program(roles, state.batches, b.outline))
        program.run(state)
        return state.batches["image"].value

    def run_drawn(
        self, roles: Roles, batches: Mapping[str, Batch], drawn: DrawnBatch, others: Others
    ) -> Results:
        """Runs the draw of one call, whatever fusions its samples need."""
        if block := self.block(drawn):
            return self.run(roles, batches, block, 0, others)
        parts, spec = [], next(iter(batches.values())).spec
        _check_one_size(drawn.grids[-1].shape, *(batch.spec for batch in batches.values()))
        for rows in (slice(n, n + 1) for n in range(drawn.samples)):
            own = {key: as_batch(batch.value[rows], spec.layout) for key, batch in batches.items()}
            parts.append(self.run_drawn(roles, own, drawn.of(rows), others[rows]))
        volumes, scales = zip(*parts, strict=True)
        return {key: _joined([own[key] for own in volumes], spec.layout) for key in volumes[0]}, {
            key: [
                _joined(level, spec.layout) for level in zip(*(s[key] for s in scales), strict=True)
            ]
            for key in scales[0]
        }

    def _maps_agree(self, drawn: DrawnBatch) -> bool:
        return self._agree(drawn, self._pads(drawn), lambda f: [m.ops for m in maps_of(f)])

    def invert(self, drawn: DrawnBatch, src: Batch, how: Undoing) -> Any:
        """The volume from before the spatial ops, as an array or a list."""
        if self._maps_agree(drawn):
            return invert(self.outline(drawn).fused, drawn, src, how).value
        layout, samples = src.spec.layout, [slice(n, n + 1) for n in range(drawn.samples)]
        parts = [(drawn.of(rows), as_batch(src.value[rows], layout)) for rows in samples]
        return _joined([self.invert(*part, how) for part in parts], layout)

    def invert_rows(self, drawn: DrawnBatch, others: Others, unbends: bool) -> None:
        """Replaces the samples' points and boxes by those from before the spatial ops."""
        if self._maps_agree(drawn):
            for key, role in self.options.coordinates:
                invert_rows(self.outline(drawn).fused, drawn, others, key, role, unbends)
            return
        for rows in (slice(n, n + 1) for n in range(drawn.samples)):
            self.invert_rows(drawn.of(rows), others[rows], unbends)


@cached_on_spec
def _program(first: Spec, runner: Runner, roles: Roles, outline: Outline, *others: Spec) -> Program:
    specs = (first, *others)
    for sizes in outline.sizes_from(0)[-1:]:
        _check_one_size(sizes, *specs)
    context = Context(runner.ops, runner.options, any(spec.is_list for spec in specs))
    carried, slots = {own.key: own for own in runner.options.carried}, []
    for (key, role), spec in zip(roles, specs, strict=True):
        _, given, negatives = carried.get(key, (key, spec.dtype, ()))
        slots.append(
            (key, Slot(role, spec, context.final_dtype(key, role, given), False, negatives))
        )
    return Planner(outline, 0, tuple(slots), context).program()


def _check_one_size(sizes: Ints, *given: Spec) -> None:
    if len(sizes) > 1 and not all(spec.is_list for spec in given):
        some = " and ".join(str(tuple(row)) for row in np.unique(sizes, axis=0)[:2].tolist())
        raise ArgumentError(
            f"the steps give samples of sizes {some}, which one array cannot hold; follow them "
            "with a crop or a resize, or pass the samples as a list"
        )


def _joined(parts: Sequence[Any], layout: str) -> Any:
    """Batches of one sample each: as one array if they are arrays of one size, or as a list."""
    samples = as_batch([part[0] for part in parts], layout)
    if type(parts[0]) in (list, tuple) or len(samples.spec.shape) > 1:
        return samples.value
    gather(samples, dst := allocate(result_like(samples.spec, samples.spec.dtype, is_list=False)))
    return dst.value
