"""The ops that look labels up in a table, or go by them. Each runs alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpp3d.arrays.results import allocate
from rpp3d.arrays.spec import Spec
from rpp3d.errors import ArgumentError, BoundsError, within
from rpp3d.geometry.dtypes import as_dtype
from rpp3d.kernels.elements import fill_pattern
from rpp3d.kernels.labels.lookup import masker, region_finder
from rpp3d.kernels.warp.warp import Warp, resized
from rpp3d.program.buffers import result_like
from rpp3d.program.ops import Op, Value, keys_with, named_label, roles_of
from rpp3d.program.planner import Pass, Planner, Slot, State
from rpp3d.program.roles import IMAGE, LABEL, Role

_BOOL = as_dtype("bool")


@dataclass(frozen=True, eq=False, kw_only=True)
class LookUpOp(Op):
    """Gives each voxel of every label a value that follows from its own."""

    keys: tuple[str, ...] | None = None  # of the labels that it is for, unless it is for all

    @property
    def is_local(self) -> bool:
        return True

    def inputs(self, roles: Mapping[str, Role]) -> list[str]:
        return [key for key in keys_with(LABEL, roles) if self.keys is None or key in self.keys]

    def changes_labels(self, roles: Mapping[str, Role]) -> bool:
        return True

    def plan(self, planner: Planner) -> None:
        with within(self.name):
            for key in self.inputs(planner.roles):
                self._plan_label(key, planner.slots[key], planner)

    def _plan_label(self, key: str, slot: Slot, planner: Planner) -> None:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class RemapOp(LookUpOp):
    """Replaces the values of a label that `mapping` names, and leaves the others."""

    mapping: Mapping[int, int]

    def _plan_label(self, key: str, slot: Slot, planner: Planner) -> None:
        values, final = self.mapping.values(), slot.final
        dtype = LABEL.resampled_dtype(slot.spec.dtype, min(values))
        if dtype != final and final.name.startswith("u") and max(values) > np.iinfo(final.name).max:
            raise ArgumentError(f"mapping gives the label {max(values)}, which {final} cannot hold")
        in_place = slot.is_own and dtype == slot.spec.dtype
        planner.note_negatives(key, values)
        result = None if in_place else result_like(slot.spec, dtype)
        planner.relabel(key, self.name, result, self.mapping)


@dataclass(frozen=True, eq=False, kw_only=True)
class RegionsOp(LookUpOp):
    """Turns a label into a boolean channel for each region, which is a set of its values."""

    regions: tuple[tuple[int, ...], ...]

    def outputs(self, values: Mapping[str, Value]) -> dict[str, Value]:
        return dict.fromkeys(self.inputs(roles_of(values)), Value(LABEL, len(self.regions), None))

    def _plan_label(self, key: str, slot: Slot, planner: Planner) -> None:
        if (channels := slot.spec.shape[0, 0]) != 1:
            raise ArgumentError(f"the label has {channels} channels; expected one")
        result = result_like(slot.spec, _BOOL, channels=len(self.regions))
        look_up: Any = slot.spec.is_empty or region_finder(result.spec, slot.spec, self.regions)
        planner.slots[key] = slot._replace(final=_BOOL)
        planner.write(key, [self.name], result, lambda src, dst, _: look_up(src, dst))


@dataclass(frozen=True, eq=False, kw_only=True)
class FillByLabelOp(Op):
    """Fills channels of every image where one label is below 0."""

    label: str
    channels: tuple[int, ...]  # empty for all
    fill: float

    @property
    def is_local(self) -> bool:
        return True

    def inputs(self, roles: Mapping[str, Role]) -> list[str]:
        named_label(self.label, roles)
        return keys_with(IMAGE, roles)

    def plan(self, planner: Planner) -> None:
        with within(self.name):
            for key in self.inputs(planner.roles):
                self._plan_image(key, planner)

    def _plan_image(self, key: str, planner: Planner) -> None:
        label, image = planner.slots[self.label].spec, planner.slots[key].spec
        count, fill = int(image.shape[0, 0]), fill_pattern(self.fill, image.dtype)
        if self.channels and max(self.channels) >= count:
            raise BoundsError(
                f"channels holds {max(self.channels)}, and the image has {count}, counted from 0"
            )
        if not label.shape[0, 0]:
            raise ArgumentError("the label has no channel; a mask needs one")
        planner.own(key)
        if not (image.is_empty or label.dtype.name.startswith(("uint", "bool"))):
            channels = self.channels or tuple(range(count))
            mask = masker(planner.slots[key].spec, label, channels, fill)
            planner.write(key, [self.name], None, lambda src, dst, _: mask(src, dst), self.label)


@dataclass(frozen=True, eq=False, kw_only=True)
class ScalesOp(Op):
    """Resizes every finished label by nearest to each of some scales, finest first."""

    scales: tuple[tuple[float, ...], ...]
    keys: tuple[str, ...] | None = None

    def inputs(self, roles: Mapping[str, Role]) -> list[str]:
        if self.keys:
            return [named_label(key, roles) for key in self.keys]
        if not (labels := keys_with(LABEL, roles)):
            raise ArgumentError(f"{self.name} needs a label, and the batch has none")
        return labels

    def plan(self, planner: Planner) -> None:
        planner.convert_to_final()
        for key in self.inputs(planner.roles):
            for scale in sorted(self.scales, key=math.prod, reverse=True):
                planner.passes.append(self._level(key, planner.slots[key].spec, scale))

    def _level(self, key: str, src: Spec, scale: tuple[float, ...]) -> Pass:
        """The pass that makes one level. At full scale, that is the label itself."""
        sizes = np.rint(src.shape[:, 1:] * scale).clip(1).astype(np.int64)
        result, warp = result_like(src, src.dtype, sizes), None
        if min(scale) < 1 and not src.is_empty:
            warp = Warp(src, result.spec, "nearest", "edge", 0, scaled=True)
            args = resized(result.spec, src, True)

        def run(state: State) -> None:
            level = label = state.batches[key]
            if min(scale) < 1:
                level = allocate(result)
            if warp:
                warp.run(label, level, args)
            state.scales.setdefault(key, []).append(level)

        size = "×".join(map(str, sizes.max(axis=0)))
        return Pass(run, [(key, f"{self.name} [{size}]")] if warp else [])
