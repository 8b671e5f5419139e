"""The op whose stage reads statistics of the voxels within a mask."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.errors import ArgumentError, within
from rpp3d.program.buffers import result_like
from rpp3d.program.chain import Chain, ChainValues, plan_chain
from rpp3d.program.drawn import DrawBlock
from rpp3d.program.explain import chain_words
from rpp3d.program.ops import StageOp
from rpp3d.program.planner import Planner, State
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
            ends = np.cumsum([planner.slots[key].spec.shape[0, 0] for key in keys]).tolist()
            channels = dict(zip(keys, map(slice, [0, *ends], ends), strict=False))
            # An image that is the mask is changed last, when the others have been measured.
            for key in sorted(keys, key=lambda key: key == self.mask):
                self._plan_image(key, channels[key], planner)

    def _plan_image(self, key: str, channels: slice, planner: Planner) -> None:
        slot, mask = planner.slots[key], planner.slots[self.mask].spec
        if mask.shape[0, 0] not in (1, count := slot.spec.shape[0, 0]):
            raise ArgumentError(
                f"the mask {self.mask!r} has {mask.shape[0, 0]} channels, and {key!r} has {count}; "
                "it needs one, or as many"
            )
        result = result_like(slot.spec, planner.working_dtype(key))
        if result.spec.is_empty:
            planner.write(key, [], result, lambda *_: None)
            return
        is_optional = not (self.is_certain and self.takes_all_channels)
        form = ChainForm(self.kinds, optional=int(is_optional), mask=mask)
        chain = plan_chain(result.spec, slot.spec, form)
        bind = functools.partial(self._bind, chain, channels)

        def launch(src: Batch, dst: Batch, state: State) -> None:
            values = state.block.once(bind, bind)[state.call]
            chain(src, dst, values, mask=state.batches[self.mask])

        words = chain_words(chain, None, [self.name], result.spec, planner)
        planner.write(key, words, result, launch)

    def _bind(self, chain: Chain, channels: slice, block: DrawBlock) -> list[ChainValues]:
        params = {
            name: values[:, channels] if values.ndim > 1 and values.shape[1] > 1 else values
            for name, values in block.drawn.params[self.index].items()
        }
        drawn = None
        if chain.form.optional:
            drawn = np.zeros((block.drawn.samples, channels.stop - channels.start), np.int64)
            if params:
                drawn += params["on"][:, None] & params.get("channels", True)
        stages = self.stages(params, block.drawn.grids[self.index].shape) if params else ()
        return chain.bind(list(enumerate(stages)), block.calls, drawn)
