"""The op that mixes each sample with another of its batch."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.errors import ArgumentError, within
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.kernels.elements import FLOAT32
from rpp3d.kernels.pointwise.one_stage import blend
from rpp3d.kernels.pointwise.stages import Kind, Stage, scale_shift, stacked_values
from rpp3d.kernels.warp.axis_order import axis_order_differs
from rpp3d.program.buffers import result_like
from rpp3d.program.drawn import DrawBlock, StepParams
from rpp3d.program.ops import Op
from rpp3d.program.planner import C_ORDER, Planner, State
from rpp3d.program.roles import IMAGE, LABEL, Role

_NO_SHARE = scale_shift(0, 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class MixOp(Op):
    """Blends every volume with that of a partner. Sorting the parameter "order" gives those."""

    # The stage that turns a 1 into the partner's share. If it is to be whole, that is 0 or 1.
    share: Callable[[StepParams, bool], Stage]
    is_whole: bool  # whether shares are always so
    soft_labels: bool = False

    @property
    def is_invertible(self) -> bool:
        return False

    @property
    def mixes_samples(self) -> bool:
        return True

    def computes(self, key: str) -> bool:
        return not self.is_whole

    def recomputes(self, key: str) -> bool:
        return True

    def changes_labels(self, roles: Mapping[str, Role]) -> bool:
        return True

    def plan(self, planner: Planner) -> None:
        with within(self.name):
            if coordinates := planner.context.options.coordinates:
                raise ArgumentError(
                    f"it cannot mix {coordinates[0][0]!r}, which holds points or boxes"
                )
            for key in planner.slots:
                self._plan_volume(key, planner)

    def _plan_volume(self, key: str, planner: Planner) -> None:
        slot = planner.slots[key]
        if len(shapes := slot.spec.shape[:, 1:]) > 1:
            first, other = map(tuple, np.unique(shapes, axis=0)[:2].tolist())
            raise ArgumentError(
                f"it needs samples of one size, and finds {first} and {other}; crop them first"
            )
        dtype, is_whole = slot.spec.dtype, self.is_whole
        if slot.role is LABEL and self.soft_labels:
            planner.convert(key, slot.final)  # which clears what only marked the outside
            planner.slots[key] = planner.slots[key]._replace(final=(dtype := FLOAT32))
        elif slot.role is LABEL:
            is_whole = True
        elif not is_whole:
            is_image = slot.role is IMAGE
            dtype = planner.working_dtype(key) if is_image else slot.role.resampled_dtype(dtype, 0)
        spec = planner.slots[key].spec
        if len(spec.strides) > 1 or axis_order_differs(spec, result_like(spec, dtype).spec):
            planner.copy(key, C_ORDER)
        bind = functools.partial(self._bind, is_whole)

        def launch(src: Batch, dst: Batch, state: State) -> None:
            blend(src, src, dst, *state.block.once((self, is_whole), bind)[state.call])

        planner.write(key, [self.name], result_like(planner.slots[key].spec, dtype), launch)

    def _bind(self, is_whole: bool, block: DrawBlock) -> list[tuple[Kind, Floats, Ints | None]]:
        if not (params := block.drawn.params[self.index]):
            return [(_NO_SHARE.kind, stacked_values(_NO_SHARE), None)] * block.calls
        stage, order = self.share(params, is_whole), params["order"].reshape(block.calls, -1)
        own = np.arange(order.shape[1])
        partners = np.where(params["on"].reshape(order.shape), order.argsort(1, "stable"), own)
        values = stacked_values(stage).reshape(*order.shape, 1, -1)
        return [(stage.kind, *call) for call in zip(values, partners, strict=True)]
