"""The op whose stage reads statistics of the voxels within a mask."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from rpp3d.arrays.batch import Batch
from rpp3d.errors import ArgumentError, within
from rpp3d.program.buffers import result_like
from rpp3d.program.chain import plan_chain
from rpp3d.program.explain import chain_words
from rpp3d.program.ops import StageOp
from rpp3d.program.planner import Planner, State
from rpp3d.program.riders import bind, optional_bits, riders_of
from rpp3d.program.roles import Role
from rpp3d.program.schedule import ChainForm


@dataclass(frozen=True, eq=False, kw_only=True)
class MaskedOp(StageOp):
    """One stage, whose statistics are those of the voxels at which the volume `mask` is above 0."""

    mask: str

    @classmethod
    def of(cls, op: StageOp, mask: str) -> "MaskedOp":
        return cls(**{**vars(op), "mask": mask, "runs_alone": True})

    def inputs(self, roles: Mapping[str, Role]) -> list[str]:
        if (images := super().inputs(roles)) and self.mask not in roles:
            raise ArgumentError(
                f"mask is {self.mask!r}, which is not among the volumes with a role, {list(roles)}"
            )
        return images

    def plan(self, planner: Planner) -> None:
        with within(self.name):
            keys = self.inputs(planner.roles)
            # An image that is the mask is changed last, when the others have been measured.
            for key in sorted(keys, key=lambda key: key == self.mask):
                self._plan_image(key, planner)

    def _plan_image(self, key: str, planner: Planner) -> None:
        slot, mask = planner.slots[key], planner.slots[self.mask].spec
        if mask.shape[0, 0] not in (1, count := slot.spec.shape[0, 0]):
            raise ArgumentError(
                f"the mask {self.mask!r} has {mask.shape[0, 0]} channels, and {key!r} has {count}; "
                "it needs one, or as many"
            )
        result = result_like(slot.spec, planner.working_dtype(key))
        if result.spec.is_empty:
            planner.write_empty(key, result)
            return
        riders = riders_of(key, [self], planner)
        form = ChainForm(self.kinds, optional=optional_bits(riders), mask=mask)
        chain = plan_chain(result.spec, slot.spec, form)
        values = functools.partial(bind, chain, riders, (), result.spec)

        def launch(src: Batch, dst: Batch, state: State) -> None:
            own = state.block.once(values, values)[state.call]
            chain(src, dst, own, mask=state.batches[self.mask])

        words = chain_words(chain, None, [self.name], result.spec, planner)
        planner.write(key, words, result, launch)
