"""The stencil that runs other stages on a copy, and blends what they give into its input."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec
from rpp3d.geometry.parameters import Ints
from rpp3d.kernels.filter.dense import DenseFilter, temporary
from rpp3d.kernels.passes import Epilogue
from rpp3d.kernels.pointwise.one_stage import blend
from rpp3d.kernels.pointwise.stages import Kind, Stage, stacked_values, stencil
from rpp3d.program.chain import plan_chain
from rpp3d.program.schedule import ChainForm


def blended(stages: Sequence[Stage], share: Stage) -> Stage:
    """The stage x + share · (stages(x) − x), where `share` is a stage that gets a 1."""
    values = [own.values if own.kind.stencil else [stacked_values(own)] for own in stages]
    settings = share.kind, tuple(own.kind for own in stages), tuple(map(len, values))
    flat = (np.asarray(value) for own in values for value in own)
    return stencil(_Blended, settings, stacked_values(share), *flat)


class _Blended(DenseFilter):
    def __init__(
        self,
        src: Spec,
        dst: Spec,
        epilogue: Epilogue,
        share: Kind,
        kinds: tuple[Kind, ...],
        counts: tuple[int, ...],
    ) -> None:
        self._share, self._form, self._counts = share, ChainForm(kinds), counts
        passes = len(self._form.schedule.if_all_drawn)
        super().__init__(src, dst, epilogue, ("work on a copy",) * passes + ("blend that in",))

    def filter(self, src: Batch, dst: Batch, channels: Ints, *values: Any) -> None:
        share, *rest = (value[:, None] for value in values)
        stages, changed = [], temporary(src.spec)
        for kind, count in zip(self._form.kinds, self._counts, strict=True):
            own, rest = rest[:count], rest[count:]
            stages.append(Stage(kind, tuple(own if kind.stencil else own[0].transpose(2, 0, 1))))
        chain = plan_chain(changed.spec, src.spec, self._form)
        chain(src, changed, chain.bind(list(enumerate(stages)))[0], channels=channels)
        blend(src, changed, dst, self._share, share)
