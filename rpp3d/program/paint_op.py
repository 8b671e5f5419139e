"""The op that makes an image from a label."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rpp3d.arrays.batch import Batch
from rpp3d.errors import ArgumentError
from rpp3d.geometry.parameters import Floats
from rpp3d.kernels.elements import FLOAT32
from rpp3d.kernels.pointwise.one_stage import apply_stage
from rpp3d.kernels.pointwise.stages import Kind, Stage, stacked_values
from rpp3d.program.buffers import result_like
from rpp3d.program.drawn import DrawBlock, StepParams
from rpp3d.program.ops import Op, Value, named_label, roles_of
from rpp3d.program.planner import Planner, Slot, State
from rpp3d.program.roles import IMAGE, Role


@dataclass(frozen=True, eq=False, kw_only=True)
class PaintOp(Op):
    """Takes the label `key` through one stage, into the image `into`."""

    key: str
    into: str
    stage: Callable[[StepParams], Stage]

    def inputs(self, roles: Mapping[str, Role]) -> list[str]:
        return [named_label(self.key, roles)]

    def outputs(self, values: Mapping[str, Value]) -> dict[str, Value]:
        label, old = values[self.inputs(roles_of(values))[0]], values.get(self.into)
        if label.channels != 1:
            raise ArgumentError(f"the label has {label.channels} channels; expected one")
        if old and old.role is not IMAGE:
            raise ArgumentError(f"into is {self.into!r}, which has the role {old.role.name!r}")
        if not (self.is_certain or (old and old.channels == 1)):
            raise ArgumentError(
                f"samples that skip it keep their {self.into!r}, so the batch needs that image, "
                "with one channel"
            )
        return {self.into: Value(IMAGE, 1, old.like if old else label.like)}

    def computes(self, key: str) -> bool:
        return key == self.into

    def plan(self, planner: Planner) -> None:
        label, result = planner.slots[self.key].spec, None
        if self.is_certain:
            final = planner.context.final_dtype(self.into, IMAGE, FLOAT32)
            planner.slots[self.into] = Slot(IMAGE, result_like(label, FLOAT32).spec, final)
            result = result_like(label, planner.working_dtype(self.into))
        else:
            planner.convert(self.into, planner.working_dtype(self.into))
            planner.own(self.into)

        def launch(src: Batch, dst: Batch, state: State) -> None:
            block, on = state.block, None
            if self.is_certain or (on := state.params(self.index).get("on")) is not None:
                kind, values = block.once(self, self._bind)
                apply_stage(src, dst, kind, values[state.call], on)

        planner.write(self.into, [f"{self.name}: read {self.key}"], result, launch, self.key)

    def _bind(self, block: DrawBlock) -> tuple[Kind, Floats]:
        stage = self.stage(block.drawn.params[self.index])
        return stage.kind, stacked_values(stage).reshape(block.calls, -1, 1, len(stage.values))
