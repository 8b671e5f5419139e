"""The ops that edit the masks of a label in place. A mask is a channel, or one of some classes."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.errors import ArgumentError, within
from rpp3d.geometry.parameters import Flags, Ints
from rpp3d.kernels.elements import fill_pattern
from rpp3d.kernels.labels.masks import Masks, check_size, drop_components, morph
from rpp3d.program.drawn import StepParams
from rpp3d.program.ops import Op, named_label
from rpp3d.program.planner import Planner, State
from rpp3d.program.roles import Role
from rpp3d.seeds import Keys, mix


@dataclass(frozen=True, eq=False, kw_only=True)
class _MasksOp(Op):
    """An edit of masks. Parameters have a column for each mask, and "masks" says which drew it."""

    key: str
    classes: tuple[int, ...] | None
    _words: ClassVar[str]

    @property
    def draws_by_channel(self) -> bool:
        return True

    def inputs(self, roles: Mapping[str, Role]) -> list[str]:
        return [named_label(self.key, roles)]

    def changes_labels(self, roles: Mapping[str, Role]) -> bool:
        return True

    def plan(self, planner: Planner) -> None:
        with within(self.name):
            label = planner.slots[self.key].spec
            check_size(label)
            channels, is_bool = int(label.shape[0, 0]), label.dtype.name == "bool"
            if self.classes and channels != 1:
                raise ArgumentError(
                    f"classes needs a label of one channel, and {self.key!r} has {channels}; "
                    "without classes, each channel is a mask"
                )
            numbers = self.classes or [int(is_bool)] * channels
            values = [fill_pattern(n, label.dtype, "a label in classes") for n in numbers]
        planner.own(self.key)
        launch = functools.partial(self._launch, np.array(values, np.uint64))
        planner.write(self.key, [f"{self.name}: {self._words}"], None, launch)

    def _launch(self, values: Keys, _: Batch, label: Batch, state: State) -> None:
        if not (params := state.params(self.index)):
            return
        if (drawn := params["masks"].shape[1]) != len(values):
            raise ArgumentError(
                f"{self.name} drew for {drawn} channels before outside code ran, and finds "
                f"{len(values)}; make the channels with OneHot or Regions"
            )
        indices: Ints = np.indices(params["masks"].shape)
        samples, columns = indices[0], indices[1]
        masks = Masks(samples, columns * (not self.classes), values[columns])
        self._edit(label, masks, params["masks"] & params["on"][:, None], params)

    def _edit(self, label: Batch, masks: Masks, chosen: Flags, params: StepParams) -> None:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class MorphologyOp(_MasksOp):
    """Takes a sample's masks in their "order", each with its "operation" and "radius"."""

    is_exclusive: bool
    _words = "four passes over the bits of each mask that drew it"

    def _edit(self, label: Batch, masks: Masks, chosen: Flags, params: StepParams) -> None:
        order = np.where(chosen, params["order"], np.inf).argsort(1, "stable")
        counts = chosen.sum(1)
        sides = (2 * params["radius"] + 1).astype(np.int64)
        sides[sides == 2] = 1  # such a ball would hold no voxel
        for rank in range(counts.max()):
            rows = (samples := np.flatnonzero(counts > rank)), order[samples, rank]
            morph(label, masks.of(rows), params["operation"][rows], sides[rows], self.is_exclusive)


@dataclass(frozen=True, eq=False, kw_only=True)
class DropComponentOp(_MasksOp):
    """Clears one component of each mask, which its "seed" chooses."""

    max_share: float
    _words = "five passes over each mask that drew it"

    def _edit(self, label: Batch, masks: Masks, chosen: Flags, params: StepParams) -> None:
        if chosen.any():
            keys = mix(params["seed"][chosen].astype(np.uint64))
            drop_components(label, masks.of(chosen), keys, self.max_share)
