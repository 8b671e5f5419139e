"""The resamples that one map for all volumes cannot express. Each is a group of its own."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.results import Blueprint, allocate
from rpp3d.errors import ArgumentError, within
from rpp3d.geometry.parameters import Floats, Ints
from rpp3d.kernels.elements import FLOAT32, fill_pattern
from rpp3d.kernels.scratch import uploaded
from rpp3d.kernels.warp.taps import Taps, resample_by_taps, single_taps
from rpp3d.kernels.warp.uniform_field import smoothed, uniform_field
from rpp3d.kernels.warp.warp import Warp, shifted_by
from rpp3d.program.buffers import result_like
from rpp3d.program.drawn import StepParams
from rpp3d.program.group import Group, warp_args
from rpp3d.program.maps import SpatialMap
from rpp3d.program.ops import ResampleOp
from rpp3d.program.planner import Pass, Planner, State
from rpp3d.program.positions import plan_positions
from rpp3d.program.roles import VECTORS, Role
from rpp3d.program.schedule import ChainForm
from rpp3d.seeds import Keys


@dataclass(frozen=True, eq=False, kw_only=True)
class AloneOp(ResampleOp):
    """A resample that plans its own passes. Affines, points and `invert` still go by its `move`."""

    runs_alone: bool = True

    def plan_volumes(self, planner: Planner, results: Mapping[str, Blueprint]) -> None:
        """Adds the passes that write each volume into its result."""
        raise NotImplementedError

    def fill_of(self, role: Role) -> float:
        return float(role.fill(self.fill))


class AloneGroup(Group):
    """The group whose map is one AloneOp."""

    def plan(self, planner: Planner) -> None:
        assert self.spatial_map
        (op,), results = self.spatial_map.ops, {}
        assert isinstance(op, AloneOp)
        with within(op.name):
            for key, slot in planner.slots.items():
                fill = op.fill_of(slot.role)
                results[key] = self._result(key, ChainForm(()), fill, planner)
                planner.note_negatives(key, [fill])
            if next(iter(results.values())).spec.count:
                op.plan_volumes(planner, results)
            else:
                for key, result in results.items():
                    planner.write_empty(key, result)
            follows = planner.context.options.coordinates or VECTORS in planner.roles.values()
            if follows and not op.is_invertible:
                raise ArgumentError(
                    "points, boxes and vectors cannot follow it, as they can RandomElastic"
                )
        plan_positions(self.spatial_map, planner)


@dataclass(frozen=True, eq=False, kw_only=True)
class TapsOp(AloneOp):
    """Resamples with a table of taps for each axis, which may differ from key to key."""

    # For a key, the values of one sample and that sample's size: the tables of D, H and W.
    taps: Callable[[str, StepParams, Ints], Sequence[Taps]]
    copies: Callable[[str], bool]  # whether all tables of a key are single taps

    def plan_volumes(self, planner: Planner, results: Mapping[str, Blueprint]) -> None:
        for key, result in results.items():
            self._plan_volume(key, result, planner)

    def _plan_volume(self, key: str, result: Blueprint, planner: Planner) -> None:
        slot = planner.slots[key]
        fill, copies = fill_pattern(self.fill_of(slot.role), result.spec.dtype), self.copies(key)
        shapes = np.broadcast_to(slot.spec.shape[:, 1:], (slot.spec.count, 3))

        def launch(src: Batch, dst: Batch, state: State) -> None:
            params, tables = state.params(self.index), []
            for n, shape in enumerate(shapes):
                if params and params["on"][n]:
                    tables.append(self.taps(key, {k: v[n] for k, v in params.items()}, shape))
                else:
                    tables.append([single_taps(np.arange(size)) for size in shape])
            resample_by_taps(src, dst, tables, fill, copies)

        how = "copy" if copies else "resample"
        planner.write(key, [f"{how} (by tables): {self.name}"], result, launch)


class NoiseField(NamedTuple):
    """A field of displacements for each sample: smoothed uniform noise, times a factor."""

    keys: Keys
    factors: Floats
    filters: Sequence[Floats]  # the weights along each axis


@dataclass(frozen=True, eq=False, kw_only=True)
class WarpOp(AloneOp):
    """Resamples with a border for each key. A `noise` field is added to the result's indices."""

    borders: Mapping[str, str] = field(default_factory=dict)  # of the keys that have their own
    noise: Callable[[StepParams], NoiseField] | None = None

    @property
    def is_invertible(self) -> bool:
        return self.noise is None

    def plan_volumes(self, planner: Planner, results: Mapping[str, Blueprint]) -> None:
        like = next(iter(results.values())).spec
        room = result_like(like, FLOAT32, channels=3) if self.noise else None
        warps, lines = {}, []
        spatial_map = SpatialMap([self], interpolation=self.interpolation)
        for key, result in results.items():
            slot, options = planner.slots[key], planner.context.options
            how = spatial_map.interpolation_of(key, slot.role, options.label_interpolation)
            border, fill = self.borders.get(key, self.border), self.fill_of(slot.role)
            common = (slot.spec, result.spec, how, border, fill_pattern(fill, result.spec.dtype))
            ties = spatial_map.has_ties and how == "nearest"
            # The first is for the calls in which no sample has drawn a field.
            warps[key] = Warp(*common, ties=ties), room and Warp(*common, field=room.spec)
            planner.slots[key] = slot._replace(spec=result.spec, is_own=True)
            lines.append((key, f"resample ({how}): {self.name}"))
        if room:
            sweeps = ["make a field of noise", *(f"smooth the field along {a}" for a in "DHW")]
            lines = [(lines[0][0], f"{self.name}, {sweep}") for sweep in sweeps] + lines

        def run(state: State) -> None:
            args = warp_args(spatial_map, state.block)[state.call]
            args, matrices = args._replace(exact=args.exact & (not room)), args.matrices
            shifts = room and self._displacements(room, state.params(self.index), matrices)
            for key, (plain, displaced) in warps.items():
                src, dst = state.batches[key], allocate(results[key])
                if shifts and displaced:
                    columns = displaced.planes.located(src, dst)
                    displaced(
                        (src, dst, dst, shifts), columns, args._replace(field=shifts.starts())
                    )
                else:
                    plain.run(src, dst, args)
                state.batches[key] = dst

        planner.passes.append(Pass(run, lines))

    def _displacements(self, room: Blueprint, params: StepParams, matrices: Floats) -> Batch | None:
        """The field of noise in the source's indices, or None if no sample has drawn one."""
        if not (self.noise and params):
            return None
        keys, factors, filters = self.noise(params)
        if not (factors := factors * params["on"]).any():
            return None
        uniform_field(noise := allocate(room), keys, matrices[:, :, :3] * factors[:, None, None])
        pairs = zip(filters, factors, strict=True)
        return smoothed(noise, [weights if factor else np.ones(1) for weights, factor in pairs])


@dataclass(frozen=True, eq=False, kw_only=True)
class SectionShiftOp(AloneOp):
    """Shifts each section along `axis` within itself, by its row of the parameter "shift"."""

    axis: int

    @property
    def is_invertible(self) -> bool:
        return False

    def plan_volumes(self, planner: Planner, results: Mapping[str, Blueprint]) -> None:
        for key, result in results.items():
            slot, strides = planner.slots[key], np.array([[4, 0, 0, 0]])
            strides[0, 1 + self.axis] = 12  # a field of displacements that is the same in a section
            field = replace(slot.spec, dtype=FLOAT32, strides=strides)
            fill = fill_pattern(self.fill_of(slot.role), result.spec.dtype)
            warp = Warp(slot.spec, result.spec, "nearest", self.border, fill, field=field)
            launch = functools.partial(self._launch, warp)
            planner.write(key, [f"copy (by sections): {self.name}"], result, launch)

    def _launch(self, warp: Warp, src: Batch, dst: Batch, state: State) -> None:
        params, count = state.params(self.index), dst.spec.count
        table = np.zeros((count, dst.spec.shape[:, 1 + self.axis].max(), 3), np.float32)
        if params:
            shifts = params["shift"][:, : table.shape[1]] * params["on"][:, None, None]
            table[:, :, np.arange(3) != self.axis] = shifts
        args = shifted_by(0, count)._replace(field=np.arange(count) * table[0].nbytes)
        buffers = src, dst, dst, uploaded(dst.spec, table.tobytes())
        warp(buffers, warp.planes.located(src, dst), args)
